"""Profile and bootstrap intervals, the band and the specification test."""

import cvxpy as cp
import numpy as np
import pytest
from reference import dense_program, no_events, normal_data, normal_density
from scipy import special, stats
from statsmodels.emplike.descriptive import DescStatUV
from statsmodels.tools.sm_exceptions import ValueWarning

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn
from upgradedmix._blocks import BLOCK
from upgradedmix.inference import expected as planned
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.tilting import tilted_shifts
from upgradedmix.solver import constrained

KERNEL = kernels.Normal(scale=0.5)
CRITICAL = stats.chi2.ppf(0.95, 1)
QUARTILES = [0.25, 0.5, 0.75]


@pytest.fixture(scope="module")
def thin():
    return UpgradedMixture(*normal_data(2000, 30), KERNEL).fit()


@pytest.mark.filterwarnings("ignore:DescStatUV:FutureWarning")
@pytest.mark.parametrize("size", [25, 2000])
def test_z_alone_gives_the_empirical_likelihood_interval(size):
    z = np.random.default_rng(0).gamma(2, size=size)
    res = UpgradedMixture(None, z, KERNEL).fit([fn.Mean(), fn.Var()])
    intervals = res.conf_int(method="profile")
    np.testing.assert_allclose(intervals.loc["mean"], DescStatUV(z).ci_mean(), rtol=1e-5)
    if size < 100:  # statsmodels' own search over the mean fails on the larger sample
        np.testing.assert_allclose(intervals.loc["var"], DescStatUV(z).ci_var(), rtol=1e-3)
    assert res.lr_test("mean = 2.05").statistic == pytest.approx(
        DescStatUV(z).test_mean(2.05)[0], abs=1e-4
    )


@pytest.mark.filterwarnings("ignore:DescStatUV:FutureWarning")
@pytest.mark.parametrize("size", [25, 5000])
def test_a_search_starts_near_the_empirical_likelihood_interval_of_skewed_values(size):
    z = np.sort(np.random.default_rng(0).lognormal(sigma=2, size=size))
    draws, wald = Distribution(z, np.full(size, 1 / size)), np.sqrt(CRITICAL * z.var() / size)
    shifts = tilted_shifts(draws, lambda t: t - z.mean(), wald)
    np.testing.assert_allclose(shifts, DescStatUV(z).ci_mean() - z.mean(), rtol=0.01)


def test_an_event_never_seen_has_the_binomial_upper_limit():
    res = UpgradedMixture(None, np.linspace(0, 1, 40), KERNEL).fit(lambda z: z > 2)
    np.testing.assert_allclose(res.conf_int().iloc[0], [0, no_events(40)], atol=2e-4)
    assert res.lr_test(([1], 0.1)).pvalue == pytest.approx(0.9**40, rel=1e-2)


def test_a_mean_that_jumps_or_bends_is_profiled_while_direct_values_are_few():
    terms = "I(z * (z > 1)) + np.maximum(z - 1, 0) + np.log(z + 30)"
    for n, expected in (30, "profile"), (5000, "wald"):
        res = UpgradedMixture(*normal_data(20_000, n), KERNEL).fit(terms, method="newton")
        assert res.interval_methods.tolist() == [expected, expected, "wald"]


def test_a_skewed_mean_of_exact_values_has_halls_interval():
    z = np.random.default_rng(0).lognormal(size=60)
    res = UpgradedMixture(None, z, KERNEL).fit("z", method="newton")
    skewness, df = stats.skew(z) / np.sqrt(60), 120 / (stats.kurtosis(z) + 2)
    short, long = (res.conf_int().iloc[0] - z.mean()) / stats.sem(z, ddof=0)
    cubic = np.polyval([skewness**2 / 27, skewness / 3, 1, skewness / 6], -long)
    np.testing.assert_allclose([short, cubic], stats.t.ppf(0.025, df))


