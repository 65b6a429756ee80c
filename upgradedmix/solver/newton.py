"""Primal-dual Newton steps on the weights of a support, and on the places of its free atoms.

At the optimum ``w (N - D) = c`` at every point. A free atom, with c = 0, is given a small count
that shrinks to nothing, which makes this an interior-point method.
"""

from collections.abc import Callable
from dataclasses import field, replace

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, Information, LinearMap
from upgradedmix.operators.grams import KeptGrams
from upgradedmix.routes.base import Route
from upgradedmix.routes.motion import Motion
from upgradedmix.routes.program import Measure, Program

_LONG = 20_000
# Atoms that have moved for so many steps with no gain are on a kink.
_LOST = 12
_SHRINK = 0.01
"""Least factor by which one step may multiply a positive quantity."""
_STRANDED, _STARVED, _SHORT = 1e-6, 1e-100, 0.2
# A step that changes no weight by more than this share, and moves no atom by so many widths.
_SLIGHT = 0.1
_NO_SIDES = np.empty((0, 0))
_LENGTHS = [0.4**power for power in range(10)]


@record
class Iterate:
    program: Program
    weights: Array
    density: Array
    multipliers: Array = field(default_factory=lambda: np.empty(0))
    error: float = np.inf
    """The largest violation of optimality on this support, relative to N."""
    steps: int = 0

    @classmethod
    def on(cls, program: Program, measure: Measure) -> Iterate:
        weights = program.weights(measure)
        return cls(program, weights, program.operator.dot(weights))

    @classmethod
    def at(cls, route: Route, measure: Measure) -> Iterate:
        return cls.on(route.program(measure.atoms), measure)

    @property
    def measure(self) -> Measure:
        return self.program.measure(self.weights)


@record
class _Duals:
    """Estimates of ``N - D`` per column and ``a / f`` per row, moved by their own linearisation."""

    slack: Array
    rows: Array


