"""The likelihood of rows that differ only by a shift, where they span many widths."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.convolved import FARTHEST, Convolution, ConvolvedOperator, usual
from upgradedmix.operators.falloff import Falloff
from upgradedmix.operators.gaussian import Gaussians
from upgradedmix.operators.shifted import Shifted
from upgradedmix.operators.stacked import Lines
from upgradedmix.routes.columns import MAX_STORED, Columns, Use
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import distinct, spaced

_FEW_WIDTHS, _PROBES = 40, 2000
# Rows are heaped if this share of them are the least gap apart, and that is so many widths.
_FILLED, _COARSE = 0.3, 1.1
_MOST_SHORTFALL, _MOST_BY_ROW = 300, 60


class ConvolvedColumns(Columns):
    """Evaluates the kernel only to fit the ``falloff`` of its ``convolution``, if that has one."""

    is_sparse = adds_costs = True

    def __init__(
        self,
        kernel: Density,
        x: Array,
        log_scale: Array,
        convolution: Convolution,
        falloff: Falloff | None = None,
    ) -> None:
        super().__init__(kernel, x, log_scale)
        self.convolution, self.falloff = convolution, falloff

    def operator(
        self, points: Array, *, store: bool = True, rough: bool = False
    ) -> ConvolvedOperator:
        return ConvolvedOperator(self.convolution, points)

    def cost_at(self, points: Array) -> float:
        """Return `Convolution.cost`, once the basis has grown to serve a sample of ``points``."""
        self.convolution.basis(points[spaced(len(points), _PROBES)])
        return self.convolution.cost

    def matrix(self, points: Array) -> Lines:
        return super().matrix(points) if self._are_heaped else self.operator(points)

    def factorable(self, points: Array) -> Operator:
        return super().operator(points) if self._are_heaped else self.operator(points)

    @cached_property
    def _are_heaped(self) -> bool:
        """Whether many fits may tie on the rows' coarse grid, so that a rough factor is no use."""
        kernel = self.kernel
        if kernel.per_row:
            return False
        gaps = np.diff(distinct(kernel.locate(self.x))) / np.max(kernel.spread(self.x))
        is_filled = _COARSE < gaps.min() > np.quantile(gaps, _FILLED) / 1.5
        return bool(is_filled and (kernel.discrete or np.isfinite(kernel.reach)))


def convolved(
    kernel: Density, x: Array, log_scale: Array, homes: Array, use: Use
) -> ConvolvedColumns | None:
    """Return None where the rows span few widths, or some are too far out of bounds."""
    if not (kernel.stretches_by_row if kernel.per_row else kernel.shifts):
        return None
    centres, widths = kernel.locate(x), kernel.spread(x)
    peaks = kernel.logpdf(kernel.place(np.zeros(1)), np.zeros(1))
    shortfall, span = max(np.max(peaks - log_scale), 0), 2 * np.abs(centres).max()
    if shortfall > _MOST_SHORTFALL or span > FARTHEST / 1000 * np.min(widths):
        return None
    if use.falloff is None and len(distinct(np.floor(centres / usual(widths)))) < _FEW_WIDTHS:
        return None
    if isinstance(widths, np.ndarray) and kernel.is_normal:
        if shortfall > _MOST_BY_ROW:
            return None
        gaussians = Gaussians(centres, widths, homes, log_scale, use.floor)
        # A certificate takes twice as many points as the fit.
        if gaussians.entries(2 * len(use.busy)) > MAX_STORED:
            return None
        return ConvolvedColumns(kernel, x, log_scale, gaussians.rough if use.rough else gaussians)

    first, varies = int(np.argmin(widths)), isinstance(widths, np.ndarray)
    sharpest, floor = kernel.take(slice(first, first + 1)), use.floor * np.exp(-shortfall)
    peak = sharpest.logpdf(sharpest.place(np.zeros(1)), np.zeros(1))

    def shape(offsets: Array) -> Array:
        return np.exp(sharpest.logpdf(sharpest.place(offsets), np.zeros(1)) - peak)

    falloff = use.falloff or Falloff.fitted(shape, float(np.min(widths)), span, floor, blend=varies)
    if falloff is None:
        return None
    falloff = falloff.rough if use.rough else falloff
    stretches = widths / falloff.width
    shifted = Shifted(falloff, centres, stretches, homes, np.exp(peaks - log_scale), log_scale)
    return ConvolvedColumns(kernel, x, log_scale, shifted, falloff)
