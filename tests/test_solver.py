"""The fit is the maximum, judged from the plain density on all rows."""

import cvxpy as cp
import numpy as np
import pytest
from reference import dense_program, gap_and_loglike, normal_data, normal_density
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.routes.pointwise import PointwiseRoute

KERNEL = kernels.Normal(scale=0.5)
FINE_GRID = np.linspace(-6, 8, 1401)


def checked_gap(res, x, z, density=None, grid=FINE_GRID):
    fitted = res.distribution
    gap, llf = gap_and_loglike(
        density or normal_density(), x, z, fitted.support, fitted.weights, grid
    )
    assert res.llf == pytest.approx(llf, rel=1e-11, abs=1e-9)
    assert fitted.weights.min() > 0
    assert fitted.weights.sum() == pytest.approx(1, abs=1e-12)
    return gap


@pytest.mark.parametrize(
    ("m", "n"),
    [
        (5, 3),
        (50, 1),
        (200, 200),
        (2000, 30),
        (3000, 3000),
        (20_000, 1000),
        (10**5, 10),
        (1000, 0),
        (30_000, 0),
    ],
)
def test_both_methods_reach_the_same_certified_fit(m, n):
    x, z = normal_data(m, n, seed=m + n)
    conic = UpgradedMixture(x, z, KERNEL).fit()
    newton = UpgradedMixture(x, z, KERNEL).fit(method="newton")
    assert conic.converged and newton.converged
    assert checked_gap(conic, x, z) <= 1e-8
    assert conic.mle_retvals["solver"] == "CLARABEL"
    assert conic.mle_retvals["status"].startswith("optimal")
    assert newton.llf == pytest.approx(conic.llf, abs=1e-6)
    np.testing.assert_allclose(newton.params, conic.params, atol=1e-5)


@pytest.mark.parametrize(("m", "n"), [(40, 25), (80, 0)])
def test_a_grid_fit_is_the_dense_cone_program(m, n):
    x, z = normal_data(m, n)
    grid = np.linspace(-4, 5, 60)
    support, weights, llf = dense_program(normal_density(), x, z, grid)
    res = UpgradedMixture(x, z, KERNEL).fit(grid=grid)
    assert set(res.distribution.support) <= set(support)
    assert llf - 1e-9 <= res.llf <= llf + 1e-4
    assert res.params["mean"] == pytest.approx(weights @ support, abs=1e-4)
    assert checked_gap(res, x, z, grid=grid) <= 1e-8
    assert UpgradedMixture(x, z, KERNEL).fit().llf >= res.llf


@pytest.mark.parametrize("stated", [0.02, 0.15, 0.8, 1.2, 3.0])
@pytest.mark.slow
def test_a_wrong_scale_is_still_certified_on_all_rows(stated):
    # Overstated noise puts spikes in the direct weights, which a fixed rule would not notice.
    x, z = normal_data(6000, 1500)
    res = UpgradedMixture(x, z, kernels.Normal(stated)).fit()
    assert checked_gap(res, x, z, normal_density(stated), np.linspace(-6, 8, 4001)) <= 1e-8


def test_heavy_tailed_data_take_the_sparse_path():
    rng = np.random.default_rng(3)
    x, z = rng.standard_cauchy(3000) + 0.1 * rng.normal(size=3000), rng.standard_cauchy(1000)
    res = UpgradedMixture(x, z, kernels.Normal(0.1)).fit()
    assert checked_gap(res, x, z, normal_density(0.1), np.concatenate([x, x + 0.03])) <= 1e-8


def test_support_bounds_the_atoms_and_the_certificate():
    x, z = normal_data(500, 40)
    z = z[np.abs(z) < 1.5]
    res = UpgradedMixture(x, z, KERNEL, support=(-1.5, 1.5)).fit()
    assert res.distribution.support[[0, -1]].tolist() == [-1.5, 1.5]
    assert checked_gap(res, x, z, grid=np.linspace(-1.5, 1.5, 1001)) <= 1e-8


@pytest.mark.parametrize("grid", [25, 20_000])
def test_a_count_spreads_the_grid_over_the_data(grid):
    x, z = normal_data(400, 10)
    res = UpgradedMixture(x, z, KERNEL).fit(grid=grid)
    points = np.linspace(min(x.min(), z.min()), max(x.max(), z.max()), grid)
    assert checked_gap(res, x, z, grid=points) <= 1e-8
    assert np.all(res.bse < 1)


