"""The gamma kernel."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from scipy import special

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import POSITIVE, Argument, Rule
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.kernels._quadrature import XRule, between, edges_around, log_between

ZERO_REMEDY = (
    "There the likelihood is unbounded or zero. If the zeros are rounded values, wrap the kernel "
    "in kernels.Rounded; otherwise drop those rows."
)


class Gamma(Kernel):
    """x has a gamma distribution with mean z and the given ``shape``; shape 1 is exponential."""

    rules: ClassVar[dict[str, Rule]] = {"shape": POSITIVE}
    domain = (0.0, np.inf)
    smooth = True
    shape: Argument

    def __init__(self, shape: Argument) -> None:
        self._set(shape=shape)

    @property
    def located(self) -> bool:
        return True

    def logpdf(self, x: Array, z: Array) -> Array:
        shape, z = self.shape, np.maximum(z, np.finfo(float).tiny)
        constant = shape * np.log(shape) - special.gammaln(shape) + special.xlogy(shape - 1, x)
        with np.errstate(over="ignore"):
            return constant - shape * (x / z + np.log(z))

    def cdf(self, x: Array, z: Array) -> Array:
        return special.gammainc(self.shape, self._scaled(x, z))

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        low = np.maximum(low, 0)
        ends = self._scaled(low, z), self._scaled(high, z)
        tails = tuple(
            tail(self.shape, end) for tail in (special.gammainc, special.gammaincc) for end in ends
        )
        return log_between(lambda x: self.logpdf(x, z), low, high, tails)

    def _scaled(self, x: Array, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.shape * np.maximum(x, 0) / np.maximum(z, np.finfo(float).tiny)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.gamma(self.shape, z / self.shape)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault(x < 0, "x is negative")
        yield Fault(x == 0, "x is 0", ZERO_REMEDY)

    def z_faults(self, z: Array) -> Iterator[Fault]:
        yield from super().z_faults(z)
        yield Fault(z == 0, "z, a gamma mean, is 0")

    @property
    def _precision(self) -> Array:
        return np.sqrt(np.maximum(self.shape, 1.0))

    def spread(self, x: Array) -> Array:
        return x / (1 + self._precision)

    def stabilise(self, z: Array) -> Array:
        return (1 + self._precision) * np.log(z)

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        # With a small shape the likelihood stays concave well above its mode.
        centres = np.clip(x if np.min(self.shape) >= 2 else np.concatenate([x, 2 * x]), *bounds)
        return centres, centres / (1 + np.resize(self._precision, len(centres)))

    def x_rule(self, points: Array) -> XRule:
        low = max(special.gammaincinv(self.shape, 1e-10), 1e-200)
        body = np.log([low, special.gammainccinv(self.shape, 1e-12)]) - np.log(self.shape)
        logs = np.log(points[points > 0])
        nodes, lengths = between(edges_around(logs, 0.5 / float(self._precision), tuple(body), 0))
        return np.exp(nodes), lengths * np.exp(nodes)
