"""Finds by trial how far the rows of a kernel with no stated geometry reach, and their rank."""

from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.tiled import Tile, TiledOperator
from upgradedmix.routes.columns import MAX_STORED, Columns
from upgradedmix.routes.density import NEGLIGIBLE, Density
from upgradedmix.routes.samples import spaced
from upgradedmix.routes.tiling import Tiling

_FEW_ROWS, _SAMPLED = 400, 150
_SHORTEST, _LONGEST, _IN_CACHE = 96, 512, 1 << 16
# With more entries than this share to keep, a single dense matrix is quicker.
_DENSE_SHARE = 0.4
_BEYOND_CACHE, _RANK, _ERROR = 2e7, 32, 5e-13


@record
class _Thin:
    """The block ``left @ right``. The calls of SciPy's operators cost as much as these products."""

    left: Array
    right: Array
    __array_ufunc__ = None

    @property
    def T(self) -> _Thin:
        return _Thin(self.right.T, self.left.T)

    def __rmatmul__(self, vectors: Array) -> Array:
        return vectors @ self.left @ self.right


class SievedColumns(Columns):
    """Meets each row once at all the sorted ``probes``, and after that only where it mattered."""

    def __init__(
        self, kernel: Density, x: Array, log_scale: Array, homes: Array, probes: Array
    ) -> None:
        super().__init__(kernel, x, log_scale)
        self._homes, self._probes = homes, probes

    def factorable(self, points: Array) -> Operator:
        return super().operator(points)

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if store and not self.is_sparse and _BEYOND_CACHE < self.entries(points) <= MAX_STORED:
            pattern = self._pattern(points)
            if len(pattern) == 1:
                runs = np.array_split(np.argsort(self._homes), len(self.x) // _LONGEST + 1)
                pattern = [(pattern[0][0], run) for run in runs]
            # Under a smooth kernel, rows with close homes are sums of a few common ones.
            if not isinstance(self._tile(points, *pattern[len(pattern) // 2]).block, np.ndarray):
                tiles = [self._tile(points, *each) for each in pattern]
                return TiledOperator(tiles.__iter__, len(points), self.log_scale)
        return super().operator(points, store=store, rough=rough)

    def _tile(self, points: Array, lines: Array, rows: Array) -> Tile:
        """Return the tile as a product of thin factors, if those give back its entries."""
        block, rng = self.block(points[lines], rows), np.random.default_rng(0)
        if min(block.shape) < 4 * _RANK:
            return Tile(lines, rows, block)
        tops, probes = block.max(axis=0), rng.normal(size=(len(rows), 2))
        sketch = rng.normal(size=(_RANK, len(lines))) @ block / tops
        _, sizes, right = np.linalg.svd(sketch, full_matrices=False)
        right = right[sizes > 3e-16 * sizes[0]]
        both = block @ (np.hstack([right.T, probes]) / tops[:, None])
        left = both[:, :-2].copy()
        if not np.abs(left @ (right @ probes) - both[:, -2:]).max() < _ERROR:
            return Tile(lines, rows, block)
        return Tile(lines, rows, _Thin(left, right * tops))  # type: ignore[arg-type]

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
