"""The likelihood of rows that differ only by a shift, where they span many widths."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.convolved import FARTHEST, Convolution, ConvolvedOperator
from upgradedmix.operators.falloff import Falloff
from upgradedmix.operators.stacked import Lines
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import distinct

_FEW_WIDTHS, _COARSE = 40, 0.3
_MOST_SHORTFALL = 300


class ConvolvedColumns(Columns):
    """Evaluates the kernel only to fit its ``falloff``."""

    falloff: Falloff
    is_sparse = True

    def __init__(
        self, kernel: Density, x: Array, log_scale: Array, homes: Array, falloff: Falloff
    ) -> None:
        super().__init__(kernel, x, log_scale)
        self._homes, self.falloff = homes, falloff

    @cached_property
    def convolution(self) -> Convolution:
        factors = np.exp(_log_peak(self.kernel) - self.log_scale)
        centres = self.kernel.locate(self.x)
        return Convolution(self.falloff, centres, self._homes, factors, self.log_scale)

    def operator(
        self, points: Array, *, store: bool = True, rough: bool = False
    ) -> ConvolvedOperator:
        return self.convolution.operator(points)

    def matrix(self, points: Array) -> Lines:
        return super().matrix(points) if self._are_heaped else self.operator(points)

    def factorable(self, points: Array) -> Operator:
        return super().operator(points) if self._are_heaped else self.operator(points)

    @cached_property
    def _are_heaped(self) -> bool:
        """Whether many fits may tie on the rows' coarse grid, so that a rough factor is no use."""
        kernel = self.kernel
        step = np.diff(distinct(kernel.locate(self.x))).min() / np.max(kernel.spread(self.x))
        return bool(step > _COARSE and (kernel.discrete or np.isfinite(kernel.reach)))


def fitted_falloff(kernel: Density, x: Array, log_scale: Array, floor: float) -> Falloff | None:
    """Return None where the rows span few widths, or some are too far out of bounds."""
    centres, width, peak = kernel.locate(x), float(np.max(kernel.spread(x))), _log_peak(kernel)
    shortfall, span = max(peak - log_scale.min(), 0), 2 * np.abs(centres).max()
    if shortfall > _MOST_SHORTFALL or span > FARTHEST / 1000 * width:
        return None
    if len(distinct(np.floor(centres / width))) < _FEW_WIDTHS:
        return None

    def shape(offsets: Array) -> Array:
        return np.exp(kernel.logpdf(kernel.place(offsets), np.zeros(1)) - peak)

    return Falloff.fitted(shape, width, span, floor * np.exp(-shortfall))


def _log_peak(kernel: Density) -> float:
    return float(kernel.logpdf(kernel.place(np.zeros(1)), np.zeros(1))[0])
