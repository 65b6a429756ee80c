"""Operators on a sorted support, whose neighbouring columns are nearly equal."""

from abc import abstractmethod

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator

_GROUPS = 400
_FEW_FREE = 300


def graded_starts(size: int, groups: int) -> Array:
    """Cut ``size`` sorted points into about ``groups`` runs, down to single points at the ends."""
    longest = max(size // groups, 1)
    ramp = np.cumsum(np.ceil(1.08 ** np.arange(np.log(longest) / np.log(1.08)) - 0.5)).astype(int)
    ramp = ramp[ramp < size // 2]
    end = ramp[-1] if len(ramp) else 0
    return np.unique(np.concatenate([[0], ramp, np.arange(end, size - end, longest), size - ramp]))


class OrderedOperator(Operator):
    free: Array = np.empty(0, dtype=int)
    """The columns whose curvature has no diagonal part to speak of."""

    _size: int
    _coarse: "tuple[Array, OrderedOperator] | None" = None

    @abstractmethod
    def keeping(self, columns: Array) -> "OrderedOperator":
        """Return the operator of the same rows on the marked ``columns``."""

    @abstractmethod
    def _pooled(self, starts: Array) -> "OrderedOperator":
        """Return the operator of the same rows, with one column for each run from ``starts``."""

    @property
    @abstractmethod
    def _is_cheap(self) -> bool:
        """Whether `_direct_inverse` is exact and quick."""

    @abstractmethod
    def _direct_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]: ...

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if self._is_cheap or len(self.free) > min(_FEW_FREE, self._size // 10):
            return self._direct_inverse(curvature)
        return self._two_level_inverse(curvature), False

    def _two_level_inverse(self, curvature: Curvature) -> LinearMap:
        """Invert exactly between runs of columns, and by the diagonal part within each run."""
        if self._coarse is None:
            starts = np.unique(
                np.concatenate(
                    [
                        graded_starts(self._size, min(_GROUPS, self._size // 16)),
                        self.free,
                        self.free + 1,
                    ]
                )
            )
            starts = starts[starts < self._size]
            self._coarse = starts, self._pooled(starts)
        starts, coarse = self._coarse
        sizes = np.diff(starts, append=self._size)
        variances = 1 / np.maximum(curvature.columns, 1e-14 * curvature.bound)
        totals = np.add.reduceat(variances, starts)
        between, _ = coarse._direct_inverse(
            Curvature(curvature.rows, 1 / totals, curvature.bound[starts])
        )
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
