"""Quantiles, which are inferred through the distribution function."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Jumps, Linear, Piecewise
from upgradedmix.inference.variables import (
    ONE_POINT,
    OfOneVariable,
    Variable,
    as_floats,
    scalar_function,
)

# The standard errors by which a tail's mass must exceed 0: a one-sided test at 5%.
_CLEAR_OF_ZERO = 1.645


@record
class _QuantileLinear(Linear):
    """``influence`` is that of the distribution function at the quantile."""

    level: float = 0.5
    ordered: Distribution | None = None
    variable: Function = as_floats
    wald_name = "woodruff"

    def of(self, variable: Function) -> Linear:
        return Linear.of(replace(self, variable=variable), variable)

    def factor(self, spread: float) -> tuple[float, str | None]:
        assert self.ordered is not None
        ordered, atom = self.ordered, self.ordered.rank(self.level)
        if len(ordered.weights) == 1:
            return np.nan, ONE_POINT
        if ordered.counts[atom] > 1 and ordered.weights[atom] > 4 * spread:
            return np.nan, "z is heavily tied at this quantile, which has no normal limit there"
        tail = min(self.level, 1 - self.level)
        # The density is a slope across the level, and needs resolved mass on both sides of it.
        if _CLEAR_OF_ZERO * spread > tail or ordered.weights[atom] / 2 > tail:
            return np.nan, "too few observations lie beyond this quantile to estimate the density"
        # Hall and Sheather's bandwidth, for the sample size that would give this spread.
        score = special.ndtri(self.level)
        shape = 1.5 * np.exp(-(score**2)) / (2 * np.pi) / (2 * score**2 + 1)
        bandwidth = np.cbrt(3.84 * shape * spread**2 / (self.level * (1 - self.level)))
        bandwidth = max(min(bandwidth, tail / 2), spread)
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

    def jumps(self, spread: float, breaks: Array) -> Jumps:
        assert self.ordered is not None
        # Under a rough or sharp kernel a free atom is nearly as hard to move as a direct one.
        scores = (np.append(0, self.ordered.cumulative) - self.level) / (spread or 1.0)
        with np.errstate(all="ignore"):
            minor = self.variable(breaks) if len(breaks) else breaks
        places = self.ordered.support.astype(float)
        return Jumps(places, np.column_stack([scores[:-1], scores[1:]]), minor)


@dataclass(frozen=True)
class Quantile(OfOneVariable):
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
        if atom and (atom == len(cumulative) - 1 or self._takes_lower_step(ordered, atom)):
            atom -= 1
        step, share = ordered.support[atom], float(cumulative[atom])
        return _QuantileLinear(
            value,
            Piecewise(lambda v: (v <= step) - share, (step,)),
            probability=self.p,
            level=self.p,
            ordered=ordered,
        )

    def _takes_lower_step(self, ordered: Distribution, atom: int) -> bool:
        """Of the two steps beside the quantile take the nearer to p, unless it splits twins."""
        narrower = atom - 1 + int(np.diff(ordered.support[atom - 1 : atom + 2]).argmin())
        # Only the rows part two free atoms, and barely if those are close.
        are_twins = not ordered.counts[narrower : narrower + 2].any()
        # In a tail the other step may hold far less mass than p, and so have far less error.
        other = ordered.cumulative[2 * atom - 1 - narrower]
        if are_twins and 2 * other * (1 - other) > self.p * (1 - self.p):
            return narrower == atom
        return bool(self.p - ordered.cumulative[atom - 1] < ordered.cumulative[atom] - self.p)

    def restriction(self, distribution: Distribution, target: float) -> Function:
        """Return g for ``P(Z < target) <= p <= P(Z <= target)``, whichever side is violated."""
        variable = scalar_function(self.of, distribution.names)
        values, weights = variable(distribution.support), distribution.weights
        below: np.ufunc
        if weights @ (values <= target) < self.p:
            below = np.less_equal
        elif weights @ (values < target) > self.p:
            below = np.less
        else:
            return Piecewise(lambda z: np.zeros(len(z)), ())

        def excess(z: Array) -> Array:
            return below(variable(z), target) - self.p

        return Piecewise(excess, (target,)) if variable is as_floats else excess
