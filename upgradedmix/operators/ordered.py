"""Operators on a sorted support, whose neighbouring columns are nearly equal."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator

_GROUPS = 400


def graded_starts(size: int, groups: int) -> Array:
    """Cut ``size`` sorted points into about ``groups`` runs, down to single points at the ends."""
    longest = max(size // groups, 1)
    ramp = np.cumsum(np.ceil(1.08 ** np.arange(np.log(longest) / np.log(1.08)) - 0.5)).astype(int)
    ramp = ramp[ramp < size // 2]
    end = ramp[-1] if len(ramp) else 0
    return np.unique(np.concatenate([[0], ramp, np.arange(end, size - end, longest), size - ramp]))


def middles_of(starts: Array, size: int) -> Array:
    """Return the middle index of each run, where the last run ends at ``size``."""
    return starts + np.diff(starts, append=size) // 2


class OrderedOperator(Operator):
    free: Array = np.empty(0, dtype=int)
    """The columns whose curvature has no diagonal part to speak of."""

    _size: int

    @abstractmethod
    def keeping(self, columns: Array) -> "OrderedOperator":
        """Return the operator of the same rows on the marked ``columns``."""

    @abstractmethod
    def _pooled(self, middles: Array) -> tuple["OrderedOperator", Array]:
        """Return the operator on the columns ``middles``, with one row for each run of like rows.

        Also returns where those runs begin.
        """

    def _runs(self) -> Array:
        """Return where each run of nearly equal columns begins."""
        return graded_starts(self._size, min(_GROUPS, self._size // 16))

    @property
    @abstractmethod
    def _is_cheap(self) -> bool:
        """Whether `_direct_inverse` is exact and quick."""

    @property
    def _suits_pooling(self) -> bool:
        """Whether the pooled operator, which keeps every free column, is quick to invert."""
        return len(self.free) <= self._size // 10

    @abstractmethod
    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]: ...

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if self._is_cheap or not self._suits_pooling:
            return self._direct_inverse(curvature)
        return self._two_level_inverse(curvature), False

    @cached_property
    def _coarse(self) -> tuple[Array, "OrderedOperator", Array]:
        starts = np.unique(np.concatenate([self._runs(), self.free, self.free + 1]))
        starts = starts[starts < self._size]
        return starts, *self._pooled(middles_of(starts, self._size))

    def _two_level_inverse(self, curvature: Curvature) -> LinearMap:
        """Invert exactly between runs of columns, and by the diagonal part within each run."""
        starts, coarse, row_starts = self._coarse
        sizes = np.diff(starts, append=self._size)
        variances = 1 / np.maximum(curvature.columns, 1e-14 * curvature.bound)
        totals = np.add.reduceat(variances, starts)
        rows = np.add.reduceat(curvature.rows, row_starts)
        between, _ = coarse._direct_inverse(Curvature(rows, 1 / totals, curvature.bound[starts]))
        alone = starts[sizes == 1]

        def inverse(rhs: Array) -> Array:
            solution = rhs * variances
            means = np.add.reduceat(solution, starts, axis=-1) / totals
            masses = between(means)
            levels = (masses / totals - means).repeat(sizes, axis=-1)
            levels *= variances
            solution += levels
            # A free column's huge variance would cancel away its digits.
            solution[..., alone] = masses[..., sizes == 1]
            return solution

        return inverse
