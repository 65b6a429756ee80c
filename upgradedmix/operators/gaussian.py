"""Normal rows that each have their own scale, in a basis of narrower normal bumps.

A normal density is the convolution of two narrower ones, and the trapezoid rule takes that
integral to any accuracy with a few dozen nodes. Rows of about the same scale, a tier, share the
nodes and the bump at each of them.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.convolved import FARTHEST, Basis, Convolution, Terms, usual
from upgradedmix.operators.falloff import ROUGH_TOLERANCE, TOLERANCE, few_bits
from upgradedmix.operators.lumps import LumpedField
from upgradedmix.operators.near import NearField
from upgradedmix.operators.runs import union

# A tier's variances run from 2 to 4 times that of its bumps.
_WIDEST = np.sqrt(3)
# Keys are 2⁵² apart from one tier to the next.
_TIER_KEYS = 1 << 52
# Not a power of two, which would make a transposition thrash the cache.
_IN_CACHE = 1500
_ENTRY_COST = 12


class Gaussians(Convolution, Basis):
    """Rows whose likelihood is ``exp(-((centres - z) / scales)² / 2 + shortfalls)``.

    Errors count against an entry plus ``floor``. ``homes`` are the allowed z nearest the centres.
    """

    def __init__(
        self,
        centres: Array,
        scales: Array,
        homes: Array,
        log_scale: Array,
        floor: float,
        tolerance: float = TOLERANCE,
    ) -> None:
        self._centres, self._scales, self._homes = centres, scales, homes
        self.log_scale, self._floor, self._tolerance = log_scale, floor, tolerance
        shortfalls = np.square((centres - homes) / scales) / 2
        levels = (2 * np.log2(scales / scales.min())).astype(int)
        sizes = np.bincount(levels)
        self._tiers = (np.cumsum(sizes > 0) - 1)[levels]
        self._bumps = scales.min() * np.exp2((np.flatnonzero(sizes) - 1) / 2)
        self.width = usual(scales)
        self._steps = few_bits(self._bumps * np.pi / np.sqrt(np.log(20 / tolerance)))
        reach = np.sqrt(2 * (shortfalls.max() - np.log(tolerance * floor)))
        nodes = 2 * reach * np.max(self._bumps / self._steps)
        self._length, self._row_length = int(nodes) + 1, int(_WIDEST * nodes) + 1
        self._starts = self._first_nodes(centres, self._tiers, self._row_length)
        keys = self._keys(self._starts, self._tiers)
        # With a page to spare on either side, a point meets all of its nodes or no row.
        self._pages = union(union(keys)[:, None] + np.arange(-1, 3))
        self._slots = self._slot(self._starts, self._pages.searchsorted(keys))
        self.size = len(self._pages) * self._row_length
        self._shortfalls = shortfalls

    def _first_nodes(self, places: Array, tiers: Array, length: int) -> Array:
        in_steps = (places / self._steps[tiers]).clip(-FARTHEST, FARTHEST)
        return np.ceil(in_steps - length / 2).astype(int)

    def _keys(self, nodes: Array, tiers: Array) -> Array:
        """Number the pages of nodes, each as long as the run that a row has."""
        return nodes // self._row_length + tiers * _TIER_KEYS

    def _slot(self, nodes: Array, pages: Array) -> Array:
        return pages * self._row_length + nodes % self._row_length

    @cached_property
    def _rows(self) -> Terms:
        bumps, steps = self._bumps[self._tiers], self._steps[self._tiers]
        rest = np.sqrt(np.square(self._scales) - np.square(bumps))
        heights = np.exp(self._shortfalls) * steps * self._scales / (rest * bumps)
        offsets = (self._starts * steps - self._centres) / rest
        values = np.empty((1, len(rest), self._row_length))
        _bells(offsets, steps / rest, heights / np.sqrt(2 * np.pi), values[0])
        return Terms(self.size, np.ones(len(rest), dtype=int), self._slots, values)

    def basis(self, places: Array) -> Basis:
        return self

    def terms(self, places: Array, derivatives: int = 0) -> Terms:
        tiers = np.arange(len(self._bumps))
        starts = self._first_nodes(places[:, None], tiers, self._length)
        keys = self._keys(starts, tiers)
        pages = self._pages.searchsorted(keys.T).T
        met = self._pages.take(pages + 1, mode="clip") == keys + 1
        met &= self._pages.take(pages, mode="clip") == keys
        owners, tiers = np.nonzero(met)
        starts, bumps, steps = starts[met], self._bumps[tiers], self._steps[tiers]
        offsets, steps = (starts * steps - places[owners]) / bumps, steps / bumps
        values = np.empty((1 + derivatives, len(starts), self._length))
        _bells(offsets, steps, np.ones(len(starts)), values[0])
        if derivatives:
            rates = (offsets / bumps)[:, None] + np.outer(steps / bumps, np.arange(self._length))
            np.multiply(values[0], rates, out=values[1])
        if derivatives > 1:
            values[2] = values[1] * rates - values[0] / np.square(bumps)[:, None]
        return Terms(self.size, met.sum(axis=1), self._slot(starts, pages[met]), values)

    def at_rows(self, moments: Array) -> Array:
        return self._rows.sums(moments)

    def _series(self, stack: Array) -> Array:
        return self._rows.moments(stack)

    @cached_property
    def near(self) -> NearField:
        return LumpedField(lambda u: np.exp(-u * u / 2), self._centres, self._scales, self._homes)

    @property
    def rough(self) -> Gaussians:
        return self if self._tolerance == ROUGH_TOLERANCE else self._rough

    @cached_property
    def _rough(self) -> Gaussians:
        rows = self._centres, self._scales, self._homes, self.log_scale
        return Gaussians(*rows, 1e3 * self._floor, ROUGH_TOLERANCE)

    def entries(self, points: int) -> int:
        """Return the most numbers that are held for the rows, or for a search and these points."""
        searched = points + len(union(self._slots))
        return max(len(self._slots) * self._row_length, searched * len(self._bumps) * self._length)

    @property
    def cost(self) -> float:
        return _ENTRY_COST * self._row_length * len(self._centres)


def _bells(offsets: Array, steps: Array, heights: Array, out: Array) -> None:
    """Write ``heights * exp(-(offsets + j * steps)² / 2)`` to each column j of ``out``."""
    table = np.empty((out.shape[1], min(len(out), _IN_CACHE)))
    for begin in range(0, len(out), _IN_CACHE):
        part = slice(begin, begin + _IN_CACHE)
        offset, step = offsets[part], steps[part]
        values = table[:, : len(offset)]
        # Two products an entry take a fifth of the time of an exponential.
        values[0] = heights[part] * np.exp(-offset * offset / 2)
        ratio, decay = np.exp(-step * (offset + step / 2)), np.exp(-step * step)
        for before, after in pairwise(values):
            np.multiply(before, ratio, out=after)
            ratio *= decay
        out[part] = values.T
