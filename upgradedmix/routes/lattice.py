"""The points at which D is first evaluated, dense wherever it can have a peak."""

import itertools
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.nearest import nearest_allowed
from upgradedmix.routes.samples import distinct, sort_order

# By dimension: (step in widths, steps out from each seed, most points), finest first. D is a sum
# of likelihoods, so it peaks only where one of them is concave: within a width or so of a seed.
_RESOLUTIONS = {
    1: ((1 / 8, 10, 20_000), (1 / 2, 2, 300_000), (1 / 2, 0, np.inf)),
    2: ((1 / 4, 1, 6_000), (1 / 2, 1, 20_000), (1 / 2, 0, np.inf)),
    3: ((1 / 3, 1, 6_000), (2 / 3, 1, 6_000), (2 / 3, 0, np.inf)),
}
_FILLED = {2: (1 / 2, 2, np.inf), 3: (2 / 3, 1, np.inf)}


class Lattice:
    """Distinct ``points`` in order, with the kernel's width at each."""

    def __init__(self, points: Array, widths: Array, *, is_coarse: bool = False) -> None:
        self.points, self.widths = points, widths
        self.is_coarse = is_coarse
        """Whether a peak can be over half a width from every point, and so show as no summit."""

    @classmethod
    def around(
        cls,
        seeds: Array,
        widths: Array,
        bounds: Bounds,
        *,
        filled: bool = False,
        anchor: int | None = None,
    ) -> Lattice:
        """Cover each seed at a step that follows its width, in powers of two so that they nest.

        It is laid from the seed with the index ``anchor``, or else the middle one.
        A ``filled`` lattice of vectors goes a width out from each, however many points that takes.
        """
        shape = seeds.shape[1:]
        seeds = np.clip(seeds, *bounds).reshape(len(seeds), -1)
        widths = widths.reshape(seeds.shape)
        narrowest, dim = widths.min(axis=0), seeds.shape[1]
        widths = narrowest * np.exp2(np.floor(np.log2(widths / narrowest) + 1e-9))
        origin = seeds[len(seeds) // 2 if anchor is None else anchor]
        for step, radius, most in [_FILLED[dim]] if filled else _RESOLUTIONS[dim]:
            cells, sizes = _first_of_each(
                np.rint((seeds - origin) / (step * widths)) * widths, widths
            )
            offsets = np.array(list(itertools.product(range(-radius, radius + 1), repeat=dim)))
            if len(cells) * len(offsets) > 30 * most:
                continue
            nodes = np.rint((cells[:, None] + offsets * sizes[:, None]) / narrowest).reshape(
                -1, dim
            )
            points = np.clip(origin + step * narrowest * nodes, *bounds)
            points, sizes = _first_of_each(points, np.repeat(sizes, len(offsets), axis=0))
            if len(points) <= most:
                break
        return cls(
            points.reshape(-1, *shape), sizes.reshape(-1, *shape), is_coarse=step**2 * dim > 1
        )

    def restricted_to(self, grid: Array) -> Lattice:
        grid = distinct(grid)
        return Lattice(grid, self.width_at(grid))

    def width_at(self, points: Array) -> Array:
        if self._is_uniform:
            return np.broadcast_to(self.widths[0], points.shape)
        if points.ndim == 1:
            return np.interp(points, self.points, self.widths)
        return self.widths[self._tree.query(points / self._unit)[1]]

    def groups(self, points: Array, distance: float) -> Array:
        """Label ``points`` so that those within ``distance`` widths of each other share a label."""
        return groups_within(points, self.width_at(points), distance)

    def summits(self, heights: Array) -> Array:
        """Return the indices of the points that no neighbour exceeds."""
        if self.points.ndim > 1:
            return np.flatnonzero(heights >= heights[self._neighbours].max(axis=1))
        # Across a gap in the lattice the next point is no neighbour.
        padded = np.concatenate([[-np.inf], heights, [-np.inf]])
        rising = (heights > padded[:-2]) | self._gaps[:-1]
        return np.flatnonzero(rising & ((heights >= padded[2:]) | self._gaps[1:]))

    def vertices(self, heights: Array, summits: Array) -> Array:
        """Return the top of the parabola through each scalar summit and its two neighbours."""
        sides = np.stack([np.maximum(summits - 1, 0), np.minimum(summits + 1, len(heights) - 1)])
        run, drop = self.points[sides] - self.points[summits], heights[summits] - heights[sides]
        with np.errstate(all="ignore"):
            cross = run * drop[::-1]
            shift = (run[0] * cross[0] - run[1] * cross[1]) / (2 * (cross[0] - cross[1]))
        return self.points[summits] + np.clip(np.nan_to_num(shift), run[0] / 2, run[1] / 2)

    @cached_property
    def _is_uniform(self) -> bool:
        return bool(np.all(self.widths == self.widths[0]))

    @cached_property
    def _gaps(self) -> Array:
        wide = np.diff(self.points) > 0.6 * np.minimum(self.widths[1:], self.widths[:-1])
        return np.concatenate([[True], wide, [True]])

    @cached_property
    def _unit(self) -> Array:
        return np.median(self.widths, axis=0)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points / self._unit)

    @cached_property
    def _neighbours(self) -> Array:
        count = min(2 * self.points.shape[1] + 1, len(self.points))
        nearest = self._tree.query(self.points / self._unit, list(range(1, count + 1)))[1]
        apart = np.abs(self.points[nearest] - self.points[:, None]) / self.widths[:, None]
        return np.where(apart.max(axis=2) < 0.75, nearest, nearest[:, :1])


