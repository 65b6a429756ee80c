"""The search for the modes of a custom kernel, against dense scans and built-in kernels."""

import numpy as np
import pytest
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.routes import sieve
from upgradedmix.routes.samples import Direct, Rows, ones
from upgradedmix.routes.search import Search


def either(first, second):
    """Return the log-density and the sampler of x = slope * z + shift + noise, in two ways."""

    def logpdf(x, z):
        parts = [law.logpdf(x - slope * z - shift) for slope, shift, law in (first, second)]
        return np.logaddexp(*parts)

    def draw(z, rng):
        ways = [a * z + b + law.rvs(len(z), random_state=rng) for a, b, law in (first, second)]
        return np.where(rng.random(len(z)) < 0.5, *ways)

    return logpdf, draw


MODES = {
    "months or years": ((1, 0, stats.norm(0, 0.05)), (12, 0, stats.norm(0, 0.05))),
    "a spike on a slope": ((1, 0, stats.norm(0, 2)), (2, 0, stats.norm(0, 0.01))),
    "two windows": ((1, 0, stats.uniform(0, 0.6)), (1, 4, stats.uniform(0, 0.3))),
}


@pytest.mark.parametrize(
    ("name", "least"), [*((name, 0) for name in MODES), ("months or years", 1)]
)
def test_a_second_mode_in_z_is_searched(name, least):
    """With z above ``least``, the second modes lie below all the data."""
    (logpdf, draw), rng = either(*MODES[name]), np.random.default_rng(0)
    x, z = draw(least + rng.gamma(3, size=60), rng), least + rng.gamma(3, size=10)
    res = UpgradedMixture(x, z, kernels.Custom(logpdf)).fit("z", method="newton")
    fit, scan = res.distribution, np.linspace(-5, 15, 20_001)[:, None]
    density = fit.weights @ np.exp(logpdf(x, fit.support[:, None]))
    assert res.converged
    assert np.max(np.exp(logpdf(x, scan)) @ (1 / density)) / 70 - 1 < 1e-8


def test_a_mode_with_the_coordinates_swapped_is_searched():
    def logpdf(x, z):
        straight, swapped = (np.square(x - each).sum(axis=-1) for each in (z, z[..., ::-1]))
        return np.logaddexp(-straight / 0.18, -swapped / 0.045 + np.log(4))

    rng = np.random.default_rng(0)
    x, z = rng.normal([0, 1], size=(25, 2)), rng.normal([0, 1], size=(5, 2))
    model = UpgradedMixture(x, z, kernels.Custom(logpdf, dim=2, x_dim=2))
    fit, axis = model.fit(method="newton").distribution, np.linspace(-3, 4, 141)
    scan = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 1, 2)
    density = fit.weights @ np.exp(logpdf(x, fit.support[:, None]))
    assert np.max(np.exp(logpdf(x, scan)) @ (1 / density)) / 30 - 1 < 1e-8


@pytest.mark.parametrize("name", ["months or years", "two windows"])
def test_the_tiles_that_trial_finds_hold_every_entry_that_matters(name):
    (logpdf, draw), rng = either(*MODES[name]), np.random.default_rng(0)
    x, z = np.sort(draw(rng.gamma(3, 20, 420), rng)), np.sort(rng.gamma(3, 20, 50))
    rows = Rows(kernels.Custom(logpdf), x, ones(420))
    columns = Search.of(rows, Direct(z, ones(50)), (-np.inf, np.inf), None).columns
    points, weights = rng.uniform(0, 150, 3000), rng.random(3000)
    expected = weights @ np.exp(logpdf(x, points[:, None]) - columns.log_scale)
    assert len(columns.matrix(points).tiles) > 1
    np.testing.assert_allclose(columns.operator(points).dot(weights), expected, 1e-12, 1e-15)


@pytest.mark.parametrize(("law", "is_thin"), [(stats.norm, True), (stats.laplace, False)])
def test_thin_factors_stand_in_for_smooth_tiles_only(law, is_thin, monkeypatch):
    monkeypatch.setattr(sieve, "_BEYOND_CACHE", 0)
    rng = np.random.default_rng(0)
    x, z = np.sort(np.append(rng.normal(size=1100), 25)), np.sort(rng.normal(size=200))
    rows = Rows(kernels.Custom(lambda x, z: law.logpdf(x - z)), x, ones(len(x)))
    columns = Search.of(rows, Direct(z, ones(200)), (-np.inf, np.inf), None).columns
    operator, dense = columns.operator(z), np.exp(law.logpdf(x - z[:, None]) - columns.log_scale)
    assert isinstance(operator, MatrixOperator) != is_thin
    np.testing.assert_allclose(operator.dot(np.eye(200)), dense, 1e-12, 1e-13)
    np.testing.assert_allclose(operator.rdot(x**2), dense @ x**2, 1e-11)


