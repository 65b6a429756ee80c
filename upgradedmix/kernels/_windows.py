"""Kernels under which x confines z to an interval."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import POSITIVE, Argument, Rule, function
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.kernels._gamma import ZERO_REMEDY
from upgradedmix.kernels._quadrature import XRule, midpoints
from upgradedmix.operators.base import Operator
from upgradedmix.routes.base import Route
from upgradedmix.routes.samples import Direct, Rows, ones
from upgradedmix.routes.windows import WindowRoute, WindowShape


class IntervalKernel(Kernel):
    """``p(x | z) = height(z)`` while z lies between the ends of x, and 0 otherwise."""

    height: Callable[[Array], Array] | None = None
    stand: Literal["left", "middle", "right", "search"] = "middle"

    @abstractmethod
    def ends(self, x: Array) -> tuple[Array, Array]:
        """Return the least and the greatest z that can produce each x."""

    def logpdf(self, x: Array, z: Array) -> Array:
        low, high = self.ends(np.asarray(x))
        with np.errstate(divide="ignore"):
            level = 0.0 if self.height is None else np.log(self.height(np.asarray(z)))
        return np.where((low <= z) & (z <= high), level, -np.inf)

    @property
    def _shape(self) -> WindowShape:
        return WindowShape(_ends_of, self.height, self.stand)

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        return WindowRoute(self._shape, rows, direct, bounds, grid)

    def operator(self, x: Array, points: Array) -> Operator:
        return self._shape.operator(Rows(self, x, ones(len(x))), points)


def _ends_of(rows: Rows) -> tuple[Array, Array]:
    return rows.kernel.ends(rows.x)


class _UniformKernel(IntervalKernel):
    """Given z, x is uniform on an interval."""

    @abstractmethod
    def x_range(self, z: Array) -> tuple[Array, Array]: ...

    def cdf(self, x: Array, z: Array) -> Array:
        low, high = self.x_range(z)
        return np.clip(x - low, 0, high - low) / np.maximum(high - low, np.finfo(float).tiny)

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        first, last = self.x_range(np.asarray(z))
        overlap = np.maximum(np.minimum(high, last) - np.maximum(low, first), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            point = np.where((low < first) & (first <= high), 0.0, -np.inf)
            return np.where(last > first, np.log(overlap / (last - first)), point)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.uniform(*self.x_range(z))

    def x_rule(self, points: Array) -> XRule:
        return midpoints(np.union1d(*self.x_range(points)))

    def kinks(self, x: Array) -> Array:
        ends = np.concatenate(self.ends(x))
        return ends[np.isfinite(ends)]


class UniformScale(_UniformKernel):
    """x is uniform on [0, z]: Vardi's multiplicative censoring."""

    domain = (0.0, np.inf)
    stand = "left"

    @staticmethod
    def height(z: Array) -> Array:
        return 1 / np.maximum(z, 1e-150)

    def ends(self, x: Array) -> tuple[Array, Array]:
        return x, np.broadcast_to(np.inf, x.shape)

    def x_range(self, z: Array) -> tuple[Array, Array]:
        return np.zeros_like(z), z

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault(x < 0, "x is negative")
        yield Fault(x == 0, "x is 0", ZERO_REMEDY)

    def z_faults(self, z: Array) -> Iterator[Fault]:
        yield from super().z_faults(z)
        yield Fault(z == 0, "z, the end of a uniform from 0, is 0")


class ShiftedUniform(_UniformKernel):
    """x is uniform on [z, z + width].

    The maximiser is not unique. Mass stands at the middle of each stretch that the same rows
    cover, within the range that the data prove z to reach.
    """

    rules: ClassVar[dict[str, Rule]] = {"width": POSITIVE}
    width: Argument

    def __init__(self, width: Argument = 1) -> None:
        self._set(width=width)

    @property
    def located(self) -> bool:
        return False

    def ends(self, x: Array) -> tuple[Array, Array]:
        return x - self.width, x

    def logpdf(self, x: Array, z: Array) -> Array:
        return super().logpdf(x, z) - np.log(self.width)

    def x_range(self, z: Array) -> tuple[Array, Array]:
        return z, z + self.width

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        if len(rows) and grid is None:
            # The hull of Theorem 6.2. Every window meets it, so the likelihood loses nothing.
            low = min(rows.x.min(), direct.points.min(initial=np.inf))
            high = max((rows.x - self.width).max(), direct.points.max(initial=-np.inf))
            if low <= high and bounds[0] <= high and low <= bounds[1]:
                bounds = max(low, bounds[0]), min(high, bounds[1])
        route = super().route(rows, direct, bounds, grid)
        route.offset = -float(np.sum(rows.counts * np.log(self.width)))
        return route

    def operator(self, x: Array, points: Array) -> Operator:
        operator = super().operator(x, points)
        operator.log_scale = -np.log(self.width)
        return operator


class Window(_UniformKernel):
    """``p(x | z) = weight(z)`` where ``lower(x) <= z <= upper(x)``, and 0 otherwise.

    ``lower`` and ``upper`` are increasing functions, or -inf and inf. ``weight``, which defaults
    to 1, should make the density integrate to 1 over x.
    """

    def __init__(
        self, lower: Any, upper: Any, weight: Callable[[Array], Any] | None = None
    ) -> None:
        self.lower = lower if np.isscalar(lower) and lower == -np.inf else function("lower", lower)
        self.upper = upper if np.isscalar(upper) and upper == np.inf else function("upper", upper)
        self.weight = weight
        if weight is not None:
            self.weight, self.height, self.stand = (
                function("weight", weight),
                self._height,
                "search",
            )

    def _height(self, z: Array) -> Array:
        assert self.weight is not None
        with np.errstate(all="ignore"):
            heights = np.broadcast_to(np.asarray(self.weight(z), dtype=float), np.shape(z))
        if not np.all((heights > 0) & (heights < np.inf)):
            bad = z[~((heights > 0) & (heights < np.inf))].flat[0]
            raise ValueError(
                f"weight must be positive and finite, and is not at z = {bad:.6g}. Exclude such "
                "values with support=."
            )
        return heights

    def ends(self, x: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            low, high = (end(x) if callable(end) else end for end in (self.lower, self.upper))
        return np.broadcast_to(np.asarray(low, float), x.shape), np.broadcast_to(
            np.asarray(high, float), x.shape
        )

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        low, high = self.ends(x)
        yield Fault(~(low <= high), "lower(x) is not at most upper(x)")

    def x_range(self, z: Array) -> tuple[Array, Array]:
        """Invert the two ends by bisection; the weight gives a side that neither bounds."""
        high = _last_true(lambda x: ~(self.ends(x)[0] > z), z.shape)
        low = _last_true(lambda x: ~(self.ends(x)[1] >= z), z.shape)
        length = 1.0 if self.weight is None else 1 / self._height(z)
        if not np.all(np.isfinite(low) | np.isfinite(high)):
            raise ValueError("Neither lower nor upper bounds x, so it has no distribution given z.")
        return np.where(np.isinf(low), high - length, low), np.where(
            np.isinf(high), low + length, high
        )


def _last_true(holds: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
    """Return where a condition that is true for small x turns false; ±inf if it never does."""
    # Bisecting arcsinh(x) reaches any magnitude in the same number of steps.
    low, high = np.full(shape, -60.0), np.full(shape, 60.0)
    for _ in range(64):
        middle = (low + high) / 2
        true = holds(np.sinh(middle))
        low, high = np.where(true, middle, low), np.where(true, high, middle)
    return np.where(np.abs(low) > 59, np.sign(low) * np.inf, np.sinh(low))