def ascend(
    route: Route,
    point: Iterate,
    goal: float,
    steps: int = 80,
    *,
    moving: bool = False,
    wary: bool = False,
    sides: Array = _NO_SIDES,
    on_step: Callable[[], object] | None = None,
    suffices: Callable[[Iterate], bool] | None = None,
) -> Iterate:
    """Take up to ``steps`` Newton steps, until the error is under ``goal`` or stops falling.

    Atoms that lose their mass are dropped: if ``wary`` only once it is all gone, and never under
    constraints. Each row of ``sides``, one value per point, must integrate to 0. A point that
    ``suffices`` ends the steps early.
    """
    total, is_rough = route.total, goal > 1e-6
    duals: _Duals | None = None
    centring, errors = 0.1, [np.inf]
    before: tuple[Array, Array] | None = None
    kept, guess = KeptGrams(), None
    while True:
        program, weights = point.program, point.weights
        free = program.free
        cost = total + point.multipliers @ sides if len(sides) else total
        ratios = program.row_counts / point.density
        gradient = program.operator.rdot(ratios)
        excess = gradient - cost
        excess += program.counts / weights
        alive = _alive(point, excess, before, total, wary) if before and not len(sides) else None
        if alive is not None and duals is not None:
            # New duals would raise the barrier again.
            duals = replace(duals, slack=np.delete(duals.slack, free[~alive]))
            left = Iterate.on(route.keeping(program, alive), point.measure.keeping(alive))
            point, before = replace(left, steps=point.steps), None
            continue
        merged = route.merged(point.measure) if moving and len(free) > 1 else None
        if merged and len(merged.masses) < len(free) and (fewer := _jumped(route, point, merged)):
            point, duals, before = fewer, None, None
            continue
        # The duals save a vector some steps. For a scalar they only cost another product.
        rows = duals.rows if duals and route.rows.kernel.dim > 1 else ratios
        motion = route.motion(program, weights, rows) if moving and len(free) else None
        pull = np.empty(0) if motion is None else motion.pull(ratios)
        still = _error(point, excess, sides, total)
        slope = np.abs(pull).max() / total if len(pull) else 0.0
        # Slopes have fewer digits than heights: in rough products, and at the limit of rounding.
        error = max(still, slope * (0.03 if is_rough else min(goal / 1e-11, 1.0)))
        point = Iterate(program, weights, point.density, point.multipliers, error, point.steps)
        errors.append(min(error, errors[-1]))
        stalled = len(errors) > 4 and errors[-1] > 0.7 * errors[-4] and errors[-1] < 1e-11
        # Rounding can put the goal just out of reach, and leaves slopes fewer digits still.
        stalled |= 0.3 * errors[-2] < error and still < min(100 * goal, 1e-11) and slope < 1e-6
        stalled |= moving and len(errors) > _LOST and errors[-1] == errors[-_LOST]
        # A constraint that can barely be met starves some row until its curvature overflows.
        stalled |= len(sides) > 0 and point.density.min(initial=1.0) < _STARVED
        if error <= goal or stalled or point.steps >= steps or (suffices and suffices(point)):
            break
        crawling = len(errors) > 4 and errors[-1] > 0.3 * errors[-3]
        split = motion.split(point.measure) if crawling and motion else None
        if split and (more := _jumped(route, point, split)):
            point, duals, before, errors = more, None, None, [np.inf]
            continue
        duals = duals or _first_duals(point, excess, _caution(route))
        if before is not None and not moving and 0.4 < errors[-1] / errors[-2] < 0.6:
            duals.slack[free[_is_tied(point, excess, before)]] *= _SHRINK
        barrier = centring * (weights[free] @ duals.slack[free]) / max(len(free), 1)
        rtol = max(min(0.03, error), 0.1 * goal / error)
        # Moving atoms change every entry. Under constraints no step is solved any closer.
        kept.tolerance = 0.0 if motion else 0.03 if len(sides) else min(rtol, 0.03)
        # Without a step ``before`` this one on the same support, there is no factor to keep.
        step = _Step(route, point, duals, gradient, barrier, sides, motion, kept, before and guess)
        step.aim(excess, pull, rtol)
        taken = step.search()
        # Rough products have small jumps of their own, on which an atom can catch.
        if taken is None or (is_rough and moving and error < 50 * goal and taken[1] < _SHORT):
            break
        point, length = taken
        if on_step is not None:
            on_step()
        duals, guess = step.next_duals(point, length), step.lasting_inverse
        before = weights[free], excess[free]
        centring = max(0.01, min(0.5, (1 - length) ** 2))
    return point


def _jumped(route: Route, point: Iterate, measure: Measure) -> Iterate | None:
    """Go to ``measure``, unless that strands a row far sharper than those around it."""
    other = replace(Iterate.at(route, measure), steps=point.steps)
    return other if np.all(other.density > _STRANDED * point.density) else None


def _error(point: Iterate, excess: Array, sides: Array, total: float) -> float:
    if not len(sides):
        return float(max(excess.max(), -excess.min()) / total)
    # Under a constraint only the likelihood is wanted: weights times excess is what is left of
    # it, and must be far below the goal, since it shows in a test statistic near 0.
    missed = np.abs(sides @ point.weights) @ (np.abs(point.multipliers) + np.sqrt(total))
    program, left = point.program, point.weights * np.abs(excess)
    # At a direct point that is nearly right, only its square over the count is left.
    left *= left / (program.counts + left + np.finfo(float).tiny)
    rising = excess[program.free].max(initial=0)
    return float(max(rising, 30 * left.sum(), missed) / total)


def _least_squares(matrix: Array, rhs: Array) -> Array:
    if len(rhs) > 1:
        return np.linalg.lstsq(matrix, rhs)[0]
    # On a small problem that call would be a tenth of the step.
    return rhs / (matrix[0, 0] or np.inf)


