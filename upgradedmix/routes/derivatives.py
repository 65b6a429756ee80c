"""Slopes and curvatures of the likelihood in z, in units of the kernel's widths."""

from collections.abc import Callable, Iterable
from functools import partial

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

Slopes = Callable[[Array, Array], None]
"""Given (lines, d, d) steps in z, one a column, writes a tile's (d, lines, rows) rise over each."""


def gradient_near(
    columns: Columns, dual: Array, points: Array, widths: Array, bounds: Bounds
) -> Local:
    """Expand ``D = Kᵀ dual`` at ``points``."""
    if isinstance(columns, ConvolvedColumns):
        return _in_widths(columns.operator(points).derivatives(dual), widths)
    if columns.kernel.has_slopes:
        sums = np.zeros((3, len(points)))
        for tile in columns.pieces(points):
            _stated_slopes(columns, tile, dual, points, sums)
        return _in_widths(sums, widths)
    if columns.kernel.normal_precision is None:
        return differenced(lambda at: columns.weighted_sums(at, dual), points, widths, bounds)
    normal = _Normal(columns, points, widths)
    return normal.local(columns.pieces(points), dual)


def with_slopes(
    columns: Columns, lines: Lines, dual: Array, points: Array, widths: Array, bounds: Bounds
) -> tuple[Callable[[Array], Lines | SlopedOperator], Local]:
    """Return a map from `Slopes` steps to ``lines`` with their rises, and `gradient_near`."""
    if isinstance(lines, ConvolvedOperator):
        return lines.with_slopes, _in_widths(lines.derivatives(dual), widths)
    if columns.kernel.normal_precision is not None:
        normal = _Normal(columns, points, widths)
        return partial(normal.sloped, lines), normal.local(lines.tiles, dual)
    slopes, local = _slopes_near(columns, lines, dual, points, widths, bounds)
    offsets = lines.size * np.arange(1 + widths.shape[1])[:, None]

    def extended(steps: Array) -> MatrixOperator:
        tiles = []
        stacks = empty_blocks([(len(offsets), *tile.block.shape) for tile in lines.tiles])
        for (own, rows, block), write_slopes, stack in zip(
            lines.tiles, slopes, stacks, strict=True
        ):
            stack[0] = block
            write_slopes(steps[own], stack[1:])
            tiles.append(Tile((offsets + own).ravel(), rows, stack.reshape(-1, len(rows))))
        return MatrixOperator(tiles, len(offsets) * lines.size, lines.log_scale)

    return extended, local


def _slopes_near(
    columns: Columns,
    lines: MatrixOperator,
    dual: Array,
    points: Array,
    widths: Array,
    bounds: Bounds,
) -> tuple[list[Slopes], Local]:
    """Return the `Slopes` of each tile of ``lines``, and `gradient_near`."""
    if columns.kernel.has_slopes:
        sums = np.zeros((3, len(points)))
        stated = [_stated_slopes(columns, tile, dual, points, sums) for tile in lines.tiles]
        return [partial(_along, [each]) for each in stated], _in_widths(sums, widths)
    stencil = Stencil(points, widths, bounds)
    slopes: list[Slopes] = []
    sums = np.zeros((1 + len(stencil.around), len(points)))
    sums[0] = lines.rdot(dual)
    for tile in lines.tiles:
        shifted = stencil.around[:, tile.lines].reshape(-1, *points.shape[1:])
        around = columns.block(shifted, tile.rows).reshape(len(stencil.around), *tile.block.shape)
        sums[1:, tile.lines] += around @ dual[tile.rows]
        slopes.append(partial(_along, list(stencil.slopes(tile, around))))
    return slopes, stencil.local(sums)


def _along(partials: list[Array], steps: Array, out: Array) -> None:
    np.multiply(steps[:, 0].T[..., None], partials[0], out=out)
    for axis in range(1, len(partials)):
        out += steps[:, axis].T[..., None] * partials[axis]


def _stated_slopes(columns: Columns, tile: Tile, dual: Array, points: Array, sums: Array) -> Array:
    """Return the slopes of a tile, and add to ``sums`` its part of D and two derivatives."""
    lines, rows, block = tile
    first, second = columns.log_slopes(points[lines], rows)
    slopes, dual = first * block, dual[rows]
    first *= first
    first += second
    first *= block
    sums[:, lines] += [block @ dual, slopes @ dual, first @ dual]
    return slopes


def _in_widths(sums: Array, widths: Array) -> Local:
    return Local(sums[0], sums[1, :, None] * widths, (sums[2, :, None] * widths**2)[:, None])


class _Normal:
    """A normal likelihood's derivatives are its moments, which spares 5 or 9 evaluations of it."""

    def __init__(self, columns: Columns, points: Array, widths: Array) -> None:
        precision, middle = columns.kernel.normal_precision, np.median(points, axis=0)
        assert precision is not None
        self._columns, self._precision, self._widths = columns, precision, widths
        self._points = (points - middle) @ precision
        centres = columns.kernel.locate(columns.x)
        self._rows = precision @ np.subtract(centres.T, middle[:, None], order="C")

    def sloped(self, lines: MatrixOperator, steps: Array) -> SlopedOperator:
        """Return ``lines`` with their rises over (lines, d, d) ``steps``."""
        steps = steps.transpose(2, 0, 1)
        factors = np.zeros((1 + len(steps), len(self._points), 1 + len(steps)))
        factors[0, :, 0], factors[1:, :, 1:] = 1, steps
        factors[1:, :, 0] = -np.vecdot(steps, self._points)
        return SlopedOperator(lines, factors, np.vstack([np.ones(len(self._rows.T)), self._rows]))

    def local(self, tiles: Iterable[Tile], dual: Array) -> Local:
        """Expand the sum, weighted by ``dual``, of the likelihoods in ``tiles``."""
        points, widths = self._points, self._widths
        moments = np.zeros((len(points), 1 + len(self._precision) + self._precision.size))
        for tile in tiles:
            rows, zeroth = self._rows.take(tile.rows, axis=1), dual[None, tile.rows]
            first = rows * zeroth
            powers = np.concatenate([zeroth, first, *(first * rows[:, None])])
            moments[tile.lines] += tile.block @ powers.T
        heights, first, second = np.split(moments, [1, 1 + points.shape[1]], axis=1)
        slope = first - heights * points
        hessian = second.reshape(-1, *self._precision.shape) - heights[..., None] * self._precision
        hessian -= points[:, :, None] * first[:, None] + slope[:, :, None] * points[:, None]
        return Local(heights[:, 0], slope * widths, hessian * widths[:, :, None] * widths[:, None])
