"""Looks for slow corners: every call for every kernel, and the fit on awkward data.

    python benchmarks/sweep.py shapes [ROWS ...]
    python benchmarks/sweep.py calls [ROWS ...]

Each cell is one run, in seconds, stopped at a limit.
"""

import pickle
import signal
import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from workloads import WORKLOADS, fitted, print_header, print_row, two_bumps, warm_up, workload

from upgradedmix import functionals as fn
from upgradedmix import kernels

LIMIT = 20

# Each η, with the scale of the noise.
SHAPES = {
    "skewed": (lambda rng, size: rng.lognormal(size=size), 0.3),
    "heavy-tailed": (lambda rng, size: rng.standard_t(2, size), 0.5),
    "Cauchy": (lambda rng, size: rng.standard_cauchy(size), 0.5),
    "heaped": (lambda rng, size: np.round(2 * two_bumps(rng, size)) / 2, 0.5),
    "small noise": (two_bumps, 0.01),
    "large noise": (two_bumps, 10.0),
}

CALLS = {
    "summary": lambda res: res.summary().as_text(),
    "functional": lambda res: res.functional(lambda z: np.sin(z if z.ndim == 1 else z[:, 0])).bse,
    "profile": lambda res: res.functional(below_median(res)).conf_int(method="profile"),
    "band": lambda res: res.cdf_band(),
    "predict": lambda res: res.predict(),
    "plot_cdf": lambda res: plt.close(res.plot_cdf()),
    "plot_fit": lambda res: plt.close(res.plot_fit()),
    "plot_gradient": lambda res: plt.close(res.plot_gradient()),
    "save": pickle.dumps,
}


def below_median(res):
    support = res.distribution.support
    return fn.Cdf(np.quantile(support, 0.5, axis=0, method="lower"))


def stop(*_):
    raise TimeoutError


def timed(job, *arguments):
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(LIMIT)
    start = time.perf_counter()
    try:
        result = job(*arguments)
    except ValueError:
        return None, "refused"
    except TimeoutError:
        return None, f"> {LIMIT}"
    finally:
        signal.alarm(0)
    return result, f"{time.perf_counter() - start:.2f}"


def splits(sizes):
    return [(rows, n) for rows in sizes for n in (rows, max(rows // 1000, 5))]


def shapes(sizes):
    print_header("Kernel", "Data", *(f"{m:,}, {n:,}" for m, n in splits(sizes)))
    for family in (kernels.Normal, kernels.Laplace):
        for name, (eta, scale) in SHAPES.items():
            rng, kernel = np.random.default_rng(7), family(scale)
            data = ((kernel.rvs(eta(rng, m), rng), eta(rng, n)) for m, n in splits(sizes))
            print_row(family.__name__, name, *(timed(fitted, x, z, kernel)[1] for x, z in data))


def calls(sizes):
    print_header("Kernel", "m, n", "fit and bse", *CALLS)
    for name in WORKLOADS:
        for m, n in splits(sizes):
            res, taken = timed(fitted, *workload(name, m, n, seed=7))
            others = [timed(call, res)[1] if res is not None else "" for call in CALLS.values()]
            print_row(name, f"{m:,}, {n:,}", taken, *others)


if __name__ == "__main__":
    warm_up()
    {"shapes": shapes, "calls": calls}[sys.argv[1]](
        [int(float(n)) for n in sys.argv[2:]] or [100, 10**4, 10**6]
    )
