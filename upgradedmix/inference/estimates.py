"""Named parameters with their covariance, intervals and likelihood-ratio tests."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import special

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimator import Deviance, Estimator
from upgradedmix.inference.linear import Function, Functional, Linear, like
from upgradedmix.inference.roots import interval_end
from upgradedmix.inference.tilting import tilted_shifts

# Moving the mean lowers a variance by the square of the move. One start is enough while the
# variance of the mean is under this share of the standard error of the variance.
_RIVAL_SHARE = 0.1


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
    def resampled(self, rng: np.random.Generator) -> "Estimates":
        """Return these parameters on a bootstrap resample."""

    @property
    def limits(self) -> Array:
        """The (p, 2) range in which each parameter lies."""
        return np.tile([-np.inf, np.inf], (len(self.names), 1))

    def default_method(self, index: int) -> str:
        """Return the name of the interval that "auto" gives this parameter."""
        return "wald"

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        """Return the interval by "wald", "profile" or the parameter's `default_method`."""
        if method != "wald":
            raise ValueError(
                "These parameters have no profile likelihood. Use method='wald' or 'bootstrap'."
            )
        half_width = critical_value(alpha) * np.sqrt(self.covariance[index, index])
        low, high = np.clip(
            self.values[index] + np.array([-half_width, half_width]), *self.limits[index]
        )
        return float(low), float(high)

    def deviance(self, coefficients: Array, constants: Array) -> float:
        """Return the likelihood-ratio statistic of ``coefficients @ values = constants``."""
        raise ValueError("These parameters have no profile likelihood. Use wald_test.")


def critical_value(alpha: float) -> float:
    return float(-special.ndtri(alpha / 2))


def _with_mean(function: Function, mean: float, _: Distribution) -> list[Function]:
    return [like(function, lambda z: function(z) - mean)]


