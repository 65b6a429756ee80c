"""Finds by trial how far the rows of a kernel with no stated geometry reach."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.density import NEGLIGIBLE, Density
from upgradedmix.routes.samples import spaced
from upgradedmix.routes.tiling import Tiling

_FEW_ROWS, _SAMPLED = 400, 150
_SHORTEST, _LONGEST, _IN_CACHE = 96, 512, 1 << 16
# With more entries than this share to keep, a single dense matrix is quicker.
_DENSE_SHARE = 0.4


class SievedColumns(Columns):
    """Meets each row once at all the sorted ``probes``, and after that only where it mattered."""

    def __init__(
        self, kernel: Density, x: Array, log_scale: Array, homes: Array, probes: Array
    ) -> None:
        super().__init__(kernel, x, log_scale)
        self._homes, self._probes = homes, probes

    def _matters(self, points: Array, rows: Array) -> Array:
        logs = self.kernel.take(rows).logpdf(self.x[rows], points[:, None])
        return logs > self.log_scale[rows] - NEGLIGIBLE

    @cached_property
    def _tiling(self) -> Tiling | None:
        probes, size = self._probes, len(self.x)
        if size <= _FEW_ROWS:
            return None
        sampled = (
            probes[spaced(len(probes), _SAMPLED)],
            np.linspace(probes[0], probes[-1], _SAMPLED),
        )
        share, of_range = (self._matters(each, spaced(size, _SAMPLED)).mean() for each in sampled)
        if min(share, of_range) > _DENSE_SHARE:
            return None
        length = int(np.clip(share * size / 2, _SHORTEST, _LONGEST))
        runs = np.array_split(np.argsort(self._homes, kind="stable"), size // length + 1)
        pieces = np.array_split(probes, len(probes) * length // _IN_CACHE + 1)
        padded, ends = np.pad(probes, 1, constant_values=(-np.inf, np.inf)), []
        for run in runs:
            met = np.concatenate([self._matters(piece, run).any(axis=1) for piece in pieces])
            # The reach ends at the next probes, beyond those that matter and the rows' homes.
            places = np.append(np.flatnonzero(met), probes.searchsorted(self._homes[run]))
            ends.append(padded.take([places.min(), places.max() + 2], mode="clip"))
        low, high = np.hsplit(np.array(ends), 2)
        return Tiling(runs, low, high, is_sparse=bool(share <= _DENSE_SHARE))
