"""``x = z + noise``, for noise from any continuous SciPy distribution."""

from functools import cached_property
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._location import LocationKernel, heavy_tails, support_without_outliers
from upgradedmix.kernels._quadrature import (
    XRule,
    between,
    edges_around,
    log_smaller_tails,
    log_tail_difference,
)
from upgradedmix.routes.climb import compass_climb
from upgradedmix.routes.density import NEGLIGIBLE
from upgradedmix.routes.samples import Direct, Rows, spaced

_LEVELS = np.linspace(0.001, 0.999, 400)
_CHEBYSHEV = np.polynomial.chebyshev.chebpts1(12)
_TAILS = np.geomspace(1e-12, 0.1, 200)
_MAX_CORNERS, _BODY = 2000, 50
_BESIDE, _FAINT = np.linspace(-1, 1, 17), 1e-3
# A fall in the log-density that no chance explains.
_IMPOSSIBLE = 100.0
_PROBED = np.geomspace(1, 1000, 50)


class Additive(LocationKernel):
    """``x = z + noise``.

    On a side where the noise has a heavy tail, the default support is bounded as for `StudentT`,
    unless some x lies farther out than the noise can reach.

    Parameters
    ----------
    noise
        A continuous SciPy distribution with a bounded density: a frozen one such as
        ``stats.gumbel_r(scale=0.3)``, or a newer one such as ``stats.Normal`` or ``stats.Mixture``.
    """

    width: float
    slope = 1.0

    def __init__(self, noise: Any) -> None:
        self.noise = noise
        if not all(hasattr(noise, name) for name in ("logpdf", "cdf", "support")):
            raise TypeError(f"noise must be a continuous SciPy distribution; got {noise!r}.")
        quantiles = np.asarray(self._quantile(_LEVELS[:, None]))
        if quantiles.shape != (len(_LEVELS), 1) or not np.all(np.diff(quantiles[:, 0]) > 0):
            raise ValueError("noise must be one continuous distribution, with valid parameters.")
        self._quantiles = quantiles[:, 0]
        self._limits = np.array(noise.support(), dtype=float)
        self._ends = self._limits[np.isfinite(self._limits)]
        self._heavy = heavy_tails(self._quantile) & np.isinf(self._limits)
        # For normal noise this is the standard deviation.
        spread = float(np.ptp(np.interp([0.25, 0.75], _LEVELS, self._quantiles))) / 1.35
        self._modes = self._find_modes(spread)
        self.width, self.smooth = self._resolve(min(spread, 1 / float(noise.pdf(self._modes[0]))))
        if not self._heavy.any() or self._falls[:, -1].min() > NEGLIGIBLE:
            self.reach = _PROBED[-1]

    @property
    def has_one_peak(self) -> bool:
        return len(self._modes) == 1 and super().has_one_peak

    @cached_property
    def shifts(self) -> bool:  # type: ignore[override]
        # A small, far bump would show as a rise, or as mass that the integral misses.
        edges = self._modes[0] + self.width * np.sinh(np.linspace(-25, 25, 1601))
        nodes, lengths = between(np.union1d(edges, self._ends))
        density = np.exp(self._noise_logpdf(nodes))
        with np.errstate(all="ignore"):
            mass = density @ lengths + self.noise.cdf(edges[0]) + self._sf(edges[-1])
        falls = np.diff(density) * np.sign(nodes[1:] - self._modes[0]) < 1e-300
        return bool(abs(mass - 1) < 1e-9 and np.sum(~falls) <= 1)

    @cached_property
    def convex(self) -> bool:  # type: ignore[override]
        if self.smooth:
            return False
        corners, tails = self._corners, self._quantile(np.append(_TAILS, 1 - _TAILS))
        beside = corners[:, None] + self.width * np.append(_TAILS, -_TAILS)
        at = np.unique(np.concatenate([self._quantiles, tails, beside], axis=None))
        # Corners are found to some ten digits.
        at = at[np.abs(at - corners[:, None]).min(axis=0) > 1e-9 * self.width]
        density, piece = np.exp(self._noise_logpdf(at)), np.searchsorted(corners, at)
        share = (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
        chords = density[:-2] + share * (density[2:] - density[:-2])
        below = density[1:-1] <= chords * (1 + 1e-11) + 1e-14 * density.max()
        return bool(np.all(below | (piece[2:] != piece[:-2])))

    def _quantile(self, levels: Array) -> Array:
        return (self.noise.ppf if hasattr(self.noise, "ppf") else self.noise.icdf)(levels)

    def _sf(self, noise: Array) -> Array:
        return (self.noise.sf if hasattr(self.noise, "sf") else self.noise.ccdf)(noise)

    def _noise_logpdf(self, noise: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.noise.logpdf(noise)

    def _find_modes(self, spread: float) -> Array:
        """Return the local modes, the highest first."""
        probes = np.union1d(self._quantiles, self._ends)
        logs = np.pad(self._noise_logpdf(probes), 1, constant_values=-np.inf)
        starts = probes[(logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:])]
        steps = np.full(len(starts), spread / 100)
        modes, tops = compass_climb(self._noise_logpdf, starts, steps, tuple(self._limits))
        if tops.max() > np.log(1e4 / spread):
            raise ValueError(
                f"The density of noise is unbounded at {modes[tops.argmax()]:.4g}, so every x "
                "could take infinite likelihood from an atom of its own. Use noise with a "
                "bounded density."
            )
        return modes[np.argsort(-tops)]

    def _resolve(self, widest: float) -> tuple[float, bool]:
        """Return a width on which the density is a polynomial, and whether there is one."""
        inside = np.concatenate([self._quantiles, self._modes])
        floor = _FAINT * float(self.noise.pdf(self._modes[0]))
        for width in widest / 2.0 ** np.arange(6):
            # An end is no corner if the density leaves it flatly enough, as the lognormal does.
            centres = np.append(inside, self._ends[:, None] + width * _BESIDE)[:, None]
            density = np.exp(self._noise_logpdf(centres + width / 4 * _CHEBYSHEV))
            series = np.polynomial.chebyshev.chebfit(_CHEBYSHEV, density.T, len(_CHEBYSHEV) - 1)
            if np.all(np.abs(series[-2:]) < 1e-8 * (series[0] + floor)):
                return width, True
        return widest, False

    def logpdf(self, x: Array, z: Array) -> Array:
        return self._noise_logpdf(x - z)

    def cdf(self, x: Array, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.noise.cdf(x - z)

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        cdf, sf = self.noise.cdf, self._sf
        with np.errstate(all="ignore"):
            tails = log_smaller_tails((cdf(low - z), cdf(high - z)), (sf(low - z), sf(high - z)))
        logs = log_tail_difference(lambda x: self.logpdf(x, z), low, high, *tails)
        touches = (high - z > self._limits[0]) & (low - z < self._limits[1])
        return np.where(touches, logs, -np.inf)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        if hasattr(self.noise, "rvs"):
            return z + self.noise.rvs(size=len(z), random_state=rng)
        return z + self.noise.sample(len(z), rng=rng)

    def x_rule(self, points: Array) -> XRule:
        # A heavy tail is smooth enough for widening panels long before its mass runs out.
        near = np.sort(self._modes)[[0, -1]] + self.width * np.array([-_BODY, _BODY])
        ends = self._quantiles[[0, -1]]
        body = tuple(np.where(self._heavy, ends.clip(*near), ends))
        tail = np.abs(self._quantile(np.array([1e-10, 1 - 1e-10]))).max()
        edges = edges_around(points, self.width / 2, body, tail)
        if not self.smooth:
            corners = points[spaced(len(points), _MAX_CORNERS), None] + self._corners
            edges = np.union1d(edges, corners)
        return between(edges)

    @property
    def _corners(self) -> Array:
        return np.union1d(self._modes, self._ends)

    def _less(self, x: Array, noise: Array) -> Array:
        """Return ``x - noise``, rounded so that x stays possible when ``noise`` is at an end."""
        z = x - noise
        if not len(self._ends):
            return z
        outside = 1.0 * (x - z >= self._limits[1]) - (x - z <= self._limits[0])
        return z + outside * 2 * np.spacing(np.abs(x) + np.abs(self._ends).max())

    def locate(self, x: Array) -> Array:
        return self._less(x, self._modes[0])

    def place(self, z: Array) -> Array:
        return z + self._modes[0]

    def kinks(self, x: Array) -> Array:
        return self._less(x[:, None], self._corners).ravel()

    def spread(self, x: Array) -> float:
        return self.width

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        distances = np.append(self.width * _PROBED, np.inf)
        below, above = (distances[falls.searchsorted(drop)] for falls in self._falls)
        return below, above

    @cached_property
    def _falls(self) -> Array:
        """How far the log-density has fallen for good at each probe above the mode, and below."""
        probes = self._modes[0] + self.width * np.outer([1, -1], _PROBED)
        with np.errstate(all="ignore"):
            # The mass beyond a probe tells of any bump that the probes step over.
            tails = np.log([self._sf(probes[0]), self.noise.cdf(probes[1])])
        logs = np.fmax(self._noise_logpdf(probes) - self._noise_logpdf(self._modes[0]), tails)
        return -np.fmax.accumulate(logs[:, ::-1], axis=1)[:, ::-1]

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        # The density may be concave anywhere in its bulk, not only at the mode.
        bulk = np.unique(np.rint(self._quantiles[8:-8] / self.width)) * self.width
        cells = np.unique(np.rint(x / self.width * 2)) * self.width / 2
        seeds = np.unique(cells[:, None] - np.concatenate([self._corners, bulk]))
        return seeds, np.full(len(seeds), self.width)

    def origin(self, x: Array, z: Array) -> Any:
        # Adding an origin back could round an atom past the end of the noise.
        return 0.0 if len(self._ends) else super().origin(x, z)

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if not (self._heavy.any() and len(rows)):
            return stated
        low, high = support_without_outliers(
            rows, direct, stated, lambda at: self._quantile(at) - self._modes[0], self._heavy
        )
        # A tail that dies away, as a normal mixture's does, cannot explain every outlier.
        least, most = self.locate(np.array([rows.x.min(), rows.x.max()]))
        below, above = self.neighbourhood(rows.x[:1], np.array(_IMPOSSIBLE))
        return (
            stated[0] if least + above < low else low,
            stated[1] if most - below > high else high,
        )
