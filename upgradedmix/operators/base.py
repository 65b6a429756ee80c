"""The operator interface, and the conjugate-gradient solve that operators share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.grams import KeptGrams

type LinearMap = Callable[[Array], Array]

_MAX_CG_STEPS = 1000
_STACK_ENTRIES = 200_000


@record
class Curvature:
    """The matrix ``Kᵀ diag(rows) K + diag(columns)``.

    ``bound`` is a diagonal that dominates it: the curvature of the complete-data likelihood.
    """

    rows: Array
    columns: Array
    bound: Array
    kept: KeptGrams = field(default_factory=KeptGrams)
    """Shared by a run of similar matrices."""


class Operator(ABC):
    """The matrix ``K[i, k] = p(x_i | t_k) / exp(log_scale[i])``."""

    log_scale: Array | float = 0.0

    @abstractmethod
    def dot(self, weights: Array) -> Array:
        """Return ``K w``, one value per row."""

    @abstractmethod
    def rdot(self, values: Array) -> Array:
        """Return ``Kᵀ v``, one value per column."""

    def gram_map(self, rows: Array) -> LinearMap:
        """Return the product with ``Kᵀ diag(rows) K``."""

        def product(vectors: Array) -> Array:
            fitted = self.dot(vectors)
            fitted *= rows
            return self.rdot(fitted)

        return product

    def rough(self) -> Operator:
        """Return a cheaper operator that is accurate enough for the curvature."""
        return self

    def solvable(self, curvature: Curvature) -> Curvature:
        """Return ``curvature`` with any ridge that the rounding of these products demands."""
        return curvature

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        """Return a cheap inverse of the curvature, and whether it is exact."""
        return (lambda rhs: rhs / curvature.columns), False


class Information:
    """Solves with one curvature matrix: the Newton system and the covariance.

    A ``guess`` is the `preconditioner` of nearly the same matrix.
    """

    def __init__(
        self, operator: Operator, curvature: Curvature, guess: LinearMap | None = None
    ) -> None:
        self._curvature = curvature = operator.solvable(curvature)
        found = operator.approximate_inverse(curvature) if guess is None else (guess, False)
        self._inverse, self._exact = found
        self.operator = operator if self._exact else operator.rough()

    @property
    def preconditioner(self) -> LinearMap | None:
        """The approximate inverse, unless it is exact."""
        return None if self._exact else self._inverse

    @cached_property
    def _gram(self) -> LinearMap:
        return self.operator.gram_map(self._curvature.rows)

    def multiply(self, vectors: Array) -> Array:
        product = self._gram(vectors)
        product += self._curvature.columns * vectors
        return product

    def solve(self, rhs: Array, rtol: float) -> Array:
        return self._inverse(rhs) if self._exact else self._conjugate_gradients(rhs, rtol)[0]

    def inverse_form(self, vectors: Array) -> Array:
        """Return ``G I⁻¹ Gᵀ`` for the rows G of ``vectors``."""
        # Long vectors go one at a time, which bounds memory and suits the cache.
        is_long = vectors.size >= _STACK_ENTRIES and len(vectors) > 1
        parts = max(vectors.size, len(vectors) * len(self._curvature.rows) // 5) // _STACK_ENTRIES
        stacks = np.array_split(vectors, min(len(vectors), parts + 1))
        if self._exact:
            form = np.concatenate([self._inverse(stack) @ vectors.T for stack in stacks])
        else:
            # The residual term makes the error of the form the square of the solve's.
            rtol, stop = 1e-2 if is_long else 1e-3, 0
            solutions, corrections = np.empty(vectors.shape), np.zeros((len(vectors),) * 2)
            for stack in stacks:
                own = slice(stop, stop := stop + len(stack))
                solutions[own], residual = self._conjugate_gradients(stack, rtol)
                corrections[own, :stop] = residual @ solutions[:stop].T
            form = np.tril(solutions @ vectors.T + corrections)
            form += np.tril(form, -1).T
        return (form + form.T) / 2

    def _conjugate_gradients(self, rhs: Array, rtol: float) -> tuple[Array, Array]:
        # SciPy's cg takes one vector, and a stack shares each pass over a large matrix.
        solution = np.zeros_like(rhs)
        residual = rhs.copy()
        direction = self._inverse(residual)
        size = np.vecdot(residual, direction)
        goal = rtol**2 * size
        for _ in range(_MAX_CG_STEPS):
            if np.all(size <= goal):
                break
            product = self.multiply(direction)
            step = _ratio(size, np.vecdot(direction, product))
            if not step.any():
                # A rule's negative weights can make the curvature indefinite far from the optimum.
                break
            solution += step * direction
            product *= step
            residual -= product
            smoothed = self._inverse(residual)
            size, previous = np.vecdot(residual, smoothed), size
            direction *= _ratio(size, previous)
            direction += smoothed
        return solution, residual


def _ratio(top: Array, bottom: Array) -> Array:
    """Divide, giving 0 for a vector that is already solved."""
    return (top / np.where(bottom > 0, bottom, np.inf))[..., None]
