"""The lines of a normal likelihood and their slopes, which need not be stored."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.buffers import empty_blocks
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.tiled import Tile


class SlopedOperator(Operator):
    """Holds each of ``lines`` several times over: times ``factors[copy, line] @ terms[:, row]``."""

    log_scale: Array

    def __init__(self, lines: MatrixOperator, factors: Array, terms: Array) -> None:
        self._lines, self._factors, self._terms = lines, factors, terms
        self.size, self.entries = len(factors) * lines.size, len(factors) * lines.entries
        self.log_scale = lines.log_scale

    def dot(self, weights: Array) -> Array:
        each = np.einsum("cl,clt->tl", weights.reshape(len(self._factors), -1), self._factors)
        return np.einsum("tr,tr->r", self._lines.dot(each), self._terms)

    def rdot(self, values: Array) -> Array:
        moments = self._lines.rdot(self._terms * values)
        return np.einsum("tl,clt->cl", moments, self._factors).ravel()

    def on_rows(self, marked: Array) -> MatrixOperator:
        """Return the entries of the ``marked`` rows."""
        plain, copies = self._lines.on_rows(marked).tiles, len(self._factors)
        offsets, tiles = self._lines.size * np.arange(copies)[:, None], []
        stacks = empty_blocks([(copies, *tile.block.shape) for tile in plain])
        for (lines, rows, block), stack in zip(plain, stacks, strict=True):
            np.matmul(self._factors[:, lines], self._terms[:, rows], out=stack)
            stack *= block
            own = (offsets + lines).ravel()
            tiles.append(Tile(own, rows, stack.reshape(len(own), len(rows))))
        return MatrixOperator(tiles, self.size, self._lines.log_scale)