def test_the_few_exact_values_of_an_open_bracket_lengthen_the_interval_of_the_mean():
    def fit(tail):
        z = np.append(np.linspace(0.1, 0.9, 40), tail)
        ends = np.r_[z, 0, 1], np.r_[z, 1, np.inf]
        model = UpgradedMixture.from_intervals(*ends, freq_weights=[1] * len(z) + [1600, 400])
        return model.fit("z", method="newton")

    tail = 1 + np.array([0.1, 0.2, 0.4, 0.5, 0.9, 1.5, 2.5, 6])
    res = fit(tail)
    below, above = np.abs(res.conf_int().iloc[0] - res.params.item()) / res.bse.item()
    # All but a little of the error is that of the mean of these eight.
    assert res.bse.item() == pytest.approx(0.2 * stats.sem(tail, ddof=0), rel=0.05)
    assert above > 3 and below > stats.t.ppf(0.975, 7)
    lone = fit([2.0])
    assert lone.conf_int().iloc[0, 1] == np.inf and "one or two" in lone.nan_reasons.item()
    assert lone.lr_test("z = 5").pvalue == 1
    assert np.isfinite(lone.functional("I(z / (1 + z))").conf_int()).all(axis=None)


@pytest.mark.parametrize("kernel", [KERNEL, kernels.Laplace(0.5), kernels.UniformScale()], ids=repr)
def test_an_event_that_no_row_could_come_from_has_it_however_far_out(kernel):
    x, z = np.linspace(0.1, 1, 30), np.linspace(0.5, 1, 10)
    res = UpgradedMixture(x, z, kernel).fit(method="newton").sf([1e160, 1.7e308])
    np.testing.assert_allclose(res.conf_int(), [[0, no_events(40)]] * 2, atol=2e-4)
    test = res.lr_test((np.eye(2), [0.1, 0.03]))
    assert test.statistic == pytest.approx(-80 * np.log(0.9), abs=0.02)


@pytest.mark.parametrize("n", [20, 26, 44, 60, 98, 1000, 20_000])
def test_a_quantile_of_z_alone_inverts_the_binomial_likelihood_ratio(n):
    z, below = np.sort(normal_data(0, n, seed=n)[1]), np.arange(n + 1)
    intervals = (
        UpgradedMixture(None, z, KERNEL).fit().quantile(QUARTILES).conf_int(method="profile")
    )
    for p, interval in zip(QUARTILES, intervals.to_numpy(), strict=True):
        ratios = 2 * (special.rel_entr(below, n * p) + special.rel_entr(n - below, n - n * p))
        accepted = below[ratios <= CRITICAL]
        np.testing.assert_array_equal(interval, z[[accepted[0] - 1, accepted[-1]]])


@pytest.mark.parametrize(("m", "scale", "seed"), [(2000, 0.5, 3), (100, 2, 0), (100, 2, 1)])
def test_a_quantile_interval_ends_in_the_gap_where_the_test_first_rejects(m, scale, seed):
    model = UpgradedMixture(*normal_data(m, 30, seed, scale), kernels.Normal(scale))
    res = model.fit(method="newton")
    for name, ends in res.conf_int().iloc[2:].iterrows():
        for end, outward in zip(ends, np.ptp(ends) * np.array([-0.02, 0.02]), strict=True):
            inside, outside = (res.lr_test(f"{name} = {t}") for t in (end - outward, end + outward))
            assert inside.statistic < CRITICAL < outside.statistic


@pytest.mark.parametrize(
    ("h", "constraint"),
    [("I(z <= 0.25)", lambda z: (z <= 0.25) - 0.35), ("z", lambda z: z - 0.35)],
)
def test_the_likelihood_ratio_is_that_of_the_dense_program(h, constraint):
    x, z = normal_data(120, 6, seed=1)
    res = UpgradedMixture(x, z, KERNEL).fit(h)
    low, high = res.distribution.support[[0, -1]]
    grid = np.append(np.linspace(low, high, 250), [0.25, 0.25 + 1e-9])
    restricted = dense_program(normal_density(), x, z, grid, constraint)[2]
    test = res.lr_test(f"{h} = 0.35")
    assert test.statistic == pytest.approx(2 * (res.llf - restricted), abs=0.03)
    assert test.statistic > 1
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1))


def test_with_many_direct_values_profile_and_wald_agree():
    res = UpgradedMixture(*normal_data(20_000, 20_000), KERNEL).fit(
        [fn.Mean(), fn.Std(), fn.Cdf(0.1)]
    )
    assert set(res.interval_methods) == {"wald"}
    distance = (res.conf_int(method="profile") - res.conf_int()).abs().max(axis=1)
    assert np.all(distance < 0.05 * res.bse)
    near = res.params + res.bse * [1, -1, 0]
    joint = f"mean = {near['mean']}, std = {near['std']}"
    assert res.lr_test(joint).df == 2
    assert res.lr_test(joint).statistic == pytest.approx(res.wald_test(joint).statistic, rel=0.03)


