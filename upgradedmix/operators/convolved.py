"""The likelihood of smooth rows in ``x - z``, on data that span many of their widths.

Each row is a combination of local functions of z, of which a point touches only a few.
"""

from abc import ABC, abstractmethod
from dataclasses import field
from functools import cached_property

import numpy as np
from scipy import sparse

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.operators.factor import DEPENDENT, two_level_inverse
from upgradedmix.operators.near import BandFactor, NearField
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.remembered import Remembered

FARTHEST = 1e15
"""Steps from 0 within which a place has its digits."""

# In widths. Direct points share a line of the factor within the first over the root of the
# stiffness, and within the second.
_ALIKE, _LONGEST_RUN = 3.0, 1.0


def usual(widths: Array | float) -> float:
    return float(np.median(np.ravel(widths)[:: np.size(widths) // 1000 + 1]))


@record
class Terms:
    """Some functions of a basis of this ``size``, at each of k places.

    A place has ``counts`` runs of neighbouring functions. Each run has a ``first`` function, and
    a row in the (derivatives, runs, length) ``values``.
    """

    size: int
    counts: Array
    first: Array
    values: Array

    @cached_property
    def _entries(self) -> tuple[Array, Array, Array]:
        length = self.values.shape[2]
        columns = self.first.astype(np.int32)[:, None] + np.arange(length, dtype=np.int32)
        starts = length * np.append(0, np.cumsum(self.counts))
        return self.values[0].ravel(), columns.ravel(), starts.astype(np.int32)

    @cached_property
    def _evaluate(self) -> sparse.csr_array:
        return sparse.csr_array(self._entries, (len(self.counts), self.size))

    @cached_property
    def _gather(self) -> sparse.csc_array:
        return sparse.csc_array(self._entries, (self.size, len(self.counts)))

    def moments(self, weights: Array) -> Array:
        """Return the integral of each function against each row of ``weights``."""
        return (self._gather @ weights.T).T

    def sums(self, series: Array) -> Array:
        """Return each row of ``series`` at the places."""
        return (self._evaluate @ series.T).T

    def derivatives(self, series: Array) -> Array:
        """Return one ``series`` at the places, and then its derivatives."""
        runs = np.lib.stride_tricks.sliding_window_view(series, self.values.shape[2])[self.first]
        owners = np.arange(len(self.counts)).repeat(self.counts)
        parts = np.vecdot(self.values, runs)
        return np.array([np.bincount(owners, part, len(self.counts)) for part in parts])

    def with_rises(self, steps: Array) -> Terms:
        """Return the functions at the places, then their rises over ``steps``."""
        self.values[1] *= steps.repeat(self.counts)[:, None]
        values = self.values.reshape(1, -1, self.values.shape[2])
        return Terms(self.size, np.tile(self.counts, 2), np.tile(self.first, 2), values)


class Basis(ABC):
    """Local functions of z, and the rows as combinations of them."""

    size: int

    @abstractmethod
    def terms(self, places: Array, derivatives: int = 0) -> Terms:
        """Return the functions at ``places``, and so many of their ``derivatives``."""

    @abstractmethod
    def at_rows(self, moments: Array) -> Array:
        """Return the density of each row, for a stack of `Terms.moments`."""

    @abstractmethod
    def _series(self, stack: Array) -> Array: ...

    @cached_property
    def _recent(self) -> Remembered:
        # A Newton step asks for each of two sums more than once.
        return Remembered(2)

    def series(self, stack: Array) -> Array:
        """Return the coefficients of the sum of the rows, for a ``stack`` of their weights."""
        return self._recent(self._series, stack)


class Convolution(ABC):
    """Rows whose likelihood is usually ``width`` wide."""

    log_scale: Array
    width: float

    @abstractmethod
    def basis(self, places: Array) -> Basis:
        """Return a basis that serves ``places``, and all those that were asked for before."""

    @property
    @abstractmethod
    def near(self) -> NearField: ...

    @property
    @abstractmethod
    def rough(self) -> Convolution:
        """The same rows to about five digits."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """The time of a product, in multiply-adds of a dense matrix product."""


@record
class ConvolvedOperator(Operator):
    """A line at each of ``places``, then with ``steps`` the rise of each over its own."""

    convolution: Convolution
    places: Array
    steps: Array = field(default_factory=lambda: np.empty(0))
    _terms: dict[Basis, Terms] = field(default_factory=dict, init=False)

    @property
    def log_scale(self) -> Array:  # type: ignore[override]
        return self.convolution.log_scale

    @property
    def size(self) -> int:
        return len(self.places) + len(self.steps)

    @cached_property
    def basis(self) -> Basis:
        return self.convolution.basis(self.places)

    def terms(self, basis: Basis) -> Terms:
        if basis not in self._terms:
            terms = basis.terms(self.places, derivatives=min(len(self.steps), 1))
            self._terms.clear()
            self._terms[basis] = terms.with_rises(self.steps) if len(self.steps) else terms
        return self._terms[basis]

    def dot(self, weights: Array) -> Array:
        moments = self.terms(self.basis).moments(np.atleast_2d(weights))
        return self.basis.at_rows(moments).reshape(*weights.shape[:-1], -1)

    def rdot(self, values: Array) -> Array:
        series = self.basis.series(np.atleast_2d(values))
        return self.terms(self.basis).sums(series).reshape(*values.shape[:-1], -1)

    def rough(self) -> ConvolvedOperator:
        return self if self.convolution.rough is self.convolution else self._rough

    @cached_property
    def _rough(self) -> ConvolvedOperator:
        return ConvolvedOperator(self.convolution.rough, self.places, self.steps)

    def derivatives(self, values: Array) -> Array:
        """Return ``Kᵀ values`` at the places, and its first two derivatives in z."""
        return self.basis.terms(self.places, 2).derivatives(self.basis.series(values[None])[0])

    def with_slopes(self, steps: Array) -> ConvolvedOperator:
        return ConvolvedOperator(self.convolution, self.places, steps.ravel())

    def keeping(self, marked: Array) -> ConvolvedOperator:
        return ConvolvedOperator(self.convolution, self.places[marked])

    def pooled(self, labels: Array, shares: Array) -> ConvolvedOperator:
        return ConvolvedOperator(self.convolution, np.bincount(labels, shares * self.places))

    def independent(self, rows: Array) -> Array:
        """Mark lines that span all of them, under this curvature of the ``rows``."""
        if not self.size:
            return np.ones(0, dtype=bool)
        return self.band(rows, np.zeros(self.size)).novelty > DEPENDENT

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
    def _parts(self) -> tuple[Basis, Terms, Terms]:
        # A basis only grows, so the larger serves both sets of lines.
        basis = max(self._direct.basis, self._free.basis, key=lambda each: each.size)
        return basis, self._direct.terms(basis), self._free.terms(basis)

    def dot(self, weights: Array) -> Array:
        (basis, direct, free), stack = self._parts, np.atleast_2d(weights)
        moments = direct.moments(stack[:, : self._direct.size])
        moments += free.moments(stack[:, self._direct.size :])
        return basis.at_rows(moments).reshape(*weights.shape[:-1], -1)

    def rdot(self, values: Array) -> Array:
        basis, direct, free = self._parts
        series = basis.series(np.atleast_2d(values))
        sums = np.concatenate([direct.sums(series), free.sums(series)], axis=1)
        return sums.reshape(*values.shape[:-1], -1)

    def rough(self) -> Operator:
        return JoinedOperator(self._direct.rough(), self._free.rough(), self._stiffness)

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        direct, free = self._direct, self._free
        run = free.convolution.width * min(_ALIKE / np.sqrt(self._stiffness), _LONGEST_RUN)
        starts = run_starts(np.floor(direct.places / run))
        variances = 1 / curvature.columns[: direct.size]
        totals = np.add.reduceat(variances, starts)
        middles = np.add.reduceat(variances * direct.places, starts) / totals
        diagonal = np.append(1 / totals, curvature.columns[direct.size :])
        band = free.convolution.near.factor(
            np.append(middles, free.places), free.steps, curvature.rows, diagonal
        )
        starts = np.append(starts, direct.size + np.arange(free.size))
        variances = np.append(variances, np.ones(free.size))
        return two_level_inverse(variances, starts, band.solve), False
