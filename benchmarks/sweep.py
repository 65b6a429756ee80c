"""Looks for slow corners: every public call, for every kernel, on plain and awkward data.

    python benchmarks/sweep.py calls     every call, at 100, 1e4 and 1e6 rows
    python benchmarks/sweep.py ratios    the calls that have a target, as multiples of the fit
    python benchmarks/sweep.py awkward   every call on awkward data
    python benchmarks/sweep.py shapes    the fit alone on awkward data
    python benchmarks/sweep.py growth    the cost of each call over that on a tenth of the rows
    python benchmarks/sweep.py groups    by=, where a size is that of all groups together

Options narrow or widen any table, as in `calls --kernel Normal Poisson* --size 1e6,1e3`.
Each cell is the best of `--runs` runs, in CPU time: three for ratios and growth, otherwise one.
The calls of a run share one fit, so "save" finds the intervals of "summary" ready. A dash marks a
call that does not apply to the kernel.
"""

import argparse
import itertools
import pickle
import signal
import time
import tracemalloc
from fnmatch import fnmatch
from functools import cached_property

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special
from workloads import SAME_LAW, WORKLOADS, print_header, print_row, two_bumps, warm_up

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

# Each η, with the scale of the noise.
SHAPES = {
    "skewed": (lambda rng, size: rng.lognormal(size=size), 0.3),
    "heavy-tailed": (lambda rng, size: rng.standard_t(2, size), 0.5),
    "Cauchy": (lambda rng, size: rng.standard_cauchy(size), 0.5),
    "heaped": (lambda rng, size: np.round(2 * two_bumps(rng, size)) / 2, 0.5),
    "small noise": (two_bumps, 0.01),
    "large noise": (two_bumps, 10.0),
}

# Stretching z makes most kernels' noise smaller. These need an argument changed.
NOISE = {
    "Gamma": lambda scale: kernels.Gamma(max(scale**-2, 0.5)),
    "Binomial": lambda scale: kernels.Binomial(np.ceil(2.5 / scale**2)),
    "Misclassification": lambda scale: kernels.Misclassification(
        (scale / 3 + np.eye(3)) / (scale + 1)
    ),
}

# These cost the most for each row, and take part up to this many.
MOST_ROWS = {
    **dict.fromkeys(["Additive, triangular", "Additive, exponential", "Additive, gamma"], 10**5),
    "Laplace, uniform scales": 10**4,
    "MultivariateNormal, 2-D": 10**5,
    "MultivariateNormal, 3-D": 10**4,
    "NormalLocationScale": 10**4,
    "Custom": 10**4,
}


