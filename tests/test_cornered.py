"""Rows under noise with corners, against SciPy's densities and the kernels built for one."""

import numpy as np
import pytest
from kernel_audit import assert_certified
from kernel_cases import additive
from reference import observed_covariance, two_bumps
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.interpolated import InterpolatedOperator
from upgradedmix.routes.cornered import CorneredRoute
from upgradedmix.routes.samples import Direct, Rows, ones


def histogram(heights, edges):
    return stats.rv_histogram((heights, edges), density=True)()


# Each with the offsets at which a likelihood peaks.
NOISES = {
    "triangular": (stats.triang(0.3, -1, 2), -0.4),
    "exponential, far from 0": (stats.expon(50, 0.5), 50 + 1e-12),
    "trapezoid": (stats.trapezoid(0.3, 0.7, -1, 2), -0.4, 0.4),
    "with slight jumps": (stats.truncnorm(-4, 4, scale=0.2), 0, -0.7999999999, 0.7999999999),
    "gamma": (stats.gamma(2.5, scale=0.3), 0.45),
    "lognormal": (stats.lognorm(0.6), 0.7),
    "heavy-tailed": (stats.lomax(2), 1e-12),
    "steep root": (stats.gamma(1.1), 1e-4, 1e-3, 0.1),
    "histogram": (histogram([1, 3, 0, 2], [0, 0.3, 0.7, 0.9, 1.3]), 0.3 + 1e-8, 0.9 + 1e-8, 1e-8),
    "with a corner in a trough": (stats.dgamma(2, scale=0.3), -0.3, 0.3),
}


def sample(noise, m, n, seed=0):
    rng = np.random.default_rng(seed)
    return two_bumps(rng, m) + noise.rvs(m, random_state=rng), two_bumps(rng, n)


@pytest.mark.parametrize("name", NOISES)
def test_products_keep_their_digits(name):
    noise = NOISES[name][0]
    x, z = sample(noise, 1500, 800)
    x, z = np.append(x, [-40, 110, 3e4]), np.sort(z)
    weights, values = np.split(np.random.default_rng(1).lognormal(size=2303), [800])
    with np.errstate(all="ignore"):
        operator, logs = kernels.Additive(noise).operator(x, z), noise.logpdf(x - z[:, None])
        found = np.fmax(np.log(operator.dot(weights)) + operator.log_scale, -np.inf)
        expected = special.logsumexp(logs + np.log(weights)[:, None], axis=0)
    assert isinstance(operator, InterpolatedOperator)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-9)
    possible = expected > -np.inf
    operator, values = kernels.Additive(noise).operator(x[possible], z), values[possible]
    sums = operator.rdot(values * np.exp(operator.log_scale))
    np.testing.assert_allclose(sums, np.exp(logs[:, possible]) @ values, rtol=1e-9)


# Under a histogram the maximiser is not unique, and the plain information has no inverse.
@pytest.mark.parametrize(
    ("name", "n"),
    [*((name, 12 * (name != "histogram")) for name in NOISES), ("gamma", 0), ("triangular", 900)],
)
@pytest.mark.slow
def test_fits_are_certified(name, n):
    case, (x, z) = additive(*NOISES[name]), sample(NOISES[name][0], 2000, n)
    rows, direct = Rows(case.kernel, x, ones(2000)), Direct(np.sort(z), ones(n))
    assert isinstance(case.kernel.route(rows, direct, (-9.0, 9.0), None), CorneredRoute)
    res = UpgradedMixture(x, z, case.kernel).fit("z")
    assert_certified(case, x, z, res)
    if n:
        support, weights = res.distribution.support, res.distribution.weights
        variance = observed_covariance(case.density, x, z, support, weights, support[None])
        assert res.bse.item() == pytest.approx(np.sqrt(variance.item()), rel=2e-3)


@pytest.mark.parametrize(("m", "n"), [(50_000, 40), (20_000, 20_000)])
@pytest.mark.parametrize(
    ("noise", "kernel"),
    [(stats.laplace(scale=0.3), kernels.Laplace(0.3)), (stats.uniform(), kernels.ShiftedUniform())],
    ids=["laplace", "uniform"],
)
@pytest.mark.slow
def test_the_fit_is_that_of_the_kernel_built_for_this_noise(noise, kernel, m, n):
    x, z = sample(noise, m, n)
    res, own = (UpgradedMixture(x, z, each).fit() for each in (kernels.Additive(noise), kernel))
    assert res.converged and res.llf == pytest.approx(own.llf, abs=1e-4)
    np.testing.assert_allclose(res.params[:2], own.params[:2], atol=1e-4)
    np.testing.assert_allclose(res.bse[:2], own.bse[:2], rtol=2e-3)
    np.testing.assert_allclose(res.predict(), own.predict(), atol=0.02)
    tests = (
        each.cdf(0.5).lr_test(f"{each.cdf(0.5).params.index[0]} = 0.59") for each in (res, own)
    )
    assert next(tests).statistic == pytest.approx(next(tests).statistic, rel=0.02, abs=0.05)


def test_rows_that_tie_with_a_jump_fall_on_the_side_that_scipy_gives():
    case = additive(stats.uniform(-0.3, 0.7), -0.2999999, 0.3999999)
    x, z = (np.round(each, 3) for each in sample(stats.uniform(-0.3, 0.7), 4000, 30))
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit())


def test_the_peaks_at_every_jump_of_a_fine_histogram_are_found():
    edges = np.linspace(-1, 1, 13)
    noise = histogram([1, 2, 4, 5, 9, 12, 11, 8, 6, 3, 2, 1], edges)
    case, (x, z) = additive(noise, *edges - 1e-8, *edges + 1e-8), sample(noise, 100, 10)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit())


def test_a_rare_far_bump_of_the_noise_is_a_mode():
    laplace = stats.make_distribution(stats.laplace)()
    kernel = kernels.Additive(stats.Mixture([laplace, laplace + 40], weights=[0.9995, 0.0005]))
    assert not kernel.has_one_peak and np.abs(kernel.kinks(np.zeros(1)) + 40).min() < 1e-6


@pytest.mark.parametrize(("noise", "outlier"), [(stats.expon(), 90), (stats.pareto(5), 1e6)])
def test_an_outlier_far_beyond_the_support_keeps_the_fit_on_its_route(noise, outlier):
    case, (x, z) = additive(noise, noise.support()[0] + 1e-12), sample(noise, 1600, 30)
    x[0] = outlier
    rows, direct = Rows(case.kernel, x, ones(1600)), Direct(np.sort(z), ones(30))
    assert isinstance(case.kernel.route(rows, direct, (-9.0, 9.0), None), CorneredRoute)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel, support=(-9, 9)).fit())


def test_equal_columns_under_a_flat_top_take_few_steps():
    x, z = sample(stats.uniform(scale=0.02), 5000, 50)
    res = UpgradedMixture(x, z, kernels.Additive(stats.uniform(scale=0.02))).fit("z")
    assert res.converged and res.mle_retvals["iterations"] < 90
    assert res.llf == pytest.approx(UpgradedMixture(x, z, kernels.ShiftedUniform(0.02)).fit().llf)