def _alive(
    point: Iterate, excess: Array, before: tuple[Array, Array], total: float, wary: bool
) -> Array | None:
    """Mark the atoms to keep, or return None if it is not yet time to drop any.

    ``before`` holds the atoms' masses and excesses one step ago.
    """
    free = point.program.free
    masses, shortfall = point.weights[free], np.maximum(-excess[free], 0)
    # As the barrier falls an atom that belongs loses its shortfall, and any other its mass.
    fading = (masses < 0.7 * before[0]) & (masses * -before[1] < 0.3 * shortfall * before[0])
    # Worth under 0.01 observations, with D < N, it holds under 1% of any row's density.
    dying = fading & (not wary) & (masses * total < np.minimum(0.01, np.sqrt(shortfall / total)))
    # Among near twins the steps are too short for even a vanished atom to be seen fading.
    dying |= masses * total < np.minimum(1e-8, shortfall / total)
    # Restating a program costs about a step, so wait until few others will follow.
    return ~dying if dying.any() and dying.sum() >= 0.5 * fading.sum() else None


def _is_tied(point: Iterate, excess: Array, before: tuple[Array, Array]) -> Array:
    """Mark the atoms whose mass and shortfall both halved.

    Such an atom has no mass at the optimum, yet D = N. Unless its slack is cut, it would go on
    halving for tens of steps.
    """
    free = point.program.free
    halved = np.abs(point.weights[free] / before[0] - 0.5) < 0.1
    return halved & (np.abs(excess[free] - before[1] / 2) < -0.1 * before[1])


def _caution(route: Route) -> float:
    if route.movable:
        return 0.03
    # Neighbouring kinks are near twins, which a high barrier would pull level at every round.
    return 1e-4 if route.rows.kernel.convex else 0.003


def _first_duals(point: Iterate, excess: Array, caution: float) -> _Duals:
    """Start the barrier at ``caution`` times the mean violation among the atoms."""
    program, weights = point.program, point.weights
    free = program.free
    centred = program.counts / weights
    slack = np.clip(centred - excess, 0.1 * centred, 10 * centred)
    if len(free):
        barrier = caution * (weights[free] @ np.abs(excess[free])) / len(free) + 1e-30
        slack[free] = np.maximum(-excess[free], barrier / weights[free])
    return _Duals(slack, program.row_counts / point.density)