class Case:
    """Fresh data for one kernel, and once `fit` has run its results."""

    def __init__(self, name, shape, m, n, groups=0):
        self.rng, self.name, self.shape, self.groups = np.random.default_rng(7), name, shape, groups
        kernel = WORKLOADS[name][0]
        if shape in SHAPES and name in NOISE:
            kernel = NOISE[name](SHAPES[shape][1])
        self.kernel = kernel(self.rng, m) if callable(kernel) else kernel
        self.x = SAME_LAW.get(name, self.kernel).rvs(self.draw(m), self.rng)
        self.z = self.draw(n)
        if self.kernel.categorical:
            labels = pd.Index(["low", "middle", "high"])
            self.x, self.z = (labels[codes.astype(int)] for codes in (self.x, self.z))
            self.kernel = kernels.Misclassification(
                kernel.matrix.set_axis(labels).set_axis(labels, axis=1)
            )

    def draw(self, size):
        z = WORKLOADS[self.name][1](self.rng, size)
        if self.kernel.categorical:
            return z
        first = z.reshape(size, -1)[:, 0]
        is_positive = self.name in ("Window", "Censored") or np.min(self.kernel.domain) == 0
        if self.shape in SHAPES:
            eta, scale = SHAPES[self.shape]
            values = eta(self.rng, size) * (1 if self.name in NOISE else 0.5 / scale)
            if np.max(self.kernel.domain) == 1:
                first[:] = special.expit(values)
            else:
                first[:] = np.abs(values) + 0.01 if is_positive else values
        # The Gini coefficient needs a positive mean.
        first += 0 if is_positive else 8
        return z

    @cached_property
    def table(self):
        """Both samples in one table, with per-row arguments as columns."""
        x, z = (pd.DataFrame(self.x).add_prefix("x"), pd.DataFrame(self.z).add_prefix("z"))
        table = pd.concat([x.assign(**self.kernel.per_row), z], ignore_index=True)
        return table.assign(group=np.arange(len(table)) % max(self.groups, 1))

    def from_formula(self):
        kernel, table = self.kernel, self.table
        if kernel.per_row:
            kernel = type(kernel)(**{name: name for name in kernel.per_row})
        formula = " ~ ".join(" + ".join(c for c in table if c[0] == side) for side in "xz")
        by = "group" if self.groups else None
        return UpgradedMixture.from_formula(formula, table, kernel, by=by)

    def from_table(self):
        if self.kernel.random_sample or self.groups:
            return self.from_formula()
        return UpgradedMixture.from_intervals(*np.vstack([self.x, np.c_[self.z, self.z]]).T)

    def build(self):
        return self.from_formula() if self.groups else UpgradedMixture(self.x, self.z, self.kernel)

    def fit(self):
        self.res = self.build().fit()
        assert self.res.converged and len(self.res.bse)

    def plot_kernel(self):
        """This needs pairs, and so a fit of its own."""
        pairs = SAME_LAW.get(self.name, self.kernel).rvs(self.z, self.rng), self.z
        plt.close(UpgradedMixture(self.x, None, self.kernel, pairs=pairs).fit().plot_kernel())

    def cdf(self, levels):
        return self.res.cdf(np.quantile(self.z[:10_000], levels, axis=0, method="lower"))

    def profile(self):
        if self.kernel.categorical:
            return self.res.functional(lambda z: z == "low").conf_int(method="profile")
        return self.cdf([0.5]).conf_int(method="profile")

    def functional(self):
        if self.kernel.categorical:
            return self.res.functional(lambda z: z != "low").bse
        return self.res.functional(lambda z: np.sin(z if z.ndim == 1 else z[:, 0])).bse

    def applies(self, call):
        kernel = self.kernel
        return not (
            (kernel.categorical and call in ("CDF", "Gini", "band"))
            or (self.groups and call.startswith("plot"))
            or (kernel.dim > 1 and call == "band")
            or (kernel.dim > 2 and call == "plot_gradient")
            or (kernel.per_row and call == "plot_kernel")
            or (not kernel.random_sample and call in NEED_A_SAMPLE)
        )


CALLS = {
    "fit": Case.fit,
    "model": Case.build,
    "formula": lambda case: case.from_table().fit().bse,
    "summary": lambda case: case.res.summary().as_text(),
    "functional": Case.functional,
    "Gini": lambda case: case.res.functional(fn.Gini(0 if case.z.ndim > 1 else None)).bse,
    "profile": Case.profile,
    "CDF": lambda case: case.cdf(np.unique(np.linspace(0.01, 0.99, 200))).bse,
    "band": lambda case: case.res.cdf_band(),
    "predict": lambda case: case.res.predict(),
    "spec_test": lambda case: case.res.spec_test(),
    "plot_cdf": lambda case: plt.close(case.res.plot_cdf()),
    "plot_fit": lambda case: plt.close(case.res.plot_fit()),
    "plot_gradient": lambda case: plt.close(case.res.plot_gradient()),
    "plot_kernel": Case.plot_kernel,
    "sample_size": lambda case: case.res.sample_size(case.res.bse.fillna(1) / 2),
    "save": lambda case: pickle.loads(pickle.dumps(case.res)),
    "pooled": lambda case: case.res.pooled().bse,
}
NEED_A_SAMPLE = ("spec_test", "plot_fit", "plot_kernel", "sample_size", "pooled")
UNGROUPED = [call for call in CALLS if call != "pooled"]

# Multiples of one fit with its standard errors, that fit included.
TARGETS = {"formula": 2, "summary": 3, "Gini": 2, "profile": 5, "CDF": 4, "band": 15, "predict": 4}
THIN_SUMMARY = 6

MOST_GROWTH = 12
GROWN = ["model", "summary", "Gini", "profile", "band", "predict", "plot_fit", "save"]

