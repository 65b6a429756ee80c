"""Product rules for weighted points in the plane."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import box_labels
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.panels import run_starts

_BLOCK = 4096


class Cells:
    """Points in the plane, with a grid of nodes standing for those of each crowded cell.

    ``points`` and the whole numbers ``cells`` are pairs of m values. The (2, k) ``nodes`` are
    followed, in `rule` and `interpolate`, by the points with the indices ``kept``, which stand for
    themselves.
    """

    def __init__(
        self, points: Sequence[Array], cells: Sequence[Array], orders: tuple[int, int]
    ) -> None:
        labels = box_labels(cells)
        order = np.argsort(labels, kind="stable")
        sizes = np.diff(run_starts(labels.take(order)), append=len(order))
        is_crowded = sizes > orders[0] * orders[1]
        crowded, self._sizes = is_crowded.repeat(sizes), sizes[is_crowded]
        self._members, self.kept = order[crowded], order[~crowded]
        self._axes = [
            _Axis(side.take(self._members), self._sizes, order)
            for side, order in zip(points, orders, strict=True)
        ]
        down, across = self._axes
        self._used = down.used[:, :, None] & across.used[:, None]
        grids = np.broadcast_arrays(down.nodes[:, :, None], across.nodes[:, None])
        self.nodes = np.array([grid[self._used] for grid in grids])
        lasts = self._members[np.cumsum(self._sizes) - 1]
        self.examples = lasts.repeat(self._used.sum(axis=(1, 2)))
        """The index of some point in each node's cell."""

    def rule(self, weights: Array) -> Array:
        """Return weights, some negative, with the same mixed moments in every cell."""
        moments = np.zeros(self._used.shape)
        for members, down, across, parts in self._blocks():
            down *= weights[members]
            for cell, part in parts:
                moments[cell] += down[:, part] @ across[:, part].T
        masses = self._axes[0].lagrange @ moments @ self._axes[1].lagrange.mT
        return np.concatenate([masses[self._used], weights[self.kept]])

    def interpolate(self, values: Array) -> Array:
        """Return at every point the smooth functions that have a row each in ``values``."""
        result = np.empty((len(values), len(self._members) + len(self.kept)))
        at_nodes = np.zeros((len(values), *self._used.shape))
        at_nodes[:, self._used], result[:, self.kept] = np.split(values, [len(self.nodes.T)], 1)
        series = self._axes[0].lagrange.mT @ at_nodes @ self._axes[1].lagrange
        for members, down, across, parts in self._blocks():
            inner = np.concatenate([series[:, cell] @ across[:, part] for cell, part in parts], -1)
            result[:, members] = np.einsum("fip,ip->fp", inner, down)
        return result

    def _blocks(self) -> Iterator[tuple[Array, Array, Array, list[tuple[int, slice]]]]:
        """Yield members that fit in cache, their polynomials on each axis, and each cell's part."""
        edges = np.append(0, np.cumsum(self._sizes)).tolist()
        for begin in range(0, edges[-1], _BLOCK):
            block = slice(begin, begin + _BLOCK)
            cells = range(bisect(edges, begin) - 1, bisect(edges, min(block.stop, edges[-1]) - 1))
            parts = [(k, slice(max(edges[k] - begin, 0), edges[k + 1] - begin)) for k in cells]
            down, across = (axis.polynomials(block) for axis in self._axes)
            yield self._members[block], down, across, parts


class _Axis:
    """Gauss-Legendre nodes that span each run of ``values``; just one where they are all equal."""

    def __init__(self, values: Array, sizes: Array, order: int) -> None:
        starts = np.cumsum(sizes) - sizes
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        middle, half, (nodes, lagrange) = (low + high) / 2, (high - low) / 2, _legendre(order)
        self.nodes = middle[:, None] + half[:, None] * nodes
        self.used = (half > 0)[:, None] | (np.arange(order) == 0)
        self.lagrange = np.where(
            (half > 0)[:, None, None], lagrange, np.diag(np.arange(order) == 0)
        )
        values -= middle.repeat(sizes)
        values /= np.where(half > 0, half, 1).repeat(sizes)
        self._local, self._order = values, order

    def polynomials(self, block: slice) -> Array:
        return chebyshev_table(self._local[block], self._order)


@cache
def _legendre(order: int) -> tuple[Array, Array]:
    """Return the nodes, and the Chebyshev coefficients of each one's Lagrange polynomial."""
    nodes = legendre.leggauss(order)[0]
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, order - 1)).T
