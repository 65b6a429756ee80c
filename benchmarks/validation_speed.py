"""What estimated kernels, formulas and groups cost, in processor time of fit() plus bse.

python benchmarks/validation_speed.py
"""

import time
from functools import partial

import numpy as np
import pandas as pd

from upgradedmix import UpgradedMixture, kernels

KNOWN = kernels.Normal(0.5)


def seconds(build, repeats=5, **options):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        _ = build().fit(**options).bse
        times.append(time.process_time() - start)
    return min(times)


def table(rows, rng):
    z = np.where(rng.random(rows) < 0.4, rng.normal(-1.5, 0.5, rows), rng.normal(1, 1, rows))
    return pd.DataFrame({"x": KNOWN.rvs(z, rng), "z": z})


def estimated_kernels(rng):
    x, z = table(1_001_000, rng).to_numpy().T

    def build(kernel):
        return lambda: UpgradedMixture(x[1000:], None, kernel, pairs=(x[:1000], z[:1000]))

    for family, known in (
        (kernels.Normal(), KNOWN),
        (kernels.StudentT(), kernels.StudentT(0.5, 20)),
    ):
        base = seconds(build(known))
        for estimator in ("assisted", "mle"):
            cost = seconds(build(family), 3, estimator=estimator)
            print(f"10^6 reports, {family!r}, {estimator}: {cost:.2f} s, {cost / base:.1f} x known")


def formula(rng):
    data = table(1_010_000, rng)
    x, z = data.x.to_numpy()[10_000:], data.z.to_numpy(copy=True)[:10_000]
    data.loc[10_000:, "z"] = np.nan
    arrays = seconds(lambda: UpgradedMixture(x, z, KNOWN))
    cost = seconds(lambda: UpgradedMixture.from_formula("x ~ z", data, KNOWN))
    print(f"from_formula at m = 10^6, n = 10^4: {cost:.2f} s, {cost / arrays:.1f} x arrays")


def groups(rng):
    for count in (100, 1000):
        data = table(200 * count, rng).assign(group=np.arange(200 * count) % count)
        data.loc[40 * count :, "z"] = np.nan
        cost = seconds(
            partial(UpgradedMixture.from_formula, "x ~ z", data, kernels.Normal(), by="group"), 1
        )
        print(f"{count} groups of 40 pairs and 160 reports: {cost:.1f} s")


if __name__ == "__main__":
    for study in (estimated_kernels, formula, groups):
        study(np.random.default_rng(0))
