"""What every kernel must do, judged from SciPy's densities."""

from functools import cache

import numpy as np
import pytest
from kernel_audit import assert_certified
from kernel_cases import CASES, SPACES, sample
from reference import dense_program, likelihood_matrix, observed_covariance
from scipy import stats

from upgradedmix import UpgradedMixture, efficient_variance
from upgradedmix.routes.samples import Rows

M = N = 30
CENSORED = [name for name in CASES if name.startswith("censored")]
RANDOM_SAMPLES = [name for name in CASES if name not in CENSORED]
# Flat likelihoods with no tie rule make the plain information matrix singular.
NOT_UNIQUE = ["uniform noise", "custom jumps"]
every_kernel = pytest.mark.parametrize("name", CASES)

# Without direct values these have no default support.
SUPPORTS = {
    "natural normal": (-4, 5),
    "natural poisson": (-1, 2),
    "natural 2": [(-1, 1), (-2, -0.5)],
    "natural 3": [(-1, 1), (-0.6, -0.2), (-0.1, 0.1)],
    "location-scale": [(None, None), (0.4, None)],
    "rounded location-scale": [(None, None), (0.4, None)],
}


def first(z):
    return 1.0 * (z if z.ndim == 1 else z[:, 0])


@cache
def fitted(name):
    """Return a case, its data, and results for a mean and a probability."""
    case, x, z = sample(name, M, N, seed=1)
    functionals = {"mean": first, "low": lambda values: first(values) <= np.median(first(z))}
    return case, x, z, UpgradedMixture(x, z, case.kernel).fit(functionals)


def reported(res, z):
    support = first(res.distribution.support)
    return np.array([np.clip(support, -1e9, 1e9), support <= np.median(first(z))])


def at_one_row(name):
    """Return the case with every per-row argument as a single row has it."""
    return CASES[name](1.0, 0.3)


@every_kernel
def test_certified_at_equal_sizes(name):
    assert_certified(*fitted(name))


@every_kernel
@pytest.mark.slow
def test_certified_at_a_hundred_rows_per_direct_value(name):
    case, x, z = sample(name, 400, 4)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


@every_kernel
def test_without_direct_values_there_is_a_fit_but_no_standard_error(name):
    case, x, z = sample(name, 40, 0)
    res = UpgradedMixture(x, None, case.kernel, support=SUPPORTS.get(name)).fit(method="newton")
    assert_certified(case, x, z, res)
    if case.space == "labels":
        assert np.all(res.bse[res.params > 0] > 0)
    else:
        assert res.bse.isna().all()
        assert res.nan_reasons.index.equals(res.params.index)
        assert res.nan_reasons.str.contains("root-n").any()


@every_kernel
@pytest.mark.slow
def test_a_bounded_grid_fit_is_the_dense_cone_program(name):
    case = CASES[name](1.0, np.linspace(0.1, 0.9, 16))
    rng = np.random.default_rng(2)
    truth = SPACES[case.space](rng, 24)
    x, z, grid = case.law.draw(truth[:16], rng), truth[16:], np.unique(truth[:16], axis=0)
    limits = np.c_[truth.min(axis=0), truth.max(axis=0)].squeeze().tolist()
    if case.space == "labels":
        res, grid = UpgradedMixture(x, z, case.kernel).fit(first), np.arange(3.0)
    else:
        model = UpgradedMixture(x, z, case.kernel, support=limits)
        res, bounded = model.fit(first, grid=grid), model.fit(first, method="newton")
        assert_certified(case, x, z, bounded)
        assert bounded.llf >= res.llf - 1e-7
        support = bounded.distribution.support
        np.testing.assert_array_equal(support, np.clip(support, *np.transpose(limits)))
    llf = dense_program(case.density, x, z, grid)[2]
    assert llf - 1e-7 <= res.llf <= llf + 1e-4
    assert_certified(case, x, z, res, grid)


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_UNIQUE])
def test_covariance_and_predictions_are_the_dense_formulas(name):
    case, x, z, res = fitted(name)
    support, weights = np.clip(res.distribution.support, -1e9, 1e9), res.distribution.weights
    values, known = reported(res, z), res.params.notna().to_numpy()
    expected = observed_covariance(case.density, x, z, support, weights, values)
    # Atoms too close for the data to tell apart count as one, which the plain formula ignores.
    np.testing.assert_allclose(res.bse[known], np.sqrt(expected.diagonal())[known], rtol=1e-3)
    posterior = weights[:, None] * likelihood_matrix(case.density, x, support)
    predicted = res.predict(h=lambda values: first(values) <= np.median(first(z)))
    np.testing.assert_allclose(predicted, values[1] @ posterior / posterior.sum(0), atol=1e-8)
    loglike = res.model.loglike(weights, res.distribution.support)
    assert loglike == pytest.approx(res.llf, abs=1e-8)


