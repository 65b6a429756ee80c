"""The near field of rows that each have their own width."""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import boxes_of, means_by
from upgradedmix.operators.near import Blocks, NearField, table_ends
from upgradedmix.operators.panels import run_starts

_TICKS, _RUN = 1 << 14, 64
# A row ends after so many lines on either side.
_MOST_LINES = 100
# In widths: rows this close, whose widths are within a factor √2, are taken as one.
_LUMP = 0.3


class LumpedField(NearField):
    """For the likelihood ``shape((centres - z) / widths)``, which is symmetric."""

    def __init__(
        self, shape: Callable[[Array], Array], centres: Array, widths: Array, homes: Array
    ) -> None:
        self._reach = reach = table_ends(shape, 1.0)[1]
        offsets, self._tick = np.linspace(-reach, reach, _TICKS, retstep=True)
        values = shape(offsets)
        self._table = np.array([values, -np.gradient(values, self._tick)])
        self._table[:, [0, -1]] = 0
        # A row that is far from every allowed z stands just beyond its home.
        beyond = ((centres - homes) / widths).clip(-reach / 2, reach / 2)
        self._squares, centres = np.interp(beyond, offsets, values) ** -2, homes + beyond * widths
        tiers = np.floor(2 * np.log2(widths))
        lumps = boxes_of(np.array([tiers, centres / (_LUMP * np.exp2(tiers / 2))]).T, 1.0)
        means = means_by(lumps, np.array([centres, widths]).T, np.ones(len(lumps)))[0]
        order = np.argsort(means[:, 0])
        self._lumps, (self._centres, self._widths) = np.argsort(order)[lumps], means[order].T.copy()

    def _blocks(self, places: Array, is_slope: Array, rows: Array) -> tuple[int, Blocks]:
        centres, (values, slopes) = self._centres, self._table
        roots = np.sqrt(np.bincount(self._lumps, rows * self._squares).clip(0))
        middle = places.searchsorted(centres)
        padded = np.pad(places, _MOST_LINES + 1, constant_values=(-np.inf, np.inf))
        room = np.minimum(centres - padded[middle], padded[middle + 2 * _MOST_LINES + 1] - centres)
        widths = (room / self._reach).clip(1e-9 * self._widths, self._widths)
        ends, rates = (
            centres + np.outer([-self._reach, self._reach], widths),
            1 / self._tick / widths,
        )
        low, high = places.searchsorted(ends)
        starts = run_starts((middle + np.arange(len(middle)) // 4) // _RUN)
        firsts, stops = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
        runs = np.c_[starts, np.append(starts[1:], len(centres)), firsts, stops][stops > firsts]

        def blocks() -> Blocks:
            for begin, end, first, stop in runs.tolist():
                run, sloped = slice(begin, end), is_slope[first:stop]
                ticks = (ends[1, run] - places[first:stop, None]) * rates[run]
                ticks = ticks.clip(0, _TICKS - 1, out=ticks).astype(int)
                block = values.take(ticks)
                block[sloped] = slopes.take(ticks[sloped]) / widths[run]
                block *= roots[run]
                yield first, block

        return int(max((high - low).max(), 1)), blocks()
