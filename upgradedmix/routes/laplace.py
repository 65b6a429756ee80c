"""The route of Laplace noise, whose D is convex between the values of x and so peaks at them."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Operator
from upgradedmix.operators.laplace import LaplaceOperator, Sweep
from upgradedmix.operators.panels import Panels
from upgradedmix.operators.runs import heaviest, union
from upgradedmix.routes.base import Route
from upgradedmix.routes.candidates import count_below
from upgradedmix.routes.lattice import groups_within
from upgradedmix.routes.motion import COLLISION
from upgradedmix.routes.program import Program
from upgradedmix.routes.samples import Direct, Rows, tally
from upgradedmix.routes.shift import MANY_DIRECT, ShiftRoute

_STAGE_WIDTHS = (1 / 64, 1 / 8)


class LaplaceRoute(ShiftRoute):
    """For the density ``exp(-|x - z| / scale) / (2 scale)``."""

    _width = 1.0

    def __init__(
        self, scale: float, rows: Rows, sample: Direct, bounds: Bounds, grid: Array | None
    ) -> None:
        self._scale, self.bounds, self.grid = scale, bounds, grid
        self.sample = self.direct = sample
        allowed = bounds if grid is None else np.quantile(np.append(grid, sample.points), [0, 1])
        self.rows = rows = rows.tallied()
        self._log_scale = -np.log(2 * scale)
        if rows.x[0] < allowed[0] or rows.x[-1] > allowed[1]:
            # Beyond the allowed points a row's likelihood changes only by a constant factor.
            inside = np.clip(rows.x, *allowed)
            self._log_scale -= rows.counts @ np.abs(rows.x - inside) / rows.counts.sum() / scale
            self.rows = Rows(rows.kernel, *tally(inside, np.array(rows.counts)))
        self._x = self.rows.x / scale
        self._cells = count_below(sample.points, self.rows.x)
        self.candidates = self.rows.x if grid is None else np.unique(grid)

    def _between(self, x: Array, scaled: Array, cells: Array) -> LaplaceOperator:
        return LaplaceOperator(
            x, scaled, cells, rescale=self.grid is not None, constant=self._log_scale
        )

    @cached_property
    def _sweep(self) -> Sweep:
        return Sweep(self._x)

    def _operator(self, points: Array, atoms: Array) -> tuple[LaplaceOperator, Array]:
        counts, scaled = self.rows.counts, points / self._scale
        if 20 * len(points) > len(counts) or 20 * len(self._panels.starts) > len(counts):
            cells = self._cells + count_below(atoms, self.rows.x) if len(atoms) else self._cells
            return self._between(self._x, scaled, cells), counts
        nodes, weights = self._rule(np.searchsorted(self._x, scaled))
        return self._between(nodes, scaled, count_below(scaled, nodes)), weights

    def stages(self) -> list[Route]:
        if self._is_wide:
            return []
        # Gauss rules on short panels keep the sparse tails, where the atoms stand, as they are.
        rows, direct = self.rows, self.direct
        for width in _STAGE_WIDTHS if len(direct) > MANY_DIRECT else ():
            panels = [Panels.of_width(v, width * self._scale) for v in (rows.x, direct.points)]
            if 20 * sum(len(each.starts) for each in panels) < len(rows) + len(direct):
                x, z = panels[0].rule(rows.counts), panels[1].rule(direct.counts)
                reduced = Rows(rows.kernel, x.nodes, x.weights), Direct(z.nodes, z.weights)
                return [self.restated(*reduced)]
        return super().stages()

    def _full(self, program: Program) -> Operator:
        if program.row_counts is self.rows.counts:
            return program.operator
        return self._between(
            self._x, program.points / self._scale, count_below(program.points, self.rows.x)
        )

    @cached_property
    def _growth(self) -> Array:
        """The exponential of each row's distance from the start of its panel."""
        return np.exp(self._x - self._panels.low.repeat(self._panels.sizes))

    def _fitted(self, program: Program, weights: Array) -> Array:
        """Return the density of every row, where there is no grid."""
        if program.row_counts is self.rows.counts:
            return program.operator.dot(weights)
        # Between support points the density is a falling exponential plus a rising one.
        x, scaled, growth = self._x, program.points / self._scale, self._growth
        starts = union(self._panels.starts, np.searchsorted(x, scaled[scaled < x[-1]], "right"))
        operator = self._between(x[starts], scaled, count_below(scaled, x[starts]))
        below, above = operator.add_below(weights, np.zeros(len(starts))), operator.above(weights)
        sizes = np.diff(starts, append=len(x))
        falling, rising = (
            (below * growth[starts]).repeat(sizes),
            (above / growth[starts]).repeat(sizes),
        )
        falling /= growth
        rising *= growth
        return np.add(falling, rising, out=falling)

    def densities(self, program: Program, weights: Array) -> Array:
        if not len(weights):
            return np.zeros(len(self.rows))
        if self.grid is None:
            return self._fitted(program, weights)
        operator = self._full(program)
        shift = operator.log_scale - self._log_scale + self._distance_to_grid()
        return operator.dot(weights) * np.exp(shift)

    def _distance_to_grid(self) -> Array:
        allowed = np.union1d(self.candidates, self.direct.points) / self._scale
        cells = np.searchsorted(allowed, self._x)
        return -np.asarray(LaplaceOperator(self._x, allowed, cells, rescale=True).log_scale)

    def homes(self, rows: Array) -> Array:
        if self.grid is None:
            return self.rows.x[rows]
        middles = (self.candidates[1:] + self.candidates[:-1]) / 2
        return self.candidates[np.searchsorted(middles, self.rows.x[rows])]

    def _gradient(self, program: Program, weights: Array, extra: Array) -> tuple[Array, Array]:
        if self.grid is not None:
            operator = self._full(program)
            dual = self.rows.counts / operator.dot(weights)
            grid = self.candidates / self._scale
            on_grid = LaplaceOperator(self._x, grid, np.searchsorted(grid, self._x), rescale=True)
            shift = on_grid.log_scale - operator.log_scale + self._log_scale
            return on_grid.rdot(dual * np.exp(shift)), extra
        dual = self.rows.counts / self._fitted(program, weights)
        from_left, from_right = self._sweep.from_left(dual), self._sweep.from_right(dual)
        scaled = extra / self._scale
        above = np.searchsorted(self._x, scaled)
        below, beyond = np.maximum(above - 1, 0), np.minimum(above, len(dual) - 1)
        at_extra = (above > 0) * from_left[below] * np.exp(-np.abs(scaled - self._x[below]))
        at_extra += (
            (above < len(dual)) * from_right[beyond] * np.exp(-np.abs(scaled - self._x[beyond]))
        )
        from_left += from_right
        return np.subtract(from_left, dual, out=from_left), at_extra

    def _told_apart(self, program: Program, weights: Array, density: Array) -> Array:
        atoms = program.points[program.free]
        twins = groups_within(atoms, np.full(len(atoms), self._scale), COLLISION)
        return heaviest(twins, weights[program.free])

    def restated(self, rows: Rows, sample: Direct) -> LaplaceRoute:
        return LaplaceRoute(self._scale, rows, sample, self.bounds, self.grid)
