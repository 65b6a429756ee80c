"""The rough curvature of a likelihood in ``x - z``: a band, from the large entries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.factor import RIDGES, TINY
from upgradedmix.operators.falloff import Falloff

_TICKS, _RUN = 256, 96
_PROBES = np.arange(-64, 64.25, 0.25)
_LARGE = 0.01

type Blocks = Iterator[tuple[int, Array]]
"""For runs of rows, the first line that each reaches, and its (lines, rows) weighted entries."""


@record
class BandFactor:
    """The Cholesky ``factor`` of a matrix with this ``diagonal``, whose lines are in ``order``."""

    factor: Array
    diagonal: Array
    order: Array

    def solve(self, rhs: Array) -> Array:
        solution = np.empty(rhs.shape)
        solved = lapack.dpbtrs(self.factor, rhs.take(self.order, axis=-1).T, lower=True)[0]
        solution[..., self.order] = solved.T
        return solution

    @property
    def novelty(self) -> Array:
        """The share of each line's curvature that the lines before it leave unexplained."""
        return (np.square(self.factor[0]) / self.diagonal)[np.argsort(self.order)]


class NearField(ABC):
    """Rows that each reach only the lines near them."""

    @abstractmethod
    def _blocks(self, places: Array, is_slope: Array, rows: Array) -> tuple[int, Blocks]:
        """Return the most lines that one row reaches, and the entries times the root of ``rows``.

        Each line is the likelihood, or its slope, at one of the sorted ``places``.
        """

    def factor(self, places: Array, steps: Array, rows: Array, columns: Array) -> BandFactor:
        """Factor ``Kᵀ diag(rows) K + diag(columns)``.

        K has lines at ``places``, then the rises of the last of them over ``steps``.
        """
        lines = np.append(places, places[len(places) - len(steps) :])
        order = np.argsort(lines, kind="stable")
        band = _gram(len(lines), *self._blocks(lines[order], order >= len(places), rows))
        width, scales = band.shape[1], np.append(np.ones(len(places)), steps)[order]
        if len(steps):
            below = np.lib.stride_tricks.sliding_window_view(np.pad(scales, (0, width - 1)), width)
            band *= below * scales[:, None]
        diagonal = band[:, 0] + columns[order] + TINY
        for ridge in RIDGES:
            band[:, 0] = diagonal * (1 + ridge)
            factor, failed = lapack.dpbtrf(band.T, lower=True)
            if not failed:
                break
        return BandFactor(factor, diagonal, order)


def table_ends(shape: Callable[[Array], Array], unit: float) -> Array:
    """Return the ends of a table of ``shape``, in this ``unit``: twice as far as it is large."""
    return 2 * _PROBES[shape(_PROBES * unit) > _LARGE][[0, -1]]


def _gram(lines: int, width: int, blocks: Blocks) -> Array:
    """Return for each line its products with itself and with the lines that follow it."""
    band = np.zeros((lines, width))
    for first, block in blocks:
        size = len(block)
        # Read with one more entry a line, the padded square shows its diagonals as columns.
        square = np.zeros((size + 1, size + width))
        np.matmul(block, block.T, out=square[:size, :size])
        skewed = square.ravel()[: size * (size + width + 1)].reshape(size, -1)
        band[first : first + size] += skewed[:, :width]
    return band


class TabledField(NearField):
    """Rounds x and z apart, so that the entries are exact for points that have barely moved."""

    def __init__(self, falloff: Falloff, centres: Array, homes: Array) -> None:
        self._tick = falloff.cell / _TICKS
        low, high = (_TICKS * table_ends(falloff.shape, falloff.cell)).astype(int)
        values = falloff.shape(np.arange(low, high + 1) * self._tick)
        # Values and slopes alternate, so that one lookup serves both kinds of line.
        self._table = np.column_stack([values, -np.gradient(values, self._tick)]).ravel()
        self._table[[0, 1, -2, -1]], self._length = 0, high - low
        # A row that is far from every allowed z stands just beyond its home.
        beyond = np.clip(self._ticks(centres - homes), low // 2, high // 2) - low
        ticks = self._ticks(homes) + beyond
        self._order = np.argsort(ticks, kind="stable")
        self._rows, self._factors = ticks[self._order], 1 / values[beyond[self._order]]

    def _ticks(self, places: Array) -> Array:
        return np.rint(np.clip(places / self._tick, -1e18, 1e18)).astype(int)

    def _blocks(self, places: Array, is_slope: Array, rows: Array) -> tuple[int, Blocks]:
        ticks, roots = self._ticks(places), np.sqrt(rows[self._order]) * self._factors
        starts = np.arange(0, len(self._rows), _RUN)
        last = self._rows.take(starts + _RUN - 1, mode="clip")
        firsts, stops = ticks.searchsorted([self._rows[starts] - self._length, last])
        ahead, behind = 2 * self._rows, (2 * ticks - is_slope)[:, None]

        def blocks() -> Blocks:
            for start, first, stop in np.c_[starts, firsts, stops][stops > firsts].tolist():
                run = slice(start, start + _RUN)
                block = self._table.take(ahead[run] - behind[first:stop], mode="clip")
                block *= roots[run]
                yield first, block

        reached = ticks.searchsorted(ticks + self._length) - np.arange(len(ticks))
        return int(reached.max()), blocks()
