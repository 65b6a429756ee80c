"""Gauss rules of discrete measures, from their power moments on [-1, 1]."""

import numpy as np

from upgradedmix._typing import Array

# Below this squared norm the next orthogonal polynomial is rounding error: the measure has no
# more distinct points.
_EXHAUSTED = 1e-13


def gauss_rules(moments: Array) -> tuple[Array, Array]:
    """Return nodes and weights, each (measures, order), matching ``2 * order`` moments.

    ``moments`` is (2 * order, measures). Nodes that a measure does not need have weight 0. Power
    moments are well enough conditioned up to order 4, and cost a third of Lanczos steps.
    """
    order, size = len(moments) // 2, moments.shape[1]
    jacobi = np.zeros((size, order, order))
    live = np.ones(size, dtype=bool)
    # Chebyshev's algorithm: mixed[j] is the integral of t^j times the current polynomial.
    mixed, previous = moments / moments[0], np.zeros_like(moments)
    previous_norm, previous_shift = np.ones(size), np.zeros(size)
    for k in range(order):
        live &= mixed[k] > _EXHAUSTED
        norm = np.where(live, mixed[k], 1.0)
        shift = mixed[k + 1] / norm
        alpha = np.where(live, shift - previous_shift, 0.0)
        beta = np.where(live, norm / previous_norm, 0.0)
        jacobi[:, k, k] = np.where(live, alpha, 3.0 + k)
        if k:
            jacobi[:, k, k - 1] = np.sqrt(beta)
        mixed, previous = mixed[1:] - alpha * mixed[:-1] - beta * previous[: len(mixed) - 1], mixed
        previous_norm, previous_shift = norm, shift
    nodes, vectors = np.linalg.eigh(jacobi)
    weights = np.where(nodes < 2, vectors[:, 0, :] ** 2 * moments[0][:, None], 0.0)
    return np.clip(nodes, -1, 1), weights
