"""The likelihood of a vector with normal noise, through a grid wherever the points lie thickly."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.separable import Accuracy, Scattered, SeparableOperator
from upgradedmix.routes.columns import MAX_ENTRIES, Columns, Use
from upgradedmix.routes.core import Core
from upgradedmix.routes.density import NEGLIGIBLE, Density
from upgradedmix.routes.derivatives import Local
from upgradedmix.routes.patches import patches
from upgradedmix.routes.tiling import Tiling

SMALL_MATRIX = 3e5
"""Entries below which no grid is worth building."""

MOST_SHORTFALL = 8
"""How far a row may be below its peak at every allowed point, since grids leave out the tails."""

# With fewer points, and many rows for each, the curvature is best factored.
_FEW_POINTS = 400
_MOST_NODES = 1e7
# An entry that is used once costs this many times as much as one that is stored.
_ONCE = 3
# How far the log-likelihood falls within the tiles of a rough operator.
_ROUGHLY_NEGLIGIBLE = 16.0


class _Tiled(Columns):
    """Plain entries, in the tiles that are given."""

    def __init__(self, columns: Columns, tiling: Tiling | None) -> None:
        super().__init__(columns.kernel, columns.x, columns.log_scale)
        self._tiling = tiling


class _WithOthers(Operator):
    """A ``grid`` that is 0 at the points with these ``indices``, and their own operator."""

    def __init__(self, grid: Operator, indices: Array, others: Operator) -> None:
        self._grid, self._indices, self._others = grid, indices, others
        self.log_scale = others.log_scale

    def dot(self, weights: Array) -> Array:
        return self._grid.dot(weights) + self._others.dot(weights[..., self._indices])

    def rdot(self, values: Array) -> Array:
        sums = self._grid.rdot(values)
        sums[..., self._indices] = self._others.rdot(values)
        return sums


class SeparableColumns(Columns):
    """Takes the few points in thin tails, and small matrices, entry by entry."""

    def __init__(self, kernel: Density, x: Array, log_scale: Array, use: Use) -> None:
        super().__init__(kernel, x, log_scale)
        self._use = use

    def factorable(self, points: Array) -> Operator:
        return super().operator(points) if len(points) < _FEW_POINTS else self.operator(points)

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) * len(self.x) < SMALL_MATRIX:
            return super().operator(points, store=store, rough=rough)
        grid = self._grid_for(points) if self._use.once else self._grid
        sides = None if grid is None else (grid[1], grid[0].scattered(points))
        at = partial(self._quickest, points, sides)
        if not store:
            return at(Accuracy.EXACT, store=False)
        if rough:
            return at(Accuracy.SINGLE)
        accuracy = Accuracy.ROUGH if self._use.rough else Accuracy.EXACT
        return CostlyOperator(at(accuracy), partial(at, Accuracy.SINGLE))

    def _quickest(
        self,
        points: Array,
        sides: tuple[Scattered, Scattered] | None,
        accuracy: Accuracy,
        *,
        store: bool = True,
    ) -> Operator:
        plain = _Tiled(self, self._tiling if accuracy is Accuracy.EXACT else self._short_tiling)
        entrywise = partial(plain.operator, store=store, rough=accuracy is Accuracy.SINGLE)
        if sides is None:
            return entrywise(points)
        grid = SeparableOperator(*sides, np.exp(self._shortfall), self.log_scale, accuracy)
        inside = sides[1].marked
        if min(plain.entries(points[inside]) * (1 if store else _ONCE), MAX_ENTRIES) < grid.cost:
            return entrywise(points)
        outside = np.flatnonzero(~inside)
        return _WithOthers(grid, outside, entrywise(points[outside])) if len(outside) else grid

    def surface(self, dual: Array) -> Callable[[Array, Array], Local] | None:
        """Return a rough and far quicker `gradient_near`, which is flat outside the core."""
        if self._grid is None:
            return None
        core, rows = self._grid
        spline = rows.blurred(np.exp(self._shortfall) * dual)

        def expand(points: Array, widths: Array) -> Local:
            places, inside = core.places(points)
            heights, slope, hessian = rows.splines.expand(spline, places * inside[:, None])
            steps = widths[:, :, None] * core.root * inside[:, None, None]
            slope, hessian = np.vecdot(steps, slope[:, None]), steps @ hessian @ steps.mT
            return Local(heights * inside, slope, hessian)

        return expand

    @cached_property
    def _centres(self) -> Array:
        return self.kernel.locate(self.x)

    @cached_property
    def _shortfall(self) -> Array:
        """How far below its peak each row's likelihood is at its best allowed point."""
        return self.kernel.logpdf(self.x[:1], self._centres[:1]) - self.log_scale

    @cached_property
    def _tiling(self) -> Tiling | None:
        return self._short_tiling if self._use.rough else self._tiles_to(NEGLIGIBLE)

    @cached_property
    def _short_tiling(self) -> Tiling | None:
        return self._tiles_to(_ROUGHLY_NEGLIGIBLE)

    def _tiles_to(self, drop: float) -> Tiling | None:
        runs, low, high, shortfall = self._patches
        if len(runs) == 1:
            return None
        below, above = self.kernel.neighbourhood(self.x, drop + shortfall)
        return Tiling(runs, low - below, high + above, is_sparse=True)

    @cached_property
    def _patches(self) -> tuple[list[Array], Array, Array, Array]:
        """Runs of rows, with the corners of each one's centres and its greatest shortfall."""
        runs = patches(self._centres / self.kernel.spread(self.x))
        order, starts = np.concatenate(runs), np.cumsum([0, *map(len, runs[:-1])])
        centres = self._centres.take(order, axis=0)
        low, high = (end.reduceat(centres, starts) for end in (np.minimum, np.maximum))
        return runs, low, high, np.maximum.reduceat(self._shortfall[order], starts).clip(0, 1e100)

    @cached_property
    def _grid(self) -> tuple[Core, Scattered] | None:
        return self._grid_for(self._use.busy.reshape(-1, self.kernel.dim))

    def _grid_for(self, points: Array) -> tuple[Core, Scattered] | None:
        """Return the core of the rows and ``points``, and the rows in and around it."""
        assert self.kernel.normal_precision is not None
        if self._shortfall.max() > MOST_SHORTFALL:
            return None
        core = Core(self.kernel.normal_precision, np.concatenate([self._centres, points]))
        rows = core.scattered(self._centres, around=True)
        return (core, rows) if rows.marked.any() and rows.splines.size <= _MOST_NODES else None
