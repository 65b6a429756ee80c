"""The mixture that a distribution gives x: its density, posterior means and gradient."""

import numpy as np
import pandas as pd

from upgradedmix._typing import Array
from upgradedmix.kernels import Kernel
from upgradedmix.operators.merging import sorting
from upgradedmix.operators.panels import Panels, run_starts
from upgradedmix.routes.base import Functions
from upgradedmix.routes.reduction import (
    STEP,
    plane_nodes,
    reduce_rows,
    support_panels,
    tally_whole_rows,
)
from upgradedmix.routes.samples import Rows, WholeTies, ones

_FEW_ROWS = 2000
# A product errs by a share of all its terms together, and so keeps too few digits of a result that
# is smaller by this factor.
_DWARFED = 1e-5


def mixture(
    kernel: Kernel, x: Array, points: Array, weights: Array, functions: Functions | None = None
) -> Array:
    """Return log f(x), stacked on the posterior mean of each of ``functions``.

    ``points`` are sorted and ``weights`` positive. An impossible x has -inf and NaN.
    """
    if kernel.discrete and x.ndim == 1 and not kernel.per_row and len(x) > _FEW_ROWS:
        # Hashing finds the few values of x in a third of the time of a sort.
        codes, values = pd.factorize(x, size_hint=_FEW_ROWS)
        if len(values) < len(x):
            return mixture(kernel, values, points, weights, functions).take(codes, axis=1)
    if kernel.discrete and kernel.per_row and len(x) > _FEW_ROWS:
        ties = WholeTies.of(Rows(kernel, x, ones(len(x))))
        if ties is not None and len(ties.rows) < len(x):
            return ties.spread(mixture(ties.rows.kernel, ties.rows.x, points, weights, functions))
    kernel, x, log_base = kernel.sufficient(x)
    found = _mixture(kernel, x, points, weights, functions)
    found[0] += log_base
    np.fmax(found[0], -np.inf, out=found[0])
    return found


def _mixture(
    kernel: Kernel, x: Array, points: Array, weights: Array, functions: Functions | None
) -> Array:
    panels = support_panels(kernel, points, STEP / 2)
    values = np.empty((0, len(points)))
    if panels is not None:
        rule = panels.rule(weights)
        values = (
            np.empty((0, len(rule.nodes)))
            if functions is None
            else panels.project(rule, weights, functions)[1]
        )
        points, weights = rule.nodes, rule.weights
    elif functions is not None:
        values = functions(points)
    stack = np.vstack([weights, values * weights])
    least = _DWARFED * np.abs(stack[1:]).sum(axis=1)
    uneven = [j for j, line in enumerate(values) if line[np.abs(line) < least[j]].any()]

    def evaluate(x: Array, kernel: Kernel = kernel) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            operator = kernel.operator(x, points)
            sums = operator.dot(stack)
            log_density, means = sums[0], sums[1:]
            means /= sums[0]
            np.log(sums[0], out=log_density)
            log_density += operator.log_scale
            means[:, ~(log_density > -np.inf)] = np.nan
            np.fmax(log_density, -np.inf, out=log_density)
            for j in uneven:
                if len(rows := np.flatnonzero(np.abs(means[j]) < least[j])):
                    means[j, rows] = _sums_by_size(
                        kernel.take(rows), x[rows], log_density[rows], points, stack[1 + j]
                    )
            return sums

    if (plane := plane_nodes(kernel, x, STEP, finer=True)) is not None:
        cells, node_kernel, nodes = plane
        return cells.interpolate(evaluate(nodes, node_kernel))
    if x.ndim > 1 or kernel.per_row or len(x) <= _FEW_ROWS:
        return evaluate(x)
    order = sorting(x)
    x, results = x[order], np.empty((len(stack), len(x)))
    if kernel.smooth and kernel.located:
        found = Panels.of_width(x, STEP / 2, kernel.row_position).interpolate(evaluate)
    elif np.all(x[1:] > x[:-1]):
        found = evaluate(x)
    else:
        starts = run_starts(x)
        found = evaluate(x[starts]).repeat(np.diff(starts, append=len(x)), axis=1)
    for result, line in zip(results, found, strict=True):
        result[order] = line
    return results


def _sums_by_size(
    kernel: Kernel, x: Array, log_density: Array, points: Array, terms: Array
) -> Array:
    """Return ``Σ terms p(x | points) / f(x)``, with a product for each magnitude of ``terms``."""
    sums, sizes = np.zeros(len(x)), np.ceil(np.log(np.abs(terms)) / np.log(_DWARFED))
    for size in np.unique(sizes[terms != 0]):
        like = sizes == size
        operator = kernel.operator(x, points[like])
        scales = np.exp(operator.log_scale - log_density)
        sums += np.where(scales > 0, scales * operator.dot(terms[like]), 0.0)
    return sums


def fine_rows(rows: Rows) -> Rows:
    """Return few rows with the likelihood of ``rows``, to rounding error."""
    return reduce_rows(
        tally_whole_rows(rows) if rows.kernel.per_row else rows.tallied(), STEP, finer=True
    )


def gradient(rows: Rows, points: Array, weights: Array, at: Array) -> Array:
    """Return D, the slope of the rows' log-likelihood in the mass at the sorted points ``at``."""
    kernel, x, _ = rows.kernel.sufficient(rows.x)
    rows = fine_rows(Rows(kernel, x, rows.counts))
    kernel = rows.kernel
    if not len(rows):
        return np.zeros(len(at))
    log_density = mixture(kernel, rows.x, points, weights)[0]

    def evaluate(at: Array) -> Array:
        order = np.argsort(at) if at.ndim == 1 else np.arange(len(at))
        heights = np.empty(len(at))
        with np.errstate(invalid="ignore"):
            operator = kernel.operator(rows.x, at[order])
            # A row that none of these points can produce adds nothing, but cannot be scaled.
            kept = np.broadcast_to(operator.log_scale > -np.inf, len(rows))
            if not kept.all():
                operator = kernel.take(kept).operator(rows.x[kept], at[order])
            dual = rows.counts[kept] * np.exp(operator.log_scale - log_density[kept])
            heights[order] = operator.rdot(dual)
        return heights

    panels = support_panels(kernel, at, STEP)
    return evaluate(at) if panels is None else panels.interpolate(evaluate)
