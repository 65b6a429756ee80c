"""The grids that stand in for the likelihood of a vector z, judged by the plain density."""

import pickle

import numpy as np
import pytest
from scipy import linalg, optimize, stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.costly import CostlyOperator
from upgradedmix.operators.octaves import OctaveOperator
from upgradedmix.operators.separable import SeparableOperator
from upgradedmix.operators.tiled import Tile, TiledOperator
from upgradedmix.routes import core
from upgradedmix.routes.climb import newton_climb
from upgradedmix.routes.columns import Use
from upgradedmix.routes.local import Local
from upgradedmix.routes.nearest import nearest_allowed
from upgradedmix.routes.quickest import columns_of

SHAPES = {
    "plain": lambda rng, size: rng.normal(size=size),
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
    "two far clusters": lambda rng, size: (
        rng.normal(size=size) + rng.choice([0, 1e3], (size[0], 1))
    ),
    "diagonal": lambda rng, size: rng.normal(size=size) + rng.uniform(0, 30, (size[0], 1)),
}


def normal_columns(dim, shape, monkeypatch, far=0):
    """Return columns that use a grid however few the points, the points, and the plain matrix."""
    monkeypatch.setattr(SeparableOperator, "cost", 0)
    monkeypatch.setitem(core._THICK, dim, 100)
    rng, cov = np.random.default_rng(0), (np.eye(dim) + 0.5) / 2
    kernel, points = kernels.MultivariateNormal(cov), SHAPES[shape](rng, (500, dim))
    x = kernel.rvs(SHAPES[shape](rng, (700, dim)), rng)
    noise = stats.multivariate_normal(cov=cov)
    log_scale = noise.logpdf(0 * x) - rng.random(700)
    x[:far] = points.max(axis=0) + rng.uniform(5, 40, (far, dim))
    log_scale[:far] = [noise.logpdf(row - points).max() for row in x[:far]]
    columns = columns_of(kernel, x, log_scale, x, Use(1200, points))
    return columns, points, lambda at: np.exp(noise.logpdf(x - at[:, None]) - log_scale)


def assert_multiplies_as(operator, matrix):
    rng = np.random.default_rng(1)
    weights, values = rng.random(len(matrix)), rng.random((2, matrix.shape[1]))
    for each, rtol, atol in (operator, 1e-9, 1e-13), (operator.rough(), 3e-3, 1e-4):
        np.testing.assert_allclose(each.dot(weights), weights @ matrix, rtol, atol)
        np.testing.assert_allclose(each.rdot(values), values @ matrix.T, rtol, atol)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_normal_products_match_the_matrix(dim, shape, monkeypatch):
    columns, points, matrix = normal_columns(dim, shape, monkeypatch)
    assert columns._grid is not None
    assert_multiplies_as(columns.operator(points), matrix(points))


def test_rows_far_from_every_vector_keep_their_digits(monkeypatch):
    columns, points, matrix = normal_columns(2, "plain", monkeypatch, far=5)
    assert_multiplies_as(columns.operator(points), matrix(points))
    assert columns.surface(np.ones(700)) is None


def test_a_grid_is_copied_without_its_factors(monkeypatch):
    columns, points, matrix = normal_columns(2, "Cauchy", monkeypatch)
    operator = columns.operator(points)
    before = len(pickle.dumps(operator))
    operator.rdot(np.ones(700))
    saved = pickle.dumps(operator)
    assert len(saved) < before + 20_000
    assert_multiplies_as(pickle.loads(saved), matrix(points))


@pytest.mark.parametrize("dim", [2, 3])
def test_the_rough_surface_has_the_slopes_and_curvature_of_the_plain_one(dim, monkeypatch):
    columns, points, matrix = normal_columns(dim, "diagonal", monkeypatch)
    points, widths, dual = points[:20], np.array([0.5, 1, 2][:dim]), np.linspace(1, 2, 700)
    local = columns.surface(dual)(points, np.tile(widths, (20, 1)))
    precision, terms = columns.kernel.normal_precision, matrix(points) * dual
    scores = (columns.x - points[:, None]) @ precision * widths
    hessian = np.einsum("pi,pia,pib->pab", terms, scores, scores)
    hessian -= terms.sum(axis=1)[:, None, None] * precision * np.outer(widths, widths)
    np.testing.assert_allclose(local.heights, terms.sum(axis=1), rtol=2e-3)
    slope = np.einsum("pi,pia->pa", terms, scores)
    np.testing.assert_allclose(local.slope, slope, atol=0.01 * np.abs(slope).max())
    np.testing.assert_allclose(local.hessian, hessian, atol=0.05 * np.abs(hessian).max())


@pytest.mark.parametrize(("widest", "offset"), [(1.5, 0), (300, 0), (4, 1e9)])
def test_products_over_means_and_sds_match_the_matrix(widest, offset):
    rng = np.random.default_rng(0)
    means, x = offset + rng.standard_cauchy(300), offset + rng.standard_cauchy(400)
    points = np.column_stack([means, 0.3 * widest ** rng.random(300)])
    log_scale = rng.random(400)
    matrix = stats.norm.pdf(x, *points.T[..., None]) / np.exp(log_scale)
    operator = CostlyOperator(
        OctaveOperator(x, points, log_scale),
        lambda: OctaveOperator(x, points, log_scale, rough=True),
    )
    assert_multiplies_as(operator, matrix)


