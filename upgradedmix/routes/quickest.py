"""Chooses the form in which the likelihood of some rows is evaluated."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.routes.columns import Columns, Use
from upgradedmix.routes.convolved import convolved
from upgradedmix.routes.density import Density
from upgradedmix.routes.gridded import GriddedColumns
from upgradedmix.routes.octaves import OctaveColumns
from upgradedmix.routes.rates import RateColumns
from upgradedmix.routes.separable import SeparableColumns
from upgradedmix.routes.sieve import SievedColumns

_FEW_ROWS, _FEW_ENTRIES = 500, 1e6
# Multiply-adds that an entry is worth: if few are needed, and if they are dense or differenced.
_CHEAP, _DEAR = 5, 30


def columns_of(kernel: Density, x: Array, log_scale: Array, homes: Array, use: Use) -> Columns:
    """Return the quickest columns for rows that are scaled at their ``homes``."""
    if kernel.normal_precision is not None:
        return SeparableColumns(kernel, x, log_scale, use)
    if kernel.holds_mean_and_sd:
        return OctaveColumns(kernel, x, log_scale)
    if kernel.is_laplace and len(x) >= _FEW_ROWS:
        return RateColumns(kernel, x, log_scale)
    if use.probes is not None:
        return SievedColumns(kernel, x, log_scale, homes, use.probes)
    if not (kernel.smooth and kernel.located and kernel.dim == 1):
        return Columns(kernel, x, log_scale)
    entries = len(x) * len(use.busy)
    # The probability of a rounded value takes ten times as long as a density.
    is_costly = len(x) >= _FEW_ROWS or (kernel.discrete and 10 * entries > _FEW_ENTRIES)
    if is_costly and (columns := convolved(kernel, x, log_scale, homes, use)):
        # The atoms may be half as many as the rows.
        dense = max(entries, len(x) ** 2 / 2)
        is_cheap = kernel.has_slopes and np.isfinite(kernel.reach)
        if use.once or columns.convolution.cost < dense * (_CHEAP if is_cheap else _DEAR):
            return columns
    varies_in_scale_alone = set(kernel.per_row) <= {*kernel.row_arguments[:1]}
    if entries > _FEW_ENTRIES and varies_in_scale_alone and not use.once:
        return GriddedColumns(kernel, x, log_scale, homes, use)
    return Columns(kernel, x, log_scale)
