"""Product rules for weighted points in the plane."""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from upgradedmix._typing import Array
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.panels import ranges, run_starts

_BLOCK = 4096


class Cells:
    """Points in the plane, with a grid of nodes standing for those of each crowded cell.

    ``points`` and the whole numbers ``cells`` are (2, m). The (2, k) ``nodes`` are followed, in
    `rule` and `interpolate`, by the points with the indices ``kept``, which stand for themselves.
    """

    def __init__(self, points: Array, cells: Array, orders: tuple[int, int]) -> None:
        low, high = cells.min(axis=1), cells.max(axis=1)
        labels = (cells[0] - low[0]) * (high[1] - low[1] + 1) + (cells[1] - low[1])
        # NumPy sorts 16-bit labels by radix, several times faster than wider ones.
        labels = labels.astype(np.min_scalar_type(int(labels.max())))
        order = np.argsort(labels, kind="stable")
        starts = run_starts(labels[order])
        sizes = np.diff(starts, append=len(order))
        crowded = sizes > orders[0] * orders[1]
        self._size, self._cells, nodes = len(order), [], [np.empty((2, 0))]
        for start, size in zip(starts[crowded], sizes[crowded], strict=True):
            members = order[start : start + size]
            first, second = (_Axis(points[j].take(members), orders[j]) for j in range(2))
            self._cells.append((members, first, second))
            nodes.append(np.reshape(np.meshgrid(first.nodes, second.nodes, indexing="ij"), (2, -1)))
        self.nodes = np.concatenate(nodes, axis=1)
        self.kept = order[ranges(starts[~crowded], sizes[~crowded])]

    def rule(self, weights: Array) -> Array:
        """Return weights, some negative, with the same mixed moments in every cell."""
        masses = []
        for members, first, second in self._cells:
            moments = sum(
                (first.polynomials(block) * weights[members[block]]) @ second.polynomials(block).T
                for block in _blocks(len(members))
            )
            masses.append((first.lagrange @ moments @ second.lagrange.T).ravel())
        return np.concatenate([*masses, weights[self.kept]])

    def interpolate(self, values: Array) -> Array:
        """Return at every point the smooth functions that have a row each in ``values``."""
        result = np.empty((len(values), self._size))
        for members, first, second in self._cells:
            shape = len(first.nodes), len(second.nodes)
            at_nodes, values = np.split(values, [np.prod(shape)], axis=1)
            series = first.lagrange.T @ at_nodes.reshape(-1, *shape) @ second.lagrange
            for block in _blocks(len(members)):
                across = series @ second.polynomials(block)
                result[:, members[block]] = np.einsum(
                    "fip,ip->fp", across, first.polynomials(block)
                )
        result[:, self.kept] = values
        return result


def _blocks(size: int) -> list[slice]:
    return [slice(begin, begin + _BLOCK) for begin in range(0, size, _BLOCK)]


class _Axis:
    """Gauss-Legendre nodes that span ``values``; a single node if the values are all equal."""

    def __init__(self, values: Array, order: int) -> None:
        low, high = values.min(), values.max()
        local_nodes, self.lagrange = _legendre(order if high > low else 1)
        self.nodes = (low + high) / 2 + (high - low) / 2 * local_nodes
        self._local = (values - (low + high) / 2) * (2 / (high - low) if high > low else 0)

    def polynomials(self, block: slice) -> Array:
        return chebyshev_table(self._local[block], len(self.nodes))


@cache
def _legendre(order: int) -> tuple[Array, Array]:
    """Return the nodes, and the Chebyshev coefficients of each one's Lagrange polynomial."""
    nodes = legendre.leggauss(order)[0]
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, order - 1)).T
