"""Products with a matrix that is given as dense tiles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator


class Tile(NamedTuple):
    """A ``block`` with one line for each of some support points, across some rows of data."""

    lines: Array
    rows: Array
    block: Array


@dataclass(frozen=True)
class Layout:
    """The rows that tiles refer to: one for each ``log_scale``, and then any proxies.

    Far from a support point, a run of rows sees it through a few proxies, whose values
    ``interpolation`` carries to the rows.
    """

    log_scale: Array
    interpolation: "TiledOperator | None" = None

    @property
    def size(self) -> int:
        return len(self.log_scale) + (0 if self.interpolation is None else self.interpolation.size)

    def extended(self, values: Array) -> Array:
        """Return ``values`` at the rows, followed by the share of them that each proxy bears."""
        if self.interpolation is None:
            return values
        return np.concatenate([values, self.interpolation.rdot(values).astype(values.dtype)], -1)

    def folded(self, values: Array) -> Array:
        """Apply the transpose of `extended`."""
        if self.interpolation is None:
            return values
        own, proxies = np.split(values, [len(self.log_scale)], axis=-1)
        return own + self.interpolation.dot(proxies)


class TiledOperator(Operator):
    """A matrix of ``size`` lines that is 0 but for the tiles that ``source`` yields."""

    def __init__(self, source: Callable[[], Iterable[Tile]], size: int, layout: Layout) -> None:
        self._source, self.size, self.layout = source, size, layout
        self.log_scale = layout.log_scale

    def dot(self, weights: Array) -> Array:
        weights, fitted = weights.T, np.zeros((self.layout.size, *weights.shape[:-1]))
        for lines, rows, block in self._source():
            fitted[rows] += block.T @ weights[lines]
        return self.layout.folded(fitted.T)

    def rdot(self, values: Array) -> Array:
        values, sums = self.layout.extended(values).T, np.zeros((self.size, *values.shape[:-1]))
        for lines, rows, block in self._source():
            sums[lines] += block @ values[rows]
        return sums.T
