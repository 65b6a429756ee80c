"""Functions of parameters, by the delta method."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.carried import Carried
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.student import SIDES

# Slopes that change by a smaller share within so many standard errors are those of a sum.
_STRAIGHT, _REACH = 1e-5, 3
_NORMAL = {"wald", "wald+", "woodruff", "student"}
_CANCELLED = "the errors of its parameters cancel, as do those of thresholds with no mass between"
_NO_VALUE = "the function has no finite value at the estimate, as when it divides by 0"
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
    def _spreads(self) -> Array:
        return np.nan_to_num(np.sqrt(self.base.covariance.diagonal()))

    def _jacobian_at(self, values: Array) -> Array:
        """Central differences, with steps on the scale of the standard errors."""
        steps = np.where(
            self._spreads > 0,
            np.maximum(1e-4 * self._spreads, 1e-12 * np.abs(values)),
            1e-7 * (np.abs(values) + 1e-3),
        )
        with np.errstate(invalid="ignore"):
            columns = [
                (self.function(values + shift) - self.function(values - shift)) / (2 * step)
                if np.isfinite(step)
                else np.where(np.isnan(self.values), np.nan, 0.0)
                for shift, step in zip(np.diag(np.nan_to_num(steps)), steps, strict=True)
            ]
        return np.column_stack(columns)

    @cached_property
    def _jacobian(self) -> Array:
        return self._jacobian_at(self.base.values)

    @cached_property
    def _nearby_slopes(self) -> Array:
        """The `slopes` a little way off, where no estimate of 0 hides or breaks any."""
        values, (low, high) = self.base.values, self.base.limits.T
        shares = np.linspace(0.01, 0.02, len(values))
        with np.errstate(invalid="ignore"):
            inward = np.nan_to_num((low + high) / 2 - values, posinf=0, neginf=0)
        moves = shares * np.where(self._spreads > 0, self._spreads, 0.01 * inward)
        return np.nan_to_num(self._jacobian_at(values + moves), posinf=0, neginf=0)

    @cached_property
    def _chords(self) -> Array:
        """The slopes to points well below and well above the estimate, as (2, names, p)."""
        values, chords = self.base.values, np.stack([self.slopes] * 2)
        reach = _REACH * np.hypot(self._spreads, np.sqrt(self.base.allowance[:, 0]))
        ends = np.clip(values + np.outer(SIDES, reach), *self.base.limits.T)
        for side, j in np.argwhere((reach > 0) & (ends != values)):
            moved = np.where(np.arange(len(values)) == j, ends[side], values)
            with np.errstate(invalid="ignore"):
                chords[side, :, j] = (self.function(moved) - self.values) / (moved[j] - values[j])
        return np.where(np.isfinite(chords), chords, self.slopes)

    @cached_property
    def _carried(self) -> list[Carried]:
        return [self._carry(index) for index in range(len(self.names))]

    def _carry(self, index: int) -> Carried:
        here, nearby = self.slopes[index], self._nearby_slopes[index]
        slopes = np.where((here != 0) & np.isfinite(self.values[index]), here, nearby)
        # The least of several estimates does not move with the others, until they pass it.
        chords = self._chords[:, index]
        dormant = chords.sum(axis=0) * (slopes == 0)
        is_sum = np.allclose(here, [nearby, *chords], _STRAIGHT, 0)
        used = np.flatnonzero(slopes := slopes + dormant).tolist()
        return Carried(
            self.base,
            lambda at: self.function(at)[index],
            used,
            slopes[used],
            is_sum,
            dormant.any(),
        )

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
            [each and not self._carried[j].base_methods <= _NORMAL for j, each in enumerate(marks)]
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
        causes = [~np.isfinite(self.values), self._pinned, self._cancelled]
        defaults = np.select(causes, [_NO_VALUE, _PINNED, _CANCELLED], _NO_SLOPE)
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
        return self._carried[index].method

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        if method in ("wald", "student"):
            return super().interval(index, alpha, method)
        carried = self._carried[index]
        if method == "profile" and not carried.has_profile:
            return super().interval(index, alpha, method)
        ends = np.transpose([self._base_interval(j, alpha) for j in carried.used])
        sides = np.abs(ends - self.base.values[carried.used])
        is_stuck = method == "mapped" and self._cancelled[index]
        if is_stuck or np.isnan(sides + self.values[index]).any():
            return np.nan, np.nan
        if method == "profile":
            return carried.profiled(alpha, sides)
        low, high = carried.mapped(alpha, sides)
        if carried.has_corner:
            # No one parameter can move a median of many close ones, though all of them err.
            least, most = super().interval(index, alpha, "student")
            low, high = np.fmin(low, least), np.fmax(high, most)
        return low, high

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
