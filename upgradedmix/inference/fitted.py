"""The estimates of functionals under one estimator, with their intervals."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.choice import Choice
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.inference.ratio import LikelihoodRatio
from upgradedmix.inference.student import critical_value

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
    def _deviations(self) -> Array:
        """The standard errors on the scale of each influence, then those of the functionals."""
        return np.sqrt([self.influence_covariance.diagonal(), self.covariance.diagonal()])

    @cached_property
    def _choices(self) -> list[Choice]:
        are_thin = [reason == _THIN for reason in self.reasons]
        facts = zip(self.functionals, self.linears, *self._deviations, are_thin, strict=True)
        return [Choice(self.estimator, *each) for each in facts]

    def default_method(self, index: int) -> str:
        return self._choices[index].method

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        linear = self.linears[index]
        if linear.reason or self.estimator.no_standard_errors:
            return np.nan, np.nan
        if method == "wald":
            return super().interval(index, alpha, method)
        if method.endswith("+"):
            return self._choices[index].lengthened(alpha, *self.interval(index, alpha, method[:-1]))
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
        (first, last), (least, most) = linear.open_ends, linear.limits
        return least if low <= first else low, most if high >= last else high

    @property
    def _ratio(self) -> LikelihoodRatio:
        return LikelihoodRatio(self.estimator, self.functionals, self.linears, *self._deviations)

    def share_a_profile(self, indices: list[int]) -> bool:
        return self.estimator.profiles_sums and not any(
            self.functionals[j].is_step for j in indices
        )

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, float]:
        used = np.flatnonzero(coefficients.any(axis=0))
        if len(used) == len(constants) == 1 and self.linears[used[0]].unseen == np.inf:
            # Its interval is unbounded on one side, and the test must agree with it.
            first, last = self.linears[used[0]].open_ends
            if not first < constants[0] / coefficients[0, used[0]] < last:
                return 0.0, 1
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
