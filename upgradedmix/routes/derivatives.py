"""Slopes and curvatures of the likelihood in z, in units of the kernel's widths."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.buffers import empty_blocks
from upgradedmix.operators.convolved import ConvolvedOperator
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.sloped import SlopedOperator
from upgradedmix.operators.stacked import Lines
from upgradedmix.operators.tiled import Tile
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.convolved import ConvolvedColumns
from upgradedmix.routes.local import Local, Stencil, differenced

_FAR = 1e5

type Extension = Callable[[Array], Lines | SlopedOperator]
"""Given (lines, d, d) steps in z, one a column, returns the lines and their rises over each."""


class Expansion(ABC):
    """The likelihood of ``columns`` around ``points``, to second order."""

    def __init__(self, columns: Columns, points: Array, widths: Array, bounds: Bounds) -> None:
        self._columns, self._points, self._widths, self._bounds = columns, points, widths, bounds

    @abstractmethod
    def local(self, dual: Array) -> Local:
        """Expand ``D = Kᵀ dual``."""

    @abstractmethod
    def with_slopes(self, lines: Any, dual: Array) -> tuple[Extension, Local]:
        """Return the extension of the ``lines`` at the points, and `local`, in one pass."""

    def _in_widths(self, sums: Array) -> Local:
        widths = self._widths
        return Local(sums[0], sums[1, :, None] * widths, (sums[2, :, None] * widths**2)[:, None])


def expansion(columns: Columns, points: Array, widths: Array, bounds: Bounds) -> Expansion:
    """Return the quickest kind that suits the ``columns``."""
    given = columns, points, widths, bounds
    if isinstance(columns, ConvolvedColumns):
        return _OfSeries(*given)
    if columns.kernel.has_slopes:
        return _Stated(*given)
    return _Differenced(*given) if columns.kernel.normal_precision is None else _Normal(*given)


class _OfSeries(Expansion):
    _columns: ConvolvedColumns

    def local(self, dual: Array) -> Local:
        return self._in_widths(self._columns.operator(self._points).derivatives(dual))

    def with_slopes(self, lines: Lines, dual: Array) -> tuple[Extension, Local]:
        if isinstance(lines, ConvolvedOperator):
            return lines.with_slopes, self._in_widths(lines.derivatives(dual))
        # Heaped rows keep the entries of their atoms.
        kind = _Stated if self._columns.kernel.has_slopes else _Differenced
        return kind(self._columns, self._points, self._widths, self._bounds).with_slopes(
            lines, dual
        )


class _Stated(Expansion):
    """The kernel gives the derivatives of its logarithm."""

    def local(self, dual: Array) -> Local:
        sums = np.zeros((3, len(self._points)))
        for tile in self._columns.pieces(self._points):
            self._slopes(tile, dual, sums)
        return self._in_widths(sums)

    def with_slopes(self, lines: MatrixOperator, dual: Array) -> tuple[Extension, Local]:
        sums = np.zeros((3, len(self._points)))
        slopes = [self._slopes(tile, dual, sums)[None] for tile in lines.tiles]
        return partial(_extended, lines, slopes), self._in_widths(sums)

    def _slopes(self, tile: Tile, dual: Array, sums: Array) -> Array:
        """Return the slopes of a tile, and add to ``sums`` its part of D and two derivatives."""
        lines, rows, block = tile
        first, second = self._columns.log_slopes(self._points[lines], rows)
        slopes, dual = first * block, dual[rows]
        first *= first
        first += second
        first *= block
        sums[:, lines] += [block @ dual, slopes @ dual, first @ dual]
        return slopes


class _Differenced(Expansion):
    def local(self, dual: Array) -> Local:
        surface = partial(self._columns.weighted_sums, values=dual)
        return differenced(surface, self._points, self._widths, self._bounds)

    def with_slopes(self, lines: MatrixOperator, dual: Array) -> tuple[Extension, Local]:
        points, slopes = self._points, []
        stencil = Stencil(points, self._widths, self._bounds)
        sums = np.zeros((1 + len(stencil.around), len(points)))
        sums[0] = lines.rdot(dual)
        for tile in lines.tiles:
            shifted = stencil.around[:, tile.lines].reshape(-1, *points.shape[1:])
            around = self._columns.block(shifted, tile.rows)
            around = around.reshape(len(stencil.around), *tile.block.shape)
            sums[1:, tile.lines] += around @ dual[tile.rows]
            slopes.append(stencil.slopes(tile, around))
        return partial(_extended, lines, slopes), stencil.local(sums)


def _extended(lines: MatrixOperator, slopes: list[Array], steps: Array) -> MatrixOperator:
    """Do the job of an `Extension`, given the (d, lines, rows) ``slopes`` of each tile."""
    offsets, tiles = lines.size * np.arange(1 + steps.shape[1])[:, None], []
    stacks = empty_blocks([(len(offsets), *tile.block.shape) for tile in lines.tiles])
    for (own, rows, block), partials, stack in zip(lines.tiles, slopes, stacks, strict=True):
        stack[0] = block
        np.multiply(steps[own, 0].T[..., None], partials[0], out=stack[1:])
        for axis in range(1, len(partials)):
            stack[1:] += steps[own, axis].T[..., None] * partials[axis]
        tiles.append(Tile((offsets + own).ravel(), rows, stack.reshape(-1, len(rows))))
    return MatrixOperator(tiles, len(offsets) * lines.size, lines.log_scale)


class _Normal(Expansion):
    """A normal likelihood's derivatives are its moments, which spares 5 or 9 evaluations of it."""

    def __init__(self, columns: Columns, points: Array, widths: Array, bounds: Bounds) -> None:
        super().__init__(columns, points, widths, bounds)
        precision = columns.kernel.normal_precision
        middle = np.sort(points, axis=0)[len(points) // 2]
        assert precision is not None
        self._precision, self._places = precision, (points - middle) @ precision
        self._rows = precision @ (columns.kernel.locate(columns.x) - middle).T

    def local(self, dual: Array) -> Local:
        return self._summed(self._columns.pieces(self._points), dual)

    def with_slopes(self, lines: MatrixOperator, dual: Array) -> tuple[Extension, Local]:
        return partial(self._sloped, lines), self._summed(lines.tiles, dual)

    def _sloped(self, lines: MatrixOperator, steps: Array) -> SlopedOperator:
        steps = steps.transpose(2, 0, 1)
        factors = np.zeros((1 + len(steps), lines.size, 1 + len(steps)))
        factors[0, :, 0], factors[1:, :, 1:] = 1, steps
        factors[1:, :, 0] = -np.vecdot(steps, self._places)
        return SlopedOperator(lines, factors, np.vstack([np.ones(len(self._rows.T)), self._rows]))

    def _summed(self, tiles: Iterable[Tile], dual: Array) -> Local:
        places, widths = self._places, self._widths
        moments = np.zeros((len(places), 1 + len(self._precision) + self._precision.size))
        # So far from the middle, only moments about the point itself keep the curvature.
        is_far = np.abs(places * widths).max(axis=1) > _FAR
        for lines, own, block in tiles:
            rows = self._rows.take(own, axis=1)
            sums = block @ _powers(rows, dual[own]).T
            if (far := is_far[lines]).any():
                apart = rows[:, None] - places[lines[far]].T[..., None]
                sums[far] = _powers(apart, block[far] * dual[own]).sum(axis=2).T
            moments[lines] += sums
        places = np.where(is_far[:, None], 0.0, places)
        heights, first, second = np.split(moments, [1, 1 + places.shape[1]], axis=1)
        slope = first - heights * places
        hessian = second.reshape(-1, *self._precision.shape) - heights[..., None] * self._precision
        hessian -= places[:, :, None] * first[:, None] + slope[:, :, None] * places[:, None]
        hessian *= widths[:, :, None] * widths[:, None]
        return Local(heights[:, 0], slope * widths, hessian, self._precision)


def _powers(vectors: Array, weights: Array) -> Array:
    """Stack ``weights``, and their products with one and two coordinates of ``vectors``."""
    first = vectors * weights
    return np.concatenate([weights[None], first, *(first * vectors[:, None])])
