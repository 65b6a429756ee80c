"""Operators on a sorted support, whose neighbouring columns are nearly equal."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.factor import two_level_inverse
from upgradedmix.operators.runs import Coupling, graded_starts, middles_of, uncoupled_starts, union

type Merge = Callable[[Array], tuple[OrderedOperator, Array]]
"""Maps a value per row to an operator on fewer rows, and their values, with the same ``Kᵀ v``."""

_GROUPS = 400


class OrderedOperator(Operator):
    free: Array = np.empty(0, dtype=int)
    """The columns whose curvature has no diagonal part to speak of."""

    _size: int

    @abstractmethod
    def keeping(self, columns: Array) -> OrderedOperator:
        """Return the operator of the same rows on the marked ``columns``."""

    @abstractmethod
    def merging(self, columns: Array) -> Merge:
        """Return the way to merge rows that are alike on the ``columns`` with these indices."""

    @abstractmethod
    def _contrasts(self, rows: Array) -> Array:
        """Return the information, from rows of this curvature, that parts each two neighbours."""

    @contextmanager
    def _sums_for(self, vectors: Array) -> Iterator[Array]:
        """Lend room for running sums along ``vectors``. While it is out, no other thread has it."""
        if vectors.ndim > 1:
            yield np.empty((*vectors.shape[:-1], self._size + 1))
            return
        spare = vars(self).pop("_spare", None)
        sums = np.empty(self._size + 1) if spare is None else spare
        yield sums
        self._spare = sums

    @property
    def _cheap_runs(self) -> int:
        """So many runs cost little to solve for, next to a product with this operator."""
        return self._size // 200

    def uncoupled_runs(self, rows: Array, variances: Array, limit: Coupling) -> Array:
        """Return the starts of runs within which the ``rows`` say little next to ``variances``."""
        starts = uncoupled_starts(self._contrasts(rows), variances, limit, self._cheap_runs)
        return self._isolating_free(starts)

    def _isolating_free(self, starts: Array) -> Array:
        # Its neighbours stand alone too, or a merged row could rest on an atom that it can spare.
        starts = union(starts, self.free[:, None] + np.arange(-1, 3))
        return starts[(starts >= 0) & (starts < self._size)]

    def _runs(self) -> Array:
        """Return where each run of nearly equal columns begins."""
        return graded_starts(self._size, min(_GROUPS, self._size // 16 + 1))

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
    def _coarse(self) -> tuple[Array, Merge]:
        starts = self._isolating_free(self._runs())
        return starts, self.merging(middles_of(starts, self._size))

    def _two_level_inverse(self, curvature: Curvature) -> LinearMap:
        """Invert exactly between runs of columns, and by the diagonal part within each run."""
        starts, merge = self._coarse
        variances = 1 / np.maximum(curvature.columns, 1e-14 * curvature.bound)
        totals = np.add.reduceat(variances, starts)
        coarse, rows = merge(curvature.rows)
        pooled = Curvature(rows, 1 / totals, curvature.bound[starts], curvature.kept)
        between, _ = coarse._direct_inverse(pooled)
        return two_level_inverse(variances, starts, between)
