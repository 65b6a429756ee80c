"""The geometry of an exponential family, found numerically from its log-partition function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy import optimize

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._base import Kernel, nan_as_impossible
from upgradedmix.routes.samples import Direct
from upgradedmix.routes.scan import box_grid

type Function = Callable[[Array], Any]

_TABLE_SIZE = 2048
# From these sizes, rounding leaves a log-likelihood under nine digits, and under eleven.
_CANCELS, _ROUGH, _ROUNDING = 1e7, 1e5, 1e-13
_WIDTHS, _NODES = 10, chebyshev.chebpts1(9)
_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))


def quietly(function: Function, values: Array) -> Array:
    """Return a user's function of ``values``, some of which may lie outside its domain."""
    with np.errstate(all="ignore"):
        return np.asarray(function(values), dtype=float)


class Natural(Kernel):
    """The density of the sufficient statistic, less its base measure."""

    smooth = True

    def __init__(self, log_partition: Function, dim: int) -> None:
        self._log_partition, self.dim = log_partition, dim

    def logpdf(self, x: Array, z: Array) -> Array:
        with np.errstate(all="ignore"):
            terms = [x * z] if self.dim == 1 else [x[..., j] * z[..., j] for j in range(self.dim)]
            return nan_as_impossible(np.asarray(sum(terms, -self._log_partition(z))))

    def constant(self, x: Array) -> Array | float:
        """Return what else `logpdf` leaves out, to keep its digits."""
        return 0.0


class ScalarNatural(Natural):
    """One parameter on a bounded support, with the statistic's mean and width tabulated."""

    located = True
    reach = 9.5

    def __init__(self, log_partition: Function, bounds: Bounds) -> None:
        super().__init__(log_partition, 1)
        edges, step = np.linspace(*bounds, _TABLE_SIZE + 1, retstep=True)
        values = quietly(log_partition, edges)
        if not np.all(np.isfinite(values)):
            raise ValueError(f"log_partition must be finite on all of the support {bounds}.")
        self._z, self._means = edges, np.gradient(values, step, edge_order=2)
        information = np.pad(np.diff(values, 2) / step**2, 1, mode="edge")
        self._widths = np.fmax(information, (2 / np.ptp(edges)) ** 2) ** -0.5
        self._cancels = np.abs(self._means * edges).max() > _CANCELS

    def constant(self, x: Array) -> Array | float:
        return super().logpdf(x, self.locate(x)) if self._cancels else 0.0

    def logpdf(self, x: Array, z: Array) -> Array:
        logs = super().logpdf(x, z)
        return self._smoothed(x, z, logs - self.constant(x)) if self._cancels else logs

    def _smoothed(self, x: Array, z: Array, logs: Array) -> Array:
        """Make ``logs`` a polynomial near the peak of each row whose rounding would roughen D."""
        centres = self.locate(x)
        if not np.any(rough := np.abs(x * centres) > _ROUGH):
            return logs
        radii = np.maximum(_WIDTHS * self.spread(x), 1e-3 * np.abs(centres))
        around = quietly(self._log_partition, centres + np.multiply.outer(_NODES, radii))
        with np.errstate(invalid="ignore"):
            powers = np.tensordot(_POWERS, around - around[len(_NODES) // 2], 1)
            fits = np.abs(powers[-2:]).max(axis=0) < _ROUNDING * np.abs(around).max(axis=0)
            powers[0], powers[1] = 0, powers[1] - x * radii
            local = (z - centres) / radii
            near = polynomial.polyval(local.clip(-1, 1), -powers, tensor=False)
        return np.where(rough & fits & (np.abs(local) < 1), near, logs)

    def locate(self, x: Array) -> Array:
        return np.interp(x, self._means, self._z)

    def spread(self, x: Array) -> Array:
        return np.interp(x, self._means, self._widths)

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        # The log-likelihood is concave, so past a first guess it falls at least in proportion.
        centres, guess = self.locate(x), np.sqrt(2 * drop) * self.spread(x)
        falls = self.logpdf(x, centres) - self.logpdf(x, centres + np.stack([-guess, guess]))
        below, above = guess * np.maximum(drop / np.maximum(falls, 1e-100), 1)
        return below, above

    def stabilise(self, z: Array) -> Array:
        return z / self._widths.min()

    def row_position(self, x: Array) -> Array:
        return x * self._widths.max()


def proved_reach(
    family: Natural, statistic: Array, start: float, step: float, drop: float
) -> float:
    """Return the first z from ``start`` whose log-likelihood is within ``drop`` of the maximum.

    The search for the maximum, which may lie at infinity, begins with a ``step``.
    """

    def loss(steps: Any) -> float:
        z = start + step * np.maximum(np.reshape(steps, 1), 0)
        return min(-family.logpdf(statistic, z).item(), 1e300)

    options = {"initial_simplex": [[0.0], [0.1]], "maxfev": 60, "xatol": np.inf, "fatol": 1e-3}
    best = optimize.minimize(loss, [0.0], method="Nelder-Mead", options=options)
    if loss(0.0) <= best.fun + drop:
        return start
    return start + step * optimize.brentq(lambda t: loss(t) - best.fun - drop, 0, best.x[0])


def hull_margin(direct: Direct) -> float:
    """Return the share of their range by which a default support reaches past direct values."""
    # The rule is tried in benchmarks/heavy_tails.py.
    return min(2 / np.sqrt(direct.counts.sum()), 0.5)


def widened(log_partition: Function, hull: Array, share: float) -> Array:
    """Move each side of the (2, dim) box ``hull`` out by up to ``share`` of its length."""
    box = hull.copy()
    margins = np.outer([-share, share], hull[1] - hull[0])
    for side in np.ndindex(box.shape):
        # Go at most half-way to the edge of the parameter space, where the family degenerates.
        for margin in margins[side] / 2.0 ** np.arange(8):
            trial = box.copy()
            trial[side] += 2 * margin
            corners = box_grid(trial[0].squeeze(), trial[1].squeeze(), 8)
            if np.all(np.isfinite(quietly(log_partition, corners))):
                box[side] += margin
                break
    return box
