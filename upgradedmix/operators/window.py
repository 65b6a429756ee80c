"""The operator of kernels whose rows each cover one run of the sorted support."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from upgradedmix._blocks import blocks
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap
from upgradedmix.operators.factor import TINY, dense_inverse, sparse_inverse
from upgradedmix.operators.merging import Labels, Runs, merged, merged_sliding
from upgradedmix.operators.ordered import Merge, OrderedOperator
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.runs import Bins, rising, union

_MAX_BAND_ENTRIES = 2e7
_MAX_BAND_FLOPS = 1e9
_MAX_DENSE = 2000
_MAX_SLIDING = 30_000
_SMALL, _NARROW, _WIDE = 300, 48, 120
_RIDGES = np.logspace(-16, 2, 7)


def slide_starts(low: Array, high: Array, parts: int) -> Array:
    """Cut sorted windows into runs, over each of which they slide by one of so many ``parts``."""
    stride = max(len(low) // 100_000, 1)
    with np.errstate(all="ignore"):
        lengths: Array = high[:-stride:stride] - low[:-stride:stride]
        slid: Array = np.diff(low[::stride]) / lengths
    slid = np.fmin(slid, 1)
    starts = stride * run_starts(np.floor(parts * np.cumsum(np.append(0, slid))))
    # Where a stride is too long, every window starts a run.
    sparse_at = stride * np.flatnonzero(parts * slid > 1)
    return union(starts, sparse_at[:, None] + np.arange(stride))


def often_short(first: Array, stop: Array, size: int) -> bool:
    """Whether a tenth of these windows each hold under 5% of the ``size`` points."""
    stride = len(first) // 1000 + 1
    return bool(np.mean(20 * (stop[::stride] - first[::stride]) < size) > 0.1)


class WindowOperator(OrderedOperator):
    """``K[i, k] = heights[k]`` for ``first[i] <= k < stop[i]``, and 0 elsewhere.

    In tail sums of the weights each row is a difference of two terms, so the information is a
    graph Laplacian: a path along the support, plus one chord per row.
    """

    groups: Runs | Labels | None = None
    """Where equal rows of data were made one: those that each row stands for."""

    def __init__(self, first: Array, stop: Array, size: int, heights: Array | None) -> None:
        self._first, self._stop, self._size, self._heights = first, stop, size, heights
        self._by_first, self._by_stop = Bins(first, size), Bins(stop, size)
        self._one_sided = stop.min(initial=size) == size

    def keeping(self, columns: Array) -> WindowOperator:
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
        # Unless they slide, short windows would fall inside the runs.
        if self._is_scattered:
            return False
        # Free atoms abound where the rows can tell neighbouring columns apart.
        return len(self.free) <= (self._size // 200 if self._size > _MAX_DENSE else 0)

    def merging(self, columns: Array) -> Merge:
        size = len(columns)
        groups: Runs | Labels
        if self._slides:
            first, stop, groups = merged_sliding(self._first, self._stop, columns, closed=False)
        else:
            sizes = np.diff(columns + 1, prepend=0, append=self._size + 1)
            ranks = np.arange(size + 1).repeat(sizes)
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
        ends = self._at_ends(rows)
        if self._heights is None:
            return ends[1:]
        # A change of height shows in every row that covers it.
        seen, heights, contrasts = self.rdot(rows), self._heights, ends[1:]
        for part in blocks(len(contrasts)):
            before, after = heights[:-1][part], heights[1:][part]
            contrasts[part] *= np.square(after)
            contrasts[part] += np.abs(after - before) * np.maximum(seen[:-1][part], seen[1:][part])
        return contrasts

    def dot(self, weights: Array) -> Array:
        with self._sums_for(weights) as tails:
            tails[..., -1] = 0.0
            if self._heights is not None:
                weights = np.multiply(weights, self._heights, out=tails[..., :-1])
            np.cumsum(weights[..., ::-1], axis=-1, out=tails[..., -2::-1])
            fitted = tails.take(self._first, axis=-1)
            for rows in () if self._one_sided else blocks(len(self._stop)):
                fitted[..., rows] -= tails.take(self._stop[rows], axis=-1)
        return fitted

    def rdot(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.rdot(vector) for vector in values])
        jumps = self._at_ends(values, np.subtract)
        totals = np.cumsum(jumps, out=jumps)
        return totals if self._heights is None else np.multiply(totals, self._heights, out=totals)

    def gram_map(self, rows: Array) -> LinearMap:
        size = self._size
        if self._one_sided or (lines := self._by_first.lines) is None:
            return super().gram_map(rows)
        # As a sparse Laplacian, one pass over the chords serves a whole stack, in cache.
        chords = sparse.csr_array((rows, self._stop, lines), shape=(size + 1, size + 1))
        degrees, heights = self._at_ends(rows), 1.0 if self._heights is None else self._heights

        def product(vectors: Array) -> Array:
            tails = np.zeros((size + 1, *vectors.shape[:-1]))
            np.cumsum((vectors * heights).T[::-1], axis=0, out=tails[-2::-1])
            jumps = degrees * tails[:-1].T - (chords @ tails + chords.T @ tails)[:-1].T
            return np.cumsum(jumps, axis=-1) * heights

        return product

    @property
    def _is_cheap(self) -> bool:
        return self._size <= _SMALL or self._bandwidth <= _NARROW

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if self._is_cheap or self._suits_pooling or not curvature.columns[self.free].any():
            return super().approximate_inverse(curvature)
        # Only a Newton step curves the free atoms, and its few digits do not repay a factor.
        return self._additive_inverse(curvature), False

    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        size, bandwidth = self._size, self._bandwidth
        if bandwidth > _WIDE and _SMALL < size <= _MAX_SLIDING and self._slides:
            return self._sparse_inverse(curvature), True
        if size <= _MAX_DENSE and bandwidth > max(size // 3, _NARROW):
            return self._dense_inverse(curvature), True
        if bandwidth <= max(min(_MAX_BAND_ENTRIES / size, np.sqrt(_MAX_BAND_FLOPS / size)), 1):
            return self._banded_inverse(curvature), True
        return self._additive_inverse(curvature), False

    @cached_property
    def _lengths(self) -> Array:
        """Span of each chord; one that ends past the support only adds to the diagonal."""
        return (self._stop - self._first) * (self._stop < self._size)

    @cached_property
    def _adjacent(self) -> Array:
        """The rows whose chord runs beside an edge of the path."""
        return np.flatnonzero(self._lengths == 1)

    @cached_property
    def _has_empty_rows(self) -> bool:
        return not self._one_sided and bool(np.any(self._first == self._stop))

    @cached_property
    def _bandwidth(self) -> int:
        return 1 if self._one_sided else int(self._lengths.max(initial=1))

    @cached_property
    def _slides(self) -> bool:
        """Whether both ends rise from row to row, so that a sparse factor has little fill."""
        return rising(self._first) and rising(self._stop)

    @cached_property
    def _is_scattered(self) -> bool:
        return not self._slides and often_short(self._first, self._stop, self._size)

    def _unscale(self, vectors: Array) -> Array:
        return vectors if self._heights is None else vectors / self._heights

    def _at_ends(self, values: Array, closing: np.ufunc = np.add) -> Array:
        """Total the rows that begin at each column, and by ``closing`` those that stop there."""
        totals = self._by_first.totals(values)
        return (totals if self._one_sided else self._by_stop.add(totals, values, closing))[:-1]

    def _laplacian(self, curvature: Curvature) -> tuple[Array, Array, Array]:
        """Return the diagonal in tail sums, and the edges of the path and of the chords."""
        path, rows = self._unscale(self._unscale(curvature.columns)), curvature.rows
        if self._has_empty_rows:
            rows = rows * (self._first < self._stop)
        return self.tail_diagonal(rows, path), path[:-1], rows

    def tail_diagonal(self, chords: Array, path: Array) -> Array:
        """Return the diagonal of the Laplacian with these edges: one per row and per column."""
        diagonal = self._at_ends(chords) + path
        diagonal[1:] += path[:-1]
        return diagonal

    def _band(self, curvature: Curvature, bandwidth: int) -> tuple[Array, Array]:
        """Return the entries (k + j, k) at ``[k, j]`` for 0 < j <= bandwidth, and the diagonal."""
        diagonal, path, rows = self._laplacian(curvature)
        if self._one_sided:
            band: Array = np.zeros((self._size, bandwidth + 1), order="F")
        else:
            cells = self._first * (bandwidth + 1) + self._lengths
            entries = np.bincount(cells, -rows, (self._size + 1) * (bandwidth + 1))
            band = entries.reshape(-1, bandwidth + 1)[:-1]
        band[:-1, 1] -= path
        return band, diagonal

    def _dense_inverse(self, curvature: Curvature) -> LinearMap:
        band, diagonal = self._band(curvature, self._size)
        band[:, 0] = 0.0
        # With one entry more in each line, the band is laid out as the matrix is.
        upper = band.ravel()[: self._size**2].reshape(self._size, -1)
        return self._from_tails(dense_inverse(upper, diagonal))

    def _banded_inverse(self, curvature: Curvature) -> LinearMap:
        return self._from_tails(_factor_band(*self._band(curvature, self._bandwidth)))

    def _additive_inverse(self, curvature: Curvature) -> LinearMap:
        """Add two rough inverses, of which each is good where the other is poor.

        Keeping only the diagonal of the longer chords suits moves of mass within a window, and the
        curvature of the complete data suits moves between windows.
        """
        (diagonal, path, rows), short = self._laplacian(curvature), self._adjacent
        band = np.zeros((self._size, 2), order="F")
        band[:-1, 1] = -path
        np.subtract.at(band[:, 1], self._first[short], rows[short])
        local = self._from_tails(_factor_band(band, diagonal))
        return lambda rhs: local(rhs) + rhs / curvature.bound

    def _sparse_inverse(self, curvature: Curvature) -> LinearMap:
        (diagonal, path, rows), chords = self._laplacian(curvature), self._lengths > 0
        columns, shape = np.arange(self._size - 1), (self._size, self._size)
        ends = np.append(self._first[chords], columns), np.append(self._stop[chords], columns + 1)
        upper = sparse.csc_array((-np.append(rows[chords], path), ends), shape=shape)
        return self._from_tails(sparse_inverse(upper, diagonal * (1 + 1e-15)))

    def _from_tails(self, solve: LinearMap) -> LinearMap:
        """Turn an inverse in tail sums into one in the weights."""

        def inverse(rhs: Array) -> Array:
            levels = self._unscale(rhs)
            steps = levels.copy()
            steps[..., 1:] -= levels[..., :-1]
            tails = solve(steps)
            tails[..., :-1] -= tails[..., 1:]
            return self._unscale(tails)

        return inverse


def _factor_band(band: Array, diagonal: Array) -> LinearMap:
    """Factor the symmetric matrix with ``band[k, j]`` at (k + j, k), adding a ridge if need be."""
    for ridge in _RIDGES:
        band[:, 0] = diagonal * (1 + ridge) + TINY
        if band.shape[1] == 2 and len(band) > 1:
            *factors, failed = lapack.dpttrf(band[:, 0], band[:-1, 1])
            solve = partial(lapack.dpttrs, *factors)
        else:
            factor, failed = lapack.dpbtrf(band.T, lower=True)
            solve = partial(lapack.dpbtrs, factor, lower=True)
        if not failed:
            break
    return lambda rhs: solve(rhs.T)[0].T
