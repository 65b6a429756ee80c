"""Chooses the pools of rows, and of direct points, on which a stiff curvature is factored."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import boxes_of, leaders_of, means_by
from upgradedmix.operators.guided import Guide
from upgradedmix.operators.panels import run_starts
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.reduction import STEP, banded, sharpest
from upgradedmix.routes.samples import Direct

# In widths, by dimension: the side of a pool of rows, and that of a pool of direct points times
# the root of the stiffness.
_SIDES, _WIDEST = {1: (0.5, 3.0), 2: (0.65, 8.0), 3: (1.0, 8.0)}, 1.5
# Under noise with corners, atoms stand far closer together.
_CORNERED = 0.1
_STIFF, _VERY_STIFF, _FEW_ROWS, _WORTH_POOLS = 8, 50, 1000, 0.6


def guide_of(columns: Columns, direct: Direct, stiffness: float, *, held: bool) -> Guide | None:
    """``stiffness`` is the number of indirect observations per direct one.

    Unless the direct points' entries are ``held``, a guide is the only way to a factor.
    """
    kernel = columns.kernel
    if stiffness < _STIFF or len(columns.x) < _FEW_ROWS or (places := _places(columns)) is None:
        return None
    side, alike = _SIDES[kernel.dim]
    leaders = leaders_of(places, side if kernel.smooth else _CORNERED)
    leads = leaders == np.arange(len(leaders))
    if leads.mean() > _WORTH_POOLS and (held or stiffness < _VERY_STIFF):
        return None
    points, boxes = direct.points, leaders[:0]
    if len(direct):
        places = sharpest(kernel, 0.1, points).stabilise(points)
        boxes = boxes_of(places, min(alike / np.sqrt(stiffness), _WIDEST))
        points = means_by(boxes, points, direct.counts)[0]
    order = np.argsort(boxes, kind="stable")
    return Guide(leaders, leads, columns.on_rows(points, leads), order, run_starts(boxes[order]))


def _places(columns: Columns) -> Array | None:
    """Return coordinates in which rows that are close have like likelihoods, if some are known."""
    kernel, x = columns.kernel, columns.x
    if kernel.normal_precision is not None:
        return kernel.row_position(x)
    if kernel.located and not (kernel.smooth or kernel.per_row) and x.ndim == 1:
        return kernel.row_position(x)[:, None]
    found = banded(kernel, x, STEP) if kernel.located else None
    return None if found is None else np.column_stack(found)
