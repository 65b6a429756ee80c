"""Named parameters with their covariance, intervals and likelihood-ratio tests."""

from abc import ABC, abstractmethod

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.student import (
    SIDES,
    combined_shapes,
    critical_value,
    pooled_df,
    student_shifts,
)


class Estimates(ABC):
    """Where a value or standard error is NaN, `reasons` says why."""

    names: list[str]

    @property
    @abstractmethod
    def values(self) -> Array: ...

    @property
    @abstractmethod
    def covariance(self) -> Array:
        """NaN in the row and column of a parameter that has no standard error."""

    @property
    @abstractmethod
    def reasons(self) -> list[str | None]: ...

    @property
    @abstractmethod
    def direct_covariance(self) -> Array:
        """The covariance that the direct sample alone would give."""

    @abstractmethod
    def planned_covariance(self, m: float | None, n: float) -> Array:
        """Return the covariance to expect of n direct and m (None: the present) indirect rows."""

    @abstractmethod
    def resampled(self, rng: np.random.Generator) -> Estimates:
        """Return these parameters on a bootstrap resample."""

    @property
    def limits(self) -> Array:
        """The (p, 2) range in which each parameter lies."""
        return np.tile([-np.inf, np.inf], (len(self.names), 1))

    @property
    @abstractmethod
    def leeway(self) -> Array:
        """The (p, 2) error that no resample shows, in each direction; NaN if it has no bound."""

    @property
    def allowance(self) -> Array:
        """For a small sample: the (p, 2) variance to add, and the degrees of freedom of the sum."""
        return np.tile([0.0, np.inf], (len(self.names), 1))

    def missteps(self, matrix: Array) -> list[Array]:
        """Return a table for each independent source of the variance that `allowance` adds.

        One more misjudged unit moves ``matrix @ values`` by the difference of two of its rows.
        """
        steps = np.sqrt(self.allowance[:, 0])
        used = np.flatnonzero(steps * matrix.any(axis=0))
        return [np.outer([0, steps[j]], matrix[:, j]) for j in used]

    def allowance_of(self, matrix: Array) -> Array:
        """Return the `allowance` of ``matrix @ values``."""
        (added, df), squares = self.allowance.T, np.square(matrix)
        worst = sum(np.ptp(table, axis=0) ** 2 for table in self.missteps(matrix))
        # A sum that cannot vary, as of the shares of all classes, is left with rounding.
        worst = np.where(worst > 1e-14 * squares @ added, worst, 0.0)
        parts = squares * (np.nan_to_num(self.covariance.diagonal()) + added)
        # The errors of the parts' variances are taken to move together.
        return np.column_stack([worst, pooled_df(parts, df, 1)])

    @property
    def shapes(self) -> Array:
        """The (p, 2) skewness and excess kurtosis of each estimate; 0 if its interval uses none."""
        return np.zeros((len(self.names), 2))

    def shapes_of(self, matrix: Array) -> Array:
        """Return the `shapes` of ``matrix @ values``."""
        covariance = np.nan_to_num(self.covariance) + np.diag(self.allowance[:, 0])
        return combined_shapes(matrix, covariance, self.shapes)

    def default_method(self, index: int) -> str:
        """Return the name of the interval that "auto" gives this parameter."""
        return "wald"

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        """Return the interval by "wald", "profile" or the parameter's `default_method`."""
        if method == "profile":
            raise ValueError(
                "This function of the parameters has no profile likelihood. Leave out method, "
                "or use 'wald' or 'bootstrap'."
            )
        if method == "wald":
            shifts = critical_value(alpha) * np.sqrt(self.covariance[index, index]) * SIDES
        else:
            added, df = self.allowance[index]
            variance = self.covariance[index, index] + added
            shifts = student_shifts(alpha, variance, df, *self.shapes[index])
        low, high = np.clip(self.values[index] + shifts, *self.limits[index])
        return float(low), float(high)

    def share_a_profile(self, indices: list[int]) -> bool:
        """Whether `deviance` takes any sum of these parameters."""
        return False

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, float]:
        """Return the deviance, and its df or NaN, of ``coefficients @ values = constants``."""
        raise ValueError(
            "lr_test does not take a transform. See whether its conf_int holds the value, state "
            "the hypothesis in the parameters behind it, or use wald_test."
        )
