"""What the constructor accepts, and what it refuses."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

KERNEL = kernels.Normal(0.5)
X = np.array([0.1, 1.3, -0.7, 2.2, 0.4, 1.1, -1.5, 0.9])
Z = np.array([0.1, 1.2, -0.4, 0.7, 0.3])
MATRIX = pd.DataFrame([[0.8, 0.2], [0.1, 0.9]], ["no", "yes"], ["neg", "pos"])


def fit(x=X, z=Z, kernel=KERNEL, **data):
    return UpgradedMixture(x, z, kernel, **data).fit(method="newton")


def assert_same(first, second):
    assert first.llf == pytest.approx(second.llf, abs=1e-7)
    assert_allclose(first.params, second.params, atol=1e-6)
    assert_allclose(first.bse, second.bse, atol=1e-5)


FORMS = {
    "list": list,
    "tuple": tuple,
    "column": lambda v: v[:, None],
    "nested": lambda v: [[each] for each in v],
    "series": pd.Series,
    "index": pd.Index,
    "frame": lambda v: pd.DataFrame({"v": v}),
    "masked": np.ma.masked_invalid,
    "float32": lambda v: v.astype(np.float32),
    "nullable": lambda v: pd.array(v, dtype="Float64"),
    "nullable32": lambda v: pd.Series(v, dtype="Float32"),
    "categories": lambda v: pd.Series(v, dtype="category"),
    "decimals": lambda v: [Decimal(str(each)) for each in v],
    "text": lambda v: pd.Series([f" {each} " for each in v]),
    "repeated index": lambda v: pd.Series(v, index=[7] * len(v)),
    "big-endian": lambda v: v.astype(">f8"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_container_gives_the_same_fit(form):
    res, plain = fit(form(X), form(Z)), fit()
    assert_same(res, plain)
    assert_allclose(res.cdf([0.1, 0.3]).params, plain.cdf([0.1, 0.3]).params, atol=1e-7)


@pytest.mark.parametrize("dtype", ["double[pyarrow]", "float[pyarrow]", "string[pyarrow]"])
def test_arrow_columns_with_missing_values(dtype):
    pytest.importorskip("pyarrow")
    x, z = (pd.Series([*values, None]).astype(dtype) for values in (X, Z))
    assert_same(fit(x, z, missing="drop"), fit())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, "Int64"])
def test_whole_numbers_do_not_overflow(dtype):
    x, z = [0, 127, 100, 3], [120, 1, 127]
    whole = (pd.Series(values, dtype=dtype) for values in (x, z))
    assert_same(fit(*whole), fit(np.array(x, float), np.array(z, float)))


@pytest.mark.parametrize("empty", [None, [], np.empty(0), pd.Series(dtype=float)])
def test_either_sample_may_be_empty(empty):
    alone = fit(empty, Z)
    assert_allclose(alone.params[:2], [Z.mean(), Z.std()])
    assert alone.bse["mean"] == pytest.approx(stats.sem(Z, ddof=0))
    noisy = fit(X, empty)
    assert noisy.params["mean"] == pytest.approx(X.mean())
    assert noisy.bse.isna().all() and "root-n" in noisy.nan_reasons["mean"]
    with pytest.raises(ValueError, match="both empty"):
        fit(empty, empty)


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12))
def test_frequencies_are_repeated_rows(counts):
    x_freq, z_freq = counts[:8], [*counts[8:], 2]
    assert_same(fit(x_freq=x_freq, z_freq=z_freq), fit(X.repeat(x_freq), Z.repeat(z_freq)))


def test_pandas_arguments_are_matched_by_index():
    x, scale, freq = pd.Series(X), pd.Series(np.linspace(0.2, 1, 8)), pd.Series(range(1, 9))
    shuffled = fit(x, Z, kernels.Normal(scale[::-1]), x_freq=freq.sample(frac=1, random_state=0))
    assert_same(shuffled, fit(X, Z, kernels.Normal(scale.to_numpy()), x_freq=freq.to_numpy()))
    with pytest.raises(ValueError, match="index of x_freq does not match"):
        fit(x, x_freq=freq.set_axis(range(1, 9)))


def test_dropping_missing_rows_keeps_the_rest_aligned():
    scale, freq = np.linspace(0.2, 1, 8), np.arange(1, 9)
    x, gaps = X.copy(), scale.copy()
    x[2] = gaps[5] = np.nan
    res = fit(x, [*Z, None], kernels.Normal(gaps), x_freq=freq, missing="drop")
    kept = [0, 1, 3, 4, 6, 7]
    assert_same(res, fit(X[kept], Z, kernels.Normal(scale[kept]), x_freq=freq[kept]))
    assert res.nobs_dropped == 3 + 6 + 1
    assert list(res.predict().index) == kept


def test_a_pair_under_a_known_kernel_is_one_direct_observation():
    res = fit(X, Z[:2], pairs=([9, 9, 9], Z[2:]))
    assert_same(res, fit())
    assert (res.nobs_direct, res.nobs_indirect, res.nobs_pairs) == (5, 8, 3)


def test_the_callers_data_are_neither_changed_nor_kept():
    x, z = X.copy(), Z.copy()
    model = UpgradedMixture(x, z, KERNEL)
    res = model.fit()
    assert np.array_equal(x, X) and np.array_equal(z, Z)
    x[:], z[:] = 0, 0
    assert_same(res, fit())
    assert_same(model.fit(), fit())


@pytest.mark.parametrize("support", [(-0.5, 1.3), (None, 1.3), [-np.inf, 1.3]])
def test_support_bounds_the_atoms(support):
    res = fit([*X, 4], support=support)
    assert res.distribution.support.max() == pytest.approx(1.3)
    assert res.support_limits[1] == 1.3


def test_categories_relabelled_reordered_or_unused_give_one_answer():
    x, z = np.repeat(["neg", "pos"], [590, 410]), np.repeat(["no", "yes"], [70, 30])
    kernel, renamed = kernels.Misclassification(MATRIX), {"no": 9, "yes": 2}
    unused = pd.Categorical(z, ["maybe", "yes", "no"])
    for res, name in (
        (fit(x, z, kernel), "P(yes)"),
        (fit(x[::-1], unused, kernels.Misclassification(MATRIX.iloc[::-1, ::-1])), "P(yes)"),
        (
            fit(
                x,
                pd.Series(z).map(renamed) * 1.0,
                kernels.Misclassification(MATRIX.rename(renamed)),
            ),
            "P(2)",
        ),
    ):
        assert_allclose([res.params[name], res.bse[name] ** 2], [0.3, 3.997088677e-4], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": [1, np.nan, 2]}, ValueError, r"x is missing \(NaN\) in row 1\..*missing='drop'"),
        ({"z": pd.Series([1, None], ["a", "b"], name="kg")}, ValueError, r"z \('kg'\).* row 'b'"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, ValueError, "x is missing"),
        ({"x": [1, np.inf], "missing": "drop"}, ValueError, "x is infinite in row 1"),
        ({"z": [-np.inf, 1]}, ValueError, "z is infinite in row 0"),
        ({"x": np.ones((4, 2))}, ValueError, r"one value per row.*\(4, 2\)"),
        ({"x": np.ones((2, 2, 2))}, ValueError, "one row per observation"),
        ({"x": [[1, 2], [3]]}, ValueError, "x must have one"),
        ({"x": [1, [2, 3]]}, ValueError, "x holds"),
        ({"x": 3.0}, TypeError, "x must be an array"),
        ({"x": "reported"}, TypeError, "x must be an array"),
        ({"x": ["1,5", "2"]}, ValueError, "not a number in row 0 .such as '1,5'"),
        ({"z": ["1", "n/a"]}, ValueError, "'n/a'"),
        ({"x": [1j, 2]}, TypeError, "complex"),
        ({"x": np.array([1j, 2], object)}, TypeError, "complex"),
        ({"x": pd.to_datetime(["2020-01-01"])}, TypeError, "datetime"),
        ({"x": pd.to_timedelta([1], "D").astype(object)}, TypeError, "timedelta"),
        ({"x_freq": [1, 2]}, ValueError, "x_freq has 2 values but x has 8 rows"),
        ({"z_freq": [1, 1.5, 1, 1, 1]}, ValueError, "row 1.*survey weights"),
        ({"z_freq": [1, 1, -1, 1, 1]}, ValueError, "z_freq is not a whole number.* row 2"),
        ({"missing": "dorp"}, ValueError, "missing must be"),
        ({"suport": (0, 1)}, TypeError, "suport"),
        ({"support": (2, 1)}, ValueError, "low < high"),
        ({"support": (np.nan, 1)}, ValueError, "support must be"),
        ({"support": 3}, ValueError, "support must be"),
        ({"support": (0, 2)}, ValueError, "z is outside support in row 2"),
        ({"kernel": kernels.Normal}, TypeError, "kernel must be a kernel"),
        ({"kernel": stats.norm()}, TypeError, "kernel must be a kernel"),
        ({"kernel": kernels.Normal("se")}, ValueError, "needs from_formula"),
        ({"kernel": kernels.Normal([1, 2])}, ValueError, "scale has 2 values"),
        ({"pairs": X}, TypeError, "pairs must be"),
        ({"pairs": ([1, 2], [1])}, ValueError, "2 values but"),
        ({"pairs": [(1, 2), (3, 4)]}, TypeError, "pairs must be"),
        (
            {"x": [0.5, 3], "z": [1], "kernel": kernels.UniformScale(), "support": (0, 2)},
            ValueError,
            "No allowed z can produce x in row 1",
        ),
        (
            {"x": ["neg"], "z": ["no", "Yes ", "?"], "kernel": kernels.Misclassification(MATRIX)},
            ValueError,
            r"unknown labels 'Yes ', '\?' in rows 1, 2",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, error, message):
    with pytest.raises(error, match=message):
        fit(**changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "em"}, "method must be one of"),
        ({"estimator": "ppi"}, "estimator must be one of"),
        ({"cov_type": "HC1"}, "cov_type must be one of"),
        ({"tol": 0}, "tol must be"),
        ({"solver": "nonesuch"}, "solver"),
        ({"method": "newton", "solver": "SCS"}, "leaves out"),
        ({"grid": 1.5}, "grid must be a whole number"),
        ({"grid": [0, np.nan]}, "grid is missing"),
        ({"grid": 10**9}, "grid must have"),
        ({"maxiter": 5}, "maxiter"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        UpgradedMixture(X, Z, KERNEL).fit(**options)


def test_intervals_with_equal_ends_are_exact():
    res = UpgradedMixture.from_intervals([2, 3, 1], [2, 3, 3], freq_weights=[1, 5, 5]).fit()
    assert_allclose(res.distribution.weights, [1 / 6, 5 / 6])
    assert (res.nobs_direct, res.nobs_indirect) == (6, 5)


@pytest.mark.parametrize(("closed", "survival"), [("right", 0.6), ("both", 0.5)])
def test_intervals_are_matched_by_index_and_may_be_closed(closed, survival):
    left, right = pd.Series([1, 2, 3, 4, 2]), pd.Series([3, 2, 5, np.inf, 6])
    res = UpgradedMixture.from_intervals(left, right[::-1], closed=closed).fit()
    assert res.sf(2).params.iloc[0] == pytest.approx(survival)


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ([1, 2], [2, np.nan], "right is missing.*np.inf"),
        ([1, 3], [2, 2], "row 1"),
        ([1], [2, 3], "2 values"),
    ],
)
def test_bad_intervals_are_refused(left, right, message):
    with pytest.raises(ValueError, match=message):
        UpgradedMixture.from_intervals(left, right)


def test_bad_interval_frequencies_are_called_by_their_name():
    with pytest.raises(ValueError, match="freq_weights is not a whole number"):
        UpgradedMixture.from_intervals([1, 2], [2, 3], freq_weights=[1, 0.5])


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype([2, 0, 1])])
def test_numbered_classes_are_ordered_however_the_matrix_holds_them(dtype):
    matrix = pd.DataFrame(np.eye(3), pd.Index([2, 0, 1], dtype=dtype), [2, 0, 1])
    res = fit([0, 1, 2], [2], kernels.Misclassification(matrix))
    assert_allclose(res.cdf([0, 1]).params, [0.25, 0.5], atol=1e-7)


def test_a_per_row_argument_may_be_masked_but_not_a_duration():
    kernel = kernels.Normal(np.ma.array(np.full(len(X), 0.5), mask=X < 0))
    assert_same(fit(kernel=kernel, missing="drop"), fit(X[X >= 0]))
    with pytest.raises(TypeError, match="scale must be a number"):
        kernels.Normal(pd.to_timedelta([1, 2], "D"))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_thresholds_of_low_precision_meet_their_data(dtype):
    z = np.array([0.1, 0.3, 0.7, 0.9], dtype)
    res, t = fit(None, z, support=(z.min(), z.max())), z[2]
    assert_allclose(
        [res.cdf(z).params, res.cdf([0.1, 0.3, 0.7, 0.9]).params], [[0.25, 0.5, 0.75, 1]] * 2
    )
    assert_allclose(res.functional([fn.Cdf(t), "I(z <= t)"]).params, 0.75)


def weights_fit(left="np.log(reported)"):
    factor = 2.0  # noqa: F841
    data = pd.DataFrame({"reported": [*np.exp(X), *[None] * 5], "kg": [*[None] * 8, *np.exp(Z)]})
    return UpgradedMixture.from_formula(f"{left} ~ np.log(kg)", data, KERNEL).fit(method="newton")


@pytest.mark.parametrize("state", ["fitted", "loaded", "without data"])
def test_predict_transforms_raw_columns(state):
    res, raw = weights_fit(), [0.6, 2.0]
    atoms, posterior = res.distribution.support, res.distribution.weights
    posterior = posterior * stats.norm.pdf(np.log(raw)[:, None], atoms, 0.5)
    expected = posterior @ np.exp(atoms) / posterior.sum(axis=1)
    if state == "without data":
        res.remove_data()
    if state != "fitted":
        res = pickle.loads(pickle.dumps(res))
    table = pd.DataFrame({"id": ["a", "b"], "reported": raw}, [7, 3])
    assert res.predict(table).index.tolist() == [7, 3]
    forms = table, table.astype(str), table.to_dict("list"), table.to_dict("records")
    for x in (*forms, table[["reported"]], {"np.log(reported)": np.log(raw)}, np.log(raw)):
        assert_allclose(res.predict(x, "kg"), expected, 1e-6)
    assert_allclose(res.predict(table.iloc[1], "kg"), expected[1:], 1e-6)


@pytest.mark.parametrize(
    ("left", "x", "message"),
    [
        ("np.log(reported)", pd.Series([1.0], name="reported"), "to_frame"),
        ("I(reported > 1)", {"reported": [1, None]}, "reported is missing in row 1"),
        ("np.log(reported)", {"reported": [1e-3]}, "taken as raw"),
        ("I(reported / factor)", {"reported": [1]}, "needs 'factor'"),
        ("center(reported)", {"reported": [1]}, "needs 'center'"),
        ("I(reported - reported.mean())", {"reported": [1]}, "needs 'reported.mean'"),
    ],
)
def test_predict_refuses_a_transform_that_it_cannot_repeat(left, x, message):
    with pytest.raises(ValueError, match=message):
        weights_fit(left).predict(x)


@pytest.mark.parametrize("dtype", ["boolean", object, "category"])
def test_boolean_labels_stay_boolean_under_an_unlabelled_matrix(dtype):
    x, z = [True, False, False, False, None, None, None], [*[None] * 4, True, False, False]
    data, kernel = pd.DataFrame({"x": x, "z": z}, dtype=dtype), kernels.Misclassification(np.eye(2))
    res = UpgradedMixture.from_formula("x ~ z", data, kernel).fit()
    for each in (res, pickle.loads(pickle.dumps(res)), fit(x[:4], z[4:], kernel)):
        assert each.params.index.tolist() == ["P(False)", "P(True)"]
        assert_allclose(each.functional(["z", lambda z: ~z]).params, [2 / 7, 5 / 7])


def test_a_formula_negates_booleans_that_were_read_with_blanks():
    x, z = [True, False, False, False, None, None, None], [*[None] * 4, True, False, False]
    data, kernel = pd.DataFrame({"x": x, "z": z}), kernels.Misclassification(np.eye(2))
    res = UpgradedMixture.from_formula("I(~x) ~ I(~z)", data, kernel).fit()
    assert res.params["P(True)"] == pytest.approx(5 / 7)
