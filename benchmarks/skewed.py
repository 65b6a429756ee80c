"""How often the default interval holds the standard deviation of a lognormal z.

python benchmarks/skewed.py [--reps 400]
"""

import argparse

import numpy as np
from scipy import stats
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
}


def coverage(build, sigma, reps):
    rng, truth, hits = np.random.default_rng(2027), stats.lognorm(sigma).std(), 0
    for _ in range(reps):
        z = rng.lognormal(0, sigma, M + N)
        low, high = build(KERNEL.rvs(z, rng), z).fit(fn.Std(), method="newton").conf_int().iloc[0]
        hits += low <= truth <= high
    return f"{100 * hits / reps:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=400)
    reps = parser.parse_args().reps
    print_header("Estimator", *(f"sigma = {sigma:g}" for sigma in SIGMAS))
    for name, build in MODELS.items():
        print_row(name, *(coverage(build, sigma, reps) for sigma in SIGMAS))
