"""The estimates of functionals under one estimator, and the choice of their intervals."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.linear import Function, Functional, Linear, Piecewise
from upgradedmix.inference.ratio import LikelihoodRatio
from upgradedmix.inference.shapes import roughness
from upgradedmix.inference.student import critical_value, kurtosis_df, student_shifts

# With equally likely values this many standard errors away, a Wald interval would miss too often.
_SLIGHT_LEEWAY = 0.25
# From these skewnesses of its estimate, a spread's Wald and then its profile interval miss often.
_WALD_SKEWNESS, _SKEWED = 0.075, 0.15
_HEAVY = 0.15
_ROUGH, _MANY_ATOMS = 0.1, 50_000
_TAIL = 0.05
_DENORMAL = 1e-320
_HIDDEN = "it depends on where mass lies within the intervals of x, which censoring hides"
_THIN = "it depends on the spread within intervals of x that hold only one or two exact values"
# A variance that lacks this share of itself gives a 95% Wald interval a level of 92%.
_SLIGHT_UNSEEN = 0.25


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
        found: list[tuple[float, str | None]] = []
        for linear, variance in zip(
            self.linears, self.influence_covariance.diagonal(), strict=True
        ):
            if reason := linear.reason or self.estimator.no_standard_errors:
                found.append((np.nan, reason))
                continue
            factor, reason = linear.factor(np.sqrt(variance))
            if np.abs(linear.leeway).max() > np.nan_to_num(abs(factor)) * np.sqrt(variance):
                factor, reason = np.nan, _HIDDEN
            elif linear.unseen > _SLIGHT_UNSEEN * factor**2 * variance:
                factor, reason = np.nan, _THIN
            found.append((factor, reason))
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

    def resampled(self, rng: np.random.Generator) -> FunctionalEstimates:
        return FunctionalEstimates(self.estimator.resampled(rng), self.names, self.functionals)

    @cached_property
    def _default_methods(self) -> list[str]:
        def needs_profile(index: int, linear: Linear) -> bool:
            leeway = np.abs(linear.leeway).max()
            if leeway and not leeway < _SLIGHT_LEEWAY * np.sqrt(self.covariance[index, index]):
                return True
            if linear.grain > _SLIGHT_LEEWAY * np.sqrt(self.influence_covariance[index, index]):
                return True
            if linear.centred is not None and abs(self._laws[index, 0]) > _WALD_SKEWNESS:
                return True
            if self.reasons[index] == _THIN or self.estimator.prefers_profile(linear):
                return True
            return self._is_like_a_rare_event(index)

        def name(index: int, linear: Linear) -> str:
            skewness, kurtosis = self._laws[index]
            is_long = skewness > _SKEWED
            if linear.centred is None:
                is_long = abs(skewness) > _SKEWED or kurtosis > _HEAVY
            base = "profile" if needs_profile(index, linear) else linear.wald_name
            return f"{base}+" if is_long else base

        return [name(j, each) for j, each in enumerate(self.linears)]

    @cached_property
    def _errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    def _is_like_a_rare_event(self, index: int) -> bool:
        """Whether a mean rests on a jump or corner, which few direct values must place."""
        linear, fit, error = self.linears[index], self.estimator.placed, self._errors[index]
        is_mean = self.functionals[index].is_linear and linear.probability is None
        is_plain = isinstance(linear.influence, Piecewise) or fit.support.dtype.kind != "f"
        if not is_mean or is_plain or not error > 0 or len(fit.weights) > _MANY_ATOMS:
            return False
        rough, kurtosis = roughness(fit, linear.influence, error)
        # An event of probability p has a kurtosis of about 1 / p.
        event = replace(linear, probability=min(1 / kurtosis, 0.5))
        return rough > _ROUGH * self.estimator.n_direct and self.estimator.prefers_profile(event)

    @cached_property
    def _laws(self) -> Array:
        """The skewness and kurtosis of each estimate, and 0 for events and quantiles."""
        found = np.zeros((len(self.names), 2))
        for j, linear in enumerate(self.linears):
            if linear.probability is None and self._errors[j] > 0:
                found[j] = self.estimator.shape(linear, self._errors[j])
        return found

    def _lengthened(self, index: int, alpha: float, low: float, high: float) -> tuple[float, float]:
        """Widen an interval to hold Student's, for an estimate that a few values decide."""
        linear, (skewness, kurtosis) = self.linears[index], self._laws[index]
        if linear.centred is not None:
            return low, max(high, self._ceiling(index, alpha))
        shifts = student_shifts(alpha, 1.0, kurtosis_df(kurtosis), skewness, kurtosis)
        shifts *= self._errors[index]
        if self.functionals[index].is_linear:
            # No mean leaves the range of its function, where that is defined.
            with suppress(LookupError, ValueError), np.errstate(all="ignore"):
                values = linear.influence(self.estimator.possible())
                shifts = shifts.clip(np.nanmin(values), np.nanmax(values))
        ends = np.clip(linear.value + shifts, *linear.limits)
        return min(low, ends[0]), max(high, ends[1])

    def _ceiling(self, index: int, alpha: float) -> float:
        """Return the upper end of Student's interval for a skewed variance, or for its root.

        A profile can only weigh the values that were seen, and a long tail has larger ones.
        """
        linear, (skewness, kurtosis) = self.linears[index], self._laws[index]
        assert linear.centred is not None
        # Both are worked out for the root, so that one interval is the square of the other.
        unit = 2 * self.estimator.unit_covariance([linear.centred]).item()
        variance = self.covariance[index, index] / unit / unit
        rise = student_shifts(alpha, variance, kurtosis_df(kurtosis), skewness, kurtosis)[1]
        if (places := self.estimator.possible()).ndim == 1:
            # No spread is more than half the range.
            with np.errstate(all="ignore"):
                values = linear.centred(places)
                rise = np.fmin(
                    rise, (np.nanmax(values) - np.nanmin(values)) / np.sqrt(2 * unit) - 1
                )
        return float(linear.value * (1 + rise) ** (unit / linear.value))

    def default_method(self, index: int) -> str:
        return self._default_methods[index]

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        linear = self.linears[index]
        if linear.reason or self.estimator.no_standard_errors:
            return np.nan, np.nan
        if method == "wald":
            return super().interval(index, alpha, method)
        if method.endswith("+"):
            return self._lengthened(index, alpha, *self.interval(index, alpha, method[:-1]))
        critical = critical_value(alpha)
        if method == "profile" and (free := self._for_tails([index])) is not self:
            low, high = free.interval(index, alpha, method)
            return min(low, linear.value), max(high, linear.value)
        if method == "profile":
            low, high = self._ratio.interval(index, critical)
        else:
            half_width = critical * np.sqrt(self.influence_covariance[index, index])
            ends = np.array([each.interval(half_width) for each in (linear, *linear.twins)])
            low, high = ends.min(), ends.max()
        # An excluded bound of 0 is held as the least number beyond it.
        low, high = (0.0 if abs(end) < _DENORMAL else end for end in (low, high))
        first, last = linear.open_ends
        return -np.inf if low <= first else low, np.inf if high >= last else high

    @property
    def _ratio(self) -> LikelihoodRatio:
        spreads, errors = np.sqrt(self.influence_covariance.diagonal()), self._errors
        return LikelihoodRatio(self.estimator, self.functionals, self.linears, spreads, errors)

    def share_a_profile(self, indices: list[int]) -> bool:
        return bool(indices) and not any(self.functionals[j].is_step for j in indices)

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, float]:
        used = np.flatnonzero(coefficients.any(axis=0))
        free = self._for_tails(used.tolist())
        if free is not self and len(used) == len(constants) == 1:
            # The interval is stretched to hold the estimate, and the test must agree with it.
            low, high = sorted(coefficients[0, used] * each.values[used] for each in (self, free))
            if low <= constants <= high:
                return 0.0, 1
        return free._ratio.deviance(coefficients, constants)

    def _for_tails(self, used: list[int]) -> FunctionalEstimates:
        """Return the estimates whose profile suits the ``used`` parameters.

        A default support keeps outliers from a mean, but would rule out the events of a tail.
        """
        shares = [self.linears[j].probability for j in used]
        tails = [min(share, 1 - share) for share in shares if share is not None]
        if len(tails) < len(used) or min(tails, default=1) >= _TAIL:
            return self
        if self.estimator.unbounded is self.estimator:
            return self
        # Its probes are others, and may miss a narrow band that these found.
        return self if any(self._unbounded.linears[j].reason for j in used) else self._unbounded

    @cached_property
    def _unbounded(self) -> FunctionalEstimates:
        return FunctionalEstimates(self.estimator.unbounded, self.names, self.functionals)
