"""Labelled coordinates are matched by name. The reference is the same data as plain arrays."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_data import assert_same, fit

from upgradedmix import UpgradedMixture
from upgradedmix import functionals as fn
from upgradedmix.kernels import MultivariateNormal, NormalLocationScale

NAMES, BACK = ["h", "w"], ["w", "h"]
X, Z = (
    pd.DataFrame(np.add(v, [0, 5]), columns=NAMES)
    for v in np.random.default_rng(0).normal(size=(2, 12, 2))
)
COV = pd.DataFrame([[1, 0.2], [0.2, 2]], NAMES, NAMES)
KERNEL = MultivariateNormal(COV.to_numpy())


@pytest.fixture(scope="module")
def plain():
    return fit(X.to_numpy(), Z.to_numpy(), KERNEL)


@pytest.mark.parametrize(
    "changes",
    [
        {"x": X[BACK]},
        {"x": X[BACK].to_records(index=False)},
        {"z": Z[:6], "pairs": (X[BACK][6:], Z[BACK][6:])},
        {"kernel": MultivariateNormal(COV.loc[BACK, BACK])},
        {
            "z": Z.to_numpy(),
            "kernel": MultivariateNormal(COV.loc[BACK, BACK].reset_index(drop=True)),
        },
    ],
)
def test_samples_and_cov(plain, changes):
    assert_same(fit(**{"x": X, "z": Z, "kernel": KERNEL, **changes}), plain)


def test_the_x_of_pairs_may_have_names_of_its_own():
    x = X.add_prefix("told_")
    samples = fit(x, None, KERNEL, pairs=(x.iloc[:, ::-1], Z)).samples
    assert_array_equal(samples.x, samples.paired_x)
    assert samples.x_names == ["told_h", "told_w"]


def test_a_lines_rows_go_by_x_and_its_columns_by_z():
    told = ["a", "b"]
    slope, intercept = pd.DataFrame([[1, 2], [3, 4]], told, NAMES), pd.Series([5, 6], told)
    kernel = MultivariateNormal(np.eye(2), intercept=intercept[::-1], slope=slope.iloc[::-1, ::-1])
    found = UpgradedMixture(X.set_axis(told, axis=1), Z, kernel).kernel
    assert_allclose(found.place(np.array([1.0, 10.0])), [26, 49])


def test_points_and_new_rows(plain):
    x = X.add_prefix("told_")
    res, t = fit(x, Z, KERNEL), pd.Series({"w": 5.0, "h": 0.0})
    for found in (res.cdf(t), res.cdf(t.to_frame().T), res.functional(fn.Cdf(t))):
        assert_allclose(found.params, plain.cdf([0, 5]).params)
    assert res.distribution.cdf(t) == pytest.approx(plain.distribution.cdf([0, 5]))
    weights = np.full(len(Z), 1 / len(Z))
    assert res.model.loglike(weights, Z[BACK]) == plain.model.loglike(weights, Z.to_numpy())
    expected, swapped = plain.predict(), x.iloc[:, ::-1]
    kernel = MultivariateNormal(COV.loc[BACK, BACK])
    assert_allclose(res.predict(swapped, kernel=kernel), expected)
    assert_allclose(res.predict(swapped.iloc[0]), expected[:1])
    res = pickle.loads(pickle.dumps(fit(None, None, KERNEL, pairs=(x, Z)).functional("h")))
    before = res.predict(x.to_numpy())
    res.remove_data()
    assert_allclose(res.predict(swapped), before)


def test_grid_and_support(plain):
    low, high = Z.min() - 1, Z.max() + 1
    table = pd.DataFrame([low, high])[BACK]
    for support in (table, table.T, (low[BACK], high[BACK])):
        assert_allclose(fit(None, Z, KERNEL, support=support).support_limits, [low, high])
    found = UpgradedMixture(X, Z, KERNEL).fit(grid=X[BACK], method="newton")
    assert_same(found, plain.model.fit(grid=X.to_numpy(), method="newton"))


def test_a_transformed_column_keeps_its_name(plain):
    table = pd.concat([X.add_prefix("told_"), Z], ignore_index=True) / 2
    formula = "I(2 * told_h) + I(2 * told_w) ~ I(2 * h) + I(2 * w)"
    model = UpgradedMixture.from_formula(formula, table, MultivariateNormal(COV.loc[BACK, BACK]))
    assert_allclose(
        model.fit(method="newton").predict(X[BACK].add_prefix("told_") / 2), plain.predict()
    )


def test_a_mean_and_sd_are_known_by_name():
    table = pd.DataFrame({"x": np.nan, "sd": [1.0, 2.0], "mean": [5.0, 7.0]})
    model = UpgradedMixture.from_formula("x ~ sd + mean", table, NormalLocationScale())
    res = model.fit("mean + sd", method="newton")
    assert_allclose(res.params, [6, 1.5])
    assert_array_equal(res.distribution.support, [[5, 1], [7, 2]])


def test_names_that_match_in_part_and_out_of_order_are_refused():
    with pytest.raises(ValueError, match=r"x has the coordinates 'w', 'height'.* Reorder"):
        UpgradedMixture(X[BACK].rename(columns={"h": "height"}), Z, KERNEL)
