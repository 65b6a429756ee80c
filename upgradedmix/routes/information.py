"""Removes the directions among free atoms in which the information is singular."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from upgradedmix._typing import Array
from upgradedmix.operators.matrix import Matrix, gram_of

_MAX_PIVOTED = 2000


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
    gram = gram_of(lines, np.abs(curvature))
    gram = gram.toarray() if sparse.issparse(gram) else gram
    lengths = np.sqrt(gram.diagonal())
    _, order, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=1e-7)
    return np.sort(order[:rank] - 1)
