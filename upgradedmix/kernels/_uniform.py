"""Kernels under which x is uniform given z."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import POSITIVE, Argument, Rule, required
from upgradedmix.kernels._interval import IntervalKernel
from upgradedmix.kernels._quadrature import XRule, midpoints
from upgradedmix.kernels._scale import ScaleKernel
from upgradedmix.operators.base import Operator
from upgradedmix.routes.base import Route
from upgradedmix.routes.samples import Direct, Rows


class UniformKernel(IntervalKernel):
    """Given z, x is uniform on an interval."""

    @abstractmethod
    def x_range(self, z: Array) -> tuple[Array, Array]:
        """Return the least and the greatest x that each z can produce."""

    def cdf(self, x: Array, z: Array) -> Array:
        low, high = self.x_range(z)
        share = np.clip(x - low, 0, high - low) / np.maximum(high - low, np.finfo(float).tiny)
        return np.where(x >= high, 1.0, share)

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        first, last = self.x_range(np.asarray(z))
        overlap = np.maximum(np.minimum(high, last) - np.maximum(low, first), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            point = np.where((low < first) & (first <= high), 0.0, -np.inf)
            return np.where(last > first, np.log(overlap / (last - first)), point)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.uniform(*self.x_range(z))

    def x_rule(self, points: Array) -> XRule:
        # The mixture's density is constant between the ends of the points' ranges.
        low, high = self.x_range(points)
        nodes, lengths = midpoints(np.union1d(low, high))
        # Ends that differ only by rounding enclose no x.
        real = lengths > 1e-12 * np.median(high - low)
        return nodes[real], lengths[real]

    def kinks(self, x: Array) -> Array:
        ends = np.concatenate(self.ends(x))
        return ends[np.isfinite(ends)]


class UniformScale(UniformKernel, ScaleKernel):
    """x is uniform on [0, z]: Vardi's multiplicative censoring.

    With no direct sample, the fitted density of x is Grenander's estimate of a decreasing density.
    """

    stand = "left"

    @staticmethod
    def height(z: Array) -> Array:
        # A profile may put mass at or next to 0, where no row looks.
        heights = np.where(z > 1e-100, z, 1.0)
        return np.divide(1, heights, out=heights)

    def ends(self, x: Array) -> tuple[Array, Array]:
        return x, np.broadcast_to(np.inf, x.shape)

    def x_range(self, z: Array) -> tuple[Array, Array]:
        return np.zeros_like(z), z


class ShiftedUniform(UniformKernel):
    """x is uniform on [z, z + width].

    The maximiser is not unique. Mass stands at the middle of each stretch that the same rows
    cover, within the range that the data prove z to reach.

    Parameters
    ----------
    width : optional
        A number, one number per row, or with a formula the name of a column.
    """

    rules: ClassVar[dict[str, Rule]] = {"width": POSITIVE}
    width: Argument
    located, is_local = False, True
    # A continuous x leaves them far shorter than a standard error.
    has_stretches = False

    def __init__(self, width: Argument = 1) -> None:
        self._set(width=required("width", width))

    def ends(self, x: Array) -> tuple[Array, Array]:
        return x - self.width, x

    def logpdf(self, x: Array, z: Array) -> Array:
        return super().logpdf(x, z) - np.log(self.width)

    def x_range(self, z: Array) -> tuple[Array, Array]:
        return z, z + self.width

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        if len(rows) and grid is None:
            # Van der Vaart's Theorem 6.2 needs the fit inside the hull of the true support.
            # Every window meets this range, so the likelihood loses nothing.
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
