"""Monte Carlo study of the default intervals, the band and the specification test.

    python benchmarks/monte_carlo.py coverage [EXAMPLE ...]   # every (η, m, n) cell
    python benchmarks/monte_carlo.py theorem [EXAMPLE ...]    # variances at m = n = 2,000
    python benchmarks/monte_carlo.py power                    # spec_test against wrong models

Each appends to a CSV file in benchmarks/results, and skips the cells that are already there.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from upgradedmix import UpgradedMixture, efficient_variance, kernels
from upgradedmix import functionals as fn

RESULTS = Path(__file__).parent / "results"
SIZES = [(200, 200), (2000, 200), (2000, 30), (10**5, 100)]
LEVELS = [0.05, 0.35, 0.65, 0.95]

# A profile interval holds the truth exactly when lr_test accepts it, which takes one fit instead
# of ten. Intervals themselves are found in one replication in this many, for their widths.
WIDTH_EVERY = 20

# Replications by study, and the share of them made for a costly example, or example and m.
REPS = {"coverage": 1000, "theorem": 4000, "power": 1000}
SHARES = {"location-scale": 0.5, "normal-2d": 0.3, ("normal-2d", 10**5): 0.04}

TWO_BUMPS = stats.Mixture(
    [stats.Normal(mu=2.5, sigma=0.5), stats.Normal(mu=5.0, sigma=1.0)], weights=[0.4, 0.6]
)
ETAS = {
    "skewed": stats.make_distribution(stats.gamma)(a=3.0),
    "two-bump": TWO_BUMPS,
}

# Each kernel, with the distribution of z's second coordinate if it has one.
EXAMPLES = {
    "normal": (kernels.Normal(0.5), None),
    "laplace": (kernels.Laplace(0.35), None),
    "poisson": (kernels.Poisson(exposure=2), None),
    "uniform-scale": (kernels.UniformScale(), None),
    "shifted-uniform": (kernels.ShiftedUniform(), None),
    "location-scale": (kernels.NormalLocationScale(), stats.uniform(0.4, 0.6)),
    "normal-2d": (kernels.MultivariateNormal(np.eye(2)), stats.norm()),
}


def draw(example, eta, size, rng):
    # The two-bump η puts 3e-7 of its mass below 0, where three of the kernels are undefined.
    first, second = np.abs(ETAS[eta].sample(size, rng=rng)), EXAMPLES[example][1]
    return first if second is None else np.column_stack([first, second.rvs(size, rng)])


def samples(example, eta, m, n, rep):
    rng = np.random.default_rng([zlib.crc32(f"{example} {eta} {m} {n}".encode()), rep])
    return EXAMPLES[example][0].rvs(draw(example, eta, m, rng), rng), draw(example, eta, n, rng)


def targets(example, eta):
    """Return the functionals of z, or of its first coordinate, and their true values."""
    of, truth = None if EXAMPLES[example][1] is None else 0, ETAS[eta]
    found = {"mean": (fn.Mean(of), truth.mean()), "std": (fn.Std(of), truth.standard_deviation())}
    found |= {f"q{100 * p:.0f}": (fn.Quantile(p, of), truth.icdf(p)) for p in (0.25, 0.5, 0.75)}
    found |= {f"F{p:.2f}": (fn.Cdf(float(truth.icdf(p)), of), p) for p in LEVELS}
    return {name: pair[0] for name, pair in found.items()}, np.array([v for _, v in found.values()])


def covers(res, functionals, truth):
    methods = res.interval_methods.to_numpy()
    profiled = np.isin(methods, ["profile", "profile+"])
    inside = np.zeros(len(truth), dtype=bool)
    for j in np.flatnonzero(profiled):
        try:
            inside[j] = res.lr_test((np.eye(len(truth))[j], truth[j])).pvalue > 0.05
        except ValueError:  # no distribution on the fitted support has the true value
            inside[j] = False
    # The longer interval may yet hold a value that the test rejects.
    profiled &= inside | (methods == "profile")
    if not profiled.all():
        others = {name: functionals[name] for name in res.params.index[~profiled]}
        inside[~profiled] = holds(res.functional(others).conf_int(), truth[~profiled])
    return inside


def holds(intervals, truth):
    return ((intervals[0] <= truth) & (truth <= intervals[1])).to_numpy()


def band_covers(band, eta):
    """Check both sides of every step, since the truth is continuous."""
    truth = ETAS[eta].cdf(band.index.to_numpy())
    half_width = (band["upper"] - band["cdf"]).max()
    upper_before = np.concatenate([[half_width], band["upper"].to_numpy()[:-1]])
    return bool(np.all(band["lower"] <= truth) and np.all(truth <= upper_before)), half_width


def coverage_cell(example, eta, m, n, reps):
    kernel, second = EXAMPLES[example]
    functionals, truth = targets(example, eta)
    rows, widths = [], []
    for rep in range(reps):
        x, z = samples(example, eta, m, n, rep)
        res = UpgradedMixture(x, z, kernel).fit(functionals, method="newton")
        inside = covers(res, functionals, truth)
        row = dict(zip(functionals, inside, strict=True))
        row |= {"converged": res.converged, "spec_size": res.spec_test().pvalue < 0.05}
        if second is None:
            row["band"], half_width = band_covers(res.cdf_band(), eta)
            row["band_to_dkw"] = half_width / np.sqrt(np.log(2 / 0.05) / (2 * n))
        if rep % WIDTH_EVERY == 0:
            ours = res.conf_int()
            alone = UpgradedMixture(None, z, kernel).fit(functionals, method="newton").conf_int()
            widths.append([ours[1] - ours[0], alone[1] - alone[0]])
            row["agreement"] = np.mean(holds(ours, truth) == inside)
        rows.append(row)
    ours, alone = np.mean(widths, axis=0)
    ratios = {f"width_{name}": ratio for name, ratio in zip(functionals, ours / alone, strict=True)}
    return pd.DataFrame(rows).astype(float).mean().to_dict() | ratios


def theorem_cell(example, eta, m, n, reps):
    kernel, second = EXAMPLES[example]
    functionals = {
        name: h
        for name, h in targets(example, eta)[0].items()
        if name in ("mean", "std", "q50", "F0.35")
    }
    ours, alone = [], []
    for rep in range(reps):
        x, z = samples(example, eta, m, n, rep)
        ours.append(UpgradedMixture(x, z, kernel).fit(functionals, method="newton").params)
        alone.append(UpgradedMixture(None, z, kernel).fit(functionals, method="newton").params)
    theory = efficient_variance(
        functionals, ETAS[eta] if second is None else [ETAS[eta], second], kernel, m, n
    )
    simulated = pd.DataFrame(ours).var()
    to_theory, to_alone = simulated / theory, simulated / pd.DataFrame(alone).var()
    return to_theory.add_prefix("theory_").to_dict() | to_alone.add_prefix("alone_").to_dict()


def power_cell(example, eta, m, n, reps):
    stated = {
        "scale x 2": (1.0, 0.0),
        "scale / 2": (0.25, 0.0),
        "shift 0.25": (0.5, 0.25),
        "shift 0.5": (0.5, 0.5),
    }
    rejections = {name: 0 for name in stated}
    for rep in range(reps):
        x, z = samples(example, eta, m, n, rep)
        for name, (scale, shift) in stated.items():
            res = UpgradedMixture(x + shift, z, kernels.Normal(scale)).fit(method="newton")
            rejections[name] += res.spec_test().pvalue < 0.05
    return {name: count / reps for name, count in rejections.items()}


STUDIES = {"coverage": coverage_cell, "theorem": theorem_cell, "power": power_cell}


def run(study, cells):
    path = RESULTS / f"{study}.csv"
    keys = ["example", "eta", "m", "n"]
    for cell in cells:
        table = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=keys)
        if cell not in set(table[keys].itertuples(index=False, name=None)):
            example, _, m, _ = cell
            reps = round(REPS[study] * SHARES.get((example, m), SHARES.get(example, 1)))
            found = STUDIES[study](*cell, reps)
            row = pd.DataFrame([dict(zip(keys, cell, strict=True)) | {"reps": reps} | found])
            print(row.round(3).to_csv(index=False), flush=True)
            pd.concat([pd.read_csv(path), row] if path.exists() else [row]).round(4).to_csv(
                path, index=False
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=list(STUDIES))
    parser.add_argument("examples", nargs="*", default=list(EXAMPLES))
    options = parser.parse_args()
    RESULTS.mkdir(exist_ok=True)
    if options.study == "coverage":
        cells = [(name, eta, *size) for size in SIZES for name in options.examples for eta in ETAS]
    elif options.study == "theorem":
        cells = [(name, "skewed", 2000, 2000) for name in options.examples]
    else:
        cells = [("normal", "two-bump", *size) for size in SIZES]
    run(options.study, cells)
