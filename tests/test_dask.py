"""Partitioned data, on a real cluster of two worker processes."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from upgradedmix import UpgradedMixture, kernels

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

NORMAL = kernels.Normal(0.5)


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def draw(kernel, m=40_000, n=300):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=m + n) if kernel.categorical else rng.gamma(3, size=m + n)
    return kernel.rvs(z[n:], rng), z[:n]


def assert_same(first, second):
    first, second = first.fit(method="newton"), second.fit(method="newton")
    assert first.converged
    assert (first.nobs, first.nobs_dropped) == (second.nobs, second.nobs_dropped)
    assert first.llf == pytest.approx(second.llf, rel=1e-10)
    assert_allclose(first.params, second.params, atol=1e-7, rtol=0)
    assert_allclose(first.bse, second.bse, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    "kernel",
    [
        NORMAL,
        kernels.Logistic(0.4, intercept=3, slope=-2),
        kernels.Gamma(8),
        kernels.Poisson(),
        kernels.Misclassification([[0.8, 0.2], [0.1, 0.9]]),
    ],
    ids=repr,
)
def test_an_array_gives_the_fit_in_memory(client, kernel):
    x, z = draw(kernel)
    assert_same(UpgradedMixture(da.from_array(x, 3000), z, kernel), UpgradedMixture(x, z, kernel))


def test_a_series_may_have_missing_values_and_empty_partitions(client):
    x, z = draw(NORMAL)
    x = pd.Series(x).mask(lambda rows: rows.index < 15_000)
    parts = dd.from_pandas(x, 4), da.from_array(z)
    assert_same(*(UpgradedMixture(*data, NORMAL, missing="drop") for data in (parts, (x, z))))
    with pytest.raises(ValueError, match=r"x is missing .* row 5000"):
        UpgradedMixture(da.from_array(np.r_[np.ones(5000), np.nan], 2000), z, NORMAL)


def test_a_table_gives_the_fit_in_memory(client):
    x, z = draw(NORMAL)
    table = pd.DataFrame({"a": np.exp(x), "n": np.arange(len(x)) % 3}).assign(
        b=pd.Series(np.exp(z))
    )
    table.loc[:100, "a"] = table.loc[20_000:20_009, "a"] = np.nan
    unit = 2.0  # noqa: F841 (the formula uses it)
    arguments = {
        "formula": "np.log(a / unit) ~ np.log(b / unit)",
        "kernel": NORMAL,
        "freq_weights": "n",
    }
    partitioned = UpgradedMixture.from_formula(data=dd.from_pandas(table, 10), **arguments)
    assert_same(partitioned, UpgradedMixture.from_formula(data=table, **arguments))


def test_every_partitions_values_come_back_on_their_own_scale(client):
    table = dd.from_pandas(pd.DataFrame({"a": np.nan, "b": np.arange(1, 61) / 7}), 3)
    res = UpgradedMixture.from_formula("a ~ np.log(b)", table, NORMAL).fit(method="newton")
    assert res.functional("I(np.isin(b, np.arange(61) / 7))").params.iloc[0] == 1


@pytest.mark.slow
def test_the_bootstrap_runs_on_the_cluster(client):
    x, z = draw(NORMAL, 2000, 100)
    res = UpgradedMixture(da.from_array(x, 500), z, NORMAL).fit("z")
    with joblib.parallel_config("dask"), distributed.get_task_stream(client) as stream:
        remote = res.conf_int(0.2, "bootstrap", reps=20, rng=1, n_jobs=2)
    assert stream.data
    assert_allclose(remote, res.conf_int(0.2, "bootstrap", reps=20, rng=1))


def test_what_partitions_cannot_give_is_refused(client):
    x, z = da.arange(1.0, 100), [1.0, 2.0]
    table = dd.from_pandas(pd.DataFrame({"x": np.arange(20.0), "z": np.nan}), 2)
    cases = {
        "needs every row": lambda: UpgradedMixture(x, z, kernels.Laplace(1)),
        "still to be estimated": lambda: UpgradedMixture(x, z, kernels.Normal()),
        "vary by row": lambda: UpgradedMixture.from_formula("x ~ z", table, kernels.Normal("x")),
        "one value per row": lambda: UpgradedMixture(da.ones((4, 2), chunks=1), z, NORMAL),
        "by is not available": lambda: UpgradedMixture.from_formula("x ~ z", table, NORMAL, by="x"),
        "depends on other rows": lambda: UpgradedMixture.from_formula(
            "I(x - x.mean()) ~ z", table, NORMAL
        ),
        "needs the rows": lambda: UpgradedMixture(x, z, NORMAL).fit(estimator="naive"),
        "not kept": lambda: UpgradedMixture(x / 50, z, NORMAL).fit().predict(),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_closing_a_worker_mid_run_changes_nothing(client):
    x, z = draw(NORMAL)
    victim = next(iter(client.scheduler_info()["workers"]))

    def closing(block, block_id=None):
        worker = distributed.get_worker()
        if worker.address == victim:
            worker.blocks_read = getattr(worker, "blocks_read", 0) + 1
            if worker.blocks_read == 3:
                worker.loop.add_callback(worker.close)
        return block

    partitioned = da.from_array(x, 1000).map_blocks(closing, meta=x[:0])
    assert_same(UpgradedMixture(partitioned, z, NORMAL), UpgradedMixture(x, z, NORMAL))
    assert victim not in client.scheduler_info()["workers"]
