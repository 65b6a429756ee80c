"""Moments, probabilities, quantiles and other functionals of the distribution of z."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear, Piecewise, undefined

Variable = Any
"""None for z itself; a coordinate's position or name; a function of z; a formula expression."""

_ONE_POINT = "all of the fitted mass lies at one value"


def scalar_function(of: Variable, names: list[str]) -> Function:
    """Return ``of`` as a function from k points to k floats."""
    if callable(of):
        return lambda z: _one_number_each(of(z), len(z))
    if of is None and len(names) == 1:
        return _as_numbers
    if of is None:
        raise ValueError(f"z has the coordinates {listing(names)}. Choose one with of=.")
    if of not in names and of not in range(len(names)):
        raise ValueError(f"of={of!r} is not a coordinate of z, which has {listing(names)}.")
    axis = names.index(of) if of in names else of
    return _as_numbers if len(names) == 1 else lambda z: z[:, axis]


def _as_numbers(z: Array) -> Array:
    if z.dtype.kind not in "fiub":
        Distribution(z, z).require_scalar("This functional")
    return z.astype(float, copy=False)


def _one_number_each(values: Any, size: int) -> Array:
    with np.errstate(all="ignore"):
        numbers = np.asarray(values)
    if numbers.shape != (size,) or numbers.dtype.kind not in "fiub":
        raise ValueError(
            f"A function of z must return one number per point: for {size} points it returned "
            f"{numbers.dtype} of shape {numbers.shape}. For a statistic of the whole "
            "distribution use functionals.Smooth."
        )
    return numbers.astype(float, copy=False)


def finite_on_support(function: Function, distribution: Distribution) -> Array:
    with np.errstate(all="ignore"):
        values = function(distribution.support)
    if not np.isfinite(values).all():
        raise ValueError(
            "The function is not finite on the fitted support, at z = "
            f"{listing(distribution.support[~np.isfinite(values)])}. Restrict z with support=, "
            "or change the function."
        )
    return values


def variable_label(of: Variable, names: list[str]) -> str:
    if callable(of):
        name = getattr(of, "__name__", "h")
        return "h" if name == "<lambda>" else name
    return names[of] if isinstance(of, int) and of < len(names) else str(of)


class _OfOneVariable(Functional):
    """A functional of z, or of the scalar variable ``of``."""

    of: Variable

    def _label(self, stem: str, names: list[str], *arguments: str) -> str:
        parts = [*([] if self.of is None else [variable_label(self.of, names)]), *arguments]
        return f"{stem}({', '.join(parts)})" if parts else stem

    def linearise(self, distribution: Distribution) -> Linear:
        variable = scalar_function(self.of, distribution.names)
        if variable is _as_numbers:
            return self._of_values(variable(distribution.support), distribution, variable)
        linear = self._of_values(finite_on_support(variable, distribution), distribution, variable)
        return replace(linear, influence=lambda z: linear.influence(variable(z)))

    @abstractmethod
    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        """Linearise in the variable, which takes ``values`` on the support."""

    def _ordered(self, distribution: Distribution, variable: Function) -> Distribution:
        return distribution if variable is _as_numbers else distribution.mapped(variable)


def _mean(values: Array, weights: Array) -> float:
    # Centring first keeps the digits of data with a large offset.
    return float(values[0] + weights @ (values - values[0]))


def _probability(value: float, event: Function) -> Linear:
    value = min(max(value, 0.0), 1.0)
    return Linear(value, lambda v: event(v) - value, (0.0, 1.0), value)


