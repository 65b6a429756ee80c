"""Chooses the form in which the likelihood of some rows is evaluated."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.convolved import usual
from upgradedmix.routes.columns import Columns, Use
from upgradedmix.routes.convolved import convolved
from upgradedmix.routes.density import Density
from upgradedmix.routes.gridded import GriddedColumns
from upgradedmix.routes.octaves import OctaveColumns
from upgradedmix.routes.rates import RateColumns
from upgradedmix.routes.samples import distinct
from upgradedmix.routes.separable import SeparableColumns
from upgradedmix.routes.sieve import SievedColumns

_FEW_ROWS, _FEW_ENTRIES, _FEW_BLENDED = 500, 1e6, 1e7
# Multiply-adds that an entry is worth: if few are needed, and if they are dense or differenced.
_CHEAP, _DEAR = 5, 30
# The same against blended widths, for an entry in reach: of a direct point, of an atom, and if it
# is used once.
_BUSY, _MOVING, _ONCE = 6, 60, 100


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
    budget = _budget(Columns(kernel, x, log_scale), homes, use)
    columns = convolved(kernel, x, log_scale, homes, use) if budget else None
    if columns is not None and (budget == np.inf or columns.cost_at(homes) < budget):
        return columns
    varies_in_scale_alone = set(kernel.per_row) <= {*kernel.row_arguments[:1]}
    if entries > _FEW_ENTRIES and varies_in_scale_alone and not use.once:
        return GriddedColumns(kernel, x, log_scale, homes, use)
    return Columns(kernel, x, log_scale)


def _budget(plain: Columns, homes: Array, use: Use) -> float:
    """Return the most that a fast product may cost, or 0 if none is worth setting up."""
    kernel, rows, points = plain.kernel, len(plain.x), len(use.busy)
    if kernel.per_row and not kernel.is_normal:
        if not kernel.stretches_by_row or rows * max(points, rows * (not use.once)) < _FEW_BLENDED:
            return 0
        if use.once:
            return _ONCE * plain.entries(use.busy)
        half = usual(kernel.spread(plain.x)) / 2
        atoms = half * distinct(np.rint(homes / half))
        return max(_BUSY * plain.entries(use.busy), _MOVING * plain.entries(atoms))
    # The probability of a rounded value takes ten times as long as a density.
    if rows < _FEW_ROWS and not (kernel.discrete and 10 * rows * points > _FEW_ENTRIES):
        return 0
    is_cheap = kernel.has_slopes and np.isfinite(kernel.reach)
    # The atoms may be half as many as the rows.
    return np.inf if use.once else rows * max(points, rows / 2) * (_CHEAP if is_cheap else _DEAR)
