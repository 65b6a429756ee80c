import copy
import io
import pickle
import pickletools
import subprocess
import sys
import threading
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.iolib.smpickle import load_pickle
from statsmodels.tools.sm_exceptions import ValueWarning

from upgradedmix import UpgradedMixture, UpgradedMixtureResults, kernels
from upgradedmix import functionals as fn
from upgradedmix.storage import plain, restore

STORED = Path(__file__).parent / "stored"


def table(size=240):
    rng = np.random.default_rng(0)
    z = rng.gamma(9, size=size)
    frame = pd.DataFrame(
        {
            "x": z * np.exp(rng.normal(0, 0.1, size)),
            "z": np.where(np.arange(size) % 3 == 0, z, np.nan),
            "se": rng.uniform(0.8, 1.2, size),
            "group": rng.choice(["b", "a"], size),
            "chance": 1 / 3,
            "times": rng.integers(1, 3, size),
        },
        index=[f"unit {j}" for j in range(size)],
    )
    frame.iloc[1, 0] = np.nan
    frame["seen"] = pd.cut(frame["x"], [0, 9, 99], labels=["low", "high"])
    frame["true"] = pd.cut(frame["z"], [0, 9, 99], labels=["low", "high"])
    return frame


def fitted(formula, kernel, functionals="z + I(z > 9)", **options):
    model = UpgradedMixture.from_formula(formula, table(), kernel, **options)
    return model.fit(functionals, method="newton")


def with_formula_and_lambdas():
    line = 9.0

    def halved(z):
        return z / 2

    wanted = {"over": "I(z > 2)", "half": "halved(z) + 0", "tail": lambda z: z > np.log(line)}
    kernel = kernels.Normal(scale=0.1)
    model = UpgradedMixture.from_formula("np.log(x) ~ np.log(z)", table(), kernel, support=(0, 4))
    return model.fit(wanted, method="newton")


def plane():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(60, 2)), pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"])
    model = UpgradedMixture(x, z, kernels.MultivariateNormal(np.eye(2) / 4), support=[(-9, 9)] * 2)
    return model.fit("a + I(a * b)", method="newton")


def grouped():
    return fitted("x ~ z", kernels.Normal(), by="group")


CASES = {
    "lambdas": with_formula_and_lambdas,
    "per-row": lambda: fitted("x ~ z", kernels.Normal(scale="se"), freq_weights="times"),
    "scipy": lambda: fitted("x ~ z", kernels.Additive(stats.logistic(scale=0.5))),
    "custom": lambda: fitted("x ~ z", kernels.Custom(lambda x, z: stats.norm.logpdf(x - z)), "z"),
    "weighted": lambda: fitted("x ~ z", kernels.Normal(), fn.Gini("z"), selection_prob="chance"),
    "labels": lambda: fitted("seen ~ true", kernels.Misclassification(), None),
    "plane": plane,
    "groups": grouped,
    "one group": lambda: grouped().groups["b"],
    "pooled": lambda: grouped().pooled(),
    "transform": lambda: grouped().transform(lambda params: params["z[a]"] - params["z[b]"]),
    "censored": lambda: UpgradedMixture.from_intervals([1, 2, 3, 4], [1, 3, 3, np.inf]).fit(
        [fn.Mean(), fn.Cdf(2)], method="newton"
    ),
}


def reloaded(results):
    return pickle.loads(pickle.dumps(results))


def state_of(results):
    return results.__reduce__()[1][0]


