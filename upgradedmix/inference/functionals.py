"""Moments, probabilities and other smooth functionals of the distribution of z."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, at_most
from upgradedmix.inference.linear import (
    Average,
    Function,
    Functional,
    Linear,
    Piecewise,
    integrals,
    like,
    undefined,
    where_defined,
)
from upgradedmix.inference.variables import (
    ONE_POINT,
    OfOneVariable,
    Variable,
    as_floats,
    finite_on_support,
    scalar_function,
    variable_label,
)
from upgradedmix.routes.samples import distinct, spaced

_NO_MEAN = "the Gini coefficient needs a positive mean"


def _mean(values: Array, weights: Array) -> float:
    # Centring first keeps the digits of data with a large offset, and a certain event at 1.
    return float(values[0] + weights @ (values - values[0]))


def _probability(value: float, event: Function) -> Linear:
    value = min(max(value, 0.0), 1.0)
    return Linear(value, lambda v: event(v) - value, (0.0, 1.0), value)


@dataclass(frozen=True)
class Mean(OfOneVariable):
    """The mean of z or of ``of``. The mean of a condition is its probability."""

    of: Variable = None
    is_linear = True

    def label(self, names: list[str]) -> str:
        return self._label("mean", names)

    def integrand(self, distribution: Distribution) -> Function:
        # Taking the mean from h and adding it back would lose every far smaller value.
        return scalar_function(self.of, distribution.names)

    def among(self, linear: Linear, fit: Distribution, possible: Callable[[], Array]) -> Linear:
        """A function with just two values is an event, perhaps in other units such as percent."""
        function = self.integrand(fit)
        if linear.reason or len(distinct(function(fit.support[spaced(len(fit.weights), 32)]))) > 2:
            return linear
        levels = seen = distinct(function(fit.support))
        with where_defined():
            levels = distinct(np.append(function(possible()), seen))
        levels = levels[~np.isnan(levels)]
        if np.isin(seen, (0, 1)).all() and 0 <= levels[0] <= levels[-1] <= 1:
            levels = np.array([0.0, 1.0])
        if len(levels) != 2 or np.isinf(levels).any():
            # The standard error would be 0, and no profile could find room to move.
            is_stuck = len(seen) == 1 < len(levels) and not (linear.grain or linear.twins)
            return replace(linear, reason=ONE_POINT) if is_stuck else linear
        low, high = levels
        value = min(max(linear.value, low), high)
        share = (value - low) / (high - low)
        return replace(linear, value=value, limits=(low, high), probability=share)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        mean = _mean(values, distribution.weights)
        return Linear(mean, Piecewise(lambda v: v - mean, ()))


@dataclass(frozen=True)
class Var(OfOneVariable):
    """The variance of z or of ``of``."""

    of: Variable = None

    def label(self, names: list[str]) -> str:
        return self._label("var", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        mean = _mean(values, distribution.weights)
        deviations = values - mean
        variance = float(distribution.weights @ np.square(deviations, out=deviations))
        if variance == 0:
            return undefined(ONE_POINT, 0.0)
        influence = Piecewise(lambda v: np.square(v - mean) - variance, ())
        return Linear(variance, influence, (0.0, np.inf), centred=Piecewise(lambda v: v - mean, ()))


class _RootLinear(Linear):
    def changes(self, shifts: Array) -> Array:
        # It is the variance that is linear in the weights.
        return 2 * shifts / (1 + np.sqrt(np.maximum(1 + 2 * shifts / self.value, 0)))


def _root(variance: Linear) -> Linear:
    std, centred = float(np.sqrt(variance.value)), variance.centred
    if centred is None:
        return variance
    if not std:
        return undefined("the estimate of the variance is not above 0")
    return _RootLinear(
        std,
        like(variance.influence, lambda v: variance.influence(v) / (2 * std)),
        variance.limits,
        centred=like(centred, lambda v: centred(v) / np.sqrt(2 * std)),
    )


@dataclass(frozen=True)
class Std(Var):
    """The standard deviation of z or of ``of``."""

    def label(self, names: list[str]) -> str:
        return self._label("std", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        return _root(super()._of_values(values, distribution, variable))

    def stepped(self, anchor: Distribution, average: Average) -> Linear:
        # The root's own tangent always overshoots.
        return _root(Var(self.of).stepped(anchor, average))

    def restriction(self, distribution: Distribution, target: float) -> Function:
        # The root's own tangent cannot reach a target below half of the present value.
        return Var(self.of).restriction(distribution, target * abs(target))


@dataclass(frozen=True)
class Cdf(Functional):
    """P(Z <= t), or P(of <= t). For a vector z and a vector t, in every coordinate at once."""

    t: Any
    of: Variable = None
    is_linear = True
    _stem = "cdf"

    def __post_init__(self) -> None:
        if np.ndim(self.t) > 1 or np.isnan(np.asarray(self.t, dtype=float)).any():
            raise ValueError(f"t must be a number, or one per coordinate; got {self.t!r}.")

    def label(self, names: list[str]) -> str:
        variable = [] if self.of is None else [variable_label(self.of, names)]
        return f"{self._stem}({', '.join([*variable, *(f'{t:.15g}' for t in np.ravel(self.t))])})"

    def linearise(self, distribution: Distribution) -> Linear:
        if np.ndim(self.t):
            if np.shape(self.t) != distribution.support.shape[1:]:
                raise ValueError(f"t must have one number per coordinate of z; got {self.t!r}.")
            value = _mean(at_most(distribution.support, self.t) * 1.0, distribution.weights)
            return _probability(value, partial(at_most, corner=self.t))
        variable = scalar_function(self.of, distribution.names)
        if variable is as_floats:
            linear = _probability(float(distribution.cdf(self.t)), lambda z: z <= self.t)
            return replace(linear, influence=Piecewise(linear.influence, (self.t,)))
        value = _mean(
            (finite_on_support(variable, distribution) <= self.t) * 1.0, distribution.weights
        )
        return _probability(value, lambda z: variable(z) <= self.t)


@dataclass(frozen=True)
class Sf(Cdf):
    """One minus `Cdf`."""

    _stem = "sf"

    def linearise(self, distribution: Distribution) -> Linear:
        cdf = super().linearise(distribution)
        influence = like(cdf.influence, lambda z: -cdf.influence(z))
        return Linear(1 - cdf.value, influence, cdf.limits, 1 - cdf.value)


@dataclass(frozen=True)
class Gini(OfOneVariable):
    """The Gini coefficient of z or of ``of``: the mean absolute difference over twice the mean."""

    of: Variable = None

    def label(self, names: list[str]) -> str:
        return self._label("gini", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        ordered = self._ordered(distribution, variable)
        # A copy, since `np.interp` would copy a read-only array at every call.
        support = ordered.support.astype(float)
        total = np.cumsum(ordered.weights * support)
        mean = total[-1]
        if not mean > 0:
            return undefined(_NO_MEAN)
        # E|v - Z| is piecewise linear in v, with a corner at each atom.
        at_atoms = ((ordered.cumulative - 0.5) * support - total) * 2 + mean
        gini = float(ordered.weights @ at_atoms / (2 * mean))

        def influence(v: Array) -> Array:
            beyond = np.abs(v - np.clip(v, support[0], support[-1]))
            return (np.interp(v, support, at_atoms) + beyond - gini * (v + mean)) / mean

        return Linear(gini, influence, (0.0, 1.0 if support[0] >= 0 else np.inf))

    def stepped(self, anchor: Distribution, average: Average) -> Linear:
        """Divide by the new mean, which a long tail can put far from the anchor's."""
        linear, old = self.linearise(anchor), Mean(self.of).linearise(anchor)
        mean = old.value + average(old.influence)
        if linear.reason or not mean > 0:
            return undefined(_NO_MEAN)
        change = average(linear.influence) * old.value / mean
        return replace(
            linear,
            value=float(np.clip(linear.value + change, *linear.limits)),
            influence=lambda z: (
                (old.value * linear.influence(z) - change * old.influence(z)) / mean
            ),
        )


