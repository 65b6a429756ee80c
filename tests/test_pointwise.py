"""A function of z must treat each value on its own."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from test_data import Z, fit

from upgradedmix import efficient_variance, kernels
from upgradedmix import functionals as fn


@pytest.fixture(scope="module")
def res():
    return fit()


@pytest.mark.parametrize(
    "h",
    [
        "I(z - z.mean())",
        "I((z - z.mean()) ** 2)",
        "I(z > np.median(z))",
        "I((z > np.quantile(z, 0.25)) & (z < np.quantile(z, 0.75)))",
        lambda z: 1e-20 * (z - z.mean()),
        lambda z: z / z.std(),
        lambda z: z / len(z),
        np.sort,
        np.cumsum,
        np.vectorize(lambda z: 0 if z < 0 else z),
        lambda z: pd.qcut(z, 2, labels=False),
        fn.Var("z / z.max()"),
        fn.Cdf(0, "z - z.mean()"),
        fn.Quantile(0.5, lambda z: np.minimum(z, np.median(z))),
    ],
)
def test_a_function_of_other_rows_is_refused(res, h):
    with pytest.raises(ValueError, match="depends on the other values of z"):
        res.functional(h)


def test_predictions_and_plans_refuse_it_by_name(res):
    with pytest.raises(ValueError, match=r"'rankdata' depends .* at z = .* Write constants"):
        res.predict(h=stats.rankdata)
    with pytest.raises(ValueError, match=r"'I\(z - z.mean\(\)\)' depends"):
        efficient_variance("I(z - z.mean())", stats.norm(), res.kernel, 10, 10)


def test_rounding_is_not_dependence():
    z = np.random.default_rng(0).integers(10, size=(37, 3)) / 10
    res, w = fit(None, z, kernels.MultivariateNormal(np.eye(3))), np.array([0.1, 0.7, 0.3])
    res.functional([lambda z, t=t: z @ w > t for t in z @ w])
    assert res.functional(lambda z: z @ w - (z * w).sum(axis=1)).params.iloc[0] == pytest.approx(0)
    root = fit(None).functional(lambda z: optimize.newton(lambda v: np.sinh(v) - z, z, tol=1e-6))
    assert root.params.iloc[0] == pytest.approx(np.arcsinh(Z).mean())
