"""The gamma kernel."""

from typing import ClassVar

import numpy as np
from scipy import special

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import POSITIVE, Argument, Rule, required
from upgradedmix.kernels._counts import LARGE_COUNT, log_ratio_to_peak
from upgradedmix.kernels._quadrature import (
    XRule,
    between,
    edges_around,
    log_smaller_tails,
    log_tail_difference,
)
from upgradedmix.kernels._scale import ScaleKernel

# Stands for a mean of 0, where the search may step, without overflow.
_SMALLEST_MEAN = 1e-150


class Gamma(ScaleKernel):
    """x has a gamma distribution with mean z.

    Parameters
    ----------
    shape
        A number, one number per row, or with a formula the name of a column. Shape 1 is the
        exponential distribution, and a sample variance on d degrees of freedom has shape d / 2.
    """

    rules: ClassVar[dict[str, Rule]] = {"shape": POSITIVE}
    smooth = True
    located = True
    reach = 45.0
    shape: Argument

    def __init__(self, shape: Argument) -> None:
        self._set(shape=required("shape", shape))

    def logpdf(self, x: Array, z: Array) -> Array:
        shape, z = self.shape, np.maximum(z, _SMALLEST_MEAN)
        constant = shape * np.log(shape) - special.gammaln(shape)
        if np.max(shape, initial=0) > LARGE_COUNT:
            return log_ratio_to_peak(shape, shape * x / z) + (constant - shape - np.log(x))
        return constant + special.xlogy(shape - 1, x) - shape * (x / z + np.log(z))

    def cdf(self, x: Array, z: Array) -> Array:
        return special.gammainc(self.shape, self._scaled(x, z))

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        low = np.maximum(low, 0)
        ends = self._scaled(low, z), self._scaled(high, z)
        tails = log_smaller_tails(
            special.gammainc, special.gammaincc, self.shape, self.shape, *ends
        )
        return log_tail_difference(lambda x: self.logpdf(x, z), low, high, *tails)

    def _scaled(self, x: Array, z: Array) -> Array:
        return self.shape * np.maximum(x, 0) / np.maximum(z, _SMALLEST_MEAN)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.gamma(self.shape, z / self.shape)

    @property
    def _precision(self) -> Array:
        return np.sqrt(np.maximum(self.shape, 1.0))

    def spread(self, x: Array) -> Array:
        return x / (1 + self._precision)

    def stabilise(self, z: Array) -> Array:
        return (1 + self._precision) * np.log(np.maximum(z, _SMALLEST_MEAN))

    def destabilise(self, position: Array) -> Array:
        return np.exp(position / (1 + self._precision))

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        # At r = x / z the log-likelihood has fallen by shape (r - 1 - log r).
        fall = drop / self.shape
        least = x / (1 + fall + np.sqrt(fall * (fall + 2)))
        return x - least, x * np.expm1(np.minimum(fall + np.sqrt(2 * fall), 300))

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
