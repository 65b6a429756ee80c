"""The short cuts of windows and Laplace noise, each against the plain way."""

import numpy as np
import pytest
from kernel_audit import assert_certified
from kernel_cases import CASES
from reference import gap_and_loglike, two_bumps
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.base import Curvature, Information
from upgradedmix.operators.interpolated import InterpolatedOperator
from upgradedmix.operators.laplace import LaplaceOperator
from upgradedmix.operators.merging import merged, merged_sliding, sorting
from upgradedmix.operators.runs import Coupling, uncoupled_starts
from upgradedmix.operators.window import WindowOperator
from upgradedmix.routes import candidates, pooled
from upgradedmix.routes.candidates import count_below
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import Direct, Rows, ones
from upgradedmix.solver.newton import ascend
from upgradedmix.solver.step import Iterate

KERNELS = {
    "Laplace": kernels.Laplace(0.3),
    "UniformScale": kernels.UniformScale(),
    "ShiftedUniform": kernels.ShiftedUniform(),
    "Window": kernels.Window(lambda x: x / 2, lambda x: x, lambda z: 1 / z),
    "Censored": kernels.Censored(),
}


def windows(rng, size, rows, longest):
    first = np.sort(rng.integers(size, size=rows))
    stop = np.minimum(first + rng.integers(longest + 1, size=rows), size)
    heights, columns = rng.uniform(0.5, 2, size), np.arange(size)[:, None]
    matrix = ((first <= columns) & (columns < stop)) * heights[:, None]
    return WindowOperator(first, stop, size, heights), matrix


def laplace(points, x):
    operator = LaplaceOperator(x, points, np.searchsorted(points, x))
    return operator, np.exp(-np.abs(x - points[:, None]))


@pytest.mark.parametrize(("size", "longest"), [(40, 40), (3000, 4), (3000, 3000)])
@pytest.mark.parametrize("ordered", [True, False])
def test_merged_windows_stand_for_their_rows(size, longest, ordered):
    rng = np.random.default_rng(0)
    first = rng.integers(size, size=5000)
    first = np.sort(first) if ordered else first
    stop = np.minimum(first + rng.integers(longest + 1, size=5000), size)
    firsts, stops, groups = merged(first, stop, size)
    np.testing.assert_array_equal([groups.spread(firsts), groups.spread(stops)], [first, stop])
    assert groups.totals(np.ones(5000)) @ stops == stop.sum()


@pytest.mark.parametrize("closed", [False, True])
def test_sliding_windows_merge_as_any_others_do(closed):
    rng = np.random.default_rng(0)
    low, points = np.sort(rng.integers(500, size=3000)), np.unique(rng.integers(-9, 560, size=60))
    high = low + np.sort(rng.integers(30, size=3000))
    first, stop, groups = merged_sliding(low, high, points, closed=closed)
    np.testing.assert_array_equal(groups.spread(first), np.searchsorted(points, low))
    np.testing.assert_array_equal(
        groups.spread(stop), np.searchsorted(points, high, "right" if closed else "left")
    )


def test_sorting_parts_values_that_differ_in_their_last_bits():
    rng, largest = np.random.default_rng(0), np.finfo(float).max
    close = np.outer([-1, 1e-320, 1], 1 + rng.integers(9000, size=999) * 2.0**-52)
    odd = np.repeat([-np.inf, -largest, -0.0, 0.0, largest, np.inf], 5)
    values = rng.permutation(np.concatenate([close.ravel(), odd, rng.normal(size=999)]))
    order = sorting(values)
    np.testing.assert_array_equal(np.sort(order), np.arange(len(values)))
    np.testing.assert_array_equal(values[order], np.sort(values))


