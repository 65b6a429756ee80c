"""Any kernel whose x is then rounded."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import shared
from upgradedmix.kernels._base import Fault, Kernel
from upgradedmix.kernels._location import reversible
from upgradedmix.kernels._quadrature import XRule
from upgradedmix.kernels._scale import ScaleKernel
from upgradedmix.routes.samples import Direct, Rows

# How far, in steps, a recorded value may be from a multiple of the step.
_SLACK = 1e-3
_MAX_VALUES = 1e5
# Shares of half a step, and the fall in log-likelihood from which they differ from a scale of 0.
_LADDER, _LEVEL = np.geomspace(1e-5, 1, 30), 1e-9


class Rounded(Kernel):
    """The x of ``kernel``, recorded to the nearest multiple of ``step``.

    Parameters
    ----------
    kernel : Kernel
        A known kernel whose x is one continuous number. It may have per-row arguments.
    step : float
    """

    discrete = True
    unidentified = (
        "rounded values determine only the probability of each recorded value, so other "
        "distributions of z fit equally well"
    )

    def __init__(self, kernel: Kernel, step: float) -> None:
        known = isinstance(kernel, Kernel) and kernel.is_known
        if not known or kernel.discrete or kernel.x_shape:
            raise ValueError(
                f"Rounded needs a known kernel with a continuous scalar x; got {kernel!r}."
            )
        self.kernel, self.step = kernel, shared("step", step)
        self.dim, self.domain, self.row_index = kernel.dim, kernel.domain, kernel.row_index
        self.row_arguments, self.has_soft_support = kernel.row_arguments, kernel.has_soft_support
        self.smooth = kernel.smooth and self.located
        self.reach = kernel.reach if self.located else np.inf
        self._is_scale = isinstance(kernel, ScaleKernel)

    @property
    def per_row(self) -> dict[str, Array]:
        return self.kernel.per_row

    @property
    def shifts(self) -> bool:  # type: ignore[override]
        return self.kernel.shifts

    @property
    def has_one_peak(self) -> bool:
        return self.located and self.kernel.has_one_peak

    @property
    def column_names(self) -> dict[str, str]:
        return self.kernel.column_names

    @property
    def is_known(self) -> bool:
        return True

    def _around(self, kernel: Kernel) -> Self:
        return super().replace(kernel=kernel, row_index=kernel.row_index)

    def replace(self, **arguments: object) -> Self:
        return self._around(self.kernel.replace(**arguments))

    def with_rows(self, labels: Any, **arguments: Array) -> Self:
        return self._around(self.kernel.with_rows(labels, **arguments))

    def logpdf(self, x: Array, z: Array) -> Array:
        low, high = x - self.step / 2, x + self.step / 2
        # Far out, rounding changes the interval's length in digits that the fast sums need.
        shortening = np.log(np.clip((high - low) / self.step, 0.5, 2))
        return self.kernel.log_between(low, high, z) - shortening

    def cdf(self, x: Array, z: Array) -> Array:
        return self.kernel.cdf((np.floor(x / self.step + _SLACK) + 0.5) * self.step, z)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return np.rint(self.kernel.draw(z, rng) / self.step) * self.step

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        steps = x / self.step
        off = np.abs(steps - np.rint(steps)) > _SLACK + 1e-7 * np.abs(steps)
        yield Fault(off, f"x is not a multiple of step={self.step:g}", "Correct step, or round x.")
        yield from self.kernel.x_faults(x + self.step / 2)
        noiseless = self.kernel.exact_rows(x)
        if noiseless is not None:
            remedy = "Such a row is an interval: use kernels.Censored, or a small positive scale."
            yield Fault(noiseless, "x is rounded but has a scale of 0", remedy)

    def z_faults(self, z: Array) -> Iterator[Fault]:
        # A scale of 0 has no density, but it does give the recorded value 0 a probability.
        return super().z_faults(z) if self._is_scale else self.kernel.z_faults(z)

    def empty_rows(self, x: Array) -> Array | None:
        return self.kernel.empty_rows(x)

    def origin(self, x: Array, z: Array) -> Any:
        # x must move with z, and by whole steps.
        if not (self.located and np.all(getattr(self.kernel, "slope", None) == 1)):
            return 0.0
        return reversible(np.rint(self.kernel.origin(x, z) / self.step) * self.step, z)

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        return self, (np.rint((x - origin) / self.step) * self.step if np.any(origin) else x), 0.0

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        return self.kernel.default_support(rows, direct, stated)

    def within(self, bounds: Bounds) -> Self:
        return self._around(self.kernel.within(bounds))

    @property
    def located(self) -> bool:
        # Rounding blurs a likelihood without moving it.
        return self.kernel.located

    def _sized(self, x: Array) -> Array:
        """Return x, but for a scale that is recorded as 0 the largest that it could have been."""
        return np.maximum(x, self.step / 2) if self._is_scale else x

    def locate(self, x: Array) -> Array:
        return self.kernel.locate(x)

    def place(self, z: Array) -> Array:
        return self.kernel.place(z)

    def spread(self, x: Array) -> Array | float:
        return self.kernel.spread(self._sized(x))

    def stabilise(self, z: Array) -> Array:
        return self.kernel.stabilise(z)

    def destabilise(self, position: Array) -> Array:
        return self.kernel.destabilise(position)

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        blur = np.abs(self.locate(x + self.step / 2) - self.locate(x))
        below, above = self.kernel.neighbourhood(self._sized(x), drop)
        return below + blur, above + blur

    def row_position(self, x: Array) -> Array:
        # Positions rise with x, even where the slope is negative.
        return self.kernel.row_position(x) * np.sign(getattr(self.kernel, "slope", 1))

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        shifts = np.linspace(-0.5, 0.5, 5) * self.step
        found = [self.kernel.search_seeds(self._sized(x + shift), bounds) for shift in shifts]
        if self._is_scale and x.min() < self.step / 2:
            found += self._seeds_towards_0(bounds)
        seeds, widths = zip(*found, strict=True)
        return np.concatenate(seeds), np.concatenate(widths)

    def _seeds_towards_0(self, bounds: Bounds) -> list[tuple[Array, Array]]:
        """Cover the scales down to those that are always recorded as 0, and then 0 itself."""
        kernel = self.replace(**{name: each.min() for name, each in self.per_row.items()})
        scales = self.step / 2 * _LADDER
        scales = scales[(kernel.logpdf(np.zeros(1), scales) < -_LEVEL) | (_LADDER == 1)]
        return [kernel.kernel.search_seeds(scales, bounds), (np.zeros(1), scales[:1])]

    def kinks(self, x: Array) -> Array:
        return np.concatenate([self.kernel.kinks(x + side * self.step) for side in (-0.5, 0.5)])

    def x_rule(self, points: Array) -> XRule:
        # A scale of 0 is recorded as any tiny one is.
        points = np.where(self._is_scale & (points == 0), 1e-9 * self.step, points)
        nodes, lengths = self.kernel.x_rule(points)
        cells = np.unique(np.rint((nodes + np.outer([-0.5, 0, 0.5], lengths)) / self.step))
        # Every recorded value if they are few; otherwise each stands for those around it.
        if cells[-1] - cells[0] < _MAX_VALUES:
            cells = np.arange(cells[0], cells[-1] + 1)
        return cells * self.step, np.gradient(cells) if len(cells) > 1 else np.ones(1)
