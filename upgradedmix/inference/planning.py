"""The precision to expect under a hypothesised distribution, before any data are collected."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.expected import ExpectedInformation, require_random_sample
from upgradedmix.inference.functionals import Mean
from upgradedmix.inference.linear import Functional, Linear
from upgradedmix.inference.smooth import Smooth
from upgradedmix.kernels import Kernel
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.runs import middles_of
from upgradedmix.routes.samples import ones, tally

_CELLS, _DENSE_CELLS = 40_000, 6_000
# For a vector: the points that meet the kernel, those that give the variance from z alone, and how
# many times as widely as eta both are spread.
_VECTOR_DRAWS, _FINE_DRAWS, _WIDER = 4096, 1 << 18, 1.7
# A distribution is followed out to this normal score. If the last half of one still holds such a
# share of a variance, so may the rest.
_SCORE, _TAIL_SHARE = 7.0, 0.05
_USUAL_SCORE, _SLIGHT_SHARE = 5.5, 1e-3
# Tails with under this share of every variance get cells so many normal scores wide.
_COARSE_SHARE, _COARSE_CELL = 0.005, 0.02


def discretised(eta: Any, kernel: Kernel) -> tuple[Array, Array, Array]:
    """Return the coded atoms and masses of a fine approximation to ``eta``, and counts of ties."""
    if isinstance(eta, Distribution):
        eta = (
            dict(zip(eta.support, eta.weights, strict=True)) if kernel.z_labels is not None else eta
        )
    if isinstance(eta, Distribution):
        return eta.support.astype(float), np.array(eta.weights), eta.counts
    if kernel.z_labels is not None:
        labels = kernel.z_labels
        masses = (
            eta.pmf(labels)
            if hasattr(eta, "pmf")
            else [dict(eta).get(label, 0.0) for label in labels]
        )
        masses = np.asarray(masses, dtype=float)
        if not (np.all(masses >= 0) and np.isclose(masses.sum(), 1)):
            raise ValueError(
                f"eta must give the labels {labels.tolist()} probabilities that sum to 1."
            )
        seen = np.flatnonzero(masses)
        return seen.astype(float), masses[seen], np.full(len(seen), float(_CELLS))
    scores = _scores(_CELLS if kernel.located else _DENSE_CELLS)
    draws, masses = _quantiles(eta, special.ndtr(scores)), np.exp(-np.square(scores) / 2)
    return _tallied(draws, masses)


def _scores(cells: int) -> Array:
    edges = np.linspace(-_SCORE, _SCORE, cells + 1)
    return (edges[1:] + edges[:-1]) / 2


def _tallied(draws: Array, masses: Array) -> tuple[Array, Array, Array]:
    return *tally(draws, masses / masses.sum()), tally(draws, ones(len(draws)))[1]


def _vector_draws(eta: Any, dim: int) -> tuple[Array, Array, Array]:
    """Return Sobol points that favour the tails, their masses, and their largest normal scores."""
    grid, edge = _scores(_CELLS), special.ndtr(-_SCORE / _WIDER)
    uniforms = edge + (1 - 2 * edge) * stats.qmc.Sobol(dim, rng=0).random(_FINE_DRAWS)
    cells = ((_WIDER * special.ndtri(uniforms) / _SCORE + 1) * (_CELLS / 2)).astype(int)
    scores = grid[cells]
    if isinstance(eta, Sequence) and len(eta) == dim:
        axes = zip(eta, cells.T, strict=True)
        draws = np.column_stack([_quantiles(each, special.ndtr(grid))[at] for each, at in axes])
    elif np.shape(getattr(eta, "cov", ())) == (dim, dim):
        draws = eta.mean + scores @ np.linalg.cholesky(eta.cov).T
    else:
        raise TypeError(
            f"For a z of {dim} coordinates, eta must be a multivariate normal or a "
            "list of one independent distribution per coordinate."
        )
    masses = np.exp(np.vecdot(scores, scores) * (_WIDER**-2 - 1) / 2)
    return draws, masses / masses.sum(), np.abs(scores).max(axis=1)


def _quantiles(eta: Any, levels: Array) -> Array:
    inverse = getattr(eta, "ppf", None) or getattr(eta, "icdf", None)
    if inverse is None:
        raise TypeError(f"eta must be a SciPy distribution, such as stats.norm(0, 1); got {eta!r}.")
    return np.asarray(inverse(levels), dtype=float)


def efficient_variances(
    functionals: Sequence[Functional], eta: Any, kernel: Kernel, m: float, n: float
) -> Array:
    require_random_sample(kernel, "efficient_variance")
    if kernel.dim > 1 and not isinstance(eta, Distribution):
        return _of_a_vector(functionals, eta, kernel, m, n)
    points, weights, counts = discretised(eta, kernel)
    for fault in kernel.z_faults(points):
        if fault.rows.any():
            raise ValueError(f"eta does not suit the kernel: {fault.text} at some of its values.")
    support = points if kernel.z_labels is None else kernel.z_labels.to_numpy()[points.astype(int)]
    distribution = Distribution(support, weights, counts)
    linears = [functional.linearise(distribution) for functional in functionals]

    def influences(at: Array) -> Array:
        z = at if kernel.z_labels is None else kernel.z_labels.to_numpy()[at.astype(int)]
        return np.array([linear.influence(z) for linear in linears]).reshape(len(linears), len(at))

    squares = np.square(influences(points)) * weights
    alone, is_draws = squares.sum(axis=1), isinstance(eta, Distribution)
    if not is_draws and kernel.z_labels is None:
        names = np.array([each.label(["z"]) for each in functionals])
        _refuse_heavy_tails(names[_beyond(_SCORE - 0.5, squares, weights)[1] > _TAIL_SHARE])
        # Far tails cost the most nodes in x, and seldom matter.
        outer, shares = _beyond(_USUAL_SCORE, squares, weights)
        if shares.max() < _SLIGHT_SHARE:
            points, weights, squares = points[~outer], weights[~outer], squares[:, ~outer]
        points, weights = _with_coarse_tails(points, weights, squares)
    kernel, m, n = _informative(kernel, m, n)
    if m:
        size = len(next(iter(kernel.per_row.values()), ()))
        standard = kernel.standardised(
            np.ones((size or 1, *kernel.x_shape)), np.zeros(points.shape[1:])
        )[0]
        hull = points.min(axis=0), points.max(axis=0)
        expected = ExpectedInformation(standard.within(hull), ones(size), points, weights, hull)
        variances = expected.covariance(m, n, influences).diagonal()
    else:
        variances = alone / n
    # A quantile's density is read across as many atoms as make it smooth.
    draws = max(counts.sum(), len(points)) if is_draws else 2.5e7
    return variances * _squared_factors(linears, np.sqrt(alone / draws))


def _of_a_vector(
    functionals: Sequence[Functional], eta: Any, kernel: Kernel, m: float, n: float
) -> Array:
    """Integrate the variance from z alone finely, and on fewer points the share that x leaves."""
    draws, masses, scores = _vector_draws(eta, kernel.dim)
    # Far tails cost the most nodes in x.
    few = np.flatnonzero(scores[:_VECTOR_DRAWS] < _USUAL_SCORE)
    coarse = Distribution(*_tallied(draws[few], masses[few]))
    fine = Distribution(*_tallied(draws, masses))
    # A numerical influence takes a pass over the atoms for each of them.
    linears = [each.linearise(coarse if isinstance(each, Smooth) else fine) for each in functionals]
    squares = np.array([np.square(linear.influence(draws)) * masses for linear in linears])
    alone = squares.sum(axis=1)
    names = np.array([each.label(fine.names) for each in functionals])
    _refuse_heavy_tails(names[squares @ (scores > _SCORE - 0.5) > _TAIL_SHARE * alone])
    means = [Mean(linear.influence) for linear in linears]
    both, only_z = (efficient_variances(means, coarse, kernel, size, n) for size in (m, 0))
    # An event too rare for the fewer points is credited with nothing from x.
    shares = np.divide(both, only_z, out=np.ones(len(both)), where=only_z > 0)
    return shares * alone / n * _squared_factors(linears, np.sqrt(alone / _FINE_DRAWS))


def _squared_factors(linears: Sequence[Linear], spreads: Array) -> list[float]:
    pairs = zip(linears, spreads, strict=True)
    return [np.nan if each.reason else each.factor(spread)[0] ** 2 for each, spread in pairs]


def _beyond(score: float, squares: Array, weights: Array) -> tuple[Array, Array]:
    """Mark the atoms beyond a normal ``score``, and return their share of each variance."""
    outer = np.minimum(np.cumsum(weights), np.cumsum(weights[::-1])[::-1]) < special.ndtr(-score)
    return outer, squares[:, outer].sum(axis=1) / np.maximum(squares.sum(axis=1), 1e-300)


def _with_coarse_tails(points: Array, weights: Array, squares: Array) -> tuple[Array, Array]:
    """Merge neighbours in the tails that hold little of any variance.

    In a long tail the atoms stand far apart, and each needs its own nodes in x.
    """
    parts = np.vstack([weights, squares])
    below, above = parts.cumsum(axis=1), parts[:, ::-1].cumsum(axis=1)[:, ::-1]
    slight = _COARSE_SHARE * below[:, -1:]
    is_outer = (below <= slight).all(axis=0) | (above <= slight).all(axis=0)
    cells = special.ndtri(np.minimum(below[0], above[0]).clip(max=0.5)) // _COARSE_CELL
    starts = run_starts(np.where(is_outer, cells, np.arange(len(points))))
    return points[middles_of(starts, len(points))], np.add.reduceat(weights, starts)


def _refuse_heavy_tails(names: Array) -> None:
    if len(names):
        raise ValueError(
            f"The tails of eta are too heavy for {listing(names)}: the variance "
            "is infinite, or set by values too rare for any study to meet. Plan for a quantile or "
            "a probability, or truncate eta."
        )


def _informative(kernel: Kernel, m: float, n: float) -> tuple[Kernel, float, float]:
    """Count the rows that their arguments make exact as direct, and leave out the empty ones."""
    if not kernel.per_row:
        return kernel, m, n
    x = np.ones((len(next(iter(kernel.per_row.values()))), *kernel.x_shape))
    exact, empty = (
        np.zeros(len(x), dtype=bool) if marks is None else marks
        for marks in (kernel.exact_rows(x), kernel.empty_rows(x))
    )
    noisy = ~(exact | empty)
    return kernel.take(noisy), m * noisy.mean(), n + m * exact.mean()
