"""The likelihood of some rows at any points: dense, banded or recomputed, as size demands."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.matrix import (
    SPARSE_SHARE,
    BlockedOperator,
    Matrix,
    MatrixOperator,
    SinglePrecision,
)
from upgradedmix.operators.panels import ranges
from upgradedmix.routes.density import Density

MAX_ENTRIES = 2e9
"""Size of the largest likelihood matrix that is attempted."""

_MAX_STORED = 1.3e8
_MAX_STORED_SPARSE = 2.5e8
_ALWAYS_DENSE = 3e5
_BLOCK_ENTRIES = 1 << 16
_TILE_LINES = 96

# Keeps denormal numbers, which are slow, out of the products. It is far below rounding.
_LOG_FLOOR = -100.0


class Columns:
    """Evaluates ``p(x_i | point) / exp(log_scale[i])``.

    Without ``log_scale`` each row is scaled by its largest entry.
    """

    def __init__(self, kernel: Density, x: Array, log_scale: Array | None = None) -> None:
        self.kernel, self.x, self.log_scale = kernel, x, log_scale

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        """Return the operator at ``points``; ``store=False`` suits one that is used once.

        If ``rough``, a matrix that would be recomputed is instead held in single precision.
        """
        fast = self.kernel.fast_operator(self.x, points, self.log_scale)
        if fast is not None:
            return fast
        if self.log_scale is None:
            return Columns(self.kernel, self.x, self.row_maxima(points)[0]).operator(
                points, store=store
            )
        entries = len(points) * len(self.x)
        pattern = self._pattern(points)
        if pattern is not None:
            return MatrixOperator(self._sparse(points, *pattern), self.log_scale)
        if entries <= (_MAX_STORED if store else _BLOCK_ENTRIES):
            return MatrixOperator(self._dense(points), self.log_scale)
        if rough and entries <= _MAX_STORED:
            return SinglePrecision(self._dense(points, np.float32))
        return BlockedOperator(
            lambda rows: self._block(points, rows), self._slices(points), self.log_scale
        )

    def matrix(self, points: Array) -> Matrix:
        pattern = self._pattern(points)
        return self._dense(points) if pattern is None else self._sparse(points, *pattern)

    def weighted_sums(self, points: Array, values: Array) -> Array:
        """Return ``Σ_i values[i] K[i, point]`` at each point."""
        return self.operator(points, store=False).rdot(values)

    def row_maxima(self, points: Array) -> tuple[Array, Array]:
        """Return each row's largest log-density over ``points``, and the index of that point."""
        if np.isfinite(self.kernel.reach) and len(points) * len(self.x) > _ALWAYS_DENSE:
            best = self._nearest(points)
            return self.kernel.logpdf(self.x, points[best]), best
        best = np.concatenate(
            [self._logs(points, rows).argmax(axis=0) for rows in self._slices(points)]
        )
        return self.kernel.logpdf(self.x, points[best]), best

    def _logs(self, points: Array, rows: slice) -> Array:
        return self.kernel.take(rows).logpdf(self.x[rows], points[:, None])

    def _block(self, points: Array, rows: slice, out: Array | None = None) -> Array:
        assert self.log_scale is not None
        return _exp(self._logs(points, rows) - self.log_scale[rows], out)

    def _dense(self, points: Array, dtype: type = float) -> Array:
        refuse_above(_MAX_STORED_SPARSE, len(self.x), len(points))
        matrix: Array = np.empty((len(points), len(self.x)), dtype)
        # Tiles stay in cache, and spread the cost of a row's or a point's own terms.
        for top in range(0, len(points), _TILE_LINES):
            lines = slice(top, top + _TILE_LINES)
            for rows in self._slices(points[lines]):
                self._block(points[lines], rows, matrix[lines, rows])
        return matrix

    def _slices(self, points: Array) -> list[slice]:
        refuse_above(MAX_ENTRIES, len(self.x), len(points))
        size = max(_BLOCK_ENTRIES // max(len(points), 1), 64)
        return [slice(start, start + size) for start in range(0, max(len(self.x), 1), size)]

    @cached_property
    def _centres(self) -> Array:
        return self.kernel.locate(self.x)

    def _nearest(self, points: Array) -> Array:
        """Return for each row the index of the likeliest point, for a unimodal likelihood."""
        if points.ndim > 1:
            stabilise = self.kernel.stabilise
            return KDTree(stabilise(points)).query(stabilise(self._centres))[1]
        order = np.argsort(points, kind="stable")
        above = np.searchsorted(points[order], self._centres)
        sides = order[np.stack([np.maximum(above - 1, 0), np.minimum(above, len(points) - 1)])]
        logs = self.kernel.logpdf(self.x, points[sides])
        return np.where(logs[0] >= logs[1], sides[0], sides[1])

    def _pattern(self, points: Array) -> tuple[Array, Iterator[tuple[slice, Array]]] | None:
        """Return each row's number of points in reach and, by block, their indices.

        Returns None where too many are in reach for a sparse matrix to pay.
        """
        entries = len(points) * len(self.x)
        if not np.isfinite(self.kernel.reach) or entries <= _ALWAYS_DENSE or len(points) < 30:
            return None
        limit = min(SPARSE_SHARE * entries, _MAX_STORED_SPARSE)
        if points.ndim > 1:
            return self._balls(points, limit)
        # Reach is counted from the likeliest point, since a row may be far from them all.
        nearest = points[self._nearest(points)]
        order = np.argsort(points, kind="stable")
        below, above = self.kernel.neighbourhood(self.x)
        distance = np.abs(nearest - self._centres)
        first = np.searchsorted(
            points[order], self._centres - np.hypot(below, distance) - 1e-9 * distance
        )
        stop = np.searchsorted(
            points[order], self._centres + np.hypot(above, distance) + 1e-9 * distance, "right"
        )
        sizes = stop - first
        if sizes.sum() > limit:
            return None
        return sizes, ((rows, order[ranges(first[rows], sizes[rows])]) for rows in _by_size(sizes))

    def _balls(
        self, points: Array, limit: float
    ) -> tuple[Array, Iterator[tuple[slice, Array]]] | None:
        stabilise, reach = self.kernel.stabilise, self.kernel.reach
        scaled = stabilise(points)
        probes = stabilise(self._centres[:: max(len(self.x) // 20, 1)])
        near = (
            np.square(scaled[:: max(len(points) // 2000, 1), None] - probes).sum(axis=2) < reach**2
        )
        if near.mean() * len(points) * len(self.x) > limit / 4:
            return None
        tree, centres = KDTree(scaled), stabilise(self._centres)
        radii = np.hypot(reach, tree.query(centres)[0]) * (1 + 1e-9)
        balls = tree.query_ball_point(centres, radii)
        sizes = np.fromiter(map(len, balls), int, len(balls))
        return sizes, ((rows, np.concatenate(balls[rows])) for rows in _by_size(sizes))

    def _sparse(self, points: Array, sizes: Array, blocks: Iterator[tuple[slice, Array]]) -> Matrix:
        assert self.log_scale is not None
        pointers = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        values, indices = np.empty(pointers[-1]), np.empty(pointers[-1], dtype=np.int32)
        for rows, chosen in blocks:
            owner = np.repeat(np.arange(rows.start, rows.stop), sizes[rows])
            logs = self.kernel.take(owner).logpdf(self.x[owner], points[chosen])
            span = slice(pointers[rows.start], pointers[rows.stop])
            indices[span] = chosen
            _exp(logs - self.log_scale[owner], values[span])
        return sparse.csc_array((values, indices, pointers), shape=(len(points), len(self.x)))


def _exp(logs: Array, out: Array | None) -> Array:
    # Without AVX-512, NumPy's exp2 takes little over half the time of its exp.
    np.maximum(logs, _LOG_FLOOR, out=logs)
    logs *= 1 / np.log(2)
    return np.exp2(logs, out=logs if out is None else out)


def _by_size(sizes: Array) -> list[slice]:
    """Cut the rows into runs of about one block of entries."""
    cumulative = np.cumsum(sizes)
    cuts = np.searchsorted(cumulative, np.arange(_BLOCK_ENTRIES, cumulative[-1], _BLOCK_ENTRIES))
    edges = np.unique(np.concatenate([[0], cuts, [len(sizes)]]))
    return [slice(start, stop) for start, stop in pairwise(edges)]


def refuse_above(limit: float, rows: int, points: int) -> None:
    if rows * points > limit:
        raise ValueError(
            f"This kernel needs the likelihood of {rows:,} distinct rows at {points:,} support "
            f"points, past the limit of {limit:.1e} entries. Round x and z so that values tie, "
            "fit a subsample, or use a built-in kernel."
        )
