"""Exponential families in their natural parameters."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import function
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.routes.base import Route
from upgradedmix.routes.density import Density
from upgradedmix.routes.matrix import MatrixRoute
from upgradedmix.routes.samples import Direct, Rows
from upgradedmix.routes.survey import box_grid

Function = Callable[[Array], Any]

# Standard deviations of the estimate from one x by which the default support passes the direct z.
_MARGIN = 2.0


class ExponentialFamily(Kernel):
    """``log p(x | z) = z · statistic(x) - log_partition(z) + log_base(x)``.

    z holds 1 to 3 natural parameters. With several, ``statistic`` returns them along the last
    axis, and ``log_partition`` receives them so. The support is a box: by default that of the
    direct values, a little widened.
    """

    smooth = True

    def __init__(self, statistic: Function, log_partition: Function, log_base: Function) -> None:
        self.statistic = function("statistic", statistic)
        self.log_partition = function("log_partition", log_partition)
        self.log_base = function("log_base", log_base)
        shape = _quietly(statistic, np.full(5, 0.5)).shape
        if shape not in ((5,), (5, 2), (5, 3)):
            raise ValueError(
                "statistic must map m values of x to shape (m,), (m, 2) or (m, 3); for m = 5 it "
                f"gave {shape}."
            )
        self.dim = 1 if len(shape) == 1 else shape[1]

    def logpdf(self, x: Array, z: Array) -> Array:
        with np.errstate(all="ignore"):
            natural = _natural(self.log_partition, _quietly(self.statistic, x), z, self.dim)
            return np.fmax(natural + self.log_base(x), -np.inf)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault(~np.isfinite(_quietly(self.statistic, x)), "statistic(x) is not finite")
        base = np.broadcast_to(_quietly(self.log_base, x), x.shape)
        yield Fault(~np.isfinite(base), "log_base(x) is not finite")

    def z_faults(self, z: Array) -> Iterator[Fault]:
        yield from super().z_faults(z)
        yield Fault(~np.isfinite(_quietly(self.log_partition, z)), "log_partition(z) is not finite")

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if np.all(np.isfinite(stated)) or not len(rows):
            return stated
        if len(direct) < 2 or not np.all(np.ptp(direct.points, axis=0) > 0):
            raise ValueError(
                "An exponential family's likelihood can keep rising as z runs to infinity. Give "
                "a finite support=, or direct values that differ, whose range then sets it."
            )
        low, high = direct.points.min(axis=0), direct.points.max(axis=0)
        widths = _widths(self.log_partition, direct.points[:: len(direct) // 200 + 1], high - low)
        margin = np.minimum(_MARGIN * widths.max(axis=0), (high - low) / 2)
        box = np.array([low, high]).reshape(2, -1)
        for end, axis in np.ndindex(box.shape):
            # Stay well inside the natural parameter space, at whose edge the family degenerates.
            for share in (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16):
                step = (2 * end - 1) * share * np.atleast_1d(margin)[axis]
                trial = box.copy()
                trial[end, axis] += 2 * step
                if np.isfinite(
                    _quietly(
                        self.log_partition, box_grid(trial[0].squeeze(), trial[1].squeeze(), 8)
                    )
                ).all():
                    box[end, axis] += step
                    break
        ends = box.reshape(2, *np.shape(low))
        low, high = (
            np.where(np.isfinite(limit), limit, end)
            for limit, end in zip(stated, ends, strict=True)
        )
        return low[()], high[()]

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        statistic = _quietly(self.statistic, rows.x)
        density: Density = _Natural(self.log_partition, self.dim)
        if self.dim == 1 and len(rows):
            density = _ScalarNatural(self.log_partition, bounds)
        route = MatrixRoute(Rows(density, statistic, rows.counts), direct, bounds, grid)
        route.offset = float(np.sum(rows.counts * _quietly(self.log_base, rows.x)))
        return route


class _Natural(Density):
    """The density of the statistic, less its base measure."""

    smooth = True

    def __init__(self, log_partition: Function, dim: int) -> None:
        self._log_partition, self.dim = log_partition, dim

    def logpdf(self, x: Array, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.fmax(_natural(self._log_partition, x, z, self.dim), -np.inf)


class _ScalarNatural(_Natural):
    """One parameter on a bounded support, its geometry tabulated from the log-partition."""

    def __init__(self, log_partition: Function, bounds: Bounds) -> None:
        super().__init__(log_partition, 1)
        edges = np.linspace(*bounds, 2049)
        values = _quietly(log_partition, edges)
        if not np.all(np.isfinite(values)):
            raise ValueError(f"log_partition must be finite on all of the support {bounds}.")
        self._z, self._means = (edges[1:] + edges[:-1]) / 2, np.diff(values) / np.diff(edges)
        self._z[[0, -1]] = bounds
        self._range = float(np.ptp(edges))
        self._widths = _widths(log_partition, self._z, self._range)

    @property
    def located(self) -> bool:
        return True

    def locate(self, x: Array) -> Array:
        return np.interp(x, self._means, self._z)

    def spread(self, x: Array) -> Array:
        return np.interp(x, self._means, self._widths)

    def stabilise(self, z: Array) -> Array:
        return z / self._widths.min()

    def row_position(self, x: Array) -> Array:
        return x * self._widths.max()


def _quietly(function: Function, values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(function(values), dtype=float)


def _natural(log_partition: Function, statistic: Array, z: Array, dim: int) -> Array:
    product = statistic * z if dim == 1 else sum(statistic[..., j] * z[..., j] for j in range(dim))
    return product - log_partition(z)


def _widths(log_partition: Function, z: Array, extent: Array | float) -> Array:
    """Return one over the root of the Fisher information on each axis, at most half ``extent``."""
    widths = []
    for axis, length in zip(np.eye(np.size(extent)), np.atleast_1d(extent), strict=True):
        step = 1e-4 * length * axis.reshape(z.shape[1:])
        second = _quietly(log_partition, z + step) + _quietly(log_partition, z - step)
        second = (second - 2 * _quietly(log_partition, z)) / (1e-4 * length) ** 2
        widths.append(np.fmax(second, (2 / length) ** 2) ** -0.5)
    return np.stack(widths, axis=-1).reshape(z.shape)
