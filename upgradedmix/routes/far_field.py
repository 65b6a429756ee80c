"""Tiles for a likelihood whose tails fall as a power, so that no entry is negligible.

The sorted rows are halved again and again. Seen from farther away than its own length, the
likelihood on a run is a polynomial in x, which a few proxy rows determine.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev

from upgradedmix._typing import Array
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.tiled import Layout, Tile
from upgradedmix.routes.density import Density

_FEW_ROWS, _FEW_WIDTHS = 1200, 100
_SHORTEST = 80
# With this many proxies more than the power, each entry keeps ten digits.
_MORE_PROXIES = 16


class FarField:
    """``rows`` has the shortest runs, then the proxies of every run, which ``x`` ends with."""

    is_sparse = True

    def __init__(
        self, x: Array, log_scale: Array, power: float, place: Callable[[Array], Array]
    ) -> None:
        self._place = place
        order, depth = np.argsort(x, kind="stable"), int(np.log2(len(x) / _SHORTEST))
        edges = np.linspace(0, len(x), 2**depth + 1).astype(int)
        # As in a heap, the halves of run k are the runs 2k + 1 and 2k + 2.
        spans = [
            span for level in range(depth + 1) for span in pairwise(edges[:: 2 ** (depth - level)])
        ]
        runs, (first, stop) = [order[slice(*span)] for span in spans], np.transpose(spans)
        padded = np.concatenate([[-np.inf], x[order], [np.inf]])
        low, high = padded[first + 1], padded[stop]
        # A point between two runs is near to both.
        self._near = np.stack(
            [np.fmin(2 * low - high, padded[first]), np.fmax(2 * high - low, padded[stop + 1])]
        )
        count = int(np.ceil(power)) + _MORE_PROXIES
        nodes = chebyshev.chebpts1(count)
        lagrange = np.linalg.inv(chebyshev.chebvander(nodes, count - 1)).T
        middle, half = (low + high) / 2, (high - low) / 2
        scales = np.array([log_scale[run].min() for run in runs])
        proxies = np.arange(len(runs) * count).reshape(-1, count)
        tiles = []
        for k, run in enumerate(runs[1:], start=1):
            powers = chebyshev.chebvander((x[run] - middle[k]) / (half[k] or 1), count - 1)
            tiles.append(
                Tile(proxies[k], run, lagrange @ powers.T * np.exp(scales[k] - log_scale[run]))
            )
        self.interpolation = MatrixOperator(tiles, proxies.size, Layout(log_scale))
        self.rows = [*runs[len(runs) // 2 :], *(len(x) + proxies[1:])]
        self.x = np.append(x, middle[:, None] + half[:, None] * nodes)
        self.log_scale = np.append(log_scale, scales.repeat(count))

    @classmethod
    def of(cls, kernel: Density, x: Array, log_scale: Array) -> "FarField | None":
        """Return None where a dense matrix is as quick."""
        assert kernel.tail_power is not None
        if len(x) < _FEW_ROWS or kernel.per_row or np.ptp(kernel.row_position(x)) < _FEW_WIDTHS:
            return None
        return cls(x, log_scale, kernel.tail_power, kernel.place)

    def reached(self, points: Array) -> list[Array]:
        """Return the points near each shortest run, then those near only to each parent."""
        places = self._place(points)
        order = np.argsort(places, kind="stable")
        low = places[order].searchsorted(self._near[0]).tolist()
        high = places[order].searchsorted(self._near[1], "right").tolist()
        near = [order[low[k] : high[k]] for k in range(len(low) // 2, len(low))]
        return near + [
            np.concatenate([order[low[(k - 1) // 2] : low[k]], order[high[k] : high[(k - 1) // 2]]])
            for k in range(1, len(low))
        ]