@dataclass(frozen=True)
class Mean(_OfOneVariable):
    """The mean of z or of ``of``. The mean of a condition is its probability."""

    of: Variable = None
    is_linear = True

    def label(self, names: list[str]) -> str:
        return self._label("mean", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        mean = _mean(values, distribution.weights)
        if values[0] in (0, 1) and np.all((values == 0) | (values == 1)):
            return _probability(mean, lambda v: v)
        return Linear(mean, Piecewise(lambda v: v - mean, ()))


@dataclass(frozen=True)
class Var(_OfOneVariable):
    """The variance of z or of ``of``."""

    of: Variable = None

    def label(self, names: list[str]) -> str:
        return self._label("var", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        mean = _mean(values, distribution.weights)
        deviations = values - mean
        variance = float(distribution.weights @ np.square(deviations, out=deviations))
        if variance == 0:
            return undefined(_ONE_POINT, 0.0)
        influence = Piecewise(lambda v: np.square(v - mean) - variance, ())
        return Linear(variance, influence, (0.0, np.inf), is_spread=True)


@dataclass(frozen=True)
class Std(Var):
    """The standard deviation of z or of ``of``."""

    def label(self, names: list[str]) -> str:
        return self._label("std", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        variance = super()._of_values(values, distribution, variable)
        std = float(np.sqrt(variance.value))
        if std == 0:
            return variance
        return replace(
            variance,
            value=std,
            influence=Piecewise(lambda v: variance.influence(v) / (2 * std), ()),
        )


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
            return _probability(distribution.cdf(self.t), lambda z: (z <= self.t).all(axis=1))
        variable = scalar_function(self.of, distribution.names)
        if variable is _as_numbers:
            linear = _probability(float(distribution.cdf(self.t)), lambda z: z <= self.t)
            return replace(linear, influence=Piecewise(linear.influence, (self.t,)))
        value = distribution.weights @ (finite_on_support(variable, distribution) <= self.t)
        return _probability(float(value), lambda z: variable(z) <= self.t)


@dataclass(frozen=True)
class Sf(Cdf):
    """One minus `Cdf`."""

    _stem = "sf"

    def linearise(self, distribution: Distribution) -> Linear:
        cdf = super().linearise(distribution)
        return Linear(1 - cdf.value, lambda z: -cdf.influence(z), cdf.limits, 1 - cdf.value)


@dataclass(frozen=True)
class _QuantileLinear(Linear):
    """``influence`` is that of the distribution function at the quantile."""

    level: float = 0.5
    ordered: Distribution | None = None
    wald_name = "woodruff"

    def factor(self, spread: float) -> tuple[float, str | None]:
        assert self.ordered is not None
        ordered, atom = self.ordered, self.ordered.rank(self.level)
        if len(ordered.weights) == 1:
            return np.nan, _ONE_POINT
        if ordered.counts[atom] > 1 and ordered.weights[atom] > 4 * spread:
            return np.nan, "z is heavily tied at this quantile, which has no normal limit there"
        # Hall and Sheather's bandwidth, for the sample size that would give this spread.
        score = special.ndtri(self.level)
        shape = 1.5 * np.exp(-(score**2)) / (2 * np.pi) / (2 * score**2 + 1)
        bandwidth = np.cbrt(3.84 * shape * spread**2 / (self.level * (1 - self.level)))
        bandwidth = max(min(bandwidth, self.level / 2, (1 - self.level) / 2), spread)
        # Interpolating the mid-distribution keeps the slope above 0 within a large atom.
        first, last = ordered.rank(np.clip([self.level - bandwidth, self.level + bandwidth], 0, 1))
        near = slice(max(first - 1, 0), last + 2)
        middles = ordered.cumulative[near] - ordered.weights[near] / 2
        levels = np.clip([self.level - bandwidth, self.level + bandwidth], middles[0], middles[-1])
        if levels[0] == levels[1]:
            levels = middles[[0, -1]]
        values = np.interp(levels, middles, ordered.support[near] - self.value)
        return -float(np.diff(values)[0] / np.diff(levels)[0]), None

    def interval(self, half_width: float) -> tuple[float, float]:
        assert self.ordered is not None
        low, high = self.ordered.ppf(
            np.clip([self.level - half_width, self.level + half_width], 0, 1)
        )
        return float(low), float(high)

    @property
    def jumps(self) -> Array:
        assert self.ordered is not None
        return self.ordered.support[self.ordered.counts > 0].astype(float)


@dataclass(frozen=True)
class Quantile(_OfOneVariable):
    """The least value of z, or of ``of``, at which the distribution function reaches ``p``."""

    p: float
    of: Variable = None
    is_linear = True
    is_step = True

    def __post_init__(self) -> None:
        if not (np.ndim(self.p) == 0 and 0 < self.p < 1):
            raise ValueError(f"p must lie strictly between 0 and 1; got {self.p!r}.")

    def label(self, names: list[str]) -> str:
        return self._label(f"q{100 * self.p:.12g}", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        ordered = self._ordered(distribution, variable)
        atom = int(ordered.rank(self.p))
        value, cumulative = float(ordered.support[atom]), ordered.cumulative
        # Of the two steps beside the quantile take the nearer to p, unless that is 0 or 1.
        if atom and (
            atom == len(cumulative) - 1 or self.p - cumulative[atom - 1] < cumulative[atom] - self.p
        ):
            atom -= 1
        step, share = ordered.support[atom], float(cumulative[atom])
        return _QuantileLinear(
            value,
            Piecewise(lambda v: (v <= step) - share, (step,)),
            probability=self.p,
            level=self.p,
            ordered=ordered,
        )

    def restriction(self, distribution: Distribution, target: float) -> Function:
        """Return g for ``P(Z < target) <= p <= P(Z <= target)``, whichever side is violated."""
        variable = scalar_function(self.of, distribution.names)
        values, weights = variable(distribution.support), distribution.weights
        if weights @ (values <= target) < self.p:
            return lambda z: (variable(z) <= target) - self.p
        if weights @ (values < target) > self.p:
            return lambda z: (variable(z) < target) - self.p
        return lambda z: np.zeros(len(z))


@dataclass(frozen=True)
class Gini(_OfOneVariable):
    """The Gini coefficient of z or of ``of``: the mean absolute difference over twice the mean."""

    of: Variable = None

    def label(self, names: list[str]) -> str:
        return self._label("gini", names)

    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        ordered = self._ordered(distribution, variable)
        support = ordered.support.astype(float, copy=False)
        mass = np.concatenate([[0.0], ordered.cumulative])
        total = np.concatenate([[0.0], np.cumsum(ordered.weights * support)])
        mean = total[-1]
        if not mean > 0:
            return undefined("the Gini coefficient needs a positive mean")
        # E|v - Z| is piecewise linear in v, with a corner at each atom.
        at_atoms = support * (2 * mass[1:] - 1) + mean - 2 * total[1:]
        gini = float(ordered.weights @ at_atoms / (2 * mean))

        def influence(v: Array) -> Array:
            beyond = np.abs(v - np.clip(v, support[0], support[-1]))
            return (np.interp(v, support, at_atoms) + beyond - gini * (v + mean)) / mean

        return Linear(gini, influence, (0.0, 1.0 if support[0] >= 0 else np.inf))


@dataclass(frozen=True)
class Corr(Functional):
    """The correlation of two coordinates of z, or of two functions of it."""

    first: Variable = 0
    second: Variable = 1

    def label(self, names: list[str]) -> str:
        return f"corr({variable_label(self.first, names)}, {variable_label(self.second, names)})"

    def linearise(self, distribution: Distribution) -> Linear:
        pair = (self.first, self.second)
        means = [Mean(of).linearise(distribution) for of in pair]
        stds = [Std(of).linearise(distribution).value for of in pair]
        if not min(stds) > 0:
            return undefined(_ONE_POINT)

        def scores(z: Array) -> list[Array]:
            return [mean.influence(z) / std for mean, std in zip(means, stds, strict=True)]

        first, second = scores(distribution.support)
        corr = float(np.clip(distribution.weights @ (first * second), -1, 1))

        def influence(z: Array) -> Array:
            first, second = scores(z)
            return first * second - corr * (first**2 + second**2) / 2

        return Linear(corr, influence, (-1.0, 1.0))
