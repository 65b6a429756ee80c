"""The likelihood of any kernel, from its density at each pair of a row and a point."""

from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, Information, Operator
from upgradedmix.operators.convolved import ConvolvedOperator
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.guided import Guide, GuidedOperator, wants_guide
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.sloped import SlopedOperator
from upgradedmix.operators.stacked import Lines, join
from upgradedmix.operators.threads import threads_for
from upgradedmix.routes.base import (
    SKETCH_SIZE,
    Certificate,
    Focus,
    Functions,
    Peaks,
    Route,
    Tilt,
    within,
)
from upgradedmix.routes.blanket import blanket
from upgradedmix.routes.guide import guide_of
from upgradedmix.routes.motion import COLLISION, SAME_ATOM, Motion, pooled
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import Direct, Rows
from upgradedmix.routes.search import Search
from upgradedmix.routes.sowing import sown

# From this many entries, atoms are first settled against only so many of the direct points.
_COSTLY, _FOCUS = 1e7, 150
# With this many indirect observations per direct one, conjugate gradients alone are slow.
_STIFF = 20


@record
class _MatrixProgram(Program):
    lines: Lines
    """The columns of the free atoms."""


class PointwiseRoute(Route):
    """Takes the rows of ``search``, and the ``direct`` points, as they are."""

    def __init__(self, search: Search, direct: Direct) -> None:
        self.search, self.sample, self.direct = search, direct, direct
        self.rows, self.bounds = search.rows, search.bounds
        self.grid = search.lattice.points if search.on_grid else None

    def __getstate__(self) -> dict[str, object]:
        # A copy gets another direct sample, and the bootstrap's workers need no large matrices.
        derived = "_direct_operator", "_guide", "_stiffness", "total"
        return {name: value for name, value in vars(self).items() if name not in derived}

    @cached_property
    def _direct_operator(self) -> Operator:
        columns = self.search.columns
        kind = columns.factorable if self._is_stiff else columns.operator
        return kind(self.direct.points)

    def threads(self) -> AbstractContextManager[object]:
        return threads_for(len(self.rows) * max(len(self.direct), len(self.search.lattice.points)))

    @cached_property
    def _stiffness(self) -> float:
        # Direct values beyond all the rows do not steady the weights among them.
        homes = self.search.homes
        among = within(self.direct.points, (homes.min(axis=0), homes.max(axis=0)))
        return float(self.rows.counts.sum() / (self.direct.counts @ among + 2))

    @property
    def _is_stiff(self) -> bool:
        return self._stiffness > _STIFF

    @cached_property
    def _guide(self) -> Guide | None:
        held = isinstance(self._direct_operator, MatrixOperator)
        return guide_of(self.search.columns, self.direct, self._stiffness, held=held)

    def _joined(self, lines: Lines | SlopedOperator) -> Operator:
        direct, size = self._direct_operator, len(self.direct)
        if not isinstance(lines, ConvolvedOperator) and wants_guide(direct, lines) and self._guide:
            return GuidedOperator(direct, size, lines, self._guide)
        if isinstance(lines, SlopedOperator):
            lines = lines.on_rows(np.ones(len(self.rows), dtype=bool))
        return join(direct, size, lines, self._stiffness)

    def program(self, atoms: Array) -> Program:
        return self._program(atoms, self.search.columns.matrix(atoms))

    def keeping(self, program: Program, atoms: Array) -> Program:
        assert isinstance(program, _MatrixProgram)
        return self._program(program.points[program.free[atoms]], program.lines.keeping(atoms))

    def _program(self, atoms: Array, lines: Lines) -> Program:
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
        return self.grid is None and not self.rows.kernel.convex

    def motion(self, program: Program, weights: Array, dual: Array) -> Motion:
        assert isinstance(program, _MatrixProgram)
        measure, columns = program.measure(weights), self.search.columns
        widths = self.search.lattice.width_at(measure.atoms)
        return Motion.of(columns, program.lines, self._joined, measure, widths, self.bounds, dual)

    def merged(self, measure: Measure) -> Measure:
        labels = self.search.lattice.groups(measure.atoms, COLLISION)
        return measure if labels.max() + 1 == len(labels) else pooled(measure, labels)

    def blanket(self) -> tuple[Array, Array] | None:
        return blanket(self.search, self.direct, self.total)

    def sown(self, weights: Array) -> Measure | None:
        kernel = self.rows.kernel
        if kernel.dim == 1 or not kernel.smooth or len(self.rows) <= SKETCH_SIZE:
            return None
        return sown(self.search, self.direct, weights, self.total)

    def gathered(self, program: Program, weights: Array) -> Measure:
        measure = program.measure(weights)
        tops = self.search.climb(self.dual(program, weights), self.total, measure.atoms).points
        return pooled(measure, self.search.lattice.groups(tops, SAME_ATOM))

    def focus(self, program: Program, weights: Array) -> Focus | None:
        direct, operator = self.direct, self._direct_operator
        if len(direct) < 5 * _FOCUS or len(direct) * len(self.rows) < _COSTLY:
            return None
        if isinstance(operator, CostlyOperator) or self.search.columns.is_sparse:
            return None
        # Free atoms trade mass with the direct points at which D is nearest to N.
        measure = program.measure(weights)
        chosen = np.argpartition(program.gradient(weights)[: len(direct)], -_FOCUS)[-_FOCUS:]
        shares = measure.direct.copy()
        shares[chosen] = 0
        rest, counts = shares.sum(), direct.counts[chosen]
        shares /= rest
        lines = self.search.columns.matrix(direct.points[chosen])
        assert isinstance(lines, MatrixOperator)
        counts = np.append(counts, direct.counts.sum() - counts.sum())
        route = PointwiseRoute(self.search, Direct(direct.points[np.append(chosen, 0)], counts))
        route._direct_operator = lines.with_line(operator.dot(shares))
        start = Measure(np.append(measure.direct[chosen], rest), measure.atoms, measure.masses)
        return Focus(route, start, chosen, shares)

    def restated(self, rows: Rows, sample: Direct) -> PointwiseRoute:
        return PointwiseRoute(Search.of(rows, sample, self.bounds, self.grid), sample)

    def with_sample(self, sample: Direct) -> Route:
        route = PointwiseRoute(self.search, sample)
        if "_direct_operator" in vars(self) and route._is_stiff == self._is_stiff:
            route._direct_operator = self._direct_operator
        return route

    def certify(self, program: Program, weights: Array, peaks: Peaks) -> Certificate:
        if len(self.search.far):
            self.search.refuse_escape(self.dual(program, weights), self.total)
        return super().certify(program, weights, self._completed(program, weights, peaks))

    def _completed(self, program: Program, weights: Array, peaks: Peaks) -> Peaks:
        """Return ``peaks`` with all those that only a certificate needs."""
        kernel = self.rows.kernel
        if self.grid is not None or (peaks.complete and (kernel.smooth or kernel.convex)):
            return peaks
        dual, atoms = self.dual(program, weights), program.points[program.free]
        if not peaks.complete:
            peaks = self.search.peaks(dual, self.total, atoms, hasty=False)
        return peaks if kernel.smooth else peaks + self.search.corners.peaks(dual, self.total)

    def inverse_information(
        self, solved: Measure, weights: Array, functions: Functions, cuts: Array | None
    ) -> Array:
        return self._inverse_form(solved, functions, *self._at_direct(solved, functions))

    def _at_direct(self, solved: Measure, functions: Functions) -> tuple[Array, Array]:
        return functions(self.direct.points), np.square(solved.direct) / self.direct.counts

    def _inverse_form(
        self, solved: Measure, functions: Functions, values: Array, variances: Array
    ) -> Array:
        """Return `inverse_information`, given the ``values`` and ``variances`` at direct points."""
        lines = self.search.columns.matrix(solved.atoms)
        density = self._direct_operator.dot(solved.direct) + lines.dot(solved.masses)
        # The farthest nodes of an expectation can lie beyond the reach of a series.
        rows = self.rows.counts / np.where(density > 0, density, np.inf) ** 2
        labels = self.search.lattice.groups(solved.atoms, SAME_ATOM)
        lines, at_atoms = _tied_together(labels, solved.masses, lines, functions(solved.atoms))
        # Where the maximiser is not unique the others keep their masses, or nothing is invertible.
        kept = lines.independent(rows)
        lines, at_atoms = lines.keeping(kept), at_atoms[:, kept]
        diagonal = np.concatenate([1 / variances, np.zeros(lines.size)])
        curvature = Curvature(rows, diagonal, diagonal)
        information = Information(self._joined(lines), curvature)
        return information.inverse_form(np.concatenate([values, at_atoms], axis=1))


def _tied_together(
    labels: Array, masses: Array, lines: Lines, values: Array
) -> tuple[Lines, Array]:
    """Average, by mass, the ``lines`` and the ``values`` of atoms that share a label."""
    if not len(labels) or labels.max() + 1 == len(labels):
        return lines, values
    shares = masses / np.bincount(labels, masses)[labels]
    averages = np.zeros((len(values), labels.max() + 1))
    np.add.at(averages.T, labels, (values * shares).T)
    return lines.pooled(labels, shares), averages
