"""The fit under constraints ``∫ g dη = 0``, to the accuracy that a likelihood ratio needs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linprog

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.base import Functions, Route, Tilt
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import distinct, spaced
from upgradedmix.solver.fit import Fit
from upgradedmix.solver.newton import Iterate, ascend
from upgradedmix.solver.start import carried

# In units of log-likelihood: the error left on one support, and the gain still to be had from
# moving all the mass to a point outside it.
_SOLVED, _SEARCHED = 5e-3, 0.03
_MAX_ROUNDS = 30
_LITTLE = 0.01


@dataclass(frozen=True)
class Constraints:
    functions: Functions
    edges: Array
    """Points just either side of the jumps of the ``functions``."""
    bounds: Bounds
    """Where mass may go."""

    def tilt(self, multipliers: Array) -> Tilt:
        return Tilt(lambda points: multipliers @ self.functions(points), self.edges, self.bounds)


@dataclass(frozen=True)
class Restricted:
    route: Route
    deviance: float
    point: Iterate
    optimum: Iterate
    """The unrestricted fit on the same route."""


def fit_restricted(
    solution: Fit, constraints: Constraints, near: Restricted | None, level: float | None
) -> Restricted | None:
    """Return the best fit that meets the constraints, or None if none does.

    ``near`` is a fit under like constraints, from which to start. A deviance far from ``level``
    is found only roughly, but on the right side of it.
    """
    functions = constraints.functions
    route = solution.route.resolving(functions)
    if near is not None and np.array_equal(near.route.direct.points, route.direct.points):
        route, optimum = near.route, near.optimum
    else:
        optimum = _optimum_on(route, solution)
    start = _start(route, optimum, constraints, near)
    if start is None:
        return None
    (measure, multipliers), total = start, route.total
    best = _lagrangian(optimum, functions, total)
    for _ in range(_MAX_ROUNDS):
        point = ascend(
            route,
            replace(Iterate.at(route, measure), multipliers=multipliers),
            _SOLVED / total,
            constraint=functions,
        )
        multipliers = point.multipliers
        peaks = route.peaks(point.program, point.weights, constraints.tilt(multipliers))
        deviance = 2 * (best - _lagrangian(point, functions, total))
        # Far out in the tail only the first digits matter.
        slack = _SEARCHED * (1 + deviance / 10)
        # More atoms can lower the deviance by at most twice the excess of the highest peak.
        rough = 0.0 if level is None else 0.4 * abs(deviance - level)
        better = distinct(peaks.points[peaks.heights > total + max(slack, rough)])
        if not len(better) and point.error * total <= 10 * slack:
            break
        measure = _pruned(point, functions, total).adding(better, 0.1 / total)
    return Restricted(route, max(deviance, 0.0), point, optimum)


def _optimum_on(route: Route, solution: Fit) -> Iterate:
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
) -> tuple[Measure, Array] | None:
    """Return a measure on whose support the constraints can be met, and their multipliers."""
    functions, total = constraints.functions, route.total
    extra = constraints.edges if route.grid is None else route.grid[spaced(len(route.grid), 64)]
    cold = optimum.measure.adding(extra, 0.1 / total)
    sides = functions(np.concatenate([route.direct.points, cold.atoms]))
    if not np.all(np.isfinite(sides)):
        raise ValueError("The function is not finite on the support. Restrict z with support=.")
    if not _attainable(sides):
        return None
    if near is not None:
        warm = carried(_pruned(near.point, functions, total), near.route.direct, route.direct)
        warm = warm.adding(extra, 0.1 / total)
        inside = np.array_equal(warm.atoms, np.clip(warm.atoms, *constraints.bounds))
        if inside and _attainable(np.hstack([sides[:, : len(warm.direct)], functions(warm.atoms)])):
            return warm, near.point.multipliers
    return cold, np.zeros(len(sides))


def _pruned(point: Iterate, functions: Functions, total: float) -> Measure:
    """Drop the atoms that hold little of any row's density, and little of any constraint."""
    program, weights = point.program, point.weights
    # A constraint can squeeze to almost nothing the only atom that explains some row.
    rows = weights * np.maximum(program.gradient(weights), total)
    parts = np.abs(functions(program.points)) * weights
    needed = (rows > _LITTLE) | np.any(parts > _LITTLE * parts.sum(axis=1, keepdims=True), axis=0)
    return point.measure.keeping(needed[program.free])


def _lagrangian(point: Iterate, functions: Functions, total: float) -> float:
    """Return the log-likelihood less the price of what the constraints are missed by."""
    value = point.program.loglike(point.weights) - total * (point.weights.sum() - 1)
    if len(point.multipliers):
        value -= point.multipliers @ functions(point.program.points) @ point.weights
    return float(value)


def _attainable(sides: Array) -> bool:
    """Whether positive weights can make each row of ``sides`` sum to 0."""
    sides = sides[np.any(sides != 0, axis=1)]
    if not np.all((sides.min(axis=1) < 0) & (sides.max(axis=1) > 0)):
        return False
    if len(sides) < 2:
        return True
    sides = distinct(sides.T[spaced(sides.shape[1], 5000)]).T
    return bool(
        linprog(
            np.zeros(sides.shape[1]), A_eq=sides, b_eq=np.zeros(len(sides)), bounds=(1, 1e9)
        ).success
    )
