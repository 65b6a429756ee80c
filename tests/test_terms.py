"""Terms that compute, against columns computed beforehand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from upgradedmix import UpgradedMixture, kernels

BINARY = kernels.Misclassification(
    pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], [False, True], [False, True])
)
EXACT = np.arange(200) < 60


def fit(formula, table, kernel=BINARY, functionals=None):
    return UpgradedMixture.from_formula(formula, table, kernel).fit(functionals)


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]"])
def test_a_sum_of_booleans_counts_them(dtype):
    votes = np.random.default_rng(0).random((4, 200)) < 0.5
    table = pd.DataFrame(dict(zip("abc", votes[:3], strict=True))).astype(dtype)[EXACT]
    table = table.reindex(range(200)).assign(x=votes[3])
    table["z"] = pd.Series(votes[:3].sum(axis=0) >= 2, dtype=object).where(EXACT)
    assert_allclose(fit("x ~ I(a + b + c >= 2)", table).params, fit("x ~ z", table).params)


def test_a_functional_that_adds_events_counts_them():
    z = np.arange(6.0)
    res = UpgradedMixture(None, z, kernels.Normal(1)).fit(
        "I((z > 0) + (z > 2)) + I((z > 0) - (z > 2))"
    )
    assert_allclose(res.params, [8 / 6, 2 / 6])
    assert res.functional("I(~((z < 1) + (z > 4) + (z > 3)))").params.item() == pytest.approx(0.5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "UInt8", "uint64", "float32", str])
@pytest.mark.parametrize("term", ["I(score * 20 > 130)", "I(score - 6 > 0)"])
def test_arithmetic_on_labels_does_not_depend_on_their_type(term, dtype):
    rng = np.random.default_rng(0)
    score, z = rng.integers(0, 20, 200), pd.Series(rng.random(200) < 0.6, dtype=object).where(EXACT)
    table = pd.DataFrame({"score": score, "x": score > 6, "z": z}).astype({"score": dtype})
    res, plain = fit(f"{term} ~ z", table), fit("x ~ z", table)
    assert_allclose(res.params, plain.params)
    assert_allclose(res.predict(table[["score"]]), plain.predict(table.x))


def test_new_labels_are_not_put_in_alphabetical_order():
    codes, labels = np.random.default_rng(0).integers(3, size=200), ["low", "mid", "high"]
    x = pd.Categorical.from_codes(codes, labels, ordered=True)
    res = fit(
        "I(x >= 'mid') ~ I(z >= 'mid')", pd.DataFrame({"x": x, "z": pd.Series(x).where(EXACT)})
    )
    assert_allclose(res.predict({"x": x[:9]}), res.predict(codes[:9] > 0))
    for fitted in res, pickle.loads(pickle.dumps(res)):
        for new in labels, pd.Categorical(labels, ordered=True):
            assert_allclose(fitted.predict({"x": new}), res.predict([False, True, True]))
    with pytest.raises(ValueError, match="new label"):
        res.predict({"x": ["extreme"]})


def test_new_rows_need_their_own_scales():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "se": rng.uniform(0.3, 0.6, 200)})
    res = fit("x ~ z", table.assign(z=table.x[EXACT]), kernels.Normal("se"))
    new = table[~EXACT].assign(se=5.0)
    with pytest.raises(ValueError, match="give kernel="):
        res.predict(new)
    expected = res.predict(new.x.to_numpy(), kernel=kernels.Normal(5.0))
    assert_allclose(res.predict(new, kernel=kernels.Normal("se")), expected)


def test_a_negated_column_is_named_on_its_own_scale():
    table = pd.DataFrame({"x": np.nan, "acid": [1.0, 10.0, 100.0]})
    res = fit("x ~ I(-np.log10(acid))", table, kernels.Normal(1), "acid")
    assert res.params.item() == pytest.approx(37)
