"""The operator that holds the likelihood matrix."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.buffers import empty_blocks
from upgradedmix.operators.factor import (
    DEPENDENT,
    Block,
    Gram,
    dense_inverse,
    frontal_inverse,
    thinned,
)
from upgradedmix.operators.grams import gram_of
from upgradedmix.operators.tiled import Tile, TiledOperator

_BEYOND_CACHE = 2e7
# Multiply-adds per entry from which a thinner factor pays for some conjugate gradients.
_THINNED_FROM = 200
# Multiply-adds that an exact factor may always take.
_AFFORDABLE = 5e8
_MANY_LINES, _RUN = 1500, 128
_MAX_PIVOTED = 2000
# Tiles that hold this share of the entries are quicker to factor as one.
_FULL = 0.4

SINGLE_FLOOR = 1e-18
"""Least entry in single precision: it keeps products clear of denormal numbers, which are slow."""


class MatrixOperator(TiledOperator):
    """Holds its ``tiles``, which divide the rows among them. A single tile has every line."""

    def __init__(self, tiles: list[Tile], size: int, log_scale: Array) -> None:
        self._filled = [tile for tile in tiles if tile.block.size]
        super().__init__(self._filled.__iter__, size, log_scale)
        self.tiles, self.is_dense = tiles, len(tiles) == 1

    def dot(self, weights: Array) -> Array:
        return weights @ self.tiles[0].block if self.is_dense else super().dot(weights)

    def rdot(self, values: Array) -> Array:
        return values @ self.tiles[0].block.T if self.is_dense else super().rdot(values)

    def rough(self) -> Operator:
        return self.single_precision if self.entries > _BEYOND_CACHE else self

    @cached_property
    def single_precision(self) -> Operator:
        def single(block: Array) -> Array:
            out = np.empty(block.shape, np.float32)
            return np.add(block, SINGLE_FLOOR, out=out, casting="same_kind")

        tiles = [Tile(lines, rows, single(block)) for lines, rows, block in self.tiles]
        return SinglePrecision(MatrixOperator(tiles, self.size, self.log_scale))

    @cached_property
    def entries(self) -> int:
        return sum(tile.block.size for tile in self.tiles)

    @cached_property
    def factor_cost(self) -> float:
        """Multiply-adds in forming and factoring the curvature."""
        shapes = [tile.block.shape for tile in self._filled]
        return sum(lines**2 * (rows + lines / 3) / 2 for lines, rows in shapes)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if not len(curvature.columns):
            return np.copy, True
        if self.is_dense:
            return self._dense_inverse(curvature)
        blocks = [(lines, block, curvature.rows[rows]) for lines, rows, block in self._filled]
        # With more lines than rows the curvature is nearly singular, and a thinned one no guide.
        is_singular = self.size > len(self.log_scale)
        if self.factor_cost < max(_THINNED_FROM * self.entries, is_singular * _AFFORDABLE):
            grams = [(each[0], curvature.kept.of(k, *each[1:])) for k, each in enumerate(blocks)]
            return frontal_inverse(grams, curvature.columns), True
        return frontal_inverse(_grams(thinned(blocks, curvature.columns)), curvature.columns), False

    def _dense_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        lines, rows, block = self.tiles[0]
        weights = curvature.rows[rows]
        if self.size > _MANY_LINES:
            # So many atoms stand far apart, and each has its curvature in a few runs of rows.
            runs = [slice(start, start + _RUN) for start in range(0, len(rows), _RUN)]
            blocks = [(lines, block[:, run], weights[run]) for run in runs]
            blocks = thinned(blocks, curvature.columns)
            if max(len(each[0]) for each in blocks) < self.size / 3:
                return frontal_inverse(_grams(blocks), curvature.columns), False
        gram = curvature.kept.of(0, block, weights)
        return dense_inverse(gram.copy(), curvature.columns), True

    def gram(self, weights: Array) -> Array:
        """Return ``Kᵀ diag(weights) K`` as a dense array."""
        if self.is_dense:
            return gram_of(self.tiles[0].block, weights)
        gram = np.zeros((self.size, self.size))
        for lines, rows, block in self._filled:
            gram[np.ix_(lines, lines)] += gram_of(block, weights[rows])
        return gram

    def independent(self, rows: Array) -> Array:
        """Mark lines that span all of them, under this curvature of the ``rows``."""
        marked = np.ones(self.size, dtype=bool)
        if 1 < self.size <= _MAX_PIVOTED:
            gram = self.gram(np.abs(rows))
            lengths = np.sqrt(gram.diagonal())
            _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=DEPENDENT)
            marked[order[rank:] - 1] = False
        return marked

    def keeping(self, marked: Array) -> MatrixOperator:
        """Return the matrix of the ``marked`` lines."""
        ranks = np.cumsum(marked) - 1
        tiles = [
            Tile(ranks[lines[marked[lines]]], rows, block[marked[lines]])
            for lines, rows, block in self.tiles
        ]
        return MatrixOperator(tiles, int(marked.sum()), self.log_scale)

    def on_rows(self, marked: Array) -> MatrixOperator:
        """Return the entries of the ``marked`` rows, which serve only to factor a curvature."""
        if marked.all():
            return self
        tiles = [
            Tile(lines, rows[marked[rows]], block.compress(marked[rows], axis=1))
            for lines, rows, block in self.tiles
        ]
        return MatrixOperator(tiles, self.size, self.log_scale)

    def compacted(self) -> MatrixOperator:
        """Return one tile in single precision, if that is quicker to factor."""
        rows = np.concatenate([tile.rows for tile in self.tiles])
        if self.is_dense or self.entries < _FULL * self.size * len(rows):
            return self
        whole, stop = np.zeros((self.size, len(rows)), np.float32), 0
        for lines, own, block in self.tiles:
            whole[lines, stop : (stop := stop + len(own))] = block + SINGLE_FLOOR
        return MatrixOperator([Tile(np.arange(self.size), rows, whole)], self.size, self.log_scale)

    def pooled(self, labels: Array, shares: Array) -> MatrixOperator:
        """Return a line for each label: the sum of those that bear it, times their ``shares``."""
        tiles = []
        for lines, rows, block in self.tiles:
            found, places = np.unique(labels[lines], return_inverse=True)
            entries = shares[lines], (places, np.arange(len(lines)))
            tiles.append(
                Tile(found, rows, sparse.csr_array(entries, (len(found), len(lines))) @ block)
            )
        return MatrixOperator(tiles, labels.max() + 1, self.log_scale)

    def with_line(self, values: Array) -> MatrixOperator:
        """Return these lines, then one with these ``values``."""
        tiles = [Tile(np.zeros(1, int), rows, values[None, rows]) for _, rows, _ in self.tiles]
        return self.above(MatrixOperator(tiles, 1, self.log_scale))

    def above(self, other: MatrixOperator) -> MatrixOperator:
        """Return these lines, then those of another matrix that divides the rows alike."""
        size, pairs = self.size, list(zip(self.tiles, other.tiles, strict=True))
        shapes = [(len(upper.lines) + len(lower.lines), len(upper.rows)) for upper, lower in pairs]
        tiles = [
            Tile(
                np.concatenate([upper.lines, lower.lines + size]),
                upper.rows,
                np.concatenate([upper.block, lower.block], out=block),
            )
            for (upper, lower), block in zip(pairs, empty_blocks(shapes), strict=True)
        ]
        return MatrixOperator(tiles, size + other.size, self.log_scale)


def _grams(blocks: list[Block]) -> list[Gram]:
    return [(lines, gram_of(entries, rows)) for lines, entries, rows in blocks]


class SinglePrecision(Operator):
    """Halves the memory traffic, which is all that a large matrix-vector product costs."""

    def __init__(self, matrix: MatrixOperator) -> None:
        self._matrix = matrix

    def dot(self, weights: Array) -> Array:
        return _in_single_precision(self._matrix.dot, weights)

    def rdot(self, values: Array) -> Array:
        return _in_single_precision(self._matrix.rdot, values)


def _in_single_precision(product: LinearMap, vectors: Array) -> Array:
    unit = np.abs(vectors).max(axis=-1, keepdims=True) * 1e-15 + np.finfo(float).tiny
    return product((vectors / unit).astype(np.float32)) * unit
