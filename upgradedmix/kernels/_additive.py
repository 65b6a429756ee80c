"""``x = z + noise``, for noise from any continuous SciPy distribution."""

from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._location import LocationKernel
from upgradedmix.kernels._quadrature import XRule, between, edges_around, log_between
from upgradedmix.routes.climb import compass_climb

_LEVELS = np.linspace(0.001, 0.999, 400)
_CHEBYSHEV = np.cos(np.pi * (np.arange(12) + 0.5) / 12)


class Additive(LocationKernel):
    """``x = z + noise``.

    ``noise`` is a continuous SciPy distribution with a bounded density: a frozen one such as
    ``stats.gumbel_r(scale=0.3)``, or a newer one such as ``stats.Normal`` or ``stats.Mixture``.
    """

    width: float

    def __init__(self, noise: Any) -> None:
        self.noise = noise
        if not all(hasattr(noise, name) for name in ("logpdf", "cdf", "support")):
            raise TypeError(f"noise must be a continuous SciPy distribution; got {noise!r}.")
        quantiles = np.asarray(self._quantile(_LEVELS[:, None]))
        if quantiles.shape != (len(_LEVELS), 1) or not np.all(np.diff(quantiles[:, 0]) > 0):
            raise ValueError("noise must be one continuous distribution, with valid parameters.")
        self._quantiles = quantiles = quantiles[:, 0]
        self._ends = np.array([end for end in noise.support() if np.isfinite(end)], dtype=float)
        spread = float(quantiles[300] - quantiles[100]) / 1.35
        self._modes = self._find_modes(spread)
        self.width, self.smooth = self._resolve(spread)
        # In 1e-6 of the draws a t with 8 df strays 11 spreads, and logistic noise 8.5.
        extremes = self._quantile(np.array([1e-6, 1 - 1e-6]))
        self.heavy_tailed = bool(np.abs(extremes - quantiles[200]).max() > 14 * spread)

    def _quantile(self, levels: Array) -> Array:
        return (self.noise.ppf if hasattr(self.noise, "ppf") else self.noise.icdf)(levels)

    def _find_modes(self, spread: float) -> Array:
        """Return the local modes, the highest first."""
        probes = np.union1d(self._quantiles, self._ends)
        logs = np.pad(self.logpdf(probes, np.zeros(1)), 1, constant_values=-np.inf)
        starts = probes[(logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:])]
        modes, tops = compass_climb(
            lambda noise, _: self.logpdf(noise, np.zeros(1)),
            starts,
            np.full(len(starts), spread / 100),
            self.noise.support(),
        )
        if tops.max() > np.log(1e4 / spread):
            raise ValueError(
                f"The density of noise is unbounded at {modes[tops.argmax()]:.4g}, so every x "
                "could take infinite likelihood from an atom of its own. Use noise with a "
                "bounded density."
            )
        return modes[np.argsort(-tops)]

    def _resolve(self, spread: float) -> tuple[float, bool]:
        """Return a width on which the density is a polynomial, and whether there is one."""
        if len(self._ends):
            return spread, False
        centres = np.concatenate([self._quantiles, self._modes])[:, None]
        for width in spread / 2.0 ** np.arange(6):
            density = self.noise.pdf(centres + width / 4 * _CHEBYSHEV)
            series = np.polynomial.chebyshev.chebfit(_CHEBYSHEV, density.T, 11)
            if np.all(np.abs(series[-2:]) < 1e-8 * series[0]):
                return width, True
        return spread, False

    def logpdf(self, x: Array, z: Array) -> Array:
        noise = np.asarray(x - z)
        for end in self._ends:
            # An atom placed so that x lies at the edge of the noise must not round past it.
            noise = np.where(
                np.abs(noise - end) <= 4 * np.spacing(np.abs(x) + abs(end)), end, noise
            )
        with np.errstate(all="ignore"):
            return self.noise.logpdf(noise)

    def cdf(self, x: Array, z: Array) -> Array:
        return self.noise.cdf(x - z)

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        above = self.noise.sf if hasattr(self.noise, "sf") else self.noise.ccdf
        tails = tuple(tail(end - z) for tail in (self.noise.cdf, above) for end in (low, high))
        return log_between(lambda x: self.logpdf(x, z), low, high, tails)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        if hasattr(self.noise, "rvs"):
            return z + self.noise.rvs(size=len(z), random_state=rng)
        return z + self.noise.sample(len(z), rng=rng)

    def locate(self, x: Array) -> Array:
        return x - self._modes[0]

    def spread(self, x: Array) -> float:
        return self.width

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        # The density may be concave anywhere in its bulk, not only at the mode.
        bulk = np.unique(np.rint(self._quantiles[8:-8] / self.width)) * self.width
        cells = np.unique(np.rint(x / self.width * 2)) * self.width / 2
        seeds = np.unique(cells[:, None] - np.concatenate([self._modes, self._ends, bulk]))
        return seeds, np.full(len(seeds), self.width)

    def kinks(self, x: Array) -> Array:
        return (x[:, None] - np.concatenate([self._modes, self._ends])).ravel()

    def x_rule(self, points: Array) -> XRule:
        body = self._quantiles[0], self._quantiles[-1]
        tail = np.abs(self._quantile(np.array([1e-10, 1 - 1e-10]))).max()
        edges = edges_around(points, self.width / 2, body, tail)
        if not self.smooth:
            corners = points[:: len(points) // 2000 + 1, None] + np.append(self._modes, self._ends)
            edges = np.union1d(edges, corners)
        return between(edges)
