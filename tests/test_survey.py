"""Kernels whose likelihood has several modes, against a dense scan of the gradient."""

import numpy as np
import pytest
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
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
