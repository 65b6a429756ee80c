"""The normal kernel of a vector, factored through a separable grid."""

import math
from collections.abc import Iterator
from enum import Enum
from functools import cached_property

import numpy as np
from scipy import sparse

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.buffers import empty_blocks
from upgradedmix.operators.splines import Splines

# exp(-(x - t)² / 2) is the integral over g of exp(-(x - g)² - (t - g)²) √(2/π). The trapezoid
# rule has it to 5e-11 with this step, on the nodes within reach of both points and the margin of
# their middle.
_STEP, _REACH, _MARGIN = 0.45, 6.0, 3.3
# The multiply-adds that a tile's calls are worth, and an entry of its factors.
_TILE_COST, _ENTRY_COST = 6e5, 30
_CACHED_ENTRIES = 100_000
# By exactness and dimension, the stored entries that cost as much as a point, and as a node.
_COSTS = {(True, 2): (100, 8), (True, 3): (2500, 8), (False, 2): (50, 15), (False, 3): (200, 25)}


class Accuracy(Enum):
    """Ten digits, three or four, and as many with the rounding of single precision."""

    EXACT, ROUGH, SINGLE = range(3)


class _Spread:
    """Moves values between scattered points and the grid, one tile of points at a time."""

    def __init__(self, points: Array, marked: Array, extent: Array) -> None:
        nodes = [np.arange(-_MARGIN, side + _MARGIN + _STEP, _STEP) for side in extent]
        self._shape, self._size = tuple(map(len, nodes)), len(marked)
        members, places = zip(*_tiles(np.flatnonzero(marked), points.T.copy()), strict=True)
        sides = zip(nodes, zip(*places, strict=True), strict=True)
        spans, factors = zip(*(_factors(*side) for side in sides), strict=True)
        by_tile = zip(*spans, strict=True), zip(*factors, strict=True)
        self._tiles = list(zip(members, *by_tile, strict=True))

    def to_grid(self, values: Array) -> Array:
        grid = np.zeros(self._shape)
        for members, spans, (*others, last) in self._tiles:
            part = values[None, members]
            for factor in others:
                part = (part[:, None] * factor).reshape(-1, len(members))
            grid[spans] += (part @ last.T).reshape(*map(len, others), -1)
        return grid

    def from_grid(self, grid: Array) -> Array:
        values = np.zeros(self._size)
        for members, spans, (*others, last) in self._tiles:
            part = grid[spans].reshape(-1, len(last)) @ last
            for factor in reversed(others):
                part = np.einsum("agi,gi->ai", part.reshape(-1, *factor.shape), factor)
            values[members] = part[0]
        return values


def _factors(nodes: Array, tiles: tuple[Array, ...]) -> tuple[list[slice], list[Array]]:
    """Return the span of ``nodes`` that each tile's places reach, and their factors there."""
    ends = nodes.searchsorted([(places.min() - _REACH, places.max() + _REACH) for places in tiles])
    spans = [slice(*each) for each in ends]
    factors = empty_blocks(list(zip(ends[:, 1] - ends[:, 0], map(len, tiles), strict=True)))
    for span, places, factor in zip(spans, tiles, factors, strict=True):
        np.subtract.outer(nodes[span], places, out=factor)
        factor *= factor
        # The floor keeps denormal numbers, which are slow, out of the products.
        factor.clip(0, 2 * _REACH**2, out=factor)
        factor *= -1 / np.log(2)
        np.exp2(factor, out=factor)
    return spans, factors


def _tiles(members: Array, axes: Array) -> Iterator[tuple[Array, Array]]:
    """Halve the box around the (d, members) ``axes`` for as long as that saves work."""
    low, high = axes.min(axis=1), axes.max(axis=1)
    counts = (high - low + 2 * _REACH) / _STEP
    longest = counts.argmax()
    saved = (high - low)[longest] / (2 * _STEP) * (counts.prod() / counts[longest] + _ENTRY_COST)
    if len(members) * saved > _TILE_COST + 4 * counts.prod():
        lower = axes[longest] < (low + high)[longest] / 2
        for half in lower, ~lower:
            yield from _tiles(members[half], axes.compress(half, axis=1))
        return
    length = max(int(_CACHED_ENTRIES / counts[:-1].prod()), 128)
    for start in range(0, len(members), length):
        yield members[start : start + length], axes[:, start : start + length]


class Scattered:
    """Points, of which the ``marked`` ones stand at their ``places`` between 0 and ``extent``."""

    def __init__(self, places: Array, marked: Array, extent: Array) -> None:
        self._places, self.marked = places.compress(marked, axis=0), marked
        self.extent, self.splines = extent, Splines(extent)
        self._bases: dict[type, tuple[sparse.csr_array, sparse.csc_array]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __reduce__(self) -> tuple[type, tuple[Array, ...]]:
        # The factors are large, and quick to make again.
        places = np.zeros((len(self.marked), len(self.extent)))
        places[self.marked] = self._places
        return Scattered, (places, self.marked, self.extent)

    @cached_property
    def spread(self) -> _Spread:
        return _Spread(self._places, self.marked, self.extent)

    def basis(self, dtype: type) -> tuple[sparse.csr_array, sparse.csc_array]:
        """Return the values of the B-splines at the points, and the transpose."""
        if dtype not in self._bases:
            basis = self.splines.at(self._places, self.marked, dtype)
            self._bases[dtype] = basis, basis.T
        return self._bases[dtype]

    def blurred(self, values: Array) -> Array:
        """Return the spline of ``Σ values[i] exp(-|places[i] - t|² / 2)``."""
        return self.splines.blurred(self.basis(values.dtype.type)[1] @ values)


class SeparableOperator(Operator):
    """``K[i, k] = row_factors[i] * exp(-|rows[i] - points[k]|² / 2)``, or 0 unless marked."""

    def __init__(
        self,
        rows: Scattered,
        points: Scattered,
        row_factors: Array,
        log_scale: Array | float,
        accuracy: Accuracy = Accuracy.EXACT,
    ) -> None:
        self._rows, self._points, self._factors = rows, points, row_factors
        self.log_scale, self._accuracy = log_scale, accuracy

    @property
    def cost(self) -> float:
        """How many entries of a stored matrix, of the same accuracy, take as long in a product."""
        per_point, per_node = _COSTS[self._accuracy is Accuracy.EXACT, len(self._rows.extent)]
        points, nodes = len(self._rows) + len(self._points), self._rows.splines.size
        return _TILE_COST + per_point * points + per_node * nodes

    def rough(self) -> Operator:
        sides = self._rows, self._points
        return SeparableOperator(*sides, self._factors, self.log_scale, Accuracy.SINGLE)

    def dot(self, weights: Array) -> Array:
        return self._factors * self._sums(weights, self._points, self._rows)

    def rdot(self, values: Array) -> Array:
        return self._sums(self._factors * values, self._rows, self._points)

    def _sums(self, values: Array, source: Scattered, target: Scattered) -> Array:
        if values.ndim > 1:
            return np.stack([self._sums(vector, source, target) for vector in values])
        if self._accuracy is Accuracy.EXACT:
            volume = (math.sqrt(2 / math.pi) * _STEP) ** len(source.extent)
            return volume * target.spread.from_grid(source.spread.to_grid(values))
        # In the upper range of single precision, products stay clear of denormal numbers.
        dtype = np.float32 if self._accuracy is Accuracy.SINGLE else np.float64
        unit = np.abs(values).max() * 2.0**-90 or 1.0
        sums = target.basis(dtype)[0] @ source.blurred((values / unit).astype(dtype, copy=False))
        return np.multiply(sums, unit, dtype=float)
