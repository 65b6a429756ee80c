"""The fit under constraints ``∫ g dη = 0``, to the accuracy that a likelihood ratio needs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linprog

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.base import Functions, Route, Tilt
from upgradedmix.routes.samples import distinct, spaced
from upgradedmix.solver.fit import Fit
from upgradedmix.solver.newton import Iterate, ascend
from upgradedmix.solver.start import carried

# In units of log-likelihood: the error left on one support, and the gain still to be had from
# moving all the mass to a point outside it.
_SOLVED, _SEARCHED = 5e-3, 0.05
_MAX_ROUNDS = 30


@dataclass(frozen=True)
class Restricted:
    route: Route
    deviance: float
    points: Array
    weights: Array
    optimum_points: Array
    optimum_weights: Array
    """The unrestricted fit on the same route."""


def fit_restricted(
    solution: Fit, functions: Functions, edges: Array, bounds: Bounds
) -> Restricted | None:
    """Return the best fit within ``bounds`` that meets the constraints, or None if none does.

    ``edges`` lie just either side of the jumps of the ``functions``.
    """
    route = solution.route.resolving(functions)
    total = route.total
    optimum = Iterate.at(route, carried(solution.solved, solution.route.direct, route.direct))
    if route is not solution.route:
        optimum = ascend(route, optimum, 1e-2 * _SOLVED / total)
    extra = edges if route.grid is None else route.grid[spaced(len(route.grid), 64)]
    measure = optimum.measure.adding(extra, 0.1 / total)
    sides = functions(np.concatenate([route.direct.points, measure.atoms]))
    if not np.all(np.isfinite(sides)):
        raise ValueError("The function is not finite on the support. Restrict z with support=.")
    if not _attainable(sides):
        return None
    multipliers = np.zeros(len(sides))
    for _ in range(_MAX_ROUNDS):
        point = ascend(
            route,
            replace(Iterate.at(route, measure), multipliers=multipliers),
            _SOLVED / total,
            constraint=functions,
        )
        multipliers, measure = point.multipliers, point.measure
        tilt = Tilt(lambda points, by=multipliers: by @ functions(points), edges, bounds)  # type: ignore[misc]
        peaks = route.peaks(point.program, point.weights, tilt)
        deviance = 2 * (
            _lagrangian(optimum, functions, total) - _lagrangian(point, functions, total)
        )
        # Far out in the tail only the first digits matter.
        slack = _SEARCHED * (1 + deviance / 10)
        better = distinct(peaks.points[peaks.heights > total + slack])
        if not len(better) and point.error * total <= 10 * slack:
            break
        # A constraint can squeeze to almost nothing the only atom that explains some row.
        worth = np.maximum(point.program.gradient(point.weights)[point.program.free], total)
        measure = measure.keeping(measure.masses * worth > 1e-4).adding(better, 0.1 / total)
    return Restricted(
        route,
        max(deviance, 0.0),
        point.program.points,
        point.weights,
        optimum.program.points,
        optimum.weights,
    )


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
