"""Times of the main job against np.sort, and of the other calls against the main job.

python benchmarks/speed.py [kernels] [calls] [pairs] [scale]
"""

import compileall
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from workloads import (
    fitted,
    print_header,
    print_row,
    seconds,
    sort_seconds,
    two_bumps,
    warm_up,
    workload,
)

import upgradedmix
from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

MILLION = 10**6
SHARED = ["Normal", "Logistic", "StudentT", "Additive", "Gamma", "ExponentialFamily", "Rounded"]
COUNTS = ["Poisson", "Binomial", "Misclassification"]
BY_ROW = [
    "Normal, uniform scales",
    "Normal, lognormal scales",
    "Poisson, exposure by row",
    "Binomial, trials by row",
]
ROUGH = ["Laplace", "UniformScale", "ShiftedUniform", "Window"]
CORNERED = ["Additive, triangular", "Additive, exponential", "Additive, gamma"]

# Kernel, m, n and the target: a multiple of the sort, or for dense kernels seconds.
KERNEL_TARGETS = [
    *((name, MILLION, MILLION, 10) for name in SHARED + COUNTS),
    *((name, MILLION, MILLION, 40) for name in BY_ROW),
    *((name, MILLION, n, 60) for name in ROUGH for n in (MILLION, 100)),
    ("Censored", MILLION, MILLION, 100),
    *((name, MILLION, n, "") for name in CORNERED for n in (MILLION, 100)),
    ("Laplace, uniform scales", 10**5, 10**5, ""),
    ("MultivariateNormal, 2-D", 10**5, 10**5, 1000),
    ("MultivariateNormal, 3-D", 10**4, 10**4, "5 s"),
    ("NormalLocationScale", 10**4, 10**4, "0.4 s"),
    ("Custom", 10**4, 10**4, "5 s"),
]


def peak_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def by_kernel():
    print_header("Kernel", "m", "n", "Seconds", "× sort", "Target", "Peak MB")
    for name, m, n, target in KERNEL_TARGETS:
        job = partial(fitted, *workload(name, m, n))
        taken = seconds(job)
        ratio = taken / sort_seconds(m + n)
        print_row(
            name,
            f"{m:,}",
            f"{n:,}",
            f"{taken:.2f}",
            f"{ratio:,.1f}",
            target,
            f"{peak_megabytes(job):,.0f}",
        )


def calls():
    print_header("Call, with the fit", "m", "n", "Seconds", "× fit", "Target")
    x, z, kernel = workload("Normal", MILLION, 10**4)
    table = pd.DataFrame(
        {
            "x": np.append(x + 8, np.full(len(z), np.nan)),
            "z": np.append(np.full(len(x), np.nan), z + 8),
        }
    )
    x, z = x + 8, z + 8
    jobs = {
        "summary()": (lambda res: res.summary().as_text(), 3),
        "a profile interval": (lambda res: res.cdf(8).conf_int(method="profile"), 5),
        "a CDF at 200 points, with errors": (lambda res: res.cdf(np.linspace(5, 12, 200)).bse, 4),
        "cdf_band()": (lambda res: res.cdf_band(), 15),
        "fn.Gini, with its error": (lambda res: res.functional(fn.Gini()).bse, 2),
        "predict() for all rows": (lambda res: res.predict(), 4),
    }
    for (m, n), data, chosen in [
        ((MILLION, 10**4), (x, z, kernel), jobs),
        ((2000, 30), workload("Normal", 2000, 30), {"summary()": (jobs["summary()"][0], 6)}),
    ]:
        base = seconds(partial(fitted, *data), most=15)
        print_row("fit() and bse", f"{m:,}", f"{n:,}", f"{base:.3f}", 1, "")
        for title, (call, target) in chosen.items():
            taken = seconds(lambda call=call, data=data: call(fitted(*data)))
            print_row(title, f"{m:,}", f"{n:,}", f"{taken:.3f}", f"{taken / base:.1f}", target)
        if m == MILLION:
            taken = seconds(lambda: UpgradedMixture.from_formula("x ~ z", table, kernel).fit().bse)
            print_row("from_formula", f"{m:,}", f"{n:,}", f"{taken:.3f}", f"{taken / base:.1f}", 2)


def pairs():
    print_header("Kernel from 1,000 pairs, 10⁶ reports", "Seconds", "× known kernel", "Target")
    rng = np.random.default_rng(0)
    z = two_bumps(rng, MILLION + 1000)
    x = kernels.Normal(0.5).rvs(z, rng)

    def job(kernel, estimator="auto"):
        model = partial(UpgradedMixture, x[1000:], None, kernel, pairs=(x[:1000], z[:1000]))
        return seconds(lambda: model().fit(estimator=estimator).bse)

    for known in (kernels.Normal(0.5), kernels.StudentT(0.5, 20)):
        base, family = job(known), type(known)()
        for estimator in ("assisted", "mle"):
            taken = job(family, estimator)
            print_row(f"{family!r}, {estimator}", f"{taken:.2f}", f"{taken / base:.1f}", 5)
    print_header("Groups of 40 pairs and 160 reports", "Seconds")
    for count in (100, 1000):
        rows = np.arange(200 * count)
        table = pd.DataFrame({"x": x[rows], "z": z[rows], "group": rows % count})
        table.loc[40 * count :, "z"] = np.nan
        model = partial(UpgradedMixture.from_formula, "x ~ z", table, kernels.Normal(), by="group")
        print_row(f"{count:,}", f"{seconds(lambda model=model: model().fit().bse):.1f}")


def scale():
    print_header("m = n", "Seconds", "× sort", "Peak memory ÷ data")
    for size in (10**4, 10**5, MILLION, 10**7):
        job = partial(fitted, *workload("Normal", size, size))
        taken = seconds(job, budget=6)
        print_row(
            f"{size:,}",
            f"{taken:.3f}",
            f"{taken / sort_seconds(2 * size):.1f}",
            f"{peak_megabytes(job) / (16e-6 * size):.1f}",
        )
    # As pip does on installing; otherwise a checkout may be compiled at every import.
    compileall.compile_dir(upgradedmix.__path__[0], quiet=1)
    # A full garbage collection that statsmodels has made due can fall within the next import.
    for between in "pass", "gc.collect()":
        code = (
            "import gc; from time import perf_counter as now; a = now(); "
            f"import statsmodels.base.model; b = now(); {between}; c = now(); "
            "import upgradedmix; print((now() - c) / (b - a))"
        )
        added = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
        print(
            f"\nAfter statsmodels.base.model and {between}, our import adds {np.median(added):.1%}"
        )


if __name__ == "__main__":
    warm_up()
    tables = {"kernels": by_kernel, "calls": calls, "pairs": pairs, "scale": scale}
    for name in sys.argv[1:] or tables:
        tables[name]()
