"""Partitions of the values of x, for the specification test."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.routes.samples import tally

_SAMPLED_ROWS = 50_000


@record
class Bins:
    index: Callable[[Array], Array]
    """Maps x to its bin."""
    probabilities: Callable[[Any, Array], Array]
    """Maps a kernel with shared arguments, and k values of z, to (bins, k) probabilities."""

    @classmethod
    def closed_by(cls, edges: Array) -> Bins:
        """Return the bins of a scalar x that end at ``edges``, and one above them."""

        def index(x: Array) -> Array:
            # For a few edges this is quicker than a binary search.
            return sum((x > edge for edge in edges), np.zeros(len(x), np.int8))

        def probabilities(kernel: Any, z: Array) -> Array:
            return np.diff(kernel.cdf(edges, z[:, None]), prepend=0, append=1).T

        return cls(index, probabilities)


def quantile_edges(x: Array, counts: Array, bins: int) -> Array:
    """Return the edges between ``bins`` bins of about equal frequency.

    They lie midway between values of x, so that a continuous kernel can judge heaped values.
    """
    stride = max(len(x) // _SAMPLED_ROWS, 1)
    values, totals = tally(x[::stride], counts[::stride])
    middles = (values[1:] + values[:-1]) / 2
    if len(values) <= bins:
        return middles
    cumulative = np.cumsum(totals)
    closing = np.unique(np.searchsorted(cumulative, cumulative[-1] * np.arange(1, bins) / bins))
    return middles[closing[closing < len(middles)]]
