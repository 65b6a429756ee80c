"""Where the theory stops, and what each kernel refuses."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels

NORMAL_FAMILY = kernels.ExponentialFamily(lambda x: x, lambda z: z * z / 2, stats.norm.logpdf)
LABELS = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], index=["no", "yes"], columns=["no", "yes"])


def fit(x, z, kernel, **options):
    return UpgradedMixture(x, z, kernel, **options).fit(method="newton")


@pytest.mark.parametrize(
    ("kernel", "x", "z", "message"),
    [
        (kernels.Poisson(), [1, -2, 3], [1], "not a count.* row 1 "),
        (kernels.Poisson(), [1, 2.5, 3.5], [1], "not a count.* rows 1, 2 "),
        (kernels.Poisson(), [1, 2], [1, -1], r"outside \[0.0, inf\].* row 1 "),
        (kernels.Poisson([1, 0]), [1, 2], [1], "exposure of 0 in row 1 "),
        (kernels.Binomial([5, 3, 5]), [4, 4, 4], [0.5], "more successes than trials in row 1 "),
        (kernels.Binomial(5), [4], [0.5, 1.5], r"outside \[0.0, 1.0\].* row 1 "),
        (kernels.Censored(), [[1, 2], [4, 3]], None, "left is greater than right in row 1 "),
        (kernels.Censored(), [[1, 2], [np.inf, np.inf]], None, "same infinity in row 1 "),
        (kernels.Misclassification(LABELS), ["no", "maybe"], ["no"], "(?s)(?=.*maybe).*row 1"),
        (kernels.Normal([1, 2, 3]), [1, 2], [1], "scale has 3"),
        (kernels.Gamma(0.5), [1, 0], [1], "x is 0 in row 1 .*Rounded"),
        (kernels.Gamma(2), [1, -1], [1], "negative in row 1 "),
        (kernels.Gamma(2), [1], [1, 0], "is 0 in row 1 "),
        (kernels.UniformScale(), [1, 0], [1], "x is 0 in row 1 .*Rounded"),
        (kernels.Window(np.exp, np.square), [-2, 1], None, "at most upper.* row 1 "),
        (kernels.Window(lambda x: x, np.inf, np.reciprocal), [-1, 1], None, "not at z = -1"),
        (kernels.Rounded(kernels.Normal(1), 2), [2, 3], [1], "multiple of step=2 in row 1 "),
        (kernels.Rounded(kernels.Normal([1, 0]), 1), [2, 3], [1], "scale of 0 in row 1 "),
        (kernels.Rounded(kernels.Gamma(2), 1), [0, -1], [1], "negative in row 1 "),
        (kernels.NormalLocationScale(), [1], [[0, 1], [0, 0]], "not positive in row 1 "),
        (kernels.NormalLocationScale(), [1, 2], None, "unbounded as sd falls to 0.*support="),
        (NORMAL_FAMILY, [1, 2], None, "keep rising.*support="),
        (kernels.Custom(lambda x, z: np.zeros(3)), [1, 2], [1], "must broadcast"),
        (kernels.Custom(lambda x, z: -np.log(abs(x - z)) / 2), [1, 2], [1.5], "unbounded"),
    ],
)
def test_data_outside_the_sample_space_are_named(kernel, x, z, message):
    with pytest.raises(ValueError, match=message):
        fit(x, z, kernel)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: kernels.Normal(0), "scale must be positive"),
        (lambda: kernels.Normal([1, -1]), "scale is not positive.* row 1 "),
        (lambda: kernels.Normal(1, slope=0), "slope must be finite and not 0"),
        (lambda: kernels.Normal(np.ones((2, 2))), "one number per row"),
        (lambda: kernels.StudentT(1), "needs df"),
        (lambda: kernels.Binomial(2.5), "whole number"),
        (lambda: kernels.Binomial(None), "trials must be given"),
        (lambda: kernels.Additive(stats.poisson(1)), "continuous"),
        (lambda: kernels.Additive(stats.norm(scale=-1)), "valid parameters"),
        (lambda: kernels.Additive(stats.norm(scale=[1, 2])), "one continuous"),
        (lambda: kernels.Additive(stats.gamma(0.5)), "unbounded at 0.*bounded density"),
        (lambda: kernels.Additive(stats.dweibull(0.5)), "unbounded at"),
        (lambda: kernels.MultivariateNormal(np.eye(4)), "2 x 2 or 3 x 3"),
        (lambda: kernels.MultivariateNormal([[1, 2], [2, 1]]), "positive definite"),
        (lambda: kernels.MultivariateNormal(np.eye(2), slope=np.ones((2, 2))), "invertible"),
        (lambda: kernels.Misclassification(LABELS.T), "sum to 1 in rows 'no', 'yes'.*transpose"),
        (lambda: kernels.Misclassification([[1.1, -0.1], [0, 1]]), "negative.* row 0"),
        (lambda: kernels.Censored("open"), "closed must be"),
        (lambda: kernels.Window(0, np.inf), "lower must be a function"),
        (lambda: kernels.Window(-np.inf, np.inf), "says nothing"),
        (lambda: kernels.Rounded(kernels.Poisson(), 1), "continuous scalar x"),
        (lambda: kernels.Rounded(kernels.Normal(1), [1, 2]), "one number for all rows"),
        (lambda: kernels.Custom(np.add, dim=4), "1, 2 or 3"),
        (lambda: kernels.Normal().rvs([1]), "until its arguments are numbers"),
        (lambda: kernels.Normal([1, 2]).rvs([1, 2, 3]), "scale has 2 values"),
        (lambda: kernels.Poisson().rvs([1, -1]), "outside.* row 1 "),
        (lambda: kernels.NormalLocationScale().rvs([1, 2, 3]), "2 number"),
        (lambda: kernels.Misclassification(LABELS).rvs(["no", "?"]), "true label.* row 1 "),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    "kernel",
    [kernels.Custom(lambda x, z: -((x - z) ** 2)), kernels.Window(lambda x: x - 2, lambda x: x)],
    ids=["custom", "window"],
)
def test_a_likelihood_that_is_no_density_fits_but_refuses_integrals(kernel):
    res = fit(*np.random.default_rng(0).normal(size=(2, 30)), kernel)
    assert np.all(res.bse > 0)
    assert "mean" in str(res.summary())
    for call in (res.spec_test, lambda: res.sample_size(0.1), lambda: kernel.rvs([0.0])):
        with pytest.raises(ValueError, match="does not integrate to 1"):
            call()


def test_a_profile_may_leave_the_domain_of_a_windows_weight():
    window = kernels.Window(lambda x: x, np.inf, np.reciprocal)
    x, z = [0.1, 0.3, 0.5, 0.9, 2.0], [0.4, 3.0]
    ours, named = (fit(x, z, kernel).conf_int() for kernel in (window, kernels.UniformScale()))
    np.testing.assert_allclose(ours[1], named[1], rtol=0.01)


def test_a_vector_x_of_a_custom_kernel_fits_as_its_sufficient_statistic():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(40, 1)) + rng.normal(size=(40, 4)), rng.normal(size=20)
    res = fit(x, z, kernels.Custom(lambda x, z: -((x - z[..., None]) ** 2).sum(-1) / 2, x_dim=4))
    means = fit(x.mean(axis=1), z, kernels.Normal(0.5))
    np.testing.assert_allclose(res.params, means.params, atol=1e-6)
    with pytest.raises(ValueError, match="is a vector"):
        res.spec_test()


def test_a_family_declared_discrete_draws_whole_numbers():
    # At such a rate the density also integrates to 1 over the line.
    poisson = kernels.ExponentialFamily(
        lambda x: x, np.exp, lambda x: -special.gammaln(x + 1), discrete=True
    )
    x = poisson.rvs(np.full(500, np.log(100)), 0)
    np.testing.assert_array_equal(x, np.rint(x))
    assert x.var() == pytest.approx(100, rel=0.2)


def test_the_smallest_direct_sd_is_the_floor():
    rng = np.random.default_rng(0)
    z = np.c_[rng.normal(size=20), rng.uniform(0.5, 1, 20)]
    res = fit(2 * rng.normal(size=100), z, kernels.NormalLocationScale())
    assert res.support_limits[0][1] == res.distribution.support[:, 1].min() == z[:, 1].min()
    assert f"{z[:, 1].min():.4g}" in str(res.summary())


@pytest.mark.parametrize("kernel", [kernels.UniformScale(), kernels.Gamma(1)])
def test_rounding_admits_zeros(kernel):
    rng = np.random.default_rng(0)
    rounded = kernels.Rounded(kernel, 1)
    x = rounded.rvs(rng.gamma(3, size=2000), rng)
    res = fit(x, rng.gamma(3, size=100), rounded)
    assert np.any(x == 0)
    assert res.params["mean"] == pytest.approx(3, abs=3 * res.bse["mean"])


@pytest.mark.parametrize(
    "kernel", [kernels.StudentT(0.5, 2), kernels.StudentT(0.5, 3), kernels.Additive(stats.t(2))]
)
@pytest.mark.parametrize("eta", [stats.norm(), stats.t(5)], ids=["light", "heavy"])
@pytest.mark.slow
def test_heavy_noise_does_no_worse_than_z_alone(kernel, eta):
    rng, truth = np.random.default_rng(0), [0, eta.std(), *eta.ppf([0.25, 0.5, 0.75])]
    ours, alone = [], []
    for _ in range(8):
        x, z = kernel.rvs(eta.rvs(1000, random_state=rng), rng), eta.rvs(50, random_state=rng)
        ours.append(fit(x, z, kernel).params - truth)
        alone.append(np.r_[z.mean(), z.std(), np.quantile(z, [0.25, 0.5, 0.75])] - truth)
    assert np.all(np.mean(np.square(ours), axis=0) < np.mean(np.square(alone), axis=0))


def test_chance_in_a_very_heavy_tail_does_not_widen_the_support():
    noise, rng = stats.levy(scale=0.1), np.random.default_rng(0)
    for _ in range(6):
        x = rng.normal(size=300) + noise.rvs(300, random_state=rng)
        res = fit(x, rng.normal(size=100), kernels.Additive(noise))
        assert res.support_limits[1] < 5
    nodes, lengths = res.kernel.x_rule(np.zeros(1))
    assert len(nodes) < 2000 and noise.pdf(nodes) @ lengths == pytest.approx(1, abs=1e-3)


def test_a_z_of_zero_gives_an_x_of_zero():
    assert kernels.Poisson().cdf(np.array([-0.5, 0.0]), np.zeros((1, 1))).tolist() == [[0, 1]]
    nodes, _ = kernels.Rounded(kernels.Gamma(2), 1).x_rule(np.zeros(1))
    assert nodes.tolist() == [0]


def test_only_a_heavy_side_without_a_stated_limit_is_bounded():
    x, z = np.append(np.linspace(-1, 3, 50), 1e4), np.linspace(-1, 1, 50)
    res = fit(x, z, kernels.StudentT(1, 2))
    assert res.distribution.support.max() <= res.support_limits[1] < 3
    shown = re.search(r"Support: .*, (.*)\]", str(res.summary()))[1]
    assert float(shown) == pytest.approx(res.support_limits[1], rel=1e-4)
    stated = fit(x, z, kernels.StudentT(1, 2), support=(None, 2e4))
    assert stated.support_limits == (res.support_limits[0], 2e4)
    assert stated.distribution.support.max() == pytest.approx(1e4, abs=0.1)
    low, high = fit(x, z, kernels.Additive(stats.lomax(2))).support_limits
    assert low == -np.inf and high < 3
    assert fit(x, z, kernels.StudentT(1, 30)).support_limits == (-np.inf, np.inf)


def test_an_exponential_familys_support_reaches_what_x_proves():
    rng = np.random.default_rng(0)
    x, z = rng.normal(0, 30, 500), [-1.0, 0.0, 1.0]
    family, normal = fit(x, z, NORMAL_FAMILY), fit(x, z, kernels.Normal(1))
    assert family.llf == pytest.approx(normal.llf, abs=1e-6)


def test_shifted_uniforms_stay_inside_the_hull_that_the_data_prove():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 3, 300) + rng.random(300), rng.uniform(0, 3, 3)
    support = fit(x, z, kernels.ShiftedUniform()).distribution.support
    assert 0 <= min(x.min(), z.min()) <= support[0]
    assert support[-1] <= max(x.max() - 1, z.max()) <= 3


@pytest.mark.parametrize(
    ("closed", "atom"), [("right", 3), ("both", 3), ("left", 2), ("neither", 2.5)]
)
def test_overlapping_intervals_have_one_atom_by_the_tie_rule(closed, atom):
    res = UpgradedMixture.from_intervals([0, 1, 2, -np.inf], [3, 4, np.inf, 5], closed=closed).fit()
    assert res.distribution.support == pytest.approx([atom])
    assert res.llf == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_mass_beyond_the_last_time_leaves_moments_undefined_and_spoils_no_other_test(sign):
    times = np.arange(1.0, 41)
    bounds = np.sort(sign * np.c_[times, np.where(times > 36, np.inf, times)])
    res = UpgradedMixture.from_intervals(*bounds.T).fit()
    assert res.params[["mean", "std"]].isna().all()
    assert f"beyond {sign * 40}" in res.nan_reasons["mean"]
    assert res.wald_test(f"q50 = {res.params['q50']}", scalar=True).pvalue == pytest.approx(1)


def test_the_bootstrap_of_censored_data_pools_the_rows():
    # Resampling each kind of row apart would hold this share at 1/2.
    model = UpgradedMixture.from_intervals([1, 2], [1, np.inf], freq_weights=[50, 50])
    ends = model.fit().cdf(1).conf_int(method="bootstrap", reps=99, rng=0)
    np.testing.assert_allclose(ends.iloc[0], [0.402, 0.598], atol=0.04)


@pytest.mark.parametrize(
    ("kernel", "x", "reason"),
    [
        (kernels.Binomial(3), [0, 1, 1, 2, 3, 3], "as many moments"),
        (kernels.Misclassification([[1, 0], [0.5, 0.5], [0, 1]]), [0, 1, 1], "linearly dependent"),
        (kernels.Rounded(kernels.Normal(0.1), 1), [0, 1, 1], "fit equally well"),
    ],
)
def test_an_unidentified_distribution_is_said_to_be(kernel, x, reason):
    res = fit(x, None, kernel)
    assert res.bse.isna().all()
    assert res.nan_reasons.str.contains(reason).all()
    assert np.all(np.isfinite(res.predict()))


def test_quantiles_of_heavily_tied_values_get_an_interval_and_no_zero_error():
    rng = np.random.default_rng(0)
    z = rng.choice([1.0, 2.0, 3.0], 600, p=[0.3, 0.4, 0.3])
    res = fit(kernels.Normal(0.5).rvs(z[300:], rng), z[:300], kernels.Normal(0.5)).quantile(0.5)
    assert res.params.iloc[0] == 2
    assert np.isnan(res.bse.iloc[0]) and "tie" in res.nan_reasons.iloc[0]
    assert res.conf_int().iloc[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        (kernels.Custom(lambda x, z: -((x - z) ** 2)), (100_000,)),
        (
            kernels.Additive(
                stats.rv_histogram((range(1, 13), np.linspace(-2, 2, 13)), density=True)()
            ),
            (100_000,),
        ),
        (kernels.MultivariateNormal(np.eye(3)), (500_000, 3)),
    ],
    ids=["custom", "histogram", "space"],
)
def test_work_too_large_for_the_dense_path_is_refused_before_it_starts(kernel, shape, monkeypatch):
    x, z = np.random.default_rng(0).normal(size=(2, *shape))
    logpdf, entries = type(kernel).logpdf, []

    def counted(self, x, z):
        logs = logpdf(self, x, z)
        entries.append(logs.size)
        return logs

    monkeypatch.setattr(type(kernel), "logpdf", counted)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"{shape[0]:,}.*limit of.*subsample"):
            UpgradedMixture(x, z, kernel).fit()
        assert tracemalloc.get_traced_memory()[1] < 20 * (x.nbytes + z.nbytes)
    finally:
        tracemalloc.stop()
    assert sum(entries) < 10 * len(x)


@pytest.mark.parametrize("kernel", [kernels.ShiftedUniform(), kernels.Additive(stats.uniform())])
def test_a_row_that_only_one_direct_value_explains_fits_on_a_grid(kernel):
    z = np.append(np.linspace(0, 0.1, 499), 10.0)
    res = UpgradedMixture([0.5, 10.5], z, kernel).fit("I(z > 5)", grid=[-0.2, 0.2])
    assert res.params.iloc[0] == pytest.approx(2 / 502)


def test_atoms_stand_exactly_on_a_grid_that_reaches_far_below_the_data():
    rng = np.random.default_rng(0)
    x, grid = np.append(rng.normal(1e6, 1, 50), [0.1, 0.7]), [0.1, 0.7, 1e6]
    res = UpgradedMixture(x, [1e6 + 1], kernels.Normal(0.1)).fit(grid=grid)
    assert res.distribution.support.tolist() == [*grid, 1e6 + 1]
    assert res.support_limits == (-np.inf, np.inf)


def test_an_x_that_the_noise_cannot_reach_opens_the_support():
    parts = [stats.Normal(sigma=0.3), stats.Normal(sigma=1.5)]
    kernel = kernels.Additive(stats.Mixture(parts, weights=[0.9, 0.1]))
    x, z = np.linspace(-1, 3, 50), np.linspace(-1, 1, 50)
    assert np.all(np.abs(fit(np.append(x, 6), z, kernel).support_limits) < 4)
    res = fit(np.append(x, 100), z, kernel)
    assert res.support_limits[0] > -4
    assert res.distribution.support[-1] == pytest.approx(100, abs=1e-3)
    assert res.distribution.weights[-1] == pytest.approx(1 / 101)


def test_an_exponential_family_keeps_its_digits_far_from_zero():
    rng = np.random.default_rng(0)
    x, z = np.add.outer([0, 3e4, 1e6], rng.normal(0, 2, 30)).ravel(), np.array([-20, 0, 1e6 + 20])
    res = fit(x, z, NORMAL_FAMILY)
    support, weights = res.distribution.support, res.distribution.weights
    density = stats.norm.pdf(x[:, None] - support) @ weights
    beside = np.add.outer(support, np.linspace(-0.01, 0.01, 41)).reshape(-1, 1)
    assert np.max(stats.norm.pdf(x - beside) @ (1 / density)) < 93 * (1 + 1e-8)


def test_large_counts_as_an_exponential_family_fit_as_poisson_does():
    rng = np.random.default_rng(0)
    rates = 1e8 + 3e4 * rng.normal(size=330)
    x, z = rng.poisson(rates[:300]), rates[300:]
    family = kernels.ExponentialFamily(lambda x: x, np.exp, lambda x: -special.gammaln(x + 1))
    logs, plain = fit(x, np.log(z), family, support=(18, 19)), fit(x, z, kernels.Poisson())
    assert logs.converged and logs.llf == pytest.approx(plain.llf, abs=1e-3)
    assert logs.functional(np.exp).params.item() == pytest.approx(plain.params["mean"], abs=0.1)


def test_a_subclass_may_annotate_with_names_that_only_type_checkers_know():
    class Shifted(kernels.Kernel):
        def __init__(self, shift: Unimported):  # noqa: F821
            self.shift = shift

        def logpdf(self, x, z):
            return stats.norm.logpdf(x - z, self.shift)

    assert repr(Shifted(2.5)) == "Shifted(shift=2.5)"
