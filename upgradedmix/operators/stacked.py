"""Joins the columns of the direct points to those of the free atoms, and chooses how to solve."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.convolved import ConvolvedOperator, JoinedOperator
from upgradedmix.operators.factor import dense_inverse
from upgradedmix.operators.grams import gram_of
from upgradedmix.operators.matrix import MatrixOperator

type Lines = MatrixOperator | ConvolvedOperator
"""A matrix whose lines can be chosen among, and factored."""

# Costs, in multiply-adds of a dense matrix product: of an entry in a pair of matrix-vector
# products, and of the interpreter in one iteration.
_VECTOR_COST, _STEP_OVERHEAD = 10, 1e6


class StackedOperator(Operator):
    """The many columns of the direct points, then the few of the free atoms."""

    def __init__(self, direct: Operator, size: int, free: Operator) -> None:
        self._direct, self._size, self._free = direct, size, free
        self.log_scale = direct.log_scale

    def dot(self, weights: Array) -> Array:
        direct, free = weights[..., : self._size], weights[..., self._size :]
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


class _Joined(StackedOperator):
    """Two large matrices, which are copied into one only to be factored."""

    _direct: MatrixOperator
    _free: MatrixOperator

    @cached_property
    def _whole(self) -> MatrixOperator:
        return self._direct.above(self._free)

    def rough(self) -> Operator:
        return self._whole.rough()

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        return self._whole.approximate_inverse(curvature)


class _FewRows(StackedOperator):
    """Dense lines on far fewer rows, among which the direct points' curvature is factored."""

    _direct: MatrixOperator
    _free: MatrixOperator

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        direct, free = self._direct.tiles[0].block, self._free.tiles[0].block
        variances, ridge = 1 / curvature.columns[: self._size], curvature.columns[self._size :]
        # Woodbury's identity, and the Schur complement of the free atoms.
        among_rows = dense_inverse(
            gram_of(direct.T, variances), 1 / np.abs(curvature.rows).clip(1e-200)
        )
        passed = among_rows(free)
        among_free = dense_inverse(passed @ free.T, ridge) if len(free) else np.copy

        def inverse(rhs: Array) -> Array:
            alone = rhs[..., : self._size] * variances
            pulls = among_rows(alone @ direct)
            masses = among_free(rhs[..., self._size :] - pulls @ free.T)
            pulls += masses @ passed
            return np.concatenate([alone - pulls @ direct.T * variances, masses], axis=-1)

        return inverse, False


def join(direct: Operator, size: int, free: Lines, stiffness: float) -> Operator:
    """Return the operator with the ``size`` columns of ``direct``, then those of ``free``.

    It is one matrix if factoring that beats conjugate gradients, whose steps grow with
    ``stiffness``: the number of indirect observations per direct one.
    """
    if not size:
        return free
    if isinstance(free, ConvolvedOperator):
        assert isinstance(direct, ConvolvedOperator)
        return JoinedOperator(direct, free, stiffness)
    if isinstance(direct, MatrixOperator):
        steps = min(3 + 3 * np.sqrt(stiffness), 100)
        step_cost = _VECTOR_COST * direct.entries + _STEP_OVERHEAD * (1 + len(direct.tiles) / 8)
        if direct.factor_cost <= steps * step_cost or size <= free.size:
            is_large = direct.entries + free.entries > _STEP_OVERHEAD / 2
            return _Joined(direct, size, free) if is_large else direct.above(free)
        if direct.is_dense and len(direct.log_scale) ** 2 * size <= steps * step_cost:
            return _FewRows(direct, size, free)
    return StackedOperator(direct, size, free)
