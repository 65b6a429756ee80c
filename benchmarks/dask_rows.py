"""Fits a billion indirect rows on two local workers, each limited to 1 GB.

python benchmarks/dask_rows.py [--rows 1e9]
"""

import argparse
import resource
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from upgradedmix import UpgradedMixture, kernels

PARTITION = 4_000_000


def usage():
    used = resource.getrusage(resource.RUSAGE_SELF)
    return (
        f"peak {used.ru_maxrss / 1024:.0f} MiB, {used.ru_utime + used.ru_stime:.0f} s of processor"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e9)
    rows = int(parser.parse_args().rows)
    # z is standard normal, and the noise has a standard deviation of 0.5.
    x = da.random.default_rng(0).normal(0, 1.25**0.5, rows, chunks=PARTITION)
    z = np.random.default_rng(1).normal(size=10_000)
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        start = time.perf_counter()
        model = UpgradedMixture(x, z, kernels.Normal(0.5))
        reduced = time.perf_counter()
        res = model.fit()
        print(res.params.to_frame("estimate").assign(std_err=res.bse))
        print(f"{res.nobs_indirect:,} rows as {len(res.samples.x):,}; gap {res.optimality_gap:.1e}")
        print(
            f"reduced in {reduced - start:.0f} s, fitted in {time.perf_counter() - reduced:.2f} s"
        )
        print("workers:", *client.run(usage).values(), sep="\n  ")


if __name__ == "__main__":
    main()
