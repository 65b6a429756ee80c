"""What kernels share when x is z plus noise."""

from abc import abstractmethod
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._base import Kernel
from upgradedmix.routes.samples import Direct, Rows, are_ones

# Past this many widths from 0, rounding a Gauss node starts to show in the gap.
_FAR_FROM_ZERO = 1e4


class LocationKernel(Kernel):
    heavy_tailed: bool = False
    """Whether the noise is likely to produce outliers, which would earn atoms of their own."""

    @property
    def located(self) -> bool:
        return True

    @abstractmethod
    def spread(self, x: Array) -> Array | float: ...

    def origin(self, x: Array, z: Array) -> Any:
        probes = slice(None, None, max(len(x) // 100, 1))
        kernel = self.take(probes)
        values = np.concatenate([kernel.locate(x[probes]), z[:: max(len(z) // 100, 1)]])
        middle = np.quantile(values, 0.5, axis=0, method="lower")
        width = np.min(kernel.spread(x[probes]), initial=np.inf)
        # Subtraction is exact among numbers within a factor 2 of each other.
        tight = np.median(np.abs(values - middle), axis=0) < np.abs(middle) / 100
        return np.where(tight & (np.abs(middle) > _FAR_FROM_ZERO * width), middle, 0.0)

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        return self, x - origin if np.any(origin) else x, 0.0

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if not (self.heavy_tailed and len(rows) and len(direct)):
            return stated
        # The range of z, widened to the bulk of x: all but about √m rows at either end.
        share = min(1 / np.sqrt(rows.counts.sum()), 0.25)
        share = max(share, 1 / (1 + direct.counts.sum()) ** 2)
        weights = None if are_ones(rows.counts) else rows.counts
        bulk = np.quantile(
            self.locate(rows.x), [share, 1 - share], weights=weights, method="inverted_cdf"
        )
        hull = min(bulk[0], direct.points[0]), max(bulk[1], direct.points[-1])
        low, high = (
            limit if np.isfinite(limit) else end for limit, end in zip(stated, hull, strict=True)
        )
        return (low, high) if low < high else stated
