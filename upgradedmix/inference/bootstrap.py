"""Percentile intervals from refitted resamples."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from upgradedmix._progress import progress_bar
from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates

_BATCH = 10


def bootstrap_intervals(
    estimates: Estimates, alpha: float, reps: int, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    """Return (p, 2) intervals. Each resample has its own stream, so ``n_jobs`` changes nothing."""
    from joblib import Parallel, delayed

    streams = rng.spawn(reps)
    batches = Parallel(n_jobs, return_as="generator")(
        delayed(_values)(estimates, streams[start : start + _BATCH])
        for start in range(0, reps, _BATCH)
    )
    draws = list(progress_bar("bootstrap", "resamples", chain.from_iterable(batches), reps))
    # A resample in which a parameter is undefined could have given any value.
    low, high = (np.where(np.isnan(draws), side, draws) for side in (-np.inf, np.inf))
    ends = (
        np.quantile(low, alpha / 2, axis=0, method="lower"),
        np.quantile(high, 1 - alpha / 2, axis=0, method="higher"),
    )
    return np.clip(np.column_stack(ends) + estimates.leeway, *np.hsplit(estimates.limits, 2))


def _values(estimates: Estimates, streams: Sequence[np.random.Generator]) -> list[Array]:
    return [estimates.resampled(stream).values for stream in streams]
