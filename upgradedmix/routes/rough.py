"""Small stand-ins for the samples. Most steps go to placing atoms, for which these will do."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import box_labels
from upgradedmix.routes.density import Density
from upgradedmix.routes.reduction import is_wide, reduce_direct, reduce_rows
from upgradedmix.routes.samples import Direct, Rows

STAGE_TOL = 1e-4
"""The gap to which a fit is taken that only starts another."""

# In kernel widths.
_STEP, _BOX = 1.5, 0.6
_MANY_ROWS, _MANY_DIRECT = 5000, 500


def rough_samples(given: Rows, rows: Rows, direct: Direct, step: float) -> tuple[Rows, Direct]:
    """Coarsen ``direct``, and ``rows``, the rule of those ``given`` on panels ``step`` wide."""
    kernel, is_mostly_rows = rows.kernel, len(direct) <= len(rows) / 5
    if is_wide(rows):
        return reduce_rows(rows, _STEP), reduce_direct(direct, _STEP, kernel)
    if rows.x.ndim == 1 and kernel.per_row:
        return reduce_rows(rows, step, rough=True), reduce_direct(direct, _STEP, kernel)
    if kernel.normal_precision is not None and len(direct) > _MANY_DIRECT and not is_mostly_rows:
        # Pooling takes the same variance from both samples, so they still fit each other.
        centres, counts = _pooled(kernel, kernel.locate(given.x), given.counts)
        direct = Direct(*_pooled(kernel, direct.points, direct.counts))
        return Rows(kernel, kernel.place(centres), counts), direct
    if len(rows) >= _MANY_ROWS and is_mostly_rows:
        return reduce_rows(rows, 2 * step), direct
    return rows, direct


def _pooled(kernel: Density, points: Array, counts: Array) -> tuple[Array, Array]:
    """Return the mean and the total count of the ``points`` of z in each small box."""
    boxes = box_labels(np.floor(kernel.stabilise(points).T / _BOX))
    boxes = np.unique(boxes, return_inverse=True)[1]
    totals = np.bincount(boxes, counts)
    return np.column_stack(
        [np.bincount(boxes, counts * axis) / totals for axis in points.T]
    ), totals
