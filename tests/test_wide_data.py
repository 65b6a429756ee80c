"""Data that span hundreds of kernel widths, where the matrix is held in tiles."""

from functools import partial

import numpy as np
import pytest
from kernel_audit import assert_certified
from kernel_cases import CASES, SPACES
from reference import likelihood_matrix, normal_data, normal_density, observed_covariance
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.derivatives import expansion
from upgradedmix.routes.local import differenced
from upgradedmix.routes.separable import _Filled

NOISES = {
    **dict.fromkeys(["normal", "normal line", "normal by row", "laplace by row"], 0.01),
    **dict.fromkeys(["logistic", "gumbel", "triangular", "rounded normal", "plane line"], 0.01),
    **dict.fromkeys(["poisson", "poisson by row", "binomial", "gamma", "gamma by row"], 1e-4),
}


def wide(name, m, n, noise=None):
    rng = np.random.default_rng(0)
    case = CASES[name](noise or NOISES[name], rng.random(m))
    truth = SPACES[case.space](rng, m + n)
    return case, case.law.draw(truth[:m], rng), truth[m:]


@pytest.mark.parametrize("name", NOISES)
def test_tiles_leave_out_only_negligible_entries(name):
    case, x, points = wide(name, 600, 200)
    with np.errstate(all="ignore"):
        logs = likelihood_matrix(case.law.logpdf, x, points)
    # A row's likeliest point may be far from it, and then all near that one matter.
    possible = logs.max(axis=0) > -np.inf
    log_scale = np.where(possible, logs.max(axis=0), 0)
    matrix = Columns(case.kernel, x, log_scale).matrix(points)
    assert matrix.entries < logs.size
    np.testing.assert_allclose(matrix.dot(np.eye(200)), np.exp(logs - log_scale), 1e-8, 1e-19)


@pytest.mark.parametrize("n", [8, 400])
@pytest.mark.parametrize("name", ["normal", "logistic", "normal by row", "gamma", "poisson"])
@pytest.mark.slow
def test_the_fit_is_certified_on_every_row(name, n):
    case, x, z = wide(name, 900, n, 4 * NOISES[name])
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


@pytest.mark.parametrize("law", [stats.logistic, partial(stats.t, 3)])
@pytest.mark.slow
def test_many_rows_that_stretch_one_noise_are_certified(law):
    rng = np.random.default_rng(0)
    scales = 0.03 * 3 ** rng.random(5000)
    kernel = kernels.Logistic(scales) if law is stats.logistic else kernels.StudentT(scales, 3)
    x, z = kernel.rvs(rng.uniform(0, 4, 5000), rng), rng.uniform(0, 4, 40)
    res = UpgradedMixture(x, z, kernel, support=(-1, 5)).fit()
    support, weights = res.distribution.support, res.distribution.weights
    assert res._fit.parts[0].likelihood.solution.route.search.columns.adds_costs
    dual = 1 / (weights @ law(scale=scales).pdf(x - support[:, None]))
    heights = law(scale=scales).pdf(x - np.linspace(-1, 5, 700)[:, None]) @ dual
    assert res.converged and heights.max() < 5040 * (1 + 1e-8)
    np.testing.assert_allclose(
        res.llf, np.log(weights[np.isin(support, z)]).sum() - np.log(dual).sum()
    )


def test_many_atoms_in_the_plane_are_certified():
    case, x, z = wide("plane", 500, 20, 0.05)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


def test_standard_errors_are_those_of_the_dense_information():
    x, z = normal_data(3000, 600, scale=0.03)
    res = UpgradedMixture(x, z, kernels.Normal(0.03)).fit("z + I(z > 0.3)")
    support, weights = res.distribution.support, res.distribution.weights
    values = np.stack([support, support > 0.3])
    expected = observed_covariance(normal_density(0.03), x, z, support, weights, values)
    np.testing.assert_allclose(res.cov_params(), expected, rtol=1e-5)


