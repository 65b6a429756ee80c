"""The likelihood of Laplace noise with a scale by row, interpolated from a few shared scales."""

from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.chebyshev import lagrange_table
from upgradedmix.operators.interpolated import InterpolatedOperator, Piece
from upgradedmix.operators.laplace import LaplaceOperator
from upgradedmix.routes.candidates import count_below
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.reduction import bands_of
from upgradedmix.routes.samples import distinct

# Within a band, so many scales keep every entry to rounding error, and to four digits.
_EXACT, _ROUGH = 16, 4
_FEW_ROWS, _FEW_POINTS, _MOST_SHORTFALL = 300, 400, 8
# Scales from 0 past which dividing by one would cost a row its tenth digit.
_FARTHEST = 1e6

type Shared = tuple[Array, Array]
"""A few rates, and the share of each in every row's likelihood."""


@record
class _Band:
    """Some ``rows`` of like scale, in the order of their ``centres``."""

    rows: Array
    centres: Array
    rates: Array
    peaks: Array

    @cached_property
    def exact(self) -> Shared:
        return self._shared(_EXACT)

    @cached_property
    def rough(self) -> Shared:
        return self._shared(_ROUGH)

    def _shared(self, size: int) -> Shared:
        if len(rates := distinct(self.rates)) <= size:
            return rates, self.peaks * (self.rates == rates[:, None])
        middle, half = (rates[-1] + rates[0]) / 2, np.ptp(rates) / 2
        shares = lagrange_table((self.rates - middle) / half, size)
        return middle + half * chebyshev.chebpts1(size), self.peaks * shares


class _Blend(Operator):
    """The likelihood of a ``band`` at sorted ``points``, from its shared rates."""

    def __init__(self, band: _Band, points: Array, *, rough: bool) -> None:
        self._band, self._points, cells = band, points, count_below(points, band.centres)
        self._terms = [
            (LaplaceOperator(band.centres * rate, points * rate, cells), share)
            for rate, share in zip(*(band.rough if rough else band.exact), strict=True)
        ]

    def dot(self, weights: Array) -> Array:
        return np.asarray(sum(each.dot(weights) * share for each, share in self._terms))

    def rdot(self, values: Array) -> Array:
        return np.asarray(sum(each.rdot(values * share) for each, share in self._terms))

    def rough(self) -> Operator:
        return _Blend(self._band, self._points, rough=True)


class RateColumns(Columns):
    """Takes few points, rare scales and rows far from every allowed z entry by entry."""

    is_sparse = True

    @cached_property
    def _bands(self) -> tuple[list[_Band], Array]:
        """The bands of rows, and then the other rows."""
        centres = self.kernel.locate(self.x)
        rates = np.broadcast_to(1 / self.kernel.spread(self.x), len(centres))
        shortfall = self.kernel.logpdf(self.x, centres) - self.log_scale
        others = ~(shortfall < _MOST_SHORTFALL) | (np.abs(centres) * rates > _FARTHEST)
        labels, order, bands = bands_of(rates), np.argsort(centres), []
        for label in np.unique(labels):
            rows = order[((labels == label) & ~others)[order]]
            if len(rows) < _FEW_ROWS:
                others[rows] = True
            else:
                bands.append(_Band(rows, centres[rows], rates[rows], np.exp(shortfall[rows])))
        return bands, np.flatnonzero(others)

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        if len(points) < _FEW_POINTS or not self._bands[0]:
            return super().operator(points, store=store, rough=rough)
        (bands, others), order = self._bands, np.argsort(points, kind="stable")
        sorting = sparse.csr_array((np.ones(len(points)), (order, np.arange(len(points)))))
        ordered = points[order]
        pieces = [Piece(band.rows, _Blend(band, ordered, rough=rough), sorting) for band in bands]
        if len(others):
            plain = self.take(others).operator(points, store=store, rough=rough)
            pieces.append(Piece.at(others, plain, np.ones(len(points), dtype=bool)))
        return InterpolatedOperator(pieces, self.log_scale)
