"""Divides the rows into runs of neighbours, each of which reaches few of the support points."""

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.boxes import in_boxes
from upgradedmix.operators.panels import run_starts
from upgradedmix.routes.density import NEGLIGIBLE, Density
from upgradedmix.routes.samples import spaced

_MANY_ROWS, _PROBES = 3000, 150
_SHORTEST, _LONGEST = 128, 1024
# A rounded value can span many widths, and so meet many more points than other rows do.
_SHORTEST_ROUNDED = 16
_TINY = 1e-300
# With more of the rows within one row's reach, a single dense matrix is quicker.
_DENSE_SHARE = 0.3
_TAIL = 0.03


@record
class Tiling:
    """Runs of ``rows``, and the (runs, d) corners of the box outside which each run is 0."""

    rows: list[Array]
    low: Array
    high: Array
    is_sparse: bool

    @classmethod
    def of(cls, kernel: Density, x: Array, log_scale: Array) -> Tiling | None:
        """Return None where most rows reach most points."""
        is_rounded = kernel.discrete and kernel.shifts and not kernel.per_row
        shortest = _SHORTEST_ROUNDED if is_rounded else _SHORTEST
        if len(x) <= 3 * shortest or not np.isfinite(kernel.reach):
            return None
        if kernel.dim == 1 and all(
            each.max() <= 2 * each.min() for each in kernel.per_row.values()
        ):
            return cls._along_a_line(shortest, *_boxes(kernel, x, log_scale))
        probes = spaced(len(x), _PROBES)
        centres, low, high = _boxes(kernel.take(probes), x[probes], log_scale[probes])
        shares = ((low[:, None] <= centres) & (centres <= high[:, None])).all(axis=2).mean(axis=0)
        share = shares.mean() - 1 / _PROBES
        # Tiles pay anyway for the many atoms of a long tail, or of a vector z.
        has_tail = np.quantile(shares, _TAIL) < _DENSE_SHARE
        if share > _DENSE_SHARE and not (has_tail if kernel.dim == 1 else len(x) >= _MANY_ROWS):
            return None
        centres, low, high = _boxes(kernel, x, log_scale)
        length = np.clip(share * len(x) / 2**kernel.dim, _SHORTEST, _LONGEST)
        # The tree halves the rows at each level, by the side of their boxes that varies most.
        sides = np.clip(np.hstack([centres, low, high]), centres.min(), centres.max())
        depth = int(np.log2(len(x) / length) + 0.5)
        runs = _leaves(KDTree(sides, leafsize=len(x) // 2**depth + 1).tree)
        runs.sort(key=lambda run: low[run, 0].min())
        return cls._around(runs, low, high, is_sparse=bool(share <= _DENSE_SHARE))

    @classmethod
    def _along_a_line(cls, shortest: int, centres: Array, low: Array, high: Array) -> Tiling | None:
        """Cut rows, whose neighbours have like boxes, into runs far shorter than those boxes."""
        order = np.argsort(centres[:, 0], kind="stable")
        stride = shortest // 4
        marks = order[::stride]
        gaps, lengths = np.diff(centres[marks, 0]), (high - low)[marks[1:], 0]
        spans = gaps / np.maximum(lengths, gaps + _TINY)
        if spans.sum() < 1 / _DENSE_SHARE - 1:
            return None
        filled = np.cumsum(np.clip(spans / _DENSE_SHARE, stride / _LONGEST, stride / shortest))
        runs = np.split(order, stride * run_starts(np.floor(filled))[1:])
        return cls._around(runs, low, high, is_sparse=True)

    @classmethod
    def _around(
        cls, runs: list[Array], low: Array, high: Array, *, is_sparse: bool
    ) -> Tiling | None:
        lows = [low[run].min(axis=0) for run in runs]
        highs = [high[run].max(axis=0) for run in runs]
        return cls(runs, np.array(lows), np.array(highs), is_sparse) if len(runs) > 1 else None

    def reached(self, points: Array) -> list[Array]:
        """Return for each run the indices of the ``points`` in its box."""
        if len(points) > _MANY_ROWS and not self.is_sparse:
            probed = self.reached(points[spaced(len(points), _PROBES)])
            if np.mean([len(each) for each in probed]) > _PROBES / 2:
                return [np.arange(len(points))] * len(self.rows)
        return in_boxes(points.reshape(len(points), self.low.shape[1]), self.low, self.high)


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