def test_a_thin_direct_sample_gets_profile_intervals_that_end_where_the_test_rejects(thin):
    res = thin.cdf([-3, 0, 4])
    assert set(res.interval_methods) == set(thin.interval_methods[2:]) == {"profile"}
    assert thin.interval_methods["mean"] == "wald"
    intervals = res.conf_int()
    assert intervals.min(axis=None) >= 0 and intervals.max(axis=None) <= 1
    for end in intervals.loc["cdf(0)"]:
        assert res.lr_test(f"cdf(0) = {end}").statistic == pytest.approx(CRITICAL, abs=0.03)
    low, high = thin.conf_int().loc["q50"]
    margin = 0.04 * (high - low)
    assert (
        thin.lr_test(f"q50 = {low - margin}").pvalue
        < 0.05
        < thin.lr_test(f"q50 = {low + margin}").pvalue
    )


def test_every_interval_responds_to_alpha(thin):
    for method in ("auto", "wald", "profile"):
        narrow, wide = (thin.conf_int(alpha, method) for alpha in (0.4, 0.01))
        assert np.all(wide[0] < narrow[0]) and np.all(narrow[1] < wide[1])
    assert np.all(thin.cdf_band(0.01)["upper"] >= thin.cdf_band(0.4)["upper"])
    assert thin.cdf_band(0.01)["upper"].iloc[0] > thin.cdf_band(0.4)["upper"].iloc[0]


@pytest.mark.parametrize("hypothesis", ["cdf(0) = 1.2", "cdf(0) = 0.6, cdf(1) = 0.4"])
def test_a_constraint_that_no_distribution_meets_is_refused(thin, hypothesis):
    with pytest.raises(ValueError, match="No distribution meets"):
        thin.cdf([0, 1]).lr_test(hypothesis)


@pytest.mark.parametrize("kernel", [KERNEL, kernels.Laplace(0.5)], ids=repr)
def test_no_mass_in_a_set_costs_what_the_dense_program_without_it_loses(kernel):
    x, z = normal_data(120, 6, seed=1)
    top = z.max() + 0.1
    res = UpgradedMixture(x, z, kernel).fit({"tail": fn.Sf(top), "in": fn.Cdf(top), "a": fn.Cdf(9)})
    grid = np.append(np.linspace(-4, top, 150), x[x < top])
    restricted = dense_program(lambda x, z: np.exp(kernel.logpdf(x, z)), x, z, grid)[2]
    for hypothesis in ("tail = 0", "in = 1", "in = a"):
        with pytest.warns(ValueWarning, match="not chi-square"):
            test = res.lr_test(hypothesis)
        assert test.statistic == pytest.approx(2 * (res.llf - restricted), abs=0.03)
        assert test.statistic > 1 and np.isnan(test.pvalue)


@pytest.mark.filterwarnings("error")
def test_an_empty_set_is_rejected_if_an_observation_needs_it_and_kept_if_the_fit_has_it():
    res = UpgradedMixture([1, 2, 8], [2, 3], kernels.UniformScale()).fit().sf([2.5, 5, 30])
    for hypothesis in ("sf(2.5) = 0", "sf(2.5) = 1", "sf(5) = 0", "sf(30) = 1"):
        assert (res.lr_test(hypothesis).statistic, res.lr_test(hypothesis).pvalue) == (np.inf, 0)
    assert (res.lr_test("sf(30) = 0").statistic, res.lr_test("sf(30) = 0").pvalue) == (0, 1)


def test_an_unknown_parameter_is_refused_with_the_known_ones(thin):
    with pytest.raises(ValueError, match=r"parameters are 'mean', 'std'"):
        thin.lr_test("median = 0")


def test_a_censored_quantile_that_the_data_do_not_bound_has_an_infinite_end():
    res = UpgradedMixture.from_intervals([1, 2, 3, 4, 5], [1, 2, np.inf, 4, np.inf]).fit()
    assert res.conf_int().loc["q50"].tolist() == [1, np.inf]


