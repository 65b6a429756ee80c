"""Inputs that trouble estimators of this kind, and what must not change a fit."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_audit import assert_certified
from kernel_cases import CASES, SPACES, sample
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels

NOISES = ["normal", "normal by row", "normal line", "logistic", "laplace", "laplace by row"]
LOCATIONS = [
    *NOISES,
    *["t", "gumbel", "triangular", "bimodal", "shifted uniform", "custom", "subclass", "plane"],
    *["space", "censored right", "rounded normal", "rounded shifted uniform"],
]
SCALES = ["gamma", "uniform scale", "weighted window", "custom lognormal"]
# These take their default support from direct values that differ.
NEED_SPREAD = [name for name in CASES if name.startswith("natural")]
BY_ROW = [name for name in CASES if name.endswith("by row")]


def fit(x, z, kernel, **options):
    return UpgradedMixture(x, z, kernel, **options).fit(method="newton")


def first(z):
    return z if z.ndim == 1 else z[:, 0]


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in LOCATIONS if name not in ("t", "censored right")),
        *SCALES,
        *["poisson", "poisson by row", "natural normal", "location-scale", "rounded gamma"],
    ],
)
def test_one_x_a_thousand_widths_away_gets_its_own_atom(name):
    case, x, z = sample(name, 20, 10)
    x[0] = 2000
    res = fit(x, z, case.kernel)
    assert_certified(case, x, z, res)
    far = np.abs(first(res.distribution.support)) > 100
    assert res.distribution.weights[far].sum() == pytest.approx(1 / 30, rel=0.02)


@pytest.mark.parametrize(
    ("name", "noise"),
    [
        *((name, 1e-5) for name in LOCATIONS if name != "censored right"),
        *((name, 1e-10) for name in ("poisson", "poisson by row", "binomial", "gamma")),
    ],
)
def test_tiny_noise_gives_the_pooled_empirical_distribution(name, noise):
    rng = np.random.default_rng(0)
    case = CASES[name](noise, rng.random(15))
    truth = SPACES[case.space](rng, 30)
    # Direct values at both ends keep every x inside any default support.
    truth = np.roll(truth[np.argsort(first(truth))], -1, axis=0)
    res = fit(case.law.draw(truth[:15], rng), truth[15:], case.kernel)
    assert res.converged
    pooled = np.sort(first(truth))
    cuts = (pooled[1:] + pooled[:-1]) / 2
    below = (first(res.distribution.support) <= cuts[:, None]) @ res.distribution.weights
    np.testing.assert_allclose(below, np.arange(1, 30) / 30, atol=1e-4)


@pytest.mark.parametrize("name", [*LOCATIONS, *SCALES])
def test_units_of_a_billionth_or_a_billion_change_nothing(name):
    rows = np.linspace(0.1, 0.9, 20)
    case, x, z = sample(name, 20, 15)
    if name in BY_ROW:
        case = CASES[name](1.0, rows)
    plain = fit(x, z, case.kernel).functional(first)
    for unit in (1e-9, 1e9):
        kernel = case.kernel if name in SCALES else CASES[name](unit, rows).kernel
        scaled = fit(unit * x, unit * z, kernel).functional(first)
        np.testing.assert_allclose(scaled.params / unit, plain.params, atol=1e-5)
        np.testing.assert_allclose(scaled.bse / unit, plain.bse, rtol=1e-3)


@pytest.mark.parametrize("name", [*LOCATIONS, "location-scale"])
def test_an_offset_of_a_billion_changes_nothing(name):
    case, x, z = sample(name, 20, 15)
    x_shift, z_shift = -2e9 if name == "normal line" else 1e9, 1e9
    if name == "location-scale":
        z_shift = np.array([1e9, 0])
    x, z = x + x_shift, z + z_shift
    plain, shifted = fit(x - x_shift, z - z_shift, case.kernel), fit(x, z, case.kernel)
    assert shifted.llf == pytest.approx(plain.llf, abs=1e-5)
    plain, shifted = plain.functional(first), shifted.functional(first)
    np.testing.assert_allclose(shifted.params - 1e9, plain.params, atol=1e-5)
    np.testing.assert_allclose(shifted.bse, plain.bse, rtol=1e-3)


def test_direct_values_far_from_an_offset_stay_exactly_as_given():
    z = [0.1, 1e5, 1e5 + 0.5, 1e5 + 1]
    assert set(z) <= set(fit([1e5 + 0.2], z, kernels.Normal(1)).distribution.support)


@pytest.mark.parametrize("name", [name for name in CASES if name not in NEED_SPREAD])
def test_one_row_one_direct_value_and_ties(name):
    for m, copies in [(1, 1), (6, 5)]:
        rng = np.random.default_rng(m)
        case = CASES[name](1.0, np.tile(rng.random(m), 2 if m > 1 else 1))
        truth = SPACES[case.space](rng, m + 1)
        x = case.law.draw(np.concatenate([truth[:m]] * (2 if m > 1 else 1)), rng)
        x[m:] = x[: len(x) - m]
        z = np.repeat(truth[m:], copies, axis=0)
        res = fit(x, z, case.kernel)
        assert_certified(case, x, z, res)
        assert set(res.params.index[res.bse.isna()]) <= set(res.nan_reasons.index)


@pytest.mark.parametrize("name", CASES)
def test_no_rows_give_the_empirical_distribution(name):
    case = CASES[name](1.0, 0.5)
    z = SPACES[case.space](np.random.default_rng(0), 20)
    res = fit(None, z, case.kernel).functional(first)
    assert res.params.iloc[0] == pytest.approx(first(z).mean())
    assert res.bse.iloc[0] == pytest.approx(stats.sem(first(z), ddof=0))


@pytest.mark.parametrize(
    "name",
    ["normal", "laplace", "t", "poisson", "gamma", "uniform scale", "censored both", "custom"],
)
def test_a_very_fine_grid_with_more_atoms_than_rows(name):
    case, x, z = sample(name, 8, 2)
    grid = np.linspace(0.01 if case.space == "positive" else -6, 9, 20_000)
    res = UpgradedMixture(x, z, case.kernel, support=(-6, 9)).fit(first, grid=grid)
    assert_certified(case, x, z, res, grid)
    assert 0 < res.bse.iloc[0] < 2


@pytest.mark.parametrize(
    ("kernel", "x", "atom"),
    [
        (kernels.Poisson(), [0, 0, 0], 0),
        (kernels.Binomial(4), [4, 4], 1),
        (kernels.Normal(5), [-1, 0, 1], 0),
        (kernels.Misclassification([[0.8, 0.2], [0.3, 0.7]]), [1] * 9 + [0], 1),
    ],
)
def test_a_solution_at_a_vertex(kernel, x, atom):
    res = UpgradedMixture(x, None, kernel).fit()
    assert res.distribution.support == pytest.approx([atom], abs=1e-7)
    assert res.distribution.weights.tolist() == [1]
    assert np.all(np.isfinite(res.predict()))


def test_a_column_of_nearly_no_likelihood_gets_no_mass():
    columns = np.array([[0, 2e-9], [0.7, 1]])
    kernel = kernels.Custom(lambda x, z: np.log(columns[(z > 0.5).astype(int), x.astype(int)]))
    res = UpgradedMixture([0, 1], None, kernel, support=(0, 1)).fit(grid=[0, 1])
    assert res.distribution.support.tolist() == res.distribution.weights.tolist() == [1]
    assert res.llf == pytest.approx(np.log(0.7))


@pytest.mark.parametrize(
    "family", [kernels.Normal, kernels.Logistic, kernels.Laplace, lambda s: kernels.StudentT(s, 3)]
)
def test_a_scale_of_zero_is_exact_and_of_infinity_is_nothing(family):
    _, x, z = sample("normal", 20, 10)
    scales = np.linspace(0.3, 1, 20)
    mixed = fit([*x, *z, 50], None, family([*scales, *np.zeros(10), np.inf]))
    plain = fit(x, z, family(scales))
    assert (mixed.nobs_direct, mixed.nobs_indirect) == (10, 20)
    pd.testing.assert_series_equal(mixed.params, plain.params)
    pd.testing.assert_series_equal(mixed.bse, plain.bse)
    np.testing.assert_allclose(mixed.predict()[20:], [*z, plain.params["mean"]])


@pytest.mark.parametrize("family", [kernels.Poisson, kernels.Binomial])
def test_no_exposure_or_trials_is_nothing(family):
    z = [0.2, 0.5, 0.6]
    assert fit([1, 3, 0], z, family([4, 5, 0])).llf == pytest.approx(
        fit([1, 3], z, family([4, 5])).llf
    )


ROUNDABLE = [
    kernels.Normal(1),
    kernels.Logistic(1),
    kernels.Laplace(1),
    kernels.StudentT(1, 3),
    kernels.Gamma(2),
    kernels.Additive(stats.gumbel_r()),
    kernels.Additive(stats.norm()),
]


@pytest.mark.parametrize("kernel", ROUNDABLE, ids=repr)
@pytest.mark.parametrize("step", [2.0**-40, 2.0**-20, 2.0**-10])
def test_narrow_rounding_is_the_density_even_far_out(kernel, step):
    x, z = np.array([0.5, 2, 8, 40, 1000]), np.array([[1.0]])
    logs, density = kernels.Rounded(kernel, step).logpdf(x, z), kernel.logpdf(x, z)
    np.testing.assert_allclose(logs - np.log(step), density, rtol=1e-7, atol=1e-6)


def test_wide_rounding_in_far_tails_is_exact():
    x = np.array([-4000.0, -80, 80, 4000])
    rounded = kernels.Rounded(kernels.Normal(1), 80).logpdf(x, np.zeros(1))
    np.testing.assert_allclose(rounded, special.log_ndtr(40 - np.abs(x)), rtol=1e-12)


def test_very_narrow_intervals_are_nearly_exact_values():
    z = np.random.default_rng(0).normal(size=300)
    res = UpgradedMixture.from_intervals(z - 1e-12, z + 1e-12).fit()
    np.testing.assert_allclose(res.distribution.weights, 1 / 300)
    assert res.params["mean"] == pytest.approx(z.mean())


def test_exact_values_inside_a_repeated_interval():
    model = UpgradedMixture.from_intervals([2, 3, 1], [2, 3, 3], freq_weights=[1, 5, 5])
    np.testing.assert_allclose(model.fit().distribution.weights, [1 / 6, 5 / 6])


def test_five_times_with_two_censored_have_greenwoods_variance():
    res = UpgradedMixture.from_intervals([1, 2, 3, 4, 5], [1, 2, np.inf, 4, np.inf]).fit().sf(4)
    assert res.params.iloc[0] == pytest.approx(0.3)
    assert res.bse.iloc[0] ** 2 == pytest.approx(0.3**2 * (1 / 20 + 1 / 12 + 1 / 2))


@pytest.mark.parametrize(("closed", "survival"), [("right", 0.6), ("both", 0.5)])
def test_closed_decides_who_shares_an_end(closed, survival):
    model = UpgradedMixture.from_intervals([1, 2, 3, 4, 2], [3, 2, 5, np.inf, 6], closed=closed)
    assert model.fit().sf(2).params.iloc[0] == pytest.approx(survival)


@pytest.mark.parametrize("name", ["laplace", "poisson", "uniform scale", "censored right"])
def test_intervals_and_bands_respond_to_alpha(name):
    case, x, z = sample(name, 30, 30)
    res = fit(x, z, case.kernel).cdf(1.0)
    for method in ("wald", "profile", "bootstrap"):
        wide, narrow = (res.conf_int(a, method, reps=19, rng=0).iloc[0] for a in (0.1, 0.6))
        assert wide[0] < narrow[0] < narrow[1] < wide[1]
    assert res.cdf_band(0.1)["upper"].iloc[0] > res.cdf_band(0.6)["upper"].iloc[0]


@pytest.mark.parametrize(
    "name", ["laplace", "binomial by row", "plane", "window", "censored right", "misclassified"]
)
def test_a_cone_solver_that_gives_up_leaves_a_certified_fit(name, monkeypatch):
    def give_up(*args, **kwargs):
        raise cp.SolverError("insufficient progress")

    monkeypatch.setattr(cp.Problem, "solve", give_up)
    case, x, z = sample(name, 40, 10)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit())


@pytest.mark.parametrize(
    ("kernel", "x"),
    [
        (kernels.UniformScale(), [1, 9]),
        (kernels.ShiftedUniform(), [1, 9]),
        (kernels.ShiftedUniform([1, 2]), [1, 9]),
        (kernels.Window(lambda x: x / 2, lambda x: x, np.reciprocal), [1, 9]),
        (kernels.Censored(), [[0, 1], [2, 9]]),
        (kernels.Additive(stats.triang(0.5)), [1, 9]),
        (kernels.Rounded(kernels.Additive(stats.triang(0.5)), 1), [1, 9]),
        (kernels.Rounded(kernels.UniformScale(), 1), [1, 9]),
        (kernels.Custom(lambda x, z: stats.uniform.logpdf(x, z)), [1, 9]),
    ],
    ids=repr,
)
def test_an_impossible_x_and_a_z_outside_the_support_are_named(kernel, x):
    with pytest.raises(ValueError, match="No allowed z can produce x in row 1 "):
        fit(x, [1.0], kernel, support=(0.1, 2))
    with pytest.raises(ValueError, match="outside support in row 1 "):
        fit(x, [1.0, 3.0], kernel, support=(0.1, 2))


def test_a_label_that_no_class_produces_is_named():
    with pytest.raises(ValueError, match="No allowed z can produce x in row 1 "):
        fit([0, 2], [0], kernels.Misclassification([[0.5, 0.5, 0], [0.1, 0.9, 0]]))


@pytest.mark.parametrize("name", CASES)
def test_frequencies_are_repeated_rows_in_any_order(name):
    assert_frequencies_are_shuffled_repeats(name, 0)


@given(name=st.sampled_from(list(CASES)), seed=st.integers(1, 10**6))
def test_frequencies_are_repeated_rows_on_any_data(name, seed):
    assert_frequencies_are_shuffled_repeats(name, seed)


def assert_frequencies_are_shuffled_repeats(name, seed):
    rng = np.random.default_rng(seed)
    rows, (x_freq, z_freq) = rng.random(8), rng.integers(1, 4, (2, 8))
    case = CASES[name](1.0, rows)
    x, z = case.law.draw(SPACES[case.space](rng, 8), rng), SPACES[case.space](rng, 8)
    counted = fit(x, z, case.kernel, x_freq=x_freq, z_freq=z_freq).functional(first)
    i, j = (rng.permutation(np.repeat(np.arange(8), freq)) for freq in (x_freq, z_freq))
    repeated = fit(x[i], z[j], CASES[name](1.0, rows[i]).kernel).functional(first)
    assert repeated.llf == pytest.approx(counted.llf, abs=1e-7)
    np.testing.assert_allclose(repeated.params, counted.params, atol=1e-5)
    np.testing.assert_allclose(repeated.bse, counted.bse, rtol=1e-3)


@given(
    name=st.sampled_from(NOISES),
    seed=st.integers(0, 10**6),
    unit=st.floats(1e-6, 1e6),
    shift=st.floats(-1e3, 1e3),
)
def test_any_change_of_units_carries_through(name, seed, unit, shift):
    case, x, z = sample(name, 15, 10, seed)
    old = case.kernel
    intercept = unit * (old.intercept + shift * (1 - old.slope))
    new = type(old)(unit * old.scale, intercept=intercept, slope=old.slope)
    plain, changed = fit(x, z, old), fit(unit * (x + shift), unit * (z + shift), new)
    assert changed.llf == pytest.approx(plain.llf - 15 * np.log(unit), abs=1e-7)
    assert changed.params["mean"] / unit - shift == pytest.approx(plain.params["mean"], abs=1e-6)
    assert changed.bse["std"] / unit == pytest.approx(plain.bse["std"], rel=1e-3)
