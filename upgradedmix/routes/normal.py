"""The plain entries of a vector with normal noise."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.routes.columns import BITS, Columns

# Within this many widths of a common centre, expanding a square keeps twelve digits.
_NEAR = 60


class NormalColumns(Columns):
    """Expands each squared distance, so that one matrix product gives all the exponents."""

    @cached_property
    def _shortfall(self) -> Array:
        """How far below its peak each row's likelihood is at its best allowed point."""
        first = self.x[:1]
        return self.kernel.logpdf(first, self.kernel.locate(first)) - self.log_scale

    @cached_property
    def _places(self) -> Array:
        return np.ascontiguousarray(self.kernel.row_position(self.x).T)

    def _exponents(self, points: Array, rows: Array) -> Array:
        places = self.kernel.stabilise(points)
        centre = places[len(places) // 2]
        places = places - centre
        if np.abs(places).max() > _NEAR:
            return super()._exponents(points, rows)
        own = self._places.take(rows, axis=1) - centre[:, None]
        levels = self._shortfall[rows] - np.einsum("dr,dr->r", own, own) / 2
        left = np.column_stack([places, np.ones(len(places)), -np.vecdot(places, places) / 2])
        return BITS * left @ np.vstack([own, levels, np.ones(len(rows))])
