"""The default interval of one function of parameters, which keeps the skew of their own."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.contours import contour_interval, has_flat_contours
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.mapped import Region
from upgradedmix.inference.student import critical_value, on_one_df


@record
class Carried:
    """A ``function`` of the values of ``base``, with these ``slopes`` in the ones ``used``."""

    base: Estimates
    function: Callable[[Array], float]
    used: list[int]
    slopes: Array
    is_sum: bool
    has_corner: bool
    """Whether it moves with some of those only at a distance, as their minimum does."""

    @cached_property
    def base_methods(self) -> set[str]:
        return {self.base.default_method(j) for j in self.used}

    @cached_property
    def method(self) -> str:
        if self.has_corner:
            return "mapped"
        if self.base_methods <= {"wald"}:
            return "wald"
        if len(self.used) == 1:
            return "mapped"
        if self.base_methods == {"student"} and self.is_sum:
            return "student"
        is_profiled = self.base_methods <= {"wald", "profile"} and self.has_profile
        return "profile" if is_profiled else "mapped"

    @cached_property
    def has_profile(self) -> bool:
        """An estimate with no standard error, such as a share of 0, is left to be mapped."""
        spreads = np.sqrt(self.base.covariance.diagonal()[self.used])
        return (
            bool(np.all(spreads > 0))
            and has_flat_contours(self._moved, self.slopes, spreads)
            and self.base.share_a_profile(self.used)
        )

    def _spread_out(self, values: Array) -> Array:
        return np.bincount(self.used, values, len(self.base.names))

    def _moved(self, move: Array) -> float:
        return self.function(self.base.values + self._spread_out(move))

    def profiled(self, alpha: float, sides: Array) -> tuple[float, float]:
        """The (2, used) ``sides`` are the distances to the ends of the parameters' intervals."""

        def deviance(normal: Array, move: Array) -> float:
            constant = normal @ (self.base.values[self.used] + move)
            return on_one_df(*self.base.deviance(self._spread_out(normal)[None], constant[None]))

        return contour_interval(self._moved, self.slopes, sides, deviance, alpha)

    def mapped(self, alpha: float, sides: Array) -> tuple[float, float]:
        added, df = self.base.allowance[self.used].T
        criticals = np.array([critical_value(alpha, each) for each in df])
        covariance = self.base.covariance[np.ix_(self.used, self.used)] + np.diag(added)
        # One parameter needs no standard error, but several need their correlations.
        if len(self.used) > 1 and np.isnan(covariance).any() and not self.has_corner:
            return np.nan, np.nan
        region = Region(sides, np.outer(criticals, criticals) * covariance)
        return region.interval(self._moved, self.slopes)
