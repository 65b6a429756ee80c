"""Standard errors and functionals, against closed forms and the dense formula."""

import numpy as np
import pytest
from reference import normal_data, normal_density, observed_covariance
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

KERNEL = kernels.Normal(scale=0.5)

# n times the efficient variance at η = N(0, 1), from the Hermite expansion: by m / n.
EXACT = {
    1: [0.555556, 0.304878, 0.164940, 0.090816, 1.036351],
    10: [0.111111, 0.067568, 0.065606, 0.038212, 0.412215],
}


def normal_scores(size):
    return special.ndtri((np.arange(size) + 0.5) / size)


@pytest.mark.parametrize("cov_type", ["observed", "expected"])
@pytest.mark.parametrize("ratio", EXACT)
def test_variances_at_the_normal_model_are_the_exact_ones(ratio, cov_type):
    n = 50_000
    model = UpgradedMixture(np.sqrt(1.25) * normal_scores(ratio * n), normal_scores(n), KERNEL)
    res = model.fit(
        [fn.Mean(), fn.Std(), fn.Cdf(0), fn.Cdf(1), fn.Quantile(0.5)], cov_type=cov_type
    )
    np.testing.assert_allclose(res.params, [0, 1, 0.5, stats.norm.cdf(1), 0], atol=2e-4)
    np.testing.assert_allclose(n * res.bse**2, EXACT[ratio], rtol=2e-3)
    assert res.relative_efficiency["mean"] == pytest.approx(1 + 0.8 * ratio, rel=2e-3)


@pytest.mark.parametrize(("m", "n"), [(60, 40), (3000, 20), (4000, 1500)])
def test_the_covariance_is_the_dense_formula(m, n):
    x, z = normal_data(m, n)
    res = UpgradedMixture(x, z, KERNEL).fit()
    support, weights = res.distribution.support, res.distribution.weights
    values = np.array([support, support <= 0.3, np.sin(40 * support)], dtype=float)
    expected = observed_covariance(normal_density(), x, z, support, weights, values)
    # Declared pieces and arbitrary functions take different paths through a reduced sample.
    known = res.functional([fn.Mean(), fn.Cdf(0.3)]).cov_params()
    general = res.functional("z + I(z <= 0.3) + np.sin(40 * z)").cov_params()
    np.testing.assert_allclose(known, expected[:2, :2], rtol=2e-5)
    np.testing.assert_allclose(general, expected, atol=1e-5 * expected.diagonal().min())


def test_z_alone_gives_the_empirical_distribution_and_its_standard_errors():
    z = np.round(normal_data(0, 401)[1], 2)
    res = UpgradedMixture(None, z, KERNEL).fit()
    values, counts = np.unique(z, return_counts=True)
    np.testing.assert_array_equal(res.distribution.support, values)
    np.testing.assert_allclose(res.distribution.weights, counts / len(z), rtol=1e-9)
    quartiles = np.quantile(z, [0.25, 0.5, 0.75], method="inverted_cdf")
    np.testing.assert_allclose(res.params, [z.mean(), z.std(), *quartiles])
    squares = (z - z.mean()) ** 2
    usual = np.array([z.std(), squares.std() / (2 * z.std())]) / np.sqrt(len(z))
    np.testing.assert_allclose(res.bse[:2], usual)
    share = np.mean(z <= 0)
    assert res.cdf(0).bse.iloc[0] == pytest.approx(np.sqrt(share * (1 - share) / len(z)))
    np.testing.assert_allclose(res.relative_efficiency, 1)


def test_x_alone_gives_estimates_but_no_standard_errors():
    res = UpgradedMixture(normal_data(500, 0)[0], None, KERNEL).fit()
    assert res.params.notna().all()
    assert res.bse.isna().all() and res.conf_int().isna().all(axis=None)
    assert res.nan_reasons.str.contains("without direct observations").all()


def test_a_heavily_tied_quantile_has_an_interval_but_no_standard_error():
    z = np.repeat([1.0, 2.0, 3.0, 4.0], [150, 250, 450, 150])
    res = UpgradedMixture(None, z, KERNEL).fit()
    assert np.isnan(res.bse["q50"]) and "tied" in res.nan_reasons["q50"]
    assert res.conf_int().loc["q50"].tolist() == [3, 3]
    assert res.conf_int(method="profile").loc["q50"].tolist() == [3, 3]
    assert np.isfinite(res.wald_test("mean = 2.6").pvalue)


def gini(support, weights):
    return weights @ np.abs(support[:, None] - support) @ weights / (2 * weights @ support)


def test_gini_and_its_influence_match_the_definition():
    x, z = normal_data(150, 60)
    res = UpgradedMixture(x + 6, z + 6, KERNEL).fit([fn.Gini(), fn.Smooth(gini)])
    assert res.params.iloc[0] == pytest.approx(res.params.iloc[1], rel=1e-12)
    np.testing.assert_allclose(res.cov_params(), res.bse.iloc[0] ** 2, rtol=1e-5)


def test_smooth_interpolates_a_large_support_across_a_jump():
    res = UpgradedMixture(*normal_data(5000, 5000), KERNEL).fit()
    numeric = res.functional(fn.Smooth(lambda support, weights: weights @ (support > 1)))
    assert numeric.bse.iloc[0] == pytest.approx(res.sf(1).bse.iloc[0], rel=1e-4)


def test_corr_of_z_alone_has_its_normal_theory_standard_error():
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 40_000)
    res = UpgradedMixture(None, z, kernels.MultivariateNormal(np.eye(2))).fit(fn.Corr())
    assert res.params.iloc[0] == pytest.approx(np.corrcoef(z.T)[0, 1])
    assert res.bse.iloc[0] == pytest.approx((1 - 0.6**2) / 200, rel=0.03)


