"""The factor on pooled rows, against the plain curvature from SciPy's densities."""

import numpy as np
import pytest
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.operators.base import Curvature, Information
from upgradedmix.operators.guided import GuidedOperator
from upgradedmix.routes.matrix import MatrixRoute
from upgradedmix.routes.samples import Direct, Rows, ones, tally

M, N = 4000, 250
SIZES = np.random.default_rng(1).uniform(1, 3, M)
COV = np.array([[1.0, 0.3], [0.3, 0.5]])
LAWS = {
    "plane": (
        kernels.MultivariateNormal(COV),
        lambda x, z: stats.multivariate_normal(cov=COV).pdf(x - z[:, None]),
    ),
    "poisson by row": (
        kernels.Poisson(5 * SIZES),
        lambda x, z: stats.poisson.pmf(x, 5 * SIZES * z[:, None]),
    ),
    "laplace by row": (
        kernels.Laplace(SIZES / 4),
        lambda x, z: stats.laplace.pdf(x, z[:, None], SIZES / 4),
    ),
}


def sample(name):
    (kernel, density), rng = LAWS[name], np.random.default_rng(0)
    truth = rng.gamma(3, size=(M + N, 2) if kernel.dim > 1 else M + N)
    return kernel, density, kernel.rvs(truth[:M], rng), truth[M:]


@pytest.mark.parametrize("name", LAWS)
def test_the_pooled_factor_is_close_and_the_solve_is_exact(name):
    kernel, _, x, z = sample(name)
    route = MatrixRoute(Rows(kernel, x, ones(M)), Direct(*tally(z, ones(N))), kernel.domain, None)
    program = route.program(z.max(axis=0) + np.multiply.outer([0.5, 2], np.ones(z.shape[1:])))
    assert isinstance(program.operator, GuidedOperator)
    points = program.points
    matrix = np.exp(route.rows.kernel.logpdf(route.rows.x, points[:, None]))
    matrix /= np.exp(program.operator.log_scale)
    rows, columns = matrix.mean(axis=0) ** -2, program.counts * N**2
    plain, curvature = (
        matrix * rows @ matrix.T + np.diag(columns),
        Curvature(rows, columns, columns),
    )
    spectrum = np.linalg.eigvals(program.operator.approximate_inverse(curvature)[0](plain)).real
    assert spectrum.min() > 0.2 and spectrum.max() < 5
    rhs = np.random.default_rng(2).normal(size=len(points))
    solved = Information(program.operator, curvature).solve(rhs, 1e-9)
    expected = np.linalg.solve(plain, rhs)
    assert np.linalg.norm(solved - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", LAWS)
def test_the_fit_is_optimal_and_has_the_errors_of_the_dense_information(name):
    kernel, density, x, z = sample(name)
    res = UpgradedMixture(x, z, kernel).fit(lambda t: t if t.ndim == 1 else t[:, 0])
    support, weights = res.distribution.support, res.distribution.weights
    matrix, counts = density(x, support), res.distribution.counts
    fitted = weights @ matrix
    heights = matrix @ (1 / fitted) + counts / weights
    np.testing.assert_allclose(heights, M + N, rtol=1e-8)
    assert (density(x, kernel.locate(x)[::20]) @ (1 / fitted)).max() < (M + N) * (1 + 1e-8)
    posterior, values = matrix * weights[:, None] / fitted, support.reshape(len(support), -1)[:, 0]
    centred = weights * (values - weights @ values)
    variance = centred @ np.linalg.solve(posterior @ posterior.T + np.diag(counts), centred)
    np.testing.assert_allclose(res.bse, np.sqrt(variance), rtol=1e-4)
