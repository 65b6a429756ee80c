"""Product rules for weighted points in the plane."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import ranges, run_starts

_NODES = np.polynomial.legendre.leggauss(8)[0]
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True)).T


def tensor_rule(points: Array, weights: Array, cells: Array) -> tuple[Array, Array, Array]:
    """Replace the points of each crowded cell by 8 × 8 nodes that keep their mixed moments.

    ``points`` and the integer ``cells`` are (2, m). Returns the (2, k) nodes, their weights, of
    which some are negative, and the indices of the points that are kept as they are.
    """
    cells = cells - cells.min(axis=1, keepdims=True)
    labels = cells[0] * (cells[1].max() + 1) + cells[1]
    # NumPy sorts 16-bit labels by radix, several times faster than wider ones.
    order = np.argsort(labels.astype(np.min_scalar_type(int(labels.max()))), kind="stable")
    starts = run_starts(labels[order])
    sizes = np.diff(starts, append=len(order))
    crowded = sizes > len(_NODES) ** 2
    nodes, masses = [np.empty((2, 0))], [np.empty(0)]
    for start, size in zip(starts[crowded], sizes[crowded], strict=True):
        members = order[start : start + size]
        first, first_basis = _axis_basis(points[0][members])
        second, second_basis = _axis_basis(points[1][members])
        nodes.append(np.stack([np.repeat(first, len(second)), np.tile(second, len(first))]))
        masses.append(((first_basis * weights[members]) @ second_basis.T).ravel())
    kept = order[ranges(starts[~crowded], sizes[~crowded])]
    return np.concatenate(nodes, axis=1), np.concatenate(masses), kept


def _axis_basis(values: Array) -> tuple[Array, Array]:
    """Return nodes that span ``values``, and each node's Lagrange polynomial at the values."""
    low, high = values.min(), values.max()
    if low == high:
        return values[:1], np.ones((1, len(values)))
    centre, half = (low + high) / 2, (high - low) / 2
    powers = np.empty((len(_NODES), len(values)))
    powers[0], powers[1] = 1.0, (values - centre) / half
    for degree in range(2, len(_NODES)):
        np.multiply(powers[degree - 1], powers[1], out=powers[degree])
    return centre + half * _NODES, _LAGRANGE @ powers
