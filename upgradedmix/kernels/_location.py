"""What kernels share when x is z plus noise."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._base import Kernel
from upgradedmix.routes.samples import Direct, Rows, are_ones

# Past this many widths from 0, rounding a Gauss node starts to show in the gap.
_FAR_FROM_ZERO = 1e4
_PROBES = 100
# So few rows, if this factor beyond the others, are gross errors.
_LONE, _LONGEST_GAP = 2, 4
# A tail of z is this unlikely to be noise, at one of so many of the farthest rows.
_CHANCE, _TRIED = 0.01, 16

# In 1e-6 of its draws a t with 6 df strays 17 standard widths, and Laplace noise 13.
_HEAVY = 14

type QuantileFunction = Callable[[Array], Array]


class LocationKernel(Kernel):
    """A kernel whose likelihood has one shape, wherever x lies."""

    located = has_soft_support = True

    @abstractmethod
    def spread(self, x: Array) -> Array | float: ...

    def origin(self, x: Array, z: Array) -> Any:
        probes = slice(None, None, max(len(x) // _PROBES, 1))
        kernel = self.take(probes)
        values = np.concatenate([kernel.locate(x[probes]), z[:: max(len(z) // _PROBES, 1)]])
        middle = np.quantile(values, 0.5, axis=0, method="lower")
        width = np.min(kernel.spread(x[probes]), initial=np.inf)
        # Subtraction is exact among numbers within a factor 2 of each other.
        tight = np.median(np.abs(values - middle), axis=0) < np.abs(middle) / 100
        return reversible(np.where(tight & (np.abs(middle) > _FAR_FROM_ZERO * width), middle, 0), z)

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        return self, x - origin if np.any(origin) else x, 0.0


def reversible(origin: Array, z: Array) -> Array:
    """Return ``origin``, but 0 in a coordinate where some direct value would not be restored."""
    if not np.any(origin):
        return origin
    return np.where(np.all(z - origin + origin == z, axis=0), origin, 0.0)


def heavy_tails(noise_quantile: QuantileFunction) -> Array:
    """Return whether the noise is likely to produce outliers below, and above."""
    least, lower, median, upper, most = noise_quantile(np.array([1e-6, 0.25, 0.5, 0.75, 1 - 1e-6]))
    return np.array([median - least, most - median]) > _HEAVY * (upper - lower) / 1.35


def support_without_outliers(
    rows: Rows,
    direct: Direct,
    stated: Bounds,
    noise_quantile: QuantileFunction,
    heavy: Array,
    noisiness: Array | float = 1.0,
) -> Bounds:
    """Limit z on each ``heavy`` side that has no limit, so that outliers get no atoms of their own.

    ``noise_quantile`` is that of ``locate(x) - z``, times each row's ``noisiness``. The rule is
    tried in benchmarks/heavy_tails.py.
    """
    open_sides = heavy & np.isinf(stated)
    if not (open_sides.any() and len(rows) and len(direct)):
        return stated
    m, n = rows.counts.sum(), direct.counts.sum()
    share = min(m**-0.5, 0.25)
    levels = np.array([share, 0.5, 1 - share])
    centres = rows.kernel.locate(rows.x)
    if are_ones(rows.counts):
        # NumPy selects one rank with vector instructions, and several without.
        bulk = np.array([np.partition(centres, k)[k] for k in np.ceil(m * levels).astype(int) - 1])
    else:
        bulk = np.quantile(centres, levels, weights=rows.counts, method="inverted_cdf")
    # z is known to reach its direct values, and as far as the bulk of x goes beyond its noise.
    # That noise is what chance could have given, since a heavy tail's quantiles vary widely.
    rarer = share * np.exp(-3 / np.sqrt(m * share))
    least, centre, most = bulk - noise_quantile(np.array([rarer, 0.5, 1 - rarer]))
    hull = np.array([min(least, centre, direct.points[0]), max(most, centre, direct.points[-1])])
    # Chance outliers cost less as m grows, while the tails that z has missed cost the same.
    stretch = max(((1 + m / n) / 2) ** 0.25 - 1, 0)
    limits = np.where(open_sides, hull + stretch * (hull - centre), stated)
    for side in np.flatnonzero(open_sides & (hull != centre)):
        unit = hull[side] - centre
        if not (is_far := centres > limits[1] if side else centres < limits[0]).any():
            continue
        far = np.flatnonzero(is_far).repeat(rows.counts[is_far].round().clip(0, _TRIED).astype(int))
        sizes = (np.append(centres[far], limits[side]) - centre) / unit
        is_tried = ~_are_gross(sizes)[:-1]
        widths = np.broadcast_to(noisiness, len(rows))[far[is_tried]]
        if reach := _proven_reach(sizes[:-1][is_tried], widths, unit, m, noise_quantile):
            limits[side] = centre + unit * reach
    return (float(limits[0]), float(limits[1])) if limits[0] < limits[1] else stated


def _are_gross(sizes: Array) -> Array:
    """Mark the one or two largest ``sizes``, if they stand far beyond the rest."""
    largest = np.sort(sizes)[-_LONE - 1 :]
    return sizes >= largest[1:][largest[1:] >= _LONGEST_GAP * largest[:-1]].min(initial=np.inf)


def _proven_reach(
    sizes: Array, widths: Array, unit: float, m: float, quantile: QuantileFunction
) -> float:
    """Return the farthest size that more rows reach than noise can explain, or else 0.

    ``sizes`` are in a signed ``unit``, the known reach of z. ``widths`` stretch each row's noise.
    """
    # A row that noise sends far out may have started well away from the centre.
    errors = (sizes - 0.5) / widths
    order = np.argsort(-errors)[:_TRIED]
    reached = np.minimum.accumulate(sizes[order])
    # The more a row would add to the variance, the less likely it must be to come of noise.
    levels = _CHANCE * np.minimum(1, 0.1 * m / reached**4)
    # At these chances a row, noise would give so many such errors only that often.
    chances = (special.gammaincinv(np.arange(len(order)) + 1, levels) / m).clip(1e-15, 0.5)
    is_proven = errors[order] > quantile(chances if unit < 0 else 1 - chances) / unit
    return float(reached[is_proven].max(initial=0))