@pytest.mark.slow
def test_the_bootstrap_is_the_same_at_any_n_jobs_and_near_wald():
    res = UpgradedMixture(*normal_data(150, 60), KERNEL).fit(["z", fn.Std()])
    serial = res.conf_int(0.2, "bootstrap", reps=120, rng=1)
    np.testing.assert_array_equal(res.conf_int(0.2, "bootstrap", reps=120, rng=1, n_jobs=2), serial)
    assert np.all((serial - res.conf_int(0.2, "wald")).abs().max(axis=1) < 0.5 * res.bse)


def test_the_band_of_z_alone_is_kolmogorovs():
    band = UpgradedMixture(None, normal_data(0, 3000)[1], KERNEL).fit().cdf_band()
    half_width = (band["upper"] - band["cdf"]).max()
    assert half_width == pytest.approx(stats.kstwo.ppf(0.95, 3000), rel=0.02)


def test_the_band_is_narrower_than_dkw_and_within_zero_and_one(thin):
    band = thin.cdf_band()
    assert (band["upper"] - band["cdf"]).max() < 0.8 * np.sqrt(np.log(2 / 0.05) / 60)
    assert band["lower"].min() == 0 and band["upper"].max() == 1
    np.testing.assert_allclose(band["cdf"], thin.distribution.cdf(band.index))


@pytest.mark.parametrize(
    "kernel",
    [kernels.StudentT(0.5, 1), kernels.Poisson(3), kernels.Rounded(kernels.Normal(0.1), 10)],
    ids=repr,
)
def test_pooling_far_tails_leaves_the_band(kernel, monkeypatch):
    rng = np.random.default_rng(0)
    z = np.append(rng.uniform(1, 6, 1500), [300, 302, 2000, 2001, 9000])[rng.permutation(1505)]
    model = UpgradedMixture(kernel.rvs(z[300:], rng), z[:300], kernel)
    quick = model.fit(method="newton").cdf_band()
    monkeypatch.setattr(planned, "_FAR_WIDTHS", np.inf)
    np.testing.assert_allclose(quick, model.fit(method="newton").cdf_band(), rtol=0, atol=5e-5)


def test_spec_test_under_a_perfect_kernel_is_pearsons_test_of_homogeneity():
    counts = np.array([[50, 30, 40], [12, 20, 8]])
    x, z = (np.repeat([0, 1, 2], row) for row in counts)
    test = UpgradedMixture(x, z, kernels.Misclassification(np.eye(3))).fit().spec_test()
    expected = stats.chi2_contingency(counts)
    assert (test.statistic, test.df) == (pytest.approx(expected.statistic, rel=1e-4), expected.dof)


def test_spec_test_sees_a_shifted_sample():
    x, z = normal_data(3000, 1000)
    assert UpgradedMixture(x, z, KERNEL).fit().spec_test().pvalue > 0.05
    assert UpgradedMixture(x + 0.4, z, KERNEL).fit().spec_test().pvalue < 1e-6


def test_a_profile_keeps_the_only_atom_that_explains_an_outlier():
    z = np.linspace(1, 2, 20)
    x = np.append(np.linspace(0.1, 1, 30), 1e7)
    res = UpgradedMixture(x, z, kernels.UniformScale()).fit(fn.Mean())
    # The outlier's mass must fall from about 1 / 51 to under 1e-7.
    assert 2 * np.log(1e7 / 51) - 2 < res.lr_test("mean = 2").statistic < 2 * np.log(1e8)


def test_a_coordinate_with_one_value_leaves_the_others_their_profile():
    rng = np.random.default_rng(0)
    z = np.column_stack([rng.normal(size=20), np.ones(20)])
    model = UpgradedMixture(
        rng.normal(0, 2**0.5, 60),
        z,
        kernels.NormalLocationScale(),
        support=[(-3, 3), (1, 1 + 1e-12)],
    )
    plain = UpgradedMixture(model.endog, z[:, 0], kernels.Normal(1), support=(-3, 3))
    np.testing.assert_allclose(
        model.fit(fn.Mean(0)).conf_int(method="profile"),
        plain.fit(fn.Mean()).conf_int(method="profile"),
        atol=0.01,
    )


