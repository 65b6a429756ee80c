"""The default route: the pointwise likelihood, on reduced samples if the kernel is smooth."""

import copy

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.panels import Panels
from upgradedmix.routes.base import SKETCH_SIZE, Certificate, Functions, Peaks, Route
from upgradedmix.routes.columns import MAX_ENTRIES, refuse_above
from upgradedmix.routes.pointwise import PointwiseRoute
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.reduced import ReducedSample
from upgradedmix.routes.reduction import (
    STEP,
    first_step,
    reduce_direct,
    reduce_rows,
    support_panels,
    tally_whole_rows,
)
from upgradedmix.routes.rough import rough_samples
from upgradedmix.routes.samples import Direct, Rows, jumps
from upgradedmix.routes.search import Search

# The search evaluates every row at this many points or more.
_SEARCHED = 500


def _reduced(sample: Direct, panels: Panels | None) -> ReducedSample | None:
    return ReducedSample(sample, panels) if panels is not None and panels.crowded.any() else None


class MatrixRoute(PointwiseRoute):
    """Solves on a Gauss rule of each sample, and certifies on a finer one."""

    def __init__(
        self,
        rows: Rows,
        sample: Direct,
        bounds: Bounds,
        grid: Array | None,
        step: float | None = None,
    ) -> None:
        # Sorting by several keys pays only in small samples, whose tiles it keeps together.
        is_plain = not rows.kernel.per_row and rows.x.ndim == 1
        rows = rows if is_plain else tally_whole_rows(rows)
        self._data = rows.tallied() if is_plain or len(rows) < 50_000 else rows
        self._step = step = step or first_step(self._data)
        self._fine_rows = reduce_rows(self._data, step, finer=True)
        rows = reduce_rows(self._fine_rows, step)
        self._reduced = _reduced(sample, support_panels(self._data.kernel, sample.points, step))
        direct = sample if self._reduced is None else self._reduced.direct
        if not rows.kernel.has_one_peak:
            refuse_above(MAX_ENTRIES, len(rows), max(len(direct), _SEARCHED))
        super().__init__(Search.of(rows, direct, bounds, grid), direct)
        self.sample = sample
        if self.search.columns.adds_costs and 5 * len(sample) < len(rows):
            # Reducing so few would save little, and magnify every error in D.
            self._reduced, self.direct = None, sample

    def _with_panels(self, panels: Panels) -> MatrixRoute:
        route = copy.copy(self)
        route._reduced = _reduced(self.sample, panels)
        route.direct = self.sample if route._reduced is None else route._reduced.direct
        return route

    def stages(self) -> list[Route]:
        rows, direct = rough_samples(self._data, self.rows, self.direct, self._step)
        if len(rows) * len(direct) > len(self.rows) * len(self.direct) / 2 or rows is self.rows:
            return []
        # Work past the limit is refused here, before any is spent on a stage.
        self.program(self.direct.points[:0])
        return [PointwiseRoute(self.search.for_rows(rows, rough=True), direct)]

    def restated(self, rows: Rows, sample: Direct) -> MatrixRoute:
        return MatrixRoute(rows, sample, self.bounds, self.grid)

    def with_sample(self, sample: Direct) -> Route:
        if self._reduced is None:
            return super().with_sample(sample)
        route = copy.copy(self)
        route.sample = sample
        return route._with_panels(self._reduced.panels)

    def sketch(self) -> Route:
        kernel, rows, direct = self.rows.kernel, self.rows, self.direct
        if len(rows) <= SKETCH_SIZE and len(direct) <= SKETCH_SIZE and np.all(rows.counts > 0):
            return self
        if not kernel.located and self.grid is None:
            # This spares a second survey.
            return PointwiseRoute(self.search.thinned(SKETCH_SIZE), direct.thinned(SKETCH_SIZE))
        if len(rows) > SKETCH_SIZE and rows.x.ndim == 1:
            rows = reduce_rows(rows, 8 * STEP, always=True)
        if len(direct) > SKETCH_SIZE:
            direct = reduce_direct(direct, 8 * STEP, kernel)
        return self.restated(rows.thinned(SKETCH_SIZE), direct.thinned(SKETCH_SIZE))

    def certify(self, program: Program, weights: Array, peaks: Peaks) -> Certificate:
        if self._reduced is None and self.rows is self._data:
            return super().certify(program, weights, peaks)
        solved, peaks = program.measure(weights), self._completed(program, weights, peaks)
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
        if self._reduced is None:
            return super().inverse_information(solved, weights, functions, cuts)
        values, variances = self._at_direct(solved, functions)
        nodes, gathered, polynomials, remainder = self._reduced.project(weights, functions, cuts)
        variances[nodes], values[:, nodes] = gathered, polynomials
        return remainder + self._inverse_form(solved, functions, values, variances)
