"""The likelihood's derivatives, and what the results object offers."""

import inspect
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.base.model import LikelihoodModel
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ValueWarning

from upgradedmix import UpgradedMixture, UpgradedMixtureResults, kernels
from upgradedmix import functionals as fn

RNG = np.random.default_rng(0)
KERNEL = kernels.Normal(0.5, intercept=1, slope=-2)
Z = RNG.normal(size=40)
X = KERNEL.rvs(RNG.normal(size=90), RNG)


@pytest.fixture(scope="module")
def res():
    return UpgradedMixture(pd.Series(X, range(100, 190)), Z, KERNEL).fit()


def likelihoods(x, support):
    return stats.norm.pdf(np.reshape(x, (-1, 1)), 1 - 2 * support, 0.5)


def test_loglike_and_its_derivatives(res):
    model, fitted = res.model, res.distribution
    assert isinstance(model, LikelihoodModel) and isinstance(res, UpgradedMixtureResults)
    assert model.loglike(fitted.weights, fitted.support) == pytest.approx(res.llf)
    assert_allclose(model.score(fitted.weights, fitted.support), res.nobs, rtol=1e-6)
    support = np.r_[5.0, Z, -0.123]
    weights = np.random.default_rng(1).dirichlet(np.full(42, 5.0))
    plain = np.log(likelihoods(X, support) @ weights).sum() + np.log(weights[1:-1]).sum()
    assert model.loglike(weights, support) == pytest.approx(plain)
    for function, derivative in ((model.loglike, model.score), (model.score, model.hessian)):
        numerical = approx_fprime(weights, function, 1e-6, (support,), centered=True)
        assert_allclose(derivative(weights, support), numerical, rtol=1e-5, atol=1e-4)
    assert model.loglike(weights[2:], support[2:]) == -np.inf
    with pytest.raises(ValueError, match="weights has 41 values"):
        model.loglike(weights[1:], support)


def test_every_form_of_functional_gives_the_weighted_sum(res):
    def cube(z):
        return z**3

    cut, (support, weights) = 0.5, res.distribution.to_frame().to_numpy().T
    expected = [weights @ support**3, weights @ (support > cut)]
    forms = {
        ("I(z ** 3)", "I(z > cut)"): "I(z**3) + I(z > cut)",
        ("cube(z)", "sf(0.5)"): ["cube(z)", fn.Sf(cut)],
        ("cube", "h"): (cube, lambda z: z > cut),
        ("h_1", "h_2"): [lambda z: z**3, lambda z: z > cut],
        ("a", "b"): {"a": fn.Mean(cube), "b": "I(z > 0.5)"},
        ("z:I(z ** 2)", "mean(z > 0.5)"): ["z:I(z ** 2)", fn.Mean("z > 0.5")],
    }
    for names, h in forms.items():
        found = res.functional(h)
        assert tuple(found.params.index) == names
        assert_allclose(found.params, expected)
        assert_allclose(found.bse, res.model.fit(h).bse)
        assert found.t_test(f"{names[1]} = 0").effect.item() == pytest.approx(expected[1])
    assert list(res.params.index) == ["mean", "std", "q25", "q50", "q75"]


