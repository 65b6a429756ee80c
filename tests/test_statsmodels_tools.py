"""statsmodels' own checks, and the table tools that take its results."""

import numpy as np
import pytest
from stargazer.stargazer import Stargazer
from statsmodels.base.tests import test_generic_methods, test_shrink_pickle
from statsmodels.iolib.summary2 import summary_col
from statsmodels.tools._testing import check_ftest_pvalues, check_ttest_tvalues

from upgradedmix import UpgradedMixture, kernels


def model(m=500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=m) + rng.normal(scale=0.5, size=m)
    return UpgradedMixture(x, rng.normal(size=50), kernels.Normal(scale=0.5))


def test_generic_t_and_f_checks():
    results = model().fit(method="newton")
    check_ftest_pvalues(results)
    # The check takes conf_int to be Wald's, which is the default only for some parameters.
    check_ttest_tvalues(results.functional("z + I(2 * z + 1)"))
    check_ttest_tvalues(results.functional("z").transform(np.exp))
    check_ttest_tvalues(results._results)
    checks = test_generic_methods.CheckGenericMixin()
    checks.results = results._results
    checks.test_ttest_tvalues()


@pytest.mark.parametrize(
    "name", ["test_pickle_wrapper", "test_remove_data_pickle", "test_remove_data_docstring"]
)
def test_generic_pickle_checks(name):
    checks = test_shrink_pickle.RemoveDataPickle()
    checks.results = model(20_000).fit("z", method="newton")
    checks.estimate_model = lambda: checks.results
    checks.xf, checks.predict_kwds, checks.reduction_factor = np.array([0.0, 1.0]), {}, 0.1
    getattr(checks, name)()


@pytest.fixture(scope="module")
def columns():
    fits = [
        model().fit("z", estimator=name, method="newton") for name in ("naive", "direct", "mle")
    ]
    return [*fits, fits[-1].cdf(1)]


def test_summary_col_names_each_columns_own_parameters(columns):
    table = summary_col(columns, model_names=["naive", "direct", "efficient", "tail"]).tables[0]
    assert list(table.index) == ["z", "", "cdf(1)", ""]
    assert list(table.loc["z"]) == [*(f"{each.params['z']:.4f}" for each in columns[:3]), ""]
    assert table.iloc[3, 3] == f"({columns[3].bse['cdf(1)']:.4f})"


def test_stargazer_shows_estimates_errors_and_sizes(columns):
    latex = Stargazer(columns).render_latex()
    rows = {line.split("&")[0].strip(): line for line in latex.splitlines()}
    assert all(f"{each.params['z']:.3f}" in rows["z"] for each in columns[:3])
    assert f"{columns[3].params['cdf(1)']:.3f}" in rows["cdf(1)"]
    assert f"({columns[2].bse['z']:.3f})" in latex
    assert "500 & 50 & 550 & 550" in rows["Observations"]
