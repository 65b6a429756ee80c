"""Gram matrices, which cost most of a Newton step and change little from one to the next."""

import numpy as np

from upgradedmix._typing import Array

_FEW_PRODUCTS = 1e6
# Taking out a row's old share leaves its rounding behind.
_MOST_FALL = 1e3


def gram_of(block: Array, rows: Array) -> Array:
    """Return ``block diag(rows) blockᵀ``."""
    # NumPy halves the work of a product with its own transpose.
    root = block * np.sqrt(np.abs(rows), dtype=block.dtype)
    gram = root @ root.T
    if rows.min() < 0:
        negative = root.compress(rows < 0, axis=1)
        gram -= 2 * (negative @ negative.T)
    return gram.astype(float, copy=False)


class KeptGrams:
    """The Gram matrices of earlier steps, in which a row's weight may be off by ``tolerance``."""

    tolerance = 0.0

    def __init__(self) -> None:
        self._tiles: dict[int, tuple[Array, Array, Array]] = {}

    def of(self, tile: int, block: Array, rows: Array) -> Array:
        """Do the job of `gram_of` for the ``block`` of this ``tile``, without a copy."""
        if block.size * len(block) < _FEW_PRODUCTS or not self.tolerance:
            return gram_of(block, rows)
        known, old, gram = self._tiles.get(tile, (None, rows, rows))
        if known is block and np.all(np.abs(old) <= _MOST_FALL * np.abs(rows)):
            drifted = np.flatnonzero(np.abs(rows - old) > self.tolerance * np.abs(rows))
            if 4 * len(drifted) < len(rows):
                part = block.take(drifted, axis=1)
                gram += (part * (rows[drifted] - old[drifted])) @ part.T
                old[drifted] = rows[drifted]
                return gram
        self._tiles[tile] = _, _, gram = block, rows.copy(), gram_of(block, rows)
        return gram