def test_cdf_sf_and_quantile(res):
    points = [-1, 0.25]
    assert_allclose(res.cdf(points).params, res.distribution.cdf(points))
    assert_allclose(res.sf(points).params, 1 - res.cdf(points).params)
    assert_allclose(res.quantile([0.25, 0.75]).params, res.params[["q25", "q75"]])
    assert list(res.cdf(np.array(points)).params.index) == ["cdf(-1)", "cdf(0.25)"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.functional(3), "A functional must be"),
        (lambda r: r.functional(fn.Mean), "A functional must be"),
        (lambda r: r.functional([]), "no parameter"),
        (lambda r: r.functional("y"), "does not mention z"),
        (lambda r: r.functional("y ~ z"), "no left side"),
        (lambda r: r.functional("z + z y"), "cannot be read"),
        (lambda r: r.functional(fn.Mean("z +")), "cannot be read"),
        (lambda r: r.functional("z ** 2"), r"I\(z \*\* 2\)"),
        (lambda r: r.functional("z + z * z"), r"I\("),
        (lambda r: r.functional("I(z ^ 2)"), "cannot be evaluated"),
        (lambda r: r.functional("center(z)"), "learns from its data"),
        (lambda r: r.functional("np.log(z)"), "not finite"),
        (lambda r: r.functional(np.mean), "one number per point"),
        (lambda r: r.functional({"a": "z + I(z > 0)"}), "names 2 parameters"),
        (lambda r: r.cdf("a"), "t must be a number"),
        (lambda r: r.cdf([]), "t must be a number"),
        (lambda r: r.cdf(np.nan), "t must be a number"),
        (lambda r: r.quantile(50), "between 0 and 1"),
        (lambda r: r.conf_int(95), "alpha must be"),
        (lambda r: r.conf_int(method="bca"), "method must be"),
        (lambda r: r.t_test("median = 0"), "The parameters are 'mean'"),
        (lambda r: r.wald_test(np.eye(2)), "cannot be read"),
        (lambda r: r.transform("mean / std"), "func must be"),
        (lambda r: r.functional(lambda z: 1 if z > 0 else 0), "np.where"),
        (lambda r: r.transform(lambda p: p["median"]), "'median'"),
        (lambda r: r.sample_size({"mean": 0.1}), "half_width must be"),
        (lambda r: r.predict([1, np.nan]), "x is missing .NaN. in row 1"),
        (lambda r: r.predict(1, fn.Std()), "function of z"),
        (lambda r: r.predict(1, kernel=kernels.Normal()), "all its arguments"),
    ],
)
def test_bad_requests_are_refused_with_their_cause(res, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(res)


def test_string_constraints_give_the_textbook_statistics(res):
    rows, goal = np.array([[1, 0, 0, -2, 0], [0, 1, 0, 0, 0]]), np.array([0.1, 1])
    text, gap = "mean - 2 * q50 = 0.1, std = 1", rows @ res.params.to_numpy() - goal
    covariance = rows @ res.cov_params().to_numpy() @ rows.T
    assert_allclose(res.cov_params(r_matrix=rows), covariance)
    assert_allclose(res.t_test(text).tvalue, gap / np.sqrt(covariance.diagonal()))
    statistic = gap @ np.linalg.solve(covariance, gap)
    for test, divisor in (
        (res.wald_test(text), 1),
        (res.wald_test((rows, goal)), 1),
        (res.f_test(text), 2),
    ):
        assert test.statistic == pytest.approx(statistic / divisor)
        assert test.pvalue == pytest.approx(stats.chi2.sf(statistic, 2), rel=1e-4)
    assert_allclose(res.pvalues, 2 * stats.norm.sf(np.abs(res.params / res.bse)))
    assert_allclose(res.conf_int(0.2, "wald")[1], res.params + stats.norm.ppf(0.9) * res.bse)


def test_a_joint_test_does_not_depend_on_units(res):
    scaled = res.functional({"a": lambda z: 1e-9 * z, "b": lambda z: 1e9 * z**2})
    plain = res.functional({"a": "z", "b": "I(z ** 2)"}).wald_test("a = 0, b = 1")
    assert scaled.wald_test("a = 0, b = 1e9").statistic == pytest.approx(plain.statistic)


def test_a_nan_parameter_spoils_no_other():
    model = UpgradedMixture.from_intervals([1, 2, 3, 4, 5], [1, 2, np.inf, 4, np.inf])
    res = model.fit({"mean": fn.Mean(), "s": fn.Sf(2)})
    assert np.isnan(res.params["mean"]) and "censoring" in res.nan_reasons["mean"]
    score = (0.6 - 0.5) / np.sqrt(0.6 * 0.4 / 5)
    assert res.t_test("s = 0.5").tvalue.item() == pytest.approx(score)
    assert res.f_test("s = 0.5").statistic == pytest.approx(score**2)
    assert np.isnan(res.t_test("mean = 0, s = 0.5").pvalue).tolist() == [True, False]
    with pytest.warns(ValueWarning, match="censoring"):
        assert np.isnan(res.wald_test("mean = 0, s = 0.5").pvalue)
    both = res.transform({"twice": lambda p: 2 * p["s"], "sum": lambda p: p.sum(skipna=False)})
    assert both.bse["twice"] == pytest.approx(2 * res.bse["s"])
    assert "censoring" in both.nan_reasons["sum"]


def test_a_standard_error_of_zero_gives_no_p_value(res):
    beyond = res.cdf(100)
    assert np.isnan(beyond.pvalues.iloc[0]) and np.isnan(beyond.t_test("cdf(100) = 0").pvalue)


def test_transform_is_the_delta_method(res):
    mean, std = res.params[:2]
    gradient = np.array([1 / std, -mean / std**2])
    error = np.sqrt(gradient @ res.cov_params().iloc[:2, :2] @ gradient)
    for func, name in (
        (lambda p: p["mean"] / p["std"], "f"),
        (lambda p: [p["mean"] / p["std"], 0], "f_1"),
        (lambda p: p / p["std"], "mean"),
        ({"ratio": lambda p: p["mean"] / p["std"]}, "ratio"),
    ):
        found = res.transform(func)
        assert_allclose([found.params[name], found.bse[name]], [mean / std, error], rtol=1e-6)
    twice = res.transform(lambda p: p["std"] ** 2).transform(np.sqrt)
    assert twice.bse.iloc[0] == pytest.approx(res.bse["std"])


def test_transform_carries_a_profile_interval_through_the_function(res):
    tail = res.functional({"p": fn.Sf(1.0)})
    ((low, high),), estimate = tail.conf_int(0.1, "profile").to_numpy(), tail.params.item()
    turn = (estimate + high) / 2
    mapped = tail.transform(lambda p: [p / (1 - p), -np.log(p), np.abs(p - turn), np.log(turn - p)])
    expected = [
        [low / (1 - low), high / (1 - high)],
        [-np.log(high), -np.log(low)],
        [0, turn - low],
        [-np.inf, np.log(turn - low)],
    ]
    assert set(mapped.interval_methods) == {"mapped"}
    for found in (mapped, pickle.loads(pickle.dumps(mapped))):
        assert_allclose(found.conf_int(0.1), expected, atol=1e-6)


def test_a_transform_can_go_to_workers_after_its_intervals_were_found(res):
    odds = res.sf(1.0).transform(lambda p: p / (1 - p))
    odds.conf_int()
    sent = cloudpickle.loads(cloudpickle.dumps(odds._estimates))
    assert sent.values == pytest.approx(odds.params.to_numpy())


def shares_of(events, size):
    z = (np.arange(size) < np.array(events)[:, None]).ravel()
    table = pd.DataFrame({"x": np.nan, "z": 1.0 * z, "g": np.arange(len(z)) // size})
    model = UpgradedMixture.from_formula("x ~ z", table, kernels.Normal(0.5), by="g")
    return model.fit("I(z > 0.5)", method="newton")


@pytest.mark.parametrize("events", [(18, 6), (4, 7), (2, 3)])
@pytest.mark.parametrize("function", [np.subtract, lambda a, b: np.log(a / b)])
@pytest.mark.slow
def test_a_function_of_two_groups_has_about_its_profile_interval(function, events):
    shares = np.linspace(0.001, 0.999, 999)
    logs = np.add.outer(*(stats.binom.logpmf(count, 20, shares) for count in events))
    values = function(*shares[np.argwhere(2 * (logs.max() - logs) < stats.chi2.isf(0.05, 1)).T])
    found = shares_of(events, 20).transform(lambda p: function(*p)).conf_int()
    assert_allclose(found, [[values.min(), values.max()]], atol=0.04 * np.ptp(values))


@pytest.mark.slow
def test_the_mean_of_many_rare_shares_has_about_the_interval_of_their_total():
    mean = shares_of([0, 1, 2, 1] * 5, 30).transform(np.mean)
    assert_allclose(mean.conf_int(), shares_of([20], 600).conf_int(), rtol=0.04)


def test_a_ratio_with_no_events_on_one_side_allows_for_the_error_of_the_other():
    res = shares_of((0, 2), 100).transform(lambda p: [p.iloc[0] / p.iloc[1], p.iloc[1] / p.iloc[0]])
    ((_, end), inverse) = res.conf_int().to_numpy()
    # The best fit with this ratio, against the best of all.
    shares = np.linspace(1e-4, 0.05, 5000)
    best = stats.binom.logpmf([[0], [2]], 100, [end * shares, shares]).sum(axis=0).max()
    # Between the cut-offs for one binomial with events, and for one without.
    assert 3.84 < 2 * (stats.binom.logpmf(2, 100, 0.02) - best) < 5.99
    assert_allclose(inverse, [1 / end, np.inf], rtol=0.02)
    assert "divides by 0" in res.nan_reasons.iloc[1]


def test_a_mapped_interval_passes_a_pole():
    needed = shares_of((4, 7), 20).transform(lambda p: 1 / np.diff(p))
    assert needed.conf_int().to_numpy().tolist() == [[-np.inf, np.inf]]


def test_a_function_of_one_fit_has_its_profile_interval(res):
    z = np.arange(40.0)
    exact = UpgradedMixture(None, z, kernels.Normal(1)).fit(method="newton")
    given = exact.sf([19.5, 35.5]).transform(lambda p: np.log(p.iloc[1] / p.iloc[0]))
    assert given.interval_methods.item() == "profile"
    assert_allclose(np.exp(given.conf_int()), shares_of([4], 20).conf_int(), rtol=5e-3)
    empty = exact.cdf([7.4, 7.4001]).transform(np.diff)
    assert_allclose(empty.conf_int(), shares_of([0], 40).conf_int(), rtol=5e-3, atol=1e-6)
    assert "cancel" in empty.nan_reasons.item()
    band = res.functional(lambda z: (z > 0) & (z <= 0.5)).conf_int(method="profile")
    difference = res.cdf([0, 0.5]).transform(np.diff).conf_int(method="profile")
    assert_allclose(difference, band, atol=2e-3)


def test_curved_contours_and_empty_events_are_mapped(res):
    classes = np.repeat([0, 1, 2], [14, 10, 6])
    shares = UpgradedMixture(None, classes, kernels.Misclassification(np.eye(3))).fit()
    index = shares.transform(lambda p: p @ p)
    # The profile over a grid on the simplex is [0.333, 0.481].
    assert_allclose(index.conf_int(), [[0.333, 0.481]], atol=0.012)
    tails = res.sf([0, 100])
    given = tails.transform(lambda p: p.iloc[1] / p.iloc[0]).conf_int().iloc[0, 1]
    assert given == pytest.approx(tails.conf_int().iloc[1, 1] / tails.params.iloc[0], rel=0.05)


def test_a_function_of_a_quantile_keeps_its_interval():
    z = np.random.default_rng(0).normal(0, 2, 3000).round()
    median = UpgradedMixture(None, z, kernels.Normal(1)).fit(fn.Quantile(0.6), method="newton")
    assert median.interval_methods.item() == "woodruff"
    assert_allclose(median.transform(np.exp).conf_int(), np.exp(median.conf_int()))


def test_predict_is_bayes_rule(res):
    support, weights = res.distribution.support, res.distribution.weights
    posterior = likelihoods(X, support) * weights
    posterior /= posterior.sum(axis=1, keepdims=True)
    pd.testing.assert_series_equal(
        res.predict(), pd.Series(posterior @ support, range(100, 190), name="z")
    )
    assert res.predict(X[0]).item() == pytest.approx(posterior[0] @ support)
    several = res.predict(X[:3], "z + I(z > 0)")
    assert_allclose(several["I(z > 0)"], posterior[:3] @ (support > 0), atol=1e-12)
    assert res.predict(1e4).item() == pytest.approx(support.min())
    assert res.predict([]).empty
    own = res.predict([0.3, 0.3], kernel=kernels.Normal([0, np.inf]))
    assert_allclose(own, [0.3, res.params["mean"]])


def test_predict_for_labels():
    kernel = kernels.Misclassification(
        pd.DataFrame([[0.8, 0.2], [0.1, 0.9]], list("ab"), list("AB"))
    )
    res = UpgradedMixture(list("AB"), list("ab"), kernel, x_freq=[590, 410], z_freq=[70, 30]).fit()
    assert_allclose(res.predict("B").loc[0], [0.14 / 0.41, 0.27 / 0.41])


def test_changing_what_results_return_leaves_them_whole():
    res = UpgradedMixture(X, Z, kernels.Normal(0.5)).fit(fn.Mean())
    before = res.summary_frame()
    for table in (res.params, res.bse, res.cov_params(), res.conf_int()):
        table.iloc[0] = 99.0
    pd.testing.assert_frame_equal(res.summary_frame(), before)
    assert res.relative_efficiency.iloc[0] < 10


@pytest.mark.parametrize(
    ("kernel", "density"),
    [
        (kernels.Normal(1.0), stats.norm.pdf),
        (kernels.Poisson(), stats.poisson.pmf),
        (kernels.ShiftedUniform(5), lambda x, z: (x - 5 <= z) & (z <= x)),
    ],
)
def test_predictions_keep_their_digits_when_h_spans_many_magnitudes(kernel, density):
    rng = np.random.default_rng(0)
    x, z = kernel.rvs(rng.uniform(0, 200, 200), rng), rng.uniform(0, 200, 50)
    res = UpgradedMixture(x, z, kernel).fit(method="newton")
    support = res.distribution.support
    posterior = density(x[:, None], support) * res.distribution.weights
    for h in (np.exp, lambda z: -np.exp(-z), lambda z: np.cosh(z - 100), lambda z: z**8):
        expected = posterior @ h(support) / posterior.sum(axis=1)
        np.testing.assert_allclose(res.predict(h=h), expected, rtol=1e-8)
    assert res.predict(h=lambda z: z > 100).between(0, 1).all()


def test_infinite_thresholds_have_intervals():
    res = UpgradedMixture([1.0, 3], [1.0, 4], kernels.Normal(1.0)).fit(method="newton")
    ends = res.cdf([-np.inf, np.inf]).conf_int()
    np.testing.assert_allclose(ends, [[0, 0], [1, 1]], atol=1e-6)


@pytest.mark.parametrize("method", [UpgradedMixture.fit, UpgradedMixtureResults.plot_cdf])
def test_signatures_can_be_inspected_before_their_types_are_imported(method):
    assert "self" in inspect.signature(method).parameters
