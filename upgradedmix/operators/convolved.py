"""The likelihood of a smooth kernel in ``x - z``, on data that span many of its widths."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.falloff import ORDER, Falloff
from upgradedmix.operators.multipole import Tree
from upgradedmix.operators.near import BandFactor, NearField

FARTHEST = 1e15
"""Cells from 0 within which a place has its digits."""

# The series has tiny steps between cells, which must not fall on round numbers, where atoms stand.
_OFFSET = 0.3183
_TERM_COST = 200
_DERIVATIVE = np.vstack([chebyshev.chebder(np.eye(ORDER)), np.zeros(ORDER)])


@dataclass(frozen=True, eq=False)
class Expansion:
    """Terms, each a combination of the polynomials on one of ``cells``."""

    cells: Array
    values: Array

    @classmethod
    def at(cls, places: Array, falloff: Falloff) -> "Expansion":
        cell = falloff.cell
        places = np.clip(places, -FARTHEST * cell, FARTHEST * cell)
        cells = np.floor(places / cell - _OFFSET)
        local = 2 * ((places - cells * cell) / cell - _OFFSET) - 1
        return cls(cells.astype(int), chebyshev_table(local, falloff.order).T.copy())

    def __add__(self, other: "Expansion") -> "Expansion":
        return Expansion(np.append(self.cells, other.cells), np.vstack([self.values, other.values]))

    def times(self, factors: Array) -> "Expansion":
        return Expansion(self.cells, self.values * factors[:, None])


class _Side:
    """The terms of x or of z, as a matrix on the cells of a tree."""

    def __init__(self, terms: Expansion, tree: Tree, slots: Array) -> None:
        order, size = tree.falloff.order, len(slots)
        columns = np.arange(len(tree.cells) * order, dtype=np.int32).reshape(-1, order)
        starts = np.arange(0, size * order + 1, order, dtype=np.int32)
        self._entries = terms.values[:, :order].ravel(), columns.take(slots, 0).ravel(), starts
        self._shape, self._order = (size, columns.size), order

    @cached_property
    def _evaluate(self) -> sparse.csr_array:
        return sparse.csr_array(self._entries, self._shape)

    @cached_property
    def _gather(self) -> sparse.csc_array:
        return sparse.csc_array(self._entries, (self._shape[1] + self._order, self._shape[0]))

    def moments(self, stack: Array) -> Array:
        return np.ascontiguousarray((self._gather @ stack.T).T).reshape(len(stack), -1, self._order)

    def sums(self, series: Array) -> Array:
        return (self._evaluate @ series.reshape(len(series), -1).T).T


class _Field:
    """The rows on one tree. It remembers its last sum over them, which is often wanted again."""

    def __init__(self, rows: Expansion, tree: Tree) -> None:
        self.tree, self._rows = tree, rows
        self.side = _Side(rows, tree, tree.cells.searchsorted(rows.cells))
        self._last = np.empty(0), np.empty(0)

    @cached_property
    def rough(self) -> "_Field":
        return _Field(self._rows, self.tree.rough)

    def series(self, stack: Array) -> Array:
        known, series = self._last
        if not np.array_equal(stack, known):
            series = self.tree.transfer(self.side.moments(stack), to_z=True)
            self._last = stack.copy(), series
        return series


class Convolution:
    """Rows whose likelihood is ``factors`` times the falloff at ``centres - z``.

    ``homes`` are the allowed z nearest to the centres.
    """

    def __init__(
        self, falloff: Falloff, centres: Array, homes: Array, factors: Array, log_scale: Array
    ) -> None:
        self.falloff, self.log_scale = falloff, log_scale
        self._rows = Expansion.at(centres, falloff).times(factors)
        self._centres, self._homes = centres, homes
        self._field: _Field | None = None
        self.derivative = _DERIVATIVE[: falloff.order, : falloff.order] * (2 / falloff.cell)
        """Takes the values of the polynomials to their slopes."""

    @cached_property
    def near(self) -> NearField:
        return NearField(self.falloff, self._centres, self._homes)

    @property
    def cost(self) -> float:
        """The time of a product, in multiply-adds of a dense matrix product."""
        return self.field(self._rows.cells[:0])[0].tree.cost + _TERM_COST * len(self.log_scale)

    def operator(self, points: Array) -> "ConvolvedOperator":
        return ConvolvedOperator(self, Expansion.at(points, self.falloff), points, points[:0])

    def field(self, cells: Array) -> tuple[_Field, Array]:
        """Return the rows on a tree that holds ``cells``, and where it holds them."""
        # Atoms seldom leave the cells of the last tree.
        known = self._rows.cells if self._field is None else self._field.tree.cells
        slots = known.searchsorted(cells)
        if self._field is None or np.any(known.take(slots, mode="clip") != cells):
            self._field = _Field(self._rows, Tree(self.falloff, np.union1d(known, cells)))
            slots = self._field.tree.cells.searchsorted(cells)
        return self._field, slots


@dataclass(frozen=True, eq=False)
class ConvolvedOperator(Operator):
    """A line for each of ``terms``: at ``places``, then the last ones' rises over ``steps``."""

    convolution: Convolution
    terms: Expansion
    places: Array
    steps: Array
    is_rough: bool = False

    @property
    def log_scale(self) -> Array:  # type: ignore[override]
        return self.convolution.log_scale

    @property
    def size(self) -> int:
        return len(self.terms.cells)

    @cached_property
    def _sides(self) -> tuple[_Field, _Side]:
        field, slots = self.convolution.field(self.terms.cells)
        field = field.rough if self.is_rough else field
        return field, _Side(self.terms, field.tree, slots)

    def dot(self, weights: Array) -> Array:
        field, side = self._sides
        series = field.tree.transfer(side.moments(np.atleast_2d(weights)), to_z=False)
        return field.side.sums(series).reshape(*weights.shape[:-1], -1)

    def rdot(self, values: Array) -> Array:
        field, side = self._sides
        return side.sums(field.series(np.atleast_2d(values))).reshape(*values.shape[:-1], -1)

    def rough(self) -> Operator:
        return replace(self, is_rough=True) if self.convolution.falloff.order == ORDER else self

    def derivatives(self, values: Array) -> Array:
        """Return ``Kᵀ values`` at the places, and its first two derivatives in z."""
        field, slots = self.convolution.field(self.terms.cells)
        series = field.series(values[None])[0].take(slots, axis=0)
        step = self.convolution.derivative.T
        return np.vecdot([series, series @ step, series @ (step @ step)], self.terms.values)

    def with_slopes(self, steps: Array) -> "ConvolvedOperator":
        slopes = Expansion(self.terms.cells, self.terms.values @ self.convolution.derivative)
        return replace(self, terms=self.terms + slopes.times(steps.ravel()), steps=steps.ravel())

    def keeping(self, marked: Array) -> "ConvolvedOperator":
        terms = Expansion(self.terms.cells[marked], self.terms.values[marked])
        return replace(self, terms=terms, places=self.places[marked])

    def pooled(self, labels: Array, shares: Array) -> "ConvolvedOperator":
        return self.convolution.operator(np.bincount(labels, shares * self.places))

    @cached_property
    def factor_cost(self) -> float:
        """The time to factor the curvature, in rough products with it."""
        tree = self.convolution.field(self.terms.cells)[0].tree.rough
        product = 2 * tree.cost + _TERM_COST * (self.size + len(self.log_scale))
        return self.convolution.near.cost(self.places) / product

    def above(self, other: "ConvolvedOperator") -> "ConvolvedOperator":
        """Return these lines, which have no rises, then those of ``other``."""
        places = np.append(self.places, other.places)
        return replace(other, terms=self.terms + other.terms, places=places)

    def band(self, rows: Array, columns: Array) -> BandFactor:
        return self.convolution.near.factor(self.places, self.steps, rows, columns)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if not self.size:
            return np.copy, True
        return self.band(curvature.rows, curvature.columns).solve, False
