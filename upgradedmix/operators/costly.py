"""A matrix whose exact products cost far more than those of a rough version."""

from collections.abc import Callable
from functools import cached_property

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.remembered import Remembered


class CostlyOperator(Operator):
    """Remembers its last products, which recur whenever only the free atoms have changed."""

    def __init__(self, exact: Operator, roughly: Callable[[], Operator]) -> None:
        self._exact, self._roughly, self.log_scale = exact, roughly, exact.log_scale
        self._dot, self._rdot = Remembered(), Remembered()

    def dot(self, weights: Array) -> Array:
        return self._dot(self._exact.dot, weights)

    def rdot(self, values: Array) -> Array:
        return self._rdot(self._exact.rdot, values)

    def rough(self) -> Operator:
        return self._rough

    @cached_property
    def _rough(self) -> Operator:
        return self._roughly()
