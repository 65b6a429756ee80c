"""Kernels for ``x = intercept + slope * z + scale * noise``."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import FINITE, NONZERO, POSITIVE, SCALE, Argument, Rule
from upgradedmix.kernels._base import Kernel
from upgradedmix.kernels._location import LocationKernel
from upgradedmix.kernels._quadrature import XRule, between, edges_around, log_between
from upgradedmix.operators.base import Operator
from upgradedmix.operators.laplace import LaplaceOperator
from upgradedmix.routes.base import Route
from upgradedmix.routes.laplace import LaplaceRoute
from upgradedmix.routes.samples import Direct, Rows


class NoiseKernel(LocationKernel):
    """Symmetric noise around a line.

    Given its ``scale`` the kernel is known, with intercept 0 and slope 1 unless they are given.
    Without it, every argument that is left out is estimated from pairs.
    """

    rules: ClassVar[dict[str, Rule]] = {"scale": SCALE, "intercept": FINITE, "slope": NONZERO}
    smooth = True
    scale: Argument
    intercept: Argument
    slope: Argument

    _sharpness: Any = 1.0
    """The noise's width in units of its scale."""

    def __init__(
        self, scale: Argument = None, *, intercept: Argument = None, slope: Argument = None
    ) -> None:
        if scale is not None:
            intercept, slope = (
                0.0 if intercept is None else intercept,
                1.0 if slope is None else slope,
            )
        self._set(scale=scale, intercept=intercept, slope=slope)

    @abstractmethod
    def noise_logpdf(self, noise: Array) -> Array:
        """Return the log-density of noise of scale 1. The argument may be overwritten."""

    @abstractmethod
    def noise_cdf(self, noise: Array) -> Array: ...

    @abstractmethod
    def draw_noise(self, size: int, rng: np.random.Generator) -> Array: ...

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        if self.scale is not None:
            for name, neutral in (("intercept", 0.0), ("slope", 1.0)):
                if isinstance(given[name], float) and given[name] == neutral:
                    del given[name]
        return given

    @property
    def _is_plain(self) -> bool:
        return all(isinstance(v, float) for v in (self.intercept, self.slope)) and (
            self.intercept,
            self.slope,
        ) == (0, 1)

    def locate(self, x: Array) -> Array:
        return x if self._is_plain else (x - self.intercept) / self.slope

    def place(self, z: Array) -> Array:
        return z if self._is_plain else self.intercept + self.slope * z

    def spread(self, x: Array) -> Array | float:
        return self._sharpness * self.scale / np.abs(self.slope)

    def stabilise(self, z: Array) -> Array:
        return z / self.spread(z)

    def logpdf(self, x: Array, z: Array) -> Array:
        logs = self.noise_logpdf(np.asarray((x - self.place(z)) * (1 / self.scale)))
        logs -= np.log(self.scale)
        return logs

    def cdf(self, x: Array, z: Array) -> Array:
        return self.noise_cdf((x - self.place(z)) / self.scale)

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        first, last = (low - self.place(z)) / self.scale, (high - self.place(z)) / self.scale
        tails = tuple(self.noise_cdf(end) for end in (first, last, -first, -last))
        return log_between(lambda x: self.logpdf(x, z), low, high, tails)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self.place(z) + self.scale * self.draw_noise(len(z), rng)

    def exact_rows(self, x: Array) -> Array | None:
        return self.scale == 0 if "scale" in self.per_row else None

    def empty_rows(self, x: Array) -> Array | None:
        return np.isinf(self.scale) if "scale" in self.per_row else None

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        scale = self.scale / np.abs(self.slope)
        if np.ndim(scale) == 0 or (len(scale) and scale.min() == scale.max()):
            scale = float(np.min(scale))
        plain = self.replace(scale=scale, intercept=0.0, slope=1.0)
        return plain, super().standardised(self.locate(x), origin)[1], -np.log(np.abs(self.slope))

    def x_rule(self, points: Array) -> XRule:
        tail = self.reach if np.isfinite(self.reach) else 1e12
        step, body = self._sharpness * self.scale / 2, 6 * self.scale
        return between(edges_around(self.place(points), step, (-body, body), tail * self.scale))


class Normal(NoiseKernel):
    """``x = intercept + slope * z + noise``, with normal noise of standard deviation ``scale``."""

    reach = 9.5

    def noise_logpdf(self, noise: Array) -> Array:
        noise *= noise
        noise *= -0.5
        noise -= np.log(2 * np.pi) / 2
        return noise

    def noise_cdf(self, noise: Array) -> Array:
        return special.ndtr(noise)

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal(size)


class Logistic(NoiseKernel):
    """``x = intercept + slope * z + noise``, with logistic noise of the given ``scale``."""

    reach = 25.0
    _sharpness = 1.8

    def noise_logpdf(self, noise: Array) -> Array:
        distance = -np.abs(noise)
        return distance - 2 * np.log1p(np.exp(np.maximum(distance, -100)))

    def noise_cdf(self, noise: Array) -> Array:
        return special.expit(noise)

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.logistic(size=size)


class Laplace(NoiseKernel):
    """``x = intercept + slope * z + noise``, with Laplace noise of the given ``scale``."""

    smooth = False
    reach = 44.0

    def noise_logpdf(self, noise: Array) -> Array:
        return -np.abs(noise) - np.log(2)

    def noise_cdf(self, noise: Array) -> Array:
        return 0.5 - np.sign(noise) * np.expm1(-np.abs(noise)) / 2

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.laplace(size=size)

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        if self.per_row or not self._is_plain:
            return super().route(rows, direct, bounds, grid)
        return LaplaceRoute(self.scale, rows, direct, bounds, grid)

    def operator(self, x: Array, points: Array) -> Operator:
        if self.per_row or not self._is_plain:
            return super().operator(x, points)
        cells = np.searchsorted(points, x)
        operator = LaplaceOperator(x / self.scale, points / self.scale, cells, rescale=True)
        operator.log_scale = operator.log_scale - np.log(2 * self.scale)
        return operator

    def x_rule(self, points: Array) -> XRule:
        body = 4 * self.scale
        corners = self.place(points[:: len(points) // 5000 + 1])
        edges = edges_around(self.place(points), self.scale / 2, (-body, body), 10 * body)
        return between(np.union1d(edges, corners))


class StudentT(NoiseKernel):
    """``x = intercept + slope * z + scale * noise``, with Student's t noise on ``df`` degrees."""

    rules: ClassVar[dict[str, Rule]] = {**NoiseKernel.rules, "df": POSITIVE}
    heavy_tailed = True
    df: Argument

    def __init__(
        self,
        scale: Argument = None,
        df: Argument = None,
        *,
        intercept: Argument = None,
        slope: Argument = None,
    ) -> None:
        if scale is not None and df is None:
            raise ValueError("StudentT with a scale needs df too. Leave out both to estimate them.")
        super().__init__(scale, intercept=intercept, slope=slope)
        self._set(df=df)

    @property
    def _sharpness(self) -> Any:
        return np.sqrt(np.minimum(self.df, 1.0))

    def noise_logpdf(self, noise: Array) -> Array:
        constant = np.log(special.poch(self.df / 2, 0.5)) - np.log(np.pi * self.df) / 2
        return constant - (self.df + 1) / 2 * np.log1p(noise * noise / self.df)

    def noise_cdf(self, noise: Array) -> Array:
        return special.stdtr(self.df, noise)

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, size)
