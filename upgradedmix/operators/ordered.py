"""Operators on a sorted support, whose neighbouring columns are nearly equal."""

from abc import abstractmethod

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator

_GROUPS = 400
_FEW_LOOSE_COLUMNS = 300


def graded_starts(size: int, groups: int) -> Array:
    """Cut ``size`` sorted points into about ``groups`` runs, down to single points at the ends."""
    longest = max(size // groups, 1)
    ramp = np.cumsum(np.ceil(1.08 ** np.arange(np.log(longest) / np.log(1.08)) - 0.5)).astype(int)
    ramp = ramp[ramp < size // 2]
    end = ramp[-1] if len(ramp) else 0
    return np.unique(np.concatenate([[0], ramp, np.arange(end, size - end, longest), size - ramp]))


class OrderedOperator(Operator):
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
        two_level = None if self._is_cheap else self._two_level_inverse(curvature)
        return self._direct_inverse(curvature) if two_level is None else (two_level, False)

    def _two_level_inverse(self, curvature: Curvature) -> LinearMap | None:
        """Invert exactly between runs of columns, and by the diagonal part within each run.

        That needs the diagonal part to carry nearly all columns; if it does not, return None.
        """
        if self._coarse is None:
            shares = curvature.columns / curvature.bound
            loose = np.flatnonzero(
                shares < 0.1 * np.median(shares[:: self._size // 1000 + 1]) + 1e-4
            )
            if len(loose) > min(_FEW_LOOSE_COLUMNS, self._size // 10):
                return None
            starts = np.unique(
                np.concatenate(
                    [graded_starts(self._size, min(_GROUPS, self._size // 16)), loose, loose + 1]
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
            # A loose column's huge variance would cancel away its digits.
            solution[..., alone] = masses[..., sizes == 1]
            return solution

        return inverse
