"""Intervals for tails that lie beyond the fitted atoms, or beyond a default support."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import no_events
from scipy import special

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

POISSON = kernels.ExponentialFamily(lambda x: x, np.exp, lambda x: -special.gammaln(x + 1))


def test_the_box_of_an_exponential_family_does_not_bound_a_tail():
    rng = np.random.default_rng(0)
    z = rng.normal(1, 1, 530)
    x = rng.poisson(np.exp(z[30:]))
    res = UpgradedMixture(x, z[:30], POISSON).fit(method="newton")
    low, high = res.support_limits
    above = res.functional([fn.Sf(high + 1), lambda z: 100 * (z > high + 1)]).conf_int()
    assert_allclose(above[1], np.array([1, 100]) * no_events(530), rtol=0.01)
    # Zeros could come from any low rate, as they can under the kernel that needs no box.
    rates = UpgradedMixture(x, np.exp(z[:30]), kernels.Poisson()).fit(method="newton")
    assert_allclose(res.cdf(low - 0.1).conf_int(), rates.cdf(np.exp(low - 0.1)).conf_int(), 0.05)
    assert res.quantile(0.9999).conf_int().iloc[0, 1] == np.inf
    stated = UpgradedMixture(x, z[:30], POISSON, support=(low, high)).fit(method="newton")
    assert stated.sf(high + 1).conf_int().iloc[0, 1] < 1e-8


def test_the_default_support_of_an_estimated_kernel_does_not_bound_a_tail():
    rng = np.random.default_rng(0)
    z = rng.lognormal(size=400)
    x = z + 0.5 * rng.standard_t(3, 400)
    model = UpgradedMixture(x[60:], None, kernels.StudentT(), pairs=(x[:60], z[:60]))
    res = model.fit(estimator="mle", method="newton")
    assert res.support_limits[1] < 100
    assert res.sf(1e4).conf_int().iloc[0, 1] == pytest.approx(no_events(400), rel=0.01)
    assert res.quantile(0.999).conf_int().iloc[0, 1] == np.inf


def test_a_test_accepts_the_estimate_to_which_an_interval_is_stretched():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=300), [40, 40.1])
    res = UpgradedMixture(x, rng.normal(size=50), kernels.StudentT(0.3, 3)).fit(method="newton")
    tail = res.functional({"tail": fn.Sf(20), "excess": lambda z: z * (z > 20)})
    assert tail.conf_int().loc["tail", 0] == 0 and tail.lr_test("tail = 1e-5").pvalue > 0.05
    assert "one value" in tail.nan_reasons["excess"]


@pytest.mark.parametrize(
    "kernel", [kernels.MultivariateNormal(np.eye(2) / 4), kernels.NormalLocationScale()]
)
def test_a_vector_z_may_lie_beyond_its_fitted_atoms(kernel):
    rng = np.random.default_rng(0)
    z = np.column_stack([rng.normal(size=130), rng.uniform(0.5, 1, 130)])
    res = UpgradedMixture(kernel.rvs(z[30:], rng), z[:30], kernel).fit(method="newton")
    ends = res.functional([fn.Sf(100, 0), fn.Quantile(0.001, 1)]).conf_int()
    # So far off, mass explains next to no row.
    assert ends.iloc[0, 1] == pytest.approx(no_events(130), rel=0.02)
    assert ends.iloc[1, 0] == np.broadcast_to(kernel.domain[0], 2)[1]


def test_a_prevalence_of_0_in_percent_is_not_certain():
    kernel = kernels.Misclassification([[0.995, 0.005], [0.15, 0.85]])
    res = UpgradedMixture([1, 0], None, kernel, x_freq=[10, 3320]).fit()
    percent = res.transform(lambda p: 100 * p)
    assert res.conf_int().iloc[1, 1] > 0.001
    assert_allclose(percent.conf_int(), 100 * res.conf_int())
    assert percent.nan_reasons.str.contains("end of its range").all()


def test_an_empty_band_is_not_certain():
    rng = np.random.default_rng(0)
    kernel = kernels.StudentT(0.5, 3)
    x, z = kernel.rvs(rng.normal(size=100), rng), rng.normal(size=50)
    bands = {"wide": lambda z: (z > 50) & (z < 52), "narrow": lambda z: abs(z - 50) < 1e-9}
    res = UpgradedMixture(x, z, kernel).fit(bands, method="newton")
    assert_allclose(res.conf_int(), [[0, no_events(150)], [np.nan, np.nan]], rtol=0.01)
    assert "narrow band" in res.nan_reasons["narrow"]
    table = {"x": np.append(x, z), "z": np.append(x * np.nan, z), "g": np.arange(150) % 2}
    groups = UpgradedMixture.from_formula("x ~ z", table, kernel, by="g")
    pooled = groups.fit(bands, method="newton").pooled()
    assert_allclose(pooled.conf_int(), [[0, no_events(150)]] * 2, rtol=0.05)


def test_a_function_need_not_be_defined_beyond_the_support():
    def huge(z):
        return np.array([math.exp(value) > 1e10 for value in z])

    z = np.random.default_rng(0).uniform(0, 20, 60)
    res = UpgradedMixture(z[:40], z[40:], kernels.Normal(0.5), support=(0, 20)).fit(huge)
    assert res.params.item() == res.bse.item() == 0


@pytest.mark.filterwarnings("error")
def test_the_expected_information_of_a_far_tail_raises_no_warning():
    rng = np.random.default_rng(0)
    x, z = rng.lognormal(size=2000) + 0.5 * rng.standard_t(4, 2000), rng.lognormal(size=30)
    model = UpgradedMixture(np.append(x, 70), z, kernels.StudentT(0.5, 4))
    ends = [
        model.fit(fn.Quantile(0.99), method="newton", cov_type=kind).conf_int()
        for kind in ("expected", "observed")
    ]
    assert_allclose(*ends, rtol=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_default_support_follows_a_long_tail_of_z_but_not_a_gross_error(sign):
    rng, kernel = np.random.default_rng(0), kernels.StudentT(0.5, 4)
    z = sign * rng.lognormal(0, 1.5, 3100)
    x = kernel.rvs(z[100:], rng)
    res = UpgradedMixture(x, z[:100], kernel).fit(method="newton", tol=1e-4)
    assert_allclose(res.params[:2], [z.mean(), z.std()], rtol=0.01)
    slipped = UpgradedMixture(np.append(x, sign * 1e4), z[:100], kernel)
    assert_allclose(slipped.fit(method="newton", tol=1e-4).support_limits, res.support_limits, 0.1)


def test_a_grid_may_pass_a_default_support_but_not_a_stated_one():
    rng, kernel = np.random.default_rng(0), kernels.StudentT(0.5, 3)
    x, z, grid = np.append(rng.normal(size=99), 30), rng.normal(size=30), np.arange(-5.0, 31)
    assert UpgradedMixture(x, z, kernel).fit(method="newton").distribution.support[-1] < 10
    assert UpgradedMixture(x, z, kernel).fit(grid=grid).distribution.support[-1] == 30
    with pytest.raises(ValueError, match=r"grid is outside the support.*from -9.0 to 9.0"):
        UpgradedMixture(x, z, kernel, support=(-9, 9)).fit(grid=grid)
    pairs = kernel.rvs(z, rng), z
    model = UpgradedMixture(x, None, kernels.StudentT(df=3), pairs=pairs)
    assert model.fit(grid=grid, estimator="mle").distribution.support[-1] == 30


@pytest.mark.parametrize(("far", "counts_as_z"), [(1, False), (2, False), (3, True), (40, True)])
def test_a_far_class_that_no_direct_value_shows_is_not_taken_for_noise(far, counts_as_z):
    rng, kernel = np.random.default_rng(0), kernels.StudentT(0.5, 4)
    z = rng.normal(size=2000) + 30 * (np.arange(2000) < far)
    res = UpgradedMixture(kernel.rvs(z[:-50], rng), z[-50:], kernel).fit(method="newton")
    assert res.sf(15).params.item() == pytest.approx(counts_as_z * far / 2000, abs=1e-5)
    x, counts = np.unique(res.samples.x.round(), return_counts=True)
    tallied = UpgradedMixture(-x, -z[-50:], kernel, x_freq=counts).fit(method="newton")
    assert (tallied.support_limits[0] < -15) == counts_as_z


def test_the_noisiest_rows_are_not_taken_for_a_tail_of_z():
    rng = np.random.default_rng(0)
    kernel = kernels.StudentT(np.where(np.arange(1000) % 10, 0.3, 5), 4)
    x = kernel.rvs(rng.normal(size=1000), rng)
    res = UpgradedMixture(x, rng.normal(size=100), kernel).fit(method="newton", tol=1e-4)
    assert np.sum(np.abs(x) > 10) > 8 and np.abs(res.support_limits).max() < 10
