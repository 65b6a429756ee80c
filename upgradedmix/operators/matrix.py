"""Operators that hold the likelihood matrix, or recompute it block by block."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator

Matrix = Any
"""A dense or sparse array with one line per support point and one column per row of data."""

# Costs, in multiply-adds of a dense matrix product: of an entry in a pair of matrix-vector
# products, of an operation on sparse matrices, of moving an entry into a dense tile, and of the
# interpreter in one iteration.
_VECTOR_COST, _SPARSE_COST, _TILE_COST, _STEP_OVERHEAD = 10, 60, 200, 1e6

_BEYOND_CACHE = 2e7
_TILE_ROWS = 512

SPARSE_SHARE = 0.15
"""Share of its entries above which a matrix is quicker dense."""


class MatrixOperator(Operator):
    def __init__(self, matrix: Matrix, log_scale: Array | float = 0.0) -> None:
        self.matrix = matrix
        self.log_scale = log_scale

    def dot(self, weights: Array) -> Array:
        return weights @ self.matrix

    def rdot(self, values: Array) -> Array:
        return values @ self.matrix.T

    def rough(self) -> Operator:
        is_large = isinstance(self.matrix, np.ndarray) and self.matrix.size > _BEYOND_CACHE
        return self._single_precision if is_large else self

    @cached_property
    def _single_precision(self) -> Operator:
        return SinglePrecision(self.matrix)

    @cached_property
    def factor_cost(self) -> float:
        points, rows = self.matrix.shape
        if sparse.issparse(self.matrix):
            return min(self._sparse_costs)
        return points**2 * (rows + points / 3) / 2

    @cached_property
    def _sparse_costs(self) -> tuple[float, float]:
        """The cost of factoring in dense tiles, and with sparse products."""
        products = np.square(self.matrix.count_nonzero(axis=0), dtype=float).sum()
        tiled = 2 * products + _TILE_COST * self.matrix.nnz + self.matrix.shape[0] ** 3 / 6
        return tiled, _SPARSE_COST * products

    @property
    def step_cost(self) -> float:
        unit = _SPARSE_COST if sparse.issparse(self.matrix) else _VECTOR_COST
        return unit * self.matrix.size + _STEP_OVERHEAD

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if not len(curvature.columns):
            return np.copy, True
        tiled = sparse.issparse(self.matrix) and np.less(*self._sparse_costs)
        gram = (_tiled_gram if tiled else gram_of)(self.matrix, curvature.rows)
        invert = sparse_inverse if sparse.issparse(gram) else dense_inverse
        return invert(gram, curvature.columns), True


def gram_of(matrix: Matrix, rows: Array) -> Matrix:
    """Return ``matrix diag(rows) matrixᵀ``."""
    if rows.min() < 0:
        return (matrix * rows) @ matrix.T
    # NumPy halves the work of a product with its own transpose.
    root = matrix * np.sqrt(rows)
    return root @ root.T


def _tiled_gram(matrix: Matrix, rows: Array) -> Array:
    """Neighbouring rows reach nearly the same points, so a run of them is a small dense block."""
    by_row, gram = sparse.csc_array(matrix), np.zeros((matrix.shape[0],) * 2)
    for start in range(0, len(rows), _TILE_ROWS):
        tile = by_row[:, start : start + _TILE_ROWS]
        reached = np.bincount(tile.indices, minlength=len(gram)) > 0
        entries = tile.data, (np.cumsum(reached) - 1)[tile.indices], tile.indptr
        block = sparse.csc_array(entries, (reached.sum(), tile.shape[1])).toarray()
        gram[np.ix_(reached, reached)] += gram_of(block, rows[start : start + _TILE_ROWS])
    return gram


class SinglePrecision(Operator):
    """Halves the memory traffic, which is all that a large matrix-vector product costs."""

    def __init__(self, matrix: Array) -> None:
        # The shift lifts the smallest entries clear of the denormal range, which is slow.
        self._matrix = np.add(
            matrix, 1e-20, out=np.empty(matrix.shape, np.float32), casting="same_kind"
        )

    def dot(self, weights: Array) -> Array:
        return _in_single_precision(weights, self._matrix)

    def rdot(self, values: Array) -> Array:
        return _in_single_precision(values, self._matrix.T)


def _in_single_precision(vectors: Array, matrix: Array) -> Array:
    unit = np.abs(vectors).max(axis=-1, keepdims=True) * 1e-15 + np.finfo(float).tiny
    return ((vectors / unit).astype(np.float32) @ matrix) * unit


class BlockedOperator(Operator):
    """A matrix too large to hold: ``block(rows)`` recomputes a slice of it."""

    def __init__(
        self, block: Callable[[slice], Array], slices: list[slice], log_scale: Array
    ) -> None:
        self._block = block
        self._slices = slices
        self.log_scale = log_scale

    def dot(self, weights: Array) -> Array:
        return np.concatenate([weights @ self._block(rows) for rows in self._slices], axis=-1)

    def rdot(self, values: Array) -> Array:
        return np.asarray(sum(values[..., rows] @ self._block(rows).T for rows in self._slices))


class StackedOperator(Operator):
    """The many columns of the direct points, then the few of the free atoms."""

    def __init__(self, direct: Operator, size: int, free: MatrixOperator) -> None:
        self._direct, self._size, self._free = direct, size, free
        self.log_scale = direct.log_scale

    def dot(self, weights: Array) -> Array:
        direct, free = np.split(weights, [self._size], axis=-1)
        return self._direct.dot(direct) + self._free.dot(free)

    def rdot(self, values: Array) -> Array:
        return np.concatenate([self._direct.rdot(values), self._free.rdot(values)], axis=-1)

    def rough(self) -> Operator:
        return StackedOperator(self._direct.rough(), self._size, self._free)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        # Scaled by its diagonal part the direct block's spectrum clusters at 1. Free atoms have
        # no such part, so their block is factored.
        size = self._size
        tail = Curvature(curvature.rows, curvature.columns[size:], curvature.bound[size:])
        invert_free, _ = self._free.approximate_inverse(tail)

        def inverse(rhs: Array) -> Array:
            direct = rhs[..., :size] / curvature.columns[:size]
            return np.concatenate([direct, invert_free(rhs[..., size:])], axis=-1)

        return inverse, False


def stack_lines(matrices: list[Matrix]) -> Matrix:
    """Return the lines of all ``matrices``, sparse unless too many entries are stored."""
    lines, rows = sum(matrix.shape[0] for matrix in matrices), matrices[0].shape[1]
    if sum(matrix.size for matrix in matrices) < SPARSE_SHARE * lines * rows:
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.concatenate([m.toarray() if sparse.issparse(m) else m for m in matrices])


def join(direct: Operator, size: int, free: Matrix, stiffness: float) -> Operator:
    """Return the operator with the ``size`` columns of ``direct``, then those of ``free``.

    It is one matrix if factoring that beats conjugate gradients, whose steps grow with
    ``stiffness``: the number of indirect observations per direct one.
    """
    if isinstance(direct, MatrixOperator):
        steps = min(3 + 3 * np.sqrt(stiffness), 100)
        if direct.factor_cost <= steps * direct.step_cost or size <= free.shape[0]:
            return MatrixOperator(stack_lines([direct.matrix, free]), direct.log_scale)
    return StackedOperator(direct, size, MatrixOperator(free))


def dense_inverse(gram: Array, diagonal: Array) -> LinearMap:
    """Factor ``gram + diag(diagonal)``, with the least ridge that rounding demands."""
    diagonal = np.abs(gram.diagonal()) + diagonal + np.finfo(float).tiny
    for ridge in np.logspace(-15, 3, 10):
        np.fill_diagonal(gram, diagonal * (1 + ridge))
        factor, failed = lapack.dpotrf(gram.T, lower=True, clean=False)
        if not failed:
            break
    return lambda rhs: lapack.dpotrs(factor, rhs.T, lower=True)[0].T


def sparse_inverse(gram: Matrix, diagonal: Array | float, ridge: float = 1e-13) -> LinearMap:
    """Factor ``gram + diag(diagonal)``, with the diagonal of ``gram`` raised by a ``ridge``."""
    diagonal = diagonal + ridge * np.abs(gram.diagonal()) + np.finfo(float).tiny
    matrix = sparse.csc_array(gram + sparse.diags_array(diagonal))
    factor = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    return lambda rhs: factor.solve(rhs.T).T
