"""The likelihood on one finite support, and the weights that it is maximised over."""

from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, Information, Operator
from upgradedmix.routes.samples import tally


@record
class Measure:
    """Weights on a route's direct points, and free atoms with their masses."""

    direct: Array
    atoms: Array
    masses: Array

    def keeping(self, chosen: Array) -> Measure:
        return Measure(self.direct, self.atoms[chosen], self.masses[chosen])

    def adding(self, atoms: Array, mass: float) -> Measure:
        """Return this measure with ``mass`` at each of ``atoms`` that it does not hold yet."""
        marks = np.repeat([-np.inf, 1.0], [len(self.atoms), len(atoms)])
        points, totals = tally(np.concatenate([self.atoms, atoms]), marks)
        atoms = points[totals > 0]
        masses = np.concatenate([self.masses, np.full(len(atoms), mass)])
        return Measure(self.direct, np.concatenate([self.atoms, atoms]), masses)


@record
class Program:
    """Maximise ``Σ row_counts log(K w) + Σ counts log w - N Σ w`` over weights on ``points``."""

    operator: Operator
    row_counts: Array
    points: Array
    counts: Array
    free: Array
    """The column of each free atom."""

    @cached_property
    def _fixed(self) -> Array | slice:
        return self.counts > 0 if len(self.free) else slice(None)

    def arrange(self, direct: Array, free: Array | float) -> Array:
        """Return one value per column, from those of the direct points and the free atoms."""
        values = np.empty(len(self.counts))
        values[self._fixed], values[self.free] = direct, free
        return values

    def weights(self, measure: Measure) -> Array:
        return self.arrange(measure.direct, measure.masses)

    def measure(self, weights: Array) -> Measure:
        return Measure(weights[self._fixed], self.points[self.free], weights[self.free])

    def gradient(self, weights: Array) -> Array:
        """Return D at each column."""
        return self.operator.rdot(self.row_counts / self.operator.dot(weights))

    def em_step(self, weights: Array, total: float) -> Array:
        return (self.counts + weights * self.gradient(weights)) / total

    def loglike(self, weights: Array, density: Array | None = None) -> float:
        density = self.operator.dot(weights) if density is None else density
        log_density = np.log(density) + self.operator.log_scale
        direct = self.counts[self._fixed] @ np.log(weights[self._fixed])
        return float(self.row_counts @ log_density + direct)

    def information(self, weights: Array, density: Array | None = None) -> Information:
        """Return the observed information in the ``weights``."""
        density = self.operator.dot(weights) if density is None else density
        dual, columns = self.row_counts / density, self.counts / np.square(weights)
        bound = columns + self.operator.rdot(dual) / weights
        return Information(self.operator, Curvature(dual / density, columns, bound))
