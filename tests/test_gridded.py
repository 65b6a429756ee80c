"""Lines interpolated from an even grid, and product rules, against each case's plain density."""

import numpy as np
import pytest
from kernel_audit import assert_certified
from kernel_cases import CASES, SPACES
from reference import likelihood_matrix
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.interpolated import InterpolatedOperator
from upgradedmix.routes.columns import Use
from upgradedmix.routes.gridded import GriddedColumns
from upgradedmix.routes.reduction import STEP, reduce_rows
from upgradedmix.routes.samples import Rows, ones

NOISES = {
    **dict.fromkeys(["normal by row", "logistic by row"], 0.1),
    **dict.fromkeys(["poisson", "poisson by row", "binomial", "binomial by row"], 0.01),
    **dict.fromkeys(["gamma", "gamma by row"], 0.05),
}


def sampled(name, m, n, noise):
    rng = np.random.default_rng(0)
    case = CASES[name](noise, rng.random(m))
    truth = SPACES[case.space](rng, m + n)
    return case, case.law.draw(truth[:m], rng), np.sort(truth[m:])


@pytest.mark.parametrize("name", NOISES)
def test_interpolated_entries_keep_their_digits_even_in_rows_out_of_bounds(name):
    case, x, busy = sampled(name, 1000, 600, NOISES[name])
    homes = np.clip(case.kernel.locate(x), *busy[[30, -30]])
    log_scale = case.kernel.logpdf(x, homes)
    columns = GriddedColumns(case.kernel, x, log_scale, homes, Use(busy=busy[30:-29]))
    points = np.linspace(*busy[[30, -30]], 150)
    operator = columns.operator(points)
    assert isinstance(operator, InterpolatedOperator)
    expected = np.exp(likelihood_matrix(case.law.logpdf, x, points) - log_scale)
    np.testing.assert_allclose(operator.dot(np.eye(150)), expected, 3e-9, 1e-14)
    np.testing.assert_allclose(operator.rdot(np.ones(1000)), expected.sum(axis=1), 1e-10)
    np.testing.assert_allclose(operator.rough().dot(np.eye(150)), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("name", ["normal by row", "poisson by row", "gamma"])
@pytest.mark.slow
def test_the_fit_on_a_grid_is_certified_on_every_row(name):
    case, x, z = sampled(name, 2500, 700, NOISES[name] / 3)
    res = UpgradedMixture(x, z, case.kernel).fit(method="newton")
    assert_certified(case, x, z, res)


def test_the_rule_of_small_counts_keeps_them_whole():
    case, x, _ = sampled("poisson by row", 60_000, 0, 0.5)
    rule = reduce_rows(Rows(case.kernel, x, ones(len(x))), STEP)
    assert len(rule) < 10_000 and np.all(rule.x[rule.x < 9] % 1 == 0)
    points = np.array([0.2, 1.5, 4.0])
    expected = np.exp(likelihood_matrix(case.law.logpdf, x, points)).sum(axis=1)
    found = np.exp(rule.kernel.logpdf(rule.x, points[:, None])) @ rule.counts
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_a_grid_under_a_few_crowded_points_is_checked_on_the_rows_beside_them(seed):
    rng = np.random.default_rng(seed)
    scales, x = rng.uniform(1.01, 1.6, 400), rng.uniform(0, 300, 400)
    points, kernel = np.sort(rng.uniform(10, 14, 60)), kernels.StudentT(scales, 0.5)
    peaks = stats.t.pdf(0, 0.5, scale=scales)
    columns = GriddedColumns(kernel, x, np.log(peaks), x, Use(busy=points))
    expected = stats.t.pdf(x, 0.5, points[:, None], scales) / peaks
    np.testing.assert_allclose(columns.operator(points).dot(np.eye(60)), expected, rtol=3e-9)