@pytest.mark.parametrize("functional", [fn.Cdf((0.0, 0.0)), fn.Std(0)])
@pytest.mark.slow
def test_trials_that_start_from_each_other_end_where_a_fresh_test_rejects(functional):
    rng, kernel = np.random.default_rng(0), kernels.MultivariateNormal(np.eye(2) / 4)
    z = rng.normal(size=(110, 2))
    res = UpgradedMixture(kernel.rvs(z[10:], rng), z[:10], kernel).fit({"h": functional})
    for end in res.conf_int(method="profile").loc["h"]:
        assert res.lr_test(f"h = {end}").statistic == pytest.approx(CRITICAL, abs=0.05)


@pytest.mark.parametrize("seed", [0, 3])
def test_the_std_of_few_values_ends_at_the_largest_that_the_likelihood_allows(seed):
    z = np.random.default_rng(seed).normal(size=6)
    weights = cp.Variable(6)
    allowed = [cp.sum(weights) == 1, -2 * cp.sum(cp.log(6 * weights)) <= CRITICAL]
    variance = cp.Problem(cp.Maximize(z**2 @ weights - cp.square(z @ weights)), allowed).solve()
    interval = UpgradedMixture(None, z, KERNEL).fit(fn.Std()).conf_int(method="profile")
    assert interval.iloc[0, 1] == pytest.approx(np.sqrt(variance), rel=1e-3)


def test_a_std_that_rests_on_one_outlier_may_be_under_half_of_its_estimate():
    z = np.append(np.linspace(-1, 1, 30), 100)
    res = UpgradedMixture(None, z, KERNEL).fit([fn.Std(), fn.Var()])
    std, variance = res.conf_int(method="profile")[0]
    assert std == pytest.approx(np.sqrt(variance), rel=1e-3)
    assert std < 0.3 * res.params["std"]


def test_a_quantile_and_a_std_can_be_tested_together():
    res = UpgradedMixture(*normal_data(1000, 1000), KERNEL).fit([fn.Quantile(0.5), fn.Std()])
    for shift in ([2, 1], [-2, 1], [2, -1]):
        parts = [f"{name} = {value}" for name, value in (res.params + shift * res.bse).items()]
        alone = [res.lr_test(part).statistic for part in parts]
        assert max(alone) - 0.01 < res.lr_test(", ".join(parts)).statistic < 2 * sum(alone)


def test_one_far_outlier_among_a_million_does_not_hide_a_missed_constraint():
    z, counts = np.append(np.linspace(-5, 5, 100), 3000), np.append(np.full(100, 10**4), 1)
    res = UpgradedMixture(None, z, KERNEL, z_freq=counts).fit(fn.Var())
    # Nearly all of the change falls on the outlier's weight, which is a Poisson rate.
    half = res.params["var"] - 0.5 * 3000**2 / 1e6
    assert res.lr_test(f"var = {half}").statistic == pytest.approx(2 * np.log(2) - 1, abs=0.01)


def test_ignoring_peaks_with_little_mass_near_them_leaves_the_interval(monkeypatch):
    rng, kernel = np.random.default_rng(0), kernels.Poisson()
    z = np.abs(rng.standard_t(2, 103_000))
    model = UpgradedMixture(kernel.rvs(z[3000:], rng), z[:3000], kernel)
    quick = model.fit(fn.Std()).conf_int(method="profile").iloc[0]
    monkeypatch.setattr(constrained, "_DRAWN", np.inf)
    monkeypatch.setattr(constrained, "_SAME_COST", 0)
    thorough = model.fit(fn.Std()).conf_int(method="profile").iloc[0]
    np.testing.assert_allclose(quick, thorough, rtol=0, atol=1e-3 * np.ptp(thorough))


@pytest.mark.parametrize("kernel", [kernels.Censored(), kernels.Laplace(0.5)], ids=repr)
def test_settling_runs_of_a_long_support_first_leaves_the_likelihood_ratio(kernel, monkeypatch):
    rng = np.random.default_rng(0)
    z = rng.lognormal(size=26_000)
    model = UpgradedMixture(kernel.rvs(z[6000:], rng), z[:6000], kernel)
    res = model.fit({"h": lambda z: np.minimum(z, 20)}, method="newton")
    hypothesis = f"h = {res.params['h'] + 2 * res.bse['h']}"
    quick = res.lr_test(hypothesis).statistic
    monkeypatch.setattr(constrained, "_LONG", np.inf)
    assert quick == pytest.approx(res.lr_test(hypothesis).statistic, abs=0.01)
    assert quick == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_stated_threshold_gives_the_profile_of_one_that_is_searched_for(offset):
    x, z = (each + offset for each in normal_data(500, 8))
    res = UpgradedMixture(x, z, KERNEL).fit()
    for t in (offset, z[0]):
        both = res.functional({"stated": fn.Cdf(t), "searched": lambda z, t=t: z <= t})
        np.testing.assert_allclose(*both.conf_int(method="profile").to_numpy(), atol=1e-4)


