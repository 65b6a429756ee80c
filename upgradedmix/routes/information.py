"""The efficient covariance on a matrix route, whose direct points may be reduced."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.matrix import Matrix
from upgradedmix.operators.panels import Panels, Rule, ranges
from upgradedmix.routes.base import Functions

_MAX_PIVOTED = 2000


def project_rough_panels(
    panels: Panels,
    rule: Rule,
    counts: Array,
    weights: Array,
    functions: Functions,
    cuts: Array | None,
) -> tuple[Array, Array, Array, Array]:
    """Project ``functions`` on the panels that hold one of ``cuts``; on all if those are unknown.

    The rows see a function only through its polynomial part on each panel, and where it is smooth
    that part is its value at the nodes. Returns which nodes were treated, then as `Panels.project`.
    """
    rough = panels.crowded.copy()
    if cuts is not None:
        rough &= np.searchsorted(cuts, panels.low) < np.searchsorted(cuts, panels.high, "right")
    nodes, sizes = rough[rule.panel], panels.sizes[rough]
    members = ranges(panels.starts[rough], sizes)
    chosen = Panels(panels.points[members], np.cumsum(sizes) - sizes)
    panel = np.cumsum(rough)[rule.panel[nodes]] - 1
    part = Rule(rule.nodes[nodes], rule.weights[nodes], panel, rule.source[nodes])
    return nodes, *chosen.project(part, np.square(weights[members]) / counts[members], functions)


def tied_together(
    labels: Array, masses: Array, lines: Matrix, values: Array
) -> tuple[Matrix, Array]:
    """Average, by mass, the ``lines`` and the ``values`` of atoms that share a label."""
    if not len(labels) or labels.max() + 1 == len(labels):
        return lines, values
    shares = masses / np.bincount(labels, masses)[labels]
    average = sparse.csr_array((shares, (labels, np.arange(len(labels)))))
    return average @ lines, values @ average.T


def independent(lines: Matrix, curvature: Array) -> Array:
    """Return the atoms whose ``lines`` span all of them.

    Where the maximiser is not unique the others hold their masses, or nothing could be inverted.
    """
    if not 1 < lines.shape[0] <= _MAX_PIVOTED:
        return np.arange(lines.shape[0])
    gram = (lines * np.abs(curvature)) @ lines.T
    gram = gram.toarray() if sparse.issparse(gram) else gram
    lengths = np.sqrt(gram.diagonal())
    _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=1e-7)
    return np.sort(order[:rank] - 1)
