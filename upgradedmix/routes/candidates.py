"""Routes on a sorted support whose D can peak only at finitely many known points."""

from abc import abstractmethod
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._blocks import blocks
from upgradedmix._typing import Array
from upgradedmix.operators.ordered import OrderedOperator
from upgradedmix.operators.panels import ranges, run_starts
from upgradedmix.operators.runs import Coupling, graded_starts, middles_of, union
from upgradedmix.routes.base import Functions, Peaks, Route, Tilt
from upgradedmix.routes.pooled import pool
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import Direct, Rows, tally

_LONG = 10_000
_LEVELS, _EVEN_POINTS, _RUN = 32, 200, 256
_MANY_POINTS = 200_000
_COUPLING = Coupling(5e-5)
"""Pooling then moves a standard error by under 1e-4 of itself, as conjugate gradients do."""
_STAGE_ROWS, _STAGE_POINTS = 8000, 2000


def count_below(points: Array, values: Array, *, or_equal: bool = False) -> Array:
    """Return how many of the sorted ``points`` lie below each of the sorted ``values``."""
    side: Literal["left", "right"] = "right" if or_equal else "left"
    if len(values) and values[0] == values[-1]:
        return np.broadcast_to(np.searchsorted(points, values[0], side), len(values))
    if 4 * len(points) > len(values) > _LONG and len(points) < 4 * len(values):
        counts = np.empty(len(values), dtype=int)
        for part in blocks(len(values)):
            block = values[part]
            low, high = np.searchsorted(points, block[[0, -1]], side)
            counts[part] = low + _merged_ranks(points[low:high], block, or_equal)
        return counts
    if 4 * len(points) > len(values):
        return np.searchsorted(points, values, side)
    passed = np.searchsorted(values, points, "left" if or_equal else "right")
    return np.repeat(np.arange(len(points) + 1), np.diff(passed, prepend=0, append=len(values)))


def _merged_ranks(points: Array, values: Array, or_equal: bool) -> Array:
    # A stable sort merges two sorted runs in linear time, which bisection does not use.
    first, second = (points, values) if or_equal else (values, points)
    order = np.argsort(np.concatenate([first, second]), kind="stable")
    places = np.flatnonzero(order >= len(first) if or_equal else order < len(first))
    return places - np.arange(len(values))


