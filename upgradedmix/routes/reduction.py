"""Replaces the many rows of a smooth kernel by a few weighted ones with the same likelihood."""

import itertools

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import Panels
from upgradedmix.operators.tensor import tensor_rule
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import Direct, Rows

STEP = 0.25
"""Panel width, in kernel widths, at which four Gauss nodes usually hold D to 1e-11."""

_FEW_POINTS = 300
_FEW_PAIRS = 3000
# Product rules, in units of the panel width: the side of a cell along x, and along the logarithm
# of a per-row argument, with the nodes on each.
_CELL, _BAND = 6.0, 2.0
_CELL_NODES, _BAND_NODES = 13, 10


def reduce_rows(rows: Rows, step: float, *, always: bool = False) -> Rows:
    """Return the rule of ``rows`` on panels ``step`` wide, or ``rows`` if it has none.

    Scalar rows that share a kernel must be tallied.
    """
    kernel = rows.kernel
    if not (kernel.smooth and kernel.located):
        return rows
    if rows.x.ndim == 1 and not kernel.per_row:
        if len(rows) <= _FEW_POINTS and not always:
            return rows
        rule = Panels.of_width(rows.x, kernel.row_position(rows.x), step).rule(rows.counts)
        return Rows(kernel, rule.nodes, rule.weights)
    if len(rows) <= _FEW_PAIRS:
        return rows
    if rows.x.ndim == 1 and tuple(kernel.per_row) == kernel.row_arguments[:1]:
        return _reduce_with_argument(rows, step)
    if rows.x.shape[1:] == (2,) and not kernel.per_row:
        cells = np.floor(kernel.row_position(rows.x).T / (_CELL * step))
        points, orders = np.ascontiguousarray(rows.x.T), (_CELL_NODES, _CELL_NODES)
        nodes, weights, kept = tensor_rule(points, rows.counts, cells, orders)
        x = np.concatenate([nodes.T, rows.x[kept]])
        return Rows(kernel, x, np.concatenate([weights, rows.counts[kept]]))
    return rows


def _reduce_with_argument(rows: Rows, step: float) -> Rows:
    """Reduce in the plane of each row's location and its one argument, such as a scale."""
    kernel = rows.kernel
    ((name, argument),) = kernel.per_row.items()
    bands = np.floor(np.log(argument / argument.min()) / (_BAND * step))
    location = kernel.locate(rows.x)
    middles = argument.min() * np.exp((bands + 0.5) * (_BAND * step))
    position = kernel.replace(**{name: middles}).stabilise(location)
    cells = np.stack([bands, np.floor(position / (_CELL * step))])
    points, orders = np.stack([argument, location]), (_BAND_NODES, _CELL_NODES)
    nodes, weights, kept = tensor_rule(points, rows.counts, cells, orders)
    x = kernel.replace(**{name: nodes[0]}).place(nodes[1])
    return Rows(
        kernel.replace(**{name: np.concatenate([nodes[0], argument[kept]])}),
        np.concatenate([x, rows.x[kept]]),
        np.concatenate([weights, rows.counts[kept]]),
    )


def finer_step(rows: Rows, step: float) -> float:
    """Return the step of a rule that is far more accurate than the one at ``step``."""
    return step / 4 if rows.x.ndim == 1 and not rows.kernel.per_row else step / 2


def support_panels(
    kernel: Density, points: Array, step: float, *, always: bool = False
) -> Panels | None:
    """Cut sorted values of z into panels on which every row's likelihood is a polynomial."""
    if not (kernel.smooth and kernel.located) or points.ndim > 1:
        return None
    if len(points) <= (0 if always else _FEW_POINTS):
        return None
    return Panels.of_width(points, _sharpest(kernel, points).stabilise(points), step)


def reduce_direct(sample: Direct, step: float, kernel: Density) -> Direct:
    """Return the rule of a direct sample however small, where the kernel allows one."""
    panels = support_panels(kernel, sample.points, step, always=True)
    if panels is None:
        return sample
    rule = panels.rule(sample.counts)
    return Direct(rule.nodes, rule.weights)


def _sharpest(kernel: Density, points: Array) -> Density:
    """Return the kernel with shared arguments that is as narrow as any row's."""
    extremes = [
        [(name, float(value.min())), (name, float(value.max()))]
        for name, value in kernel.per_row.items()
    ]
    corners = [kernel.replace(**dict(corner)) for corner in itertools.product(*extremes)]
    return max(corners, key=lambda corner: np.ptp(corner.stabilise(points[[0, -1]])))