class FunctionalEstimates(Estimates):
    """Functionals of the distribution that one ``estimator`` gives."""

    def __init__(
        self, estimator: Estimator, names: Sequence[str], functionals: Sequence[Functional]
    ) -> None:
        self.estimator, self.names, self.functionals = estimator, list(names), list(functionals)
        self.linears: list[Linear] = [estimator.linearise(each) for each in functionals]

    @cached_property
    def values(self) -> Array:
        return np.array([linear.value for linear in self.linears])

    @property
    def limits(self) -> Array:
        return np.array([linear.limits for linear in self.linears])

    @property
    def _influences(self) -> list[Function]:
        return [linear.influence for linear in self.linears]

    @cached_property
    def influence_covariance(self) -> Array:
        """The covariance on the scale of each influence: for a quantile, that of the CDF."""
        if self.estimator.no_standard_errors is not None:
            return np.full((len(self.names),) * 2, np.nan)
        covariance = self.estimator.covariance(self._influences)
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return covariance

    @cached_property
    def _scaling(self) -> tuple[Array, list[str | None]]:
        found = []
        for linear, variance in zip(
            self.linears, self.influence_covariance.diagonal(), strict=True
        ):
            reason = linear.reason or self.estimator.no_standard_errors
            found.append((np.nan, reason) if reason else linear.factor(np.sqrt(variance)))
        return np.array([factor for factor, _ in found]), [reason for _, reason in found]

    @property
    def _factors(self) -> Array:
        return np.outer(self._scaling[0], self._scaling[0])

    @cached_property
    def covariance(self) -> Array:
        return self.influence_covariance * self._factors

    @property
    def reasons(self) -> list[str | None]:
        return self._scaling[1]

    @cached_property
    def direct_covariance(self) -> Array:
        return self.estimator.direct_covariance(self._influences) * self._factors

    def planned_covariance(self, m: float | None, n: float) -> Array:
        m = self.estimator.n_indirect if m is None else m
        return self.estimator.planned_covariance(self._influences, m, n) * self._factors

    def resampled(self, rng: np.random.Generator) -> "FunctionalEstimates":
        return FunctionalEstimates(self.estimator.resampled(rng), self.names, self.functionals)

    @cached_property
    def _default_methods(self) -> list[str]:
        prefers_profile = self.estimator.prefers_profile
        return ["profile" if prefers_profile(each) else each.wald_name for each in self.linears]

    def default_method(self, index: int) -> str:
        return self._default_methods[index]

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        linear = self.linears[index]
        if linear.reason or self.estimator.no_standard_errors:
            return np.nan, np.nan
        if method == "wald":
            return super().interval(index, alpha, method)
        critical = critical_value(alpha)
        low, high = linear.interval(critical * np.sqrt(self.influence_covariance[index, index]))
        if method == "profile":
            low, high = self._profile_interval(index, critical, (high - low) / 2)
        first, last = linear.open_ends
        return -np.inf if low <= first else low, np.inf if high >= last else high

    def _profile_interval(self, index: int, critical: float, guess: float) -> tuple[float, float]:
        linear, functional = self.linears[index], self.functionals[index]

        def deviance(profile: Deviance, target: float) -> float:
            return profile(lambda near: [functional.restriction(near, target)], critical**2)

        step = max(guess, critical * np.nan_to_num(self.covariance[index, index]) ** 0.5)
        if linear.centred is not None:
            # On two equal atoms a spread has no first-order error, but it has this much.
            step = max(step, linear.value / (self.estimator.n_direct + self.estimator.n_indirect))
        step = step or self._smallest_step(index)
        ends = []
        jumps = linear.jumps(np.sqrt(self.influence_covariance[index, index]))
        for first, limit in zip(self._first_steps(index, step), linear.limits, strict=True):
            trials = partial(deviance, self.estimator.profile(linear=functional.is_linear))
            ends.append(interval_end(trials, linear.value, first, limit, critical, jumps))
        for rival in self._rival_profiles(index):
            trials, first = partial(deviance, rival), ends[0] - linear.value
            if first < 0 and trials(ends[0]) < critical**2:
                end = interval_end(trials, linear.value, first, linear.limits[0], critical)
                ends[0] = min(ends[0], end)
        return float(ends[0]), float(ends[1])

    def _first_steps(self, index: int, step: float) -> Array:
        """Return about how far from the estimate its interval ends, where Wald's is ``step``."""
        linear, functional = self.linears[index], self.functionals[index]
        if functional.is_step:
            return np.array([-step, step])
        return linear.changes(tilted_shifts(self.estimator.placed, linear.influence, step))

    def _rival_profiles(self, index: int) -> Iterator[Deviance]:
        """Yield profiles that start from a low and a high mean, if a spread may fall more there.

        At a given mean the problem is convex. Over the mean it can have a maximum on either side.
        """
        centred, estimator = self.linears[index].centred, self.estimator
        if centred is None:
            return
        least = _RIVAL_SHARE * np.sqrt(self.influence_covariance[index, index])
        # The variance from z alone is a bound, and costs less.
        if estimator.unit_covariance([centred]).item() < least * estimator.n_direct:
            return
        variance = estimator.covariance([centred]).item()
        if variance > least:
            for shift in tilted_shifts(estimator.placed, centred, 2 * np.sqrt(variance)):
                profile = estimator.profile(linear=False)
                profile(partial(_with_mean, centred, shift), None)
                yield profile

    def _smallest_step(self, index: int) -> float:
        """Return a first step for a parameter whose Wald interval is a point."""
        linear = self.linears[index]
        if self.functionals[index].is_step:
            return 0.01 * (np.diff(linear.interval(1.0))[0] or abs(linear.value) or 1.0)
        return 1 / (self.estimator.n_direct + self.estimator.n_indirect)

    def deviance(self, coefficients: Array, constants: Array) -> float:
        used = np.flatnonzero(np.any(coefficients != 0, axis=0))
        if self.estimator.no_standard_errors or any(self.linears[j].reason for j in used):
            return np.nan
        for row in coefficients:
            if np.count_nonzero(row) > 1 and any(
                self.functionals[j].is_step for j in np.flatnonzero(row)
            ):
                raise ValueError(
                    "lr_test takes a quantile only on its own, as in 'q50 = 1'. To compare it "
                    "with another parameter use wald_test."
                )

        held: dict[int, Function] = {}

        def restrictions(distribution: Distribution) -> list[Function]:
            found = []
            for k, (row, constant) in enumerate(zip(coefficients, constants, strict=True)):
                found.append(held.get(k) or self._restriction(distribution, row, constant))
                # A quantile's restriction vanishes once it is met, but must go on binding.
                is_step = self.functionals[np.flatnonzero(row)[0]].is_step
                if is_step and found[k](distribution.support).any():
                    held[k] = found[k]
            return found

        linear = all(self.functionals[j].is_linear for j in used)
        rivals = [rival for j in used.tolist() for rival in self._rival_profiles(j)]
        profiles = self.estimator.profile(linear=linear), *rivals
        return min(profile(restrictions, None) for profile in profiles)

    def _restriction(self, distribution: Distribution, row: Array, constant: float) -> Function:
        first, *others = np.flatnonzero(row)
        if not others:
            return self.functionals[first].restriction(distribution, constant / row[first])
        parts = [(row[first], self.functionals[first].excess(distribution, constant / row[first]))]
        parts += [(row[j], self.functionals[j].excess(distribution, 0.0)) for j in others]
        return lambda z: np.asarray(sum(weight * part(z) for weight, part in parts))