def test_rows_far_from_every_mean_keep_their_digits():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.normal(size=1500), rng.uniform(0.5, 1, 1500)])
    x = np.append(rng.normal(size=400), [-30, 15, 40])
    logs = stats.norm.logpdf(x, *points.T[..., None])
    kernel = kernels.NormalLocationScale().within((np.array([-np.inf, 0.5]), np.full(2, np.inf)))
    columns = columns_of(kernel, x, logs.max(axis=0), points[:0], Use())
    operator = columns.operator(points)
    assert isinstance(operator, CostlyOperator)
    assert_multiplies_as(operator, np.exp(logs - logs.max(axis=0)))


def test_a_costly_product_is_repeated_only_for_another_direction():
    rng, products = np.random.default_rng(0), []
    tile, weights = Tile(np.arange(5), np.arange(7), rng.random((5, 7))), rng.random(5)
    exact = TiledOperator(lambda: products.append(1) or [tile], 5, np.zeros(7))
    operator = CostlyOperator(exact, exact.rough)
    nudged = weights * [1, 1, 1 + 1e-12, 1, 1]
    for vector, count in (
        (weights, 1),
        (weights, 1),
        (weights / 3, 1),
        (nudged, 2),
        (0 * weights, 2),
    ):
        fitted = operator.dot(vector)
        np.testing.assert_allclose(fitted, vector @ tile.block, rtol=1e-14)
        assert len(products) == count
        fitted[:] = np.nan
    np.testing.assert_allclose(operator.dot(weights), weights @ tile.block, rtol=1e-14)


def correlated(dim, correlation):
    return kernels.MultivariateNormal((correlation + (1 - correlation) * np.eye(dim)) / 4)


@pytest.mark.parametrize("dim", [2, 3])
def test_the_nearest_allowed_point_is_that_of_bounded_least_squares(dim):
    rng, precision = np.random.default_rng(0), correlated(dim, 0.99).normal_precision
    bounds = np.array([0, -np.inf, -1][:dim]), np.array([1, 0.5, np.inf][:dim])
    points, root = 2 * rng.normal(size=(40, dim)), np.linalg.cholesky(precision).T
    expected = [optimize.lsq_linear(root, root @ each, bounds, "bvls").x for each in points]
    np.testing.assert_allclose(nearest_allowed(points, bounds, precision), expected, atol=1e-9)


def test_strongly_correlated_noise_is_fitted_within_a_box():
    rng, kernel = np.random.default_rng(1), correlated(2, 0.999)
    x, z = kernel.rvs(rng.random((60, 2)), rng), rng.random((10, 2))
    res = UpgradedMixture(x, z, kernel, support=[(0, 1), (0, 1)]).fit()
    noise, eta = stats.multivariate_normal(cov=kernel.cov), res.distribution
    density = np.asarray(eta.weights) @ noise.pdf(x - np.asarray(eta.support)[:, None])
    mesh = np.indices((120, 120)).reshape(2, -1).T / 119
    assert res.converged
    assert (noise.pdf(x - mesh[:, None]) @ (1 / density)).max() / 70 - 1 < 1e-8


def test_correlated_noise_gives_the_fit_of_whitened_data():
    rng, kernel = np.random.default_rng(2), correlated(2, 0.999)
    x, z = kernel.rvs(rng.normal(size=(450, 2)), rng), rng.normal(size=(50, 2))
    whiten = np.linalg.inv(linalg.sqrtm(kernel.cov))
    res = UpgradedMixture(x, z, kernel).fit()
    plain = UpgradedMixture(x @ whiten, z @ whiten, kernels.MultivariateNormal(np.eye(2))).fit()
    assert res.llf == pytest.approx(plain.llf + 450 * np.linalg.slogdet(whiten)[1], abs=1e-5)
    np.testing.assert_allclose(res.params[:2] @ whiten, plain.params[:2], atol=1e-5)


@pytest.mark.parametrize("precision", [None, correlated(3, 0.99).normal_precision])
def test_a_climb_within_a_box_ends_at_the_top_of_a_slanted_ridge(precision):
    rng, bounds = np.random.default_rng(0), (np.zeros(3), np.ones(3))
    width = 1.0 if precision is None else precision[0, 0] ** -0.5
    root, centre = rng.normal(size=(3, 3)) * [[3], [1], [0.3]], np.array([0.5, 1.3, 0.4])

    def expand(points, _):
        residuals = (points - centre) @ root.T
        hessian = np.tile(-(width**2) * root.T @ root, (len(points), 1, 1))
        heights = -np.vecdot(residuals, residuals) / 2
        return Local(heights, -width * residuals @ root, hessian, precision)

    top = optimize.lsq_linear(root, root @ centre, bounds, "bvls")
    starts = np.clip(top.x + 0.1 * rng.normal(size=(30, 3)), *bounds)
    _, heights = newton_climb(expand, starts, np.full((30, 3), width), bounds, -top.cost, 200)
    np.testing.assert_allclose(heights, -top.cost, rtol=1e-6)
