"""Judges a fit from a case's own density, on every row and in logs."""

import numpy as np
from reference import direct_counts, likelihood_matrix
from scipy import special


def probes(case, x, z, limits, size=400):
    """Return allowed points: each row's landmarks, and a spread over and around the data."""
    if case.space == "labels":
        return np.arange(3.0)
    ends = np.array(np.broadcast_arrays(*limits)).reshape(2, *z.shape[1:])
    marks = np.clip(np.concatenate([z, ends, *case.landmarks(x)]), *limits)
    marks = np.unique(marks[np.isfinite(marks).reshape(len(marks), -1).all(axis=1)], axis=0)
    rng = np.random.default_rng(0)
    pairs = rng.choice(marks, (2, size))
    between = pairs[0] + rng.uniform(-0.3, 1.3, pairs[0].shape) * (pairs[1] - pairs[0])
    points = np.concatenate([rng.permutation(marks)[: 4 * size], between])
    return np.unique(np.clip(points, *limits), axis=0)


def audit(case, x, z, res, grid=None):
    """Return the optimality gap and log-likelihood of ``res``, over its support or ``grid``."""
    support, weights = 1.0 * res.distribution.support, res.distribution.weights
    assert weights.min() > 0 and abs(weights.sum() - 1) < 1e-10
    assert len(np.unique(support, axis=0)) == len(support), "an atom is repeated"
    counts, total = direct_counts(z, support), len(x) + len(z)
    if not len(x):
        return np.max(counts / weights) / total - 1, counts @ np.log(weights)

    def logs(points):
        with np.errstate(all="ignore"):
            return np.fmax(likelihood_matrix(case.law.logpdf, x, points), -np.inf)

    # An atom at infinity stands for mass beyond every finite bound.
    on_support = logs(np.clip(support, -1e300, 1e300))
    # Beside the log-density of a row far from every atom, a log-weight would be rounded away.
    top = on_support.max(axis=0)
    on_support = on_support - top
    fitted = special.logsumexp(on_support + np.log(weights)[:, None], axis=0)
    highest = np.max(np.exp(on_support - fitted).sum(axis=1) + counts / weights)

    def heights(points):
        with np.errstate(over="ignore"):
            return np.exp(logs(points) - top - fitted).sum(axis=1)

    if grid is not None or case.space == "labels":
        found = heights(probes(case, x, z, None) if grid is None else grid).max()
    else:
        limits = res.support_limits
        atoms = support[(counts == 0) & np.isfinite(support).reshape(len(support), -1).all(axis=1)]
        points = probes(case, x, z, limits)
        if atoms.ndim == 1 and len(atoms) > 30:
            # Among so many atoms, a missed peak is likely to lie between two of them.
            between = np.linspace(atoms[:-1], atoms[1:], 6)[1:-1].ravel()
            points = np.append(points, np.random.default_rng(0).permutation(between)[:2000])
        found = _search(heights, points, atoms[:: len(atoms) // 30 + 1], limits)
    return max(highest, found) / total - 1, (top + fitted).sum() + counts @ np.log(weights)


def assert_certified(case, x, z, res, grid=None):
    gap, llf = audit(case, x, z, res, grid)
    assert res.converged
    assert gap <= 1e-8, f"the gap is {gap:.1e}"
    assert abs(res.llf - llf) <= 1e-10 * (res.nobs + abs(llf)), f"llf is {llf}, not {res.llf}"


def _search(heights, points, atoms, limits):
    """Return the greatest height found by random steps, ever smaller, from the best points."""
    rng, values = np.random.default_rng(1), heights(points)
    best = np.concatenate([points[np.argsort(-values)[:10]], atoms])
    top = heights(best)
    radius = np.subtract(*np.quantile(points, [0.75, 0.25], axis=0))
    for shrink in np.geomspace(0.1, 1e-6, 9):
        steps = shrink * radius * rng.normal(size=(4 * best[0].size, *best.shape))
        trials = np.clip(best + steps, *limits)
        tried = heights(trials.reshape(-1, *best.shape[1:])).reshape(len(trials), -1)
        better = np.flatnonzero(tried.max(axis=0) > top)
        winners = tried.argmax(axis=0)[better], better
        best[better], top[better] = trials[winners], tried[winners]
    return max(top.max(), values.max())
