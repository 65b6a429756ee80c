"""A fit's coded support as the user's values, and the other values that z could take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear, Piecewise, where_defined
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inference.stretches import Stretches
from upgradedmix.inference.variables import scalar_function
from upgradedmix.routes.base import Functions
from upgradedmix.routes.samples import distinct, spaced

_PROBES = 512
_RADII = np.append(1.15 ** np.arange(12), [7, 10, 30, 1e3])
_LOST = (
    "its function has one value wherever it was tried, so no profile can move mass to where it "
    "differs; if it marks a narrow band, widen that"
)


@record
class Placement:
    """The ``fitted`` distribution of ``problem``, whose coded support is ``points``."""

    problem: Problem
    points: Array
    fitted: Distribution

    @cached_property
    def stretches(self) -> Stretches | None:
        return Stretches.of(self.problem, self.fitted)

    @property
    def near(self) -> Distribution:
        """The fit, with any mass that censoring hides as near to the data as it can be."""
        return self.fitted if self.stretches is None else self.stretches.near

    def decode(self, points: Array) -> Array:
        """Return the user's values, with those at infinity placed as in `near`."""
        if (hidden := self.stretches) is not None:
            # A hypothesis on a quantile may need mass at a finite place beyond an open end.
            points = np.where(np.isinf(points), points.clip(*hidden.open_ends), points)
        return self.problem.decode(points)

    @cached_property
    def hull(self) -> Array:
        return np.array([self.points.min(axis=0), self.points.max(axis=0)])

    def reach(self, functions: Functions) -> Array:
        """Return the `hull`, widened to where a profile of ``functions`` may move mass unseen."""
        if self.stretches is not None:
            return self.stretches.reach(self.hull, functions)
        ends = np.array(self.problem.bounds)
        if self.points.shape == (1,) and np.isfinite(ends).all():
            # A sample that takes one value, as a binary one may, has no range of its own.
            return ends if np.isfinite(functions(ends)).all() else self.hull
        return self.hull

    @cached_property
    def _around(self) -> Array:
        """Coded points among the fitted ones and well beyond them, whether allowed or not."""
        points = self.points[spaced(len(self.points), _PROBES)]
        if points.ndim > 1:
            centre, reach = self.hull.mean(axis=0), np.ptp(self.hull, axis=0) / 2
            rays = np.array(list(product((-1, -0.5, 0, 0.5, 1), repeat=len(centre))))
            rays = rays[np.abs(rays).max(axis=1) == 1] * np.where(reach > 0, reach, 1.0)
            return np.concatenate([points, *(centre + rays * k for k in _RADII)])
        points = points[np.isfinite(points)] if np.isfinite(points).any() else np.zeros(1)
        low, high = points[[0, -1]]
        outward = (high - low or max(abs(high), 1.0)) * np.geomspace(1e-3, 1e3, _PROBES)
        between = np.linspace(low, high, _PROBES)
        return np.concatenate([points, between, low - outward, high + outward])

    @cached_property
    def probes(self) -> Array:
        """Allowed coded points, among the fitted ones and for a scalar z well beyond them."""
        if (grid := self.problem.grid) is not None:
            return grid[spaced(len(grid), _PROBES)]
        if self.points.ndim > 1:
            return self.points[spaced(len(self.points), _PROBES)]
        return distinct(self._around.clip(*self.problem.allowed))

    @cached_property
    def far_probes(self) -> Array:
        """The `probes`, and for a vector z some well beyond them in every direction."""
        if self.points.ndim == 1 or self.problem.grid is not None:
            return self.probes
        return self._around.clip(*self.problem.allowed)

    def _is_lost(self, linear: Linear) -> bool:
        """Whether no probe finds where a mean's function changes, as for a narrow empty band."""
        function, support = linear.influence, self.fitted.support
        if isinstance(function, Piecewise) or self.problem.grid is not None:
            return False
        if linear.reason or linear.twins or function(support[spaced(len(support), 32)]).any():
            return False
        with where_defined():
            places = support, self.decode(self.far_probes), self.decode(self._around)
            return not any(function(z).any() for z in places)
        return False

    def on_points(self, functions: Sequence[Function]) -> Functions:
        """Return ``functions`` of the user's z as one of coded points."""

        def evaluate(points: Array) -> Array:
            values, z = np.empty((len(functions), len(points))), self.decode(points)
            if len(points):
                for row, function in zip(values, functions, strict=True):
                    row[:] = function(z)
            return values

        return evaluate

    def linearise(self, functional: Functional) -> Linear:
        problem, hidden = self.problem, self.stretches
        linear = (
            functional.linearise(self.fitted) if hidden is None else hidden.linearise(functional)
        )
        if functional.is_linear and self._is_lost(linear):
            return replace(linear, reason=_LOST)
        is_numeric = problem.kernel.z_labels is None
        if is_numeric and isinstance(functional, Quantile) and not callable(functional.of):
            # A quantile of z, or of a coordinate, cannot leave the support.
            variable = scalar_function(functional.of, self.fitted.names)
            low, high = variable(problem.decode(np.array(problem.allowed)))
            return replace(linear, limits=(low, high))
        return linear
