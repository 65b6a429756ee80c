"""The route of a direct sample alone."""

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Curvature, LinearMap, Operator
from upgradedmix.routes.base import Peaks, Route, Tilt
from upgradedmix.routes.program import Program
from upgradedmix.routes.samples import Direct, Rows


class _NoRows(Operator):
    def __init__(self, size: int) -> None:
        self._size = size

    def dot(self, weights: Array) -> Array:
        return np.empty((*weights.shape[:-1], 0))

    def rdot(self, values: Array) -> Array:
        return np.zeros((*values.shape[:-1], self._size))

    def approximate_inverse(self, curvature: Curvature) -> tuple[LinearMap, bool]:
        return (lambda rhs: rhs / curvature.columns), True


class EmpiricalRoute(Route):
    """With no rows D is 0, and the likelihood is Owen's empirical likelihood."""

    def __init__(self, rows: Rows, sample: Direct, bounds: Bounds, grid: Array | None) -> None:
        self.rows, self.bounds, self.grid = rows, bounds, grid
        self.sample = self.direct = sample

    def program(self, atoms: Array) -> Program:
        size = len(self.direct) + len(atoms)
        return Program(
            _NoRows(size),
            self.rows.counts,
            np.concatenate([self.direct.points, atoms]),
            np.concatenate([self.direct.counts, np.zeros(len(atoms))]),
            np.arange(len(self.direct), size),
        )

    def densities(self, program: Program, weights: Array) -> Array:
        return np.empty(0)

    def homes(self, rows: Array) -> Array:
        return self.direct.points[:0]

    def peaks(self, program: Program, weights: Array, tilt: Tilt | None = None) -> Peaks:
        if tilt is None:
            return Peaks(self.direct.points[:0], np.empty(0))
        points = tilt.edges if self.grid is None else self.grid
        return Peaks(points, tilt.net(points, np.zeros(len(points))))

    def restated(self, rows: Rows, sample: Direct) -> EmpiricalRoute:
        return EmpiricalRoute(rows, sample, self.bounds, self.grid)
