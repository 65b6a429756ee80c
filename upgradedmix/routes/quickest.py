"""Chooses the form in which the likelihood of some rows is evaluated."""

from upgradedmix._typing import Array
from upgradedmix.routes.columns import Columns, Use
from upgradedmix.routes.convolved import ConvolvedColumns, fitted_profile
from upgradedmix.routes.density import Density
from upgradedmix.routes.gridded import GriddedColumns
from upgradedmix.routes.separable import SeparableColumns

_FEW_ROWS, _FEW_ENTRIES = 500, 1e6


def columns_of(kernel: Density, x: Array, log_scale: Array, homes: Array, use: Use) -> Columns:
    """Return the quickest columns for rows that are scaled at their ``homes``."""
    if kernel.normal_precision is not None:
        return SeparableColumns(kernel, x, log_scale)
    if not (kernel.smooth and kernel.located and kernel.dim == 1):
        return Columns(kernel, x, log_scale)
    if len(x) >= _FEW_ROWS and not kernel.per_row and kernel.shifts:
        profile = use.profile or fitted_profile(kernel, x, log_scale, use.floor)
        if profile is not None:
            profile = profile.rough if use.rough else profile
            return ConvolvedColumns(kernel, x, log_scale, homes, profile)
    if len(x) * len(use.busy) > _FEW_ENTRIES and set(kernel.per_row) <= {*kernel.row_arguments[:1]}:
        return GriddedColumns(kernel, x, log_scale, homes, use)
    return Columns(kernel, x, log_scale)
