import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

from upgradedmix import UpgradedMixture, kernels

PLOTS = ["plot_cdf", "plot_fit", "plot_gradient", "plot_kernel"]
LABELS = ["$a^$", "_b"]
MATRIX = pd.DataFrame([[0.8, 0.2], [0.1, 0.9]], LABELS, LABELS)
CASES = {
    "normal": (kernels.Normal(scale=0.5), lambda rng, n: rng.normal(size=n)),
    "counts": (kernels.Poisson(), lambda rng, n: rng.gamma(3, size=n)),
    "uniform": (kernels.UniformScale(), lambda rng, n: rng.gamma(3, size=n)),
    "labels": (kernels.Misclassification(MATRIX), lambda rng, n: rng.choice(LABELS, n)),
    "plane": (kernels.MultivariateNormal(np.eye(2)), lambda rng, n: rng.normal(size=(n, 2))),
}


def fitted(case, m=200, n=40, **options):
    kernel, draw = CASES[case]
    rng = np.random.default_rng(3)
    z = draw(rng, n)
    model = UpgradedMixture(
        kernel.rvs(draw(rng, m), rng), None, kernel, pairs=(kernel.rvs(z, rng), z)
    )
    return model.fit(method="newton", **options)


def drawn(plot, **options):
    """Return the Axes that `plot` draws on, and the points of each of its lines by label."""
    ax = Figure().add_subplot()
    assert plot(ax, **options) is ax.figure
    return ax, {line.get_label(): np.array(line.get_data(), float) for line in ax.lines}


@pytest.fixture(autouse=True)
def _no_windows():
    pyplot.switch_backend("Agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def res():
    return fitted("normal")


@pytest.mark.parametrize("case", CASES)
def test_every_plot_renders_with_labelled_axes(case):
    results = fitted(case)
    for plot in PLOTS:
        figure = getattr(results, plot)()
        figure.set_layout_engine(None)
        figure.draw_without_rendering()
        assert figure.axes[0].get_xlabel() and figure.axes[0].get_ylabel()


def test_plot_cdf_draws_the_estimate_its_band_and_z_alone(res):
    ax, lines = drawn(res.plot_cdf, alpha=0.2)
    z, cdf = lines["Estimate"]
    np.testing.assert_allclose(cdf, res.distribution.cdf(z), atol=1e-12)
    z, alone = lines["Direct sample alone"]
    np.testing.assert_allclose(alone, stats.ecdf(res.samples.paired_z).cdf.evaluate(z), atol=1e-12)
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert np.isin(res.cdf_band(0.2)["upper"].iloc[5:-5], heights).all()
    assert ax.collections[0].get_label() == "80% band"


def test_plot_fit_draws_the_expected_count_of_each_bar():
    results = fitted("counts")
    ax, lines = drawn(results.plot_fit)
    x, expected = lines["Fitted"]
    eta = results.distribution
    np.testing.assert_allclose(
        expected, 200 * stats.poisson.pmf(x[:, None], eta.support) @ eta.weights
    )
    assert [bar.get_height() for bar in ax.patches] == [np.sum(results.samples.x == k) for k in x]


def test_plot_fit_averages_over_per_row_arguments():
    rng = np.random.default_rng(0)
    scale = rng.choice([0.2, 1.5], 300)
    kernel = kernels.Normal(scale=scale)
    results = UpgradedMixture(scale * rng.normal(size=300), [0.0, 0.1], kernel).fit(method="newton")
    x, expected = drawn(results.plot_fit)[1]["Fitted"]
    eta, half = results.distribution, (x[1] - x[0]) / 2
    law = stats.norm(eta.support, scale[:, None, None])
    shares = law.cdf(x[:, None] + half) - law.cdf(x[:, None] - half)
    np.testing.assert_allclose(expected, shares.sum(axis=0) @ eta.weights)


def test_plot_gradient_draws_d_over_n(res):
    z, heights = drawn(res.plot_gradient)[1]["D(z) / N"]
    x, eta = res.samples.x, res.distribution
    density = stats.norm.pdf(x[:, None], eta.support, 0.5) @ eta.weights
    np.testing.assert_allclose(heights, stats.norm.pdf(x, z[:, None], 0.5) @ (1 / density) / 240)


def test_plot_kernel_draws_the_kernels_quantiles():
    ax, lines = drawn(fitted("uniform").plot_kernel)
    z, median = lines["Kernel: median"]
    np.testing.assert_allclose(median, z / 2)
    assert lines["Pairs"].shape == (2, 40)
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(0.975 * z.max())


def test_a_large_sample_draws_few_points():
    results = fitted("normal", 20_000, 20_000)
    for plot in PLOTS:
        assert max(line.shape[1] for line in drawn(getattr(results, plot))[1].values()) < 2100


@pytest.mark.parametrize("plot", PLOTS)
def test_one_value_is_enough(plot):
    model = UpgradedMixture([1.0], None, kernels.Normal(scale=1), pairs=([1.0], [1.0]))
    assert drawn(getattr(model.fit(method="newton"), plot))[1]


def test_groups_share_a_cdf_and_get_a_panel_each_otherwise():
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    table = pd.DataFrame({"x": z + rng.normal(0, 0.3, 300), "z": z, "g": ["a", "b", "c"] * 100})
    table.loc[90:, "z"] = np.nan
    results = UpgradedMixture.from_formula("x ~ z", table, kernels.Normal(), by="g").fit()
    titles = ["g = a", "g = b", "g = c"]
    assert list(drawn(results.plot_cdf)[1]) == titles
    assert list(drawn(results.pooled().plot_cdf)[1]) == ["Estimate"]
    for plot in PLOTS[1:]:
        assert [ax.get_title() for ax in getattr(results, plot)().axes] == titles
    with pytest.raises(ValueError, match="has 3 panel"):
        drawn(results.plot_fit)


def test_a_plot_that_makes_no_sense_says_why(res):
    censored = UpgradedMixture.from_intervals([1, 2, 3], [1, 2, np.inf]).fit(method="newton")
    assert list(drawn(censored.plot_cdf)[1]) == ["Estimate"]
    refusals = [
        (censored.plot_fit, "censoring bounds"),
        (censored.plot_kernel, "needs pairs"),
        (fitted("normal", m=0).plot_gradient, "needs indirect observations"),
        (fitted("normal", estimator="naive").plot_fit, "estimator='naive'"),
        (lambda: res.plot_cdf(alpha=2), "alpha"),
    ]
    for plot, reason in refusals:
        with pytest.raises(ValueError, match=reason):
            plot()
    assert not pyplot.get_fignums()


def test_what_only_fits_and_plots_need_is_imported_on_first_use():
    later = {"matplotlib", "cvxpy", "upgradedmix.solver", "upgradedmix.routes.columns"}
    code = f"import sys, upgradedmix; sys.exit(bool({later} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_plot_gradient_passes_over_a_row_that_no_z_in_view_can_produce():
    rng, kernel = np.random.default_rng(0), kernels.Additive(stats.gumbel_r(scale=0.4))
    z = rng.normal(size=220)
    res = UpgradedMixture(np.append(kernel.rvs(z[20:], rng), -2000), z[:20], kernel).fit()
    heights = drawn(res.plot_gradient)[1]["D(z) / N"][1]
    assert heights.max() == pytest.approx(1, abs=1e-4)
