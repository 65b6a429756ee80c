"""Planned precision against the eigenvalue expansion of the efficient variance."""

import numpy as np
import pytest
from reference import normal_data
from scipy import stats

from upgradedmix import UpgradedMixture, efficient_variance, kernels
from upgradedmix import functionals as fn
from upgradedmix.inference import planning

NORMAL = stats.norm(), kernels.Normal(scale=0.5)
UNIFORM = stats.beta(2, 1), kernels.UniformScale()


@pytest.mark.parametrize(
    ("model", "h", "exact"),
    [
        (NORMAL, fn.Mean(), {1: 0.555556, 10: 0.111111}),
        (NORMAL, fn.Std(), {1: 0.304878, 10: 0.067568}),
        (NORMAL, fn.Cdf(0), {1: 0.164940, 10: 0.065606}),
        (NORMAL, "I(z <= 1)", {1: 0.090816, 10: 0.038212}),
        (NORMAL, fn.Quantile(0.5), {1: 1.036351, 10: 0.412215}),
        (UNIFORM, fn.Mean(), {1: 0.044444, 10: 0.015873}),
        (UNIFORM, fn.Cdf(0.5), {1: 0.159878, 10: 0.081719}),
        ((stats.gamma(3, scale=0.5), kernels.Poisson()), fn.Mean(), {1: 0.5625}),
        ((stats.beta(2, 3), kernels.Binomial(5)), fn.Mean(), {1: 0.026667}),
        ((stats.Normal(), kernels.Normal(1.0, slope=2.0, intercept=3.0)), "z", {0: 1, 1: 0.555556}),
    ],
)
def test_efficient_variance_gives_the_exact_values(model, h, exact):
    for ratio, value in exact.items():
        assert 100 * efficient_variance(h, *model, 100 * ratio, 100) == pytest.approx(
            value, rel=1e-3
        )


def test_efficient_variance_of_classes_and_of_vectors():
    matrix = kernels.Misclassification([[0.8, 0.2], [0.1, 0.9]])
    variance = efficient_variance(lambda z: z == 1, {0: 0.7, 1: 0.3}, matrix, 1000, 100)
    assert variance == pytest.approx(3.997088677e-4, rel=1e-6)
    noise, eta = kernels.MultivariateNormal(np.eye(2) / 4), stats.multivariate_normal([0, 0])
    assert efficient_variance(fn.Mean(0), eta, noise, 1, 1) == pytest.approx(0.555556, rel=5e-3)


def test_sample_size_is_the_least_that_reaches_the_half_width():
    res = UpgradedMixture(*normal_data(3000, 300), NORMAL[1]).fit([fn.Mean(), fn.Cdf(0)])
    needed = res.sample_size([0.04, 0.02])
    for h, width, n in zip([fn.Mean(), fn.Cdf(0)], [0.04, 0.02], needed, strict=True):
        widths = [
            1.959964 * efficient_variance(h, res.distribution, NORMAL[1], 3000, k) ** 0.5
            for k in (n - 1, n)
        ]
        assert widths[0] > width >= widths[1]
    alone = np.ceil((1.959964 * res.functional(fn.Std()).params["std"] / 0.1) ** 2)
    assert res.sample_size(0.1, m=0)["mean"] == alone


def test_sample_sizes_of_z_alone_are_the_closed_form_from_one_to_far_too_many():
    res = UpgradedMixture(None, normal_data(0, 50)[1], NORMAL[1]).fit([fn.Mean(), fn.Std()])
    for exact in (0.2, 1.5, 999.5, 1000.5, 7777.5, 3e9, 1e15):
        found = res.sample_size(stats.norm.ppf(0.975) * res.bse * np.sqrt(50 / exact))
        np.testing.assert_allclose(found, np.ceil(exact) if exact < 1e13 else np.inf, rtol=1e-4)


def test_an_eta_outside_the_kernels_domain_is_refused():
    with pytest.raises(ValueError, match="eta does not suit the kernel"):
        efficient_variance("z", stats.norm(), kernels.Poisson(), 10, 10)


def test_a_vector_has_the_variance_of_its_tails():
    noise, skewed = kernels.MultivariateNormal(np.eye(2) / 4), stats.lognorm(0.8)
    wanted, eta = [fn.Var(0), fn.Cdf(20, 0)], [skewed, stats.norm()]
    exact = [skewed.var() ** 2 * (skewed.stats("k") + 2), skewed.sf(20) * skewed.cdf(20)]
    np.testing.assert_allclose(efficient_variance(wanted, eta, noise, 0, 1), exact, rtol=2e-3)
    found = efficient_variance(fn.Cdf(1, 0), [stats.norm()] * 2, noise, 10, 1)
    assert found == pytest.approx(0.038212, rel=2e-3)
    with pytest.raises(ValueError, match="too heavy"):
        efficient_variance(fn.Mean(0), [stats.cauchy(), stats.norm()], noise, 0, 1)


@pytest.mark.slow
def test_coarse_cauchy_tails_leave_the_variances(monkeypatch):
    eta, kernel, wanted = stats.cauchy(), kernels.Laplace(0.5), [fn.Quantile(0.5), "np.arctan(z)"]
    # So far out, the noise moves next to no value across the threshold.
    tail = efficient_variance(fn.Sf(1000), eta, kernel, 1000, 100)
    assert tail == pytest.approx(eta.sf(1000) * eta.cdf(1000) / 1100, rel=3e-3)
    quick = efficient_variance(wanted, eta, kernel, 1000, 100)
    monkeypatch.setattr(planning, "_COARSE_SHARE", 0)
    np.testing.assert_allclose(quick, efficient_variance(wanted, eta, kernel, 1000, 100), rtol=1e-4)


def test_the_few_sharpest_rows_count_in_the_variance_of_a_probability():
    scales, m, n = np.exp(stats.norm(-0.7, 1).ppf((np.arange(500) + 0.5) / 500)), 5000, 50
    # The Hermite coefficients of a step at 0, and the eigenvalues of normal noise.
    j = np.arange(4000)
    squares = stats.binom.pmf(j, 2 * j, 0.5) / (2 * np.pi * (2 * j + 1))
    information = n + m * np.mean((1 + scales[:, None] ** 2) ** -(2 * j + 1.0), axis=0)
    expected = np.sum(squares / information) + (0.25 - squares.sum()) / n
    found = efficient_variance(fn.Cdf(0.0), stats.norm(), kernels.Normal(scales), m, n)
    assert found == pytest.approx(expected, rel=0.01)


def test_a_few_rows_of_extreme_scale_leave_the_variance_of_a_mean():
    scales = np.append([1e-9, 1e6], np.linspace(0.3, 1, 998))
    found = efficient_variance("z", stats.norm(), kernels.Normal(scales), 1000, 50)
    assert found == pytest.approx(1 / (50 + np.sum(1 / (1 + scales**2))), rel=2e-3)