def assert_same_numbers(loaded, results):
    assert type(loaded) is UpgradedMixtureResults
    assert str(loaded.summary()) == str(results.summary())
    pd.testing.assert_frame_equal(loaded.summary_frame(), results.summary_frame(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.cov_params(), results.cov_params(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.conf_int(0.3, "wald"), results.conf_int(0.3, "wald"))
    pd.testing.assert_frame_equal(loaded.distribution.to_frame(), results.distribution.to_frame())


@pytest.mark.parametrize("case", CASES)
def test_results_come_back_whole(case, monkeypatch):
    results = CASES[case]()
    with monkeypatch.context() as patch:
        patch.setattr(UpgradedMixture, "fit", None)  # Saved numbers need no fit.
        loaded, bare = reloaded(reloaded(results)), reloaded(results)
        bare.remove_data()
        assert_same_numbers(loaded, results)
        assert_same_numbers(reloaded(bare), results)
    pd.testing.assert_frame_equal(loaded.conf_int(0.2), results.conf_int(0.2), rtol=1e-6)
    pd.testing.assert_frame_equal(
        pd.DataFrame(loaded.predict()), pd.DataFrame(results.predict()), rtol=1e-6
    )
    if not results.is_pooled:
        assert list(loaded.groups) == list(results.groups)


def test_loaded_results_give_new_parameters_and_plots():
    results = grouped()
    loaded = reloaded(results)
    for derive in (
        lambda res: res.quantile(0.3),
        lambda res: res.pooled(),
        lambda res: res.groups["a"].cdf(8),
        lambda res: res.transform(np.sum),
    ):
        assert_same_numbers(reloaded(derive(loaded)), derive(results))
    pd.testing.assert_frame_equal(loaded.cdf_band(), results.cdf_band())
    pd.testing.assert_series_equal(loaded.sample_size(0.1), results.sample_size(0.1))
    options = {"alpha": 0.5, "method": "bootstrap", "reps": 5, "rng": 0}
    pd.testing.assert_frame_equal(loaded.conf_int(**options), results.conf_int(**options))


def test_results_on_partitioned_data_load_without_it():
    rng = np.random.default_rng(0)
    x = dask.array.from_array(rng.normal(size=20_000), chunks=5000)
    results = UpgradedMixture(x, rng.normal(size=50), kernels.Normal(scale=0.5)).fit("z")
    loaded = reloaded(results)
    assert_same_numbers(loaded, results)
    assert_same_numbers(loaded.cdf(0), results.cdf(0))


def test_a_file_names_one_function_and_no_class(tmp_path):
    results = fitted("seen ~ true", kernels.Misclassification(), None, by="group")
    results.save(tmp_path / "results.pickle")
    named = []

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.append(f"{module}.{name}")
            return super().find_class(module, name)

    saved = (tmp_path / "results.pickle").read_bytes()
    assert_same_numbers(Reader(io.BytesIO(saved)).load(), results)
    assert named == ["upgradedmix.storage.restore"]
    assert "code" not in {text for _, text, _ in pickletools.genops(saved)}
    assert_same_numbers(load_pickle(tmp_path / "results.pickle"), results)


def test_the_stored_file_of_format_1_opens():
    """Written from Misclassification([[.8, .2], [.1, .9]]), z (70, 30) and x (590, 410) times.

    The expected values are those of the closed form.
    """
    results = UpgradedMixtureResults.load(STORED / "misclassified-1.pickle")
    assert results.params["P(1)"] == pytest.approx(0.3, abs=1e-7)
    assert results.cov_params().iloc[1, 1] == pytest.approx(3.997088677e-4, rel=1e-6)
    assert results.llf == pytest.approx(-737.94497694, abs=1e-6)
    assert "100 direct, 1,000 indirect" in str(results.summary())
    assert results.predict([1]).iloc[0, 1] == pytest.approx(0.27 / 0.41)
    assert results.functional("I(2 * z)").bse.iloc[0] ** 2 == pytest.approx(4 * 3.997088677e-4)


def test_the_stored_study_of_format_1_opens():
    """Written from `table()` in logs, under Normal(), by group and with selection_prob."""
    results = UpgradedMixtureResults.load(STORED / "study-1.pickle")
    assert list(results.params.index[:3]) == ["over[a]", "gini[a]", "q90[a]"]
    assert "estimated from the pairs in each group" in str(results.summary())
    assert results.nobs_pairs == 80 and results.nobs_dropped == 1
    assert results.predict().index[0] == "unit 2"
    wide, narrow = (np.ptp(results.conf_int(alpha), axis=1) for alpha in (0.05, 0.5))
    assert np.all(narrow < wide)


@pytest.mark.parametrize(
    "noise",
    [
        stats.Normal(mu=1, sigma=0.2),
        stats.Mixture([stats.Normal(mu=0, sigma=0.2), stats.Normal()], weights=[0.8, 0.2]),
        stats.truncate(stats.Normal(mu=0, sigma=2), -1, 1),
    ],
)
def test_scipys_normal_keeps_its_parameters(noise):
    kernel = kernels.Additive(noise)
    for copied in (plain.decode(plain.encode(kernel)), reloaded(kernel)):
        assert copied.noise.logpdf(0.5) == noise.logpdf(0.5)


@pytest.mark.slow
def test_scaled_and_truncated_scipy_noise_loads_in_a_new_process():
    noise = 0.5 * stats.truncate(stats.Logistic(), -9, 9)
    results = fitted("x ~ z", kernels.Additive(noise), "z")
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).kernel, end='')"
    shown = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(results))
    assert shown.decode() == repr(results.kernel)