@pytest.mark.parametrize(
    ("kernel", "density"),
    [
        (kernels.Logistic(0.3), lambda x, z: stats.logistic.pdf(x, z, 0.3)),
        (kernels.Custom(lambda x, z: stats.norm.logpdf(x, z, 0.5)), normal_density()),
        (
            kernels.Custom(lambda x, z: -np.abs(x - z) / 0.4 - np.log(0.8)),
            lambda x, z: stats.laplace.pdf(x, z, 0.4),
        ),
        (
            kernels.Custom(lambda x, z: np.where(np.abs(x - z) < 1, np.log(0.5), -np.inf)),
            lambda x, z: 0.5 * (np.abs(x - z) < 1),
        ),
    ],
    ids=["logistic", "smooth", "cornered", "discontinuous"],
)
@pytest.mark.parametrize("n", [0, 15, 300])
def test_other_kernels_are_certified(kernel, density, n):
    x, z = normal_data(300, n)
    res = UpgradedMixture(x, z, kernel).fit()
    grid = np.concatenate([FINE_GRID, x, x + 1 - 1e-9, x - 1 + 1e-9])
    assert checked_gap(res, x, z, density, grid) <= 1e-8


def test_another_cone_solver_gives_the_same_fit():
    x, z = normal_data(60, 20)
    model = UpgradedMixture(x, z, KERNEL)
    res = model.fit(solver="scs")
    assert res.mle_retvals["solver"] == "SCS"
    assert res.llf == pytest.approx(model.fit().llf, abs=1e-8)


@pytest.mark.parametrize("solver", ["OSQP", "NO_SUCH"])
def test_a_solver_that_cannot_serve_is_refused(solver):
    with pytest.raises(ValueError, match="solver="):
        UpgradedMixture(*normal_data(10, 5), KERNEL).fit(solver=solver)


def test_a_failed_cone_solve_still_ends_in_a_certified_fit(monkeypatch):
    def fail(*args, **kwargs):
        raise cp.SolverError("Solver 'CLARABEL' failed.")

    monkeypatch.setattr(cp.Problem, "solve", fail)
    x, z = normal_data(500, 20)
    res = UpgradedMixture(x, z, KERNEL).fit()
    assert res.mle_retvals["status"] == "solver_error"
    assert checked_gap(res, x, z) <= 1e-8


def test_a_missed_tolerance_warns_with_the_gap_and_a_remedy():
    x, z = normal_data(250, 250)
    with pytest.warns(ConvergenceWarning, match=r"gap of \d.*raise tol"):
        res = UpgradedMixture(x, z, KERNEL).fit(tol=1e-30)
    assert not res.converged


def test_two_atoms_are_found_on_a_support_far_narrower_than_the_noise():
    # Moving atoms would merge the two ends, round after round.
    x = 100 * np.random.default_rng(2).normal(size=30)
    x += 0.3 - x.mean()
    res = UpgradedMixture(x, None, kernels.Normal(100.0), support=(-0.5, 1)).fit(method="newton")
    assert checked_gap(res, x, x[:0], normal_density(100), np.linspace(-0.5, 1, 101)) <= 1e-8


def test_rounds_do_not_take_turns_to_drop_the_atoms_that_the_next_one_needs():
    values = [*range(-10, 6), 7, 8, 9, 13, 14, 17, 18, 19, 20, 21, 23, 24, 25, 34, 39, 42, 44]
    counts = [1, 2, 4, 5, 1, 2, 1, 2, 2, 3, 1, 2, 2, 1, 2, 1, 3, 2, 5, *[1] * 14]
    x = 0.075 * np.append(np.repeat(values, counts), [58, 75, 102, 113])
    kernel = kernels.Rounded(kernels.ShiftedUniform(0.3), 0.075)
    model = UpgradedMixture(x, None, kernel, support=(-0.8770422064415189, 8.236982450845465))
    assert model.fit(method="newton").converged


def test_a_profile_fit_that_stalls_says_so(monkeypatch):
    rng = np.random.default_rng(0)
    res = UpgradedMixture(rng.normal(size=200), rng.normal(size=20), kernels.Normal(0.5)).fit()
    monkeypatch.setattr("upgradedmix.solver.step.Step.search", lambda _: None)
    with pytest.warns(RuntimeWarning, match="stopped short"):
        res.lr_test("mean = 0.2")


def test_a_start_far_from_the_optimum_does_not_breed_atoms(monkeypatch):
    rng = np.random.default_rng(1)
    z = rng.lognormal(5.1, 0.25, 20_200)
    x, z = 10 * np.round(z[200:] / 10 + 0.5 * rng.standard_t(3, 20_000)), z[:200]
    start, sharp = (
        UpgradedMixture(x, z, kernel, support=(0, 900))._problem
        for kernel in (kernels.StudentT(1.2, 1, intercept=3), kernels.StudentT(1.1, 200))
    )
    first, sizes, program = MaximumLikelihood.fitted(start), [], PointwiseRoute.program

    def counted(route, atoms):
        sizes.append(len(atoms))
        return program(route, atoms)

    monkeypatch.setattr(PointwiseRoute, "program", counted)
    assert first.refitted(sharp).solution.converged
    assert max(sizes) < 2 * len(np.unique(x))