SIZES = ["100,100", "100,5", "1e4,1e4", "1e4,10", "1e6,1e6", "1e6,1e3"]
TABLES = {
    "calls": {},
    "ratios": {"size": ["1e6,1e4"], "call": list(TARGETS), "unit": "fits", "runs": 3},
    "awkward": {"size": SIZES[2:4], "shape": list(SHAPES)},
    "shapes": {
        "size": SIZES[2:],
        "shape": list(SHAPES),
        "call": [],
        "kernel": ["Normal", "Laplace"],
    },
    "growth": {"size": ["1e6,1e6"], "call": GROWN, "runs": 3},
    "groups": {"size": ["16e4,4e4"], "groups": 1000, "call": ["model", "predict", "pooled"]},
}


def stop(*_):
    raise TimeoutError


def measured(call, case, options):
    """Return the seconds or the peak megabytes of one call, or as text why there are none."""
    if not case.applies(call):
        return "-"
    if options.unit == "MB":
        tracemalloc.start()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, options.limit)
    start = time.process_time()
    try:
        CALLS[call](case)
        taken = time.process_time() - start
        return tracemalloc.get_traced_memory()[1] / 1e6 if options.unit == "MB" else taken
    except TimeoutError:
        return f"> {options.limit:g} s"
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:60]}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        tracemalloc.stop()


def costs(name, shape, m, n, options):
    """Return the cost of the fit, then of each call."""
    case = Case(name, shape, m, n, options.groups)
    if options.groups or "formula" in options.call:
        assert len(case.table)
    best = dict.fromkeys(["fit", *options.call], np.inf)
    for _, call in itertools.product(range(options.runs), best):
        if not isinstance(best[call], str):
            cost = "" if isinstance(best["fit"], str) else measured(call, case, options)
            best[call] = cost if isinstance(cost, str) else min(best[call], cost)
    return best


def cells(name, shape, m, n, options):
    found = costs(name, shape, m, n, options)
    tenth = costs(name, shape, m // 10, n // 10, options) if options.table == "growth" else {}
    for call, cost in found.items():
        if isinstance(cost, str) or isinstance(tenth.get(call), str):
            yield cost if isinstance(cost, str) else tenth[call]
        elif tenth:
            # The clock cannot tell shorter times apart.
            yield marked(cost / max(tenth[call], 0.004), MOST_GROWTH)
        elif options.unit == "fits" and call != "fit":
            target = THIN_SUMMARY if (call, m, n) == ("summary", 2000, 30) else TARGETS.get(call)
            yield marked(cost / found["fit"] + (call != "formula"), target or np.inf)
        else:
            yield f"{cost:.0f}" if options.unit == "MB" else f"{cost:.2f}"


def marked(ratio, target):
    return f"**{ratio:.1f}**" if ratio > target else f"{ratio:.1f}"


def sweep(options):
    names = [name for name in WORKLOADS if any(fnmatch(name, each) for each in options.kernel)]
    sizes = [[int(float(part)) for part in size.split(",")] for size in options.size]
    cases = list(itertools.product(names, options.shape))
    if not options.call:
        print_header("Kernel", "Data", *(f"{m:,}, {n:,}" for m, n in sizes))
        for case in cases:
            print_row(*case, *(next(cells(*case, m, n, options)) for m, n in sizes))
        return
    print_header("Kernel", "m, n", "fit", *options.call)
    for name, shape in cases:
        # A table of one size shows the dense kernels too, shrunk to their largest.
        for m, n in sizes:
            shrink = max(m // MOST_ROWS.get(name, m), 1)
            if shrink == 1 or len(sizes) == 1:
                m, n = m // shrink, max(n // shrink, 1)
                title = f"{name}: {shape}" if shape in SHAPES else name
                print_row(title, f"{m:,}, {n:,}", *cells(name, shape, m, n, options))


def read_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("table", choices=TABLES)
    add("--kernel", nargs="+", default=["*"], help="names in workloads.py; * is a wildcard")
    add("--size", nargs="+", default=SIZES, metavar="M,N")
    add("--shape", nargs="+", default=["plain"], choices=["plain", *SHAPES])
    add("--call", nargs="*", default=UNGROUPED[1:], choices=list(CALLS)[1:])
    add("--groups", type=int, default=0)
    add("--runs", type=int, default=1)
    add("--unit", default="seconds", choices=["seconds", "fits", "MB"])
    add("--limit", type=float, default=20, help="seconds after which a cell is given up")
    parser.set_defaults(**TABLES[parser.parse_args().table])
    return parser.parse_args()


if __name__ == "__main__":
    chosen = read_options()
    warm_up()
    plt.close(plt.subplots()[0])
    sweep(chosen)