class _Step:
    """One Newton direction, and the search along it."""

    def __init__(
        self,
        route: Route,
        point: Iterate,
        duals: _Duals,
        gradient: Array,
        barrier: float,
        sides: Array,
        motion: Motion | None,
        kept: KeptGrams,
        guess: LinearMap | None,
    ) -> None:
        self._route, self._point, self._duals = route, point, duals
        self._sides, self._motion, self._barrier = sides, motion, barrier
        self._counts = point.program.counts.copy()
        self._counts[point.program.free] = barrier
        self._operator = point.program.operator
        self._row_curvature = duals.rows / point.density
        columns = duals.slack / point.weights
        bound = columns + np.abs(gradient) / point.weights
        if motion is not None:
            self._operator = motion.operator
            columns, bound = (np.concatenate([part, motion.curvature]) for part in (columns, bound))
        self._information = Information(
            self._operator, Curvature(self._row_curvature, columns, bound, kept), guess
        )

    def aim(self, excess: Array, pull: Array, rtol: float) -> None:
        point, sides = self._point, self._sides
        free = point.program.free
        ascent = np.concatenate([excess, pull])
        ascent[free] += self._barrier / point.weights[free]
        self._multipliers, self._cost = point.multipliers, self._route.total
        if len(sides):
            solved = self._information.solve(np.concatenate([ascent[None], sides]), 0.03)
            missed = sides @ (point.weights + solved[0])
            change = _least_squares(sides @ solved[1:].T, missed)
            self._direction = solved[0] - change @ solved[1:]
            ascent -= change @ sides
            self._multipliers = point.multipliers + change
            self._cost = self._route.total + self._multipliers @ sides
        else:
            self._direction = self._information.solve(ascent, rtol)
        self._slope = float(ascent @ self._direction)
        # With atoms moving, each trial finds its own density, and this only steers.
        operator = self._operator if self._motion is None else self._information.operator
        self._change = operator.dot(self._direction)

    def search(self) -> tuple[Iterate, float] | None:
        """Return the first trial that gains enough, and the share of the full step it took."""
        weights = self._point.weights
        relative = self._direction[: len(weights)] / weights
        fall = -relative.min()
        self._largest_change = max(fall, relative.max())
        feasible = min(1.0, (1 - _SHRINK) / fall) if fall > 0 else 1.0
        # Long steps that stop single weights short of 0 suit loosely coupled problems.
        clipped = [length for length in (1.0, 0.3, 0.1, 0.01) if length > 1.5 * feasible]
        noise = 1e-15 * self._route.total
        for length in [*clipped, *(feasible * share for share in _LENGTHS)]:
            trial = self._trial(length * self._direction, length if length <= feasible else None)
            enough = 1e-4 * min(length, feasible) * self._slope - noise
            if self._gain(trial) >= enough:
                return trial, length
            if self._motion is not None and length <= feasible:
                # Moving atoms bends the path of the density; steer back onto the straight one.
                bend = trial.density - self._point.density - length * self._change
                back = self._information.solve(
                    self._operator.rdot(self._row_curvature * bend), 0.01
                )
                trial = self._trial(length * self._direction - back, None)
                if self._gain(trial) >= enough:
                    return trial, length
        return None

    def _trial(self, move: Array, length: float | None) -> Iterate:
        """Make the ``move``, which if ``length`` is given is that share of the direction."""
        point = self._point
        program, size = point.program, len(point.weights)
        weights = np.maximum(point.weights + move[:size], _SHRINK * point.weights)
        if self._motion is not None:
            program = self._route.program(self._motion.moved(move[size:], weights[program.free]))
        if self._motion is None and length is not None:
            density = point.density + length * self._change
        else:
            density = program.operator.dot(weights)
        return Iterate(program, weights, density, self._multipliers, steps=point.steps + 1)

    def _gain(self, trial: Iterate) -> float:
        point = self._point
        if not trial.density.min(initial=1.0) > 0:
            return -np.inf
        rows = (point.program.row_counts * np.log(trial.density / point.density)).sum()
        direct = self._counts @ np.log(trial.weights / point.weights)
        return float(rows + direct - (self._cost * (trial.weights - point.weights)).sum())

    @property
    def lasting_inverse(self) -> LinearMap | None:
        """The preconditioner, if this step changes too little for the next to need its own."""
        inverse, weights = self._information.preconditioner, self._point.weights
        if inverse is None or self._largest_change > _SLIGHT:
            return None
        momenta = self._direction[len(weights) :]
        moves = momenta / np.resize(weights[self._point.program.free], len(momenta))
        return inverse if np.abs(moves).max(initial=0) < _SLIGHT else None

    def next_duals(self, trial: Iterate, length: float) -> _Duals:
        point, duals = self._point, self._duals
        free = point.program.free
        if len(trial.weights) > _LONG and self._largest_change < _SLIGHT:
            # After so small a step the definitions serve as well, and cost far less.
            slack = self._counts / trial.weights
            return _Duals(slack, point.program.row_counts / trial.density)
        slack = (self._counts - duals.slack * self._direction[: len(point.weights)]) / point.weights
        np.maximum(slack, _SHRINK * duals.slack, out=slack)
        # A short step says the linear model overshot: keep the duals near their definitions.
        centred = self._counts / trial.weights
        ceiling = 1e3 * centred
        ceiling[free] = np.inf
        slack.clip(1e-3 * centred, ceiling, out=slack)
        exact = point.program.row_counts / trial.density
        if len(exact) > 10 * _LONG:
            # On so many rows their own duals cost more than the steps that they save.
            return _Duals(slack, exact)
        predicted = (point.program.row_counts - duals.rows * self._change) / point.density
        rows = duals.rows + length * (predicted - duals.rows)
        return _Duals(slack, exact * (rows / exact).clip(0.1, 10))
