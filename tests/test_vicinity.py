"""Profiles on a window of a wide fit, against those on all of it."""

import numpy as np
import pytest
from scipy import stats

from upgradedmix import UpgradedMixture, kernels
from upgradedmix.routes import candidates
from upgradedmix.solver import vicinity

M = 450
KERNELS = {
    "normal": kernels.Normal(0.5),
    "by row": kernels.Normal(np.random.default_rng(1).uniform(0.3, 1, M)),
    "laplace": kernels.Laplace(0.4),
    "triangular": kernels.Additive(stats.triang(0.5, -1, 2)),
    "shifted uniform": kernels.ShiftedUniform(),
    "gamma": kernels.Gamma(90_000),
}


def fitted(kernel, m=M):
    rng = np.random.default_rng(0)
    z = rng.uniform(100, 200, m + 12)
    return UpgradedMixture(kernel.rvs(z[:m], rng), z[m:], kernel).fit(method="newton")


def both_ways(kernel, h, monkeypatch):
    """Return the windows that a test of ``h`` finds, its statistic, and that with no window."""
    res, windows, around = fitted(kernel).functional({"h": h}), [], vicinity.Vicinities.around
    hypothesis = f"h = {res.params.item() + 2 * res.bse.item()}"
    monkeypatch.setattr(
        vicinity.Vicinities, "around", lambda *a: windows.append(around(*a)) or windows[-1]
    )
    local = res.lr_test(hypothesis).statistic
    monkeypatch.setattr(vicinity.Vicinities, "around", lambda *_: None)
    return windows, local, res.lr_test(hypothesis).statistic


@pytest.mark.parametrize("name", KERNELS)
def test_a_window_gives_the_likelihood_ratio_of_the_whole(name, monkeypatch):
    (window,), local, whole = both_ways(KERNELS[name], lambda z: z <= 140, monkeypatch)
    assert len(window.route.rows) < M / 2
    assert whole > 1 and local == pytest.approx(whole, abs=0.01)


def test_a_window_holds_both_ends_of_a_band(monkeypatch):
    (window,), local, whole = both_ways(KERNELS["normal"], lambda z: abs(z - 150) < 2, monkeypatch)
    assert window.play[0] < 148 and window.play[1] > 152
    assert local == pytest.approx(whole, abs=0.01)


@pytest.mark.parametrize(
    ("kernel", "h"),
    [
        (kernels.Normal(np.where(np.arange(M) % 2, 30, 0.2)), lambda z: z <= 140),
        (KERNELS["normal"], lambda z: z * (z > 140)),
    ],
    ids=["rows that span the data", "a slope in a tail"],
)
def test_what_reaches_past_every_window_is_profiled_on_the_whole(kernel, h, monkeypatch):
    windows, local, whole = both_ways(kernel, h, monkeypatch)
    assert windows == [None] and local == whole


@pytest.mark.parametrize("hypothesis", ["q50 = 146", "mean = 153"])
def test_pricing_runs_of_candidates_finds_the_same_atoms(hypothesis, monkeypatch):
    res = fitted(kernels.UniformScale(), 5000)
    plain = res.lr_test(hypothesis).statistic
    monkeypatch.setattr(candidates, "_RUN", 16)
    assert res.lr_test(hypothesis).statistic == pytest.approx(plain, abs=1e-6)
