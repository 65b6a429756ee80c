"""Products with a matrix that is given as dense tiles."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator


class Tile(NamedTuple):
    """A ``block`` with one line for each of some support points, across some rows of data."""

    lines: Array
    rows: Array
    block: Array


class TiledOperator(Operator):
    """A matrix of ``size`` lines that is 0 but for the tiles that ``source`` yields."""

    log_scale: Array

    def __init__(self, source: Callable[[], Iterable[Tile]], size: int, log_scale: Array) -> None:
        self._source, self.size, self.log_scale = source, size, log_scale

    def dot(self, weights: Array) -> Array:
        weights = np.ascontiguousarray(weights)
        fitted = np.zeros((len(self.log_scale), *weights.shape[:-1]))
        for lines, rows, block in self._source():
            fitted[rows] += (weights.take(lines, axis=-1) @ block).T
        return fitted.T

    def rdot(self, values: Array) -> Array:
        values, sums = np.ascontiguousarray(values), np.zeros((self.size, *values.shape[:-1]))
        for lines, rows, block in self._source():
            sums[lines] += (values.take(rows, axis=-1) @ block.T).T
        return sums.T