@pytest.mark.parametrize("ends", [(-900, 900), (-900, 300), (0, 900), (0, 9)])
def test_laplace_products_cross_from_the_middle_to_the_tails(ends):
    rng = np.random.default_rng(0)
    points = np.sort(np.append(rng.uniform(*ends, 60), rng.normal(size=70)))
    x = np.sort(rng.choice(points, 40_000) + rng.laplace(size=40_000))
    operator, matrix = laplace(points, x)
    weights, values = rng.random((2, 130)), rng.random(40_000)
    np.testing.assert_allclose(operator.dot(weights), weights @ matrix, rtol=1e-11)
    np.testing.assert_allclose(operator.dot(weights[1]), weights[1] @ matrix, rtol=1e-11)
    np.testing.assert_allclose(operator.rdot(values), matrix @ values, rtol=1e-11)


@pytest.mark.parametrize("kind", ["windows", "laplace", "laplace over a vast range"])
def test_merged_rows_keep_the_gradient(kind):
    rng = np.random.default_rng(0)
    points, x = (
        np.sort(rng.normal(scale=400 if "vast" in kind else 1, size=size)) for size in (300, 4000)
    )
    tied = np.sort(np.append(x[300:], points))
    operator, matrix = windows(rng, 300, 4000, 100) if kind == "windows" else laplace(points, tied)
    columns, values = np.arange(3, 300, 11), rng.lognormal(size=4000)
    small, totals = operator.merging(columns)(values)
    np.testing.assert_allclose(small.rdot(totals), matrix[columns] @ values, rtol=1e-11)


def test_an_atom_with_no_mass_and_no_shortfall_goes_in_few_steps():
    kernel, x = kernels.Censored(), np.array([[0.0, 1], [0, 3], [2, 5], [4, 5]])
    route = kernel.route(Rows(kernel, x, ones(4)), Direct(np.empty(0), ones(0)), (0.0, 5.0), None)
    start = Iterate.at(route, Measure(np.empty(0), np.array([1.0, 3, 5]), np.full(3, 1 / 3)))
    assert ascend(route, start, 1e-10, steps=16).error <= 1e-10


def test_runs_are_as_long_as_their_coupling_allows():
    rng = np.random.default_rng(0)
    contrasts, variances = rng.lognormal(sigma=3, size=5000), rng.random(5001)
    contrasts[17] = 1e30
    starts = uncoupled_starts(contrasts, variances, Coupling(1e4), spare=10)
    for start, stop in zip(starts, [*starts[1:], 5001], strict=True):
        assert contrasts[start : stop - 1].sum() * variances[start:stop].sum() <= 1e4
    assert len(starts) < 1000
    assert len(uncoupled_starts(contrasts, variances, Coupling(np.inf), spare=200)) == 200


@pytest.mark.parametrize("apart", [0, 1e-15, 1e-9, 1e-6])
def test_laplace_solves_with_close_points_and_vanishing_atoms(apart):
    rng = np.random.default_rng(0)
    points = np.sort(rng.normal(scale=3, size=60))
    points[1::10] = points[::10] + apart
    operator, matrix = laplace(points, np.sort(rng.normal(scale=3, size=500)))
    rows, columns, rhs = rng.random(500), rng.uniform(1, 10, 60), rng.normal(size=60)
    columns[5::10], columns[1::20] = 1e12, 0.0
    information = (matrix * rows) @ matrix.T + np.diag(columns)
    curvature = Curvature(rows, columns, information.sum(axis=1))
    np.testing.assert_allclose(
        Information(operator, curvature).solve(rhs, 0), np.linalg.solve(information, rhs), rtol=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
def test_laplace_solves_for_the_twins_that_a_profile_leaves_beside_its_jumps(seed):
    rng = np.random.default_rng(seed)
    points = np.sort(rng.uniform(0, 30, 60))
    points[1::6] = points[::6] + 2e-14
    operator, matrix = laplace(points, np.sort(rng.uniform(0, 30, 500)))
    rows, columns, rhs = np.full(500, 1e7), rng.uniform(0.02, 0.1, 60), 1.0 * (points < 15)
    information = (matrix * rows) @ matrix.T + np.diag(columns)
    inverse, _ = operator.approximate_inverse(Curvature(rows, columns, information.sum(axis=1)))
    error = inverse(rhs) - (expected := np.linalg.solve(information, rhs))
    assert error @ information @ error < 1e-4 * (expected @ rhs)


def test_a_crowd_of_long_windows_is_solved_from_its_short_ones():
    rng = np.random.default_rng(0)
    first, last = np.sort(rng.integers(650, size=(70_000, 2))).T
    order = np.argsort(first)
    operator = WindowOperator(first[order], last[order] + 1, 650, None)
    rows, columns = 1 / (last + 1 - first)[order] ** 2, rng.random(650)
    table = np.zeros((650, 650))
    np.add.at(table, (first[order], last[order]), rows)
    upper = np.triu(table.cumsum(axis=0)[:, ::-1].cumsum(axis=1)[:, ::-1])
    matrix, rhs = upper + np.triu(upper, 1).T + np.diag(columns), rng.normal(size=650)
    solved = Information(operator, Curvature(rows, columns, matrix.sum(axis=1))).solve(rhs, 1e-10)
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, rhs), atol=1e-7)


