import csv
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.iolib import summary2
from statsmodels.iolib.summary import Summary

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.reporting import digits, escapes, summary_col

HOSTILE = ["<b>a</b> & b", "=1+1", "50%_{x}^2 $", "[a] \\input{b}", 'say "a, b"']


def samples(m=400, n=60):
    rng = np.random.default_rng(0)
    return rng.normal(size=m) + rng.normal(scale=0.5, size=m), rng.normal(size=n)


def fitted(x, z, scale=0.5, functionals="z", **options):
    model = UpgradedMixture(x, z, kernels.Normal(scale=scale), **options)
    return model.fit(functionals, method="newton")


def facts(summary):
    return {name.rstrip(":"): text for name, text in summary.tables[0].data}


def prose(summary):
    return " ".join(str(summary).split())


@pytest.fixture(scope="module")
def res():
    x, z = samples()
    return fitted([*x, np.nan], z, functionals=None, support=(-6, None), missing="drop")


@pytest.fixture(scope="module")
def hostile(res):
    return res.functional(dict.fromkeys(HOSTILE, "z"))


def test_the_facts_of_the_fit_are_stated(res):
    summary = res.summary()
    shown = facts(summary)
    assert isinstance(summary, Summary)
    assert shown["Observations"] == "60 direct, 400 indirect, 1 dropped"
    assert shown["Kernel"] == "Normal(scale=0.5)"
    assert shown["Support"].startswith("[-6, inf)")
    assert float(shown["Log-likelihood"]) == pytest.approx(res.llf, abs=5e-4)
    assert shown["Solver"].startswith("Newton, converged, optimality gap")
    assert f"p = {res.spec_test().pvalue:.3f}" in shown["Specification"]
    assert "rejects" not in str(res.summary(res.spec_test().pvalue * 0.9))
    assert "rejects" in str(res.summary(res.spec_test().pvalue * 1.1))


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_the_table_holds_the_results(res, alpha):
    header, *rows = res.summary(alpha).tables[1].data
    table = pd.DataFrame(rows, columns=header).set_index("")
    intervals = table[[f"[{alpha / 2}", f"{1 - alpha / 2}]"]].astype(float)
    np.testing.assert_allclose(table["estimate"].astype(float), res.params, atol=5e-4)
    np.testing.assert_allclose(table["std err"].astype(float), res.bse, rtol=0.05)
    np.testing.assert_allclose(intervals, res.conf_int(alpha), atol=5e-4)
    np.testing.assert_allclose(table["gain"].astype(float), res.relative_efficiency, rtol=0.01)
    assert list(table["interval"].str.lower()) == list(res.interval_methods)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-9), (0, 1e9)])
def test_digits_suit_the_scale_and_offset(offset, unit):
    x, z = samples()
    res = fitted(offset + unit * x, offset + unit * z, scale=unit / 2)
    error = res.bse["z"]
    for summary in (res.summary(), res.summary2()):
        row = next(line for line in str(summary).splitlines() if line.startswith("z "))
        shown = [float(cell) for cell in row.split()[1:3]]
        np.testing.assert_allclose(shown, [res.params["z"], error], rtol=0, atol=error / 100)


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3), st.integers(-30, 30))
def test_rounding_is_small_beside_the_standard_error(value, error, power):
    values, errors = np.array([value, 1]) * 10.0**power, np.array([error, 1]) * 10.0**power
    places = digits.row_places(values, errors, 1.0)[0]
    for each in (values[0], errors[0]):
        assert abs(float(digits.number(each, places)) - each) <= 0.051 * errors[0]


def test_a_rejected_kernel_is_said_in_words():
    x, z = samples()
    assert "The specification test rejects at the 5% level" in prose(fitted(x + 2, z).summary())


def test_nan_comes_with_its_reason():
    res = fitted(samples()[0], None)
    assert res.nan_reasons["z"] in prose(res.summary())
    assert "Specification" not in facts(res.summary())
    censored = UpgradedMixture.from_intervals([1, 2, 3], [1, 2, np.inf]).fit("z", method="newton")
    assert f"nan in z: {censored.nan_reasons['z']}" in prose(censored.summary())
    assert "gain" not in str(censored.summary())


def validation_table(chosen):
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    x = z + rng.normal(scale=0.5, size=400)
    return pd.DataFrame({"x": x, "z": np.where(chosen(x), z, np.nan), "g": ["a", "b"] * 200})


def test_a_validation_study_shows_its_estimator_kernel_and_checks():
    table = validation_table(lambda x: x > 0.3)
    res = UpgradedMixture.from_formula("x ~ z", table, kernels.Normal()).fit("z", method="newton")
    summary, pairs = res.summary(), table["z"].count()
    shown = facts(summary)
    assert shown["Estimator"].startswith("assisted")
    assert shown["Observations"].startswith(f"{pairs} direct ({pairs} paired), {400 - pairs} ind")
    assert shown["Kernel"] == "Normal(), estimated from the pairs"
    assert shown["Pairs vs other rows"].endswith("p < 0.001")
    assert "The pairs are not a random subsample" in prose(summary)
    printed = np.array([row[1:] for row in summary.tables[2].data[1:]], dtype=float)
    np.testing.assert_allclose(printed, res.kernel_params, atol=1e-3)


def test_groups_and_comparison_estimators_are_named():
    table = validation_table(lambda x: np.arange(400) < 100)
    model = UpgradedMixture.from_formula("x ~ z", table, kernels.Normal(), by="g")
    res = model.fit("z", method="newton")
    assert res.summary().title == "Distribution of z, by g"
    assert res.pooled().summary().title == "Distribution of z, pooled over g"
    assert [row[0] for row in res.summary().tables[1].data[1:]] == ["z[a]", "z[b]"]
    for name in ("naive", "direct"):
        shown = facts(model.fit("z", estimator=name, method="newton").summary())
        assert shown["Estimator"].startswith(name) and "Kernel" not in shown


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.texts = []
        self.feed(source)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    "table", [lambda res: res.summary(), lambda res: res.summary2(), lambda res: summary_col([res])]
)
def test_names_stay_text(hostile, table):
    summary = table(hostile)
    assert all(name in str(summary) for name in HOSTILE)
    assert set(HOSTILE) <= set(Page(summary.as_html()).texts)
    stubs = {row[0] for row in csv.reader(io.StringIO(summary.as_csv())) if row}
    assert {name.replace("=", "'=") for name in HOSTILE} <= stubs
    assert r"50\%\_\{x\}\textasciicircum{}2 \$ &" in summary.as_latex()
    assert r"{[}a] \textbackslash{}input\{b\} &" in summary.as_latex()


def test_negative_numbers_stay_numbers():
    assert [escapes.spreadsheet(cell) for cell in ("-1.5e-09", "-1+A1")] == ["-1.5e-09", "'-1+A1"]


def test_a_notebook_shows_the_summary(hostile):
    assert set(HOSTILE) <= set(Page(hostile._repr_html_()).texts)


def test_summary2_holds_frames_and_takes_more(res):
    summary = res.summary2(float_format="%.2f")
    assert isinstance(summary, summary2.Summary)
    np.testing.assert_array_equal(summary.tables[1]["estimate"], res.params)
    summary.add_dict({"Wave": "<3>", "Share": 0.5})
    assert {"<3>", f"{res.params['std']:.2f}"} <= set(Page(summary.as_html()).texts)
