"""Windows that cover the same columns, taken as one row."""

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.runs import rising, union

_CELLS_PER_ROW = 8
_LARGEST = np.finfo(float).max


@record
class Runs:
    """Groups of neighbouring rows, out of ``size``."""

    starts: Array
    size: int

    def totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def spread(self, values: Array) -> Array:
        return values.repeat(np.diff(self.starts, append=self.size))


@record
class Labels:
    """Groups of rows in any order."""

    labels: Array

    def totals(self, values: Array) -> Array:
        return np.bincount(self.labels, values)

    def spread(self, values: Array) -> Array:
        return values.take(self.labels)


def sorting(values: Array) -> Array | slice:
    """Return the order that sorts ``values``.

    Sorting them with the index in their last bits is twice as quick as `np.argsort`, and more so
    beyond the cache. That is left with the few values that differ only in those bits.
    """
    if rising(values):
        return slice(None)
    keys, width = np.clip(values, -_LARGEST, _LARGEST), len(values).bit_length()
    bits, mask, order = keys.view(np.int64), (1 << width) - 1, np.arange(len(values))
    bits &= ~mask
    bits |= order
    keys.sort()
    np.bitwise_and(bits, mask, out=order)
    bits >>= width
    same = np.pad(bits[1:] == bits[:-1], 1)
    close = np.flatnonzero(same[1:] | same[:-1])
    order[close] = order[close][np.argsort(values[order[close]])]
    return order


def merged_sliding(
    low: Array, high: Array, points: Array, *, closed: bool
) -> tuple[Array, Array, Runs]:
    """Do the job of `merged` on sorted ``points`` without a pass over windows whose ends both rise.

    The windows hold their ``low`` ends, and their ``high`` ends if they are ``closed``.
    """
    passed = np.searchsorted(low, points, "right")
    reached = np.searchsorted(high, points, "left" if closed else "right")
    starts = union(np.zeros(1, dtype=int), passed, reached)
    starts = starts[starts < len(low)]
    first, stop = (np.searchsorted(rows, starts, "right") for rows in (passed, reached))
    return first, stop, Runs(starts, len(low))


def merged(first: Array, stop: Array, size: int) -> tuple[Array, Array, Runs | Labels]:
    """Return fewer windows on ``size`` columns, and the given ones that each stands for.

    Only neighbours merge if ``first`` is not sorted, or a table of the windows is too large.
    """
    if not rising(stop) and rising(first):
        # Each first column has a line of the table, with a cell for every stop up to its last.
        starts = run_starts(first)
        widths = np.zeros(size + 2, dtype=int)
        widths[first[starts] + 1] = np.maximum.reduceat(stop, starts) - first[starts] + 1
        lines = np.cumsum(widths)
        if lines[-1] <= _CELLS_PER_ROW * len(first):
            origins = lines[:-1] - np.arange(size + 1)
            cells = origins.take(first)
            cells += stop
            filled = np.zeros(lines[-1], dtype=bool)
            filled[cells] = True
            used, labels = np.flatnonzero(filled), np.empty(lines[-1], dtype=int)
            labels[used] = np.arange(len(used))
            first = np.arange(size + 1).repeat(np.diff(np.searchsorted(used, lines)))
            return first, used - origins[first], Labels(labels.take(cells))
    starts = run_starts(first * (size + 1) + stop)
    return first[starts], stop[starts], Runs(starts, len(first))
