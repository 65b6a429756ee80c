"""How exactly each round of a fit is solved, whether its atoms move, and when to give up."""

from upgradedmix.routes.base import Route
from upgradedmix.solver.step import Iterate

_MAX_ROUNDS, _PATIENCE = 100, 12
_MOVING_TRIES, _ROUGH_TRIES = 6, 2
_HASTY_STEPS, _MOVING_STEPS, _STILL_STEPS = 8, 40, 80
_LARGE = 5000


class Schedule:
    """Moving atoms is quick but can fail; with them held still the problem is convex.

    A ``rough`` fit only starts another, so it ends at its first setback.
    """

    def __init__(self, route: Route, tol: float, *, rough: bool) -> None:
        self._route, self.tol, self._rough = route, tol, rough
        self._tries = route.movable * (_MOVING_TRIES if route.rows.kernel.smooth else _ROUGH_TRIES)
        self._errors: list[float] = []
        self._gap, self.rounds, self.moving = 1.0, 0, route.movable
        self.stuck = self.solved = False

    @property
    def _goal(self) -> float:
        route = self._route
        if self._rough and route.movable:
            return self.tol / 5
        if route.is_reduced:
            # Weights are recovered as c / (N - D), which magnifies an error in D by N / n.
            return max(0.02 * self.tol * route.direct.counts.sum() / route.total, 1e-14)
        return self.tol / 5 if len(route.direct) > _LARGE else self.tol / 1000

    @property
    def aim(self) -> float:
        """The error at which this round's Newton steps end."""
        route = self._route
        # With about as many direct points as rows, the first round is usually the only one.
        is_last = not self.rounds and 4 * len(route.direct) > len(route.rows)
        if self.moving or (len(route.direct) > _LARGE and (route.movable or is_last)):
            return self._goal
        # Until the support is settled, solving on it exactly is wasted.
        return max(self._goal, min(1e-3, self._gap / 100))

    @property
    def steps(self) -> int:
        """The most Newton steps in this round."""
        return _HASTY_STEPS if self._hasty else _MOVING_STEPS if self.moving else _STILL_STEPS

    @property
    def wary(self) -> bool:
        """Whether rounds may be taking turns to drop the atoms that the next one needs."""
        errors = self._errors
        return not self.moving and len(errors) > 4 and min(errors[-4:]) > 0.9 * min(errors[:-4])

    @property
    def _hasty(self) -> bool:
        # In several dimensions the start lacks many atoms, and the few it has would wander.
        early = self._gap > 0.05 and self.rounds < 5
        return early and self.moving and self._route.rows.kernel.dim > 1

    def first_mass(self, gap: float) -> float:
        """Return the mass of a new atom at a peak of D that leaves this ``gap``."""
        # One that starts far above its due mass takes a step for each halving, or seems to fade.
        # Among many vectors that is often a lone row's atom, whose due is about the gap.
        rows = self._route.rows
        factor = 10 if rows.kernel.dim > 1 and len(rows) > _LARGE else 1000
        return min(0.1, factor * gap) / self._route.total

    def review(self, point: Iterate, gap: float) -> None:
        """Take in a round that ended at ``point``, with peaks of D that leave this ``gap``."""
        errors, hasty, exhausted = self._errors, self._hasty, point.steps >= self.steps
        errors.append(max(gap, point.error))
        settled = point.error <= max(self._goal, self.tol / 5)
        # Moving merges close atoms, so a round that needs two of them gains nothing.
        circling = len(errors) > 2 and errors[-1] > 0.9 * max(errors[-3:-1])
        circling |= len(errors) > 1 and abs(errors[-1] - errors[-2]) < 0.01 * errors[-1]
        failed = self.moving and (circling or (point.error > gap / 10 and not (hasty or settled)))
        recent, earlier = errors[-_PATIENCE:], errors[:-_PATIENCE]
        stalled = bool(earlier) and min(recent) > 0.9 * min(earlier)
        if self._tries > 0 and (failed or stalled):
            # Two marks of a maximiser that is not unique.
            crowded = 2 * len(point.program.free) > len(point.density)
            hopeless = crowded or (exhausted and errors[-1] > min(errors))
            is_final = stalled or (crowded and self._route.rows.kernel.discrete)
            self._tries -= _MOVING_TRIES if is_final else 3 if hopeless else 1
            if self._tries <= 0:
                self._errors, stalled = errors[-1:], False
        self.stuck = stalled or self.rounds + 1 == _MAX_ROUNDS or (failed and self._rough)
        self.solved = settled and gap <= self.tol / 2
        self.moving = self._tries > 0 and not failed
        self._gap, self.rounds = gap, self.rounds + 1

    def disprove(self, gap: float, route: Route) -> None:
        """Go on, along ``route``, after a certificate found the ``gap`` that the search missed."""
        if route is not self._route:
            self._route, self._errors = route, []
            return
        self._errors = [error for error in self._errors if error > self.tol] + [gap]
        # Moving would merge away again the atom that only the certificate finds.
        self.moving, self._tries = False, 0
