"""Kernels whose x is a count."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import special

from upgradedmix._typing import Array
from upgradedmix.kernels._arguments import EXPOSURE, TRIALS, Argument, Rule, required
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.kernels._quadrature import XRule, whole_numbers

# On the stabilised scale the log-likelihood falls by at least a quarter of the squared distance.
_REACH = 13.5

_SMALL_COUNT = 16
LARGE_COUNT = 1e5
"""From here the terms of a plain log-likelihood cancel to fewer than ten digits."""


def log_ratio_to_peak(count: Array, mean: Array) -> Array:
    """Return the Poisson log-likelihood of ``mean`` less its maximum, precisely at any count."""
    excess = mean - count
    relative: Array = excess / np.maximum(count, 1e-100)
    # SciPy's xlog1py takes five times as long.
    with np.errstate(divide="ignore"):
        return count * np.log1p(relative.clip(-1, 1e300)) - excess


def _times_log(count: Array, value: Array) -> Array:
    """Return ``count * log(value)``: as SciPy's ``xlogy``, with one logarithm per value."""
    vanishes = np.asarray(value) <= 0
    logs = count * np.log(np.where(vanishes, 1.0, value))
    return np.where(vanishes & (count > 0), -np.inf, logs) if vanishes.any() else logs


class _CountKernel(Kernel):
    """x has mean ``size * z``, where the size is the kernel's one argument."""

    smooth = True
    discrete = True
    located = True
    reach = _REACH

    @property
    def _size(self) -> Any:
        return getattr(self, self.row_arguments[0])

    def locate(self, x: Array) -> Array:
        return x / self._size

    def face_value(self, x: Array) -> Array:
        return x / np.where(self._size > 0, self._size, np.nan)

    def place(self, z: Array) -> Array:
        return z * self._size

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        # Bernstein's bound.
        distance = np.sqrt(2 * drop) * self.spread(x) + drop / self._size
        return distance, distance

    def small_counts(self, x: Array) -> Array:
        return (x < _SMALL_COUNT) & (x == np.floor(x))

    def empty_rows(self, x: Array) -> Array | None:
        return self._size == 0 if self.per_row else None

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault((x < 0) | (x != np.floor(x)), "x is not a count (0, 1, 2, ...)")

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        if self.per_row and len(x) and self._size.min() == self._size.max():
            return self.replace(**{self.row_arguments[0]: float(self._size[0])}), x, 0.0
        return self, x, 0.0


class Poisson(_CountKernel):
    """x is a Poisson count with mean ``exposure * z``, so that z is a rate.

    Parameters
    ----------
    exposure : optional
        A number, one number per row, or with a formula the name of a column. A row whose exposure
        is 0 says nothing.
    """

    rules: ClassVar[dict[str, Rule]] = {"exposure": EXPOSURE}
    domain = (0.0, np.inf)
    exposure: Argument

    def __init__(self, exposure: Argument = 1) -> None:
        self._set(exposure=required("exposure", exposure))

    def logpdf(self, x: Array, z: Array) -> Array:
        if np.max(x, initial=0) > LARGE_COUNT:
            peak = special.xlogy(x, x) - x - special.gammaln(x + 1)
            return log_ratio_to_peak(x, self.exposure * z) + peak
        constant = x * np.log(self.exposure) - special.gammaln(x + 1)
        return _times_log(x, z) - self.exposure * z + constant

    def cdf(self, x: Array, z: Array) -> Array:
        return special.gammaincc(np.maximum(np.floor(x) + 1, 1), self.exposure * z) * (x >= 0)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(self.exposure * z)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault((x > 0) & (self.exposure == 0), "x is positive with an exposure of 0")

    def spread(self, x: Array) -> Array:
        return np.sqrt(np.maximum(x, 0.25)) / self.exposure

    def stabilise(self, z: Array) -> Array:
        return 2 * np.sqrt(self.exposure * z)

    def destabilise(self, position: Array) -> Array:
        return np.square(position / 2) / self.exposure

    def x_rule(self, points: Array) -> XRule:
        # Far points leave long stretches of x between them that nothing produces.
        roots = np.unique(np.floor(np.sqrt(self.exposure * points)))[:, None] + np.arange(-5, 6)
        roots = np.unique(roots[roots >= 0])
        return whole_numbers(roots**2, (roots + 1) ** 2 - 1)


class Binomial(_CountKernel):
    """x counts the successes in ``trials`` trials, each of probability z.

    Parameters
    ----------
    trials
        A whole number, one per row, or with a formula the name of a column. A row with no trials
        says nothing.
    """

    rules: ClassVar[dict[str, Rule]] = {"trials": TRIALS}
    domain = (0.0, 1.0)
    trials: Argument
    unidentified = (
        "binomial counts determine only as many moments of z as there are trials, so the "
        "distribution shown is one of many that fit equally well"
    )

    def __init__(self, trials: Argument) -> None:
        self._set(trials=required("trials", trials))

    def logpdf(self, x: Array, z: Array) -> Array:
        failures = self.trials - x
        constant = -np.log(self.trials + 1) - special.betaln(x + 1, failures + 1)
        if np.max(self.trials, initial=0) <= LARGE_COUNT:
            return _times_log(x, z) + _times_log(failures, 1 - z) + constant
        sides = (x, z), (failures, 1 - z)
        constant += sum(special.xlogy(count, count / self.trials) for count, _ in sides)
        return sum((log_ratio_to_peak(k, self.trials * share) for k, share in sides), constant)

    def cdf(self, x: Array, z: Array) -> Array:
        below = np.clip(np.floor(x), 0, self.trials - 1)
        inside = special.betainc(self.trials - below, below + 1, 1 - z)
        return np.where(x < 0, 0.0, np.where(x >= self.trials, 1.0, inside))

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(np.asarray(self.trials, dtype=int), z)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault(x > self.trials, "x has more successes than trials")

    def spread(self, x: Array) -> Array:
        return np.sqrt(np.maximum(x * (1 - x / self.trials), 0.25)) / self.trials

    def stabilise(self, z: Array) -> Array:
        return 2 * np.sqrt(self.trials) * np.arcsin(np.sqrt(z))

    def destabilise(self, position: Array) -> Array:
        return np.square(np.sin(position / (2 * np.sqrt(self.trials))))

    def x_rule(self, points: Array) -> XRule:
        low, high = self.trials * points[[0, -1]]
        margin = 10 * np.sqrt(self.trials)
        return whole_numbers(max(low - margin, 0), min(high + margin, self.trials))
