"""Maximum likelihood against the assisted estimator, when the kernel's family is right.

python benchmarks/validation_simulated.py [--reps 300]
"""

import argparse

import numpy as np
import pandas as pd

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn

LINE = {"intercept": 0.3, "slope": 0.9}
CASES = {
    "normal": (kernels.Normal(0.5, **LINE), 200, 4000),
    "normal-thin": (kernels.Normal(0.5, **LINE), 50, 20_000),
    "t": (kernels.StudentT(0.4, 4, **LINE), 200, 4000),
    "laplace": (kernels.Laplace(0.4, **LINE), 200, 4000),
}
PARAMETERS = [fn.Mean(), fn.Std(), fn.Quantile(0.75), fn.Cdf(-1), fn.Cdf(1)]


def two_bumps(size, rng):
    return np.where(rng.random(size) < 0.4, rng.normal(-1.5, 0.5, size), rng.normal(1, 1, size))


def simulate(kernel, n, m, reps, rng):
    z = two_bumps(4_000_000, rng)
    truth = np.array([z.mean(), z.std(), np.quantile(z, 0.75), np.mean(z <= -1), np.mean(z <= 1)])
    errors, covered = {"mle": [], "assisted": []}, {"mle": [], "assisted": []}
    for _ in range(reps):
        z = two_bumps(n + m, rng)
        x = kernel.rvs(z, rng)
        model = UpgradedMixture(x[n:], None, type(kernel)(), pairs=(x[:n], z[:n]))
        for name in errors:
            res = model.fit(PARAMETERS, method="newton", estimator=name)
            low, high = res.conf_int().to_numpy().T
            errors[name].append(np.square(res.params.to_numpy() - truth))
            covered[name].append((low <= truth) & (truth <= high))
    joint, assisted = np.array(errors["mle"]), np.array(errors["assisted"])
    ratio = assisted.mean(axis=0) / joint.mean(axis=0)
    table = {f"{name} covers": np.mean(hits, axis=0) for name, hits in covered.items()}
    table["MSE, assisted / mle"] = ratio
    table["its MC error"] = (assisted - ratio * joint).std(axis=0) / joint.mean(axis=0) / reps**0.5
    return pd.DataFrame(table, res.params.index).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=300)
    parser.add_argument("--only", nargs="+", default=list(CASES))
    options = parser.parse_args()
    for name in options.only:
        kernel, n, m = CASES[name]
        table = simulate(kernel, n, m, options.reps, np.random.default_rng([n, m]))
        print(f"\n{kernel!r}: {n} pairs, {m} reports\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
