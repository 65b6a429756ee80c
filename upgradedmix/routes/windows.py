"""The route of kernels whose likelihood is ``height(z)`` on an interval and 0 elsewhere."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np

from upgradedmix._blocks import blocks
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Operator
from upgradedmix.operators.merging import Labels, Runs, merged, merged_sliding, sorting
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.window import WindowOperator, often_short, slide_starts
from upgradedmix.routes.base import ImpossibleRows, Route
from upgradedmix.routes.candidates import CandidateRoute, count_below
from upgradedmix.routes.climb import compass_climb
from upgradedmix.routes.minorant import minorant_start
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import Direct, Rows, spaced

_MANY_DIRECT = 100_000
_MANY_ROWS = 20_000
_MOST_TURNS, _PROBES = 2000, 1000

type _Ranks = tuple[Array, Array]


@record
class WindowShape:
    ends: Callable[[Rows], tuple[Array, Array]]
    """The least and greatest z that can produce each row."""
    height: Callable[[Array], Array] | None
    """None stands for 1."""
    stand: Literal["left", "middle", "right", "search"]
    """Where an atom stands among points that the same windows cover."""

    def heights(self, points: Array) -> Array | None:
        return None if self.height is None else self.height(points)

    def operator(self, rows: Rows, points: Array) -> Operator:
        """Return the operator of ``rows``, in their own order, on sorted ``points``."""
        low, high = self.ends(rows)
        first, stop = _ranks(points, low, or_equal=False), _ranks(points, high, or_equal=True)
        return WindowOperator(first, np.maximum(first, stop), len(points), self.heights(points))


class WindowRoute(CandidateRoute):
    """Rows are kept in the order of their left ends."""

    def __init__(
        self, shape: WindowShape, rows: Rows, sample: Direct, bounds: Bounds, grid: Array | None
    ) -> None:
        self._shape, self.bounds, self.grid = shape, bounds, grid
        self.sample = self.direct = sample
        rows = rows.tallied() if rows.x.ndim == 1 else rows
        low, high = shape.ends(rows)
        low, high = np.maximum(low, bounds[0]), np.minimum(high, bounds[1])
        by_low = sorting(low)
        self.rows, self._low, high = rows.take(by_low), low[by_low], high[by_low]
        self._by_high = sorting(high)
        self._high, self._slides = high[self._by_high], isinstance(self._by_high, slice)
        self._first = count_below(sample.points, self._low)
        self._stop = count_below(sample.points, self._high, or_equal=True)
        self._row_stop = self._in_row_order(self._stop)
        self.candidates, self._ranks = (
            self._corners() if grid is None else self._one_per_stretch(np.unique(grid))
        )
        self._heights = shape.heights(self.candidates)
        self._row_high = high
        empty = np.flatnonzero(self._first >= self._row_stop)
        if grid is None:
            impossible = self._low[empty] > high[empty]
        else:
            first = np.searchsorted(self.candidates, self._low[empty])
            impossible = first >= np.searchsorted(self.candidates, high[empty], "right")
        if impossible.any():
            raise ImpossibleRows(self.rows.x[empty[impossible]])

    def _in_row_order(self, by_high: Array) -> Array:
        if self._slides:
            return by_high
        values = np.empty_like(by_high)
        values[self._by_high] = by_high
        return values

    def _corners(self) -> tuple[Array, _Ranks]:
        """Return a best point from each stretch on which D can be largest, and its `_rank`."""
        low, high, stand = self._low, self._high, self._shape.stand
        if self._shape.height is not None and stand == "left":
            starts = run_starts(low)
            points = low if len(starts) == len(low) else low[starts]
            return points, (np.append(starts[1:], len(low)), count_below(high, points))
        if stand == "search":
            points = self._peaks_of_height(low[np.isfinite(low)], high[np.isfinite(high)])
            return self._one_per_stretch(points)
        # Turnbull's innermost intervals: a left end that a right end directly follows.
        opened = count_below(low, high, or_equal=True)
        inner = run_starts(opened)
        inner = inner[self._first[opened[inner] - 1] >= self._stop[inner]]
        ranks = opened[inner], inner
        left, right = low[ranks[0] - 1], high[inner]
        if stand == "middle":
            with np.errstate(invalid="ignore"):
                middle = left / 2 + right / 2
            return np.clip(np.where(np.isnan(middle), right, middle), left, right), ranks
        return right if stand == "right" else np.where(np.isinf(right), right, left), ranks

    def _one_per_stretch(self, points: Array) -> tuple[Array, _Ranks]:
        """Of the sorted ``points`` that the same windows cover, keep the highest or by the rule."""
        opened, closed = self._rank(points)
        starts = run_starts(opened + closed)
        if len(starts) == len(points):
            return points, (opened, closed)
        sizes, heights = np.diff(starts, append=len(points)), self._shape.heights(points)
        if heights is not None:
            kept = np.lexsort((-heights, opened + closed))[starts]
        else:
            share = {"left": 0, "middle": 0.5}.get(self._shape.stand, 1)
            kept = starts + (share * (sizes - 1)).astype(int)
        return points[kept], (opened[kept], closed[kept])

    def _peaks_of_height(self, low: Array, high: Array) -> Array:
        """Return left ends if the height ever falls, right ends if it rises, and its own peaks."""
        height = self._shape.height
        assert height is not None
        probes = np.concatenate([side[spaced(len(side), 2048)] for side in (low, high)])
        probes = np.union1d(probes, np.linspace(probes.min(), probes.max(), 4096))
        rises = np.diff(height(probes))
        parts = [low] * bool(np.any(rises <= 0) or not len(high)) + [high] * bool(
            np.any(rises >= 0) or not len(low)
        )
        summits = 1 + np.flatnonzero((rises[:-1] > 0) & (rises[1:] <= 0))
        if len(summits):
            steps, ends = (probes[summits + 1] - probes[summits - 1]) / 2, (probes[0], probes[-1])
            parts.append(compass_climb(height, probes[summits], steps, ends)[0])
        points = np.sort(np.concatenate(parts or [low, high]), kind="stable")
        return points[run_starts(points)]

    @cached_property
    def _turns(self) -> Array:
        # Among many ends, close ones are as good as each other.
        chosen = spaced(len(self._low), _MOST_TURNS)
        ends = np.union1d(self._low[chosen], self._high[chosen])
        return ends[np.isfinite(ends)]

    def _rank(self, points: Array) -> _Ranks:
        """Count the windows that have opened, and those that have closed, at sorted ``points``."""
        return count_below(self._low, points, or_equal=True), count_below(self._high, points)

    def _operator(self, points: Array, atoms: Array) -> tuple[WindowOperator, Array]:
        first, stop, size = self._first, self._row_stop, len(points)
        merges = 3 * size < len(first)
        groups: Runs | Labels | None = None
        if merges and self._slides:
            first, stop, groups = merged_sliding(self._low, self._high, points, closed=True)
        else:
            if len(atoms):
                first = first + count_below(atoms, self._low)
                stop = stop + self._in_row_order(count_below(atoms, self._high, or_equal=True))
            if merges:
                first, stop, groups = merged(first, stop, size)
        operator = WindowOperator(first, stop, size, self._shape.heights(points))
        operator.groups = groups
        return operator, self.rows.counts if groups is None else groups.totals(self.rows.counts)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether there are many windows of height 1 that do not slide, and often short ones."""
        if self._shape.height is not None or self.grid is not None or self._slides:
            return False
        probes = spaced(len(self.rows), _PROBES)
        reached = np.searchsorted(self._low, self._row_high[probes], "right")
        return len(self.rows) > _MANY_ROWS and often_short(probes, reached, len(self.rows))

    def admitted(self, measure: Measure) -> Measure:
        if self.is_narrow and len(self.candidates):
            return minorant_start(self.program(self.candidates), self.total)
        return super().admitted(measure)

    def stages(self) -> list[Route]:
        # On a short support the rows merge, and a stage would be no smaller.
        return super().stages() if self._slides and len(self.direct) > _MANY_DIRECT else []

    def _stage_cuts(self) -> tuple[Array, Array]:
        # This leaves the sparse tails, where the atoms stand, as they are.
        rows = slide_starts(self._low, self._high, 32)
        return rows, np.append(self._first[rows], self._stop[rows])

    def _fitted(self, program: Program, weights: Array) -> Array:
        assert isinstance(program.operator, WindowOperator)
        fitted, groups = program.operator.dot(weights), program.operator.groups
        return fitted if groups is None else groups.spread(fitted)

    def densities(self, program: Program, weights: Array) -> Array:
        fitted = self._fitted(program, weights)
        if self._shape.height is None or not len(self.candidates):
            return fitted
        for part in blocks(len(fitted)):
            fitted[part] /= self._shape.height(np.clip(self._low[part], *self.candidates[[0, -1]]))
        return fitted

    def homes(self, rows: Array) -> Array:
        last = np.searchsorted(self.candidates, self._row_high[rows], "right") - 1
        low, last = self._low[rows[last >= 0]], last[last >= 0]
        inside = self.candidates[last] >= low
        last = last[inside]
        if self._heights is not None:
            first = np.searchsorted(self.candidates, low[inside])
            last = np.where(self._heights[first] > self._heights[last], first, last)
        return self.candidates[last]

    def _gradient(self, program: Program, weights: Array, extra: Array) -> tuple[Array, Array]:
        dual = self.rows.counts / self._fitted(program, weights)
        opened = _running_total(dual)
        closed = opened if self._slides else _running_total(dual[self._by_high])

        def at(ranks: _Ranks, heights: Array | None) -> Array:
            covering = opened.take(ranks[0])
            for part in blocks(len(covering)):
                covering[part] -= closed.take(ranks[1][part])
            return covering if heights is None else np.multiply(covering, heights, out=covering)

        return at(self._ranks, self._heights), at(self._rank(extra), self._shape.heights(extra))

    def restated(self, rows: Rows, sample: Direct) -> WindowRoute:
        return WindowRoute(self._shape, rows, sample, self.bounds, self.grid)


def _ranks(points: Array, values: Array, *, or_equal: bool) -> Array:
    """Do the job of `count_below` for ``values`` in any order."""
    # Bisection at random through many points waits on memory, and costs more than a sort.
    order, counts = sorting(values), np.empty(len(values), dtype=int)
    counts[order] = count_below(points, values[order], or_equal=or_equal)
    return counts


def _running_total(values: Array) -> Array:
    totals = np.zeros(len(values) + 1)
    np.cumsum(values, out=totals[1:])
    return totals
