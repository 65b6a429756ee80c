"""The operator of kernels whose rows each cover one run of the sorted support."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import laplacian

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap
from upgradedmix.operators.matrix import dense_inverse, sparse_inverse
from upgradedmix.operators.ordered import Merge, OrderedOperator, union
from upgradedmix.operators.panels import run_starts

_MAX_BAND_ENTRIES = 2e7
_MAX_BAND_FLOPS = 1e9
_MAX_DENSE = 2000
_MAX_SLIDING = 30_000
_FEW_FREE = 300
_SMALL, _NARROW, _WIDE = 300, 12, 120


def slide_starts(low: Array, high: Array, parts: int) -> Array:
    """Cut sorted windows into runs, over each of which they slide by one of so many ``parts``."""
    stride = max(len(low) // 100_000, 1)
    with np.errstate(all="ignore"):
        slid = np.fmin(np.diff(low[::stride]) / (high[:-stride:stride] - low[:-stride:stride]), 1)
    starts = stride * run_starts(np.floor(parts * np.cumsum(np.append(0, slid))))
    # Where a stride is too long, every window starts a run.
    sparse_at = stride * np.flatnonzero(parts * slid > 1)
    return union(starts, sparse_at[:, None] + np.arange(stride))


@dataclass(frozen=True)
class Runs:
    """Groups of neighbouring rows."""

    starts: Array
    size: int

    def totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def spread(self, values: Array) -> Array:
        return values.repeat(np.diff(self.starts, append=self.size))


@dataclass(frozen=True)
class Labels:
    """Groups of rows in any order."""

    labels: Array

    def totals(self, values: Array) -> Array:
        return np.bincount(self.labels, values)

    def spread(self, values: Array) -> Array:
        return values.take(self.labels)


def merged(first: Array, stop: Array, size: int) -> tuple[Array, Array, Runs | Labels]:
    """Return the distinct windows on ``size`` columns, and the rows that each stands for."""
    if not (np.all(stop[1:] >= stop[:-1]) and np.all(first[1:] >= first[:-1])):
        # A table has, for each first column, a cell for each stop up to the furthest.
        starts = run_starts(first)
        widths = np.zeros(size + 2, dtype=int)
        np.maximum.at(
            widths, first[starts] + 1, np.maximum.reduceat(stop, starts) - first[starts] + 1
        )
        offsets = np.cumsum(widths)
        if offsets[-1] <= 8 * len(first):
            origins = offsets[:-1] - np.arange(size + 1)
            cells = origins.take(first)
            cells += stop
            labels = np.zeros(offsets[-1], dtype=int)
            labels[cells] = 1
            used = np.flatnonzero(labels)
            labels[used] = np.arange(len(used))
            first = np.arange(size + 1).repeat(np.diff(np.searchsorted(used, offsets)))
            return first, used - origins[first], Labels(labels.take(cells))
    changes = np.ones(len(first), dtype=bool)
    changes[1:] = (first[1:] != first[:-1]) | (stop[1:] != stop[:-1])
    starts = np.flatnonzero(changes)
    return first[starts], stop[starts], Runs(starts, len(first))


class WindowOperator(OrderedOperator):
    """``K[i, k] = heights[k]`` for ``first[i] <= k < stop[i]``, and 0 elsewhere.

    In tail sums of the weights each row is a difference of two terms, so the information is a
    graph Laplacian: a path along the support, plus one chord per row.
    """

    groups: Runs | Labels | None = None
    """Where equal rows of data were made one: those that each row stands for."""

    def __init__(self, first: Array, stop: Array, size: int, heights: Array | None) -> None:
        self._first, self._stop, self._size, self._heights = first, stop, size, heights
        self._one_sided = stop.min(initial=size) == size

    def keeping(self, columns: Array) -> "WindowOperator":
        ranks = np.concatenate([[0], np.cumsum(columns)])
        heights = None if self._heights is None else self._heights[columns]
        kept = WindowOperator(ranks[self._first], ranks[self._stop], ranks[-1], heights)
        kept.groups = self.groups
        return kept

    def _runs(self) -> Array:
        if not self._slides:
            return super()._runs()
        return union(super()._runs(), self._first[slide_starts(self._first, self._stop, 8)])

    @property
    def _suits_pooling(self) -> bool:
        return super()._suits_pooling and (len(self.free) <= _FEW_FREE or self._slides)

    def merging(self, columns: Array) -> Merge:
        size = len(columns)
        ranks = np.arange(size + 1).repeat(np.diff(columns + 1, prepend=0, append=self._size + 1))
        first, stop, groups = merged(ranks.take(self._first), ranks.take(self._stop), size)
        heights = None if self._heights is None else self._heights[columns]
        covering = np.flatnonzero(first < stop)
        operator = WindowOperator(first[covering], stop[covering], size, heights)
        return lambda values: (operator, groups.totals(values)[covering])

    @property
    def _cheap_runs(self) -> int:
        # Windows that do not slide merge into one row for each pair of runs.
        most = super()._cheap_runs
        return most if self._slides else min(most, int(np.sqrt(len(self._first)) / 2) + 100)

    def _contrasts(self, rows: Array) -> Array:
        ends = self._tally(self._first, rows)
        if not self._one_sided:
            ends += self._tally(self._stop, rows)
        if self._heights is None:
            return ends[1:]
        seen = self.rdot(rows)
        ends *= np.square(self._heights)
        return ends[1:] + np.maximum(seen[1:], seen[:-1]) * np.abs(np.diff(self._heights))

    def dot(self, weights: Array) -> Array:
        tails = np.empty((*weights.shape[:-1], self._size + 1))
        tails[..., -1] = 0.0
        np.cumsum(self._scale(weights)[..., ::-1], axis=-1, out=tails[..., -2::-1])
        fitted = tails.take(self._first, axis=-1)
        if not self._one_sided:
            fitted -= tails.take(self._stop, axis=-1)
        return fitted

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        jumps = self._tally(self._first, values)
        if not self._one_sided:
            jumps -= self._tally(self._stop, values)
        return self._scale(np.cumsum(jumps, out=jumps))

    @property
    def _is_cheap(self) -> bool:
        return self._size <= _SMALL or self._bandwidth <= _NARROW

    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        size, bandwidth = self._size, self._bandwidth
        if bandwidth > _WIDE and _SMALL < size <= _MAX_SLIDING and self._slides:
            return self._sparse_inverse(curvature), True
        if size <= _MAX_DENSE and bandwidth > max(size // 3, _NARROW):
            return dense_inverse(self._gram(curvature.rows), curvature.columns), True
        affordable = min(_MAX_BAND_ENTRIES / size, np.sqrt(_MAX_BAND_FLOPS / size))
        if bandwidth <= max(affordable, 1):
            return self._banded_inverse(curvature, bandwidth), True
        # Each of these two inverses is good where the other is poor: add them.
        mostly_short = np.median(self._lengths[self._lengths > 0]) <= affordable
        banded = self._banded_inverse(curvature, max(int(affordable), 1) if mostly_short else 1)
        return (lambda rhs: banded(rhs) + rhs / curvature.bound), False

    @cached_property
    def _lengths(self) -> Array:
        """Span of each chord; one that ends past the support only adds to the diagonal."""
        return (self._stop - self._first) * (self._stop < self._size)

    @cached_property
    def _bandwidth(self) -> int:
        return 1 if self._one_sided else int(self._lengths.max(initial=1))

    @cached_property
    def _slides(self) -> bool:
        """Whether both ends rise from row to row, so that a sparse factor has little fill."""
        return all(np.all(ends[1:] >= ends[:-1]) for ends in (self._first, self._stop))

    def _scale(self, vectors: Array) -> Array:
        return vectors if self._heights is None else vectors * self._heights

    def _unscale(self, vectors: Array) -> Array:
        return vectors if self._heights is None else vectors / self._heights

    def _tally(self, columns: Array, values: Array) -> Array:
        return np.bincount(columns, values, self._size + 1)[:-1].astype(float, copy=False)

    @cached_property
    def _cells(self) -> Array:
        return self._first * (self._size + 1) + self._stop

    def _gram(self, rows: Array) -> Array:
        """Return the upper triangle of ``Kᵀ diag(rows) K``, which is all that gets factored."""
        size = self._size
        table = np.bincount(self._cells, rows, (size + 1) ** 2).reshape(size + 1, -1)
        gram = np.empty((size, size))
        np.cumsum(table[:-1].cumsum(axis=0)[:, :0:-1], axis=1, out=gram[:, ::-1])
        return self._scale(self._scale(gram).T).T

    def _banded_inverse(self, curvature: Curvature, bandwidth: int) -> LinearMap:
        """Factor the Laplacian, keeping only the diagonal of chords longer than ``bandwidth``."""
        path, rows = self._unscale(self._unscale(curvature.columns)), curvature.rows
        if self._one_sided:
            band: Array = np.zeros((self._size, 2), order="F")
            diagonal = self._tally(self._first, rows)
        else:
            rows = rows * (self._first < self._stop)
            diagonal = self._tally(self._first, rows) + self._tally(self._stop, rows)
            cells = self._first * (bandwidth + 1) + self._lengths * (self._lengths <= bandwidth)
            entries = np.bincount(cells, -rows, (self._size + 1) * (bandwidth + 1))
            band = entries.reshape(-1, bandwidth + 1)[:-1]
        diagonal += path
        diagonal[1:] += path[:-1]
        band[:-1, 1] -= path[:-1]
        return self._from_tails(_factor_band(band, diagonal))

    def _sparse_inverse(self, curvature: Curvature) -> LinearMap:
        columns, chords = np.arange(self._size), self._first < self._stop
        ends = np.append(self._first[chords], columns), np.append(self._stop[chords], columns + 1)
        edges = np.append(curvature.rows[chords], self._unscale(self._unscale(curvature.columns)))
        graph = sparse.coo_array((edges, ends), shape=(self._size + 1,) * 2)
        # The tail sum past the last column is 0.
        matrix = laplacian(graph, symmetrized=True).tocsc()[:-1, :-1]
        return self._from_tails(sparse_inverse(matrix, 0.0, 1e-15))

    def _from_tails(self, solve: LinearMap) -> LinearMap:
        """Turn an inverse in tail sums into one in the weights."""

        def inverse(rhs: Array) -> Array:
            tails = solve(np.diff(self._unscale(rhs), prepend=0.0))
            tails[..., :-1] -= tails[..., 1:]
            return self._unscale(tails)

        return inverse


def _factor_band(band: Array, diagonal: Array) -> LinearMap:
    """Factor the symmetric matrix with ``band[k, j]`` at (k + j, k), adding a ridge if need be."""
    for ridge in np.logspace(-16, 2, 7):
        band[:, 0] = diagonal * (1 + ridge) + np.finfo(float).tiny
        if band.shape[1] == 2 and len(band) > 1:
            *factors, failed = lapack.dpttrf(band[:, 0], band[:-1, 1])
            solve = partial(lapack.dpttrs, *factors)
        else:
            factor, failed = lapack.dpbtrf(band.T, lower=True)
            solve = partial(lapack.dpbtrs, factor, lower=True)
        if not failed:
            break
    return lambda rhs: solve(rhs.T)[0].T
