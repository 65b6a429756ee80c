"""Functions of parameters, by the delta method."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates

_PINNED = (
    "it rests on an estimate at the end of its range, where the delta method fails; apply the "
    "function to the ends of that estimate's interval"
)
_NO_SLOPE = "the function is flat, as a rounded one is, or not differentiable at the estimate"


class TransformedEstimates(Estimates):
    """``function`` maps the values of ``base`` to one value per name."""

    def __init__(
        self, base: Estimates, names: Sequence[str], function: Callable[[Array], Array]
    ) -> None:
        self.base, self.names, self.function = base, list(names), function

    @cached_property
    def values(self) -> Array:
        return self.function(self.base.values)

    @cached_property
    def _jacobian(self) -> Array:
        """Central differences, with steps on the scale of the standard errors."""
        values = self.base.values
        spread = np.nan_to_num(np.sqrt(self.base.covariance.diagonal()))
        steps = np.where(
            spread > 0,
            np.maximum(1e-4 * spread, 1e-12 * np.abs(values)),
            1e-7 * (np.abs(values) + 1e-3),
        )
        columns = [
            (self.function(values + shift) - self.function(values - shift)) / (2 * step)
            if np.isfinite(step)
            else np.where(np.isnan(self.values), np.nan, 0.0)
            for shift, step in zip(np.diag(np.nan_to_num(steps)), steps, strict=True)
        ]
        return np.column_stack(columns)

    @cached_property
    def _pinned(self) -> Array:
        """Marks the functions of nothing but estimates on a limit, such as a share of 0."""
        base, used = self.base, self._jacobian != 0
        on_limit = np.any(base.values[:, None] == base.limits, axis=1) & (base.allowance[:, 0] == 0)
        return used.any(axis=1) & ~used[:, ~on_limit].any(axis=1)

    def _propagated(self, covariance: Array) -> Array:
        missing = np.isnan(covariance.diagonal())
        spoiled = np.any(self._jacobian[:, missing] != 0, axis=1) | ~np.isfinite(
            self._jacobian
        ).all(axis=1)
        spoiled |= self._pinned | ~self._jacobian.any(axis=1)
        jacobian = np.where(spoiled[:, None], 0.0, self._jacobian)
        result = jacobian @ np.nan_to_num(covariance) @ jacobian.T
        # Rounding can leave a function that cannot vary with a variance below 0.
        np.fill_diagonal(result, np.maximum(result.diagonal(), 0))
        result[spoiled] = result[:, spoiled] = np.nan
        return result

    @cached_property
    def covariance(self) -> Array:
        return self._propagated(self.base.covariance)

    @property
    def reasons(self) -> list[str | None]:
        found: list[str | None] = []
        variances = self.covariance.diagonal()
        for row, variance, pinned in zip(self._jacobian, variances, self._pinned, strict=True):
            inherited = [
                reason
                for reason, slope in zip(self.base.reasons, row, strict=True)
                if reason and slope != 0
            ]
            default = _PINNED if pinned else _NO_SLOPE
            found.append(next(iter(inherited), default) if np.isnan(variance) else None)
        return found

    @cached_property
    def allowance(self) -> Array:
        return self.base.allowance_of(self.slopes)

    @cached_property
    def shapes(self) -> Array:
        return self.base.shapes_of(self.slopes)

    def missteps(self, matrix: Array) -> list[Array]:
        return self.base.missteps(matrix @ self.slopes)

    def allowance_of(self, matrix: Array) -> Array:
        return self.base.allowance_of(matrix @ self.slopes)

    def shapes_of(self, matrix: Array) -> Array:
        return self.base.shapes_of(matrix @ self.slopes)

    @cached_property
    def slopes(self) -> Array:
        """The Jacobian, with 0 where it is not finite."""
        return np.nan_to_num(self._jacobian, posinf=0, neginf=0)

    def default_method(self, index: int) -> str:
        return "student" if self.allowance[index, 1] < np.inf else "wald"

    @property
    def leeway(self) -> Array:
        slopes = np.nan_to_num(self._jacobian)[:, :, None]
        changes = np.sort(slopes * np.where(slopes != 0, self.base.leeway, 0), axis=2)
        return changes.sum(axis=1)

    @cached_property
    def direct_covariance(self) -> Array:
        return self._propagated(self.base.direct_covariance)

    def planned_covariance(self, m: float | None, n: float) -> Array:
        return self._propagated(self.base.planned_covariance(m, n))

    def resampled(self, rng: np.random.Generator) -> TransformedEstimates:
        return TransformedEstimates(self.base.resampled(rng), self.names, self.function)