def llf(x, z, kernel, **options):
    res = UpgradedMixture(x, z, kernel, **options).fit(method="newton")
    assert res.converged
    return res.llf


# A built-in kernel in u, then u from z, z from u, and the support of z.
RESTATED = {
    "thousands": (kernels.StudentT(0.3, 20), lambda z: z / 1e3, lambda u: u * 1e3, None),
    "tiny": (kernels.Laplace(0.3), lambda z: -z * 1e12, lambda u: -u / 1e12, None),
    "far": (kernels.Normal(0.3), lambda z: z - 1e7, lambda u: u + 1e7, (0, None)),
    "decades": (kernels.Normal(0.1), lambda z: np.log10(z) / 3, lambda u: 1e3**u, None),
    "rate": (kernels.Poisson(), lambda z: (50 - z) / 1e4, lambda u: 50 - 1e4 * u, (None, 50)),
    "window": (kernels.ShiftedUniform(0.2), lambda z: z / 1e5 - 9, lambda u: (u + 9) * 1e5, None),
    "vast support": (kernels.Normal(0.3), lambda z: z * 1e3, lambda u: u / 1e3, (-1e30, 1e30)),
}


@pytest.mark.parametrize("n", [0, 3])
@pytest.mark.parametrize("name", RESTATED)
def test_the_scale_of_z_does_not_matter(name, n):
    (kernel, to_u, to_z, support), rng = RESTATED[name], np.random.default_rng(0)
    x, u = kernel.rvs(rng.gamma(3, size=30), rng), rng.gamma(3, size=n)
    custom = kernels.Custom(lambda x, z: kernel.logpdf(x, to_u(z)))
    expected = llf(x, u, kernel, support=(-99, 99))
    assert llf(x, to_z(u), custom, support=support) == pytest.approx(expected, abs=1e-6)


def test_replicates_far_from_zero_fit_as_their_mean():
    rng = np.random.default_rng(0)
    x = 5000 + 100 * rng.gamma(3, size=(40, 1)) + 50 * rng.normal(size=(40, 2))
    kernel = kernels.Custom(lambda x, z: stats.norm.logpdf(x, z[..., None], 50).sum(-1), x_dim=2)
    rest = stats.norm.logpdf(x[:, 0] - x[:, 1], scale=50 * 2**0.5).sum()
    expected = llf(x.mean(axis=1), None, kernels.Normal(50 / 2**0.5)) + rest
    assert llf(x, None, kernel) == pytest.approx(expected, abs=1e-6)


def test_each_coordinate_of_z_has_its_own_scale():
    x = np.random.default_rng(0).normal(size=(12, 2)) * 2
    kernel = kernels.Custom(
        lambda x, z: stats.norm.logpdf(x, z * [1e-6, -1e4] + 30).sum(-1), dim=2, x_dim=2
    )
    expected = llf(x, None, kernels.MultivariateNormal(np.eye(2)))
    assert llf(x, None, kernel) == pytest.approx(expected, abs=1e-6)


def test_modes_are_found_on_a_flat_floor():
    def logpdf(x, z):
        return np.logaddexp(-50 * (x - np.log(z)) ** 2, -6)

    # The rows are too far apart to share an atom.
    expected = 3 * np.log(1 / 3 + np.exp(-6))
    assert llf([-20, 9, 30], None, kernels.Custom(logpdf)) == pytest.approx(expected)


def test_a_peak_that_cannot_be_found_is_asked_for():
    kernel = kernels.Custom(lambda x, z: np.logaddexp(-50 * (x - z + 1.2345e7) ** 2, -6))
    with pytest.raises(ValueError, match=r"No peak was found.*support="):
        UpgradedMixture([0, 30], None, kernel).fit()
    expected = 2 * np.log(1 / 2 + np.exp(-6))
    assert llf([0, 30], None, kernel, support=(1.2344e7, 1.2346e7)) == pytest.approx(expected)


def test_a_wide_flat_top_is_a_peak():
    kernel = kernels.Rounded(kernels.ShiftedUniform(1000), 1)
    assert llf([0], None, kernels.Custom(kernel.logpdf)) == pytest.approx(np.log(1e-3))


