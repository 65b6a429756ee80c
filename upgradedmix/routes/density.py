"""What the routes need to know of a kernel."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from upgradedmix._typing import Array, Bounds

NEGLIGIBLE = 45.0
"""How far the log-likelihood falls within a kernel's `Density.reach`."""


class Density(ABC):
    """A density p(x | z), with the geometry of its likelihood in z."""

    dim: int = 1
    """Coordinates of z."""

    width: float | None = None
    """How far from x a plausible z lies. With None the likelihood is explored numerically."""

    smooth: bool = False
    """Whether the density is analytic in x and z at the scale of its width."""

    discrete: bool = False
    """Whether x takes separate values, so that `logpdf` is a log-probability."""

    convex: bool = False
    """Whether the likelihood is convex between its `kinks`, so that D peaks only at them."""

    has_slopes: bool = False
    """Whether `log_slopes` is given, which is quicker than differences."""

    reach: float = np.inf
    """Spreads from `locate` beyond which the likelihood is under 1e-19 of its peak."""

    shifts: bool = False
    """Whether the likelihood depends on a scalar ``locate(x) - z`` alone, with a single peak."""

    stretches_by_row: bool = False
    """Whether the rows' likelihoods, which `shifts`, differ only by `locate` and `spread`."""

    is_normal: bool = False
    """Whether the likelihood is a normal density in a scalar z, whose deviation is `spread`."""

    is_laplace: bool = False
    """Whether the likelihood is a Laplace density in a scalar z, whose scale is `spread`."""

    holds_mean_and_sd: bool = False
    """Whether x is normal, and z holds its mean and standard deviation."""

    row_arguments: tuple[str, ...] = ()
    """Attributes that may hold one value per row. The first is a positive scale or size."""

    @abstractmethod
    def logpdf(self, x: Array, z: Array) -> Array:
        """Return log p(x | z), broadcasting. Per-row arguments run along the last axis."""

    def log_slopes(self, x: Array, z: Array) -> tuple[Array, Array | float]:
        """Return the first two derivatives of `logpdf` in a scalar z."""
        raise NotImplementedError

    @property
    def located(self) -> bool:
        """Whether `locate` and `spread` can be trusted."""
        return self.width is not None

    @property
    def is_local(self) -> bool:
        """Whether each row's likelihood is known to lie near one z."""
        return self.located

    @property
    def has_one_peak(self) -> bool:
        """Whether each row's likelihood is known to fall away from `locate`."""
        return bool(np.isfinite(self.reach) or self.shifts)

    @property
    def normal_precision(self) -> Array | None:
        """The inverse covariance of z around `locate`, if the likelihood is a normal density."""
        return None

    def locate(self, x: Array) -> Array:
        """Return the z that makes each x most likely."""
        return x

    def place(self, z: Array) -> Array:
        """Invert `locate`."""
        return z

    def spread(self, x: Array) -> Array | float:
        """Return the width of each row's likelihood, in the units of z."""
        assert self.width is not None
        return self.width

    def stabilise(self, z: Array) -> Array:
        """Return z on the scale where the kernel's width is 1 everywhere."""
        return z / self.width

    def destabilise(self, position: Array) -> Array:
        """Invert `stabilise`, smoothly even beyond its range."""
        return position / self.stabilise(np.ones(1))

    def row_position(self, x: Array) -> Array:
        """Return x on the scale where the kernel's width is 1 everywhere."""
        return self.stabilise(self.locate(x))

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        """Return how far below and above `locate` the log-likelihood has fallen by ``drop``."""
        # Past its reach a concave log-likelihood falls at least in proportion to the distance.
        distance = self.reach * self.spread(x) * drop / NEGLIGIBLE
        return distance, distance

    def footprint(self, z: Array) -> tuple[Array, Array] | None:
        """Return the ends of the scalar x that each z can give, where z itself sets the width."""
        return None

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        """Return points near which the likelihoods can peak, and the widths there."""
        centres = self.locate(x)
        return centres, np.broadcast_to(self.spread(x), centres.shape)

    def small_counts(self, x: Array) -> Array | None:
        """Mark the rows that are counts with so few neighbours that none need be interpolated."""
        return None

    def kinks(self, x: Array) -> Array:
        """Return the values of z at which a likelihood that is not smooth may have a corner.

        Values of another shape than z's are ignored.
        """
        return self.locate(x)

    @property
    def per_row(self) -> dict[str, Array]:
        """The arguments that do hold one value per row."""
        values = {name: getattr(self, name) for name in self.row_arguments}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def replace(self, **arguments: object) -> Self:
        """Return a copy with other ``arguments``, which are not validated."""
        changed = copy.copy(self)
        vars(changed).update(arguments)
        return changed

    def take(self, rows: Array | slice) -> Self:
        """Return the kernel of the chosen ``rows``."""
        per_row = self.per_row
        if not per_row:
            return self
        return self.replace(**{name: value[rows] for name, value in per_row.items()})
