"""Do both samples fit one distribution through this kernel?"""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.expected import require_random_sample
from upgradedmix.inference.hypothesis import ChiSquareTest, wald_test
from upgradedmix.inference.problem import Problem
from upgradedmix.kernels import Kernel
from upgradedmix.operators.panels import Panels
from upgradedmix.routes.matrix import MatrixRoute
from upgradedmix.routes.samples import Direct, Rows, spaced
from upgradedmix.solver.fit import fit

BINS = 6
_STRATA = 128
_POOLS = 100
_MAX_POINTS = 500


def specification_test(problem: Problem, support: Array) -> ChiSquareTest:
    """Compare the shares of x in a few bins with those that the direct values predict.

    Both covariances come from a refit with the binned kernel, whose free atoms may stand on the
    fitted ``support``. Empirical covariances would reject far too often.
    """
    kernel, rows = problem.kernel, problem.rows
    require_random_sample(kernel, "spec_test")
    m, n = problem.n_indirect, problem.n_direct
    if not (m and n):
        raise ValueError("spec_test compares the two samples, and one of them is empty.")
    bins = kernel.bins(rows, BINS)
    direct = _pooled(problem.coarse(problem.direct))
    atoms = support[spaced(len(support), _POOLS)]
    if kernel.z_labels is not None:
        atoms = np.arange(float(len(kernel.z_labels)))
    points = np.concatenate([direct.points, atoms])
    strata = kernel.strata(rows.counts, _STRATA)
    table = np.maximum(
        sum(share * bins.probabilities(stratum, points) for stratum, share in strata), 0
    )
    observed = np.bincount(bins.index(rows.x), rows.counts, len(table))
    difference = observed / m - table[:, : len(direct)] @ direct.counts / n
    weights = _binned_fit(table, observed, direct.counts)
    shares = table @ weights
    between = (table * weights) @ table.T - np.outer(shares, shares)
    covariance = (np.diag(shares) - np.outer(shares, shares)) / m + between / n
    largest = np.linalg.norm(covariance, 2)
    test = wald_test("specification test", difference, covariance, 1e-9 * largest)
    if largest < 1e-15 or test is None:
        raise ValueError("spec_test needs an x that takes more than one value.")
    return test


def _pooled(direct: Direct) -> Direct:
    """Return few points on which bin probabilities have the same means and covariances."""
    if direct.points.ndim > 1 or len(direct) <= _MAX_POINTS:
        return direct
    evenly = np.searchsorted(
        direct.points, np.linspace(direct.points[0], direct.points[-1], _POOLS, endpoint=False)
    )
    rule = Panels(direct.points, np.union1d(spaced(len(direct), _POOLS), evenly)).rule(
        direct.counts
    )
    return Direct(rule.nodes, rule.weights)


class _Tabulated(Kernel):
    """x is a row of ``table``, and z a column."""

    # Without a width the search would explore each likelihood, which takes as long as the fit.
    discrete, width = True, 1.0

    def __init__(self, table: Array) -> None:
        self._logs = np.log(table + 1e-300)

    def logpdf(self, x: Array, z: Array) -> Array:
        return self._logs[x.astype(int), z.astype(int)]

    def locate(self, x: Array) -> Array:
        return self._logs[x.astype(int)].argmax(axis=-1).astype(float)


def _binned_fit(table: Array, observed: Array, counts: Array) -> Array:
    """Return the weights on the columns of ``table``, the first of which hold direct ``counts``."""
    kernel = _Tabulated(table)
    seen = np.flatnonzero(observed)
    codes = np.arange(float(table.shape[1]))
    route = MatrixRoute(
        Rows(kernel, seen.astype(float), observed[seen]),
        Direct(codes[: len(counts)], counts),
        (0.0, codes[-1]),
        codes[len(counts) :],
    )
    with route.threads():
        measure = fit(route, 1e-6, None).certificate.measure
    weights = np.bincount(measure.atoms.astype(int), measure.masses, len(codes)).astype(float)
    weights[: len(counts)] += measure.direct
    return weights