def test_a_transform_saved_without_its_slopes_still_inverts_its_interval():
    results = CASES["weighted"]().transform(np.log)
    state = state_of(results)
    del state["estimates"]["slopes"]
    end = results.t_test([1]).conf_int()[0, 1]
    assert reloaded(restore(state)).t_test(([1], end)).pvalue == pytest.approx(0.05)


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match=r"format 99 by upgradedmix 7\.0.*Upgrade"):
        restore({**state_of(plane()), "version": 99, "release": "7.0"})


def test_another_maximum_is_reported():
    state = state_of(plane())
    state["fit"]["facts"]["llf"] += 1
    with pytest.warns(ValueWarning, match="not the saved"):
        restore(state).functional("b")


@pytest.mark.parametrize(
    ("case", "remedy"), [("lambdas", "Give them again"), ("custom", "fit the model again")]
)
def test_code_from_another_python_is_not_run(case, remedy, monkeypatch):
    results = CASES[case]()
    saved = pickle.dumps(results)
    with monkeypatch.context() as patch:
        patch.setattr(plain, "_PYTHON", "4.0")
        loaded = pickle.loads(saved)
        assert_same_numbers(loaded, results)
        with pytest.raises(ValueError, match=f"saved as code for Python 3.*{remedy}"):
            loaded.conf_int(0.2, "profile")
        saved = pickle.dumps(loaded)
    assert np.isfinite(pickle.loads(saved).sample_size(0.1)).all()


def test_an_annotation_that_cannot_be_evaluated_does_not_stop_a_save():
    def square(z: OnlyForTypeCheckers):  # noqa: F821
        return z * z

    results = fitted("x ~ z", kernels.Normal(scale=1), square)
    assert_same_numbers(reloaded(results), results)


def test_a_function_that_cannot_be_pickled_leaves_its_numbers():
    lock = threading.Lock()
    results = fitted("x ~ z", kernels.Normal(scale=1), lambda z: z + lock.locked())
    loaded = reloaded(results)
    assert_same_numbers(loaded, results)
    with pytest.raises(ValueError, match="could not be saved"):
        loaded.lr_test("h = 9")


@pytest.mark.parametrize("case", ["lambdas", "labels", "plane"])
def test_remove_data_keeps_predict_and_leaves_siblings_whole(case):
    results = CASES[case]()
    sibling, x = results.transform(np.sum), results.samples.x[:5]
    before = results.predict(x)
    results.remove_data()
    np.testing.assert_allclose(results.predict(x), before, rtol=1e-7)
    assert results.model.endog is None
    for needs_data in (results.predict, results.plot_fit, results.plot_gradient, results.model.fit):
        with pytest.raises(ValueError, match="data"):
            needs_data()
    np.testing.assert_allclose(sibling.predict()[:5], before)
    assert sibling.model.fit(method="newton").llf == results.llf


def test_remove_data_leaves_no_indirect_row_in_the_file():
    results = CASES["per-row"]()
    traces = results.samples.x[0].tobytes(), results.kernel.scale[0].tobytes(), b"unit 2"
    assert all(trace in pickle.dumps(results) for trace in traces)
    stream, bare = io.BytesIO(), copy.copy(results)
    bare.save(stream, remove_data=True)
    assert not any(trace in stream.getvalue() for trace in traces)
    new = {"x": [9.0], "kernel": kernels.Normal(scale=2)}
    np.testing.assert_allclose(bare.predict(**new), results.predict(**new))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2, name="row"),
        pd.Index([3, "a", 2.5]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["g", "t"]),
        pd.DatetimeIndex(["2020-01-01", "2020-02-01", "2021-01-01"]),
        pd.DatetimeIndex(["2020-01-01", "2020-07-01"], tz="Europe/Oslo"),
        pd.interval_range(0, 3),
    ],
)
def test_row_labels_survive(index):
    pd.testing.assert_index_equal(plain.decode(plain.encode(index)), index)
