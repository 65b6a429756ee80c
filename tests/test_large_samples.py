"""Samples large enough for the staged solves, judged by plain running sums over all rows."""

import os

import numpy as np
import pytest
from reference import direct_counts, normal_density, two_bumps
from scipy import stats

from upgradedmix import UpgradedMixture, _progress, kernels

SCALE = 0.5


def laplace_sums(sources, masses, targets):
    """Return the sum of ``masses`` times the Laplace density between sorted points, in logs."""
    logs, below = np.log(masses), np.searchsorted(sources, targets)
    left = np.logaddexp.accumulate(np.append(-np.inf, logs + sources / SCALE))
    right = np.logaddexp.accumulate(np.append(logs - sources / SCALE, -np.inf)[::-1])[::-1]
    sums = np.exp(left[below] - targets / SCALE) + np.exp(right[below] + targets / SCALE)
    return sums / (2 * SCALE)


def box_sums(sources, masses, low, high):
    totals = np.append(0, np.cumsum(masses, dtype=np.longdouble))
    return totals[np.searchsorted(sources, high, "right")] - totals[np.searchsorted(sources, low)]


@pytest.mark.parametrize("n", [60_000, 50])
@pytest.mark.parametrize("eta", [two_bumps, lambda rng, size: rng.standard_t(2, size)])
@pytest.mark.parametrize("name", ["laplace", "uniform scale", "shifted uniform"])
def test_the_fit_is_certified_on_every_row(name, eta, n):
    rng = np.random.default_rng(5)
    truth = eta(rng, 60_000 + n)
    if name == "laplace":
        kernel = kernels.Laplace(SCALE)
    elif name == "shifted uniform":
        kernel = kernels.ShiftedUniform(SCALE)
    else:
        kernel, truth = kernels.UniformScale(), np.abs(truth)
    x, z = np.sort(kernel.rvs(truth[n:], rng)), truth[:n]
    res = UpgradedMixture(x, z, kernel).fit()
    support, weights = res.distribution.support, res.distribution.weights
    # Under these kernels D is at its highest at some value of x.
    points = np.concatenate([support, np.clip(x, *res.support_limits)])
    if name == "laplace":
        fitted = laplace_sums(support, weights, x)
        heights = laplace_sums(x, 1 / fitted, points)
    elif name == "shifted uniform":
        fitted = box_sums(support, weights / SCALE, x - SCALE, x)
        heights = box_sums(x - SCALE, 1 / fitted / SCALE, -np.inf, points)
        heights -= box_sums(x, 1 / fitted / SCALE, -np.inf, np.nextafter(points, -np.inf))
    else:
        fitted = box_sums(support, weights / support, x, np.inf)
        heights = box_sums(x, 1 / fitted, 0, points) / points
    counts = direct_counts(z, support)
    heights[: len(support)] += counts / weights
    assert heights.max() / len(truth) - 1 <= 1e-8
    assert res.llf == pytest.approx(np.log(fitted).sum() + counts @ np.log(weights), rel=1e-11)


@pytest.mark.skipif("TQDM_DISABLE" in os.environ, reason="progress bars are switched off")
def test_only_a_long_fit_shows_progress(monkeypatch, capsys):
    model = UpgradedMixture([0.1, 0.5, 2.0], [0.3, 1.0], kernels.Laplace(SCALE))
    model.fit(method="newton")
    assert not capsys.readouterr().err
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    model.fit(method="newton")
    assert "Newton steps" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["scales", "exposures", "trials", "plane", "natural"])
@pytest.mark.slow
def test_interpolated_predictions_are_the_plain_posterior_means(name):
    rng, m = np.random.default_rng(6), 30_000
    sizes = rng.integers(1, 40, m)
    truth = rng.beta(2, 3, (m + 300, 2) if name == "plane" else m + 300)
    kernel, density = {
        "scales": (kernels.Normal(0.1 + sizes / 99), normal_density(0.1 + sizes / 99)),
        "exposures": (kernels.Poisson(sizes / 3), lambda x, z: stats.poisson.pmf(x, z * sizes / 3)),
        "trials": (kernels.Binomial(sizes), lambda x, z: stats.binom.pmf(x, sizes, z)),
        "plane": (
            kernels.MultivariateNormal(np.eye(2)),
            lambda x, z: normal_density(1)(x, z).prod(-1),
        ),
        "natural": (
            kernels.ExponentialFamily(np.negative, lambda z: -np.log(z), np.zeros_like),
            lambda x, z: z * np.exp(-x * z),
        ),
    }[name]
    x = rng.exponential(1 / truth[:m]) if name == "natural" else kernel.rvs(truth[:m], rng)
    res = UpgradedMixture(x, truth[m:], kernel).fit()
    support = res.distribution.support
    posterior = res.distribution.weights[:, None] * density(x, support[:, None])
    expected = (support.T @ posterior / posterior.sum(axis=0)).T
    np.testing.assert_allclose(res.predict(), expected, atol=1e-8)
