"""The paper's efficient covariance, from the expected information."""

import copy
from dataclasses import replace

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.inference.posterior import mixture
from upgradedmix.kernels import Kernel
from upgradedmix.routes.base import Functions, Route
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import Direct, Rows

_STRATA = 16
_FAR_WIDTHS = 50


def require_random_sample(kernel: Kernel, what: str) -> None:
    if not kernel.random_sample:
        raise ValueError(
            f"{what} is not available for {kernel!r}: whether a value is exact depends on the "
            "value, so the exact rows are not a sample from the distribution of z."
        )


def pooled_tails(kernel: Kernel, row_counts: Array, sample: Direct, ends: Array) -> Direct:
    """Put on one point each tail that no row could confuse with the z between these ``ends``.

    A function that is constant beyond the ends keeps its efficient variance, while most of the
    nodes in x that a heavy tail needs are gone.
    """
    if not (kernel.smooth and kernel.located):
        return sample
    widths = [each.spread(each.place(ends)) for each, _ in kernel.strata(row_counts, _STRATA)]
    reach = ends + np.array([-_FAR_WIDTHS, _FAR_WIDTHS]) * np.array(widths).max(axis=0)
    first, last = np.clip(np.searchsorted(sample.points, reach) - [1, 0], 0, len(sample) - 1)
    counts = np.add.reduceat(sample.counts, np.append(0, np.arange(first + 1, last + 1)))
    return Direct(sample.points[first : last + 1], counts)


def _expected_rows(kernel: Kernel, row_counts: Array, points: Array, weights: Array) -> Rows:
    """Return quadrature nodes in x, each with its probability under the mixture as its count.

    ``row_counts`` weighs the kernel's per-row arguments, if it has any.
    """
    parts = []
    for stratum, share in kernel.strata(row_counts, _STRATA):
        nodes, lengths = stratum.x_rule(points)
        masses = share * lengths * np.exp(mixture(stratum, nodes, points, weights)[0])
        parts.append((stratum, nodes[masses > 1e-16], masses[masses > 1e-16]))
    strata, nodes_by_stratum, masses_by_stratum = zip(*parts, strict=True)
    sizes = [len(nodes) for nodes in nodes_by_stratum]
    inner = [getattr(stratum, "kernel", stratum) for stratum in strata]
    arguments = {
        name: np.repeat([getattr(k, name) for k in inner], sizes) for name in kernel.per_row
    }
    return Rows(
        kernel.replace(**arguments),
        np.concatenate(nodes_by_stratum),
        np.concatenate(masses_by_stratum),
    )


class ExpectedInformation:
    """``n diag(w) + m E[P Pᵀ]``, for a distribution with these ``points`` and ``weights``.

    ``row_counts`` are as in `_expected_rows`.
    """

    def __init__(
        self, kernel: Kernel, row_counts: Array, points: Array, weights: Array, bounds: Bounds
    ) -> None:
        self._rows = _expected_rows(kernel, row_counts, points, weights)
        self._points, self._weights, self._bounds = points, weights, bounds
        self._latest: tuple[float, Route] | None = None

    def covariance(
        self, m: float, n: float, functions: Functions, cuts: Array | None = None
    ) -> Array:
        """Return that of the integrals of the centred ``functions``."""
        # With n w direct observations at every atom, the observed information is the expected.
        rows, sample = self._rows, Direct(self._points, n * self._weights)
        if self._latest and self._latest[0] == m:
            self._latest = _, route = m, self._latest[1].with_sample(sample)
        else:
            rows = replace(rows, counts=m * rows.counts)
            route = rows.kernel.route(rows, sample, self._bounds, None)
            # Only a search for a sample size comes back, so keep a copy without the matrices.
            self._latest = m, copy.copy(route)
        shares = route.direct.counts / n if route.is_reduced else self._weights
        solved = Measure(shares, self._points[:0], np.empty(0))
        with route.threads():
            return route.inverse_information(solved, self._weights, functions, cuts)
