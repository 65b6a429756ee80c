"""Tests of what the pairs must be like: a random subsample, that follows the kernel."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.hypothesis import ChiSquareTest, wald_test
from upgradedmix.kernels import Kernel
from upgradedmix.routes.samples import Rows, sort_order
from upgradedmix.validation.categories import pair_table
from upgradedmix.validation.design import MIN_PAIRS, Design

SUBSAMPLE, KERNEL = "Pairs vs other rows", "Pairs vs kernel"
LEVEL = 0.01
_MOST_PAIRS = 2000
_DRAWS = 39


def subsample_test(design: Design, kernel: Kernel) -> ChiSquareTest | None:
    """Compare the shares of x in a few bins among the (weighted) pairs and among all rows."""
    if design.n_pairs < MIN_PAIRS or design.n_indirect < MIN_PAIRS or not kernel.random_sample:
        return None
    fewest = min(design.n_pairs, design.n_indirect)
    x, counts = design.every_x()
    places = kernel.bins(Rows(kernel, x, counts), min(6, fewest // 5)).index(x)
    total, paired = counts.sum(), places[len(design.x) :]
    every = np.bincount(places, counts)
    shares, weights = every / total, design.pair_weights
    difference = np.bincount(paired, weights * design.paired_counts, len(every)) - shares
    if design.selection is None:
        squares = shares * (1 / design.n_pairs - 1 / total)
    else:
        own = design.paired_counts * (weights**2 - 2 * weights / total)
        # A bin without pairs would get no variance at all, so go half-way to the average.
        squares = np.bincount(paired, own, len(every)) + every / total**2
        squares = np.maximum(squares, shares * squares.sum() / 2)
    centred = np.eye(len(shares)) - shares
    return wald_test(SUBSAMPLE, difference, (centred.T * squares) @ centred, 1e-9 * squares.sum())


def kernel_test(design: Design, kernel: Kernel) -> ChiSquareTest | None:
    """Test that the pairs' x follow ``kernel`` given their z."""
    if design.n_pairs < MIN_PAIRS or kernel.per_row or not kernel.random_sample:
        return None
    if kernel.categorical:
        observed = pair_table(design, design.paired_counts)
        expected = observed.sum(axis=1, keepdims=True) * np.exp(
            kernel.logpdf(*np.indices(observed.shape)[::-1])
        )
        df = int(np.count_nonzero(expected) - np.count_nonzero(observed.sum(axis=1)))
    else:
        ranks = _ranks(design, kernel)
        edges = np.array([0, 2, 8, 20, 32, 38, 40] if len(ranks) >= 100 else [0, 8, 20, 32, 40])
        observed = np.histogram(ranks, edges)[0]
        expected, df = len(ranks) * np.diff(edges) / (_DRAWS + 1), len(edges) - 2
    possible = expected > 0
    statistic = np.sum(np.square(observed - expected)[possible] / expected[possible])
    return ChiSquareTest(
        KERNEL, np.inf if observed[~possible].any() else float(statistic), max(df, 1)
    )


def _ranks(design: Design, kernel: Kernel) -> Array:
    """Rank each x among draws from the kernel. Whatever its form, the ranks are then uniform."""
    rng = np.random.default_rng(0)
    order = sort_order(np.column_stack([design.paired_z, design.paired_x]))
    counts = design.paired_counts[order]
    units = rng.choice(design.n_pairs, min(design.n_pairs, _MOST_PAIRS), replace=False)
    rows = order[np.searchsorted(np.cumsum(counts), units, side="right")]
    x, z = design.paired_x[rows], design.paired_z[rows]
    draws = kernel.draw(np.concatenate([z] * _DRAWS), rng)
    if x.ndim > 1:
        if not (kernel.located and x.shape == z.shape):
            x, draws = x[:, 0], draws[:, 0]
        else:
            # On this scale the noise in one coordinate is independent of the others'.
            x, draws = (kernel.stabilise(kernel.locate(part)) for part in (x, draws))
    draws = draws.reshape(_DRAWS, *x.shape)
    return np.ravel(rng.integers((draws < x).sum(axis=0), (draws <= x).sum(axis=0) + 1))


def sentence(title: str, test: ChiSquareTest, *, weighted: bool, estimated: bool) -> str:
    """Say what it means that the test with this ``title`` rejects."""
    p = "p < 0.001" if test.pvalue < 0.001 else f"p = {test.pvalue:.3f}"
    if title == KERNEL:
        return (
            f"The pairs contradict the {'family of the ' * estimated}kernel ({p}), and a wrong "
            "kernel biases the maximum-likelihood estimates. estimator='assisted' does not "
            "rely on it."
        )
    if weighted:
        return (
            f"Even weighted by selection_prob, x in the pairs differs from x in all rows ({p}). "
            "The probabilities are probably wrong, and the estimates may be biased."
        )
    return (
        f"The pairs are not a random subsample: their x differs from x in the other rows ({p}), "
        "so the estimates may be biased. Give selection_prob=, or use by= with the variable that "
        "decided which rows were measured, and estimator='assisted'."
    )
