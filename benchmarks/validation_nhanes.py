"""Coverage and precision of the default fit against PPI++, with NHANES as the population.

    python benchmarks/validation_nhanes.py nhanes.csv [--reps 1000]

The file joins the NHANES 2017-18 tables DEMO_J, BMX_J and WHQ_J. Needs ``pip install ppi-python``.
"""

import argparse

import numpy as np
import pandas as pd
from ppi_py import ppi_mean_pointestimate, ppi_quantile_pointestimate

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

SIZES = [(100, 5_000), (300, 20_000), (1_000, 50_000)]
CDF_LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]
QUARTILES = [0.25, 0.5, 0.75]


def populations(path):
    """Return the reported and the measured values, in kg and cm, of adults not pregnant."""
    table = pd.read_csv(path, na_values={"WHD010": [7777, 9999], "WHD020": [7777, 9999]})
    table = table[(table.RIDAGEYR >= 20) & (table.RIDEXPRG != 1)]
    table = table.dropna(subset=["WHD020", "WHD010", "BMXWT", "BMXHT"])
    x = table[["WHD020", "WHD010"]].to_numpy() * [0.45359237, 2.54]
    z = table[["BMXWT", "BMXHT"]].to_numpy()
    return {"weight": (x[:, 0], z[:, 0]), "height": (x[:, 1], z[:, 1]), "obesity": (x, z)}


def bmi(z):
    return z[:, 0] / (z[:, 1] / 100) ** 2


def ppi_mean(h, x, z, reports):
    return ppi_mean_pointestimate(*(1.0 * h(part) for part in (z, x, reports))).item()


def ppi_std(x, z, reports):
    mean = ppi_mean(lambda v: v, x, z, reports)
    return np.sqrt(ppi_mean(lambda v: (v - mean) ** 2, x, z, reports))


def ppi_quantile(p, x, z, reports):
    """The package has no power tuning for quantiles, so this is plain PPI."""
    values, counts = np.unique(reports, return_counts=True)
    return ppi_quantile_pointestimate(z, x, values, p, exact_grid=True, w_unlabeled=1.0 * counts)


def targets(z):
    """Return, by name, our functional, the population's value and the rival estimator."""

    def mean_of(h):
        return h, np.mean(h(z)), lambda *data: ppi_mean(h, *data)

    if z.ndim > 1:
        return {"mean BMI": mean_of(bmi), "P(BMI >= 30)": mean_of(lambda v: bmi(v) >= 30)}
    found = {"mean": mean_of(lambda v: v), "std": (fn.Std(), z.std(), ppi_std)}
    for p in QUARTILES:
        truth = np.quantile(z, p, method="inverted_cdf")
        found[f"q{100 * p:.0f}"] = fn.Quantile(p), truth, lambda *data, p=p: ppi_quantile(p, *data)
    for p in CDF_LEVELS:
        t = np.quantile(z, p)
        found[f"cdf{100 * p:.0f}"] = mean_of(lambda v, t=t: v <= t)
    return found


def simulate(x, z, n, m, reps, rng):
    wanted = targets(z)
    functionals, truth, rivals = zip(*wanted.values(), strict=True)
    kernel = kernels.Normal() if z.ndim == 1 else kernels.MultivariateNormal()
    # In two dimensions a grid makes the assisting fit ten times quicker.
    options = (
        {"method": "newton"} if z.ndim == 1 else {"method": "newton", "grid": 100, "tol": 1e-3}
    )
    ours, theirs, alone, covered, banded = [], [], [], [], []
    for _ in range(reps):
        pairs, others = rng.integers(len(z), size=n), rng.integers(len(z), size=m)
        model = UpgradedMixture(x[others], None, kernel, pairs=(x[pairs], z[pairs]))
        res = model.fit(list(functionals), **options)
        low, high = res.conf_int().to_numpy().T
        ours.append(res.params.to_numpy())
        covered.append((low <= truth) & (truth <= high))
        theirs.append([rival(x[pairs], z[pairs], x[others]) for rival in rivals])
        alone.append(model.fit(list(functionals), method="newton", estimator="direct").params)
        if z.ndim == 1 and len(banded) < reps / 4:
            banded.append(band_covers(res.cdf_band(), np.sort(z)))
    ours, theirs, alone = (np.square(np.subtract(each, truth)) for each in (ours, theirs, alone))
    ratio = theirs.mean(axis=0) / ours.mean(axis=0)
    table = {
        "coverage": np.mean(covered, axis=0),
        "gain over z": alone.mean(axis=0) / ours.mean(axis=0),
        "gain over PPI++": ratio,
        "its MC error": (theirs - ratio * ours).std(axis=0) / ours.mean(axis=0) / np.sqrt(reps),
    }
    return pd.DataFrame(table, list(wanted)).T, np.mean(banded) if banded else np.nan


def band_covers(band, population):
    at = np.union1d(population, band.index)
    rows = np.searchsorted(band.index, at, side="right") - 1
    truth = np.searchsorted(population, at, side="right")[rows >= 0] / len(population)
    edges = band.iloc[rows[rows >= 0]]
    return np.all((edges["lower"] <= truth) & (truth <= edges["upper"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--reps", type=int, default=1000)
    parser.add_argument("--only", nargs="+", default=["weight", "height", "obesity"])
    parser.add_argument("--sizes", nargs=2, type=int, action="append", metavar=("PAIRS", "REPORTS"))
    options = parser.parse_args()
    over_cdf = []
    for name, (x, z) in populations(options.path).items():
        for n, m in (options.sizes or SIZES) if name in options.only else ():
            table, band = simulate(x, z, n, m, options.reps, np.random.default_rng([n, m]))
            print(f"\n{name}: {n} pairs, {m} reports; the band covers {band:.3f}")
            print(table.round(3).to_string(), flush=True)
            over_cdf += table.filter(regex=r"cdf|P\(").loc["gain over PPI++"].tolist()
    print(f"\nMean gain over PPI++ on probabilities: {np.mean(over_cdf):.3f}")


if __name__ == "__main__":
    main()