@pytest.mark.parametrize(("barrier", "shape"), [(0, 500), (1e-6, 500), (1e-6, (2, 500))])
@pytest.mark.parametrize("slides", [False, True])
def test_wide_windows_are_solved_with_a_barrier_or_without(slides, barrier, shape):
    rng = np.random.default_rng(0)
    operator, matrix = windows(rng, 500, 3000, 200)
    if slides:
        first = np.arange(-130, 500).repeat(2)
        ends, at = np.clip([first, first + 130], 0, 500), np.arange(500)[:, None]
        operator, matrix = (
            WindowOperator(*ends, 500, None),
            1.0 * ((ends[0] <= at) & (at < ends[1])),
        )
    rows, columns, rhs = rng.random(matrix.shape[1]), rng.random(500), rng.normal(size=shape)
    operator.free = np.arange(0, 500, 3)
    columns[operator.free] = barrier
    information = (matrix * rows) @ matrix.T + np.diag(columns)
    solved = Information(operator, Curvature(rows, columns, information.sum(axis=1))).solve(
        rhs, 1e-11
    )
    np.testing.assert_allclose(solved, np.linalg.solve(information, rhs.T).T, atol=1e-7)


@pytest.mark.parametrize("or_equal", [False, True])
def test_counting_in_blocks_is_bisection(or_equal):
    points, values = np.sort(np.random.default_rng(0).integers(9000, size=(2, 80_000))) / 7
    expected = np.searchsorted(points, values, "right" if or_equal else "left")
    np.testing.assert_array_equal(count_below(points, values, or_equal=or_equal), expected)


@pytest.mark.parametrize("scale", [0.5, 1e-3])
def test_laplace_densities_come_back_from_reduced_rows(scale):
    rng = np.random.default_rng(0)
    x = np.sort(np.append(scale * rng.normal(size=20_000), [-4.0, 5.0]))
    z = np.sort([-4 + scale, 5.0, *(scale * rng.normal(size=8))])
    kernel = kernels.Laplace(scale)
    route = kernel.route(Rows(kernel, x, ones(len(x))), Direct(z, ones(10)), (-9.0, 9.0), None)
    # Some of the panels of an earlier support are kept.
    route.program(x[[700, 8000, 8002]])
    program, weights = route.program(x[[700, 9000]]), rng.random(12)
    assert len(program.row_counts) < 1000
    expected = weights @ np.exp(-np.abs(x - program.points[:, None]) / scale)
    np.testing.assert_allclose(route.densities(program, weights), expected, rtol=1e-11)
    gradient = np.exp(-np.abs(x - program.points[:, None]) / scale) @ (1 / expected)
    np.testing.assert_allclose(program.gradient(weights), gradient, rtol=1e-9)


