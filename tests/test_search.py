"""Peaks of D that a lattice alone would miss, judged by a fine scan of the plain density."""

import numpy as np
import pytest
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.routes import lattice
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.derivatives import expansion


def highest(density, x, res, points):
    """Return the greatest D / N at ``points``, from the noise's ``density``."""
    support, weights = res.distribution.support, res.distribution.weights
    dual = 1 / (weights @ density(x - support[:, None]))
    return max((density(x - part[:, None]) @ dual).max() for part in np.array_split(points, 50))


@pytest.mark.parametrize(("seed", "tol"), [(1, 1e-8), (3, 1e-8), (20, 1e-8), (3, 5e-4)])
def test_a_peak_within_a_step_of_another_is_found(seed, tol, monkeypatch):
    # The lattice of data that span thousands of widths.
    monkeypatch.setitem(lattice._RESOLUTIONS, 1, ((1 / 2, 2, np.inf),))
    rng = np.random.default_rng(seed)
    z = rng.uniform(0, 100, 305)
    x = z[5:] + rng.standard_cauchy(300)
    model = UpgradedMixture(x, z[:5], kernels.StudentT(1.0, 1), support=(0, 100))
    res = model.fit(method="newton", tol=tol)
    found = highest(stats.cauchy.pdf, x, res, np.arange(0, 100, 0.02))
    assert res.converged and found <= 305 * (1 + tol)


@pytest.mark.slow
def test_a_peak_between_the_points_of_a_coarse_lattice_in_space_is_found():
    rng = np.random.default_rng(5)
    z, kernel = rng.uniform(0, 9, (1505, 3)), kernels.MultivariateNormal(np.eye(3))
    x = kernel.rvs(z[5:], rng)
    res = UpgradedMixture(x, z[:5], kernel).fit(method="newton")
    support, weights = res.distribution.support, res.distribution.weights
    dual = 1 / (weights @ stats.norm.pdf(x - support[:, None]).prod(axis=2))
    first, second, third = stats.norm.pdf(x.T[:, None] - np.arange(0, 9, 0.1)[:, None])
    found = max(((second * line * dual) @ third.T).max() for line in first)
    assert res.converged and found <= 1505 * (1 + 1e-8)


def test_a_peak_far_from_every_row_is_found_under_correlated_noise():
    rng = np.random.default_rng(8)
    root = np.linalg.cholesky(0.2 * np.eye(3) + 0.8)
    z = 2 * rng.normal(size=(805, 3))
    x = z[5:] + rng.normal(size=(800, 3))
    kernel = kernels.MultivariateNormal(root @ root.T)
    res = UpgradedMixture(x @ root.T, z[:5] @ root.T, kernel).fit(method="newton")
    support, weights = res.distribution.support @ np.linalg.inv(root).T, res.distribution.weights
    dual = 1 / (weights @ stats.norm.pdf(x - support[:, None]).prod(axis=2))
    first, second, third = stats.norm.pdf(x.T[:, None] - np.arange(-7, 7, 0.1)[:, None])
    found = max(((second * line * dual) @ third.T).max() for line in first)
    assert res.converged and found <= 805 * (1 + 1e-8)


def test_the_curvature_of_a_vector_keeps_its_digits_far_from_the_other_points():
    x, apart = np.array([[0.0, 0.0], [1.0, 0.0], [3e8, -7e8]]), np.array([0.5, 0.25])
    kernel = kernels.MultivariateNormal(np.eye(2))
    columns = Columns(kernel, x, kernel.logpdf(x, x))
    local = expansion(columns, x + apart, np.ones((3, 2)), (-np.inf, np.inf)).local(np.ones(3))
    expected = np.exp(-apart @ apart / 2) * (np.outer(apart, apart) - np.eye(2))
    np.testing.assert_allclose(local.hessian[2], expected, rtol=1e-6)
