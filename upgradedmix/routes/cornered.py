"""The route of rows whose noise has a few corners, jumps or abrupt ends."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import LinearMap
from upgradedmix.operators.cornered import CorneredOperator, cuts_at
from upgradedmix.operators.halving import HalvedOperator, Halves
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.pieces import Pieces
from upgradedmix.routes.base import Certificate, Peaks, Route, Tilt
from upgradedmix.routes.motion import SAME_ATOM
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import Direct, Rows
from upgradedmix.routes.shift import RecutRule, ShiftRoute

# The change in the log-density across a panel, at which its Gauss rule still has ten digits.
_STEEP = 0.2
_PARTS = np.arange(1, 8) / 8
# Shares of D by which it may rise between two points: too little to matter, and the most.
_SLIGHT, _MOST_BULGE = 1e-10, 2.0


class CorneredRoute(ShiftRoute):
    """For tallied ``rows`` whose likelihood is that of ``pieces``.

    ``candidates`` maps x to every sharp peak that D may have, and to points near the others.
    """

    def __init__(
        self,
        pieces: Pieces,
        candidates: Callable[[Array, Bounds], Array],
        rows: Rows,
        sample: Direct,
        bounds: Bounds,
    ) -> None:
        self._pieces, self._width, self._x = pieces, pieces.width, rows.x
        self.rows, self.bounds, self.grid = rows, bounds, None
        self.sample = self.direct = sample
        self._log_scale = float(rows.kernel.logpdf(np.array(pieces.middle), np.zeros(())))
        self._candidates, self._refinements = candidates, 0

    @cached_property
    def candidates(self) -> Array:  # type: ignore[override]
        points = self._candidates(self._x, self.bounds)
        if not self.rows.kernel.convex:
            # The lattice may be coarse beside the peak of a lone row.
            points = np.append(points, self.homes(self._panels.starts))
        points = np.sort(points, kind="stable").clip(*self.bounds)
        return points[run_starts(points)]

    @cached_property
    def _halves(self) -> Halves:
        usual = self.homes(np.arange(0, len(self._x), 50))
        return Halves.facing(self._pieces, self._x, np.append(self.direct.points, usual))

    @cached_property
    def _on_candidates(self) -> HalvedOperator:
        if 10 * len(self.candidates) < len(self._x):
            return HalvedOperator(self._halves, self.candidates)
        return HalvedOperator(
            Halves.facing(self._pieces, self._x, self.candidates), self.candidates
        )

    def _on_all_rows(self, points: Array) -> CorneredOperator:
        return CorneredOperator(self._pieces, self._x, points, self._log_scale, self._halves)

    def _operator(self, points: Array, atoms: Array) -> tuple[CorneredOperator, Array]:
        pieces, parts = self._pieces, 2 ** max(self._refinements - 1, 0)
        if 8 * parts * len(points) * len(pieces.corners) < len(self._x):
            nodes, counts = self._rule(cuts_at(self._x, points, pieces.cuts), parts)
            if 2 * len(nodes) < len(self._x):
                return CorneredOperator(pieces, nodes, points, self._log_scale), counts
        return self._on_all_rows(points), self.rows.counts

    def _full(self, program: Program) -> Program:
        if program.row_counts is self.rows.counts:
            return program
        operator = self._on_all_rows(program.points)
        return replace(program, operator=operator, row_counts=self.rows.counts)

    def densities(self, program: Program, weights: Array) -> Array:
        if not len(weights):
            return np.zeros(len(self.rows))
        best = self._pieces.shape(self._x - self.homes(np.arange(len(self._x))))
        return self._full(program).operator.dot(weights) / best

    def homes(self, rows: Array) -> Array:
        return np.clip(self.rows.kernel.locate(self._x[rows]), *self.bounds)

    def _surface(self, program: Program, weights: Array) -> tuple[Array, LinearMap]:
        """Return D at the candidates, and the map from other sorted points to D there."""
        dual = self.rows.counts / self._full(program).operator.dot(weights)
        moments = (halves := self._on_candidates.rows).moments(dual)
        return (
            self._on_candidates.rdot_from(dual, moments),
            lambda points: HalvedOperator(halves, points).rdot_from(dual, moments),
        )

    def _gradient(self, program: Program, weights: Array, extra: Array) -> tuple[Array, Array]:
        heights, at = self._surface(program, weights)
        return heights, at(extra)

    def peaks(self, program: Program, weights: Array, tilt: Tilt | None = None) -> Peaks:
        """Return the peaks less the error of the program's rule, which is for `certify` to find."""
        if tilt is not None:
            return super().peaks(program, weights, tilt)
        heights, at = self._surface(program, weights)
        found = Peaks(self.candidates, heights)
        if not self.rows.kernel.convex:
            found = self._zoomed(found, at)
        found = self._highest_between(program.points, found)
        if program.row_counts is self.rows.counts:
            return found
        error = np.abs(at(program.points) - program.gradient(weights)).max()
        return Peaks(found.points, found.heights - 2 * error)

    def _zoomed(self, found: Peaks, at: LinearMap) -> Peaks:
        """Add to the sorted points ``found`` wherever a smooth peak could hide between two."""
        points, heights = found.points, found.heights
        while True:
            gaps, higher = np.diff(points), np.maximum(heights[1:], heights[:-1])
            bulge = higher * np.minimum(self._pieces.concavity * np.square(gaps) / 2, _MOST_BULGE)
            if len(self._pieces.cusps):
                bulge = np.maximum(bulge, _under_secants(gaps, heights) - higher)
            least = np.clip((heights.max() / self.total - 1) / 100, _SLIGHT, 0.01) * self.total
            finest = 1e-10 * self._width + 32 * np.spacing(np.abs(points[1:]))
            # The lattice skips only stretches in which no row's likelihood is concave.
            is_split = (finest < gaps) & (gaps < 2 * self._width)
            hiding = np.flatnonzero((higher + bulge > self.total) & (bulge > least) & is_split)
            if not len(hiding):
                return Peaks(points, heights)
            more = (points[hiding, None] + gaps[hiding, None] * _PARTS).ravel()
            places = (hiding + 1).repeat(len(_PARTS))
            points, heights = np.insert(points, places, more), np.insert(heights, places, at(more))

    def certify(self, program: Program, weights: Array, peaks: Peaks) -> Certificate:
        full = self._full(program)
        if full is not program:
            dual = self.rows.counts / full.operator.dot(weights)
            peaks = Peaks(peaks.points, HalvedOperator(self._halves, peaks.points).rdot(dual))
        return super().certify(full, weights, peaks)

    def refined(self, measure: Measure, certificate: Certificate, tol: float) -> Route:
        program = self.program(measure.atoms)
        if program.row_counts is self.rows.counts:
            return self
        # Where the density sets out from 0, a panel is too close to a pole of its inverse.
        logs = np.log(self._full(program).operator.dot(program.weights(measure)))
        route = copy.copy(self)
        route._rule = RecutRule(self._panels.cut(run_starts(logs // _STEEP)), self.rows.counts)
        route._refinements += 1
        return route

    def _told_apart(self, program: Program, weights: Array, density: Array) -> Array:
        assert isinstance(program.operator, CorneredOperator)
        rows = program.row_counts / np.square(density)
        return program.operator.told_apart(rows, weights[program.free], SAME_ATOM)

    def restated(self, rows: Rows, sample: Direct) -> CorneredRoute:
        return CorneredRoute(self._pieces, self._candidates, rows.tallied(), sample, self.bounds)


def _under_secants(gaps: Array, heights: Array) -> Array:
    """Bound the height in each gap, if it is concave across that and one of the two beside it."""
    slopes = np.pad(np.diff(heights) / gaps, 1)
    return np.maximum(heights[:-1] + slopes[:-2] * gaps, heights[1:] - slopes[2:] * gaps)
