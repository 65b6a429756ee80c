"""Random fits across kernels, sizes and shapes, each judged from an independent density.

    python benchmarks/stress.py --fits 10000
    python benchmarks/stress.py --fits 1000 --wide
    python benchmarks/stress.py --start 4711 --fits 1 --traceback

A fit is clean if it is certified by the audit in tests/, or refused for a cause that is real.
Seed k always makes the same problem.
"""

import argparse
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from upgradedmix import UpgradedMixture, kernels

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from kernel_audit import audit
from kernel_cases import CASES as TESTED
from kernel_cases import SPACES, Case, multivariate

CASES = TESTED | {
    "correlated plane": lambda s, u: multivariate(s**2 * np.array([[1, -1.998], [-1.998, 4]])),
    "correlated space": lambda s, u: multivariate(s**2 * (0.01 * np.eye(3) + 0.99)),
}
SECONDS = 30
TOL = 1e-8
SIZES = {0: 2, 1: 1, 2: 1, 5: 2, 20: 5, 60: 5, 200: 3, 500: 1, 4000: 0.15}
NOISES = {1e-4: 1, 0.02: 1, 0.3: 2, 1.0: 6, 4.0: 2, 100.0: 1}
# With --wide: rows so many, and so spread out, that the fast operators serve.
WIDE_SIZES = {0: 1, 5: 1, 60: 1, 700: 4, 1500: 3, 3500: 1}
WIDE_NOISES = {1e-4: 1, 0.003: 2, 0.02: 3, 0.1: 3, 0.3: 1}
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size) - 1,
    "heavy": lambda rng, size: rng.standard_cauchy(size),
    "heaped": lambda rng, size: np.rint(2 * rng.normal(size=size)) / 2,
    "two points": lambda rng, size: rng.choice([-1.0, 1.5], size),
    "constant": lambda rng, size: np.full(size, 0.7),
}
FROM_LINE = {
    "line": lambda g: g[:, 0],
    "positive": lambda g: np.exp(np.arcsinh(g[:, 0])),
    "unit": lambda g: special.expit(g[:, 0]),
    "labels": lambda g: 1.0 * np.digitize(g[:, 0], [0, 1]),
    "plane": lambda g: g[:, :2],
    "space": lambda g: g,
    "mean, sd": lambda g: np.c_[g[:, 0], 0.7 + np.tanh(g[:, 1]) / 2],
    "natural 2": lambda g: np.tanh(g[:, :2]) * [1, 0.75] - [0, 1.25],
    "natural 3": lambda g: np.tanh(g) * [1, 0.2, 0.1] - [0, 0.4, 0],
}
# These have a fixed noise, or a density that its own formula cannot give far from 0.
UNSHIFTED = ("window", "natural normal")


@dataclass(frozen=True)
class Trial:
    title: str
    case: Case
    x: np.ndarray
    z: np.ndarray
    support: object
    grid: np.ndarray | None
    method: str
    rounding: float
    """The relative error that floating point leaves in a likelihood."""


def pick(rng, weights):
    return list(weights)[
        rng.choice(len(weights), p=np.divide(list(weights.values()), sum(weights.values())))
    ]


def make_trial(seed: int, wide: bool = False) -> Trial:
    rng = np.random.default_rng(seed)
    name, shape = list(CASES)[seed % len(CASES)], rng.choice([*SHAPES, "usual", "usual"])
    sizes, noises = (WIDE_SIZES, WIDE_NOISES) if wide else (SIZES, NOISES)
    m, n, noise = pick(rng, sizes), pick(rng, sizes), pick(rng, noises)
    m = m or 10 * (n == 0)
    u = rng.random(m)
    space = CASES[name](1.0, u).space
    if space not in ("line", "positive", "unit"):
        most = 1500 if wide else 500
        m, n, u = min(m, most), min(n, most), u[:most]
    unit, offset = 1.0, 0.0
    if space in ("line", "plane", "space") and name not in UNSHIFTED:
        unit = pick(rng, {1.0: 8, 1e-9: 1, 1e9: 1})
        offset = unit * pick(rng, {0.0: 8, 1e3: 1, -1e6: 1})
    case = CASES[name](noise * unit, u)
    if shape == "usual":
        truth = SPACES[space](rng, m + n)
    else:
        truth = FROM_LINE[space](SHAPES[shape](rng, (m + n, 3)))
    truth = offset + unit * truth
    z = truth[m:]
    x = case.law.draw(truth[:m], rng) if m else np.empty((0, *case.kernel.x_shape))
    low, high = truth.min(axis=0), truth.max(axis=0)
    support, grid, extra = None, None, pick(rng, {"": 7, "bounded": 2, "grid": 1})
    if space == "labels" or not np.all(low < high):
        extra = ""
    if extra == "bounded":
        support = np.c_[low, high].squeeze().tolist()
    if extra == "grid":
        support = np.c_[low, high].squeeze().tolist()
        grid = np.unique(
            rng.uniform(low, high, (pick(rng, {3: 1, 40: 2, 1000: 1}), *z.shape[1:])), axis=0
        )
    method = pick(rng, {"conic": 1, "newton": 1})
    title = f"{name}, {shape}, {m=} {n=} {noise=:g} {unit=:g} {offset=:g} {extra} {method}"
    widths = np.abs(truth).max() / (noise * unit)
    # The terms of a natural family's log-density are the square of that, and cancel.
    rounding = np.finfo(float).eps * (widths**2 / 10 if name == "natural normal" else widths)
    return Trial(title, case, x, z, support, grid, method, rounding)


