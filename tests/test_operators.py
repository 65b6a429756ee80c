"""Each fast operator and rule against the plain matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from upgradedmix import kernels
from upgradedmix.kernels._quadrature import between, edges_around
from upgradedmix.operators import base
from upgradedmix.operators.base import Curvature, Information
from upgradedmix.operators.boxes import box_labels
from upgradedmix.operators.factor import frontal_inverse
from upgradedmix.operators.gauss import gauss_rules
from upgradedmix.operators.grams import KeptGrams
from upgradedmix.operators.laplace import LaplaceOperator
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.panels import Panels
from upgradedmix.operators.separable import Scattered, SeparableOperator
from upgradedmix.operators.stacked import StackedOperator, join
from upgradedmix.operators.tensor import Cells
from upgradedmix.operators.tiled import Tile, TiledOperator
from upgradedmix.operators.window import WindowOperator
from upgradedmix.routes.candidates import count_below
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.derivatives import expansion

ROWS = np.zeros(300)


def windows(rng, size, longest, heights=True, rows=300, sliding=False):
    first = rng.integers(size, size=rows)
    stop = np.minimum(first + rng.integers(1, longest + 1, size=rows), size)
    if sliding:
        first, stop = np.sort(first), np.sort(stop)
    levels = rng.uniform(0.5, 2, size) if heights else None
    columns = np.arange(size)[:, None]
    matrix = ((first <= columns) & (columns < stop)) * (levels[:, None] if heights else 1.0)
    return WindowOperator(first, stop, size, levels), matrix


def laplace(rng, size, span):
    points, x = np.sort(rng.uniform(0, span, size)), rng.uniform(-1, span + 1, 300)
    operator = LaplaceOperator(x, points, np.searchsorted(points, x))
    return operator, np.exp(-np.abs(x - points[:, None]))


def separable(rng, dim):
    x, points = 3 * rng.normal(size=(300, dim)), 3 * rng.normal(size=(200, dim))
    low, extent = np.vstack([x, points]).min(axis=0), np.ptp(np.vstack([x, points]), axis=0)
    sides = (Scattered(side - low, np.ones(len(side), bool), extent) for side in (x, points))
    matrix = np.exp(-np.square(x - points[:, None]).sum(axis=2) / 2)
    return SeparableOperator(*sides, np.ones(300), np.zeros(300)), matrix


def dense(matrix):
    return MatrixOperator([Tile(*map(np.arange, matrix.shape), matrix)], len(matrix), ROWS)


def held(rng, kind, size=60):
    matrix, tiles, names = np.zeros((size, 300)), [], rng.permutation(size)
    for run, rows in enumerate(np.array_split(rng.permutation(300), 20)):
        lines = (
            names[run * size // 21 :][: size // 8] if "band" in kind else rng.permutation(size)[:40]
        )
        tiles.append(Tile(lines, rows, rng.random((len(lines), len(rows)))))
        matrix[np.ix_(lines, rows)] = tiles[-1].block
    first, rest = map(dense, np.split(matrix, [50]))
    operators = {
        "dense": first.above(rest),
        "tiles": MatrixOperator(tiles, size, ROWS),
        "tiles in a band": MatrixOperator(tiles, size, ROWS),
        "recomputed": TiledOperator(lambda: tiles, size, ROWS),
        "stacked": StackedOperator(first, 50, rest),
    }
    return operators[kind], matrix


CASES = {
    "one-sided windows": lambda rng: windows(rng, 80, 10**9),
    "short windows": lambda rng: windows(rng, 200, 5),
    "long windows": lambda rng: windows(rng, 80, 60),
    "sliding windows": lambda rng: windows(rng, 900, 600, sliding=True),
    "long windows on a long support": lambda rng: windows(rng, 6000, 3000, heights=False),
    "laplace": lambda rng: laplace(rng, 80, 20),
    "laplace over a vast range": lambda rng: laplace(rng, 900, 2000),
    "laplace on a long support": lambda rng: laplace(rng, 12_000, 20),
    "separable": lambda rng: separable(rng, 2),
    "separable in space": lambda rng: separable(rng, 3),
    "tiles on a long support": lambda rng: held(rng, "tiles", 1500),
    "tiles in a band": lambda rng: held(rng, "tiles in a band", 600),
    **{
        kind: lambda rng, kind=kind: held(rng, kind)
        for kind in ("dense", "tiles", "recomputed", "stacked")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_products_and_solves_match_the_matrix(name):
    rng = np.random.default_rng(0)
    operator, matrix = CASES[name](rng)
    weights, values = rng.random((2, len(matrix))), rng.random((2, 300))
    np.testing.assert_allclose(operator.dot(weights), weights @ matrix, rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(operator.rdot(values), values @ matrix.T, rtol=1e-9, atol=1e-12)

    rows, columns = values[0] + 0.1, (weights[0] + 0.5) * len(matrix) / 10
    bound = columns + matrix @ (rows * matrix.sum(axis=0))
    information = Information(operator, Curvature(rows, columns, bound))
    # Woodbury's identity keeps the plain inverse small when the support is long.
    scaled = matrix / columns[:, None]
    inner = np.linalg.solve(np.diag(1 / rows) + matrix.T @ scaled, (weights @ scaled).T)
    expected = weights / columns - (scaled @ inner).T
    rtol = 1e-3 if "separable" in name else 1e-7  # its curvature is in single precision
    np.testing.assert_allclose(
        information.solve(weights, 1e-11), expected, atol=rtol * expected.max()
    )
    np.testing.assert_allclose(information.inverse_form(weights), weights @ expected.T, rtol=1e-4)


@pytest.mark.parametrize("heights", [False, True])
@pytest.mark.parametrize("stack", [(), (3,)])
def test_many_sorted_windows_multiply_a_stack_as_the_gram_matrix_does(heights, stack):
    rng = np.random.default_rng(0)
    operator, matrix = windows(rng, 30, 20, heights, sliding=True)
    rows, vectors = rng.random(300), rng.normal(size=(*stack, 30))
    operator.dot = None  # the product must not fall back on the two plain passes
    expected = vectors @ (matrix * rows) @ matrix.T
    np.testing.assert_allclose(operator.gram_map(rows)(vectors), expected, atol=1e-10)


@pytest.mark.parametrize("entries", [10**6, 150, 1])
def test_rough_solves_give_an_accurate_form_in_any_number_of_stacks(entries, monkeypatch):
    monkeypatch.setattr(base, "_STACK_ENTRIES", entries)
    rng = np.random.default_rng(0)
    operator, matrix = held(rng, "recomputed")
    rows, columns, vectors = rng.random(300), rng.uniform(20, 60, 60), rng.normal(size=(7, 60))
    # Two vectors nearly alike, in different stacks, as are those of a distribution function.
    vectors[-1] = vectors[0] + 0.1 * vectors[-1]
    expected = vectors @ np.linalg.solve((matrix * rows) @ matrix.T + np.diag(columns), vectors.T)
    form = Information(operator, Curvature(rows, columns, columns)).inverse_form(vectors)
    np.testing.assert_allclose(form, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("exposure", [0.01, 3.0])
def test_a_poisson_rule_skips_only_the_counts_that_no_point_produces(exposure):
    means = np.array([0, 0.3, 40, 9999, 1e6, 1e9])
    nodes, lengths = kernels.Poisson(exposure).x_rule(means / exposure)
    assert len(nodes) < 1e6 and np.all(np.diff(nodes) >= 1) and np.all(lengths == 1)
    gaps = np.flatnonzero(np.diff(nodes) > 1)
    firsts, lasts = nodes[np.append(0, gaps + 1), None], nodes[np.append(gaps, -1), None]
    covered = stats.poisson.cdf(lasts, means) - stats.poisson.cdf(firsts - 1, means)
    np.testing.assert_allclose(covered.sum(axis=0), 1, rtol=1e-12)


@pytest.mark.parametrize("df", [1, 3])
def test_edges_around_far_points_integrate_each_ones_heavy_tails(df):
    points = np.array([-1e7, -300, 0, 0.2, 13, 40, 1e4])
    edges = edges_around(points, 0.5, (-6, 6), 1e12)
    nodes, lengths = between(edges)
    np.testing.assert_allclose(stats.t.pdf(nodes - points[:, None], df) @ lengths, 1, rtol=1e-6)
    # Only the outermost points have tails beyond the range of the others.
    assert np.sum(edges > 1e5) == np.sum(edges_around(points[-1:], 0.5, (-6, 6), 1e12) > 1e5)


@pytest.mark.parametrize("name", ["short windows", "laplace"])
def test_dropping_columns_keeps_the_others(name):
    rng = np.random.default_rng(1)
    operator, matrix = CASES[name](rng)
    kept = rng.random(len(matrix)) < 0.6
    np.testing.assert_allclose(
        operator.keeping(kept).dot(np.eye(kept.sum())), matrix[kept], atol=1e-13
    )


@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([1, 5, 60, 70_000]),
    heaping=st.sampled_from([0, 1e-9, 1e-4]),
    width=st.sampled_from([0.25, 0.002]),
)
def test_gauss_rules_keep_eight_moments_with_positive_weights(seed, size, heaping, width):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=size)
    points = np.unique(np.round(points, 1) + heaping * rng.random(size) if heaping else points)
    weights = rng.lognormal(sigma=2, size=len(points))
    rule = Panels.of_width(points, width).rule(weights)
    assert rule.weights.min() > 0
    assert np.all(np.diff(rule.nodes) >= 0)
    for power in range(8):
        scale = weights @ np.abs(points) ** power
        assert abs(rule.weights @ rule.nodes**power - weights @ points**power) < 1e-11 * scale


@pytest.mark.parametrize("size", [5, 8, 200])
def test_many_gauss_rules_keep_the_moments_of_each_measure(size):
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(-1, 1, (2000, size)), rng.lognormal(0, 2, (2000, size))
    weights /= weights.sum(axis=1, keepdims=True)
    moments = np.array([np.vecdot(weights, points**power) for power in range(8)])
    nodes, masses = gauss_rules(moments)
    found = [np.vecdot(masses, nodes**power) for power in range(8)]
    np.testing.assert_allclose(found, moments, rtol=0, atol=1e-11)


def test_panels_interpolate_a_smooth_function_and_project_a_rough_one():
    points = np.sort(np.random.default_rng(0).normal(size=50_000))
    panels, weights = Panels.of_width(points, 0.25), np.exp(-points)
    np.testing.assert_allclose(panels.interpolate(np.sin), np.sin(points), atol=1e-12)
    rule = panels.rule(weights)
    masses, (step,), remainder = panels.project(rule, weights, lambda z: 1.0 * (z < 0.1)[None])
    below = points < 0.1
    assert (masses * step) @ rule.nodes**3 == pytest.approx(weights[below] @ points[below] ** 3)
    assert masses @ step**2 + remainder[0, 0] == pytest.approx(weights[below].sum())


def test_product_rules_integrate_and_interpolate_a_smooth_function():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(2, 30_000)), rng.random(30_000)
    cells = Cells(points, np.floor(points), (10, 13))
    nodes = np.concatenate([cells.nodes, points[:, cells.kept]], axis=1)
    assert nodes.shape[1] < 6000

    def wave(at):
        return np.cos(at[0] * at[1] / 2)

    assert cells.rule(weights) @ wave(nodes) == pytest.approx(weights @ wave(points), rel=1e-11)
    np.testing.assert_allclose(cells.interpolate(wave(nodes)[None])[0], wave(points), atol=1e-9)


@pytest.mark.parametrize(("points", "values"), [(0, 9), (5, 900), (900, 5), (30_000, 20_000)])
@pytest.mark.parametrize("or_equal", [False, True])
def test_counting_sorted_points_is_bisection(points, values, or_equal):
    rng = np.random.default_rng(0)
    points, values = (
        np.sort(rng.integers(500, size=size)).astype(float) for size in (points, values)
    )
    expected = np.searchsorted(points, values, "right" if or_equal else "left")
    np.testing.assert_array_equal(count_below(points, values, or_equal=or_equal), expected)


@pytest.mark.parametrize("dim", [2, 3])
def test_a_normal_likelihoods_moments_are_its_derivatives(dim):
    rng = np.random.default_rng(0)
    root, slope = np.eye(dim) + 0.3 * rng.normal(size=(2, dim, dim))
    kernel = kernels.MultivariateNormal(root @ root.T, intercept=np.ones(dim), slope=slope)
    x, points, dual = rng.normal(size=(50, dim)), rng.normal(size=(4, dim)), rng.random(50)
    columns, widths = Columns(kernel, x, np.zeros(50)), rng.uniform(0.5, 1, (4, dim))
    lines = columns.matrix(points)
    extended, local = expansion(columns, points, widths, (-np.inf, np.inf)).with_slopes(lines, dual)
    slopes = extended(widths[:, None] * np.eye(dim)).rdot(dual).reshape(-1, 4)[1:]

    def gradient(z):
        return stats.multivariate_normal(1 + slope @ z, root @ root.T).pdf(x) @ dual

    for k, (point, width) in enumerate(zip(points, widths, strict=True)):
        expected = approx_fprime(point, gradient, centered=True) * width
        np.testing.assert_allclose(slopes[:, k], expected, atol=1e-8)
        np.testing.assert_allclose(local.slope[k], expected, atol=1e-8)
        expected = approx_hess3(point, gradient) * np.outer(width, width)
        np.testing.assert_allclose(local.hessian[k], expected, atol=1e-5)


@given(st.integers(1, 300), st.floats(1e-3, 10))
def test_panels_begin_wherever_the_position_passes_a_multiple(size, width):
    points = np.sort(np.random.default_rng(size).lognormal(size=size))
    expected = np.unique(np.floor(np.log(points) * (1 / width)), return_index=True)[1]
    np.testing.assert_array_equal(Panels.of_width(points, width, np.log).starts, expected)


@pytest.mark.parametrize("far", [9.0, 1e18, -1e18])
def test_one_far_point_does_not_merge_the_boxes_of_the_others(far):
    coordinates = np.random.default_rng(0).integers(4, size=(3, 500)).astype(float)
    coordinates[1, 0] = far
    expected = np.unique(coordinates, axis=1, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(
        np.unique(box_labels(coordinates), return_inverse=True)[1], expected
    )


def test_very_many_dense_lines_are_solved_through_their_large_entries(monkeypatch):
    monkeypatch.setattr("upgradedmix.operators.matrix._MANY_LINES", 100)
    monkeypatch.setattr("upgradedmix.operators.matrix._RUN", 20)
    rng = np.random.default_rng(0)
    matrix = stats.t.pdf(np.arange(300.0) - rng.uniform(0, 300, (150, 1)), 3)
    rows, diagonal, rhs = rng.random(300), np.full(150, 1e-3), rng.normal(size=150)
    operator, curvature = dense(matrix), Curvature(rows, diagonal, diagonal)
    assert not operator.approximate_inverse(curvature)[1]
    expected = np.linalg.solve(matrix * rows @ matrix.T + np.diag(diagonal), rhs)
    np.testing.assert_allclose(Information(operator, curvature).solve(rhs, 1e-12), expected, 1e-7)


def test_a_kept_gram_matrix_follows_the_rows_that_drift():
    rng, kept = np.random.default_rng(0), KeptGrams()
    block, rows = rng.random((60, 900)), rng.lognormal(size=900)
    kept.tolerance, first = 0.03, None
    for _ in range(5):
        rows = rows * rng.lognormal(0, 0.002, 900) * np.where(rng.random(900) < 0.05, 7, 1)
        gram = kept.of(0, block, rows)
        first = gram if first is None else first
        ratios = linalg.eigvalsh(gram, block * rows @ block.T)
        assert gram is first and np.abs(ratios - 1).max() < 0.03


def test_a_last_block_without_lines_is_factored_in_silence(capfd):
    root = np.random.default_rng(0).normal(size=(70, 90))
    blocks = [(np.arange(70), root @ root.T), (np.arange(0), np.empty((0, 0)))]
    solved = frontal_inverse(blocks, np.ones(70))(np.ones(70))
    np.testing.assert_allclose(solved @ (root @ root.T + np.eye(70)), 1)
    assert not any(capfd.readouterr())


@pytest.mark.parametrize("atoms", [0, 7])
def test_many_lines_on_few_rows_are_inverted_among_the_rows(atoms):
    rng, size = np.random.default_rng(0), 2000
    matrix, rows = rng.random((size + atoms, 30)), rng.uniform(1, 100, 30)
    direct, free = (
        MatrixOperator([Tile(np.arange(len(part)), np.arange(30), part)], len(part), np.zeros(30))
        for part in np.split(matrix, [size])
    )
    columns = np.append(rng.uniform(1, 2, size), np.zeros(atoms))
    operator = join(direct, size, free, 100.0)
    inverse, _ = operator.approximate_inverse(Curvature(rows, columns, columns))
    expected = rng.normal(size=(2, size + atoms))
    products = expected @ matrix * rows @ matrix.T + expected * columns
    np.testing.assert_allclose(inverse(products), expected, atol=1e-6)