@pytest.mark.parametrize("width", [0.02, np.inf])
def test_censored_intervals_that_slide_start_from_a_stage(width, monkeypatch):
    monkeypatch.setattr("upgradedmix.routes.windows._MANY_DIRECT", 0)
    monkeypatch.setattr(candidates, "_STAGE_ROWS", 100)
    monkeypatch.setattr(candidates, "_STAGE_POINTS", 50)
    monkeypatch.setattr("upgradedmix.routes.windows.slide_starts", lambda *_: np.zeros(1, int))
    rng = np.random.default_rng(0)
    left, z = rng.normal(size=1500), rng.normal(size=600)
    res = UpgradedMixture(np.c_[left, left + width], z, kernels.Censored()).fit(method="newton")
    support, weights = res.distribution.support, res.distribution.weights
    points = np.append(support, left + width)[:, None]
    covers = (left < points) & (points <= left + width)
    heights = covers @ (1 / (weights @ covers[: len(support)]))
    heights[: len(support)] += np.isin(support, z) / weights
    assert heights.max() < 2100 * (1 + 1e-8)


@pytest.mark.parametrize("n", [0, 20])
def test_widely_spread_laplace_rows_start_from_atoms_under_all_of_them(n):
    rng, kernel = np.random.default_rng(0), kernels.Laplace(0.02)
    x, z = kernel.rvs(two_bumps(rng, 1500), rng), two_bumps(rng, n)
    res = UpgradedMixture(x, z, kernel).fit(method="newton")
    fitted = res.distribution.support, res.distribution.weights
    gap, llf = gap_and_loglike(lambda x, z: stats.laplace.pdf(x, z, 0.02), x, z, *fitted, x)
    assert gap < 1e-8
    assert res.llf == pytest.approx(llf)


def narrow_fit(n, width):
    """Fit 1,500 narrow intervals, and check the gap from the dense matrix."""
    rng = np.random.default_rng(0)
    left, z = rng.normal(size=1500), rng.normal(size=n)
    right = np.where(rng.random(1500) < 0.1, np.inf, left + rng.exponential(width, 1500))
    res = UpgradedMixture(np.c_[left, right], z, kernels.Censored()).fit(method="newton")
    support, weights = res.distribution.support, res.distribution.weights
    points = np.append(support, right)[:, None]
    covers = (left < points) & (points <= right)
    heights = covers @ (1 / (weights @ covers[: len(support)]))
    heights[: len(support)] += np.isin(support, z) / weights
    assert heights.max() < (1500 + n) * (1 + 1e-8)
    return res


@pytest.mark.parametrize("width", [0.05, 0.002])
@pytest.mark.parametrize("n", [0, 30, 1500])
def test_narrow_intervals_start_on_nearly_the_atoms_that_they_end_on(n, width, monkeypatch):
    monkeypatch.setattr("upgradedmix.routes.windows._MANY_ROWS", 0)
    assert narrow_fit(n, width).mle_retvals["rounds"] <= 4


@pytest.mark.parametrize("steps", [1, 25])
@pytest.mark.parametrize("per_atom", [0, np.inf])
def test_narrow_intervals_converge_in_runs_and_if_plain_steps_fail(steps, per_atom, monkeypatch):
    monkeypatch.setattr("upgradedmix.routes.windows._MANY_ROWS", 0)
    monkeypatch.setattr("upgradedmix.solver.projected._MOST_STEPS", steps)
    monkeypatch.setattr("upgradedmix.solver.cycles._PER_ATOM", per_atom)
    narrow_fit(6000, 0.05)


@pytest.mark.parametrize(("m", "n"), [(40_000, 40_000), (3, 6000)])
@pytest.mark.parametrize("name", KERNELS)
def test_pooling_changes_neither_the_fit_nor_its_errors(name, m, n, monkeypatch):
    rng, kernel = np.random.default_rng(1), KERNELS[name]
    hidden, z = (np.exp(two_bumps(rng, size) / 2) for size in (m, n))
    model = UpgradedMixture(kernel.rvs(hidden, rng), z, kernel)
    monkeypatch.setattr(candidates, "_MANY_POINTS", 0)
    quick = model.fit(method="newton")
    errors = quick.bse
    monkeypatch.setattr(pooled, "_FEWEST_COLUMNS", np.inf)
    plain = model.fit(method="newton")
    assert quick.converged
    assert quick.llf == pytest.approx(plain.llf, abs=1e-6)
    np.testing.assert_allclose(quick.params, plain.params, rtol=1e-7)
    np.testing.assert_allclose(errors, plain.bse, rtol=1e-4)


