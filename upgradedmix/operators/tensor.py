"""Product rules for weighted points in the plane."""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from upgradedmix._typing import Array
from upgradedmix.operators.panels import ranges, run_starts

_BLOCK = 4096


def tensor_rule(
    points: Array, weights: Array, cells: Array, orders: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Replace the points of each crowded cell by a grid of nodes that keeps their mixed moments.

    ``points`` and the whole numbers ``cells`` are (2, m). Returns the (2, k) nodes, their weights,
    of which some are negative, and the indices of the points that are kept as they are.
    """
    low, high = cells.min(axis=1), cells.max(axis=1)
    labels = (cells[0] - low[0]) * (high[1] - low[1] + 1) + (cells[1] - low[1])
    # NumPy sorts 16-bit labels by radix, several times faster than wider ones.
    labels = labels.astype(np.min_scalar_type(int(labels.max())))
    order = np.argsort(labels, kind="stable")
    starts = run_starts(labels[order])
    sizes = np.diff(starts, append=len(order))
    crowded = sizes > orders[0] * orders[1]
    nodes, masses = [np.empty((2, 0))], [np.empty(0)]
    for start, size in zip(starts[crowded], sizes[crowded], strict=True):
        members = order[start : start + size]
        first, second = (_Axis(points[j].take(members), orders[j]) for j in range(2))
        counts = weights[members]
        blocks = (slice(begin, begin + _BLOCK) for begin in range(0, size, _BLOCK))
        moments = sum((first.polynomials(b) * counts[b]) @ second.polynomials(b).T for b in blocks)
        masses.append((first.lagrange @ moments @ second.lagrange.T).ravel())
        nodes.append(np.reshape(np.meshgrid(first.nodes, second.nodes, indexing="ij"), (2, -1)))
    kept = order[ranges(starts[~crowded], sizes[~crowded])]
    return np.concatenate(nodes, axis=1), np.concatenate(masses), kept


class _Axis:
    """Gauss-Legendre nodes that span ``values``; a single node if the values are all equal."""

    def __init__(self, values: Array, order: int) -> None:
        low, high = values.min(), values.max()
        local_nodes, self.lagrange = _legendre(order if high > low else 1)
        self.nodes = (low + high) / 2 + (high - low) / 2 * local_nodes
        self._local = (values - (low + high) / 2) * (2 / (high - low) if high > low else 0)

    def polynomials(self, block: slice) -> Array:
        # NumPy's chebvander, without its temporary arrays, which triple the time.
        twice = 2 * self._local[block]
        table = np.empty((len(self.nodes), len(twice)))
        table[0], table[1:2] = 1.0, self._local[block]
        for degree in range(2, len(table)):
            np.multiply(twice, table[degree - 1], out=table[degree])
            table[degree] -= table[degree - 2]
        return table


@cache
def _legendre(order: int) -> tuple[Array, Array]:
    """Return the nodes, and the Chebyshev coefficients of each one's Lagrange polynomial."""
    nodes = legendre.leggauss(order)[0]
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, order - 1)).T
