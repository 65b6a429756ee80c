"""Tiles for a vector with normal noise: large where rows lie thickly, small among many atoms."""

from collections.abc import Iterator

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import box_labels

# In widths: the side of a cell, and that of a sample whose rows nearly all reach each other.
_CELL, _COMPACT = 2.0, 25.0
_FEW_ROWS, _MANY_ROWS = 400, 3000
# A cell with so few rows is likely to hold a free atom, and one in so many of the others.
_LONELY = 8
# The entries among its own rows and atoms that a tile's calls are worth.
_TILE_COST = 5e4
_LONGEST = 8000


def patches(places: Array) -> list[Array]:
    """Return runs of neighbours among the (rows, d) ``places``, which are in widths."""
    rows, axes = np.arange(len(places)), places.T.copy()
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
