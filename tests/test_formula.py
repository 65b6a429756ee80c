"""Models built from tables."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_data import KERNEL, MATRIX, assert_same, fit

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "told": [1.1, 2.3, 0.7, 3.2, 1.4, NAN, NAN, 2.0, 1.5, NAN],
        "true": [NAN, NAN, NAN, NAN, NAN, 1.2, 2.6, 1.7, 0.9, NAN],
        "se": [0.2, 0.3, 0.4, 0.5, 0.6, NAN, NAN, NAN, 0.1, NAN],
        "n": [1, 2, 0, 3, 1, 2, 1, 0, 4, NAN],
    }
)
X, Z = TABLE.told[:5].to_numpy(), TABLE["true"][5:9].to_numpy()


def from_table(formula="told ~ true", data=TABLE, kernel=KERNEL, **design):
    return UpgradedMixture.from_formula(formula, data, kernel, **design).fit(method="newton")


def test_rows_are_indirect_direct_paired_or_dropped():
    before = TABLE.copy()
    res = from_table()
    assert_same(res, fit(X, Z))
    assert (res.nobs_indirect, res.nobs_direct, res.nobs_pairs, res.nobs_dropped) == (5, 4, 2, 1)
    assert_allclose(res.samples.paired_x, [2.0, 1.5])
    pd.testing.assert_frame_equal(TABLE, before)


@pytest.mark.parametrize(
    "messy",
    [
        TABLE.to_dict("list"),
        TABLE.to_records(),
        TABLE.convert_dtypes(),
        TABLE.astype("float32"),
        TABLE.astype(object),
        TABLE.astype("category"),
        TABLE.map(lambda value: "" if np.isnan(value) else f" {value}"),
        TABLE.sample(frac=1, random_state=0),
        TABLE.set_axis([0, 1] * 5),
        TABLE.set_index([list("aabbccddee"), [1] * 10]),
    ],
)
def test_the_tables_types_and_index_do_not_matter(messy):
    res = from_table(data=messy, kernel=kernels.Normal("se"), freq_weights="n")
    kernel = kernels.Normal(TABLE.se[:5].to_numpy())
    assert_same(res, fit(X, Z, kernel, x_freq=TABLE.n[:5], z_freq=TABLE.n[5:9]))


def test_a_stacked_table_is_not_kept():
    values = np.array([[*X, *[NAN] * 4], [*[NAN] * 5, *Z]])
    table = pd.DataFrame(values.T, columns=["told", "true"], copy=False)
    model = UpgradedMixture.from_formula("told ~ true", table, KERNEL)
    values[:] = 0
    res = model.fit(method="newton")
    assert_same(res, fit(X, Z))
    assert res.predict().index.tolist() == [0, 1, 2, 3, 4]


def test_transforms_see_only_the_rows_that_are_present():
    def double(values):
        return 2 * values

    model = UpgradedMixture.from_formula("center(told) ~ double(true)", TABLE, KERNEL)
    assert_same(model.fit(), fit(X - TABLE.told.mean(), 2 * Z))


def test_after_a_transform_the_column_names_its_own_scale():
    res, logs = from_table("np.log(told) ~ np.log(true / 2)"), fit(np.log(X), np.log(Z / 2))
    assert_same(res.functional("true + z"), logs.functional("I(2 * np.exp(z)) + z"))
    median = res.functional(fn.Quantile(0.5, "true")).params.iloc[0]
    assert median == pytest.approx(2 * np.exp(logs.params["q50"]))


@pytest.mark.parametrize(
    "term", ["np.log(b + 0.1)", "np.sqrt(b)", "np.log10(1 + b)", "I(b / 2.2)", "I(1 / (b + 1))"]
)
def test_ties_are_counted_on_a_columns_own_scale(term):
    b = np.r_[0, 0, 75, 80, 80, 85, 85, 85, np.nextafter(85, 0), 1 / 3, 2 / 3, np.pi, 1e-7]
    res = from_table(f"a ~ {term}", pd.DataFrame({"a": NAN, "b": b}))
    for t in (0, 1 / 3, 75, 80, np.pi):
        found = res.functional(["I(b >= t) + I(b == t)", fn.Cdf(t, "b")])
        assert_allclose(found.params, np.mean([b >= t, b == t, b <= t], axis=1))
    assert res.functional("I(b >= 85)").params.iloc[0] >= 3 / len(b) - 1e-12
    levels = [0.1, 0.2, 0.3, 0.35, 0.45, 0.5, 0.6, 0.95]
    quantiles = res.functional([fn.Quantile(p, "b") for p in levels]).params
    assert quantiles.tolist() == np.quantile(b, levels, method="inverted_cdf").tolist()


def test_own_scales_hold_for_vectors_exact_rows_of_x_and_saved_results():
    b, c = np.arange(70.0, 90), np.arange(1, 21) / 7
    table = pd.DataFrame({"a": NAN, "a2": NAN, "b": b, "c": c})
    res = from_table(
        "a + a2 ~ np.log(b) + np.sqrt(c)", table, kernels.MultivariateNormal(np.eye(2))
    )
    h = "I(np.isin(b, np.arange(90))) + I(np.isin(c, np.arange(21) / 7))"
    saved = pickle.loads(pickle.dumps(res.functional(h)))
    assert_allclose([saved.params, saved.functional(h).params], 1)
    table = pd.DataFrame({"a": b, "b": NAN, "se": 0.0})
    res = from_table("np.log(a) ~ np.log(b)", table, kernels.Normal("se"))
    assert res.functional("I(b % 1 == 0)").params.iloc[0] == 1


def test_results_saved_with_only_the_inverse_count_ties_too():
    res = from_table("a ~ np.log(b)", pd.DataFrame({"a": NAN, "b": [75.0, 80, 85]}))
    restore, (saved,) = res.__reduce__()
    saved["model"]["own_scales"] = {"type": "dict", "parts": [["b"], ["np.exp(z)"]]}
    assert restore(saved).functional("I(b % 5 == 0)").params.iloc[0] == 1


def test_awkward_column_names():
    table = TABLE.rename(columns={"told": "told (kg)", "true": "true.kg"})
    res = from_table("Q('told (kg)') ~ true.kg", table)
    assert_same(res, fit(X, Z))
    assert res.distribution.names == ["true.kg"]
    swapped = from_table("z ~ x", TABLE.rename(columns={"told": "z", "true": "x"}))
    assert_same(swapped.functional("x"), res.functional("z"))


@pytest.mark.parametrize(
    "subset", [TABLE.index != 1, (TABLE.told != 2.3)[::-1], [0, *range(2, 10)], TABLE.index.drop(1)]
)
def test_subset_is_a_mask_or_labels_and_hides_the_other_rows_faults(subset):
    table = TABLE.astype(object)
    table.loc[1] = "?"
    res = from_table(data=table, kernel=kernels.Normal("se"), subset=subset)
    assert_same(res, fit(np.delete(X, 1), Z, kernels.Normal([0.2, 0.4, 0.5, 0.6])))


def test_a_per_row_argument_may_be_an_array_over_the_table():
    by_name = from_table(kernel=kernels.Normal("se"))
    assert_same(from_table(kernel=kernels.Normal(TABLE.se[::-1])), by_name)


def test_vectors():
    table, kernel = (
        TABLE.assign(told2=-TABLE.told, true2=TABLE["true"] ** 2),
        kernels.MultivariateNormal(np.eye(2)),
    )
    res = from_table("told + told2 ~ true + true2", table, kernel)
    assert_same(res, fit(np.c_[X, -X], np.c_[Z, Z**2], kernel))
    assert list(res.params.index[[0, -1]]) == ["mean(true)", "corr(true, true2)"]
    assert res.functional("true2").params.iloc[0] == pytest.approx(res.params["mean(true2)"])
    with pytest.raises(ValueError, match=r"Only some of 'told', 'told2' are present in row 0"):
        from_table("told + told2 ~ true + true2", table.assign(told2=table.told2[1:]), kernel)


LABELS = pd.DataFrame(
    [
        ("neg", "no", 56),
        ("pos", "no", 14),
        ("neg", "yes", 3),
        ("pos", "yes", 27),
        ("neg", None, 590),
        ("pos", None, 410),
    ],
    columns=["test", "gold", "n"],
)


@pytest.mark.parametrize("formula", ["test ~ gold", "C(test) ~ C(gold)"])
def test_categories_under_a_known_matrix(formula):
    res = from_table(formula, LABELS, kernels.Misclassification(MATRIX), freq_weights="n")
    assert res.params["P(yes)"] == pytest.approx(0.3)
    assert res.llf == pytest.approx(-737.94497694)


def test_only_the_categories_that_occur_must_be_in_the_matrix():
    kernel = kernels.Misclassification(MATRIX)
    gold = pd.Categorical(LABELS.gold, ["unused", "yes", "no"])
    res = from_table("test ~ gold", LABELS.assign(gold=gold), kernel, freq_weights="n")
    assert res.llf == pytest.approx(-737.94497694)
    gold = gold.rename_categories({"yes": "maybe"})
    with pytest.raises(ValueError, match="unknown labels 'maybe' in rows 2, 3"):
        from_table("test ~ gold", LABELS.assign(gold=gold), kernel)


def test_estimated_text_labels_are_sorted_whichever_comes_first():
    res = from_table("test ~ gold", LABELS[::-1], kernels.Misclassification(), freq_weights="n")
    assert list(res.params.index) == ["P(no)", "P(yes)"]


@pytest.mark.parametrize(
    ("formula", "gold", "name"),
    [
        ("test ~ gold", pd.Categorical(LABELS.gold, ["unused", "yes", "no"]), "P(yes)"),
        ("test ~ gold", LABELS.gold.astype("string"), "P(yes)"),
        ("test ~ gold", LABELS.gold.map({"no": 7, "yes": 3}), "P(3)"),
        ("test ~ gold", LABELS.gold.map({"no": "-", "yes": "+"}), "P(+)"),
        ("test ~ gold", LABELS.gold.map({"no": False, "yes": True}), "P(True)"),
        ("test ~ gold", LABELS.gold.map({"no": False, "yes": True}).astype("boolean"), "P(True)"),
        ("test ~ I(gold == 'yes')", LABELS.gold, "P(True)"),
    ],
)
def test_estimated_categories_may_be_coded_in_any_way(formula, gold, name):
    res = from_table(
        formula, LABELS.assign(gold=gold), kernels.Misclassification(), freq_weights="n"
    )
    assert len(res.params) == 2
    assert res.params[name] == pytest.approx((649 * 3 / 59 + 451 * 27 / 41) / 1100)


@pytest.mark.parametrize("formula", ["test ~ gold", "test ~ I(gold == 'yes')"])
@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("?", r"'\?'.*missing value"),
        (" ", "missing value"),
        ("N/A", "'N/A'"),
        ("yes.", "differ only"),
        ("ｙｅｓ", "differ only"),
        ("Yes ", "'yes', 'Yes '"),
    ],
)
def test_markers_and_misspellings_do_not_become_classes(formula, label, message):
    with pytest.raises(ValueError, match=f"'gold'.*{message}"):
        from_table(formula, LABELS.fillna(label), kernels.Misclassification(), freq_weights="n")


@pytest.mark.parametrize(
    ("test", "gold"), [({"neg": 0, "pos": 1}, 9), ({"neg": "A", "pos": "B"}, -1)]
)
def test_a_code_on_every_unvalidated_row_is_not_a_class(test, gold):
    table = LABELS.assign(
        test=LABELS.test.map(test), gold=LABELS.gold.map({"no": 0, "yes": 1}).fillna(gold)
    )
    with pytest.raises(ValueError, match=f"No row lacks z.*{gold}.*not validated"):
        from_table("test ~ gold", table, kernels.Misclassification(), freq_weights="n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("told;true\n1.5;\n2.5;2\n", "'told;true'.*separator"),
        ('told,true\n"1,5",\n"2,5",2\n', "'told'.*'1,5'.*decimal="),
        ("Told,True\n1.5,\n2.5,2\n", "nearest is 'Told'"),
        ("told, true\n1.5,\n2.5,2\n", "nearest is ' true'"),
        ("Survey,\ntold,true\n1.5,\n2.5,2\n", "header row"),
        ("told,true\n1.5,?\n2.5,2\n", r"'true'.*row 0.*'\?'.*na_values"),
        ("told,true\n1.5 kg,\n2.5 kg,2\n", "'1.5 kg'"),
        ("told,true\n", "both empty"),
        ("id,told,true\n1,1.5,\n2,2.5,2\nTotal,4,2\n", "total of 'told'"),
    ],
)
def test_files_as_people_save_them_get_a_message_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        from_table(data=pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formula": "told"}, "on the left"),
        ({"formula": "told ~ 1"}, "on the right"),
        ({"formula": "told - se ~ true"}, "- would be ignored.*I"),
        ({"formula": "told + 1 ~ true"}, "1 would be ignored"),
        ({"formula": "told ~ 0 + true"}, "0 would be ignored.*intercept="),
        ({"formula": "told ~ ("}, "cannot be read"),
        ({"formula": "told ~ true kg"}, "cannot be read.*Q"),
        ({"formula": None}, "must be a string"),
        ({"formula": "told ~ np.log(ture)"}, "'ture'.*nearest is 'true'"),
        ({"formula": "told ~ lg(true)"}, "lg"),
        ({"formula": "told ~ true:n"}, "interaction"),
        ({"formula": "told ~ true + n"}, "one measurement on the right.*by="),
        ({"formula": "told ~ np.log(true - 1)"}, "undefined in row 8"),
        ({"formula": "told ~ np.mean(true)"}, "one value per row"),
        ({"data": "file.csv"}, "data must be a DataFrame"),
        ({"data": TABLE[["told", "true", "true"]]}, "several columns"),
        ({"subset": "n > 1"}, "subset must be"),
        ({"subset": [1, 0] * 5}, "astype.bool"),
        ({"subset": [1, 0] * 5, "data": TABLE.set_axis([*range(5)] * 2)}, "astype.bool"),
        ({"subset": [99]}, "lacks: 99"),
        ({"subset": [True]}, "subset has 1 values"),
        ({"freq_weights": "se"}, "freq_weights is not a whole number"),
        ({"freq_weights": 2}, "freq_weights must be"),
        ({"kernel": kernels.Normal("sd")}, "scale names 'sd'"),
        ({"kernel": kernels.Normal("true")}, "scale is missing in rows 0, 1"),
        ({"missing": "drop"}, "missing"),
    ],
)
def test_bad_formulas_are_refused_with_their_cause(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_table(**changes)


@pytest.mark.parametrize(
    ("formula", "kernel"), [("t + end ~ z", kernels.Censored()), ("t ~ z", kernels.Normal("se"))]
)
def test_a_groups_exact_values_may_be_rows_of_x(formula, kernel):
    table = pd.DataFrame({"t": [1.0, 2, 3, 4, 5, 6], "z": NAN, "g": list("aaabbb"), "se": 0.0})
    table["end"] = table.t
    res = from_table(formula, table, kernel, by="g")
    assert_allclose(res.params[["mean[a]", "mean[b]"]], [2, 5])
    table.loc[3:, ["end", "se"]] = 9.0
    with pytest.raises(ValueError, match=r"group 'b' of by .* has no exact value"):
        from_table(formula, table, kernel, by="g")


def test_a_parameter_is_not_cut_down_to_its_first_term():
    res = from_table("told ~ 1 + true")
    for h in ("z + 1", "z - 1", "I(z > 1) - I(z > 2)"):
        with pytest.raises(ValueError, match="would be ignored"):
            res.functional(h)


def test_a_series_from_outside_the_table_is_matched_by_index():
    table = pd.DataFrame({"a": [1.0, 2, 3], "b": [NAN, NAN, 9]}, [2, 0, 1])
    bias = pd.Series([10.0, 20, 30])  # noqa: F841 (the formula uses it)
    res = UpgradedMixture.from_formula("I(a + bias) ~ b", table, KERNEL).fit(method="newton")
    assert (res.samples.x.tolist(), res.samples.paired_x.tolist()) == ([31, 12], [23])


def test_ordered_labels_keep_their_order_in_functionals():
    rng = np.random.default_rng(0)
    z = rng.choice(3, 600)
    codes = {"judge": np.where(rng.random(600) < 0.8, z, rng.choice(3, 600)), "human": z}
    z[200:] = -1
    levels = ["low", "mid", "high", "top"]
    table = pd.DataFrame(
        {name: pd.Categorical.from_codes(each, levels, True) for name, each in codes.items()}
    ).assign(g=np.arange(600) % 2)
    model = UpgradedMixture.from_formula(
        "judge ~ human", table, kernels.Misclassification(), by="g"
    )
    above = [
        "I(human >= 'mid')",
        lambda z: (z > "low") & (z < "top"),
        fn.Smooth(lambda z, weights: weights @ (z > "low")),
    ]
    res = pickle.loads(pickle.dumps(model.fit(above)))
    plain = res.functional("I(human != 'low')")
    for found in (res, res.functional(above)):
        assert_allclose(found.params, plain.params.repeat(3), atol=1e-6)
        assert_allclose(found.conf_int(0.2).iloc[:2], plain.conf_int(0.2).iloc[[0, 0]])
    assert_allclose(res.predict(h=above[1]), res.predict(h="I(human != 'low')"))
    exact = table.human.dropna()
    alone = UpgradedMixture(None, exact, res.groups[0].kernel).fit("I(z < 'high')")
    assert alone.params.item() == pytest.approx((exact < "high").mean())
