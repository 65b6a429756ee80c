"""The whole fit: start, then alternate Newton steps with a search for atoms, until certified."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from upgradedmix._progress import progress_bar
from upgradedmix._records import record
from upgradedmix.routes.base import Certificate, Peaks, Route
from upgradedmix.routes.program import Measure
from upgradedmix.routes.rough import STAGE_TOL
from upgradedmix.solver.cone import ConeSolution
from upgradedmix.solver.cycles import cycled
from upgradedmix.solver.newton import ascend
from upgradedmix.solver.schedule import Schedule
from upgradedmix.solver.start import carried, covered, placed, sketch_start
from upgradedmix.solver.step import Iterate
from upgradedmix.solver.vicinity import Vicinities


@record
class Fit:
    route: Route
    solved: Measure
    """The optimum on the route's own, perhaps reduced, direct points."""
    certificate: Certificate
    converged: bool
    rounds: int
    steps: int
    cone: ConeSolution | None = None

    @property
    def llf(self) -> float:
        return float(self.certificate.llf + self.route.offset)

    @cached_property
    def vicinities(self) -> Vicinities:
        return Vicinities(self.route, self.solved)


def fit(route: Route, tol: float, solver: str | None) -> Fit:
    """Maximise the likelihood, starting from the cone program unless ``solver`` is None."""
    with progress_bar("fit", "Newton steps") as progress:
        (coarse, *stages), measure, cone = sketch_start(route, solver)
        first, *others = *stages, route
        measure = carried(measure, coarse.direct, first.direct)
        if first.movable:
            measure = placed(first, measure)
        for stage, following in pairwise([first, *others]):
            solved = _roughly(stage, measure, progress.update)
            measure = carried(solved, stage.direct, following.direct)
        return replace(finish(route, measure, tol, progress.update), cone=cone)


def finish(
    route: Route, measure: Measure, tol: float, on_step: Callable[[], object] | None = None
) -> Fit:
    """Take ``measure`` to within ``tol`` of the optimum."""
    return _rounds(route, measure, Schedule(route, tol, rough=False), on_step)


def _roughly(
    route: Route, measure: Measure, on_step: Callable[[], object] | None = None
) -> Measure:
    return _rounds(route, measure, Schedule(route, STAGE_TOL, rough=True), on_step).solved


def _rounds(
    route: Route, measure: Measure, plan: Schedule, on_step: Callable[[], object] | None
) -> Fit:
    point, steps, tol = _focused(route, covered(route, route.admitted(measure))), 0, plan.tol
    while True:
        start = replace(point, steps=0)
        point = cycled(route, start, plan.aim, on_step) or ascend(
            route, start, plan.aim, plan.steps, moving=plan.moving, wary=plan.wary, on_step=on_step
        )
        steps, measure = steps + point.steps, point.measure
        peaks = route.peaks(point.program, point.weights)
        plan.review(point, _gap(route, peaks))
        if plan.solved or plan.stuck:
            certificate = route.certify(point.program, point.weights, peaks)
            if certificate.gap <= tol or plan.stuck:
                return Fit(route, measure, certificate, certificate.gap <= tol, plan.rounds, steps)
            finer, peaks = route.refined(measure, certificate, tol), certificate.peaks
            plan.disprove(certificate.gap, finer)
            if finer is not route:
                route, point = (
                    finer,
                    Iterate.at(finer, carried(measure, route.direct, finer.direct)),
                )
                continue
        # Near the end, a peak no higher than the error on the support would only double an atom.
        gap = _gap(route, peaks)
        least = max(tol / 4, 2 * point.error * (gap < 100 * tol and not plan.moving))
        found = peaks.points[peaks.heights > route.total * (1 + least)]
        if len(found):
            point = Iterate.at(route, measure.adding(found, plan.first_mass(gap)))
            # A rough fit would drop again an atom that matters less than its tolerance.
            if gap > STAGE_TOL:
                point = _focused(route, point)


def _gap(route: Route, peaks: Peaks) -> float:
    return float(max(peaks.heights.max(initial=0) / route.total - 1, 0))


def _focused(route: Route, point: Iterate) -> Iterate:
    """Settle the free atoms on a cheaper problem first, where the route has one."""
    focus = route.focus(point.program, point.weights) if len(point.program.free) else None
    if focus is None:
        return point
    return Iterate.at(route, focus.widened(_roughly(focus.route, focus.start)))
