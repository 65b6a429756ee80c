"""The likelihood of a vector with normal noise, through a grid wherever the points lie thickly."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.falloff import TOLERANCE
from upgradedmix.operators.separable import Accuracy, Scattered, SeparableOperator
from upgradedmix.routes.columns import MAX_ENTRIES, Use
from upgradedmix.routes.core import Core
from upgradedmix.routes.density import NEGLIGIBLE, Density
from upgradedmix.routes.local import Local
from upgradedmix.routes.normal import NormalColumns
from upgradedmix.routes.patches import Patches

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


class _Tiled(NormalColumns):
    """Plain entries, in the tiles that are given."""

    def __init__(self, columns: NormalColumns, tiling: Patches | None) -> None:
        super().__init__(columns.kernel, columns.x, columns.log_scale)
        self._tiling, self._places, self._shortfall = tiling, columns._places, columns._shortfall


class _Filled(Operator):
    """A matrix ``whole`` that is 0 where some ``rows`` meet some ``lines``, and that ``part``."""

    def __init__(self, whole: Operator, part: Operator, rows: Array | slice, lines: Array) -> None:
        self._whole, self._part, self._rows, self._lines = whole, part, rows, lines
        self.log_scale = whole.log_scale

    def dot(self, weights: Array) -> Array:
        fitted = self._whole.dot(weights)
        fitted[..., self._rows] += self._part.dot(weights[..., self._lines])
        return fitted

    def rdot(self, values: Array) -> Array:
        sums = self._whole.rdot(values)
        sums[..., self._lines] += self._part.rdot(values[..., self._rows])
        return sums


class SeparableColumns(NormalColumns):
    """Takes small matrices, points in thin tails and rows far from every point entry by entry."""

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
        tiling = self._tiling
        if tiling and accuracy is not Accuracy.EXACT:
            tiling = replace(tiling, drop=_ROUGHLY_NEGLIGIBLE)
        plain = _Tiled(self, tiling)
        entrywise = partial(plain.operator, store=store, rough=accuracy is Accuracy.SINGLE)
        if sides is None:
            return entrywise(points)
        grid = SeparableOperator(*sides, self._factors, self.log_scale, accuracy)
        inside, far = sides[1].marked, np.flatnonzero(self._factors == 0)
        entries = plain.entries(points[inside]) * (1 if store else _ONCE)
        if min(entries, MAX_ENTRIES) < grid.cost + len(far) * len(sides[1]):
            return entrywise(points)
        operator: Operator = grid
        if len(outside := np.flatnonzero(~inside)):
            operator = _Filled(operator, entrywise(points[outside]), slice(None), outside)
        if len(far):
            entries_of_far = self.take(far).operator(points[inside])
            operator = _Filled(operator, entries_of_far, far, np.flatnonzero(inside))
        return operator

    def surface(self, dual: Array) -> Callable[[Array, Array], Local] | None:
        """Return the expansion of a spline, which is flat outside the core."""
        if self._grid is None or not self._factors.all():
            return None
        core, rows = self._grid
        spline = rows.blurred(self._factors * dual)

        def expand(points: Array, widths: Array) -> Local:
            places, inside = core.places(points)
            heights, slope, hessian = rows.splines.expand(spline, places * inside[:, None])
            steps = widths[:, :, None] * core.root * inside[:, None, None]
            slope, hessian = np.vecdot(steps, slope[:, None]), steps @ hessian @ steps.mT
            return Local(heights * inside, slope, hessian, self.kernel.normal_precision)

        return expand

    @cached_property
    def _centres(self) -> Array:
        return self.kernel.locate(self.x)

    @cached_property
    def _factors(self) -> Array:
        """The peak of each row's scaled likelihood, or 0 if that is too high for the grid."""
        return np.exp(np.where(self._shortfall > MOST_SHORTFALL, -np.inf, self._shortfall))

    @cached_property
    def _tiling(self) -> Patches | None:
        use, patches = self._use, Patches.of(self.kernel, self._places, self._shortfall)
        drop = NEGLIGIBLE if use.once else -np.log(TOLERANCE * use.floor)
        return patches and replace(patches, drop=_ROUGHLY_NEGLIGIBLE if use.rough else drop)

    @cached_property
    def _grid(self) -> tuple[Core, Scattered] | None:
        return self._grid_for(self._use.busy.reshape(-1, self.kernel.dim))

    def _grid_for(self, points: Array) -> tuple[Core, Scattered] | None:
        """Return the core of the rows and ``points``, and the rows in and around it."""
        assert self.kernel.normal_precision is not None
        core = Core(self.kernel.normal_precision, np.concatenate([self._centres, points]))
        rows = core.scattered(self._centres, around=True)
        return (core, rows) if rows.marked.any() and rows.splines.size <= _MOST_NODES else None
