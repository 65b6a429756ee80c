"""Chebyshev polynomials at many points."""

import numpy as np

from upgradedmix._typing import Array


def chebyshev_table(points: Array, order: int) -> Array:
    """Return the first ``order`` polynomials, as (order, points)."""
    # NumPy's chebvander, without its temporary arrays, which triple the time.
    twice = 2 * points
    table = np.empty((order, len(points)))
    table[0], table[1:2] = 1.0, points
    for degree in range(2, order):
        np.multiply(twice, table[degree - 1], out=table[degree])
        table[degree] -= table[degree - 2]
    return table


def lagrange_table(points: Array, order: int) -> Array:
    """Return the (order, points) weights that interpolate from the roots of that polynomial."""
    at_roots = chebyshev_table(np.polynomial.chebyshev.chebpts1(order), order)
    return np.linalg.inv(at_roots) @ chebyshev_table(points, order)
