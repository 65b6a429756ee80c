"""A matrix held at a few nodes, from which its lines at many points are interpolated."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.matrix import MatrixOperator
from upgradedmix.operators.panels import run_starts


@record
class Grid:
    """Sorted whole-number ``nodes``. Each place is interpolated from the ``order`` around it."""

    nodes: Array
    order: int

    @classmethod
    def under(cls, places: Array, order: int) -> Grid:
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


@record
class Piece:
    """The ``operator`` of some ``rows``, whose lines ``weights`` combine for each point."""

    rows: Array
    operator: Operator
    weights: sparse.csr_array

    @classmethod
    def at(cls, rows: Array, operator: Operator, marked: Array) -> Piece:
        """Return the piece whose lines are simply those of the ``marked`` points."""
        starts = np.append(0, np.cumsum(marked))
        entries = np.ones(starts[-1]), np.arange(starts[-1]), starts
        return cls(rows, operator, sparse.csr_array(entries, (len(marked), starts[-1])))

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.weights.T

    def rough(self) -> Piece:
        # Each is small, but together they outgrow the cache.
        if isinstance(self.operator, MatrixOperator):
            return replace(self, operator=self.operator.single_precision)
        return replace(self, operator=self.operator.rough())


class InterpolatedOperator(Operator):
    """The sum of ``pieces``."""

    log_scale: Array

    def __init__(self, pieces: list[Piece], log_scale: Array) -> None:
        self._pieces, self.log_scale = pieces, log_scale

    def dot(self, weights: Array) -> Array:
        fitted = np.zeros((len(self.log_scale), *weights.shape[:-1]))
        for piece in self._pieces:
            fitted[piece.rows] += piece.operator.dot((piece.transposed @ weights.T).T).T
        return fitted.T

    def rdot(self, values: Array) -> Array:
        sums = np.zeros((self._pieces[0].weights.shape[0], *values.shape[:-1]))
        # Each `take` would copy all of a transposed stack.
        values = np.ascontiguousarray(values)
        for piece in self._pieces:
            sums += piece.weights @ piece.operator.rdot(values.take(piece.rows, axis=-1)).T
        return sums.T

    def rough(self) -> Operator:
        return self._rough

    @cached_property
    def _rough(self) -> Operator:
        return InterpolatedOperator([piece.rough() for piece in self._pieces], self.log_scale)
