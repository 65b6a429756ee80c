"""One question, asked in two ways, has one answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from upgradedmix import UpgradedMixture, efficient_variance, kernels
from upgradedmix import functionals as fn

NORMAL = kernels.Normal(0.5)


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    return UpgradedMixture(rng.normal(size=500), rng.normal(size=50), NORMAL)


@pytest.mark.parametrize("threshold", [1, 9])
def test_a_percentage_has_the_interval_of_its_probability(model, threshold):
    res = model.fit(f"I(z > {threshold}) + I(100 * (z > {threshold}))", method="newton")
    share, percentage = res.conf_int().to_numpy()
    np.testing.assert_allclose(percentage, 100 * share, 2e-3)
    assert share[1] > 0


def test_a_binary_z_that_is_never_one_has_the_interval_of_its_event():
    x = np.random.default_rng(0).normal(0, 0.5, 200)
    res = UpgradedMixture(x, np.zeros(40), NORMAL).fit("z + I(z > 0.5)", grid=[0, 1])
    mean, event = res.conf_int().to_numpy()
    assert mean[1] > 0 and mean == pytest.approx(event)


def test_an_event_has_one_profile_however_it_is_spelled():
    rng = np.random.default_rng(0)
    z = rng.gamma(4, size=300)
    left, right = np.floor(z) - rng.integers(2, size=300), np.floor(z) + 1
    left[:20] = right[:20] = z[:20]
    res = UpgradedMixture.from_intervals(left, right, closed="left").fit([fn.Cdf(4), "I(z <= 4)"])
    np.testing.assert_allclose(*res.conf_int(method="profile").to_numpy(), atol=1e-3)


@pytest.mark.parametrize("h", ["I(z > z.mean() + 2 * z.std())", "I(z > np.quantile(z, 0.97))"])
def test_a_far_threshold_that_depends_on_other_rows_is_refused(h):
    z = np.random.default_rng(0).lognormal(size=500)
    with pytest.raises(ValueError, match="depends on the other values"):
        UpgradedMixture(None, z, NORMAL).fit(h)


@pytest.mark.filterwarnings("error")
def test_a_steep_function_has_the_profile_of_the_same_values_given_as_z():
    z = np.random.default_rng(0).normal(size=40)
    steep = UpgradedMixture(None, z, NORMAL).fit([fn.Std("np.exp(z)"), fn.Mean("np.exp(z)")])
    plain = UpgradedMixture(None, np.exp(z), NORMAL).fit([fn.Std(), fn.Mean()])
    ends = (each.conf_int(method="profile").to_numpy() for each in (steep, plain))
    np.testing.assert_allclose(*ends, 5e-3)


def test_unused_points_of_a_grid_do_not_widen_a_profile(model):
    near, far = (
        model.fit([fn.Std()], grid=np.arange(-k, k, 0.25), method="newton") for k in (4, 200)
    )
    np.testing.assert_allclose(*(each.conf_int(method="profile") for each in (near, far)), 1e-3)


@pytest.mark.filterwarnings("error")
def test_the_last_class_adds_nothing_to_a_hypothesis():
    matrix = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], ["n", "p"], ["-", "+"])
    x = ["-"] * 70 + ["+"] * 30
    res = UpgradedMixture(x, ["n", "p"], kernels.Misclassification(matrix)).fit()
    both, one = res.lr_test("P(n) = .58, P(p) = .42"), res.lr_test("P(p) = .42")
    assert both.df == 1 and both.pvalue == pytest.approx(one.pvalue, rel=1e-2)
    assert np.isnan(res.t_test("P(n) + P(p) = 1").pvalue)


@pytest.mark.parametrize("threshold", [-1, 2, 9])
def test_pooled_exact_values_have_the_profile_of_all_of_them(threshold):
    z = np.random.default_rng(0).normal(size=90) + np.arange(90) % 3 / 2
    data = pd.DataFrame({"x": np.nan, "z": z, "group": np.arange(90) % 3})
    whole, pooled = (
        UpgradedMixture.from_formula("x ~ z", data, NORMAL, by=by).fit([fn.Sf(threshold)])
        for by in (None, "group")
    )
    expected, found = whole.conf_int().to_numpy(), pooled.pooled().conf_int().to_numpy()
    np.testing.assert_allclose(found, expected, atol=0.05 * np.ptp(expected))


@pytest.mark.parametrize("kernel", [kernels.Poisson(), kernels.Rounded(NORMAL, 5)])
def test_another_kernel_predicts_from_data_far_from_zero(kernel):
    rng = np.random.default_rng(0)
    res = UpgradedMixture(rng.normal(1e5 + 1.3, 2, 99), rng.normal(1e5, 2, 20), NORMAL).fit("z")
    fit = res.distribution
    posterior = fit.weights * np.exp(kernel.logpdf(np.array([1e5]), fit.support[:, None])[:, 0])
    expected = posterior @ fit.support / posterior.sum()
    assert np.ravel(res.predict([1e5], kernel=kernel))[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("trials", [20, np.array([20, 10, 0, 5])])
def test_the_naive_estimate_of_a_probability_is_the_share_of_successes(trials):
    x = np.array([4, 7, 0, 1])
    res = UpgradedMixture(x, [0.5], kernels.Binomial(trials)).fit("z", estimator="naive")
    shares = [k / n for k, n in zip(x, np.broadcast_to(trials, 4), strict=True) if n]
    assert res.params["z"] == pytest.approx(np.mean(shares))


def test_a_rounded_scale_of_zero_is_recorded_as_zero():
    kernel = kernels.Rounded(kernels.UniformScale(), 1)
    assert kernel.cdf(np.array([-1.0, 0.0]), np.zeros((1, 1))).tolist() == [[0, 1]]


def test_pairs_under_a_kernel_with_no_draws_are_summarised_without_their_checks():
    rng = np.random.default_rng(0)
    z = rng.normal(size=60)
    x, window = z + rng.uniform(-1, 1, 60), kernels.Window(lambda x: x - 1, lambda x: x + 1)
    res = UpgradedMixture(x[30:], None, window, pairs=(x[:30], z[:30])).fit("z")
    assert list(res.pair_checks) == ["Pairs vs other rows"] and "Wald" in str(res.summary())


def test_a_plan_for_a_quantile_is_the_same_from_any_form_of_eta():
    exact = 0.09 / stats.norm.pdf(stats.norm.ppf(0.1)) ** 2
    plane = stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]])
    kernel = kernels.MultivariateNormal(np.eye(2))
    found = efficient_variance(fn.Quantile(0.1, 1), plane, kernel, 0, 1)
    assert found == pytest.approx(exact, rel=0.05)
    z = np.random.default_rng(0).normal(size=20_000)
    fitted = UpgradedMixture(None, z, NORMAL).fit("z").distribution
    assert efficient_variance(fn.Quantile(0.1), fitted, NORMAL, 0, 1) == pytest.approx(exact, 0.2)
    assert np.isnan(efficient_variance(fn.Quantile(0.5), stats.bernoulli(0.3), NORMAL, 0, 1))


def test_a_plan_follows_a_long_tail_or_refuses_it():
    variance, kurtosis = stats.lognorm(1).stats("vk")
    found = efficient_variance(fn.Var(), stats.lognorm(1), NORMAL, 0, 1)
    assert found == pytest.approx((kurtosis + 2) * variance**2, rel=0.005)
    with pytest.raises(ValueError, match="too heavy"):
        efficient_variance("z", stats.cauchy(), NORMAL, 0, 1)


@pytest.mark.parametrize(("scale", "worth"), [(0, 600 + 400), (np.inf, 100 + 400)])
def test_a_plan_counts_exact_rows_as_direct_and_empty_ones_not_at_all(scale, worth):
    found = efficient_variance("z", stats.norm(), kernels.Normal([scale, 0.5]), 1000, 100)
    assert found == pytest.approx(1 / worth, rel=1e-3)


@pytest.mark.filterwarnings("error")
def test_exact_values_of_one_do_not_make_z_binary():
    left, right = np.r_[np.ones(4), np.arange(1.0, 9)], np.r_[np.ones(4), np.arange(3.0, 11)]
    fits = (UpgradedMixture.from_intervals(k * left, k * right).fit("np.log(z)") for k in (1, 2))
    once, twice = (fit.conf_int(method="profile").to_numpy() for fit in fits)
    np.testing.assert_allclose(once + np.log(2), twice, atol=5e-3)


def test_a_far_support_does_not_widen_an_interval():
    x = np.c_[[1, 2, 3, 4, 2.5], [1, 2, 3, 4, np.inf]]
    free, bounded = (
        UpgradedMixture(x, None, kernels.Censored(), support=each).fit("z").conf_int()
        for each in (None, (0, 1000))
    )
    np.testing.assert_allclose(free, bounded)


def test_a_pooled_quantile_stays_within_the_support():
    rng = np.random.default_rng(0)
    z = rng.beta(2, 2, 60)
    data = pd.DataFrame({"x": rng.binomial(5, z), "z": z, "group": np.arange(60) % 2})
    data.loc[4:, "z"] = np.nan
    res = UpgradedMixture.from_formula("x ~ z", data, kernels.Binomial(5), by="group").fit("z")
    ends = res.pooled().quantile([0.1, 0.9]).conf_int().to_numpy()
    assert ends.min() >= 0 and ends.max() <= 1
