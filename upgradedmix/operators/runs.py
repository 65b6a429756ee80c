"""Ways to cut a sorted support into runs of neighbouring points."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import run_starts

_CROWD = 8


class Coupling(NamedTuple):
    """A limit on what the rows may say within a run, next to what the direct sample says."""

    most: float
    averaged: int = 1
    """The limit grows with half the run's length up to this factor, as errors average out."""


class Bins:
    """Rows, each of which falls at one of the ``indices`` up to ``size``."""

    def __init__(self, indices: Array, size: int) -> None:
        self._indices, self._size = indices, size

    @cached_property
    def lines(self) -> Array | None:
        """Where the rows of each bin begin and end, if they are sorted and the bins are crowded."""
        indices = self._indices
        if len(indices) < _CROWD * self._size or not rising(indices):
            return None
        return np.searchsorted(indices, np.arange(self._size + 2))

    def add(self, totals: Array, values: Array, how: np.ufunc = np.add) -> Array:
        """Add to ``totals``, or subtract, the ``values`` of the rows in each bin."""
        if (lines := self.lines) is None:
            how.at(totals, self._indices, values)
        else:
            # Counting into one bin time after time waits on memory.
            used = np.flatnonzero(lines[1:] > lines[:-1])
            totals[used] = how(totals[used], np.add.reduceat(values, lines[used]))
        return totals

    def totals(self, values: Array) -> Array:
        return self.add(np.zeros(self._size + 1), values)


def rising(values: Array) -> bool:
    return bool(np.all(values[1:] >= values[:-1]))


def graded_starts(size: int, groups: int) -> Array:
    """Cut ``size`` sorted points into about ``groups`` runs, down to single points at the ends."""
    longest = max(size // groups, 1)
    ramp = np.cumsum(np.ceil(1.08 ** np.arange(np.log(longest) / np.log(1.08)) - 0.5)).astype(int)
    ramp = ramp[ramp < size // 2]
    end = ramp[-1] if len(ramp) else 0
    return union(np.zeros(1, dtype=int), ramp, np.arange(end, size - end, longest), size - ramp)


def middles_of(starts: Array, size: int) -> Array:
    """Return the middle index of each run, where the last run ends at ``size``."""
    return starts + np.diff(starts, append=size) // 2


def heaviest(labels: Array, masses: Array) -> Array:
    """Mark the one with the most mass among those of each label."""
    order, marked = np.lexsort((-masses, labels)), np.zeros(len(labels), dtype=bool)
    marked[order[run_starts(labels[order])]] = True
    return marked


def union(*indices: Array) -> Array:
    """Return the distinct ``indices`` in order. `np.unique` hashes, which is many times slower."""
    joined = np.sort(np.concatenate(indices, axis=None))
    return joined[run_starts(joined)]


def among(values: Array, ordered: Array) -> Array:
    """Do the job of `np.isin` without sorting again."""
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def uncoupled_starts(contrasts: Array, variances: Array, limit: Coupling, spare: int) -> Array:
    """Halve runs until their coupling is within ``limit``, and on until there are ``spare``.

    The coupling is the total of the ``contrasts`` between a run's neighbouring points, times that
    of its ``variances``. Differences of running totals would lose the small ones, so sum by pairs.
    """
    inside = np.broadcast_to(0.0, len(variances))
    levels: list[Array] = []
    while len(inside) > 1:
        half = 1 << len(levels)
        inside, variances = _paired(inside), _paired(variances)
        between = contrasts[half - 1 :: 2 * half]
        inside[: len(between)] += between
        levels.append((inside * variances)[: len(between)])
        levels[-1] /= min(half, limit.averaged)
    # The long runs alone give a floor, which saves ranking most of the short ones.
    floor = np.sort(np.concatenate([each for each in levels if len(each) <= 4 * spare]))[-spare:]
    above: list[Array] = [each[each > floor[0]] for each in levels if len(each) > 4 * spare]
    highest = np.concatenate([floor, *above])
    most = min(limit.most, np.partition(highest, -spare)[-spare])
    cuts = [(2 * np.flatnonzero(each > most) + 1) << k for k, each in enumerate(levels)]
    return union(np.zeros(1, dtype=int), *cuts)


def _paired(values: Array) -> Array:
    sums = np.empty((len(values) + 1) // 2)
    sums[-1] = values[-1]
    np.add(values[:-1:2], values[1::2], out=sums[: len(values) // 2])
    return sums
