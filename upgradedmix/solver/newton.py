"""Primal-dual Newton steps on the weights of a support, and on the places of its free atoms.

At the optimum ``w (N - D) = c`` at every point. A free atom, with c = 0, is given a small count
that shrinks to nothing, which makes this an interior-point method.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.grams import KeptGrams
from upgradedmix.routes.base import Route
from upgradedmix.routes.program import Measure
from upgradedmix.solver.step import SHRINK, Duals, Iterate, Step

# Atoms that have moved for so many steps with no gain are on a kink.
_LOST = 12
_STRANDED, _STARVED, _SHORT = 1e-6, 1e-100, 0.2
_NEAR = 0.3
_NO_SIDES = np.empty((0, 0))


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
    duals: Duals | None = None
    centring, barrier, errors = 0.1, np.inf, [np.inf]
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
        # Far from the optimum most atoms stand in a trough, and halving them would never end.
        crawling = len(errors) > 4 and _NEAR > errors[-1] > 0.3 * errors[-3]
        split = motion.split(point.measure) if crawling and motion else None
        if split and (more := _jumped(route, point, split)):
            point, duals, before, errors = more, None, None, [np.inf]
            continue
        duals = duals or _first_duals(point, excess, _caution(route))
        if before is not None and not moving and 0.4 < errors[-1] / errors[-2] < 0.6:
            duals.slack[free[_is_tied(point, excess, before)]] *= SHRINK
        # A few blocked atoms have huge slacks, which must not raise the barrier of all the others.
        usual = weights[free] @ duals.slack[free] / max(len(free), 1)
        barrier = min(centring * usual, barrier / 2 if before else np.inf)
        rtol = max(min(0.03, error), 0.1 * goal / error)
        # Moving atoms change every entry. Under constraints no step is solved any closer.
        kept.tolerance = 0.0 if motion else 0.03 if len(sides) else min(rtol, 0.03)
        # Without a step ``before`` this one on the same support, there is no factor to keep.
        step = Step(route, point, duals, gradient, barrier, sides, motion, kept, before and guess)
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


def _first_duals(point: Iterate, excess: Array, caution: float) -> Duals:
    """Start the barrier at ``caution`` times the mean violation among the atoms."""
    program, weights = point.program, point.weights
    free = program.free
    centred = program.counts / weights
    slack = np.clip(centred - excess, 0.1 * centred, 10 * centred)
    if len(free):
        barrier = caution * (weights[free] @ np.abs(excess[free])) / len(free) + 1e-30
        slack[free] = np.maximum(-excess[free], barrier / weights[free])
    return Duals(slack, program.row_counts / point.density)
