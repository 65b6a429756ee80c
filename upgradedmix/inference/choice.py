"""The choice of one parameter's default interval, and its lengthening for a long tail."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.linear import Functional, Linear, Piecewise, where_defined
from upgradedmix.inference.shapes import roughness
from upgradedmix.inference.student import kurtosis_df, student_shifts

# With equally likely values this many standard errors away, a Wald interval would miss too often.
_SLIGHT_LEEWAY = 0.25
# From these skewnesses of its estimate, a spread's Wald and then any interval miss often.
_WALD_SKEWNESS, _SKEWED = 0.075, 0.15
# An estimate with this excess kurtosis has a variance on 13 degrees of freedom.
_HEAVY = 0.15
# The share of the variance that the direct values alone would leave of a function's rough part.
_ROUGH = 0.1
# One large value says that the long side is uncertain, and not the short one.
_LEAST_DF = 5
_PARTS = 0.25, 0.5, 0.75, 1
# With more, no function is rough enough to be worth a regression on all of them.
_MANY_ATOMS = 50_000


@record
class Choice:
    estimator: Estimator
    functional: Functional
    linear: Linear
    spread: float
    """The standard error on the scale of the influence."""
    error: float
    """That of the functional itself, which may be NaN."""
    is_thin: bool
    """Whether that is NaN because too few exact values place the rows of some interval."""

    @cached_property
    def method(self) -> str:
        skewness, kurtosis = self._shape
        is_long = skewness > _SKEWED
        if self.linear.centred is None:
            is_long = abs(skewness) > _SKEWED or kurtosis > _HEAVY
        base = "profile" if self._needs_profile else self.linear.wald_name
        return f"{base}+" if is_long else base

    @cached_property
    def _shape(self) -> Array:
        """The skewness and excess kurtosis of the estimate, and 0 for an event or a quantile."""
        if self.linear.probability is None and self.error > 0:
            return self.estimator.shape(self.linear, self.error)
        return np.zeros(2)

    @property
    def _needs_profile(self) -> bool:
        linear, leeway = self.linear, np.abs(self.linear.leeway).max()
        return bool(
            self.is_thin
            or (leeway and not leeway < _SLIGHT_LEEWAY * self.error)
            or linear.grain > _SLIGHT_LEEWAY * self.spread
            or (linear.centred is not None and abs(self._shape[0]) > _WALD_SKEWNESS)
            or self.estimator.prefers_profile(linear)
            or self._is_like_a_rare_event
        )

    @property
    def _is_like_a_rare_event(self) -> bool:
        """Whether a mean rests on a jump or corner, which few direct values must place."""
        linear, fit = self.linear, self.estimator.placed
        is_mean = self.functional.is_linear and linear.probability is None
        is_plain = isinstance(linear.influence, Piecewise) or fit.support.dtype.kind != "f"
        if not is_mean or is_plain or not self.error > 0 or len(fit.weights) > _MANY_ATOMS:
            return False
        rough, kurtosis = roughness(fit, linear.influence, self.error)
        # An event of probability p has a kurtosis of about 1 / p.
        event = replace(linear, probability=min(1 / kurtosis, 0.5))
        return rough > _ROUGH * self.estimator.n_direct and self.estimator.prefers_profile(event)

    def lengthened(self, alpha: float, low: float, high: float) -> tuple[float, float]:
        """Widen an interval to hold Student's, for an estimate that a few values decide.

        A profile can only weigh the values that were seen, and a long tail has larger ones.
        """
        linear = self.linear
        if linear.centred is not None:
            return low, max(high, self._ceiling(alpha))
        shifts = self._shifts(alpha) * self.error
        if self.functional.is_linear:
            # No mean leaves the range of its function, of which the short side has been seen.
            seen = linear.influence(self.estimator.placed.support)
            reach = np.array([seen.min(), seen.max()])
            reach[int(self._shape[0] > 0)] *= np.inf
            with where_defined():
                values = np.append(linear.influence(self.estimator.possible()), seen)
                reach = np.array([np.nanmin(values), np.nanmax(values)])
            shifts = shifts.clip(*reach)
        ends = np.clip(linear.value + shifts, *linear.limits)
        return min(low, ends[0]), max(high, ends[1])

    def _shifts(self, alpha: float) -> Array:
        """Return the ends of Student's interval, in standard errors."""
        df = max(kurtosis_df(self._shape[1]), _LEAST_DF)
        # Past some skewness Hall's interval grows shorter again.
        ends = np.array([student_shifts(alpha, 1.0, df, *share * self._shape) for share in _PARTS])
        return np.array([ends.min(), ends.max()])

    def _ceiling(self, alpha: float) -> float:
        """Return the upper end of Student's interval for a variance, or for its root."""
        linear = self.linear
        assert linear.centred is not None
        # Both are worked out for the root, so that one interval is the square of the other.
        unit = 2 * self.estimator.unit_covariance([linear.centred]).item()
        rise = self._shifts(alpha)[1] * self.error / unit
        if (places := self.estimator.possible()).ndim == 1:
            # No spread is more than half the range.
            with where_defined():
                values = linear.centred(places)
                half = (np.nanmax(values) - np.nanmin(values)) / np.sqrt(2 * unit)
                rise = np.fmin(rise, half - 1)
        return float(linear.value * (1 + rise) ** (unit / linear.value))
