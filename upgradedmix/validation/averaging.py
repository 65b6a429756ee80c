"""Any functional, from an estimator of the means of functions of z."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimates import FunctionalEstimates
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.functionals import Gini
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inference.smooth import Smooth
from upgradedmix.inference.student import kurtosis_df, student_shifts
from upgradedmix.inference.variables import as_floats, scalar_function
from upgradedmix.routes.base import within
from upgradedmix.routes.samples import distinct, spaced

_FILL, _SMOOTH_FILL, _MISSED, _TRACE = 2000, 200, 5, 1e-6
# As a place from which to step, the fit counts for so many exact values.
_WORTH = 300
# Levels of the fit that stand in for the tails, of which a few exact values can miss a third.
_TAILS = np.append([1e-4, 1e-3], np.geomspace(2e-3, 0.35, 30))


class Averaging(Estimator):
    """A smooth functional takes one Newton step from `anchor`; a quantile inverts the CDF."""

    @property
    @abstractmethod
    def has_labels(self) -> bool:
        """Whether z is categorical, or has just two values, as a label behind a score does."""

    @abstractmethod
    def means(self, functions: Sequence[Function]) -> Array: ...

    @abstractmethod
    def extrapolation(self, functions: Sequence[Function]) -> Array:
        """Return what reports far beyond every pair add to the `means`."""

    @abstractmethod
    def higher_moments(self, influence: Function) -> Array:
        """Return the sums of the third and fourth powers of the units' parts in the error."""

    @abstractmethod
    def weight_sum(self, power: int) -> float:
        """Return the sum of this ``power`` of the exact units' weights, which add up to 1."""

    @abstractmethod
    def misstep(self, influence: Function) -> float:
        """Return the mean squared weight of the units that could be misjudged as to an event."""

    @property
    @abstractmethod
    def anchor(self) -> Distribution:
        """A consistent estimate on the exact values, with their counts."""

    @property
    @abstractmethod
    def reference(self) -> Distribution:
        """A fit that shows where else z may lie."""

    @property
    def placed(self) -> Distribution:
        return self.anchor

    def band_covariance(self, influences: Sequence[Function]) -> Array:
        # A plan draws pairs at random, which the present rows need not be.
        return self.covariance(influences)

    def linearise(self, functional: Functional) -> Linear:
        if isinstance(functional, Quantile):
            variable = scalar_function(functional.of, self.anchor.names)
            return Quantile(functional.p).linearise(self._distribution_of(variable)).of(variable)
        if isinstance(functional, Gini):
            return self._gini(functional)
        anchor = self._defined_for(functional) if isinstance(functional, Smooth) else self.anchor
        return functional.stepped(anchor, lambda function: self.means([function])[0])

    def _defined_for(self, functional: Smooth) -> Distribution:
        """Return `_filled`, less any tail in which the function is undefined, as a logarithm is."""
        filled, exact = self._filled, self.anchor.support
        if filled is self.anchor:
            return filled
        above = within(filled.support, (exact.min(axis=0), np.inf))
        below = within(filled.support, (-np.inf, exact.max(axis=0)))
        for kept in (True, above, below, above & below):
            with suppress(ValueError):
                functional.linearise(part := _reweighted(filled, filled.weights * kept))
                return part
        return self.anchor

    def _gini(self, functional: Gini) -> Linear:
        """Step from the estimated distribution.

        A step overshoots by the square of its length: from a few exact values, by more than the
        standard error that precise reports leave.
        """
        limits = functional.linearise(self.anchor).limits
        variable = scalar_function(functional.of, self.anchor.names)
        linear = Gini().stepped(
            self._distribution_of(variable), lambda h: self.means([lambda z: h(variable(z))])[0]
        )
        return replace(
            linear.of(variable), value=float(np.clip(linear.value, *limits)), limits=limits
        )

    @cached_property
    def _filled(self) -> Distribution:
        """The estimated distribution, for the reason in `_gini`, on few enough atoms to nudge."""
        anchor, fit = self.anchor, self.reference
        if not self.n_indirect or anchor.support.dtype.kind not in "fiu":
            return anchor
        if anchor.support.ndim > 1:
            # A vector has no such estimate. The fit is nearer than a few exact values are, but a
            # wrong kernel biases it, so it gives way as they grow.
            return mixed(
                [anchor, fit], np.array([self.n_direct, _WORTH]) / (self.n_direct + _WORTH)
            )
        # A numerical influence is known only at atoms: keep the exact ones, and the fit's beyond.
        body = self._rearranged(as_floats, _SMOOTH_FILL)
        ends = anchor.support[0], anchor.support[-1]
        inside = body.weights * within(body.support, ends)
        beyond = fit.weights * ~within(fit.support, ends)
        # A wrong kernel may put more there than so many exact values could have missed.
        share = min(beyond.sum(), _MISSED / (self.n_direct + _MISSED))
        parts = [anchor, _reweighted(body, inside), _reweighted(fit, beyond)]
        return mixed(parts, np.array([_TRACE, 1 - share - _TRACE, share]))

    @cached_property
    def distribution(self) -> Distribution:  # type: ignore[override]
        """For a scalar z, the estimated distribution function, rearranged so that it rises."""
        if self.anchor.support.ndim > 1 or self.anchor.support.dtype.kind not in "fiu":
            return self.anchor
        return self._rearranged(as_floats)

    def _distribution_of(self, variable: Function) -> Distribution:
        return self.distribution if variable is as_floats else self._rearranged(variable)

    def _rearranged(self, variable: Function, fill: int = _FILL) -> Distribution:
        exact = self.anchor.mapped(variable)
        support, tails = exact.support, exact.support[:0]
        size = int(np.clip(6 * np.sqrt(self.n_direct), 32, 128))
        # Unless z is discrete, the estimate also rises between the exact values.
        if np.count_nonzero(exact.counts == 1) > 0.2 * self.n_direct:
            fitted = self.reference.mapped(variable)
            levels = np.linspace(0.25 / self.n_direct, 1 - 0.25 / self.n_direct, fill)
            middles = exact.cumulative - exact.weights / 2
            tails = fitted.ppf(np.append(_TAILS, 1 - _TAILS))
            tails = tails[np.isfinite(tails) & ((tails < support[0]) | (tails > support[-1]))]
            support = distinct(
                np.concatenate([support, np.interp(levels, middles, support), tails])
            )
        ends = np.r_[:4, -4:0] % len(support)
        knots = np.union1d(support[np.union1d(spaced(len(support), size), ends)], tails)
        estimates = self.means([partial(_at_most, variable, knot) for knot in knots])
        # What the other rows add to the steps of the exact ones changes slowly.
        steps = np.cumsum(self._exact_shares(variable, support))
        added = np.interp(support, knots, estimates - steps[np.searchsorted(support, knots)])
        cumulative = np.clip(np.sort(steps + added), 0, 1)
        cumulative[-1] = 1.0
        weights, counts = np.diff(cumulative, prepend=0), np.zeros(len(support))
        counts[np.searchsorted(support, exact.support)] = exact.counts
        names = self.anchor.names if len(self.anchor.names) == 1 else None
        return Distribution(support[weights > 0], weights[weights > 0], counts[weights > 0], names)

    @property
    @abstractmethod
    def exact(self) -> Distribution:
        """The exact values, weighted only for their selection."""

    def _exact_shares(self, variable: Function, support: Array) -> Array:
        places = np.searchsorted(support, variable(self.exact.support))
        return np.bincount(places, self.exact.weights, len(support))


def _reweighted(distribution: Distribution, weights: Array) -> Distribution:
    return Distribution(distribution.support[weights > 0], weights[weights > 0] / weights.sum())


def _at_most(variable: Function, limit: float, z: Array) -> Array:
    return variable(z) <= limit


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
    def shapes(self) -> Array:
        found = super().shapes
        for j in self._continuous:
            if (variance := self.influence_covariance[j, j]) > 0:
                third, fourth = self.estimator.higher_moments(self._influences[j]) / variance
                found[j] = third / np.sqrt(variance), fourth / variance
        return found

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
                added = estimator.misstep(linear.influence) * unit**2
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
        values = at(z := z[spaced(len(z), _FILL)])
        with suppress(LookupError, ValueError), np.errstate(all="ignore"):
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
