"""Removes the directions among free atoms in which the information is singular."""

import numpy as np
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.convolved import ConvolvedOperator
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.stacked import Lines

_MAX_PIVOTED = 2000
_DEPENDENT = 1e-7


def tied_together(labels: Array, masses: Array, lines: Lines, values: Array) -> tuple[Lines, Array]:
    """Average, by mass, the ``lines`` and the ``values`` of atoms that share a label."""
    if not len(labels) or labels.max() + 1 == len(labels):
        return lines, values
    shares = masses / np.bincount(labels, masses)[labels]
    averages = np.zeros((len(values), labels.max() + 1))
    np.add.at(averages.T, labels, (values * shares).T)
    return lines.pooled(labels, shares), averages


def independent(lines: Lines, curvature: Array) -> Array:
    """Mark atoms whose ``lines`` span all of them.

    Where the maximiser is not unique the others hold their masses, or nothing could be inverted.
    """
    marked = np.ones(lines.size, dtype=bool)
    if len(marked) and isinstance(lines, ConvolvedOperator):
        return lines.band(curvature, np.zeros(lines.size)).novelty > _DEPENDENT
    if isinstance(lines, MatrixOperator) and 1 < len(marked) <= _MAX_PIVOTED:
        gram = lines.gram(np.abs(curvature))
        lengths = np.sqrt(gram.diagonal())
        _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=_DEPENDENT)
        marked[order[rank:] - 1] = False
    return marked
