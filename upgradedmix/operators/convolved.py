"""The likelihood of a smooth kernel in ``x - z``, on data that span many of its widths."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.factor import two_level_inverse
from upgradedmix.operators.falloff import ORDER, Falloff
from upgradedmix.operators.multipole import Tree
from upgradedmix.operators.near import BandFactor, NearField
from upgradedmix.operators.panels import run_starts

FARTHEST = 1e15
"""Cells from 0 within which a place has its digits."""

# The series has tiny steps between cells, which must not fall on round numbers, where atoms stand.
_OFFSET = 0.3183
_TERM_COST = 200
# In widths. Direct points this close share a line of the factor; less so the stiffer the problem.
_ALIKE = 0.5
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

    def __init__(self, terms: Expansion, tree: Tree) -> None:
        size, order = terms.values.shape
        self.slots = tree.cells.searchsorted(terms.cells)
        columns = np.arange(len(tree.cells) * order, dtype=np.int32).reshape(-1, order)
        starts = np.arange(0, size * order + 1, order, dtype=np.int32)
        self._entries = terms.values.ravel(), columns.take(self.slots, 0).ravel(), starts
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
    """The rows on one tree. It remembers its last sums over them, which are often wanted again."""

    def __init__(self, rows: Expansion, tree: Tree) -> None:
        self.tree, self._side = tree, _Side(rows, tree)
        self._recent: deque[tuple[Array, Array]] = deque(maxlen=2)

    def at_rows(self, moments: Array) -> Array:
        return self._side.sums(self.tree.transfer(moments, to_z=False))

    def series(self, stack: Array) -> Array:
        for known, series in self._recent:
            if np.array_equal(stack, known):
                return series
        series = self.tree.transfer(self._side.moments(stack), to_z=True)
        self._recent.appendleft((stack.copy(), series))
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
        self._centres, self._homes, self._factors = centres, homes, factors
        self._field: _Field | None = None
        self.derivative = _DERIVATIVE[: falloff.order, : falloff.order] * (2 / falloff.cell)
        """Takes the values of the polynomials to their slopes."""

    @cached_property
    def near(self) -> NearField:
        return NearField(self.falloff, self._centres, self._homes)

    @cached_property
    def rough(self) -> "Convolution":
        falloff = self.falloff.rough
        return Convolution(falloff, self._centres, self._homes, self._factors, self.log_scale)

    @property
    def cost(self) -> float:
        """The time of a product, in multiply-adds of a dense matrix product."""
        return self.field(self._rows.cells[:0]).tree.cost + _TERM_COST * len(self.log_scale)

    def operator(self, points: Array) -> "ConvolvedOperator":
        return ConvolvedOperator(self, Expansion.at(points, self.falloff), points, points[:0])

    def field(self, cells: Array) -> _Field:
        """Return the rows on a tree that holds ``cells``, and all that were asked for before."""
        # Atoms seldom leave the cells of the last tree.
        known = self._rows.cells if self._field is None else self._field.tree.cells
        if self._field is None or np.any(
            known.take(known.searchsorted(cells), mode="clip") != cells
        ):
            self._field = _Field(self._rows, Tree(self.falloff, np.union1d(known, cells)))
        return self._field


@dataclass(frozen=True, eq=False)
class ConvolvedOperator(Operator):
    """A line for each of ``terms``: at ``places``, then the last ones' rises over ``steps``."""

    convolution: Convolution
    terms: Expansion
    places: Array
    steps: Array
    _sides: dict[_Field, _Side] = field(default_factory=dict, init=False)

    @property
    def log_scale(self) -> Array:  # type: ignore[override]
        return self.convolution.log_scale

    @property
    def size(self) -> int:
        return len(self.terms.cells)

    @cached_property
    def _field(self) -> _Field:
        return self.convolution.field(self.terms.cells)

    def _side(self, on: _Field) -> _Side:
        if on not in self._sides:
            self._sides[on] = _Side(self.terms, on.tree)
        return self._sides[on]

    def dot(self, weights: Array) -> Array:
        moments = self._side(self._field).moments(np.atleast_2d(weights))
        return self._field.at_rows(moments).reshape(*weights.shape[:-1], -1)

    def rdot(self, values: Array) -> Array:
        series = self._field.series(np.atleast_2d(values))
        return self._side(self._field).sums(series).reshape(*values.shape[:-1], -1)

    def rough(self) -> "ConvolvedOperator":
        return self._rough if self.convolution.falloff.order == ORDER else self

    @cached_property
    def _rough(self) -> "ConvolvedOperator":
        rough = self.convolution.rough
        terms = Expansion(self.terms.cells, self.terms.values[:, : rough.falloff.order])
        return replace(self, convolution=rough, terms=terms)

    def derivatives(self, values: Array) -> Array:
        """Return ``Kᵀ values`` at the places, and its first two derivatives in z."""
        series = self._field.series(values[None])[0].take(self._side(self._field).slots, axis=0)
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

    def band(self, rows: Array, columns: Array) -> BandFactor:
        return self.convolution.near.factor(self.places, self.steps, rows, columns)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        if not self.size:
            return np.copy, True
        return self.band(curvature.rows, curvature.columns).solve, False


class JoinedOperator(Operator):
    """The lines of the sorted ``direct`` points, then the ``free`` ones, in one product."""

    def __init__(
        self, direct: ConvolvedOperator, free: ConvolvedOperator, stiffness: float
    ) -> None:
        self._direct, self._free, self.log_scale = direct, free, direct.log_scale
        self._stiffness = stiffness

    @cached_property
    def _field(self) -> _Field:
        # Trees only grow, so the larger holds both sets of lines.
        return max(self._direct._field, self._free._field, key=lambda each: len(each.tree.cells))

    def dot(self, weights: Array) -> Array:
        stack, size = np.atleast_2d(weights), self._direct.size
        moments = self._direct._side(self._field).moments(stack[:, :size])
        moments += self._free._side(self._field).moments(stack[:, size:])
        return self._field.at_rows(moments).reshape(*weights.shape[:-1], -1)

    def rdot(self, values: Array) -> Array:
        series = self._field.series(np.atleast_2d(values))
        sums = [part._side(self._field).sums(series) for part in (self._direct, self._free)]
        return np.concatenate(sums, axis=1).reshape(*values.shape[:-1], -1)

    def rough(self) -> Operator:
        return JoinedOperator(self._direct.rough(), self._free.rough(), self._stiffness)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        direct, free = self._direct, self._free
        run = _ALIKE * free.convolution.falloff.width / np.sqrt(max(self._stiffness, 1))
        starts = run_starts(np.floor(direct.places / run))
        variances = 1 / np.append(curvature.columns[: direct.size], np.ones(free.size))
        totals = np.add.reduceat(variances[: direct.size], starts)
        middles = np.add.reduceat(variances[: direct.size] * direct.places, starts) / totals
        band = free.convolution.near.factor(
            np.append(middles, free.places),
            free.steps,
            curvature.rows,
            np.append(1 / totals, curvature.columns[direct.size :]),
        )
        starts = np.append(starts, direct.size + np.arange(free.size))
        return two_level_inverse(variances, starts, band.solve), False
