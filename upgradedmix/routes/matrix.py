"""The route of kernels that are evaluated point by point, after reduction if they are smooth."""

import copy
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Curvature, Information, Operator
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.panels import Panels
from upgradedmix.operators.stacked import join
from upgradedmix.operators.threads import threads_for
from upgradedmix.routes.base import SKETCH_SIZE, Certificate, Focus, Functions, Peaks, Route, Tilt
from upgradedmix.routes.blanket import blanket
from upgradedmix.routes.columns import MAX_ENTRIES, refuse_above
from upgradedmix.routes.information import independent, tied_together
from upgradedmix.routes.motion import COLLISION, Motion, groups_within, pooled
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.reduced import ReducedSample
from upgradedmix.routes.reduction import (
    STEP,
    first_step,
    is_wide,
    reduce_direct,
    reduce_rows,
    support_panels,
    tally_whole_rows,
)
from upgradedmix.routes.samples import Direct, Rows, jumps
from upgradedmix.routes.search import Search

# Free atoms this close, in widths, are one atom that a grid or a rough kernel has split.
_SAME_ATOM = 0.2
# The search evaluates every row at this many points or more.
_SEARCHED = 500
_MANY_ROWS = 5000
_STAGE_STEP = 1.5

# From this many entries, atoms are first settled against only so many of the direct points.
_COSTLY, _FOCUS = 1e7, 150


@dataclass(frozen=True)
class _MatrixProgram(Program):
    lines: MatrixOperator
    """The columns of the free atoms."""


