"""Any functional, from an estimator of the means of functions of z."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.functionals import Gini
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inference.smooth import Smooth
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
