"""Tiles for a vector with normal noise: large where rows lie thickly, small among many atoms."""

from collections.abc import Callable, Iterator

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.boxes import box_labels, in_boxes
from upgradedmix.routes.density import NEGLIGIBLE, Density

# In widths: the side of a cell, and that of a sample whose rows nearly all reach each other.
_CELL, _COMPACT = 2.0, 25.0
_FEW_ROWS, _MANY_ROWS = 400, 3000
# A cell with so few rows is likely to hold a free atom, and one in so many of the others.
_LONELY = 8
# The entries among its own rows and atoms that a tile's calls are worth.
_TILE_COST = 2e4
_LONGEST = 8000


@record
class Patches:
    """Runs of ``rows``, and the (runs, d) corners of their boxes where the noise is standard."""

    stabilise: Callable[[Array], Array]
    rows: list[Array]
    low: Array
    high: Array
    shortfall: Array
    """The most by which a row of each run is scaled below its peak, in logarithms."""
    drop: float = NEGLIGIBLE
    """How far the scaled log-likelihood falls within a tile."""

    is_sparse = True

    @classmethod
    def of(cls, kernel: Density, axes: Array, shortfall: Array) -> Patches | None:
        """Return None if one tile will do for the rows at these (d, rows) standard places."""
        if len(runs := _runs(axes)) == 1:
            return None
        order, starts = np.concatenate(runs), np.cumsum([0, *map(len, runs[:-1])])
        places = axes.take(order, axis=1).T
        low, high = (end.reduceat(places, starts) for end in (np.minimum, np.maximum))
        shortfall = np.maximum.reduceat(shortfall[order], starts).clip(0, 1e100)
        return cls(kernel.stabilise, runs, low, high, shortfall)

    def reached(self, points: Array) -> list[Array]:
        """Return for each run the indices of the ``points`` within reach of its box."""
        places, reach = self.stabilise(points), np.sqrt(2 * (self.drop + self.shortfall))
        boxed, found = in_boxes(places, self.low - reach[:, None], self.high + reach[:, None]), []
        for near, *box, radius in zip(boxed, self.low, self.high, reach, strict=True):
            own = places.take(near, axis=0)
            own -= own.clip(*box)
            found.append(near[np.einsum("pd,pd->p", own, own) <= radius**2])
        return found


def _runs(axes: Array) -> list[Array]:
    rows = np.arange(axes.shape[1])
    if len(rows) <= (_MANY_ROWS if np.ptp(axes, axis=1).max() < _COMPACT else _FEW_ROWS):
        return [rows]
    cells = box_labels(np.floor(axes / _CELL))
    _, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    atoms = np.where(counts <= _LONELY, 1, 1 / _LONELY) / counts
    return list(_halves(rows, axes, atoms[cells]))


def _halves(rows: Array, axes: Array, atoms: Array) -> Iterator[Array]:
    if len(rows) <= _LONGEST and len(rows) * atoms[rows].sum() <= _TILE_COST:
        yield rows
        return
    own = axes.take(rows, axis=1)
    order = own[np.ptp(own, axis=1).argmax()].argpartition(len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        yield from _halves(half, axes, atoms)
