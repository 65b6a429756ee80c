"""The fit under constraints ``∫ g dη = 0``, to the accuracy that a likelihood ratio needs."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import KDTree

from upgradedmix._blocks import blockwise
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.ordered import OrderedOperator
from upgradedmix.operators.runs import graded_starts, union
from upgradedmix.routes.base import Functions, Peaks, Route, Tilt, within
from upgradedmix.routes.pooled import Pooled
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import distinct, spaced
from upgradedmix.solver.fit import Fit
from upgradedmix.solver.newton import ascend
from upgradedmix.solver.start import carried
from upgradedmix.solver.step import Iterate
from upgradedmix.solver.vicinity import Vicinity

# In units of log-likelihood: the error left on one support, and the gain still to be had from
# moving to a point outside it all the mass that it could draw.
_SOLVED, _SEARCHED = 5e-3, 0.03
# A new atom draws at most so many times the mass of so many of its neighbours in each coordinate.
_DRAWN, _NEIGHBOURS = 30, 6
# Nearly always it draws far less, which serves to judge a trial well off the level sought.
_USUALLY_DRAWN = 2
# What a search finds grows with the square of the change in the cost of mass since the last one.
_SAME_COST = 0.02
# A fit may stop once its error is this share of the deviance's distance from the level sought.
_DECIDED, _FAR = 0.15, 30
_MAX_ROUNDS, _BETWEEN = 30, 41
_LITTLE = 0.01
_LONG, _RUNS = 5000, 150
# Products keep no digits of a density this far under a row's peak, so the row counts as impossible.
_VANISHED = 1e-20
_IDLE = 1e-4
"""Observations' worth of mass with which an unused atom starts again, or it would underflow."""


@record
class Constraints:
    functions: Functions
    edges: Array
    """Points just either side of the jumps of the ``functions``."""
    bounds: Bounds
    """Where mass may go."""
    are_polynomials: bool
    """Whether a reduced sample is known to integrate the ``functions`` as it is."""
    barred: Callable[[Array], Array] | None = None
    """Marks the points within the bounds where no mass may go."""

    def tilt(self, multipliers: Array) -> Tilt:
        def cost(points: Array) -> Array:
            priced = np.dot(multipliers, self.functions(points))
            return priced if self.barred is None else priced + self.barred(points) / _VANISHED**2

        return Tilt(partial(blockwise, cost), self.edges, self.bounds)


@record
class Restricted:
    base: Fit | Vicinity
    route: Route
    edges: Array
    deviance: float
    point: Iterate
    optimum: Iterate
    """The unrestricted fit on the same route."""
    searched: Array | None
    """The cost of mass on the support and any grid, at a search that found nothing to add."""


def fit_restricted(
    solution: Fit, constraints: Constraints, near: Restricted | None, level: float | None
) -> Restricted | None:
    """Return the best fit that meets the constraints, or None if none does.

    ``near`` is a fit under like constraints, from which to start. A deviance far from ``level``
    is found only roughly, but on the right side of it.
    """
    base, jumping = near and near.base, (constraints.functions, constraints.edges)
    if not (isinstance(base, Vicinity) and base.serves(*jumping)):
        base = solution.vicinities.around(*jumping) or solution
        near = near if near and near.base is base else None
    route = (near or base).route
    if not constraints.are_polynomials:
        route = route.resolving(constraints.functions)
    if near is not None and np.array_equal(near.route.direct.points, route.direct.points):
        route, optimum = near.route, near.optimum
    else:
        optimum = _optimum_on(route, base)
    start, total = _start(route, optimum, constraints, near), route.total
    if start is None:
        constraints, start = _barring(route, optimum, constraints)
    if start is None:
        return None
    best = _lagrangian(optimum, np.empty((0, len(optimum.weights))), total)
    searched = near.searched if near is not None and start.program is near.point.program else None

    def deviance_at(point: Iterate) -> float:
        return 2 * (best - _lagrangian(point, sides, total))

    def is_decided(point: Iterate) -> bool:
        error = point.error * total
        if level is None or not point.steps or error > _DECIDED * _FAR:
            return False
        return error < _DECIDED * abs(deviance_at(point) - level)

    for _ in range(_MAX_ROUNDS):
        sides = constraints.functions(start.program.points)
        start = _settled_on_runs(route, start, sides)
        point = ascend(route, start, _SOLVED / total, sides=sides, suffices=is_decided)
        deviance = deviance_at(point)
        # Far out in the tail only the first digits matter.
        slack = _SEARCHED * (1 + deviance / 10)
        solved = point.error * total <= 10 * slack or is_decided(point)
        tilt = constraints.tilt(point.multipliers)
        cost = point.multipliers @ sides
        if route.grid is not None:
            # On a grid no edge in the support marks where a jump has moved to.
            cost = np.append(cost, tilt.cost(route.grid))
        if solved and searched is not None and _is_like(cost, searched):
            break
        peaks = route.peaks(point.program, point.weights, tilt)
        # More atoms lower the deviance by at most twice their gain, and cannot raise it.
        rough = 0.0 if level is None else max(0.4 * (deviance - level), 4 * (level - deviance))
        points, (most, usual) = _gains(point, peaks, total + slack, total)
        searched = None if np.any(most > slack) else cost
        better = distinct(points[(most > slack) & (usual > rough)])
        if solved and not len(better):
            break
        measure = _pruned(point, sides, total).adding(better, 0.1 / total)
        start, searched = _placed(route, measure, point.multipliers, point), None
    if not solved and deviance < _FAR:
        warnings.warn(
            "A fit under a hypothesis stopped short of its maximum, so a profile interval may be "
            "too narrow, or a likelihood-ratio test too ready to reject. Compare with "
            "conf_int(method='bootstrap').",
            RuntimeWarning,
            stacklevel=2,
        )
    return Restricted(base, route, constraints.edges, max(deviance, 0.0), point, optimum, searched)


