"""Try the default supports that keep outliers from getting atoms of their own.

    python benchmarks/heavy_tails.py

Each cell is the root mean squared error of the fit divided by that of z alone, so at most 1 is
the aim. "unbounded" is the same fit with a support that holds every row's own best z.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

from upgradedmix import UpgradedMixture, kernels

# m, n and replications: most where the gain is least, and so hardest to see.
DESIGNS = [(200, 200, 300), (2000, 30, 50), (10_000, 100, 50)]
ETAS = {
    "uniform": stats.uniform(-1.75, 3.5),
    "normal": stats.norm(),
    "lognormal": stats.lognorm(0.7),
    "t4": stats.t(4),
}
NOISES = [kernels.StudentT(1, 2), kernels.StudentT(0.5, 3), kernels.StudentT(1, 6)]
QUARTILES = [0.25, 0.5, 0.75]

# A count of 0 has its best log-rate at -inf, and a short time its best rate far beyond the rest.
FAMILIES = {
    "Poisson log-rate": (
        kernels.ExponentialFamily(lambda x: x, np.exp, lambda x: -special.gammaln(x + 1)),
        stats.norm(0.5, 0.7),
        lambda z, rng: rng.poisson(np.exp(z)),
    ),
    "exponential rate": (
        kernels.ExponentialFamily(np.negative, lambda z: -np.log(z), np.zeros_like),
        stats.gamma(6, scale=0.25),
        lambda z, rng: rng.exponential(1 / z),
    ),
    "normal mean": (
        kernels.ExponentialFamily(lambda x: 4 * x, lambda z: 2 * z * z, stats.norm(0, 0.5).logpdf),
        stats.lognorm(0.7),
        lambda z, rng: rng.normal(z, 0.5),
    ),
}


def cell(kernel, eta, draw, m, n, reps, unbounded):
    """Return the error ratios of one design, and how often Wald intervals cover."""
    truth = np.r_[eta.mean(), eta.std(), eta.ppf(QUARTILES)]
    alone, default, free, covered = [], [], [], []
    for rng in np.random.default_rng(0).spawn(reps):
        z, x = eta.rvs(n, random_state=rng), draw(eta.rvs(m, random_state=rng), rng)
        res = UpgradedMixture(x, z, kernel).fit(method="newton")
        alone.append(np.r_[z.mean(), z.std(), np.quantile(z, QUARTILES)])
        default.append(res.params)
        covered.append(np.abs(res.params - truth) < 1.96 * res.bse)
        if unbounded:
            everything = np.quantile(np.append(x, z), [0, 1])
            model = UpgradedMixture(x, z, kernel, support=everything)
            free.append(model.fit(method="newton").params)

    def ratios(estimates):
        errors = np.square(np.array([estimates, alone]) - truth).mean(axis=1)
        return np.sqrt(errors[0] / errors[1])

    mean, std, *quartiles = ratios(default)
    coverage = np.mean(covered, axis=0)
    return {
        "mean": mean,
        "std": std,
        "worst quartile": max(quartiles),
        "std, unbounded": ratios(free)[1] if unbounded else np.nan,
        "mean covered": coverage[0],
        "std covered": coverage[1],
    }


def main():
    rows = {}
    for (m, n, reps), (name, (kernel, eta, draw)) in product(DESIGNS, FAMILIES.items()):
        rows["family", m, n, name] = cell(kernel, eta, draw, m, n, reps, False)
    for kernel, (m, n, reps), (name, eta) in product(NOISES, DESIGNS, ETAS.items()):
        # An unbounded fit is slow, and one eta shows what it costs.
        compared = name == "normal"
        rows[f"t{kernel.df:g}", m, n, name] = cell(kernel, eta, kernel.rvs, m, n, reps, compared)
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main()
