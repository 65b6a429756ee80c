"""On a long sorted support: solve for the masses of runs of points, share them out, and repeat."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from upgradedmix._blocks import blocks
from upgradedmix._typing import Array
from upgradedmix.operators.runs import Coupling
from upgradedmix.routes.base import Route
from upgradedmix.routes.pooled import Pooled, pool
from upgradedmix.solver.newton import ascend
from upgradedmix.solver.projected import projected, suits
from upgradedmix.solver.step import Iterate

_COUPLING = Coupling(3e-2, averaged=64)
# Narrow windows need tens of runs for each atom, so with fewer points runs do not pay.
_PER_ATOM = 1000
_FINE = 2e-9


def cycled(
    route: Route, start: Iterate, goal: float, on_step: Callable[[], object] | None = None
) -> Iterate | None:
    """Do the job of `ascend` in far fewer passes over the data, or return None if it cannot."""
    is_narrow = suits(route)
    if is_narrow and len(start.weights) < _PER_ATOM * len(start.program.free):
        # The last digits take only local steps, and show the next round all the atoms it needs.
        return projected(route, start, min(goal, _FINE), on_step)
    point, limit, errors = start, _COUPLING, [np.inf, np.inf]
    pooled = pool(route, point.program, point.weights, point.density, limit)
    if pooled is None:
        return None
    while True:
        program = point.program
        dual = program.row_counts / point.density
        gradient = program.operator.rdot(dual)
        error = _largest_excess(point, gradient, route.total) / route.total
        if error <= goal:
            return replace(point, error=error)
        if pooled is None or error > errors[-1] / 5:
            # The runs have lost atoms, are too long, or were cut for very different weights.
            if pooled is not None and error < 0.1:
                limit = limit._replace(most=limit.most / 4)
            pooled = pool(route, program, point.weights, point.density, limit)
        errors.append(error)
        if pooled is None or not error < max(errors[-3:-1]) / 2:
            return ascend(route, point if error < errors[2] else start, goal, on_step=on_step)
        small = Iterate(*pooled.restricted(point.weights, dual, gradient), steps=point.steps)
        aim = max(goal / 3, min(error, 0.1) / 100)
        solved = projected(route, small, aim, on_step) if is_narrow else None
        solved = solved or ascend(route, small, aim, point.steps + 80, on_step=on_step)
        point = _widened(route, point, pooled, small, solved, gradient)
        if point.program is not program:
            pooled = None


def _largest_excess(point: Iterate, gradient: Array, total: float) -> float:
    counts, weights = point.program.counts, point.weights
    heights = (counts[part] / weights[part] + gradient[part] for part in blocks(len(weights)))
    return float(np.max([(each.max() - total, total - each.min()) for each in heights]))


def _widened(
    route: Route, point: Iterate, pooled: Pooled, small: Iterate, solved: Iterate, gradient: Array
) -> Iterate:
    """Return ``point`` with the masses that took its runs from ``small`` to ``solved``."""
    program, kept = point.program, np.isin(small.measure.atoms, solved.measure.atoms)
    masses = 1e-12 * small.weights
    masses[small.program.arrange(np.ones(1), kept) > 0] = solved.weights
    weights = pooled.widened(small.program, masses, gradient, route.total)
    if not kept.all():
        program, weights = route.keeping(program, kept), np.delete(weights, program.free[~kept])
    return Iterate(program, weights, program.operator.dot(weights), steps=solved.steps)
