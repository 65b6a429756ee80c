"""The normal kernel whose z holds both mean and standard deviation."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import special

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.kernels._location import reversible
from upgradedmix.kernels._noise_families import Normal
from upgradedmix.kernels._quadrature import XRule, between
from upgradedmix.routes.samples import Direct, Rows


class NormalLocationScale(Kernel):
    """x is normal, and ``z = (mean, sd)``.

    The likelihood is unbounded as sd falls to 0, so sd has a floor: its lower limit in
    ``support``, or else the smallest direct sd.
    """

    dim = 2
    smooth = True
    located = True
    holds_mean_and_sd = True
    domain = (np.array([-np.inf, 0.0]), np.array([np.inf, np.inf]))
    unidentified = (
        "a normal is itself a mixture of narrower normals, so x alone does not determine the "
        "joint distribution of mean and sd, and the one shown is one of many"
    )
    _floor = 0.0
    _means = (-np.inf, np.inf)
    """The least sd and the limits of the mean, which `within` takes from the support."""

    def logpdf(self, x: Array, z: Array) -> Array:
        mean, sd = z[..., 0], z[..., 1]
        logs = np.asarray((x - mean) * (np.sqrt(0.5) / sd))
        logs *= logs
        return np.subtract(-np.log(np.sqrt(2 * np.pi) * sd), logs, out=logs)

    def cdf(self, x: Array, z: Array) -> Array:
        return special.ndtr((x - z[..., 0]) / z[..., 1])

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        mean, sd = z[..., 0], z[..., 1]
        return Normal(1.0).log_between((low - mean) / sd, (high - mean) / sd, np.zeros(1))

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return rng.normal(z[:, 0], z[:, 1])

    def z_faults(self, z: Array) -> Iterator[Fault]:
        yield Fault(~np.isfinite(z), "z is infinite")
        yield Fault(z[:, 1] <= 0, "z = (mean, sd) has an sd that is not positive")

    def origin(self, x: Array, z: Array) -> Any:
        middle = np.median(z[:100], axis=0) if len(z) else np.zeros(2)
        return reversible(np.array([middle[0] * (abs(middle[0]) > 1e4 * middle[1]), 0.0]), z)

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        return self, x - origin[0], 0.0

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        low, high = stated
        if low[1] > 0:
            return stated
        if not len(direct):
            raise ValueError(
                "The likelihood is unbounded as sd falls to 0, and there is no direct sd to take "
                "as a floor. Give one: support=[(-np.inf, np.inf), (floor, np.inf)]."
            )
        return np.array([low[0], direct.points[:, 1].min()]), high

    def within(self, bounds: Bounds) -> Self:
        return self.replace(_floor=bounds[0][1], _means=(bounds[0][0], bounds[1][0]))

    def locate(self, x: Array) -> Array:
        mean = np.clip(x, *self._means)
        return np.column_stack([mean, np.maximum(np.abs(x - mean), self._floor)])

    def row_position(self, x: Array) -> Array:
        return x / self._floor

    def footprint(self, z: Array) -> tuple[Array, Array]:
        return z[:, 0] - Normal.reach * z[:, 1], z[:, 0] + Normal.reach * z[:, 1]

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        # D is a smoothing of the rows at scale sd, so by the maximum principle of the heat
        # equation it is highest at the least sd, or where the mean meets a limit.
        seeds = [self.locate(x)]
        top = max(np.ptp(np.append(x, np.clip(x, *self._means))), 2 * self._floor)
        levels = np.exp(np.arange(np.log(self._floor), np.log(top), 0.2))
        seeds += [
            np.column_stack([np.full(len(levels), end), levels])
            for end in self._means
            if np.isfinite(end)
        ]
        points = np.clip(np.concatenate(seeds), *bounds)
        return points, np.repeat(points[:, 1:] / 2, 2, axis=1)

    def x_rule(self, points: Array) -> XRule:
        mean, sd = points.T
        # Steps that are powers of two nest, so that neighbouring points share their edges.
        step = np.exp2(np.floor(np.log2(sd)))[:, None]
        cells = np.rint(mean[:, None] / step) + np.arange(-14, 15)
        return between(np.unique(cells * step))