def is_real(cause: str, trial: Trial) -> bool:
    """Whether the data do have the fault that the refusal names."""
    case, x, z = trial.case, trial.x, trial.z
    if "No allowed z can produce" in cause and trial.grid is not None:
        points = np.concatenate([trial.grid, z])
        with np.errstate(all="ignore"):
            return not (case.law.logpdf(x, points[:, None]) > -np.inf).any(axis=0).all()
    if "no direct sd" in cause:
        return not len(z)
    if "can keep rising" in cause:
        return trial.support is None and not (len(z) and np.all(np.ptp(z, axis=0) > 0))
    if "no observations that say anything" in cause:
        return not len(z) and bool(np.isinf(x).all())
    return "x is 0" in cause and bool(np.any(x == 0))


def judge(trial: Trial, summarise: bool) -> str:
    """Return "certified" or "refused"; raise on anything else."""
    try:
        model = UpgradedMixture(trial.x, trial.z, trial.case.kernel, support=trial.support)
        res = model.fit(method=trial.method, grid=trial.grid)
    except ValueError as error:
        if is_real(str(error), trial):
            return "refused"
        raise
    unexplained = ~np.isfinite(res.params + res.bse) & ~res.params.index.isin(res.nan_reasons.index)
    assert not unexplained.any(), f"no reason for {res.params[unexplained].to_dict()}"
    if len(trial.z) > 1:
        # A singular information matrix shows as an error far wider than the distribution.
        atoms = res.distribution.support
        width = np.ptp(atoms[np.isfinite(atoms)])
        assert not res.bse.iloc[0] > 3 * width + 1e-12, f"a standard error of {res.bse.iloc[0]:.3g}"
    if summarise:
        res.summary()
        assert not res.conf_int()[res.bse.notna()].isna().any(axis=None), "a NaN interval"
        assert np.all(np.isfinite(res.predict())) or res.params.isna().any(), "NaN predicted"
    gap, llf = audit(trial.case, trial.x, trial.z, res, trial.grid)
    slack = 50 * trial.rounding
    assert gap <= TOL + slack, (
        f"false convergence: gap {gap:.1e}, reported {res.optimality_gap:.1e}"
    )
    allowed = (1e-9 + slack) * (res.nobs + abs(llf))
    assert abs(llf - res.llf) <= allowed, f"llf is {llf:.9g}, reported {res.llf:.9g}"
    return "certified"


def _hang(*_):
    raise TimeoutError(f"over {SECONDS} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--kernel", default="", help="only the cases whose name holds this")
    parser.add_argument("--summaries", action="store_true", help="also summarise and predict")
    parser.add_argument("--wide", action="store_true", help="more rows, and less noise")
    parser.add_argument("--traceback", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("error")
    signal.signal(signal.SIGVTALRM, _hang)
    outcomes, slowest = Counter(), (0.0, "")
    for seed in range(options.start, options.start + options.fits):
        if options.kernel not in list(CASES)[seed % len(CASES)]:
            continue
        trial, began = make_trial(seed, options.wide), time.process_time()
        kernel = trial.case.kernel
        if options.wide and not (
            kernel.smooth or kernel.shifts or isinstance(kernel, kernels.Additive)
        ):
            continue
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        try:
            outcomes[judge(trial, options.summaries)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            print(f"{seed} {trial.title}: {str(error)[:70]} ({where})", flush=True)
            if options.traceback:
                traceback.print_exc()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        slowest = max(slowest, (time.process_time() - began, f"{seed} {trial.title}"))
    print(
        dict(outcomes), f"in {time.process_time():.0f} s; slowest {slowest[0]:.1f} s: {slowest[1]}"
    )
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
