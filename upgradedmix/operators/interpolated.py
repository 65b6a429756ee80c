"""A matrix held at a few nodes, from which its lines at many points are interpolated."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.panels import run_starts


@dataclass(frozen=True)
class Grid:
    """Sorted whole-number ``nodes``. Each place is interpolated from the ``order`` around it."""

    nodes: Array
    order: int

    @classmethod
    def under(cls, places: Array, order: int) -> "Grid":
        """Return the nodes that serve the sorted ``places`` wherever they lie thickly."""
        ahead, behind = places.searchsorted([places + order / 2, places - order / 2])
        cells = np.floor(places[ahead - behind > 0.6 * order])
        stencils = cells[run_starts(cells), None] + np.arange(1 - order // 2, 1 + order // 2)
        return cls(np.unique(stencils), order)

    def weights(self, places: Array) -> tuple[Array, sparse.csr_array]:
        """Mark the ``places`` that have all their nodes, and return (places, nodes) weights."""
        order, cells = self.order, np.floor(places)
        first = self.nodes.searchsorted(cells + 1 - order // 2).astype(np.int32)
        served = (
            np.append(self.nodes, np.full(order, np.nan))[first + order - 1] == cells + order // 2
        )
        steps = np.arange(order, dtype=np.int32)
        # The barycentric formula, for a place that is never exactly on a node.
        local = np.clip(places[served] - cells[served], 1e-100, 1 - 1e-16)
        weights = local[:, None] - (steps + 1.0 - order // 2)
        np.divide(special.binom(order - 1, steps) * (-1) ** steps, weights, out=weights)
        weights *= 1 / (weights @ np.ones((order, 1)))
        starts = order * np.append(0, np.cumsum(served)).astype(np.int32)
        entries = weights.ravel(), (first[served, None] + steps).ravel(), starts
        return served, sparse.csr_array(entries, (len(places), len(self.nodes)))


def selection(chosen: Array, size: int) -> sparse.csr_array:
    """Return the weights for lines that are those of the ``chosen`` among ``size`` points."""
    entries = np.ones(len(chosen)), (chosen, np.arange(len(chosen)))
    return sparse.csr_array(entries, (size, len(chosen)))


class InterpolatedOperator(Operator):
    """Each of ``pieces`` has some rows and its own lines, all of which ``weights`` combine."""

    log_scale: Array

    def __init__(
        self,
        pieces: list[tuple[Array, Operator]],
        weights: list[sparse.csr_array],
        log_scale: Array,
    ) -> None:
        self._pieces, self.log_scale = pieces, log_scale
        self._ends = np.cumsum([each.shape[1] for each in weights])[:-1]
        self._weights = sparse.hstack(weights, format="csr")
        self._transposed = self._weights.T

    def dot(self, weights: Array) -> Array:
        fitted = np.zeros((len(self.log_scale), *weights.shape[:-1]))
        shares = np.split(self._transposed @ weights.T, self._ends)
        for (rows, operator), share in zip(self._pieces, shares, strict=True):
            fitted[rows] += operator.dot(share.T).T
        return fitted.T

    def rdot(self, values: Array) -> Array:
        sums = [operator.rdot(values.take(rows, axis=-1)).T for rows, operator in self._pieces]
        return (self._weights @ np.concatenate(sums)).T

    def rough(self) -> Operator:
        return self._rough

    @cached_property
    def _rough(self) -> Operator:
        rough = copy.copy(self)
        rough._pieces = [
            (rows, each.single_precision if isinstance(each, MatrixOperator) else each.rough())
            for rows, each in self._pieces
        ]
        return rough
