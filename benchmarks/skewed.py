"""How often the default interval holds the mean, spread and Gini coefficient of a lognormal z.

python benchmarks/skewed.py [--reps 400]
"""

import argparse

import numpy as np
from scipy import special, stats
from workloads import print_header, print_row

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

KERNEL, M, N = kernels.Normal(0.5), 2000, 100
SIGMAS = 1.0, 1.5
MODELS = {
    "Assisted, from pairs": lambda x, z: UpgradedMixture(
        x[N:], None, kernels.Normal(), pairs=(x[:N], z[:N])
    ),
    "Known kernel": lambda x, z: UpgradedMixture(x[N:], z[:N], KERNEL),
    "z alone": lambda x, z: UpgradedMixture(None, z[:N], KERNEL),
    "Brackets, 100 exact": lambda x, z: in_brackets(z, N),
    "Brackets, 30 exact": lambda x, z: in_brackets(z, 30),
}
EDGES = np.array([0, 0.3, 0.7, 1.4, 3, np.inf])


def in_brackets(z, exact):
    above, is_exact = EDGES.searchsorted(z), np.arange(len(z)) < exact
    return UpgradedMixture.from_intervals(*np.where(is_exact, z, EDGES[[above - 1, above]]))


def coverage(build, sigma, reps):
    rng, eta, hits = np.random.default_rng(2027), stats.lognorm(sigma), 0
    truth = np.array([eta.mean(), eta.std(), special.erf(sigma / 2)])
    for _ in range(reps):
        z = rng.lognormal(0, sigma, M + N)
        res = build(KERNEL.rvs(z, rng), z).fit([fn.Mean(), fn.Std(), fn.Gini()], method="newton")
        low, high = res.conf_int().to_numpy().T
        hits += (low <= truth) & (truth <= high)
    return ", ".join(f"{100 * each / reps:.1f}" for each in hits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=400)
    reps = parser.parse_args().reps
    print_header("Estimator", *(f"sigma = {sigma:g}" for sigma in SIGMAS))
    for name, build in MODELS.items():
        print_row(name, *(coverage(build, sigma, reps) for sigma in SIGMAS))