class CandidateRoute(Route):
    candidates: Array
    """The sorted points at which a free atom may stand."""

    @abstractmethod
    def _operator(self, points: Array, atoms: Array) -> tuple[OrderedOperator, Array]:
        """Return the operator and row counts on sorted ``points``, which include ``atoms``."""

    @abstractmethod
    def _gradient(self, program: Program, weights: Array, extra: Array) -> tuple[Array, Array]:
        """Return D at the candidates, and at the sorted points ``extra``."""

    def program(self, atoms: Array) -> Program:
        order = np.argsort(atoms, kind="stable")
        places = np.searchsorted(self.direct.points, atoms[order])
        points, counts = self.direct.points, self.direct.counts
        if len(atoms):
            points, counts = np.insert(points, places, atoms[order]), np.insert(counts, places, 0)
        free = np.empty(len(atoms), dtype=int)
        free[order] = places + np.arange(len(atoms))
        operator, row_counts = self._operator(points, atoms[order])
        operator.free = free
        return Program(operator, row_counts, points, counts, free)

    def keeping(self, program: Program, atoms: Array) -> Program:
        assert isinstance(program.operator, OrderedOperator)
        columns = program.arrange(np.ones(1), atoms) > 0
        free = (np.cumsum(columns) - 1)[program.free[atoms]]
        operator = program.operator.keeping(columns)
        operator.free = free
        return Program(
            operator, program.row_counts, program.points[columns], program.counts[columns], free
        )

    def inverse_information(
        self, solved: Measure, weights: Array, functions: Functions, cuts: Array | None
    ) -> Array:
        program = self.program(solved.atoms)
        weights = program.weights(solved)
        density = program.operator.dot(weights)
        if (
            len(program.free) > 1
            and not (kept := self._told_apart(program, weights, density)).all()
        ):
            # Atoms can share their mass in a way that the data cannot fix, so some take it all.
            leaders = KDTree(solved.atoms[kept, None]).query(solved.atoms[:, None])[1]
            program = self.keeping(program, kept)
            weights = program.arrange(solved.direct, np.bincount(leaders, solved.masses))
        if len(weights) > _MANY_POINTS:
            pooled = pool(self, program, weights, density, _COUPLING)
            form = None if pooled is None else pooled.inverse_form(weights, density, functions)
            if form is not None:
                return form
        return program.information(weights, density).inverse_form(functions(program.points))

    def _told_apart(self, program: Program, weights: Array, density: Array) -> Array:
        """Mark free atoms that the rows can tell apart, and that span the others."""
        return np.ones(len(program.free), dtype=bool)

    def stages(self) -> list[Route]:
        rows, direct = self.rows, self.direct
        if rows.kernel.per_row or len(rows) + len(direct) < 6 * _STAGE_ROWS:
            return []
        row_cuts, cuts = self._stage_cuts()
        row_middles, row_counts = _pooled(rows.counts, _STAGE_ROWS, row_cuts)
        middles, counts = _pooled(direct.counts, _STAGE_POINTS, cuts)
        if 3 * (len(row_middles) + len(middles)) > len(rows) + len(direct):
            return []
        return [
            self.restated(
                Rows(rows.kernel, rows.x[row_middles], row_counts),
                Direct(direct.points[middles], counts),
            )
        ]

    def _stage_cuts(self) -> tuple[Array, Array]:
        """Return the rows, and the direct points, that a stage must not pool with those before."""
        return np.zeros(1, dtype=int), np.zeros(1, dtype=int)

    def admitted(self, measure: Measure) -> Measure:
        if not len(self.candidates):
            return measure.keeping(np.zeros(len(measure.masses), dtype=bool))
        nearest = np.minimum(
            np.searchsorted(self.candidates, measure.atoms), len(self.candidates) - 1
        )
        return Measure(measure.direct, *tally(self.candidates[nearest], measure.masses))

    def peaks(self, program: Program, weights: Array, tilt: Tilt | None = None) -> Peaks:
        extra = np.empty(0)
        if tilt is not None and self.grid is None:
            extra = self._under(tilt, program.points)
        heights, at_extra = self._gradient(program, weights, extra)
        best = Peaks(self.candidates, heights)
        if tilt is not None:
            best, at_extra = self._less_cost(best, tilt), tilt.net(extra, at_extra)
        others = Peaks(extra, at_extra)
        if tilt is not None and len(extra) > len(tilt.edges):
            others = self._highest_between(program.points, others)
        return self._highest_between(program.points, best) + others

    def _less_cost(self, peaks: Peaks, tilt: Tilt) -> Peaks:
        """Price the sorted ``peaks``, but of very many only the short runs that can reach N."""
        points, heights = peaks.points, peaks.heights
        if len(points) > _RUN**2:
            cuts = points.searchsorted(np.append(tilt.edges, tilt.bounds)) + np.array([[0], [1]])
            starts = union(np.arange(0, len(points), _RUN), cuts[cuts < len(points)])
            sizes, tops = np.diff(starts, append=len(points)), np.maximum.reduceat(heights, starts)
            # Between its jumps the cost is least at one end of so short a run.
            tops = np.maximum(
                *(tilt.net(points[end], tops) for end in (starts, starts + sizes - 1))
            )
            kept = ranges(starts[high := tops > self.total], sizes[high])
            points, heights = points[kept], heights[kept]
        return Peaks(points, tilt.net(points, heights))

    def _under(self, tilt: Tilt, support: Array) -> Array:
        """Return the sorted points, besides the candidates, at which D less a cost may peak."""
        levels = set(tilt.cost(support[:: len(support) // _LEVELS + 1]))
        if 0 < len(tilt.edges) >= 2 * (len(levels) - 1):
            # The cost only steps from level to level.
            return np.sort(tilt.edges)
        even = np.linspace(*tilt.bounds, _EVEN_POINTS) if np.isfinite(tilt.bounds).all() else ()
        return np.sort(np.concatenate([tilt.edges, self._turns, even]))

    @cached_property
    def _turns(self) -> Array:
        """Sorted points, other than the candidates, at which D jumps."""
        return np.empty(0)

    def _highest_between(self, support: Array, peaks: Peaks) -> Peaks:
        """Return the best of the sorted ``peaks`` in each gap of the support."""
        points, heights = peaks.points, peaks.heights
        high = np.flatnonzero(heights > self.total * (1 - 1e-9))
        if not len(high):
            high = np.array([heights.argmax()]) if len(heights) else high
            return Peaks(points[high], heights[high])
        starts = run_starts(count_below(support, points[high]))
        if len(starts) < min(len(self.rows) // 400, 80):
            # While the support is small a round costs more than a few more atoms do.
            sizes = np.diff(starts, append=len(high))
            starts = np.unique(starts[:, None] + sizes[:, None] * np.arange(4) // 4)
        sizes = np.diff(starts, append=len(high))
        tops = np.flatnonzero(
            heights[high] == np.repeat(np.maximum.reduceat(heights[high], starts), sizes)
        )
        best = high[tops[np.searchsorted(tops, starts)]]
        return Peaks(points[best], heights[best])


def _pooled(counts: Array, groups: int, cuts: Array) -> tuple[Array, Array]:
    """Return the middle index, and the total count, of each run of a sorted sample."""
    if len(counts) <= groups:
        return np.arange(len(counts)), counts
    starts = union(graded_starts(len(counts), groups), cuts[cuts < len(counts)])
    return middles_of(starts, len(counts)), np.add.reduceat(counts, starts)