def _settled_on_runs(route: Route, start: Iterate, sides: Array) -> Iterate:
    """On a long sorted support, first solve for the masses of runs of points, which is cheap."""
    program, weights, size = start.program, start.weights, len(start.weights)
    if not isinstance(program.operator, OrderedOperator) or size < _LONG or route.grid is not None:
        return start
    alone = (program.free[:, None] + np.arange(-1, 3)).clip(0, size - 1)
    starts, dual = union(graded_starts(size, _RUNS), alone), program.row_counts / start.density
    if 4 * len(starts) > size:
        return start
    runs = Pooled(program, starts).restricted(weights, dual, program.operator.rdot(dual))
    small = Iterate(*runs, start.multipliers)
    means = np.add.reduceat(sides * weights, starts, axis=1) / small.weights
    if not _attainable(means):
        return start
    solved = ascend(route, small, _SOLVED / route.total, sides=means)
    weights = weights * (solved.weights / small.weights).repeat(np.diff(starts, append=size))
    return Iterate(program, weights, program.operator.dot(weights), solved.multipliers, steps=1)


def _is_like(cost: Array, other: Array) -> bool:
    return bool(np.abs(cost - other).max() <= _SAME_COST * np.abs(cost).max())


def _gains(point: Iterate, peaks: Peaks, least: float, total: float) -> tuple[Array, Array]:
    """Return the ``peaks`` above ``least``, and the most and the usual gain of an atom at each.

    In a far tail a peak can be high and yet worth nothing, for want of mass to move there.
    """
    high = peaks.heights > least
    # Idle atoms, such as earlier trials leave, would hide the mass just beyond them.
    held = point.weights * total > _LITTLE
    places, points, weights = peaks.points[high], point.program.points[held], point.weights[held]
    excess = peaks.heights[high] - total
    if not len(places) or len(points) <= _DRAWN:
        return places, np.array([excess, excess])
    if points.ndim == 1:
        order = np.argsort(points, kind="stable")
        beside = np.searchsorted(points, places, sorter=order)[:, None] - _NEIGHBOURS // 2
        nearest = order.take(beside + np.arange(_NEIGHBOURS), mode="clip")
    else:
        scale = np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
        tree = KDTree(points / scale, balanced_tree=False)
        nearest = tree.query(places / scale, _NEIGHBOURS * len(scale))[1]
    drawn = np.outer([_DRAWN, _USUALLY_DRAWN], weights[nearest].sum(axis=1))
    return places, excess * np.minimum(drawn, 1.0)


def _optimum_on(route: Route, solution: Fit | Vicinity) -> Iterate:
    """Return ``solution`` on a ``route`` with the same rows, and perhaps other direct points."""
    solved = Iterate.at(solution.route, solution.solved)
    if route is solution.route:
        return solved
    program = route.program(solution.solved.atoms)
    slack = route.total - program.operator.rdot(program.row_counts / solved.density)
    weights = program.measure(program.counts / np.maximum(slack, 1.0)).direct
    start = Iterate.on(program, replace(solution.solved, direct=weights))
    return ascend(route, start, 1e-2 * _SOLVED / route.total)


