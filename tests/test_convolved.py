"""The fast operators for kernels in x - z, against the plain matrix from SciPy's densities."""

import numpy as np
import pytest
from kernel_audit import assert_certified
from kernel_cases import CASES, SPACES, noise
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.base import Curvature, Information
from upgradedmix.operators.convolved import ConvolvedOperator
from upgradedmix.routes.columns import Use
from upgradedmix.routes.convolved import ConvolvedColumns
from upgradedmix.routes.matrix import MatrixRoute
from upgradedmix.routes.quickest import columns_of
from upgradedmix.routes.samples import Direct, Rows, ones

LINE = (-np.inf, np.inf)


def rounded_normal(error):
    distance = np.abs(error) / 0.01
    return stats.norm.sf(distance - 1.5) - stats.norm.sf(distance + 1.5)


SCALES = np.random.default_rng(2).permutation(np.geomspace(0.004, 0.04, 700))
NOISES = {
    "normal by row": (kernels.Normal(SCALES), stats.norm(scale=SCALES).pdf),
    "logistic by row": (kernels.Logistic(SCALES), stats.logistic(scale=SCALES).pdf),
    "t by row": (kernels.StudentT(SCALES, 3), stats.t(3, scale=SCALES).pdf),
    "normal": (kernels.Normal(0.01), stats.norm(scale=0.01).pdf),
    "logistic": (kernels.Logistic(0.01), stats.logistic(scale=0.01).pdf),
    "t": (kernels.StudentT(0.01, 3), stats.t(3, scale=0.01).pdf),
    "gumbel": (kernels.Additive(stats.gumbel_r(0.3, 0.01)), stats.gumbel_r(0.3, 0.01).pdf),
    "cauchy": (kernels.Additive(stats.cauchy(scale=0.01)), stats.cauchy(scale=0.01).pdf),
    "rounded": (kernels.Rounded(kernels.Normal(0.01), 0.03), rounded_normal),
}


def convolved(name, size=120):
    """Return the columns, some points near the rows, and the plain matrix at any points."""
    (kernel, density), rng = NOISES[name], np.random.default_rng(0)
    x = rng.standard_cauchy(700)
    homes = kernel.locate(x)
    peaks = density(x - homes)

    def plain(points):
        with np.errstate(over="ignore"):
            return density(x - points[:, None]) / peaks

    busy = np.linspace(-3, 3, 10**5)
    columns = columns_of(kernel, x, np.log(peaks), homes, Use(busy=busy, once=True))
    return columns, homes[:size] + 0.01 * rng.normal(size=size), plain


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.slow
def test_every_entry_keeps_its_digits(name):
    columns, points, plain = convolved(name)
    points = np.append(points, [-1e9, 4e4])
    matrix, expected = columns.matrix(points), plain(points)
    assert isinstance(matrix, ConvolvedOperator)
    np.testing.assert_allclose(matrix.dot(np.eye(122)), expected, 1e-9, 1e-15)
    np.testing.assert_allclose(matrix.rdot(np.ones(700)), expected.sum(axis=1), 1e-10, 1e-14)
    np.testing.assert_allclose(matrix.rough().dot(np.eye(122)), expected, 3e-4, 3e-7)


@pytest.mark.parametrize("ratio", [1.01, 30, 1e5])
def test_normal_rows_keep_their_digits_at_any_scales_and_out_of_bounds(ratio):
    rng = np.random.default_rng(0)
    scales = 0.01 * ratio ** rng.choice([0, 0.1, 0.5, 1], 600, p=[0.5, 0.4, 0.09, 0.01])
    x = 1e4 + np.abs(rng.standard_cauchy(600)) - 9 * scales * (np.arange(600) % 5 == 0)
    homes = np.maximum(x, 1e4)
    points, peaks = np.append(1e4, homes[:99] + 0.02 * rng.random(99)), stats.norm(homes, scales)
    columns = columns_of(kernels.Normal(scales), x, peaks.logpdf(x), homes, Use(once=True))
    assert isinstance(columns, ConvolvedColumns)
    expected = np.exp(stats.norm.logpdf(x, points[:, None], scales) - peaks.logpdf(x))
    np.testing.assert_allclose(columns.matrix(points).dot(np.eye(100)), expected, 1e-9, 1e-15)


@pytest.mark.parametrize("df", [0.5, 3, 19])
def test_heavy_tails_keep_their_digits_in_rows_far_from_every_point(df):
    rng = np.random.default_rng(0)
    x, points = np.round(rng.standard_cauchy(1500), 2), np.sort(rng.uniform(-3, 3, 100))
    logs = stats.t.logpdf(x, df, 1 - 2 * points[:, None], 0.01)
    matrix = kernels.StudentT(0.01, df, intercept=1, slope=-2).operator(x, points)
    assert isinstance(matrix, ConvolvedOperator)
    expected = np.exp(logs - logs.max(axis=0))
    np.testing.assert_allclose(matrix.dot(np.eye(100)), expected, 1e-9, 1e-19)
    np.testing.assert_allclose(matrix.rdot(np.ones(1500)), expected.sum(axis=1), 1e-10, 1e-16)


