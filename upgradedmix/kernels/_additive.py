"""``x = z + noise``, for noise from any continuous SciPy distribution."""

from functools import partial
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._location import LocationKernel, support_without_outliers
from upgradedmix.kernels._noise_law import NoiseLaw
from upgradedmix.kernels._quadrature import (
    XRule,
    between,
    edges_around,
    log_smaller_tails,
    log_tail_difference,
)
from upgradedmix.operators.base import Operator
from upgradedmix.operators.interpolated import InterpolatedOperator, Piece
from upgradedmix.operators.merging import sorting
from upgradedmix.operators.pieces import Pieces
from upgradedmix.routes.base import Route
from upgradedmix.routes.lattice import Lattice
from upgradedmix.routes.samples import Direct, Rows, spaced

_MAX_CORNERS, _BODY = 2000, 50
# A fall in the log-density that no chance explains.
_IMPOSSIBLE = 100.0
# Under these, plain entries are quicker than the sums of noise with corners.
_MANY_ROWS, _MANY_ENTRIES = 1500, 1e6
# Those sums cost the square of the corners, and more the further a row is below its peak.
_MOST_CORNERS, _FAR = 8, 60.0


class Additive(LocationKernel):
    """``x = z + noise``.

    On a side where the noise has a heavy tail, the default support is bounded as for `StudentT`,
    unless some x lies farther out than the noise can reach.

    Parameters
    ----------
    noise
        A continuous SciPy distribution with a bounded density: a frozen one such as
        ``stats.gumbel_r(scale=0.3)``, or a newer one such as ``stats.Normal`` or ``stats.Mixture``.
    """

    width: float
    slope = 1.0

    def __init__(self, noise: Any) -> None:
        self.noise = noise
        self._law = law = NoiseLaw(noise)
        self.width, self.smooth, self.reach = law.width, law.smooth, law.reach

    @property
    def has_one_peak(self) -> bool:
        return len(self._law.modes) == 1 and super().has_one_peak

    @property
    def shifts(self) -> bool:  # type: ignore[override]
        return self._law.has_single_peak

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return self._law.convex

    def logpdf(self, x: Array, z: Array) -> Array:
        return self._law.logpdf(x - z)

    def cdf(self, x: Array, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.noise.cdf(x - z)

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        median = np.median(self._law.quantiles)
        with np.errstate(all="ignore"):
            tails = log_smaller_tails(self.noise.cdf, self._law.sf, median, low - z, high - z)
        logs = log_tail_difference(lambda x: self.logpdf(x, z), low, high, *tails)
        touches = (high - z > self._law.limits[0]) & (low - z < self._law.limits[1])
        return np.where(touches, logs, -np.inf)

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        if hasattr(self.noise, "rvs"):
            return z + self.noise.rvs(size=len(z), random_state=rng)
        return z + self.noise.sample(len(z), rng=rng)

    def x_rule(self, points: Array) -> XRule:
        # A heavy tail is smooth enough for widening panels long before its mass runs out.
        near = np.sort(self._law.modes)[[0, -1]] + self.width * np.array([-_BODY, _BODY])
        ends = self._law.quantiles[[0, -1]]
        body = tuple(np.where(self._law.heavy, ends.clip(*near), ends))
        tail = np.abs(self._law.quantile(np.array([1e-10, 1 - 1e-10]))).max()
        edges = edges_around(points, self.width / 2, body, tail)
        if not self.smooth:
            corners = points[spaced(len(points), _MAX_CORNERS), None] + self._law.corners
            edges = np.union1d(edges, corners)
        return between(edges)

    def _less(self, x: Array, noise: Array) -> Array:
        """Return ``x - noise``, rounded so that x stays possible when ``noise`` is at an end."""
        z = x - noise
        if not len(self._law.ends):
            return z
        outside = 1.0 * (x - z >= self._law.limits[1]) - (x - z <= self._law.limits[0])
        return z + outside * 2 * np.spacing(np.abs(x) + np.abs(self._law.ends).max())

    def locate(self, x: Array) -> Array:
        return self._less(x, self._law.mode)

    def place(self, z: Array) -> Array:
        return z + self._law.mode

    def kinks(self, x: Array) -> Array:
        return self._less(x[:, None], self._law.kinks).ravel()

    def spread(self, x: Array) -> float:
        return self.width

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        return self._law.distances(drop)

    def search_seeds(self, x: Array, bounds: Bounds) -> tuple[Array, Array]:
        return self._seeds(x, self.width)

    def _seeds(self, x: Array, width: float) -> tuple[Array, Array]:
        # The density may be concave anywhere in its bulk, not only at the mode.
        bulk = np.unique(np.rint(self._law.quantiles[8:-8] / width)) * width
        cells = np.unique(np.rint(x / width * 2)) * width / 2
        seeds = np.unique(cells[:, None] - np.concatenate([self._law.corners, bulk]))
        return seeds, np.full(len(seeds), width)

    def _candidates(self, pieces: Pieces, x: Array, bounds: Bounds) -> Array:
        """Return the sharp peaks that D may have, and a lattice around any smooth ones."""
        points = self._less(x, pieces.peaks[:, None]).ravel()
        if self.convex:
            return points
        lattice = Lattice.around(*self._seeds(x, pieces.width), bounds)
        if len(pieces.cusps):
            # Each gap is then concave up to both its ends, and needs a point inside.
            at, (low, high) = pieces.cusps[:, None], self._law.limits
            beyond = (1.0 * (at == low) - (at == high)) * 4 * np.spacing(np.abs(x) + np.abs(at))
            cusps = np.sort(np.append(points, x - at + beyond))
            points = np.append(cusps, (cusps[1:] + cusps[:-1]) / 2)
        return np.concatenate([points, lattice.points])

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        from upgradedmix.routes.cornered import CorneredRoute

        law = self._law
        # A climb can miss a peak between corners, so then even a few rows take that route.
        fewest = _MANY_ROWS if self.smooth or self.convex else 1
        if law.is_abrupt and grid is None and len(rows := rows.tallied()) >= fewest:
            ends = rows.x[[0, -1]]
            shortfall = law.peak - self.logpdf(ends, np.clip(self.locate(ends), *bounds)).min()
            # A row's density can be as little as 1 / N of its best.
            shortfall += np.log(max(rows.counts.sum() / 1e6, 1))
            pieces = law.pieces(np.append(ends, direct.points), shortfall)
            if pieces and len(pieces.corners) <= _MOST_CORNERS:
                candidates = partial(self._candidates, pieces)
                return CorneredRoute(pieces, candidates, rows, direct, bounds)
        return super().route(rows, direct, bounds, grid)

    def operator(self, x: Array, points: Array) -> Operator:
        from upgradedmix.operators.cornered import CorneredOperator
        from upgradedmix.routes.columns import nearest

        law = self._law
        if not (law.is_abrupt and len(x) * len(points) > _MANY_ENTRIES):
            return super().operator(x, points)
        shortfall = law.peak - self.logpdf(x, points[nearest(self, x, points)])
        is_near = shortfall < _FAR
        near, far = np.flatnonzero(is_near), np.flatnonzero(~is_near)
        near = near[sorting(x[near])]
        pieces = law.pieces(np.append(x[near], points), shortfall[near].max(initial=0))
        if not (len(near) and pieces):
            return super().operator(x, points)
        every, log_scale = np.ones(len(points), dtype=bool), np.full(len(x), law.peak)
        parts = [Piece.at(near, CorneredOperator(pieces, x[near], points), every)]
        if len(far):
            parts.append(Piece.at(far, plain := super().operator(x[far], points), every))
            log_scale[far] = plain.log_scale
        return InterpolatedOperator(parts, log_scale)

    def origin(self, x: Array, z: Array) -> Any:
        # Adding an origin back could round an atom past the end of the noise.
        return 0.0 if len(self._law.ends) else super().origin(x, z)

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if not (self._law.heavy.any() and len(rows)):
            return stated
        low, high = support_without_outliers(
            rows,
            direct,
            stated,
            lambda at: self._law.quantile(at) - self._law.mode,
            self._law.heavy,
        )
        # A tail that dies away, as a normal mixture's does, cannot explain every outlier.
        least, most = self.locate(np.array([rows.x.min(), rows.x.max()]))
        below, above = self.neighbourhood(rows.x[:1], np.array(_IMPOSSIBLE))
        return (
            stated[0] if least + above < low else low,
            stated[1] if most - below > high else high,
        )
