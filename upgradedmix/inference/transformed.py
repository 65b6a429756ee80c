"""Functions of parameters, by the delta method."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.mapped import Region
from upgradedmix.inference.student import critical_value

_CANCELLED = (
    "the errors of its parameters cancel, as those of two thresholds with no mass between them "
    "do; give the event between them to functional()"
)
_PINNED = "it rests on an estimate at the end of its range, where the delta method fails"
_NO_SLOPE = "the function is flat, as a rounded one is, or not differentiable at the estimate"


class TransformedEstimates(Estimates):
    """``function`` maps the values of ``base`` to one value per name."""

    def __init__(
        self, base: Estimates, names: Sequence[str], function: Callable[[Array], Array]
    ) -> None:
        self.base, self.names, self.function = base, list(names), function
        self._base_intervals: dict[tuple[int, float], tuple[float, float]] = {}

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

    @cached_property
    def _cancelled(self) -> Array:
        """Marks the functions that this fit holds still, where a profile could still move them."""
        slopes, covariance = self.slopes, np.nan_to_num(self.base.covariance)
        parts = np.square(slopes) @ covariance.diagonal()
        marks = np.vecdot(slopes @ covariance, slopes) < 1e-10 * parts
        return np.array(
            [each and self.default_method(j) == "mapped" for j, each in enumerate(marks)]
        )

    def _propagated(self, covariance: Array) -> Array:
        missing = np.isnan(covariance.diagonal())
        spoiled = np.any(self._jacobian[:, missing] != 0, axis=1) | ~np.isfinite(
            self._jacobian
        ).all(axis=1)
        spoiled |= self._pinned | self._cancelled | ~self._jacobian.any(axis=1)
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
        defaults = np.select([self._pinned, self._cancelled], [_PINNED, _CANCELLED], _NO_SLOPE)
        for row, variance, default in zip(
            self._jacobian, variances, defaults.tolist(), strict=True
        ):
            inherited = [
                reason
                for reason, slope in zip(self.base.reasons, row, strict=True)
                if reason and slope != 0
            ]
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
        if self.allowance[index, 1] < np.inf:
            return "student"
        methods = {self.base.default_method(j) for j in np.flatnonzero(self.slopes[index]).tolist()}
        return "mapped" if methods & {"profile", "profile+", "mapped"} else "wald"

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        if method != "mapped":
            return super().interval(index, alpha, method)
        used, start = np.flatnonzero(self._jacobian[index]), self.base.values
        slopes, covariance = self._jacobian[index, used], self.base.covariance[np.ix_(used, used)]
        ends = np.transpose([self._base_interval(j, alpha) for j in used.tolist()])
        # One parameter needs no standard error, but several need their correlations.
        lacks_errors = np.isnan(covariance).any() or self._cancelled[index]
        if np.isnan(ends + slopes).any() or (len(used) > 1 and lacks_errors):
            return np.nan, np.nan
        region = Region(np.abs(ends - start[used]), critical_value(alpha) ** 2 * covariance)
        return region.interval(
            lambda move: self.function(start + np.bincount(used, move, len(start)))[index], slopes
        )

    def _base_interval(self, index: int, alpha: float) -> tuple[float, float]:
        base, known = self.base, self._base_intervals
        if (index, alpha) not in known:
            known[index, alpha] = base.interval(index, alpha, base.default_method(index))
        return known[index, alpha]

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
