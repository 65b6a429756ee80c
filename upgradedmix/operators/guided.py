"""Newton systems on many rows and lines, solved with the help of a factor on far fewer."""

from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.factor import two_level_inverse
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.sloped import SlopedOperator
from upgradedmix.operators.stacked import StackedOperator

# With so many entries in a row, a factor on all the rows costs more than the steps that it saves.
_CROWDED = 200


@record
class Guide:
    """Pools of like rows, and pools of like direct points."""

    leaders: Array
    """For each row, the index of the one that stands for its pool."""
    leads: Array
    """Marks those rows."""
    direct: MatrixOperator
    """A line for each pool of direct points, on those rows."""
    order: Array
    starts: Array
    """The direct points in ``order`` are runs that begin here, one for each pool."""


def wants_guide(direct: Operator, free: MatrixOperator | SlopedOperator) -> bool:
    """Whether the curvature on all the rows cannot be factored, or only slowly."""
    if not isinstance(direct, MatrixOperator):
        return True
    return direct.entries + free.entries > _CROWDED * len(free.log_scale)


class GuidedOperator(StackedOperator):
    """Factors the curvature as if each row were its leader, which leaves a few steps to take."""

    _free: MatrixOperator | SlopedOperator

    def __init__(
        self, direct: Operator, size: int, free: MatrixOperator | SlopedOperator, guide: Guide
    ) -> None:
        super().__init__(direct, size, free)
        self._guide = guide

    @cached_property
    def _pooled(self) -> MatrixOperator:
        return self._guide.direct.above(self._free.on_rows(self._guide.leads)).compacted()

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        guide, columns = self._guide, curvature.columns
        # A rule's negative weights can outweigh the others in a pool.
        rows = np.abs(np.bincount(guide.leaders, curvature.rows, len(guide.leaders)))
        free = np.arange(self._size, len(columns))
        order, starts = np.append(guide.order, free), np.append(guide.starts, free)
        variances, ranks = np.append(1 / columns[guide.order], np.ones(len(free))), order.argsort()
        totals = np.add.reduceat(variances, starts)[: len(guide.starts)]
        diagonal = np.append(1 / totals, columns[free])
        pooled = Curvature(rows, diagonal, diagonal, curvature.kept)
        inverse = two_level_inverse(variances, starts, self._pooled.approximate_inverse(pooled)[0])
        return (lambda rhs: inverse(rhs.take(order, axis=-1)).take(ranks, axis=-1)), False
