"""Gauss rules of four nodes for discrete measures, from their power moments on [-1, 1]."""

import numpy as np

from upgradedmix._typing import Array

ORDER = 4
"""Nodes of a rule. For so few, power moments are accurate, and cheaper than Lanczos steps."""

# Below this squared norm the next orthogonal polynomial is rounding error: the measure has no
# more distinct points.
_EXHAUSTED = 1e-13
# With no weaker link than this the nodes are well apart. For many rules a formula is then quicker.
_LINKED, _MANY = 0.02, 150


def gauss_rules(moments: Array) -> tuple[Array, Array]:
    """Return nodes and weights, each (measures, ORDER), for (2 * ORDER, measures) ``moments``.

    Nodes that a measure does not need have weight 0.
    """
    alphas, betas = _recurrence(moments / moments[0])
    nodes, shares = np.empty((2, moments.shape[1], ORDER))
    plain = (betas.min(axis=0) > _LINKED) & (len(nodes) > _MANY)
    if plain.any():
        nodes[plain], shares[plain] = _by_formula(alphas[:, plain], betas[:, plain])
    nodes[~plain], shares[~plain] = _by_eigenvalues(alphas[:, ~plain], betas[:, ~plain])
    return np.clip(nodes, -1, 1), np.where(nodes < 2, shares * moments[0][:, None], 0.0)


def _recurrence(mixed: Array) -> tuple[Array, Array]:
    """Return the terms of ``p[k + 1] = (t - alphas[k]) p[k] - betas[k] p[k - 1]``."""
    size = mixed.shape[1]
    alphas, betas = np.empty((2, ORDER, size))
    live, previous = np.ones(size, dtype=bool), np.zeros_like(mixed)
    previous_norm, previous_shift = np.ones(size), np.zeros(size)
    # Chebyshev's algorithm: mixed[j] is the integral of t^j times the current polynomial.
    for k in range(ORDER):
        live &= mixed[k] > _EXHAUSTED
        norm = np.where(live, mixed[k], 1.0)
        shift = mixed[k + 1] / norm
        alpha = np.where(live, shift - previous_shift, 0.0)
        alphas[k], betas[k] = np.where(live, alpha, 3.0 + k), live * norm / previous_norm
        lower = betas[k] * previous[: len(mixed) - 1]
        mixed, previous = mixed[1:] - alpha * mixed[:-1] - lower, mixed
        previous_norm, previous_shift = norm, shift
    return alphas, betas


def _by_eigenvalues(alphas: Array, betas: Array) -> tuple[Array, Array]:
    jacobi = np.zeros((alphas.shape[1], ORDER * ORDER))
    jacobi[:, :: ORDER + 1], jacobi[:, ORDER :: ORDER + 1] = alphas.T, np.sqrt(betas[1:].T)
    nodes, vectors = np.linalg.eigh(jacobi.reshape(-1, ORDER, ORDER))
    return nodes, np.square(vectors[:, 0])


def _by_formula(alphas: Array, betas: Array) -> tuple[Array, Array]:
    """Solve the quartic by its resolvent cubic, which takes a fifth of the time."""
    centre = alphas.mean(axis=0)
    (a, b, c, d), (_, ab, bc, cd) = alphas - centre, betas
    left, right = a * b - ab, c * d - cd
    p = left + right + (a + b) * (c + d) - bc
    q = bc * (a + d) - (a + b) * right - (c + d) * left
    r = left * right - bc * a * d
    radius = np.sqrt(p * p + 12 * r)
    cosine = (p * (p * p - 36 * r) + 13.5 * q * q) / (radius * radius * radius)
    angles = (np.arccos(cosine.clip(-1, 1)) - [[0], [2 * np.pi]]) / 3
    u, v = np.sqrt((radius * np.cos(angles) - p) * (2 / 3))
    w = -q / (u * v)
    y = np.array([w - u - v, v - u - w, u - v - w, u + v + w]) / 2
    # A Newton step restores the digits that the arc cosine loses.
    nodes = centre + y - (((y * y + p) * y + q) * y + r) / ((4 * y * y + 2 * p) * y + q)
    before, polynomial = 0.0, np.ones_like(nodes)
    squares = polynomial.copy()
    for k, norm in enumerate(np.cumprod(betas[1:], axis=0)):
        before, polynomial = polynomial, (nodes - alphas[k]) * polynomial - betas[k] * before
        squares += np.square(polynomial) / norm
    return nodes.T, 1 / squares.T