def test_a_gini_interval_on_few_nodes_is_that_on_all_direct_values():
    rng, kernel = np.random.default_rng(7), kernels.Normal(10.0)
    z = 8 + np.abs(rng.normal(size=700))
    x = kernel.rvs(z[400:], rng)
    reduced, plain = (
        UpgradedMixture(x, z[:400], each, support=(8, 12)).fit(fn.Gini(), method="newton")
        for each in (kernel, kernels.Custom(kernel.logpdf))
    )
    expected = plain.conf_int(method="profile").iloc[0]
    found = reduced.conf_int(method="profile").iloc[0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.02 * np.ptp(expected))


@pytest.mark.filterwarnings("ignore:DescStatUV:FutureWarning")
def test_a_profile_over_several_blocks_of_values_is_the_empirical_likelihood():
    z = np.random.default_rng(0).gamma(2, size=BLOCK + 1000)
    res = UpgradedMixture(None, z, KERNEL).fit(fn.Mean())
    expected = DescStatUV(z).test_mean(2.02)[0]
    assert res.lr_test("mean = 2.02").statistic == pytest.approx(expected, abs=1e-3)


def test_on_a_grid_a_quantile_interval_ends_where_a_fresh_test_rejects():
    rng, kernel = np.random.default_rng(3), kernels.Poisson()
    z = rng.lognormal(0.5, size=2010)
    res = UpgradedMixture(kernel.rvs(z[10:], rng), z[:10], kernel).fit(grid=300)
    for name, (low, high) in res.conf_int().iloc[2:].iterrows():
        for beyond in (low - 0.04 * (high - low), high + 0.04 * (high - low)):
            assert res.lr_test(f"{name} = {beyond}").statistic > CRITICAL - 0.12


def test_a_small_std_may_put_mass_between_the_few_fitted_atoms():
    x, z = np.array([0.22, 0.32, 0.95, 1.06, 1.38, 1.38, 1.6, 2.12, 2.35, 4.61]), [1.0, 2.0]
    res = UpgradedMixture(x, z, kernels.Gamma(3.0)).fit("z", method="newton")
    low = res.functional(fn.Std()).conf_int(method="profile").iloc[0, 0]
    points = np.append(z, np.linspace(res.distribution.support[0], 2, 40))
    matrix = stats.gamma.pdf(x[:, None], 3, scale=points / 3)
    weights, mean, square = cp.Variable(42, nonneg=True), cp.Parameter(), cp.Parameter()
    plain = cp.Problem(
        cp.Maximize(cp.sum(cp.log(matrix @ weights)) + cp.sum(cp.log(weights[:2]))),
        [cp.sum(weights) == 1, points @ weights == mean, points**2 @ weights == square],
    )
    best = -np.inf
    for mean.value in np.linspace(1.02, 1.92, 46):
        square.value = mean.value**2 + low**2
        best = max(best, plain.solve())
    assert 2 * (res.llf - best) == pytest.approx(CRITICAL, abs=0.15)


@pytest.mark.parametrize("z", [[0.0, 1], [0.97478496, 1.92034651], [0, 0.1, 0.2, 3, 3.1, 3.2]])
def test_the_least_std_of_two_equal_clusters_moves_the_mean_off_the_middle(z):
    z, res = np.array(z), UpgradedMixture(None, z, KERNEL).fit(fn.Std())
    weights, squares = cp.Variable(len(z)), cp.Parameter(len(z))
    allowed = [cp.sum(weights) == 1, -2 * cp.sum(cp.log(len(z) * weights)) <= CRITICAL]
    plain, variances = cp.Problem(cp.Minimize(squares @ weights), allowed), []
    for squares.value in np.square(z - np.linspace(z[0], z.mean(), 8)[:, None]):
        plain.solve()
        variances.append(np.cov(z, aweights=weights.value, ddof=0))
    least = np.sqrt(min(variances))
    assert res.conf_int(method="profile").iloc[0, 0] == pytest.approx(least, rel=2e-3)
    assert res.lr_test(f"std = {least}").statistic == pytest.approx(CRITICAL, abs=0.02)


