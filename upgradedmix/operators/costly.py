"""A matrix whose exact products cost far more than those of a rough version."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import LinearMap, Operator


class CostlyOperator(Operator):
    """Remembers its last products, which recur whenever only the free atoms have changed."""

    def __init__(self, exact: Operator, roughly: Callable[[], Operator]) -> None:
        self._roughly, self.log_scale = roughly, exact.log_scale
        self._dot, self._rdot = _Remembered(exact.dot), _Remembered(exact.rdot)

    def dot(self, weights: Array) -> Array:
        return self._dot(weights)

    def rdot(self, values: Array) -> Array:
        return self._rdot(values)

    def rough(self) -> Operator:
        return self._rough

    @cached_property
    def _rough(self) -> Operator:
        return self._roughly()


class _Remembered:
    def __init__(self, product: LinearMap) -> None:
        self._product, self._last = product, (np.empty(0), np.empty(0))

    def __call__(self, vector: Array) -> Array:
        known, result = self._last
        # A change of scale, as in making weights sum to 1, needs no new product either.
        scale = (
            vector.flat[0] / (known.flat[0] or np.nan) if known.shape == vector.shape else np.nan
        )
        if np.isfinite(scale) and np.all(np.abs(scale * known - vector) <= 1e-14 * np.abs(vector)):
            return scale * result
        self._last = _, result = vector.copy(), self._product(vector)
        return result.copy()