@pytest.mark.parametrize("name", NOISES)
def test_derivatives_are_the_differences_of_the_density(name):
    columns, points, plain = convolved(name)
    dual, step = np.random.default_rng(1).random(700), 2.0**-18
    below, middle, above = (plain(points + shift) @ dual for shift in (-step, 0, step))
    matrix = columns.matrix(points)
    expected = [middle, (above - below) / (2 * step), (above - 2 * middle + below) / step**2]
    for found, plainly in zip(matrix.derivatives(dual), expected, strict=True):
        np.testing.assert_allclose(found, plainly, atol=1e-6 * np.abs(plainly).max())
    rises = matrix.with_slopes(np.full(120, 0.01)).rdot(dual)[120:]
    np.testing.assert_allclose(rises, 0.01 * expected[1], atol=1e-6)


@pytest.mark.parametrize("name", NOISES)
def test_the_band_nearly_inverts_the_curvature_and_the_solve_serves_a_newton_step(name):
    columns, points, plain = convolved(name)
    rng = np.random.default_rng(1)
    steps = rng.uniform(0.005, 0.02, 120)
    slopes = (plain(points + 2.0**-20) - plain(points - 2.0**-20)) * 2.0**19 * steps[:, None]
    lines, rows, diagonal = np.vstack([plain(points), slopes]), rng.random(700), np.full(240, 0.1)
    curvature, rhs = lines * rows @ lines.T + np.diag(diagonal), rng.normal(size=240)
    matrix = columns.matrix(points).with_slopes(steps)
    spectrum = np.linalg.eigvals(matrix.band(rows, diagonal).solve(curvature))
    assert np.abs(spectrum - 1).max() < 0.2
    solved = Information(matrix, Curvature(rows, diagonal, diagonal)).solve(rhs, 1e-8)
    expected = np.linalg.solve(curvature, rhs)
    assert np.linalg.norm(solved - expected) < 1e-3 * np.linalg.norm(expected)


def test_the_band_finds_the_lines_that_others_span():
    columns, _, _ = convolved("normal")
    lonely = columns.x.max()
    band = columns.matrix(np.array([lonely, 0, lonely + 0.01, 1])).band(np.ones(700), np.zeros(4))
    assert (band.novelty > 1e-7).tolist() == [True, True, False, True]


@pytest.mark.parametrize("width", [0.001, 30])
def test_noise_with_a_small_far_bump_is_not_taken_to_have_one_peak(width):
    parts = [stats.Normal(), stats.Normal(mu=500, sigma=width)]
    assert not kernels.Additive(stats.Mixture(parts, weights=[1 - 1e-5, 1e-5])).shifts


@pytest.mark.parametrize("n", [8, 2000])
@pytest.mark.parametrize("name", ["normal", "t", "normal by row"])
@pytest.mark.slow
def test_the_fit_is_certified_on_every_row(name, n):
    rng, case = np.random.default_rng(0), CASES[name](0.05, np.linspace(0, 1, 2000))
    truth = SPACES[case.space](rng, 2000 + n)
    x, z = case.law.draw(truth[n:], rng), truth[:n]
    route = MatrixRoute(Rows(case.kernel, x, ones(2000)), Direct(np.sort(z), ones(n)), LINE, None)
    assert isinstance(route.search.columns, ConvolvedColumns)
    assert_certified(case, x, z, UpgradedMixture(x, z, case.kernel).fit(method="newton"))


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_an_atom_is_not_split_away_from_a_sharp_row_among_blunt_ones():
    rng = np.random.default_rng(1)
    scales = np.where(rng.random(5000) < 0.1, 0.005, 0.5)
    x, z = rng.normal(rng.standard_cauchy(5000), scales), rng.standard_cauchy(100)
    res = UpgradedMixture(x, z, kernels.Normal(scales)).fit("z", method="newton")
    assert_certified(noise(kernels.Normal, stats.norm, scales), x, z, res)


def test_posterior_means_are_those_of_the_plain_matrix():
    rng = np.random.default_rng(0)
    z = 20 * rng.normal(size=1000)
    x = z[:900] + 0.1 * rng.standard_t(3, 900)
    res = UpgradedMixture(x, z[900:], kernels.StudentT(0.1, 3)).fit(method="newton")
    support, weights = res.distribution.support, res.distribution.weights
    posterior = stats.t.pdf(x[:, None], 3, support, 0.1) * weights
    np.testing.assert_allclose(
        res.predict(), posterior @ support / posterior.sum(axis=1), atol=1e-7
    )
