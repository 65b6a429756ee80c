"""Small stand-ins for the samples. Most steps go to placing atoms, for which these will do."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import boxes_of, means_by
from upgradedmix.routes.density import Density
from upgradedmix.routes.reduction import is_wide, reduce_direct, reduce_rows
from upgradedmix.routes.samples import Direct, Rows

STAGE_TOL = 1e-4
"""The gap to which a fit is taken that only starts another."""

# In kernel widths.
_STEP, _BOX, _CROSS = 1.5, 0.6, 1.0
_FEW_ROWS, _MANY_ROWS, _MANY_DIRECT = 1000, 5000, 500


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
    if kernel.normal_precision is not None and 4 * len(rows) > len(given) > _FEW_ROWS:
        return _crosses(given), direct
    if len(rows) >= _MANY_ROWS and is_mostly_rows:
        return reduce_rows(rows, 2 * step), direct
    return rows, direct


def _pooled(kernel: Density, points: Array, counts: Array) -> tuple[Array, Array]:
    return means_by(boxes_of(kernel.stabilise(points), _BOX), points, counts)


def _crosses(rows: Rows) -> Rows:
    """Replace the rows of each crowded box by two on each axis, with their mean and covariance."""
    kernel, dim = rows.kernel, rows.kernel.dim
    places = kernel.row_position(rows.x)
    boxes = boxes_of(places, _CROSS)
    means, totals = means_by(boxes, places, rows.counts)
    apart = places - means[boxes]
    products = (apart[:, None] * apart[:, :, None]).reshape(len(apart), -1)
    crowded = np.bincount(boxes) > 2 * dim
    covariances = means_by(boxes, products, rows.counts)[0][crowded].reshape(-1, dim, dim)
    variances, axes = np.linalg.eigh(covariances)
    arms = np.sqrt(dim * variances.clip(0))[..., None] * axes.mT
    nodes = (means[crowded, None] + np.concatenate([arms, -arms], axis=1)).reshape(-1, dim)
    kept, shares = rows.take(~crowded[boxes]), totals[crowded].repeat(2 * dim) / (2 * dim)
    x = np.concatenate([kernel.place(kernel.destabilise(nodes)), kept.x])
    return Rows(kernel, x, np.append(shares, kept.counts))