class NormalLattice(Lattice):
    """Measures distance in the metric of a ``precision``, so that correlation costs nothing."""

    def __init__(self, points: Array, precision: Array, *, is_coarse: bool = False) -> None:
        widths = np.broadcast_to(precision.diagonal() ** -0.5, points.shape)
        super().__init__(points, widths, is_coarse=is_coarse)
        self._root = np.linalg.cholesky(precision)
        self._standard = Lattice(points @ self._root, np.broadcast_to(1.0, points.shape))

    @classmethod
    def covering(
        cls, seeds: Array, precision: Array, bounds: Bounds, *, filled: bool = False
    ) -> NormalLattice:
        """Do the job of `Lattice.around`."""
        root = np.linalg.cholesky(precision)
        laid = Lattice.around(seeds @ root, np.ones_like(seeds), (-np.inf, np.inf), filled=filled)
        points = nearest_allowed(laid.points @ np.linalg.inv(root), bounds, precision)
        return cls(distinct(points), precision, is_coarse=laid.is_coarse)

    def groups(self, points: Array, distance: float) -> Array:
        return self._standard.groups(points @ self._root, distance)

    def summits(self, heights: Array) -> Array:
        return self._standard.summits(heights)


def groups_within(points: Array, widths: Array, distance: float) -> Array:
    """Label the points so that those within ``distance`` widths of each other share a label."""
    if len(points) < 2:
        return np.zeros(len(points), dtype=int)
    if points.ndim == 1:
        order = np.argsort(points)
        labels = np.zeros(len(points), dtype=int)
        labels[order[1:]] = np.cumsum(np.diff(points[order]) > distance * widths[order[1:]])
        return labels
    pairs = KDTree(points / widths.max(axis=0)).query_pairs(distance, output_type="ndarray")
    first, second = pairs.T
    close = np.linalg.norm((points[first] - points[second]) / widths[first], axis=1) <= distance
    if not close.any():
        return np.arange(len(points))
    links = coo_array(
        (np.ones(close.sum()), (first[close], second[close])), shape=(len(points),) * 2
    )
    return connected_components(links, directed=False)[1]


def _first_of_each(points: Array, widths: Array) -> tuple[Array, Array]:
    """Return the distinct (k, d) ``points`` in order, each with the least of its widths."""
    order = sort_order(points[:, 0] if points.shape[1] == 1 else points)
    points = points[order]
    starts = np.flatnonzero(np.concatenate([[True], (points[1:] != points[:-1]).any(axis=1)]))
    return points[starts], np.minimum.reduceat(widths[order], starts)