class MatrixRoute(Route):
    """Solves on a Gauss rule of each sample, and certifies on a finer one."""

    _reduced: ReducedSample | None

    def __init__(
        self,
        rows: Rows,
        sample: Direct,
        bounds: Bounds,
        grid: Array | None,
        step: float | None = None,
    ) -> None:
        shared = not rows.kernel.per_row and (rows.x.ndim == 1 or len(rows) < 50_000)
        self._data = rows.tallied() if shared else tally_whole_rows(rows)
        step = step or first_step(self._data)
        self.sample, self.bounds, self.grid, self._step = sample, bounds, grid, step
        self._fine_rows = reduce_rows(self._data, step, finer=True)
        self.rows = reduce_rows(self._fine_rows, step)
        self._use_panels(support_panels(rows.kernel, sample.points, step))
        if not np.isfinite(rows.kernel.reach):
            refuse_above(MAX_ENTRIES, len(self.rows), max(len(self.direct), _SEARCHED))
        self.search = Search.of(self.rows, self.direct.points, bounds, grid)

    def _use_panels(self, panels: Panels | None) -> None:
        self._reduced, self.direct = None, self.sample
        if panels is not None and panels.crowded.any():
            self._reduced = ReducedSample(self.sample, panels)
            self.direct = self._reduced.direct

    def __getstate__(self) -> dict[str, object]:
        # Copies, and the bootstrap's workers, have no use for this large matrix.
        return {name: value for name, value in vars(self).items() if name != "_direct_operator"}

    def _with_panels(self, panels: Panels) -> "MatrixRoute":
        route = copy.copy(self)
        route._use_panels(panels)
        return route

    @cached_property
    def _direct_operator(self) -> Operator:
        return self.search.columns.operator(self.direct.points)

    def threads(self) -> AbstractContextManager[object]:
        return threads_for(len(self.rows) * max(len(self.direct), len(self.search.lattice.points)))

    @cached_property
    def _stiffness(self) -> float:
        return float(self.rows.counts.sum() / max(self.direct.counts.sum(), 1))

    def _joined(self, lines: MatrixOperator) -> Operator:
        return join(self._direct_operator, len(self.direct), lines, self._stiffness)

    def program(self, atoms: Array) -> Program:
        return self._program(atoms, self.search.columns.matrix(atoms))

    def keeping(self, program: Program, atoms: Array) -> Program:
        assert isinstance(program, _MatrixProgram)
        return self._program(program.points[program.free[atoms]], program.lines.keeping(atoms))

    def _program(self, atoms: Array, lines: MatrixOperator) -> Program:
        return _MatrixProgram(
            self._joined(lines),
            self.rows.counts,
            np.concatenate([self.direct.points, atoms]),
            np.concatenate([self.direct.counts, np.zeros(len(atoms))]),
            len(self.direct) + np.arange(len(atoms)),
            lines,
        )

    def densities(self, program: Program, weights: Array) -> Array:
        return program.operator.dot(weights)

    def homes(self, rows: Array) -> Array:
        return self.search.homes[rows]

    def dual(self, program: Program, weights: Array) -> Array:
        return self.rows.counts / program.operator.dot(weights)

    def peaks(self, program: Program, weights: Array, tilt: Tilt | None = None) -> Peaks:
        atoms = program.points[program.free if tilt is None else []]
        return self.search.peaks(self.dual(program, weights), self.total, atoms, tilt)

    @property
    def movable(self) -> bool:
        return self.grid is None

    def motion(self, program: Program, weights: Array, dual: Array) -> Motion:
        assert isinstance(program, _MatrixProgram)
        measure, columns = program.measure(weights), self.search.columns
        widths = self.search.lattice.width_at(measure.atoms)
        return Motion.of(columns, program.lines, self._joined, measure, widths, self.bounds, dual)

    def merged(self, measure: Measure) -> Measure:
        labels = groups_within(
            measure.atoms, self.search.lattice.width_at(measure.atoms), COLLISION
        )
        return measure if labels.max() + 1 == len(labels) else pooled(measure, labels)

    def stages(self) -> list[Route]:
        # Most steps go to placing atoms, for which coarser rules will do.
        rows, direct = self.rows, self.direct
        if is_wide(rows):
            rows = reduce_rows(rows, _STAGE_STEP)
            direct = reduce_direct(direct, _STAGE_STEP, rows.kernel)
        elif len(rows) >= _MANY_ROWS and len(direct) <= len(rows) / 5:
            rows = reduce_rows(rows, 2 * self._step)
        if len(rows) * len(direct) > len(self.rows) * len(self.direct) / 2 or rows is self.rows:
            return []
        stage = copy.copy(self)
        stage.rows = stage._data = stage._fine_rows = rows
        stage.sample = stage.direct = direct
        stage._reduced, stage.search = None, self.search.for_rows(rows)
        return [stage]

    def blanket(self) -> tuple[Array, Array] | None:
        return blanket(self.search, self.direct, self.total)

    def gathered(self, program: Program, weights: Array) -> Measure:
        measure = program.measure(weights)
        tops = self.search.climb(self.dual(program, weights), self.total, measure.atoms).points
        return pooled(measure, groups_within(tops, self.search.lattice.width_at(tops), _SAME_ATOM))

    def focus(self, program: Program, weights: Array) -> Focus | None:
        direct, operator = self.direct, self._direct_operator
        is_sparse = self.search.columns.is_sparse
        if len(direct) < 5 * _FOCUS or len(direct) * len(self.rows) < _COSTLY or is_sparse:
            return None
        # Free atoms trade mass with the direct points at which D is nearest to N.
        measure = program.measure(weights)
        chosen = np.argpartition(program.gradient(weights)[: len(direct)], -_FOCUS)[-_FOCUS:]
        shares = measure.direct.copy()
        shares[chosen] = 0
        rest, counts = shares.sum(), direct.counts[chosen]
        shares /= rest
        lines = self.search.columns.matrix(direct.points[chosen])
        route = copy.copy(self)
        points = direct.points[np.append(chosen, 0)]
        route.sample = route.direct = Direct(
            points, np.append(counts, direct.counts.sum() - counts.sum())
        )
        route._direct_operator = lines.with_line(operator.dot(shares))
        route._reduced, route._data = None, self.rows
        start = Measure(np.append(measure.direct[chosen], rest), measure.atoms, measure.masses)
        return Focus(route, start, chosen, shares)

    def restated(self, rows: Rows, sample: Direct) -> "MatrixRoute":
        return MatrixRoute(rows, sample, self.bounds, self.grid)

    def sketch(self) -> Route:
        kernel, rows, direct = self.rows.kernel, self.rows, self.direct
        if len(rows) <= SKETCH_SIZE and len(direct) <= SKETCH_SIZE and np.all(rows.counts > 0):
            return self
        if len(rows) > SKETCH_SIZE and rows.x.ndim == 1:
            rows = reduce_rows(rows, 8 * STEP, always=True)
        if len(direct) > SKETCH_SIZE:
            direct = reduce_direct(direct, 8 * STEP, kernel)
        return self.restated(rows.thinned(SKETCH_SIZE), direct.thinned(SKETCH_SIZE))

    def certify(self, program: Program, weights: Array, peaks: Peaks) -> Certificate:
        if self._reduced is None and self.rows is self._data:
            if not self.rows.kernel.smooth and self.grid is None:
                corners = self.search.corners(self.dual(program, weights), self.total)
                peaks = Peaks(
                    np.concatenate([peaks.points, corners.points]),
                    np.concatenate([peaks.heights, corners.heights]),
                )
            return super().certify(program, weights, peaks)
        solved = program.measure(weights)
        direct, checked = solved.direct, np.arange(len(self.direct))
        if self._reduced is not None:
            coarse, sums = self.dual(program, weights), self.search.columns.weighted_sums
            direct = self._reduced.recover(direct, lambda at: self.total - sums(at, coarse))
            # The change in D from one rule to the other is smooth: one node a panel samples it.
            checked = self._reduced.representatives
        mass = direct.sum() + solved.masses.sum()
        measure = Measure(direct / mass, solved.atoms, solved.masses / mass)
        search = self.search.for_rows(self._fine_rows)
        nodes, masses = self._fine_rule(measure)
        density = search.columns.operator(nodes, store=False).dot(masses)
        dual = self._fine_rows.counts / density
        # The two rules agree closely, so the peaks can only have moved a little.
        near = peaks.points[peaks.heights > (1 - 1e-3) * self.total]
        found = (
            Peaks(near, search.columns.weighted_sums(near, dual))
            if self.grid is not None
            else search.climb(dual, self.total, near)
        )
        at_direct = search.columns.weighted_sums(self.direct.points[checked], dual)
        at_direct += self.direct.counts[checked] / solved.direct[checked] * mass
        gap = np.concatenate([found.heights, at_direct]).max() / self.total - 1
        llf = self._fine_rows.counts @ (np.log(density) + search.columns.log_scale)
        return Certificate(
            measure, llf + np.sum(self.sample.counts * np.log(measure.direct)), gap, found
        )

    def _fine_rule(self, measure: Measure) -> tuple[Array, Array]:
        points, weights = self.sample.points, measure.direct
        if self._reduced is not None:
            points, weights = self._reduced.finer_rule(weights)
        return np.concatenate([points, measure.atoms]), np.concatenate([weights, measure.masses])

    def refined(self, measure: Measure, certificate: Certificate, tol: float) -> Route:
        reduced = self._reduced
        if reduced is None and self.rows is self._data:
            return self
        if reduced is not None:
            # Where D nearly reaches N the weights have a spike that four nodes cannot follow.
            errors = reduced.errors(measure.direct, certificate.measure.direct)
            if errors.max() > max(tol, certificate.gap) / 10:
                return self._with_panels(reduced.panels.split(errors > tol / 100, 4))
        route = MatrixRoute(self._data, self.sample, self.bounds, self.grid, self._step / 2)
        if reduced is None or route._reduced is None:
            return route
        return route._with_panels(route._reduced.panels.cut(reduced.panels.starts))

    def resolving(self, functions: Functions) -> Route:
        if self._reduced is None:
            return self
        cuts = jumps(functions(self.sample.points)) + 1
        return self._with_panels(self._reduced.panels.cut(cuts)) if len(cuts) else self

    def inverse_information(
        self, solved: Measure, weights: Array, functions: Functions, cuts: Array | None
    ) -> Array:
        variances = np.square(solved.direct) / self.direct.counts
        values, remainder = functions(self.direct.points), np.zeros(1)
        if self._reduced is not None:
            nodes, gathered, polynomials, remainder = self._reduced.project(
                weights, functions, cuts
            )
            variances[nodes], values[:, nodes] = gathered, polynomials
        lines = self.search.columns.matrix(solved.atoms)
        density = self._direct_operator.dot(solved.direct) + lines.dot(solved.masses)
        labels = groups_within(solved.atoms, self.search.lattice.width_at(solved.atoms), _SAME_ATOM)
        lines, at_atoms = tied_together(labels, solved.masses, lines, functions(solved.atoms))
        kept = independent(lines, self.rows.counts / density**2)
        lines, at_atoms = lines.keeping(kept), at_atoms[:, kept]
        diagonal = np.concatenate([1 / variances, np.zeros(lines.size)])
        curvature = Curvature(self.rows.counts / density**2, diagonal, diagonal)
        information = Information(self._joined(lines), curvature)
        return remainder + information.inverse_form(np.concatenate([values, at_atoms], axis=1))
