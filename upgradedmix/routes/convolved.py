"""The likelihood of rows that differ only by a shift, where they span many widths."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.convolved import FARTHEST, Convolution, ConvolvedOperator
from upgradedmix.operators.multipole import Profile
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import distinct

_FEW_ROWS, _FEW_WIDTHS = 500, 40
_LEAST_TOTAL = 1e6
_MOST_SHORTFALL = 300


class ConvolvedColumns(Columns):
    is_sparse = True

    def __init__(
        self, kernel: Density, x: Array, log_scale: Array, homes: Array, profile: Profile
    ) -> None:
        super().__init__(kernel, x, log_scale)
        self._homes, self.profile = homes, profile

    @cached_property
    def _convolution(self) -> Convolution:
        factors = np.exp(_log_peak(self.kernel) - self.log_scale)
        centres = self.kernel.locate(self.x)
        return Convolution(self.profile, centres, self._homes, factors, self.log_scale)

    def operator(
        self, points: Array, *, store: bool = True, rough: bool = False
    ) -> ConvolvedOperator:
        return self._convolution.operator(points)

    def matrix(self, points: Array) -> ConvolvedOperator:
        return self.operator(points)


def columns_of(
    kernel: Density,
    x: Array,
    log_scale: Array,
    homes: Array,
    total: float = 0,
    profile: Profile | None = None,
) -> Columns:
    """Return the quickest columns for rows scaled at their ``homes``.

    No row's density falls much below one ``total``-th of that at its home. A ``profile`` fitted
    to another rule of the same rows spares fitting one.
    """
    if len(x) >= _FEW_ROWS and kernel.smooth and not kernel.per_row and kernel.shifts:
        profile = profile or _profile(kernel, x, log_scale, 1 / max(total, _LEAST_TOTAL))
        if profile is not None:
            return ConvolvedColumns(kernel, x, log_scale, homes, profile)
    return Columns(kernel, x, log_scale)


def _profile(kernel: Density, x: Array, log_scale: Array, floor: float) -> Profile | None:
    centres, width, peak = kernel.locate(x), float(np.max(kernel.spread(x))), _log_peak(kernel)
    shortfall, span = max(peak - log_scale.min(), 0), 2 * np.abs(centres).max()
    if shortfall > _MOST_SHORTFALL or span > FARTHEST / 1000 * width:
        return None
    if len(distinct(np.floor(centres / width))) < _FEW_WIDTHS:
        return None

    def shape(offsets: Array) -> Array:
        return np.exp(kernel.logpdf(kernel.place(offsets), np.zeros(1)) - peak)

    return Profile.fitted(shape, width, span, floor * np.exp(-shortfall))


def _log_peak(kernel: Density) -> float:
    return float(kernel.logpdf(kernel.place(np.zeros(1)), np.zeros(1))[0])
