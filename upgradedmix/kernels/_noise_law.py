"""What can be found out, by trial, about the shape of a continuous SciPy distribution."""

from functools import cached_property
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.kernels._location import heavy_tails
from upgradedmix.kernels._quadrature import between
from upgradedmix.operators.halving import FARTHEST
from upgradedmix.operators.pieces import Pieces
from upgradedmix.routes.climb import compass_climb
from upgradedmix.routes.density import NEGLIGIBLE

_LEVELS = np.linspace(0.001, 0.999, 400)
_CHEBYSHEV = np.polynomial.chebyshev.chebpts1(12)
_TAILS = np.geomspace(1e-12, 0.1, 200)
_RARE = np.geomspace(1e-7, 1e-3, 24, endpoint=False)
_BESIDE, _FAINT, _MOST_EVEN = np.linspace(-1, 1, 17), 1e-3, 2000
_PROBED = np.geomspace(1, 1000, 50)
# The fall in the log-density past which a rough curvature ends.
_SLIGHT = 7.0
# A row any further below the peak would overflow its curvature.
_MOST_SHORTFALL = 250


class NoiseLaw:
    def __init__(self, noise: Any) -> None:
        self._noise = noise
        if not all(hasattr(noise, name) for name in ("logpdf", "cdf", "support")):
            raise TypeError(f"noise must be a continuous SciPy distribution; got {noise!r}.")
        quantiles = np.asarray(self.quantile(_LEVELS[:, None]))
        if quantiles.shape != (len(_LEVELS), 1) or not np.all(np.diff(quantiles[:, 0]) > 0):
            raise ValueError("noise must be one continuous distribution, with valid parameters.")
        self.quantiles = quantiles[:, 0]
        self.limits = np.array(noise.support(), dtype=float)
        self.ends = self.limits[np.isfinite(self.limits)]
        self.heavy = heavy_tails(self.quantile) & np.isinf(self.limits)
        # For normal noise this is the standard deviation.
        spread = float(np.ptp(np.interp([0.25, 0.75], _LEVELS, self.quantiles))) / 1.35
        self.modes = self._find_modes(spread)
        self.mode, self.corners = self.modes[0], np.union1d(self.modes, self.ends)
        self.peak = float(self.logpdf(self.mode))
        self.breadth = min(spread, np.exp(-self.peak))
        """The width of the whole, where `width` is that of its finest smooth detail."""
        self.width, self.smooth = self._resolve()
        is_light = not self.heavy.any() or self._falls[:, -1].min() > NEGLIGIBLE
        self.reach = _PROBED[-1] if is_light else np.inf

    def quantile(self, levels: Array) -> Array:
        return (self._noise.ppf if hasattr(self._noise, "ppf") else self._noise.icdf)(levels)

    def sf(self, noise: Array) -> Array:
        return (self._noise.sf if hasattr(self._noise, "sf") else self._noise.ccdf)(noise)

    def logpdf(self, noise: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._noise.logpdf(noise)

    def _shape(self, noise: Array) -> Array:
        return np.exp(self.logpdf(noise) - self.peak)

    def _find_modes(self, spread: float) -> Array:
        """Return the local modes, the highest first."""
        tails = self.quantile(np.append(_RARE, 1 - _RARE))
        probes = np.unique(np.concatenate([self.quantiles, self.ends, tails[np.isfinite(tails)]]))
        logs = np.pad(self.logpdf(probes), 1, constant_values=-np.inf)
        starts = probes[(logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:])]
        steps = np.full(len(starts), spread / 100)
        modes, tops = compass_climb(self.logpdf, starts, steps, tuple(self.limits))
        if tops.max() > np.log(1e4 / spread):
            raise ValueError(
                f"The density of noise is unbounded at {modes[tops.argmax()]:.4g}, so every x "
                "could take infinite likelihood from an atom of its own. Use noise with a "
                "bounded density."
            )
        return modes[np.argsort(-tops)]

    def _resolve(self) -> tuple[float, bool]:
        """Return a width on which the density is a polynomial, and whether there is one."""
        low, high = self.quantiles[[0, -1]]
        for width in self.breadth / 2.0 ** np.arange(6):
            # A corner in a trough can lie between two quantiles.
            even = np.linspace(low, high, int(min(3 * (high - low) / width, _MOST_EVEN)))
            # An end is no corner if the density leaves it flatly enough, as the lognormal does.
            beside = self.ends[:, None] + width * _BESIDE
            centres = np.concatenate([self.quantiles, self.modes, even, *beside])
            density = self._shape(centres[:, None] + width / 4 * _CHEBYSHEV)
            series = np.polynomial.chebyshev.chebfit(_CHEBYSHEV, density.T, len(_CHEBYSHEV) - 1)
            if np.all(np.abs(series[-2:]) < 1e-8 * (series[0] + _FAINT)):
                return width, True
        return self.breadth, False

    @property
    def is_abrupt(self) -> bool:
        """Whether the density has corners, or sets out from an end almost as sharply."""
        return not self.smooth or (len(self.ends) > 0 and 6 * self.width < self.breadth)

    @cached_property
    def has_single_peak(self) -> bool:
        # A small, far bump would show as a rise, or as mass that the integral misses.
        edges = self.mode + self.width * np.sinh(np.linspace(-25, 25, 1601))
        nodes, lengths = between(np.union1d(edges, self.ends))
        density = np.exp(self.logpdf(nodes))
        with np.errstate(all="ignore"):
            mass = density @ lengths + self._noise.cdf(edges[0]) + self.sf(edges[-1])
        falls = np.diff(density) * np.sign(nodes[1:] - self.mode) < 1e-300
        return bool(abs(mass - 1) < 1e-9 and np.sum(~falls) <= 1)

    @cached_property
    def convex(self) -> bool:
        """Whether the density is convex between its ``corners``."""
        if self.smooth:
            return False
        corners, tails = self.corners, self.quantile(np.append(_TAILS, 1 - _TAILS))
        beside = corners[:, None] + self.width * np.append(_TAILS, -_TAILS)
        at = np.unique(np.concatenate([self.quantiles, tails, beside], axis=None))
        # Corners are found to some ten digits.
        apart: Array = np.abs(at - corners[:, None]).min(axis=0)
        at = at[apart > 1e-9 * self.width]
        density, piece = np.exp(self.logpdf(at)), np.searchsorted(corners, at)
        share = (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
        chords = density[:-2] + share * (density[2:] - density[:-2])
        below = density[1:-1] <= chords * (1 + 1e-11) + 1e-14 * density.max()
        return bool(np.all(below | (piece[2:] != piece[:-2])))

    @cached_property
    def kinks(self) -> Array:
        """The ``corners``, and any others that a closer look finds."""
        is_known = self.smooth or self.convex
        pieces = None if is_known else self.pieces(self.quantiles, 0.0)
        return self.corners if pieces is None else np.union1d(self.corners, pieces.peaks)

    def distances(self, drop: Array) -> tuple[Array, Array]:
        """Return how far above the mode, and below, the log-density has fallen by ``drop``."""
        distances = np.append(self.width * _PROBED, np.inf)
        above, below = (distances[falls.searchsorted(drop)] for falls in self._falls)
        return above, below

    @cached_property
    def _falls(self) -> Array:
        """How far the log-density has fallen for good at each probe above the mode, and below."""
        probes = self.mode + self.width * np.outer([1, -1], _PROBED)
        with np.errstate(all="ignore"):
            # The mass beyond a probe tells of any bump that the probes step over.
            tails = np.log([self.sf(probes[0]), self._noise.cdf(probes[1])])
        logs = np.fmax(self.logpdf(probes) - self.peak, tails)
        return -np.fmax.accumulate(logs[:, ::-1], axis=1)[:, ::-1]

    def pieces(self, places: Array, shortfall: float) -> Pieces | None:
        """Return the density between ``places``, for rows up to ``shortfall`` below its peak."""
        span = 4 * np.abs(np.concatenate([places, self.modes, [self.breadth]])).max()
        if not (shortfall < _MOST_SHORTFALL and span < FARTHEST * self.breadth):
            return None

        def within(drop: float) -> Array:
            above, below = self.distances(np.array(drop))
            ends = np.clip([self.mode - below, self.mode + above], *self.limits).clip(-span, span)
            return ends + 1e-3 * self.breadth * np.array([-1, 1])

        ranges = within(NEGLIGIBLE + shortfall), within(_SLIGHT)
        floor = 1e-6 * np.exp(-shortfall)
        return Pieces.fitted(self._shape, self.breadth, self.modes, self.ends, *ranges, floor)