def test_vanished_atoms_are_dropped_though_they_are_not_seen_to_fade():
    rng = np.random.default_rng(0)
    kernel = kernels.Laplace(rng.uniform(0.1, 0.4, 100))
    x, z = kernel.rvs(rng.normal(size=100), rng), np.sort(rng.normal(size=3))
    route = kernel.route(Rows(kernel, x, ones(100)), Direct(z, ones(3)), (-9.0, 9.0), None)
    start = Iterate.at(route, Measure(np.full(3, 0.01), x, np.full(100, 0.01)))
    held = ascend(route, start, 1e-8).measure
    # Next to the others' barrier these twins are too light, and so at first they grow.
    point = ascend(route, Iterate.at(route, held.adding(x, 1e-30)), 1e-10, steps=2)
    weights = np.append(point.measure.direct, point.measure.masses)
    matrix = np.exp(-np.abs(x - np.append(z, point.measure.atoms)[:, None]) / kernel.scale)
    np.testing.assert_allclose(matrix[3:] @ (1 / (weights @ matrix)), 103, rtol=1e-8)


@pytest.mark.parametrize(
    ("noise", "convex"),
    [
        (stats.triang(0.3), True),
        (stats.expon(scale=1e-3), True),
        (stats.laplace_asymmetric(2), True),
        (stats.trapezoid(0.2, 0.6), False),
        (stats.gamma(1.0001), False),
        (stats.gennorm(1.01), False),
        (stats.halfnorm(), False),
    ],
)
def test_noise_is_convex_only_if_it_can_peak_nowhere_but_at_its_kinks(noise, convex):
    assert kernels.Additive(noise).convex == convex


def test_a_windows_ends_are_inverted_to_the_last_bit():
    z = np.array([[-1e20, -3.0, -1e-200], [0.0, 0.1, 1e20]])
    kernel = kernels.Window(lambda x: x - 1, lambda x: x)
    low, high = kernel.x_range(z[:, 1:2])
    np.testing.assert_allclose([low, high], [z[:, 1:2], z[:, 1:2] + 1], rtol=1e-15)
    low, _ = kernels.Window(-np.inf, lambda x: x, lambda z: 1 / (1 + np.abs(z))).x_range(z)
    np.testing.assert_array_equal(low, np.nextafter(z, -np.inf))


@pytest.mark.parametrize("distinct", [3, 3000])
def test_laplace_rows_of_many_scales_keep_their_digits(distinct):
    rng = np.random.default_rng(0)
    scales = rng.choice(np.geomspace(0.05, 0.4, distinct), 3000)
    x, points = np.append(rng.standard_t(3, 2999), 4e7), np.sort(rng.standard_t(3, 500))
    operator = kernels.Laplace(scales).operator(x, points)
    assert isinstance(operator, InterpolatedOperator)
    matrix = np.exp(-np.abs(x - points[:, None]) / scales - np.log(2 * scales) - operator.log_scale)
    weights, values = rng.lognormal(size=500), rng.lognormal(size=3000)
    np.testing.assert_allclose(operator.dot(weights), weights @ matrix, rtol=1e-7)
    np.testing.assert_allclose(operator.dot(weights)[:-1], weights @ matrix[:, :-1], rtol=1e-11)
    np.testing.assert_allclose(operator.rough().rdot(values), matrix @ values, rtol=1e-2, atol=1e-3)


def test_a_fit_to_laplace_rows_of_many_scales_is_certified():
    rng = np.random.default_rng(0)
    case, z = CASES["laplace by row"](1.0, rng.random(1500)), two_bumps(rng, 2000)
    x = case.law.draw(z[:1500], rng)
    assert_certified(case, x, z[1500:], UpgradedMixture(x, z[1500:], case.kernel).fit())
