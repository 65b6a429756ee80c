"""Parameters that the data leave open get intervals that say so."""

import numpy as np
import pytest
from reference import no_events
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn


def test_values_under_a_detection_limit_may_lie_anywhere_below_it():
    z = np.random.default_rng(0).lognormal(size=400)
    below = z < 0.5
    model = UpgradedMixture.from_intervals(np.where(below, 0, z), np.where(below, 0.5, z))
    hidden = [fn.Mean("np.log(z)"), fn.Quantile(0.1), fn.Cdf(0.3)]
    res = model.fit([*hidden, fn.Cdf(0.5), fn.Quantile(0.7)], method="newton")
    (log, quantile, inside, at_limit, above), errors = res.conf_int().to_numpy(), res.bse.to_numpy()
    assert log[0] == -np.inf and log[1] > np.log(np.maximum(z, 0.5)).mean()
    assert quantile.tolist() == [0, 0.5]
    assert inside[0] == 0 and inside[1] == pytest.approx(at_limit[1], abs=0.003)
    assert np.isnan(errors[:3]).all() and res.nan_reasons.str.contains("censoring hides").all()
    assert errors[3] == pytest.approx(below.std() / 20, rel=1e-6)
    assert above[0] < np.quantile(z, 0.7) < above[1] and errors[4] > 0


def test_the_mean_of_brackets_has_the_interval_of_both_extremes():
    edges, z = np.array([0, 20, 40, 60, 300.0]), np.random.default_rng(0).gamma(4, 10, 300)
    left, right = edges[edges.searchsorted(z) - 1], edges[edges.searchsorted(z)]
    left[z > 60] = right[z > 60] = z[z > 60]
    res = UpgradedMixture.from_intervals(left, right).fit("z", method="newton")
    low, high = res.conf_int().iloc[0]
    assert low == pytest.approx(left.mean() - 1.96 * stats.sem(left), abs=1)
    assert high == pytest.approx(right.mean() + 1.96 * stats.sem(right), abs=1)
    drawn = res.conf_int(0.2, "bootstrap", reps=19, rng=0).iloc[0]
    assert drawn[0] < z.mean() < drawn[1]


def test_one_exact_value_does_not_settle_where_a_whole_bracket_lies():
    left, right = np.r_[np.zeros(999), 9], np.r_[np.full(999, 10), 9]
    res = UpgradedMixture.from_intervals(left, right).fit("z", method="newton")
    kept = np.exp(-stats.chi2.ppf(0.95, 1) / 2)
    assert res.conf_int().iloc[0].tolist() == pytest.approx([9 * kept, 10 - kept], abs=0.02)


@pytest.mark.filterwarnings("error")
def test_exact_values_in_a_bracket_from_zero_keep_a_logarithm_finite():
    z = np.random.default_rng(0).lognormal(1, 0.6, 500)
    left, right = np.r_[z[:100], np.floor(z[100:])], np.r_[z[:100], np.floor(z[100:]) + 1]
    res = UpgradedMixture.from_intervals(left, right).fit("np.log(z) + I(1 / z)", method="newton")
    ends = res.conf_int(method="profile").to_numpy()
    np.testing.assert_allclose(np.ptp(ends, axis=1), 3.92 * res.bse, 0.3)


def test_a_band_covers_the_inside_of_brackets():
    z = np.random.default_rng(0).gamma(4, size=1000)
    left = np.where(z < 4, z, 2 * np.floor(z / 2))
    band = UpgradedMixture.from_intervals(left, left + 2 * (z > 4)).fit("z").cdf_band()
    at = np.linspace(1, 12, 200)
    rows, truth = band.iloc[band.index.searchsorted(at, "right") - 1], stats.gamma(4).cdf(at)
    assert np.all((rows["lower"] <= truth) & (truth <= rows["upper"]))


def test_a_grid_need_not_reach_the_bracket_of_an_exact_value():
    res = UpgradedMixture.from_intervals([0, 5, 6], [2, 7, 6]).fit("z", grid=[1])
    assert res.params["z"] == pytest.approx(13 / 3)


def test_a_support_closes_an_open_end():
    left, right = [-np.inf, 2, 3, 5], [1, 2, 3, 5]
    closed = UpgradedMixture(np.c_[left, right], None, kernels.Censored(), support=(0, None)).fit(
        "z"
    )
    assert closed.params["z"] == pytest.approx(2.75)


def test_no_event_beyond_the_last_censoring_time_is_known():
    res = UpgradedMixture.from_intervals([1, 2, 3, 4, 5], [1, 2, np.inf, 4, np.inf]).fit()
    events = res.functional(["I((z > 6) & (z <= 10))", "I(z == 7)", fn.Sf(700), fn.Sf(4.5)])
    np.testing.assert_allclose(events.params, [np.nan, np.nan, np.nan, 0.3])
    predicted = res.predict([[0, 3], [4.5, np.inf]], "I(z > 700)")
    np.testing.assert_array_equal(np.ravel(predicted), [0, np.nan])


def test_a_window_that_never_closes_hides_the_mean():
    res = UpgradedMixture([0.5, 2, 3], [0, 1], kernels.Window(lambda x: x, np.inf)).fit("z")
    assert np.isnan(res.params["z"]) and "beyond 3" in res.nan_reasons["z"]


def test_a_mean_that_rounding_hides_rests_on_a_few_direct_values_and_is_profiled():
    rng, kernel = np.random.default_rng(0), kernels.Rounded(kernels.Normal(0.1), 5)
    model = UpgradedMixture(kernel.rvs(rng.normal(size=500), rng), rng.normal(size=3), kernel)
    res = model.fit("z", method="newton")
    assert res.interval_methods["z"] == "profile+"


