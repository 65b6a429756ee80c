"""The base of kernels for ``x = intercept + slope * z + scale * noise``."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.kernels._arguments import FINITE, NONZERO, SCALE, Argument, Rule
from upgradedmix.kernels._base import Kernel
from upgradedmix.kernels._location import LocationKernel
from upgradedmix.kernels._quadrature import XRule, between, edges_around, log_tail_difference

_NEUTRAL = {"intercept": 0.0, "slope": 1.0}


class NoiseKernel(LocationKernel):
    """Symmetric noise around a line. A family supplies the noise of scale 1."""

    rules: ClassVar[dict[str, Rule]] = {"scale": SCALE, "intercept": FINITE, "slope": NONZERO}
    smooth = has_slopes = shifts = True
    scale: Argument
    intercept: Argument
    slope: Argument

    _unit_width: Any = 1.0
    """The width of the likelihood when the scale is 1."""

    def __init__(
        self, scale: Argument = None, *, intercept: Argument = None, slope: Argument = None
    ) -> None:
        self._set(scale=scale, intercept=intercept, slope=slope)
        if scale is not None:
            self._set(**{name: _NEUTRAL[name] for name in _NEUTRAL if getattr(self, name) is None})

    @abstractmethod
    def noise_logpdf(self, noise: Array) -> Array:
        """Return the log-density of the noise. The argument may be overwritten."""

    def noise_slopes(self, noise: Array) -> tuple[Array, Array | float]:
        """Return the first two derivatives of minus `noise_logpdf`, if that is smooth."""
        raise NotImplementedError

    @abstractmethod
    def noise_logcdf(self, noise: Array) -> Array: ...

    @abstractmethod
    def draw_noise(self, size: int, rng: np.random.Generator) -> Array: ...

    def _is_neutral(self, name: str) -> bool:
        value = getattr(self, name)
        return isinstance(value, float) and value == _NEUTRAL.get(name)

    @property
    def _is_plain(self) -> bool:
        return self._is_neutral("slope") and self._is_neutral("intercept")

    @property
    def stretches_by_row(self) -> bool:  # type: ignore[override]
        return self.per_row.keys() <= NoiseKernel.rules.keys()

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        if self.scale is None:
            return given
        return {name: value for name, value in given.items() if not self._is_neutral(name)}

    def logpdf(self, x: Array, z: Array) -> Array:
        logs = self.noise_logpdf(np.asarray((x - self.place(z)) * (1 / self.scale)))
        logs -= np.log(self.scale)
        return logs

    def log_slopes(self, x: Array, z: Array) -> tuple[Array, Array | float]:
        first, second = self.noise_slopes((x - self.place(z)) * (1 / self.scale))
        rate = self.slope / self.scale
        first *= rate
        return first, second * -np.square(rate)

    def cdf(self, x: Array, z: Array) -> Array:
        return np.exp(self.noise_logcdf((x - self.place(z)) / self.scale))

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        first, last = (low - self.place(z)) / self.scale, (high - self.place(z)) / self.scale
        # Reflected into the lower tail, where the distribution function keeps its digits.
        outer = self.noise_logcdf(np.minimum(last, -first))
        inner = self.noise_logcdf(np.minimum(first, -last))
        return log_tail_difference(
            lambda x: self.logpdf(x, z), low, high, outer, inner, smooth=self.smooth
        )

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self.place(z) + self.scale * self.draw_noise(len(z), rng)

    def x_rule(self, points: Array) -> XRule:
        return between(self._x_edges(points))

    def _x_edges(self, points: Array) -> Array:
        # Any farther, and the nodes would span too much for the fast sums.
        tail = self.scale * self._unit_width * min(self.reach, 1e11)
        step, body = self._unit_width * self.scale / 2, 6 * self.scale
        return edges_around(self.place(points), step, (-body, body), tail)

    def locate(self, x: Array) -> Array:
        return x if self._is_plain else (x - self.intercept) / self.slope

    def place(self, z: Array) -> Array:
        return z if self._is_plain else self.intercept + self.slope * z

    def spread(self, x: Array) -> Array | float:
        return self._unit_width * self.scale / np.abs(self.slope)

    def stabilise(self, z: Array) -> Array:
        return z / self.spread(z)

    def exact_rows(self, x: Array) -> Array | None:
        return self.scale == 0 if "scale" in self.per_row else None

    def empty_rows(self, x: Array) -> Array | None:
        return np.isinf(self.scale) if "scale" in self.per_row else None

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        scale = self.scale / np.abs(self.slope)
        if np.size(scale) and np.min(scale) == np.max(scale):
            scale = float(np.min(scale))
        _, shifted, _ = super().standardised(self.locate(x), origin)
        return self.replace(scale=scale, **_NEUTRAL), shifted, -np.log(np.abs(self.slope))
