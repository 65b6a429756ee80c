"""Removes the directions among free atoms in which the information is singular."""

import numpy as np
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.matrix import MatrixOperator

_MAX_PIVOTED = 2000


def tied_together(
    labels: Array, masses: Array, lines: MatrixOperator, values: Array
) -> tuple[MatrixOperator, Array]:
    """Average, by mass, the ``lines`` and the ``values`` of atoms that share a label."""
    if not len(labels) or labels.max() + 1 == len(labels):
        return lines, values
    shares = masses / np.bincount(labels, masses)[labels]
    averages = np.zeros((len(values), labels.max() + 1))
    np.add.at(averages.T, labels, (values * shares).T)
    return lines.pooled(labels, shares), averages


def independent(lines: MatrixOperator, curvature: Array) -> Array:
    """Mark atoms whose ``lines`` span all of them.

    Where the maximiser is not unique the others hold their masses, or nothing could be inverted.
    """
    marked = np.ones(lines.size, dtype=bool)
    if 1 < len(marked) <= _MAX_PIVOTED:
        gram = lines.gram(np.abs(curvature))
        lengths = np.sqrt(gram.diagonal())
        _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=1e-7)
        marked[order[rank:] - 1] = False
    return marked
