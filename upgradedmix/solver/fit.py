"""The whole fit: start, then alternate Newton steps with a search for atoms, until certified."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from upgradedmix._progress import Progress
from upgradedmix.routes.base import Certificate, Route
from upgradedmix.routes.program import Measure
from upgradedmix.solver.cone import ConeSolution
from upgradedmix.solver.newton import Iterate, ascend
from upgradedmix.solver.start import carried, covered, placed, sketch_start

_MAX_ROUNDS = 100
_PATIENCE = 12
_MOVING_TRIES = 6
_HASTY_STEPS, _MOVING_STEPS, _STILL_STEPS = 8, 40, 80
_STAGE_TOL = 1e-4
_LARGE = 5000


@dataclass(frozen=True)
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


def fit(route: Route, tol: float, solver: str | None) -> Fit:
    """Maximise the likelihood, starting from the cone program unless ``solver`` is None."""
    with Progress("fit", "Newton steps") as progress:
        coarse, measure, cone = sketch_start(route, solver)
        first, *others = *route.stages(), route
        measure = carried(measure, coarse.direct, first.direct)
        if first.movable:
            measure = placed(first, measure)
        for stage, following in pairwise([first, *others]):
            # Atoms that cannot move must be on the right candidates before the costly stage.
            stage_tol = _STAGE_TOL if stage.movable else _STAGE_TOL / 100
            solved = finish(stage, measure, stage_tol, progress.update).solved
            measure = carried(solved, stage.direct, following.direct)
        return replace(finish(route, measure, tol, progress.update), cone=cone)


def finish(
    route: Route, measure: Measure, tol: float, on_step: Callable[[], object] | None = None
) -> Fit:
    """Take ``measure`` to within ``tol`` of the optimum."""
    point = _focused(route, covered(route, route.admitted(measure)))
    gap, steps, moving = 1.0, 0, route.movable
    # Moving atoms is quick but can fail; with them held still the problem is convex.
    tries = _MOVING_TRIES if route.rows.kernel.smooth else 1
    errors: list[float] = []
    for rounds in range(1, _MAX_ROUNDS + 1):
        goal = _goal(route, tol)
        # Until the support is settled, solving on it exactly is wasted.
        aim = goal if moving or len(route.direct) > _LARGE else max(goal, min(1e-3, gap / 100))
        # In several dimensions the start lacks many atoms, and the few it has would wander.
        hasty = moving and route.rows.kernel.dim > 1 and gap > 0.05 and rounds < 6
        most = _HASTY_STEPS if hasty else _MOVING_STEPS if moving else _STILL_STEPS
        point = ascend(route, replace(point, steps=0), aim, most, moving=moving, on_step=on_step)
        steps, measure = steps + point.steps, point.measure
        peaks = route.peaks(point.program, point.weights)
        gap = max(peaks.heights.max(initial=0) / route.total - 1, 0)
        errors.append(max(gap, point.error))
        stuck = rounds == _MAX_ROUNDS or _stalled(errors)
        settled = point.error <= max(goal, tol / 5)
        # Moving merges close atoms, so a round that needs two of them gains nothing.
        circling = len(errors) > 2 and errors[-1] > 0.9 * max(errors[-3:-1])
        failed = moving and (circling or (not (hasty or settled) and point.error > gap / 10))
        # Losing ground over all the steps allowed marks a maximiser that is not unique.
        hopeless = failed and point.steps >= most and errors[-1] > min(errors)
        tries -= failed + 2 * hopeless
        if failed and tries <= 0:
            errors, stuck = errors[-1:], rounds == _MAX_ROUNDS
        moving = route.movable and tries > 0 and not failed
        if (gap <= tol / 2 and settled) or stuck:
            certificate = route.certify(point.program, point.weights, peaks)
            if certificate.gap <= tol or stuck:
                break
            # The search was too hopeful, so progress is judged from what the certificate found.
            errors = [error for error in errors if error > tol] + [certificate.gap]
            finer, peaks = route.refined(measure, certificate, tol), certificate.peaks
            if finer is not route:
                point = Iterate.at(finer, carried(measure, route.direct, finer.direct))
                route, errors = finer, []
                continue
            # Moving would merge away again the atom that only the certificate finds.
            moving, tries = False, 0
        violated = peaks.heights > route.total * (1 + tol / 4)
        if violated.any():
            point = Iterate.at(route, measure.adding(peaks.points[violated], 0.1 / route.total))
            point = _focused(route, point)
    return Fit(route, point.measure, certificate, certificate.gap <= tol, rounds, steps)


def _focused(route: Route, point: Iterate) -> Iterate:
    """Settle the free atoms on a cheaper problem first, where the route has one."""
    focus = route.focus(point.program, point.weights) if len(point.program.free) else None
    if focus is None:
        return point
    return Iterate.at(route, focus.widened(finish(focus.route, focus.start, _STAGE_TOL).solved))


def _stalled(errors: list[float]) -> bool:
    return len(errors) > _PATIENCE and min(errors[-_PATIENCE:]) > 0.9 * min(errors[:-_PATIENCE])


def _goal(route: Route, tol: float) -> float:
    if route.is_reduced:
        # Weights are recovered as c / (N - D), which magnifies an error in D by N / n.
        return max(1e-3 * tol * route.direct.counts.sum() / route.total, 1e-14)
    return tol / 5 if len(route.direct) > _LARGE else tol / 1000
