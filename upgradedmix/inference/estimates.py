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
# With equally likely values this many standard errors away, a Wald interval would miss too often.
_SLIGHT_LEEWAY = 0.25
_DENORMAL = 1e-320
_HIDDEN = "it depends on where mass lies within the intervals of x, which censoring hides"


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

    @property
    @abstractmethod
    def leeway(self) -> Array:
        """The (p, 2) error that no resample shows, in each direction; NaN if it has no bound."""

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

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, int]:
        """Return the deviance, and its df, of ``coefficients @ values = constants``."""
        raise ValueError("These parameters have no profile likelihood. Use wald_test.")


def critical_value(alpha: float) -> float:
    return float(-special.ndtri(alpha / 2))


def _with_mean(function: Function, mean: float, _: Distribution) -> list[Function]:
    return [like(function, lambda z: function(z) - mean)]


def _independent(restrictions: Sequence[Function], support: Array) -> int:
    """Count the restrictions that others do not imply, as the shares of all classes but one do."""
    values = np.array([each(support) for each in restrictions], float)
    # A quantile's restriction is 0 while it is met.
    values = values[values.any(axis=1)]
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return len(restrictions) - int(np.sum(np.linalg.eigvalsh(values @ values.T) < 1e-14))


class FunctionalEstimates(Estimates):
    """Functionals of the distribution that one ``estimator`` gives."""

    def __init__(
        self, estimator: Estimator, names: Sequence[str], functionals: Sequence[Functional]
    ) -> None:
        self.estimator, self.names, self.functionals = estimator, list(names), list(functionals)
        self.linears: list[Linear] = [
            each.among(estimator.linearise(each), estimator.placed, estimator.possible)
            for each in functionals
        ]

    @cached_property
    def values(self) -> Array:
        return np.array([linear.value for linear in self.linears])

    @property
    def limits(self) -> Array:
        return np.array([linear.limits for linear in self.linears])

    @property
    def leeway(self) -> Array:
        reached = np.array([linear.leeway for linear in self.linears])
        return reached + (np.nan if self.estimator.no_standard_errors else 0.0)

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
            factor, reason = (np.nan, reason) if reason else linear.factor(np.sqrt(variance))
            is_hidden = np.abs(linear.leeway).max() > abs(factor) * np.sqrt(variance)
            found.append((np.nan, _HIDDEN) if is_hidden else (factor, reason))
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
        def needs_profile(index: int, linear: Linear) -> bool:
            leeway = np.abs(linear.leeway).max()
            if leeway and not leeway < _SLIGHT_LEEWAY * np.sqrt(self.covariance[index, index]):
                return True
            if linear.grain > _SLIGHT_LEEWAY * np.sqrt(self.influence_covariance[index, index]):
                return True
            return self.estimator.prefers_profile(linear)

        pairs = enumerate(self.linears)
        return ["profile" if needs_profile(j, each) else each.wald_name for j, each in pairs]

    def default_method(self, index: int) -> str:
        return self._default_methods[index]

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        linear = self.linears[index]
        if linear.reason or self.estimator.no_standard_errors:
            return np.nan, np.nan
        if method == "wald":
            return super().interval(index, alpha, method)
        critical = critical_value(alpha)
        half_width = critical * np.sqrt(self.influence_covariance[index, index])
        if method == "profile":
            guess = np.ptp(linear.interval(half_width)) / 2
            low, high = self._profile_interval(index, critical, guess)
        else:
            ends = np.array([each.interval(half_width) for each in (linear, *linear.twins)])
            low, high = ends.min(), ends.max()
        # An excluded bound of 0 is held as the least number beyond it.
        low, high = (0.0 if abs(end) < _DENORMAL else end for end in (low, high))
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
        # The likelihood is flat as far as the twins.
        twins = sorted(linear.twins, key=lambda twin: twin.value) or [linear, linear]
        steps = self._first_steps(index, step)
        for twin, first, limit in zip(twins, steps, linear.limits, strict=True):
            start, jumps = twin.value, twin.jumps(np.sqrt(self.influence_covariance[index, index]))
            trials = partial(deviance, self.estimator.profile(linear=functional.is_linear))
            is_done = np.isinf(start)
            ends.append(
                start if is_done else interval_end(trials, start, first, limit, critical, jumps)
            )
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

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, int]:
        df = int(np.linalg.matrix_rank(coefficients))
        used = np.flatnonzero(np.any(coefficients != 0, axis=0))
        if self.estimator.no_standard_errors or any(self.linears[j].reason for j in used):
            return np.nan, df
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
        statistic = min(profile(restrictions, None) for profile in profiles)
        fitted = self.estimator.placed
        return statistic, min(df, _independent(restrictions(fitted), fitted.support))

    def _restriction(self, distribution: Distribution, row: Array, constant: float) -> Function:
        first, *others = np.flatnonzero(row)
        if not others:
            return self.functionals[first].restriction(distribution, constant / row[first])
        parts = [(row[first], self.functionals[first].excess(distribution, constant / row[first]))]
        parts += [(row[j], self.functionals[j].excess(distribution, 0.0)) for j in others]
        return lambda z: np.asarray(sum(weight * part(z) for weight, part in parts))
