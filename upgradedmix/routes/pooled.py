"""A program on a long sorted support, with each run of nearly equal columns taken as one.

Within a run the rows can hardly tell the columns apart, so the direct sample alone shares out its
mass. Only the masses of the runs need the costly solve.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from upgradedmix._blocks import BLOCK
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, Information
from upgradedmix.operators.ordered import OrderedOperator
from upgradedmix.operators.runs import Coupling, middles_of, union
from upgradedmix.routes.base import Functions, Route
from upgradedmix.routes.program import Program

_FEWEST_COLUMNS = 5000


def pool(
    route: Route, program: Program, weights: Array, density: Array, coupling: Coupling
) -> Pooled | None:
    """Return ``program`` in runs with at most this ``coupling``, if that makes it far smaller."""
    operator = program.operator
    if not isinstance(operator, OrderedOperator) or len(weights) < _FEWEST_COLUMNS:
        return None
    # On a grid each row has its own scale, which merging would lose.
    if route.grid is not None:
        return None
    rows = np.square(density)
    np.divide(program.row_counts, rows, out=rows)
    starts = operator.uncoupled_runs(rows, _variances(program, weights, 0.0), coupling)
    return Pooled(program, starts) if 2 * len(starts) < len(weights) else None


def _variances(program: Program, weights: Array, at_free: float) -> Array:
    """Return the variance of each weight, were the direct sample all there is."""
    variances = np.square(weights)
    with np.errstate(divide="ignore"):
        variances /= program.counts
    variances[program.free] = at_free
    return variances


class Pooled:
    """The runs of the columns of ``program`` that begin at ``starts``. A free atom is its own."""

    def __init__(self, program: Program, starts: Array) -> None:
        assert isinstance(program.operator, OrderedOperator)
        self._full, self._starts = program, starts
        self._sizes = np.diff(starts, append=len(program.points))
        self._middles = middles_of(starts, len(program.points))
        self._merge = program.operator.merging(self._middles)
        self._free = np.searchsorted(starts, program.free)
        self._counts = self._totals(program.counts)

    def _totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)

    def _merged(self, values: Array) -> tuple[OrderedOperator, Array]:
        operator, totals = self._merge(values)
        operator.free = self._free
        return operator, totals

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice]]:
        """Return whole runs, and their columns, in blocks that stay in cache."""
        edges = np.append(self._starts, len(self._full.points))
        firsts = union(np.searchsorted(edges, np.append(np.arange(0, edges[-1], BLOCK), edges[-1])))
        return [(slice(a, b), slice(edges[a], edges[b])) for a, b in pairwise(firsts)]

    def restricted(
        self, weights: Array, dual: Array, gradient: Array
    ) -> tuple[Program, Array, Array]:
        """Return a program on the runs, with masses and density at which it has the full slope.

        ``dual`` is each row's count over its density at ``weights``, and ``gradient`` is D.
        """
        operator, duals = self._merged(dual)
        masses = self._totals(weights)
        # A run stands at its middle, and its count makes up for D being different elsewhere.
        missed = self._totals(weights * gradient) - masses * gradient[self._middles]
        counts = np.maximum(self._counts + missed * (self._sizes > 1), self._counts / 2)
        points, density = self._full.points[self._middles], operator.dot(masses)
        return Program(operator, duals * density, points, counts, self._free), masses, density

    def widened(self, small: Program, masses: Array, gradient: Array, total: float) -> Array:
        """Share the new ``masses`` within runs as ``c / (N - D)``, given the old ``gradient``."""
        full, fixed = self._full, self._counts > 0
        middles = self._middles[fixed]
        levels = total + gradient[middles] - small.gradient(masses)[fixed]
        places, weights = full.points[middles], np.empty(len(gradient))
        # Far from the optimum D can pass N, so no weight may be ten times the mean of its run.
        least = 0.1 * np.where(fixed, self._counts, 1.0) / masses
        for runs, columns in self._blocks:
            sizes, starts = self._sizes[runs], self._starts[runs] - columns.start
            slack = np.interp(full.points[columns], places, levels) - gradient[columns]
            np.maximum(slack, least[runs].repeat(sizes), out=slack)
            shares = np.divide(full.counts[columns], slack, out=slack)
            shares[starts[~fixed[runs]]] = 1.0
            scales = masses[runs] / np.add.reduceat(shares, starts)
            np.multiply(shares, scales.repeat(sizes), out=weights[columns])
        return weights

    def inverse_form(self, weights: Array, density: Array, functions: Functions) -> Array | None:
        """Return ``G I⁻¹ Gᵀ``, or None if too few rows merge for this to be the quicker way.

        The rows inform only on the mean of G over each run.
        """
        operator, duals = self._merged(self._full.row_counts / density)
        if 2 * (len(duals) + len(self._starts)) > len(density) + len(weights):
            return None
        variances = _variances(self._full, weights, 1.0)
        totals, means, within = self._totals(variances), [], np.zeros(1)
        for runs, columns in self._blocks:
            values, starts = functions(self._full.points[columns]), self._starts[runs]
            weighted = values * variances[columns]
            means.append(np.add.reduceat(weighted, starts - starts[0], axis=1) / totals[runs])
            values = values - means[-1].repeat(self._sizes[runs], axis=1)
            within = within + np.multiply(values, variances[columns], out=weighted) @ values.T
        masses, diagonal = self._totals(weights), (self._counts > 0) / totals
        bound = diagonal + operator.rdot(duals) / masses
        curvature = Curvature(duals / operator.dot(masses), diagonal, bound)
        return within + Information(operator, curvature).inverse_form(np.concatenate(means, axis=1))
