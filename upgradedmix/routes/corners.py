"""The corners and jumps of a rough D, which a climb can stop short of."""

from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.routes.base import Peaks
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.lattice import Lattice
from upgradedmix.routes.samples import spaced

# Where they are all there is to search, the corners' matrix is used in every round.
_HELD_ENTRIES, _HELD_IF_CONVEX, _MAX_ENTRIES = 3e7, 1.2e8, 1e9
# A climb without derivatives evaluates D about this often.
_CLIMB_COST = 100


@record
class Corners:
    """The sorted ``points`` at which some row's likelihood may bend or jump."""

    points: Array
    columns: Columns
    lattice: Lattice
    on_lattice: Operator

    def beat_climbing(self, climbs: int) -> bool:
        """Whether `peaks` costs less than so many ``climbs``."""
        return self.points.ndim == 1 and len(self.points) < _CLIMB_COST * climbs

    def peaks(self, dual: Array, total: float) -> Peaks:
        points, rows, complete = self.points, len(dual), True
        if self._operator is not None:
            heights = self._operator.rdot(dual)
        else:
            if points.ndim == 1:
                points = points[self._roughly(dual, total) > 0.8 * total]
            complete = self.columns.is_sparse or len(points) * rows <= _MAX_ENTRIES
            if not complete:
                points = points[spaced(len(points), int(_MAX_ENTRIES / rows))]
            heights = self.columns.weighted_sums(points, dual)
        if not len(points):
            return Peaks(points, heights)
        summits = Lattice(points, self.lattice.width_at(points)).summits(heights)
        return Peaks(points[summits], heights[summits], complete)

    @cached_property
    def _operator(self) -> Operator | None:
        columns = self.columns
        most = _HELD_IF_CONVEX if columns.kernel.convex else _HELD_ENTRIES
        return columns.operator(self.points) if columns.entries(self.points) <= most else None

    def _roughly(self, dual: Array, total: float) -> Array:
        """Interpolate D from the lattice, but for the lonely rows, each of which makes it jump."""
        lonely = dual > total / 100
        heights = np.interp(self.points, self.lattice.points, self.on_lattice.rdot(dual * ~lonely))
        if lonely.any():
            heights += self.columns.take(lonely).weighted_sums(self.points, dual[lonely])
        return heights
