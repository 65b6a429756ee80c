"""Intervals and tests of averaged estimates, which allow for a small sample."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.fitted import FunctionalEstimates
from upgradedmix.inference.linear import where_defined
from upgradedmix.inference.student import kurtosis_df, student_shifts
from upgradedmix.routes.samples import spaced
from upgradedmix.validation.averaging import Averaging

_TRIED = 2000
# Skewnesses of a count, and those with which Hall's interval ends at about its exact bounds.
_POISSON_BOUNDS = (0.2, 1.0), (0.0, 0.35)


class AveragedEstimates(FunctionalEstimates):
    """Default intervals that allow for a variance estimated from a few large residuals."""

    estimator: Averaging

    def default_method(self, index: int) -> str:
        return "woodruff" if self.functionals[index].is_step else "student"

    @cached_property
    def _continuous(self) -> list[int]:
        """The parameters whose errors do not come in steps, as those of events and labels do."""
        if self.estimator.has_labels:
            return []
        return [j for j, each in enumerate(self.linears) if each.probability is None]

    @cached_property
    def _misjudged(self) -> dict[int, float]:
        """For each other parameter with an error, the variance of one more misjudged unit."""
        return {
            j: self.estimator.misstep(linear.influence)
            for j, linear in enumerate(self.linears)
            if not (j in self._continuous or linear.reason or self.estimator.no_standard_errors)
        }

    @cached_property
    def shapes(self) -> Array:
        found = super().shapes
        for j in self._continuous:
            if (variance := self.influence_covariance[j, j]) > 0:
                third, fourth = self.estimator.higher_moments(self._influences[j]) / variance
                found[j] = third / np.sqrt(variance), fourth / variance
        for j in self._misjudged:
            probability = self.linears[j].probability
            if probability is not None and not self.functionals[j].is_step:
                found[j, 0] = self._skewness_of_event(j, probability)
        return found

    def _skewness_of_event(self, index: int, probability: float) -> float:
        """The variance of a share grows with it, so a rare one needs a longer upper side."""
        linear, step = self.linears[index], self._misjudged[index] ** 0.5
        variance = self.influence_covariance[index, index] / np.ptp(linear.limits) ** 2 + step**2
        skewness = np.sqrt(variance) * (1 / (probability + step) - 1 / (1 - probability + step))
        return float(np.copysign(np.interp(abs(skewness), *_POISSON_BOUNDS), skewness))

    @cached_property
    def _doubts(self) -> Array:
        """The signed error to allow for reports that no pair vouches for, which may be slips.

        A 95% interval then reaches the estimate without them.
        """
        found = np.zeros(len(self.linears))
        if used := self._continuous:
            found[used] = self.estimator.extrapolation([self._influences[j] for j in used])
        return found / np.sqrt(2)

    @cached_property
    def _influence_allowance(self) -> Array:
        estimator, found = self.estimator, super().allowance
        squares, fourths = map(estimator.weight_sum, (2, 4))
        # A small sample understates its own kurtosis. So do the few units that carry the weight.
        most = min(2 + estimator.n_direct / 10, max(squares**2 / fourths - 1, 1))
        for j, linear in enumerate(self.linears):
            if linear.reason or estimator.no_standard_errors:
                continue
            if j in self._continuous:
                found[j] = self._doubts[j] ** 2, min(kurtosis_df(self.shapes[j, 1]), most)
            else:
                # Few units are near enough to the threshold to be misjudged: allow for one more.
                ends = self._table([j]) if linear.probability is None else linear.limits
                unit = 1.0 if self.functionals[j].is_step else np.ptp(ends)
                added = self._misjudged[j] * unit**2
                found[j] = added, max(estimator.n_direct - 1, 1)
        return found

    @cached_property
    def allowance(self) -> Array:
        added, df = self._influence_allowance.T
        return np.column_stack([added * np.nan_to_num(self._factors.diagonal()), df])

    def _table(self, used: list[int]) -> Array:
        """Return these influences at the values that z can take; for a scalar number, in order."""

        def at(z: Array) -> Array:
            return np.transpose([self.linears[j].influence(z) for j in used])

        z = self.estimator.anchor.support
        values = at(z := z[spaced(len(z), _TRIED)])
        with where_defined():
            values = np.vstack([values, at(more := self.estimator.possible())])
            z = np.concatenate([z, more])
        if z.ndim == 1 and z.dtype.kind == "f":
            values = values[z.argsort()]
        return values[np.isfinite(values).all(axis=1)]

    @cached_property
    def _cells(self) -> tuple[list[int], Array]:
        """Which parameters are sums of shares, and what one unit adds to them at each kind of z.

        For a scalar number, the kinds are in the order in which they first occur as it rises.
        """
        steps = np.sqrt(self.allowance[:, 0])
        steps[self._continuous] = 0
        shares = [j for j in np.flatnonzero(steps).tolist() if not self.functionals[j].is_step]
        if not shares:
            return shares, np.zeros((1, 0))
        values = self._table(shares)
        spans = np.ptp(values, axis=0)
        cells = (values - values.min(axis=0)) / np.where(spans > 0, spans, 1)
        cells = cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        # An event may lie beyond all the places that were tried.
        signs = [np.copysign(1, 0.5 - (self.linears[j].probability or 0)) for j in shares]
        unseen = cells[-1] + np.diag(signs)[~cells.any(axis=0)]
        return shares, np.vstack([cells, unseen]) * steps[shares]

    def missteps(self, matrix: Array) -> list[Array]:
        """A unit that leaves one class joins another, so all shares have one table."""
        (shares, cells), others = self._cells, matrix.copy()
        others[:, shares] = others[:, self._continuous] = 0
        slips = np.outer([0, 1], matrix @ self._doubts)
        return [cells @ matrix[:, shares].T, slips, *super().missteps(others)]

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        linear = self.linears[index]
        if method in ("wald", "profile") or linear.reason or self.estimator.no_standard_errors:
            return super().interval(index, alpha, method)
        added, df = self._influence_allowance[index]
        variance = self.influence_covariance[index, index] + added
        shifts = student_shifts(alpha, variance, df, *self.shapes[index])
        ends = linear.value + shifts
        if self.functionals[index].is_step and (level := linear.probability):
            # The data put no bound on a quantile at a level beyond 0 or 1.
            is_open = [level, 1 - level] < shifts[1]
            ends = np.where(is_open, linear.limits, linear.interval(shifts[1]))
        low, high = np.clip(ends, *linear.limits)
        return float(low), float(high)
