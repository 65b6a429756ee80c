"""A window on z whose ends are functions of x."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from upgradedmix._blocks import blocks, blockwise
from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import function
from upgradedmix.kernels._base import Fault
from upgradedmix.kernels._uniform import UniformKernel
from upgradedmix.routes.base import Route
from upgradedmix.routes.samples import Direct, Rows

_FAR = np.float64(1e26).view(np.int64)


class Window(UniformKernel):
    """``p(x | z) = weight(z)`` where ``lower(x) <= z <= upper(x)``, and 0 otherwise.

    Parameters
    ----------
    lower, upper : callable or float
        Increasing functions of x. One of them may instead be -inf or inf.
    weight : callable, optional
        A positive function of z, 1 by default. Whatever integrates over x, such as
        ``cov_type="expected"``, needs it to make the density integrate to 1.
    """

    def __init__(
        self, lower: Any, upper: Any, weight: Callable[[Array], Any] | None = None
    ) -> None:
        self.lower = lower if np.isscalar(lower) and lower == -np.inf else function("lower", lower)
        self.upper = upper if np.isscalar(upper) and upper == np.inf else function("upper", upper)
        if not (callable(lower) or callable(upper)):
            raise ValueError("lower or upper must be a function of x, or x says nothing about z.")
        self.weight = weight
        if weight is not None:
            function("weight", weight)
            self.height, self.stand = self._height, "search"

    def _height(self, z: Array) -> Array:
        # A profile may put mass where no row looks, and the weight need not be defined there.
        heights = _evaluated(self.weight, z)
        valid = (heights > 0) & (heights < np.inf)
        return heights if valid.all() else np.where(valid, heights, 1.0)

    def _checked_weight(self, z: Array) -> Array:
        heights = _evaluated(self.weight or 1.0, z)
        bad = ~((heights > 0) & (heights < np.inf))
        if bad.any():
            raise ValueError(
                f"weight must be positive and finite, and is not at z = {z[bad].flat[0]:.6g}. "
                "Exclude such values with support=."
            )
        return heights

    def ends(self, x: Array) -> tuple[Array, Array]:
        return _evaluated(self.lower, x), _evaluated(self.upper, x)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        low, high = self.ends(x)
        yield Fault(~(low <= high), "lower(x) is not at most upper(x)")

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        if self.weight is not None:
            for block in blocks(len(rows)):
                low, high = np.clip(self.ends(rows.x[block]), *bounds)
                looked_at = np.concatenate([low, high, low / 2 + high / 2])
                self._checked_weight(looked_at[np.isfinite(looked_at)])
            self._checked_weight(direct.points)
        return super().route(rows, direct, bounds, grid)

    def x_range(self, z: Array) -> tuple[Array, Array]:
        """Invert the two ends by bisection; the weight gives a side that neither bounds."""
        # An end is NaN where x is below its domain, as with a logarithm.
        high = _last_true(lambda x, z: ~(_evaluated(self.lower, x) > z), z)
        low = _last_true(lambda x, z: ~(_evaluated(self.upper, x) >= z), z)
        length = 1 / self._checked_weight(z)
        low = np.where(np.isinf(low), high - length, low)
        high = np.where(np.isinf(high), low + length, high)
        with np.errstate(invalid="ignore"):
            normalised = np.abs(high - low - length) <= 1e-6 * length + 1e-13 * np.abs(high)
        if not normalised.all():
            raise ValueError(
                f"This needs an integral over x, and at z = {z[~normalised].flat[0]:.6g} the "
                f"density of {self!r} does not integrate to 1. Make lower and upper increasing, "
                "and weight(z) one over the length of the range of x."
            )
        return low, high


def _evaluated(function: Any, values: Array) -> Array:
    """Return a function's values, or a constant, in the shape of ``values``."""
    with np.errstate(all="ignore"):
        result = function(values) if callable(function) else function
    return np.broadcast_to(np.asarray(result, dtype=float), np.shape(values))


def _last_true(holds: Callable[[Array, Array], Array], z: Array) -> Array:
    """Return, for each z, the last x at which a condition true for small x holds; or ±inf."""

    def search(z: Array) -> Array:
        positive = holds(np.zeros(len(z)), z)
        sign, bits = np.where(positive, 1.0, -1.0), np.zeros(len(z), dtype=np.int64)
        # Magnitudes are ordered as their bits are, so any is reached in the same number of steps.
        for place in range(62, -1, -1):
            x = sign * np.minimum(bits + (1 << place), _FAR).view(float)
            bits += (holds(x, z) == positive) * (1 << place)
        last = (np.minimum(bits, _FAR) + ~positive).view(float)
        return sign * np.where(bits < _FAR, last, np.inf)

    return blockwise(search, z.ravel()).reshape(z.shape)