def logistic(x, z):
    return stats.binom.logpmf(x, 5, special.expit(z))


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda x, z: (1 - x) * z - x * z**2,
        lambda x, z: stats.norm.logpdf(x, 0, z),
        lambda x, z: stats.norm.logpdf(x, 0, np.exp(z)),
        lambda x, z: np.where(x == 0, -np.log(abs(z**2 - 2)) / 2, 0) - abs(x - z),
    ],
    ids=["line", "scale", "log scale", "pole"],
)
def test_a_likelihood_that_keeps_rising_is_refused(logpdf):
    with pytest.raises(ValueError, match=r"x = 0.0 the .* keeps rising.*support="):
        UpgradedMixture([0, 2, 3], [1.0], kernels.Custom(logpdf)).fit()


def test_a_rise_to_a_limit_is_refused_only_if_mass_runs_off():
    with pytest.raises(ValueError, match=r"runs off to z = -.*support="):
        UpgradedMixture([0, 0, 0, 0, 3], [1.0], kernels.Custom(logistic)).fit()
    x, z = [0, 2, 3, 5], np.linspace(-3, 3, 9)
    expected = llf(x, special.expit(z), kernels.Binomial(5))
    assert llf(x, z, kernels.Custom(logistic)) == pytest.approx(expected)


def test_current_status_data_fit_as_intervals_do():
    rng = np.random.default_rng(1)
    times = np.linspace(-3, 3, 40)
    before = rng.normal(size=40) <= times
    kernel = kernels.Custom(lambda x, z: np.log((z <= x[..., 0]) == (x[..., 1] == 1)), x_dim=2)
    intervals = np.c_[np.where(before, -np.inf, times), np.where(before, times, np.inf)]
    expected = llf(intervals, None, kernels.Censored())
    assert llf(np.c_[times, before], None, kernel) == pytest.approx(expected)


def test_atoms_on_a_ridge_stay_near_the_direct_values():
    rng = np.random.default_rng(1)
    z = rng.normal([70, 1.7], [10, 0.1], (70, 2))
    x = rng.normal(z[20:, 0] / z[20:, 1] ** 2)
    kernel = kernels.Custom(lambda x, z: -((x - z[..., 0] / z[..., 1] ** 2) ** 2) / 2, dim=2)
    res = UpgradedMixture(x, z[:20], kernel).fit(method="newton")
    assert res.converged
    assert np.all(np.abs(res.distribution.support - [70, 1.7]) < [60, 0.6])


def test_a_support_or_a_grid_ends_the_rise():
    x, grid = [0, 2, 5], np.array([-3.0, 0, 3])
    expected = llf(x, None, kernels.Binomial(5), support=special.expit([-3, 3]))
    assert llf(x, None, kernels.Custom(logistic), support=(-3, 3)) == pytest.approx(expected)
    expected = UpgradedMixture(x, None, kernels.Binomial(5)).fit(grid=special.expit(grid)).llf
    res = UpgradedMixture(x, None, kernels.Custom(logistic)).fit(grid=grid)
    assert res.llf == pytest.approx(expected)


def test_a_whole_number_z_needs_a_grid():
    rng = np.random.default_rng(0)
    z, kernel = rng.poisson(30, 60), kernels.Custom(lambda x, z: stats.binom.logpmf(x, z, 0.5))
    model = UpgradedMixture(rng.binomial(z[10:], 0.5), z[:10], kernel)
    with pytest.raises(ValueError, match="grid="):
        model.fit()
    assert model.fit(grid=np.arange(100)).converged


def test_a_corner_close_to_a_bound_is_no_pole():
    kernel = kernels.Custom(lambda x, z: -np.abs(x - z) * 3e4)
    x, support = 1e6 + np.array([2e-6, 1.0]), (1e6, 1e6 + 2)
    res = UpgradedMixture(x, None, kernel, support=support).fit()
    np.testing.assert_allclose(res.distribution.support - 1e6, [2e-6, 1.0], atol=1e-8)


@pytest.mark.parametrize("x", [0.0, 1.0, 2.0])
def test_a_lone_row_whose_flat_top_holds_zero_is_fitted(x):
    res = UpgradedMixture([x], None, kernels.Rounded(kernels.ShiftedUniform(4), 1)).fit()
    assert res.converged
    np.testing.assert_allclose(res.llf, np.log(1 / 4))
