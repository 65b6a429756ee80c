"""Newton steps without a barrier, for narrow windows.

Their atoms overlap so little that each can be cut off at 0 on its own. After a few steps the
errors that are left stand in a few places, and only the weights there go on moving.
"""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import maximum_filter1d

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, Information
from upgradedmix.operators.ordered import OrderedOperator
from upgradedmix.routes.base import Route
from upgradedmix.routes.program import Program
from upgradedmix.routes.windows import WindowRoute
from upgradedmix.solver.step import Iterate

_MOST_STEPS = 25
# So many weights around each wrong one move with it.
_NEIGHBOURS = 64
# In observations: a mass that only rounding parts from 0.
_SPECK = 1e-9
_RIDGE = 1e-12
# Steps that change some row's density by this factor have gone astray.
_ASTRAY = 50


def suits(route: Route) -> bool:
    # Large frequencies make the atoms' masses so unequal that the steps often go astray.
    return isinstance(route, WindowRoute) and route.is_narrow and route.rows.counts.mean() < 3


def projected(
    route: Route, start: Iterate, goal: float, on_step: Callable[[], object] | None = None
) -> Iterate | None:
    """Do the job of `ascend`, or return None if these unguarded steps do not settle."""
    program, total = start.program, route.total
    weights, density = start.weights.copy(), start.density
    for steps in range(start.steps, start.steps + _MOST_STEPS):
        dual, held = program.row_counts / density, weights > 0
        gradient, direct = program.operator.rdot(dual), program.counts / (weights + ~held)
        excess = gradient + direct - total
        errors = np.abs(excess) * held / total
        # An atom that was cut off returns only once the others are nearly right without it.
        returning = ~held & (excess > max(2 * errors.max(), goal) * total)
        errors[returning] = excess[returning] / total
        if (error := float(errors.max())) <= goal:
            left = program if held.all() else route.keeping(program, held[program.free])
            return Iterate(left, weights[held], density, error=error, steps=steps)
        marked = maximum_filter1d(errors > goal / 2, _NEIGHBOURS) & (held | returning)
        operator, rows = _part(program, marked, dual / density)
        own = weights[marked]
        complete = np.abs(gradient[marked]) / np.maximum(own, 1 / total)
        columns = direct[marked] / (own + returning[marked]) + _RIDGE * complete
        rtol = max(min(0.03, np.sqrt(np.mean(errors[marked] ** 2))), 0.1 * goal / error)
        information = Information(operator, Curvature(rows, columns, columns + complete))
        moved = own + information.solve(excess[marked], rtol)
        moved[moved * total < min(goal, _SPECK)] = 0
        # An atom that holds an observation may be all that some row has.
        least = np.maximum(program.counts[marked] / total, 0.3 * own * (own * total > 0.9))
        old = weights.copy()
        weights[marked] = np.maximum(moved, least)
        # A product with the weights themselves would bring new rounding errors at every step.
        density = density + program.operator.dot(weights - old)
        ratios = density / start.density
        if not 1 / _ASTRAY < ratios.min() <= ratios.max() < _ASTRAY:
            break
        if on_step is not None:
            on_step()
    return None


def _part(program: Program, marked: Array, rows: Array) -> tuple[OrderedOperator, Array]:
    """Return the operator on the ``marked`` columns, and the curvature of its ``rows``."""
    operator = program.operator
    assert isinstance(operator, OrderedOperator)
    if marked.all():
        return operator, rows
    if marked.mean() > 0.5:
        operator = operator.keeping(marked)
    else:
        operator, rows = operator.merging(np.flatnonzero(marked))(rows)
    operator.free = np.flatnonzero(program.counts[marked] == 0)
    return operator, rows
