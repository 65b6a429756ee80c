"""Routes on a sorted support whose D can peak only at finitely many known points."""

from abc import abstractmethod

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.panels import run_starts
from upgradedmix.routes.base import Peaks, Route, Tilt
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import tally


def count_below(points: Array, values: Array, *, or_equal: bool = False) -> Array:
    """Return how many of the sorted ``points`` lie below each of the sorted ``values``."""
    if 4 * len(points) > len(values):
        return np.searchsorted(points, values, "right" if or_equal else "left")
    passed = np.searchsorted(values, points, "left" if or_equal else "right")
    return np.repeat(np.arange(len(points) + 1), np.diff(passed, prepend=0, append=len(values)))


class CandidateRoute(Route):
    candidates: Array
    """The sorted points at which a free atom may stand."""

    @abstractmethod
    def _operator(self, points: Array, atoms: Array) -> tuple[Operator, Array]:
        """Return the operator and row counts on sorted ``points``, which include ``atoms``."""

    @abstractmethod
    def _gradient(self, program: Program, weights: Array, extra: Array) -> tuple[Array, Array]:
        """Return D at the candidates, and at the sorted points ``extra``."""

    def program(self, atoms: Array) -> Program:
        order = np.argsort(atoms, kind="stable")
        places = np.searchsorted(self.direct.points, atoms[order])
        points = np.insert(self.direct.points, places, atoms[order])
        free = np.empty(len(atoms), dtype=int)
        free[order] = places + np.arange(len(atoms))
        operator, row_counts = self._operator(points, atoms[order])
        return Program(operator, row_counts, points, np.insert(self.direct.counts, places, 0), free)

    def admitted(self, measure: Measure) -> Measure:
        if not len(self.candidates):
            return measure.keeping(np.zeros(len(measure.masses), dtype=bool))
        nearest = np.minimum(
            np.searchsorted(self.candidates, measure.atoms), len(self.candidates) - 1
        )
        return Measure(measure.direct, *tally(self.candidates[nearest], measure.masses))

    def peaks(self, program: Program, weights: Array, tilt: Tilt | None = None) -> Peaks:
        edges = np.sort(tilt.edges) if tilt is not None and self.grid is None else np.empty(0)
        heights, at_edges = self._gradient(program, weights, edges)
        if tilt is not None:
            heights, at_edges = tilt.net(self.candidates, heights), tilt.net(edges, at_edges)
        best = self._highest_between(program.points, heights)
        return Peaks(
            np.concatenate([self.candidates[best], edges]),
            np.concatenate([heights[best], at_edges]),
        )

    def _highest_between(self, support: Array, heights: Array) -> Array:
        """Return the indices of the best candidates in each gap of the support."""
        high = np.flatnonzero(heights > self.total * (1 - 1e-9))
        if not len(high):
            return np.array([heights.argmax()]) if len(heights) else high
        starts = run_starts(count_below(support, self.candidates[high]))
        if 8 * len(starts) < len(self.rows) // 50:
            # While the support is small a round costs more than a few more atoms do.
            sizes = np.diff(starts, append=len(high))
            starts = np.unique(starts[:, None] + sizes[:, None] * np.arange(4) // 4)
        sizes = np.diff(starts, append=len(high))
        tops = np.flatnonzero(
            heights[high] == np.repeat(np.maximum.reduceat(heights[high], starts), sizes)
        )
        return high[tops[np.searchsorted(tops, starts)]]
