"""A fit's coded support as the user's values, and the other values that z could take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear, cuts_of
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.stretches import Stretches
from upgradedmix.routes.base import Functions
from upgradedmix.routes.samples import distinct, spaced

_PROBES = 512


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
    def probes(self) -> Array:
        """Allowed coded points, among the fitted ones and well beyond them."""
        points = self.points
        if (grid := self.problem.grid) is not None:
            return grid[spaced(len(grid), _PROBES)]
        if points.ndim > 1:
            return points[spaced(len(points), _PROBES)]
        points = points[spaced(len(points), _PROBES)]
        points = points[np.isfinite(points)] if np.isfinite(points).any() else np.zeros(1)
        low, high = points[[0, -1]]
        outward = (high - low or max(abs(high), 1.0)) * np.geomspace(1e-3, 1e3, 20)
        spread = np.concatenate([points, np.linspace(low, high, 64), low - outward, high + outward])
        return distinct(spread.clip(*self.problem.bounds))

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
        is_of_z = problem.kernel.z_labels is None and cuts_of([linear.influence]) is not None
        if functional.is_step and is_of_z:
            # A quantile of z itself cannot leave the support.
            low, high = problem.decode(np.array(problem.bounds))
            return replace(linear, limits=(low, high))
        return linear