def test_many_rows_with_their_own_scales_and_few_direct_values():
    rng = np.random.default_rng(2)
    case, x, z = wide("normal by row", 9000, 280, 1.0)
    res = UpgradedMixture(x, z, case.kernel).fit(method="newton")
    support, weights = res.distribution.support, res.distribution.weights
    logs = likelihood_matrix(case.law.logpdf, x, np.append(support, rng.uniform(-4, 5, 200)))
    fitted = special.logsumexp(logs[: len(support)], b=weights[:, None], axis=0)
    heights = np.exp(logs - fitted).sum(axis=1)
    heights[: len(support)] += np.isin(support, z) / weights
    assert heights.max() <= 9280 * (1 + 1e-8)


@pytest.mark.parametrize(
    ("kernel", "noise"),
    [
        (kernels.Normal(0.7, intercept=1, slope=-2), stats.norm(scale=0.7)),
        (kernels.Logistic(0.7, intercept=1, slope=-2), stats.logistic(scale=0.7)),
        (kernels.StudentT(0.7, 3, intercept=1, slope=-2), stats.t(3, scale=0.7)),
    ],
)
def test_stated_slopes_are_the_differences_of_the_density(kernel, noise):
    x, points, dual = np.random.default_rng(0).normal(size=(3, 40))
    widths, bounds = np.full((40, 1), 0.3), (-np.inf, np.inf)
    found = expansion(Columns(kernel, x, np.zeros(40)), points, widths, bounds).local(dual)
    expected = differenced(
        lambda z: noise.pdf(x - 1 + 2 * z[:, None]) @ dual, points, widths, bounds
    )
    np.testing.assert_allclose(found.slope, expected.slope, atol=1e-5)
    np.testing.assert_allclose(found.hessian, expected.hessian, atol=1e-5)


@pytest.mark.parametrize("n", [8, 400])
@pytest.mark.slow
def test_heavy_tailed_noise_is_certified_on_every_row(n):
    case, x, z = wide("t", 1500, n, 0.02)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


def test_screening_the_corners_keeps_the_narrow_overlaps_of_lonely_rows(monkeypatch):
    monkeypatch.setattr("upgradedmix.routes.corners._HELD_ENTRIES", 0)
    case, z = CASES["uniform noise"](1.0, None), np.array([-9.0])
    x = np.add.outer(5.0137 * np.arange(30), [0, 0.1, 0.72, 1.71]).ravel()
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_many_vector_rows_that_all_reach_every_point(spread):
    rng = np.random.default_rng(0)
    x, points = spread * rng.normal(size=(3500, 2)), rng.normal(size=(20, 2))
    matrix = Columns(kernels.MultivariateNormal(np.eye(2)), x, np.zeros(3500)).matrix(points)
    expected = stats.norm.pdf(x, points[:, None]).prod(axis=2)
    np.testing.assert_allclose(matrix.dot(np.eye(20)), expected, rtol=1e-10)


def test_each_mean_and_sd_reaches_only_the_rows_near_it():
    rng, case = np.random.default_rng(0), CASES["location-scale"](1.0, None)
    truth = SPACES[case.space](rng, 700) * [40, 1]
    x, z = case.law.draw(truth[:600], rng), truth[600:]
    kernel = case.kernel.within((np.array([-np.inf, 0.4]), np.full(2, np.inf)))
    matrix = Columns(kernel, x, np.zeros(600)).matrix(z)
    assert matrix.entries < 600 * 100 / 2
    np.testing.assert_allclose(
        matrix.dot(np.eye(100)), stats.norm.pdf(x, *z.T[..., None]), 1e-12, 1e-19
    )
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


def test_far_vectors_are_kept_off_the_grid():
    rng, cov = np.random.default_rng(0), [[0.25, 0.1], [0.1, 0.25]]
    points = np.c_[np.clip(rng.standard_cauchy(4000) ** 3 / 30, -1e5, 1e5), rng.normal(size=4000)]
    x = points + rng.multivariate_normal([0, 0], cov, 4000)
    operator = kernels.MultivariateNormal(cov).operator(x, points)
    assert isinstance(operator, _Filled)
    weights = rng.random(4000)
    expected = stats.multivariate_normal([0, 0], cov).pdf(x[::20, None] - points) @ weights
    np.testing.assert_allclose(
        (operator.dot(weights) * np.exp(operator.log_scale))[::20], expected, 1e-9
    )


def test_many_vectors_of_both_kinds_are_certified_after_a_pooled_start():
    case, x, z = wide("plane", 1500, 1500, 1.5)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))
