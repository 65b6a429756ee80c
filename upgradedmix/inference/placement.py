"""A fit's coded support as the user's values, where censoring may hide the place of some mass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear, cuts_of, undefined
from upgradedmix.inference.problem import Problem
from upgradedmix.routes.base import Functions

_CLOSED = (-np.inf, np.inf)
_FAR = 75


@dataclass(frozen=True, eq=False)
class Placement:
    """The ``fitted`` distribution of ``problem``, whose coded support is ``points``.

    Mass beyond an open end is put at that end. Whatever changes when it is put far away instead
    is not identified.
    """

    problem: Problem
    points: Array
    fitted: Distribution

    @cached_property
    def _open_ends(self) -> tuple[float, float]:
        return self.problem.kernel.open_ends(self.problem.rows, self.problem.direct)

    def decode(self, points: Array, shift: float = 0.0) -> Array:
        """Return the user's values, with hidden mass ``shift`` beyond the open ends."""
        low, high = self._open_ends
        if self._open_ends != _CLOSED:
            points = np.where(
                points <= low, low - shift, np.where(points >= high, high + shift, points)
            )
        return self.problem.decode(points)

    def _shifted(self, shift: float) -> Distribution:
        fitted = self.fitted
        support = self.decode(self.points, shift)
        return Distribution(support, fitted.weights, fitted.counts, fitted.names)

    @cached_property
    def near(self) -> Distribution:
        return self.fitted if self._open_ends == _CLOSED else self._shifted(0.0)

    @cached_property
    def far(self) -> Distribution | None:
        """None if no mass is hidden."""
        if self._open_ends == _CLOSED:
            return None
        known = max(abs(end) for end in self._open_ends if np.isfinite(end))
        finite = self.points[np.isfinite(self.points)]
        return self._shifted(_FAR * (known + (np.ptp(finite) if len(finite) else 0.0) or 1.0))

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
        linear, problem = functional.linearise(self.near), self.problem
        if self.far is not None:
            moved = functional.linearise(self.far)
            if not np.isclose(moved.value, linear.value, rtol=1e-9, atol=0):
                ends = " or ".join(f"{end:.6g}" for end in self._open_ends if np.isfinite(end))
                return undefined(
                    f"it depends on where the mass beyond {ends} lies, which censoring hides"
                )
        is_of_z = problem.kernel.z_labels is None and cuts_of([linear.influence]) is not None
        if functional.is_step and is_of_z:
            # A quantile of z itself cannot leave the support.
            low, high = problem.decode(np.array(problem.bounds))
            return replace(linear, limits=(low, high), open_ends=self._open_ends)
        return linear
