"""Exponential families in their natural parameters."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import function
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.kernels._natural import (
    Function,
    Natural,
    ScalarNatural,
    hull_margin,
    proved_reach,
    quietly,
    widened,
)
from upgradedmix.routes.base import Route
from upgradedmix.routes.samples import Direct, Rows


class ExponentialFamily(Kernel):
    """``log p(x | z) = z · statistic(x) - log_partition(z) + log_base(x)``.

    The likelihood can keep rising as z runs off, so the support is a box. By default it holds the
    direct values, and with one parameter any z that an extreme x proves, plus a margin.

    Parameters
    ----------
    statistic : callable
        Maps x to the sufficient statistic: 2 or 3 of them along a new last axis, if z has as many
        natural parameters.
    log_partition : callable
        A function of z, whose parameters lie along the last axis if there are several.
    log_base : callable
        A function of x, which is -inf outside the sample space.
    discrete : bool
        Whether x takes only whole numbers. Without it, that is inferred where it matters.
    """

    smooth = True

    def __init__(
        self,
        statistic: Function,
        log_partition: Function,
        log_base: Function,
        *,
        discrete: bool = False,
    ) -> None:
        self.statistic = function("statistic", statistic)
        self.log_partition = function("log_partition", log_partition)
        self.log_base = function("log_base", log_base)
        self.discrete = discrete
        shape = quietly(statistic, np.full(5, 0.5)).shape
        if shape not in ((5,), (5, 2), (5, 3)):
            raise ValueError(
                "statistic must map m values of x to shape (m,), (m, 2) or (m, 3); for m = 5 it "
                f"gave {shape}."
            )
        self.dim = 1 if len(shape) == 1 else shape[1]
        self._natural = Natural(log_partition, self.dim)

    def logpdf(self, x: Array, z: Array) -> Array:
        with np.errstate(invalid="ignore"):
            natural, statistic, log_base = self.sufficient(x)
            return np.fmax(natural.logpdf(statistic, z) + log_base, -np.inf)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault(~np.isfinite(quietly(self.statistic, x)), "statistic(x) is not finite")
        base = np.broadcast_to(quietly(self.log_base, x), x.shape)
        yield Fault(~np.isfinite(base), "log_base(x) is not finite")

    def z_faults(self, z: Array) -> Iterator[Fault]:
        yield from super().z_faults(z)
        yield Fault(~np.isfinite(quietly(self.log_partition, z)), "log_partition(z) is not finite")

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if np.all(np.isfinite(stated)) or not len(rows):
            return stated
        if len(direct) < 2 or not np.all(np.ptp(direct.points, axis=0) > 0):
            raise ValueError(
                "An exponential family's likelihood can keep rising as z runs to infinity. Give "
                "a finite support=, or direct values that differ, whose range then sets it."
            )
        hull = np.array([direct.points.min(axis=0), direct.points.max(axis=0)])
        if self.dim == 1:
            # By Chernoff's bound, chance takes one row in 20 m this far from its own z.
            drop, length = np.log(20 * rows.counts.sum()), hull[1] - hull[0]
            statistic = quietly(self.statistic, rows.x)
            hull[0] = proved_reach(self._natural, statistic.min(), hull[0], -length, drop)
            hull[1] = proved_reach(self._natural, statistic.max(), hull[1], length, drop)
        box = widened(self.log_partition, hull.reshape(2, -1), hull_margin(direct))
        low, high = np.where(np.isfinite(stated), stated, box.reshape(hull.shape))
        return low, high

    def within(self, bounds: Bounds) -> Self:
        if self.dim > 1 or not (np.all(np.isfinite(bounds)) and bounds[0] < bounds[1]):
            return self
        return self.replace(_natural=ScalarNatural(self.log_partition, bounds))

    def sufficient(self, x: Array) -> tuple[Kernel, Array, Array]:
        natural, statistic = self._natural, quietly(self.statistic, x)
        return natural, statistic, quietly(self.log_base, x) + natural.constant(statistic)

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        natural, statistic, log_base = self.within(bounds).sufficient(rows.x)
        route = natural.route(Rows(natural, statistic, rows.counts), direct, bounds, grid)
        route.offset = float(np.sum(rows.counts * log_base))
        return route
