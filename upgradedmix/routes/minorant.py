"""A start for narrow windows, whose thousands of atoms Newton's rounds would find a few at a time.

Passes of EM and of the iterative convex minorant take turns. They soon tell which candidates hold
mass, though they are slow to settle how much.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from upgradedmix._typing import Array
from upgradedmix.operators.window import WindowOperator
from upgradedmix.routes.program import Measure, Program

_MOST_PASSES, _SETTLED = 8, 0.01
# So much of each weight stays, which keeps every row's density above 0.
_KEPT = 0.1


def minorant_start(program: Program, total: float) -> Measure:
    """Return a measure on about the right ones of the free atoms, for windows of height 1."""
    weights, atoms = np.full(len(program.points), 1 / len(program.points)), 0
    for _ in range(_MOST_PASSES):
        weights = program.em_step(weights, total)
        projected = _minorant_step(program, weights, total)
        weights = projected + _KEPT * (weights - projected)
        held = projected[program.free] > 0
        before, atoms = atoms, int(held.sum())
        if abs(before - atoms) <= _SETTLED * atoms:
            break
    return program.measure(weights).keeping(held)


def _minorant_step(program: Program, weights: Array, total: float) -> Array:
    """Take a Newton step in the tail sums, by the diagonal alone, and keep them falling."""
    operator = program.operator
    assert isinstance(operator, WindowOperator)
    density = operator.dot(weights)
    dual, direct = program.row_counts / density, program.counts / weights
    slopes = np.diff(operator.rdot(dual) + direct, prepend=total)
    diagonal = operator.tail_diagonal(dual / density, direct / weights)
    tails = np.cumsum(weights[::-1])[::-1] + slopes / diagonal
    falling = isotonic_regression(tails, weights=diagonal, increasing=False).x
    return -np.diff(np.maximum(falling, 0), append=0.0)