@pytest.mark.parametrize("name", RANDOM_SAMPLES)
def test_the_density_is_scipys_and_integrates_to_one(name):
    case = at_one_row(name)
    z = np.unique(SPACES[case.space](np.random.default_rng(0), 3), axis=0)
    nodes, lengths = case.kernel.x_rule(z)
    density = np.exp(case.kernel.logpdf(nodes, z[:, None]))
    np.testing.assert_allclose(density @ lengths, 1, atol=2e-5)
    np.testing.assert_allclose(density, case.density(nodes, z[:, None]), rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("name", RANDOM_SAMPLES)
def test_draws_follow_the_density(name):
    rng = np.random.default_rng(0)
    case = CASES[name](1.0, rng.random(1500))
    z = np.repeat(SPACES[case.space](rng, 1), 1500, axis=0)
    ours, theirs = case.kernel.rvs(z, rng), case.law.draw(z, rng)
    if ours.ndim > 1:
        # The sum checks the correlation.
        ours, theirs = (np.c_[each, each.sum(axis=1)] for each in (ours, theirs))
    assert np.min(stats.ks_2samp(ours, theirs, method="asymp").pvalue) > 1e-3


@every_kernel
def test_its_arguments_rebuild_it(name):
    case, x, z, _ = fitted(name)
    rebuilt = type(case.kernel)(**case.kernel.arguments())
    np.testing.assert_array_equal(rebuilt.logpdf(x, z[:, None]), case.kernel.logpdf(x, z[:, None]))


@pytest.mark.parametrize("name", CENSORED)
def test_censored_draws_hold_z(name):
    z = np.random.default_rng(0).normal(size=200)
    left, right = at_one_row(name).kernel.rvs(z, 0).T
    assert np.all((left < z) & (z < right))


@every_kernel
def test_intervals_and_tests_agree(name):
    _, _, z, res = fitted(name)
    low = res.functional({"low": lambda values: first(values) <= np.median(first(z))})
    estimate, error = low.params["low"], low.bse["low"]
    ends = low.conf_int(0.3, "profile").loc["low"]
    np.testing.assert_allclose(ends, estimate + 1.036 * error * np.array([-1, 1]), atol=error / 2)
    assert low.lr_test(f"low = {ends[1]}").pvalue == pytest.approx(0.3, abs=0.01)
    resampled = low.conf_int(0.5, "bootstrap", reps=3, rng=0).loc["low"]
    assert estimate - 5 * error < resampled[0] <= resampled[1] < estimate + 5 * error
    if z.ndim > 1:
        with pytest.raises(ValueError, match="cdf_band"):
            res.cdf_band()
    else:
        band = res.cdf_band()
        assert error < (band["upper"] - band["cdf"]).max() < 0.3


@pytest.mark.parametrize("name", RANDOM_SAMPLES)
def test_expected_information_and_what_rests_on_it(name):
    case, x, z, res = fitted(name)
    expected = UpgradedMixture(x, z, case.kernel).fit(first, cov_type="expected", method="newton")
    error = expected.bse.iloc[0]
    assert error == pytest.approx(res.bse["mean"], rel=0.15)
    planned = efficient_variance(first, expected.distribution, case.kernel, M, N)
    assert planned == pytest.approx(error**2, rel=1e-3)
    assert expected.sample_size(1.961 * error).iloc[0] == N
    assert res.spec_test().pvalue > 0.01 / len(CASES)


@pytest.mark.parametrize("name", RANDOM_SAMPLES)
def test_bin_probabilities_are_those_of_scipys_draws(name):
    case, rng = at_one_row(name), np.random.default_rng(0)
    z = SPACES[case.space](rng, 1)
    x = case.law.draw(np.repeat(z, 20_000, axis=0), rng)
    bins = case.kernel.bins(Rows(case.kernel, x[:100], np.ones(100)), 6)
    probabilities = bins.probabilities(case.kernel, z)[:, 0]
    shares = np.bincount(bins.index(x), minlength=len(probabilities)) / len(x)
    np.testing.assert_allclose(probabilities, shares, atol=0.012)


@pytest.mark.parametrize("name", CENSORED)
def test_censoring_refuses_what_needs_a_random_direct_sample(name):
    case, _, _, res = fitted(name)
    for call in (
        lambda: res.model.fit(cov_type="expected"),
        lambda: res.relative_efficiency,
        lambda: res.sample_size(0.1),
        lambda: efficient_variance(first, stats.norm(), case.kernel, M, N),
        res.spec_test,
    ):
        with pytest.raises(ValueError, match="exact rows are not a sample"):
            call()