def _start(
    route: Route, optimum: Iterate, constraints: Constraints, near: Restricted | None
) -> Iterate | None:
    """Return a point on whose support the constraints can be met."""
    functions, total = constraints.functions, route.total
    extra = constraints.edges
    if route.grid is not None:
        allowed = route.grid[within(route.grid, constraints.bounds)]
        extra = allowed[spaced(len(allowed), 64)]
    cold = optimum.measure
    sides = functions(np.concatenate([route.direct.points, cold.atoms, extra]))
    if not np.all(np.isfinite(sides)):
        raise ValueError("The function is not finite on the support. Restrict z with support=.")
    if not _attainable(sides):
        if route.grid is not None or not np.isfinite(constraints.bounds).all():
            return None
        # A small spread, say, may need mass in the gaps between a few atoms, or just at the mean.
        last = optimum if near is None else near.point
        mean = np.average(last.program.points, axis=0, weights=last.weights)
        between = np.concatenate([np.linspace(*constraints.bounds, _BETWEEN), [mean]])
        values = functions(between)
        finite = np.isfinite(values).all(axis=0)
        extra = np.concatenate([extra, between[finite]])
        sides = np.hstack([sides, values[:, finite]])
        if not _attainable(sides):
            return None
    if near is not None:
        if np.array_equal(near.edges, constraints.edges):
            # The last support serves as it is, and so does its program.
            warm = _woken(near.point.measure, total)
        else:
            warm = _pruned(near.point, functions(near.point.program.points), total)
            warm = warm.adding(extra, 0.1 / total)
        warm = carried(warm, near.route.direct, route.direct)
        inside = np.array_equal(warm.atoms, np.clip(warm.atoms, *constraints.bounds))
        if inside and _attainable(np.hstack([sides[:, : len(warm.direct)], functions(warm.atoms)])):
            known = near.point if route is near.route else optimum
            return _placed(route, warm, near.point.multipliers, known)
    return _placed(route, cold.adding(extra, 0.1 / total), np.zeros(len(sides)), optimum)


def _barring(
    route: Route, optimum: Iterate, constraints: Constraints
) -> tuple[Constraints, Iterate | None]:
    """Turn each function of one sign into a bar on the places where it is not 0, and start there.

    P(z > 30) = 0 is such a constraint, which no finite multiplier enforces.
    """
    functions, extra = constraints.functions, constraints.edges
    if route.grid is not None:
        extra = route.grid[within(route.grid, constraints.bounds)]
    measure = optimum.measure.adding(extra[spaced(len(extra), 2000)], 0.1 / route.total)
    points = np.concatenate([measure.atoms, route.direct.points])
    sides = functions(points)
    slight = 1e-6 * np.abs(sides).max(axis=1, keepdims=True)
    bars = ((sides > slight).any(axis=1) ^ (sides < -slight).any(axis=1))[:, None]

    def barred(z: Array) -> Array:
        return np.any(bars & (np.abs(functions(z)) > slight), axis=0)

    free, size = ~barred(points), len(measure.atoms)
    if not (free.any() and free[size:].all() and _attainable(sides[:, free] * ~bars)):
        return constraints, None
    start = _placed(route, measure.keeping(free[:size]), np.zeros(len(sides)), optimum)
    others = replace(constraints, functions=lambda z: functions(z) * ~bars, barred=barred)
    is_possible = np.all(route.densities(start.program, start.weights) > _VANISHED)
    return others, start if is_possible else None


def _placed(route: Route, measure: Measure, multipliers: Array, known: Iterate) -> Iterate:
    """Return ``measure`` on the ``route``, with the program of a ``known`` point if that suits."""
    same = np.array_equal(measure.atoms, known.measure.atoms)
    program = known.program if same else route.program(measure.atoms)
    return replace(Iterate.on(program, measure), multipliers=multipliers)


def _pruned(point: Iterate, sides: Array, total: float) -> Measure:
    """Drop, once they are many, the atoms with little of any row's density or any constraint."""
    program, weights = point.program, point.weights
    # A constraint can squeeze to almost nothing the only atom that explains some row.
    rows = weights * np.maximum(program.operator.rdot(program.row_counts / point.density), total)
    parts = np.abs(sides) * weights
    needed = (rows > _LITTLE) | np.any(parts > _LITTLE * parts.sum(axis=1, keepdims=True), axis=0)
    kept = point.measure.keeping(needed[program.free])
    # An atom that is idle under one constraint is often wanted under the next.
    return kept if 3 * len(kept.masses) <= 2 * len(program.free) else _woken(point.measure, total)


def _woken(measure: Measure, total: float) -> Measure:
    return replace(measure, masses=np.maximum(measure.masses, _IDLE / total))


def _lagrangian(point: Iterate, sides: Array, total: float) -> float:
    """Return the log-likelihood less the price of what the constraints are missed by."""
    value = point.program.loglike(point.weights, point.density) - total * (point.weights.sum() - 1)
    return float(value - point.multipliers @ (sides @ point.weights))


def _attainable(sides: Array) -> bool:
    """Whether positive weights can make each row of ``sides`` sum to 0."""
    sides = sides[sides.any(axis=1)]
    if not ((sides.min(axis=1) < 0) & (sides.max(axis=1) > 0)).all():
        return False
    if len(sides) < 2:
        return True
    sides = distinct(sides.T[spaced(sides.shape[1], 5000)]).T
    return bool(
        linprog(
            np.zeros(sides.shape[1]), A_eq=sides, b_eq=np.zeros(len(sides)), bounds=(1, 1e9)
        ).success
    )
