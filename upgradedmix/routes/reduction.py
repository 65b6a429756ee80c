"""Replaces the many rows of a smooth kernel by a few weighted ones with the same likelihood."""

import itertools

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import Panels, run_starts
from upgradedmix.operators.runs import graded_starts
from upgradedmix.operators.tensor import Cells
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import Direct, Rows, WholeTies

STEP = 0.25
"""Panel width, in kernel widths, at which four Gauss nodes usually hold D to 1e-11."""

# Over so many widths the matrix is most of the cost, and D to 1e-9 takes 40% of the entries.
_WIDE, _WIDE_STEP = 50, 0.4

_FEW_POINTS = 300
_FEW_PAIRS = 6000
# A rule of vectors with more nodes per row saves less than it costs to certify.
_WORTH_A_RULE = 0.75
# Product rules, in units of the panel width: the side of a cell along x, and along the logarithm
# of a per-row argument, with the nodes on each.
_CELL, _BAND = 6.0, 2.0
_CELL_NODES, _BAND_NODES, _MORE_NODES, _FEWER_NODES = 13, 12, 4, 7


def is_wide(rows: Rows) -> bool:
    """Whether sorted scalar ``rows`` that share a smooth kernel fill many of its widths."""
    kernel = rows.kernel
    if not (kernel.smooth and kernel.located) or rows.x.ndim > 1 or kernel.per_row:
        return False
    probes = rows.x[graded_starts(len(rows), 10 * _WIDE)[:-1]]
    return len(run_starts(np.floor(kernel.row_position(probes)))) > _WIDE


def first_step(rows: Rows) -> float:
    """Return the panel width to try first."""
    return _WIDE_STEP if is_wide(rows) else STEP


def reduce_rows(
    rows: Rows, step: float, *, always: bool = False, finer: bool = False, rough: bool = False
) -> Rows:
    """Return the rule of ``rows`` on panels ``step`` wide, or ``rows`` if it has none.

    Scalar rows that share a kernel must be tallied. With ``finer`` the rule is far more accurate,
    so that it can judge the plain one. A ``rough`` product rule has about three digits.
    """
    kernel = rows.kernel
    if not (kernel.smooth and kernel.located):
        return rows
    if rows.x.ndim == 1 and not kernel.per_row:
        if len(rows) <= _FEW_POINTS and not always:
            return rows
        panels = Panels.of_width(rows.x, step / 2 if finer else step, kernel.row_position)
        rule = panels.rule(rows.counts)
        return Rows(kernel, rule.nodes, rule.weights)
    plane = plane_nodes(kernel, rows.x, step, finer=finer, rough=rough)
    if plane is None:
        return rows
    cells, kernel, x = plane
    if x.ndim > 1 and len(x) > _WORTH_A_RULE * len(rows):
        return rows
    return Rows(kernel, x, cells.rule(rows.counts))


def plane_nodes[KernelT: Density](
    kernel: KernelT, x: Array, step: float, *, finer: bool, rough: bool = False
) -> tuple[Cells, KernelT, Array] | None:
    """Return cells, and the kernel and x of their nodes, for many rows of two numbers each.

    The numbers are x in the plane, or a location and one argument such as a scale.
    """
    if not (kernel.smooth and kernel.located) or len(x) <= _FEW_PAIRS / (1 + 2 * rough):
        return None
    more = _MORE_NODES if finer else -_FEWER_NODES if rough else 0
    if x.shape[1:] == (2,) and not kernel.per_row:
        places = kernel.row_position(x).T
        labels = np.floor(places / (_CELL * step))
        cells = Cells(list(places), list(labels), (_CELL_NODES + more, _CELL_NODES + more))
        nodes = kernel.place(kernel.destabilise(cells.nodes.T))
        return cells, kernel, np.concatenate([nodes, x[cells.kept]])
    if (found := banded(kernel, x, step)) is None:
        return None
    ((name, argument),), (bands, position) = kernel.per_row.items(), found
    location, labels = kernel.locate(x), np.floor(position / (_CELL * step))
    if (whole := kernel.small_counts(x)) is not None:
        # Each has a cell to itself, along which the count is constant and not the location.
        location, labels = np.where(whole, x, location), np.where(whole, -1 - x, labels)
    cells = Cells((argument, location), (bands, labels), (_BAND_NODES + more, _CELL_NODES + more))
    nodes = kernel.replace(**{name: cells.nodes[0]}).place(cells.nodes[1])
    if whole is not None:
        nodes = np.where(whole[cells.examples], cells.nodes[1], nodes)
    return (
        cells,
        kernel.replace(**{name: np.concatenate([cells.nodes[0], argument[cells.kept]])}),
        np.concatenate([nodes, x[cells.kept]]),
    )


def banded(kernel: Density, x: Array, step: float) -> tuple[Array, Array] | None:
    """Return each row's band, and its place in the widths of that, if only sharpness varies."""
    if x.ndim > 1 or not kernel.per_row or tuple(kernel.per_row) != kernel.row_arguments[:1]:
        return None
    ((name, argument),) = kernel.per_row.items()
    bands = bands_of(argument, step)
    middles = np.exp((bands + 0.5) * (_BAND * step))
    return bands, kernel.replace(**{name: middles}).stabilise(kernel.locate(x))


def bands_of(argument: Array, step: float = STEP) -> Array:
    """Number the values of a per-row ``argument``, so that rows about as sharp share a number."""
    return np.floor(np.log(argument) / (_BAND * step))


def tally_whole_rows(rows: Rows) -> Rows:
    """Collapse the ties of small whole numbers x and one argument, such as counts out of trials."""
    ties = WholeTies.of(rows)
    return rows if ties is None else ties.rows


def support_panels(
    kernel: Density, points: Array, step: float, *, always: bool = False
) -> Panels | None:
    """Cut sorted values of z into panels on which every row's likelihood is a polynomial."""
    if not (kernel.smooth and kernel.located) or points.ndim > 1:
        return None
    if len(points) <= (0 if always else _FEW_POINTS):
        return None
    # The few sharpest rows add little to D, so they can do with panels a few times coarser.
    sharp, finest = (sharpest(kernel, share, points) for share in (0.1, 0.0))
    if sharp is finest or 4 * _span(sharp, points) >= _span(finest, points):
        return Panels.of_width(points, step, sharp.stabilise)
    return Panels.of_width(points, 4 * step, finest.stabilise)


def reduce_direct(sample: Direct, step: float, kernel: Density) -> Direct:
    """Return the rule of a direct sample however small, where the kernel allows one."""
    panels = support_panels(kernel, sample.points, step, always=True)
    if panels is None:
        return sample
    rule = panels.rule(sample.counts)
    return Direct(rule.nodes, rule.weights)


def _span(kernel: Density, points: Array) -> float:
    return float(np.ptp(kernel.stabilise(points[[0, -1]])))


def sharpest(kernel: Density, share: float, points: Array) -> Density:
    """Return a kernel with shared arguments that only this ``share`` of rows are sharper than."""
    if not kernel.per_row:
        return kernel
    choices = []
    for name, values in kernel.per_row.items():
        sample = values[:: len(values) // 10_000 + 1]
        ends = np.quantile(sample, [share, 1 - share]) if share else (values.min(), values.max())
        choices.append([(name, float(end)) for end in ends])
    corners = [kernel.replace(**dict(corner)) for corner in itertools.product(*choices)]
    return max(corners, key=lambda corner: _span(corner, points))