def test_a_functional_that_is_not_finite_on_the_support_is_refused():
    with pytest.raises(ValueError, match="not finite on the fitted support"):
        UpgradedMixture(*normal_data(50, 50), KERNEL).fit(np.log)


def test_predictions_on_many_rows_are_the_plain_posterior_means():
    x, z = normal_data(5000, 800)
    res = UpgradedMixture(x, z, KERNEL).fit()
    support, weights = res.distribution.support, res.distribution.weights
    posterior = normal_density()(x[:, None], support) * weights
    posterior /= posterior.sum(axis=1, keepdims=True)
    expected = posterior @ np.column_stack([support, support > 1])
    np.testing.assert_allclose(res.predict(x, "z + I(z > 1)"), expected, atol=1e-6)


@pytest.mark.parametrize("case", ["trials by row", "tied", "untied"])
def test_predictions_of_repeated_rows_are_the_plain_posterior_means(case):
    rng = np.random.default_rng(0)
    z, trials = rng.beta(2, 3, 3040), rng.integers(0, 9, 3000)
    kernel = kernels.Binomial(trials) if case == "trials by row" else kernels.Laplace(0.2)
    x = kernel.rvs(z[40:], rng).round(2 if case == "tied" else 12)
    res = UpgradedMixture(x, z[:40], kernel).fit(method="newton")
    support, weights = res.distribution.support, res.distribution.weights
    if case == "trials by row":
        posterior = stats.binom.pmf(x[:, None], trials[:, None], support) * weights
    else:
        posterior = stats.laplace.pdf(x[:, None], support, 0.2) * weights
    np.testing.assert_allclose(res.predict(), posterior @ support / posterior.sum(axis=1))


def test_a_quantile_beside_twin_atoms_is_still_more_precise_than_from_z_alone():
    rng, kernel, levels = np.random.default_rng(9), kernels.ShiftedUniform(), np.arange(1, 10) / 10
    z = rng.normal(size=2030)
    res = UpgradedMixture(kernel.rvs(z[30:], rng), z[:30], kernel).fit("z", method="newton")
    alone = np.sqrt(levels * (1 - levels) / 30) / stats.norm.pdf(stats.norm.ppf(levels))
    assert np.all(res.quantile(levels).bse < alone)


def test_a_tail_quantile_keeps_its_error_beside_two_faint_atoms():
    rng = np.random.default_rng(18)
    z, true, _ = rng.gamma(4, size=20), rng.gamma(4, size=3000), rng.normal(size=3000)
    res = UpgradedMixture(true + rng.laplace(0, 0.5, 3000), z, kernels.Laplace(0.5)).fit("z")
    tail = res.quantile(0.01)
    assert abs(tail.params.item() - stats.gamma(4).ppf(0.01)) < 2 * tail.bse.item()


@pytest.mark.slow
def test_a_tail_quantile_of_few_direct_values_has_no_error_far_above_its_spread():
    kernel, found = kernels.Laplace(0.5), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        z = rng.gamma(4, size=3020)
        model = UpgradedMixture(kernel.rvs(z[20:], rng), z[:20], kernel)
        res = model.fit([fn.Quantile(0.01), fn.Quantile(0.25)], method="newton")
        found.append([res.params["q1"], *res.bse])
    estimates, errors, central = np.transpose(found)
    assert not np.any(errors > 3 * estimates.std()) and np.isfinite(central).all()


def test_a_quantile_with_under_three_values_beyond_it_has_an_interval_but_no_error():
    z = normal_scores(100)
    res = UpgradedMixture(None, z, KERNEL).fit().quantile([0.001, 0.02, 0.1, 0.985])
    assert list(res.nan_reasons.index) == ["q0.1", "q2", "q98.5"]
    assert res.nan_reasons.str.contains("too few observations").all()
    assert res.conf_int().notna().all(axis=None)
    assert res.bse["q10"] == pytest.approx(0.03 / stats.norm.pdf(stats.norm.ppf(0.1)), rel=0.1)


def test_a_smooth_that_cuts_z_at_an_estimated_point_has_no_standard_error():
    def whole_atoms(z, weights):
        return weights @ (z * (z > z[np.cumsum(weights).searchsorted(0.8)])) / 0.2

    def part_atoms(z, weights):
        return np.diff(np.cumsum(weights).clip(0.8, 1), prepend=0.8) @ z / 0.2

    z = np.random.default_rng(0).exponential(size=401)
    res = UpgradedMixture(None, z, KERNEL).fit([fn.Smooth(whole_atoms), fn.Smooth(part_atoms)])
    assert res.nan_reasons.index.tolist() == ["whole_atoms"] and "jumps" in res.nan_reasons.item()
    # The influence of the mean beyond a quantile is the excess over that quantile.
    excess = np.maximum(z - np.quantile(z, 0.8), 0) / 0.2
    assert res.bse["part_atoms"] == pytest.approx(excess.std() / np.sqrt(len(z)), rel=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_an_interpolated_median_has_no_standard_error_from_the_gap_at_the_middle(seed):
    median = fn.Smooth(lambda z, weights: np.interp(0.5, np.cumsum(weights) - weights / 2, z))
    z = np.random.default_rng(seed).normal(size=40)
    res = UpgradedMixture(None, z, KERNEL).fit(median, method="newton")
    assert res.params.item() == pytest.approx(np.median(z)) and "jumps" in res.nan_reasons.item()
