"""Plain dense versions of what the package computes quickly. Nothing here calls into it."""

import numpy as np


def two_bumps(rng, size):
    return np.where(rng.random(size) < 0.4, rng.normal(-1.5, 0.5, size), rng.normal(1, 1, size))


def no_events(rows):
    """Return the probability at which no events in these rows has a chance of 5%."""
    return 1 - 0.05 ** (1 / rows)


def normal_data(m, n, seed=0, scale=0.5):
    rng = np.random.default_rng(seed)
    return two_bumps(rng, m) + scale * rng.normal(size=m), two_bumps(rng, n)


def normal_density(scale=0.5):
    # SciPy's pdf takes six times as long.
    return lambda x, z: np.exp(-0.5 * np.square((x - z) / scale)) / (scale * np.sqrt(2 * np.pi))


def likelihood_matrix(density, x, points):
    """Return K with one line per point. ``density(x, z)`` broadcasts, rows on the last axis."""
    blocks = np.array_split(points, len(points) * len(x) // 2_000_000 + 1)
    return np.concatenate([density(x, block[:, None]) for block in blocks])


def direct_counts(z, support):
    """Return how many values of z lie at each atom; every z must be an atom."""
    if not len(z):
        return np.zeros(len(support))
    points, inverse = np.unique(np.concatenate([support, z]), axis=0, return_inverse=True)
    assert len(points) == len(support)
    inverse = inverse.ravel()
    return np.bincount(inverse[len(support) :], minlength=len(support))[inverse[: len(support)]]


def gap_and_loglike(density, x, z, support, weights, grid):
    """Return max (D + c / w) / N - 1 over the atoms and ``grid``, and the log-likelihood."""
    counts = direct_counts(z, support)
    matrix = likelihood_matrix(density, x, support)
    fitted = weights @ matrix
    blocks = np.array_split(grid, len(grid) * len(x) // 2_000_000 + 1)
    on_grid = [density(x, block[:, None]) @ (1 / fitted) for block in blocks]
    heights = np.concatenate([matrix @ (1 / fitted) + counts / weights, *on_grid])
    return heights.max() / (len(x) + len(z)) - 1, np.log(fitted).sum() + counts @ np.log(weights)


def observed_covariance(density, x, z, support, weights, values):
    """Return the efficient covariance of the means of the (p, atoms) ``values``."""
    posterior = weights[:, None] * likelihood_matrix(density, x, support)
    posterior /= posterior.sum(axis=0)
    information = np.diag(direct_counts(z, support)) + posterior @ posterior.T
    loadings = weights * (values - (values @ weights)[:, None])
    return loadings @ np.linalg.solve(information, loadings.T)


def dense_program(density, x, z, grid, constraint=None):
    """Solve the program as written, in cvxpy; return its support, weights and log-likelihood.

    ``constraint(support)`` must then integrate to 0.
    """
    import cvxpy as cp

    support = np.unique(np.concatenate([z, grid]), axis=0)
    counts = direct_counts(z, support)
    matrix = likelihood_matrix(density, x, support)
    start = np.full(len(support), 1 / len(support))
    scaled = matrix.T * start / (start @ matrix)[:, None]
    scaled[scaled < 1e-12] = 0
    factors, total = cp.Variable(len(support), nonneg=True), len(x) + len(z)
    objective = cp.sum(cp.log(scaled @ factors)) - total * (start @ factors)
    if len(z):
        objective += counts[counts > 0] @ cp.log(factors[counts > 0])
    constraints = [] if constraint is None else [constraint(support) @ factors == 0]
    cp.Problem(cp.Maximize(objective / total), constraints).solve(solver="CLARABEL")
    weights = np.maximum(factors.value, 1e-300) / np.maximum(factors.value, 0).sum()
    return support, weights, np.log(weights @ matrix).sum() + counts @ np.log(weights)