@pytest.mark.filterwarnings("ignore:DescStatUV:FutureWarning")
def test_the_profile_of_a_mean_may_move_censored_mass_to_either_end_of_its_interval():
    exact = np.array([0.0, 0.5, 4, 5])
    res = UpgradedMixture([[1, 3]] * 20, exact, kernels.Censored()).fit(fn.Mean())
    ends = [DescStatUV(np.append(exact, [end] * 20)).ci_mean() for end in (1, 3)]
    np.testing.assert_allclose(res.conf_int(method="profile").iloc[0], np.diag(ends), rtol=1e-3)


def test_constraints_that_together_empty_a_class_have_the_closed_form():
    matrix, counts = 0.1 + 0.7 * np.eye(3), [200, 100, 40]
    x, z = np.repeat([0, 1, 2], counts), np.repeat([0, 1], [20, 10])
    res = UpgradedMixture(x, z, kernels.Misclassification(matrix)).fit()
    null = np.log([0.6, 0.4, 0] @ matrix) @ counts + np.log([0.6, 0.4]) @ [20, 10]
    with pytest.warns(Warning, match="no mass"):
        test = res.lr_test("P(0) = 0.6, P(1) = 0.4")
    assert test.statistic == pytest.approx(2 * (res.llf - null), abs=1e-3)


def test_idle_atoms_of_earlier_trials_do_not_hide_a_better_fit():
    rng, kernel = np.random.default_rng(0), kernels.Censored()
    x = kernel.rvs(rng.gamma(3, 0.5, 2000), 0)
    res = UpgradedMixture(x, rng.gamma(3, 0.5, 30), kernel).fit("z", method="newton")
    trials = res._estimates.estimator.profile(linear=True)
    for t in (1.909678549876793, 1.7961657830939548, 1.796165783093955, 1.8496754435033413):
        warm = trials(lambda near, t=t: [fn.Quantile(0.75).restriction(near, t)], CRITICAL)
    fresh = res.quantile(0.75).lr_test(f"q75 = {t}").statistic
    assert warm == pytest.approx(fresh, abs=0.03)


@pytest.mark.slow
def test_the_default_interval_of_a_skewed_spread_reaches_past_the_profile():
    rng, truth, hits = np.random.default_rng(0), stats.lognorm(1).std(), []
    for _ in range(60):
        res = UpgradedMixture(None, rng.lognormal(size=60), kernels.Normal(1)).fit(fn.Std())
        (low, high), (least, most) = (res.conf_int(method=m).iloc[0] for m in ("auto", "profile"))
        assert low == least and high >= most
        hits.append([low <= truth <= high, least <= truth <= most])
    default, profile = np.mean(hits, axis=0)
    assert default > 0.88 and profile < 0.8
    assert res.interval_methods.item() == "profile+" and "long tail" in res.summary().as_text()
    np.testing.assert_allclose(res.functional(fn.Var()).conf_int(), res.conf_int() ** 2, rtol=1e-3)


def test_a_default_support_does_not_bound_a_probability():
    rng, kernel = np.random.default_rng(0), kernels.StudentT(0.5, 1.5)
    z = rng.lognormal(size=1100)
    res = UpgradedMixture(x := kernel.rvs(z[100:], rng), z[:100], kernel).fit()
    beyond = res.support_limits[1] + 1
    near, far = res.sf([beyond, 1e4]).conf_int()[1]
    assert near > stats.lognorm(1).sf(beyond) > 0.005
    # No row is explained from so far off, which leaves the binomial bound for no events.
    assert far == pytest.approx(no_events(1100), rel=0.01)
    free = UpgradedMixture(x, z[:100], kernel, support=(-1e5, 1e5)).fit().quantile(0.99)
    high = res.quantile(0.99).conf_int().iloc[0, 1]
    assert beyond < high == pytest.approx(free.conf_int().iloc[0, 1], rel=0.02)


def test_a_lengthened_spread_stays_within_what_the_support_allows():
    z = np.append(np.linspace(0, 0.1, 19), 1.0)
    res = UpgradedMixture(None, z, kernels.Normal(0.1), support=(0, 1)).fit([fn.Std(), fn.Var()])
    np.testing.assert_allclose(res.conf_int()[1], [0.5, 0.25])