@dataclass(frozen=True)
class Corr(Functional):
    """The correlation of two coordinates of z, or of two functions of it."""

    first: Variable = 0
    second: Variable = 1

    def label(self, names: list[str]) -> str:
        return f"corr({variable_label(self.first, names)}, {variable_label(self.second, names)})"

    def linearise(self, distribution: Distribution) -> Linear:
        stds = [Std(of).linearise(distribution) for of in (self.first, self.second)]
        return self._scaled(distribution, stds, lambda h: integrals([h], distribution)[0], 1)

    def stepped(self, anchor: Distribution, average: Average) -> Linear:
        stds = [Std(of).stepped(anchor, average) for of in (self.first, self.second)]
        # In the second step the errors of the product and of the squares mostly cancel.
        return self._scaled(anchor, stds, average, 2)

    def _scaled(
        self, distribution: Distribution, stds: list[Linear], average: Average, steps: int
    ) -> Linear:
        if reason := stds[0].reason or stds[1].reason:
            return undefined(reason)
        means = [Mean(of).linearise(distribution) for of in (self.first, self.second)]

        def influence(corr: float, z: Array) -> Array:
            first, second = (
                mean.influence(z) / std.value for mean, std in zip(means, stds, strict=True)
            )
            return first * second - corr * (first**2 + second**2) / 2

        corr = 0.0
        for _ in range(steps):
            corr = float(np.clip(corr + average(partial(influence, corr)), -1, 1))
        return Linear(corr, partial(influence, corr), (-1.0, 1.0))
