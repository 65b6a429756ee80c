"""Two checked samples and their kernel, in the form that is solved."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels import Kernel
from upgradedmix.routes.base import Route
from upgradedmix.routes.empirical import EmpiricalRoute
from upgradedmix.routes.reduction import STEP, reduce_direct
from upgradedmix.routes.samples import Direct, Rows, distinct, joined_counts, taken, tally

_FEW_POINTS = 300


@record
class Problem:
    """Points here are *coded*: less ``origin``, or for categories the positions of labels."""

    stated_kernel: Kernel
    kernel: Kernel
    """The stated kernel in standard form, for ``rows``."""
    rows: Rows
    direct: Direct
    bounds: Bounds
    allowed: Bounds
    """Where z may lie: the bounds without the kernel's default ones, which prove nothing."""
    origin: Any
    log_jacobian: float
    grid: Array | None = None
    stated_grid: Array | None = None
    """The user's grid, if coding it has lost digits."""

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        x: Array,
        x_counts: Array,
        z: Array,
        z_counts: Array,
        support: Bounds | None = None,
    ) -> Problem:
        """Build the problem from float arrays that the kernel accepts, with positive counts."""
        stated = kernel
        exact, empty = kernel.exact_rows(x), kernel.empty_rows(x)
        informative = np.ones(len(x), dtype=bool) if empty is None else ~empty
        if exact is not None and exact.any():
            z = np.concatenate([z, kernel.take(exact).locate(taken(x, exact))])
            z_counts = joined_counts(z_counts, taken(x_counts, exact))
            informative &= ~exact
        if not informative.all():
            kept = Rows(kernel, x, x_counts).take(informative)
            kernel, x, x_counts = kept.kernel, kept.x, kept.counts
        if not len(x) + len(z):
            raise ValueError("There are no observations that say anything about z.")
        origin = kernel.origin(x, z)
        kernel, x, log_jacobian = kernel.standardised(x, origin)
        direct = Direct(*tally(z - origin if np.any(origin) else z, z_counts))
        low, high = (np.broadcast_to(end, z.shape[1:])[()] for end in kernel.domain)
        if support is not None:
            low, high = np.maximum(low, support[0]), np.minimum(high, support[1])
        allowed = low - origin, high - origin
        bounds = kernel.default_support(Rows(kernel, x, x_counts), direct, allowed)
        kernel = kernel.within(bounds)
        rows = Rows(kernel, x, x_counts)
        log_jacobian = np.sum(x_counts * log_jacobian) if np.any(log_jacobian) else 0.0
        grid = None if kernel.z_labels is None else np.arange(float(len(kernel.z_labels)))
        return cls(stated, kernel, rows, direct, bounds, allowed, origin, float(log_jacobian), grid)

    @property
    def n_direct(self) -> int:
        return round(float(self.direct.counts.sum()))

    @property
    def n_indirect(self) -> int:
        return round(float(self.rows.counts.sum()))

    def decode(self, points: Array) -> Array:
        """Return coded points as the user's values of z."""
        if self.kernel.z_labels is not None:
            return self.kernel.z_labels.to_numpy()[points.astype(int)]
        if not np.count_nonzero(self.origin):
            return points
        values = points + self.origin
        if self.stated_grid is None:
            return values
        stated, flat = (each.reshape(-1, self.kernel.dim) for each in (self.stated_grid, values))
        apart, nearest = KDTree(stated - self.origin + self.origin).query(np.nan_to_num(flat), p=1)
        flat[apart == 0] = stated[nearest[apart == 0]]
        return flat.reshape(values.shape)

    def on_grid(self, values: Array) -> Problem:
        """Return the problem with free atoms only at these ``values`` of the user's."""
        points = values - self.origin
        exact = np.array_equal(points + self.origin, values)
        return replace(self, grid=distinct(points), stated_grid=None if exact else values)

    def coarse(self, sample: Direct) -> Direct:
        """Return, if the kernel is smooth, few points that give x nearly the law of ``sample``."""
        kernel = self.kernel.sufficient(self.rows.x[:0])[0]
        return reduce_direct(sample, 2 * STEP, kernel) if len(sample) > _FEW_POINTS else sample

    def without_rows(self) -> Problem:
        return replace(self, rows=self.rows.take(slice(0)), log_jacobian=0.0)

    def route(self) -> Route:
        if not len(self.rows):
            return EmpiricalRoute(self.rows, self.direct, self.bounds, self.grid)
        return self.kernel.route(self.rows, self.direct, self.bounds, self.grid)
