"""Divides the rows into runs of neighbours, each of which reaches few of the support points."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._typing import Array
from upgradedmix.routes.density import NEGLIGIBLE, Density
from upgradedmix.routes.samples import spaced

_FEW_ROWS, _MANY_ROWS, _PROBES = 400, 3000, 150
_SHORTEST, _LONGEST = 128, 1024
# With more of the rows within one row's reach, a single dense matrix is quicker.
_DENSE_SHARE = 0.3


@dataclass(frozen=True)
class Tiling:
    """Runs of ``rows``, and the (runs, d) corners of the box outside which each run is 0."""

    rows: list[Array]
    low: Array
    high: Array
    is_sparse: bool

    @classmethod
    def of(cls, kernel: Density, x: Array, log_scale: Array) -> "Tiling | None":
        """Return None where most rows reach most points."""
        if len(x) <= _FEW_ROWS or not np.isfinite(kernel.reach):
            return None
        probes = spaced(len(x), _PROBES)
        centres, low, high = _boxes(kernel.take(probes), x[probes], log_scale[probes])
        within = (low[:, None] <= centres) & (centres <= high[:, None])
        share = (within.all(axis=2).sum() - _PROBES) / _PROBES**2
        # A vector z has so many atoms that tiles pay anyway, in the cache and in the factor.
        if share > _DENSE_SHARE and (kernel.dim == 1 or len(x) < _MANY_ROWS):
            return None
        centres, low, high = _boxes(kernel, x, log_scale)
        length = np.clip(share * len(x) / 2**kernel.dim, _SHORTEST, _LONGEST)
        if kernel.dim == 1 and not kernel.per_row:
            runs = np.array_split(np.argsort(centres[:, 0], kind="stable"), len(x) // int(length))
        else:
            # The tree halves the rows at each level, by the side of their boxes that varies most.
            sides = np.clip(np.hstack([centres, low, high]), centres.min(), centres.max())
            depth = int(np.log2(len(x) / length) + 0.5)
            runs = _leaves(KDTree(sides, leafsize=len(x) // 2**depth + 1).tree)
            runs.sort(key=lambda run: low[run, 0].min())
        if len(runs) == 1:
            return None
        return cls(
            runs,
            np.array([low[run].min(axis=0) for run in runs]),
            np.array([high[run].max(axis=0) for run in runs]),
            bool(share <= _DENSE_SHARE),
        )

    def reached(self, points: Array) -> list[Array]:
        """Return for each run the indices of the ``points`` in its box."""
        if not self.is_sparse and len(points) > _MANY_ROWS:
            return [np.arange(len(points))] * len(self.rows)
        points = points.reshape(len(points), self.low.shape[1])
        order = np.argsort(points[:, 0], kind="stable")
        first = points[order, 0].searchsorted(self.low[:, 0]).tolist()
        stop = points[order, 0].searchsorted(self.high[:, 0], "right").tolist()
        strips = [order[begin:end] for begin, end in zip(first, stop, strict=True)]
        if points.shape[1] == 1:
            return strips
        return [
            strip[((low <= points[strip]) & (points[strip] <= high)).all(axis=1)]
            for strip, low, high in zip(strips, self.low, self.high, strict=True)
        ]


def _leaves(node: KDTree.node) -> list[Array]:
    if isinstance(node, KDTree.leafnode):
        return [node.idx]
    return _leaves(node.less) + _leaves(node.greater)


def _boxes(kernel: Density, x: Array, log_scale: Array) -> list[Array]:
    """Return, as (rows, d), where each row peaks and the ends of where it is not negligible."""
    centres = kernel.locate(x)
    # A row that is far from every allowed point is scaled by much less than its peak.
    shortfall = np.clip(kernel.logpdf(x, centres) - log_scale, 0, 1e100)
    below, above = kernel.neighbourhood(x, NEGLIGIBLE + np.nan_to_num(shortfall))
    return [side.reshape(len(x), -1) for side in (centres, centres - below, centres + above)]