def test_the_bootstrap_gives_no_interval_where_the_theory_has_none():
    res = UpgradedMixture([0, 1, 1, 0, 1], None, kernels.Binomial(1)).fit([fn.Std()])
    assert res.conf_int(0.2, "bootstrap", reps=9).isna().all(axis=None)


def test_a_band_around_tied_values_is_as_wide_as_their_exact_interval():
    band = UpgradedMixture(None, np.zeros(30), kernels.Poisson()).fit().cdf_band()
    assert band["lower"].iloc[0] == pytest.approx(0.05 ** (1 / 30))


def test_a_step_given_as_smooth_has_no_standard_error():
    def median(support, weights):
        return support[np.searchsorted(np.cumsum(weights), 0.5)]

    res = UpgradedMixture(None, np.arange(11.0), kernels.Normal(1)).fit([fn.Smooth(median)])
    assert np.isnan(res.bse["median"]) and "smooth" in res.nan_reasons["median"]


def test_the_assisted_estimator_puts_no_bound_on_a_quantile_beyond_its_pairs():
    rng = np.random.default_rng(0)
    z = rng.normal(size=500)
    x = z + rng.normal(size=500)
    model = UpgradedMixture(x[50:], None, kernels.Normal(), pairs=(x[:50], z[:50]))
    ends = model.fit([fn.Quantile(0.01), fn.Quantile(0.5)]).conf_int().to_numpy()
    assert np.isinf(ends).tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("estimator", ["mle", "direct"])
def test_a_class_that_no_pair_has_is_still_possible(estimator):
    x = np.arange(600) % 2
    model = UpgradedMixture(x[100:], None, kernels.Misclassification(), pairs=(x[:100], [1] * 100))
    ends = model.fit(estimator=estimator).conf_int()
    assert ends.iloc[-1].tolist() == pytest.approx([1 - no_events(100), 1], abs=1e-3)


def test_a_z_that_is_0_or_1_in_the_sample_is_a_probability_only_if_the_support_says_so():
    z = np.array([0, 1, 1, 1, 1.0])
    free, bounded = (
        UpgradedMixture(None, z, kernels.Poisson(), support=each) for each in (None, (0, 1))
    )
    mean, wald = free.fit("z"), stats.norm.interval(0.95, z.mean(), stats.sem(z, ddof=0))
    np.testing.assert_allclose(mean.conf_int(method="wald").iloc[0], wald)
    assert mean.interval_methods.item() == "wald+" and mean.conf_int().iloc[0, 1] > wald[1] > 1
    np.testing.assert_allclose(
        bounded.fit("z").conf_int(), free.fit("I(z > 0.5)").conf_int(), atol=1e-3
    )


def test_a_constant_sample_bounds_its_mean_only_within_a_unit_support():
    res = UpgradedMixture(None, np.ones(5), kernels.Poisson()).fit("z")
    assert res.conf_int().isna().all(axis=None) and "one value" in res.nan_reasons["z"]
    res = UpgradedMixture(np.zeros(5), np.zeros(5), kernels.Binomial(1)).fit("z", method="newton")
    np.testing.assert_allclose(res.conf_int().iloc[0], [0, no_events(10)], atol=1e-3)


@pytest.mark.parametrize("exact", [1, 2, 20])
def test_brackets_with_one_or_two_exact_values_give_no_standard_error(exact):
    inside = np.arange(4.0)[:, None] + np.linspace(0, 1, exact + 2)[1:-1]
    brackets = np.c_[np.arange(4.0), np.arange(1.0, 5)]
    model = UpgradedMixture(brackets, inside.ravel(), kernels.Censored(), x_freq=[2000] * 4)
    res = model.fit([fn.Mean(), fn.Quantile(0.4), fn.Cdf(1.5), fn.Cdf(2)], method="newton")
    assert res.bse.isna().tolist() == [exact <= 2] * 3 + [False]
    assert res.conf_int().notna().all(axis=None)
    if exact <= 2:
        assert res.nan_reasons.str.contains("one or two exact values").all()
    else:
        # The variance of a mean under double sampling for stratification.
        variance = np.var(np.arange(4)) / res.nobs + inside[0].var() / inside.size
        assert res.bse["mean"] ** 2 == pytest.approx(variance, rel=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_a_quantile_can_be_tested_beyond_the_last_censoring_time(side):
    z = np.arange(1.0, 13)
    bounds = side * np.array([np.minimum(z, 8.5), np.where(z < 8.5, z, np.inf)])
    res = UpgradedMixture.from_intervals(*bounds[::side]).fit(fn.Quantile(0.5))
    binomial = 2 * (8 * np.log(8 / 6) + 4 * np.log(4 / 6))
    for value in (9, 1000):
        assert res.lr_test(f"q50 = {side * value}").statistic == pytest.approx(binomial, abs=0.01)
    assert side * np.inf in res.conf_int().to_numpy()
    assert -side * np.inf in res.functional(fn.Quantile(0.5, "-z")).conf_int().to_numpy()


def test_a_quantiles_interval_ends_on_the_bound_of_a_row():
    rng = np.random.default_rng(75)
    z, hidden = np.ceil(rng.gamma(2, 4, 40)), rng.random(40) < 0.6
    left, right = z - hidden * rng.integers(1, 4, 40), z + hidden * rng.integers(0, 4, 40)
    res = UpgradedMixture.from_intervals(left, right).fit(fn.Quantile(0.75))
    high = res.conf_int().iloc[0, 1]
    assert high in right
    assert res.lr_test(f"q75 = {high}").pvalue > 0.05 > res.lr_test(f"q75 = {high + 0.01}").pvalue
    assert res.functional(fn.Quantile(0.75, "2 * z")).conf_int().iloc[0, 1] == 2 * high
