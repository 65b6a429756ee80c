"""The search of the allowed support for the peaks of D."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Operator
from upgradedmix.operators.runs import heaviest
from upgradedmix.routes.base import ImpossibleRows, Peaks, Tilt
from upgradedmix.routes.climb import compass_climb, newton_climb
from upgradedmix.routes.columns import Columns, Use, likeliest
from upgradedmix.routes.corners import Corners
from upgradedmix.routes.derivatives import expansion
from upgradedmix.routes.ends import refuse_isolated
from upgradedmix.routes.lattice import Lattice, NormalLattice
from upgradedmix.routes.local import Local, differenced
from upgradedmix.routes.motion import COLLISION
from upgradedmix.routes.nearest import nearest_allowed
from upgradedmix.routes.quickest import columns_of
from upgradedmix.routes.rough import STAGE_TOL
from upgradedmix.routes.samples import Direct, Rows, distinct, thin
from upgradedmix.routes.survey import survey
from upgradedmix.routes.twins import towards_twins

# Corners that leave such a gap give the next round enough to do without a climb.
_CLEAR_GAP = 1e-7
# Once a stage could end, more peaks are sought wherever D is above this share of N.
_HIGH = 0.96
# The least share of a normal peak's height at 1.2 widths from it, and on a filled lattice.
_RAISED, _BESIDE_A_PEAK = 0.48, 0.84
_ESCAPING = 1e-6
_FEW_ENTRIES, _STEPS = 1e5, 40


@record
class Search:
    """Where the likelihood of ``rows`` can peak, within ``bounds`` or on a fixed grid."""

    rows: Rows
    bounds: Bounds
    on_grid: bool
    lattice: Lattice
    homes: Array
    """An allowed point at which each row is at, or near, its likeliest."""
    edges: Array
    """Points at which a likelihood was found to end."""
    far: Array
    """Points that stand for an infinite z."""
    use: Use

    @classmethod
    def of(cls, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Search:
        kernel, probes = rows.kernel, None
        if kernel.located:
            homes = _homes(rows, bounds)
            edges = far = homes[:0]
            if kernel.normal_precision is None:
                seeds, widths = kernel.search_seeds(rows.x, bounds)
                lattice = Lattice.around(seeds, widths, bounds)
            else:
                lattice = NormalLattice.covering(homes, kernel.normal_precision, bounds)
        else:
            hull = bounds
            if grid is not None:
                # The likelihood need have no peak where no atom may stand.
                allowed = np.concatenate([grid, direct.points])
                hull = allowed.min(axis=0), allowed.max(axis=0)
            found = survey(rows, direct.points, hull)
            homes, edges, far = found.homes, found.edges, found.far
            if grid is None:
                refuse_isolated(rows, homes)
            # Far from where it is laid a lattice loses digits, which the narrowest peak needs most.
            sharpest = int(found.widths.reshape(len(found.seeds), -1)[:, 0].argmin())
            lattice = Lattice.around(found.seeds, found.widths, bounds, anchor=sharpest)
            if kernel.dim == 1:
                probes = distinct(np.concatenate([lattice.points[::4], direct.points]))
        if grid is not None:
            lattice = lattice.restricted_to(grid)
            allowed = np.concatenate([lattice.points, direct.points])
            homes = allowed[likeliest(kernel, rows.x, allowed)[1]]
        use = Use(rows.counts.sum() + direct.counts.sum(), direct.points, probes=probes)
        return cls(rows, bounds, grid is not None, lattice, homes, edges, far, use)

    def for_rows(self, rows: Rows, *, rough: bool = False) -> Search:
        """Return this search for another rule of the same smooth rows."""
        homes = _homes(rows, self.bounds)
        if self.on_grid:
            homes = self.homes[likeliest(rows.kernel, rows.x, self.homes)[1]]
        use = replace(self.use, rough=rough, falloff=self.columns.falloff)
        return replace(self, rows=rows, homes=homes, use=use)

    def thinned(self, size: int) -> Search:
        """Return this search for up to ``size`` rows that stand for all."""
        chosen, counts = thin(self.rows.counts, size)
        rows = replace(self.rows.take(chosen), counts=counts)
        return replace(self, rows=rows, homes=self.homes[chosen], use=Use(self.use.total))

    @cached_property
    def columns(self) -> Columns:
        """The likelihood, each row scaled by its peak so that no outlier underflows."""
        kernel, x = self.rows.kernel, self.rows.x
        log_scale = kernel.logpdf(x, self.homes)
        if np.any(log_scale == np.inf):
            raise ValueError(
                f"The likelihood is unbounded: the kernel's density is infinite at x = "
                f"{x[log_scale == np.inf][:5].tolist()}. Record x to a finite precision with "
                "kernels.Rounded, or keep z away from there with support=."
            )
        if not np.all(log_scale > -np.inf):
            raise ImpossibleRows(x[~(log_scale > -np.inf)])
        return columns_of(kernel, x, log_scale, self.homes, self.use)

    @cached_property
    def _on_lattice(self) -> Operator:
        # Off a grid these heights only choose where to climb from.
        return self.columns.operator(self.lattice.points, rough=not self.on_grid)

    def peaks(
        self,
        dual: Array,
        total: float,
        atoms: Array,
        tilt: Tilt | None = None,
        *,
        hasty: bool = True,
    ) -> Peaks:
        """Return the peaks of ``D = Kᵀ dual``, less any tilt, that come anywhere near ``total``."""
        if hasty and self.rows.kernel.convex and tilt is None and not self.on_grid:
            return self.corners.peaks(dual, total)
        points, heights = self.lattice.points, self._on_lattice.rdot(dual)
        if tilt is not None:
            heights = tilt.net(points, heights)
        summits = self.lattice.summits(heights)
        # D is at least this share of a peak at the nearest lattice point.
        share = 0.7 if points.ndim > 1 or not self.rows.kernel.smooth else 0.8
        summits = summits[heights[summits] > share * total]
        if self.on_grid:
            return Peaks(points[summits], heights[summits])
        if tilt is not None:
            return self._tilted_peaks(dual, total, heights, summits, tilt)
        if self.rows.kernel.smooth:
            found = self.climb(dual, total, self._approached(dual, total, points[summits], atoms))
            if hasty and found.heights.max(initial=0) > (1 + STAGE_TOL) * total:
                return replace(self._highest_apart(found), complete=False)
            return self._highest_apart(self._with_hidden(dual, total, heights, found))
        starts = np.concatenate([points[summits], atoms])
        if hasty and self.corners.beat_climbing(len(starts)):
            corners = self.corners.peaks(dual, total)
            if corners.heights.max(initial=0) > (1 + _CLEAR_GAP) * total:
                return replace(corners, complete=False)
        return self.climb(dual, total, starts)

    def _with_hidden(self, dual: Array, total: float, heights: Array, found: Peaks) -> Peaks:
        """Add the smooth peaks that show as no summit of the lattice's ``heights``."""
        precision = self.rows.kernel.normal_precision
        if precision is not None and not self.use.rough:
            starts = self._between_rows(dual, total, heights, precision)
        else:
            starts = self.lattice.points[self.lattice.is_coarse & (heights > _HIGH * total)]
        found += self.climb(dual, total, self._approached(dual, total, starts, starts[:0]))
        # Most peaks were reached twice, from the lattice and from an atom.
        found = self._highest_apart(found)
        if not len(tops := found.points[found.heights > _HIGH * total]):
            return found
        widths = self.lattice.width_at(tops)
        starts = towards_twins(self.columns, dual, total, tops, widths, self.bounds)
        return found + self.climb(dual, total, starts)

    def _between_rows(self, dual: Array, total: float, heights: Array, precision: Array) -> Array:
        """Return starts on a lattice without holes, for normal noise with this ``precision``.

        The first lattice keeps close to the rows, but D can peak over a width from all of them.
        """
        seeds = self.lattice.points[heights > _RAISED * total]
        if not len(seeds):
            return seeds
        points = NormalLattice.covering(seeds, precision, self.bounds, filled=True).points
        shares = self.columns.operator(points, rough=True).rdot(dual) / total
        if not (near := shares > _BESIDE_A_PEAK).any():
            return seeds[:0]
        chosen = shares[near] > _HIGH
        chosen[NormalLattice(points[near], precision).summits(shares[near])] = True
        return points[near][chosen]

    def _highest_apart(self, peaks: Peaks) -> Peaks:
        """Return the highest of each group of ``peaks`` that have run together."""
        kept = heaviest(self.lattice.groups(peaks.points, COLLISION), peaks.heights)
        return Peaks(peaks.points[kept], peaks.heights[kept])

    def _approached(self, dual: Array, total: float, starts: Array, atoms: Array) -> Array:
        """Return ``atoms``, and the ``starts`` after a climb on a rough D if there is one."""
        is_costly = len(starts) * len(dual) > _FEW_ENTRIES
        surface = is_costly and self.columns.surface(dual)
        if not surface:
            return np.concatenate([starts, atoms])
        tops, _ = newton_climb(
            surface, starts, self.lattice.width_at(starts), self.bounds, total, _STEPS
        )
        # An atom is a better start than the rough top beside it.
        ranks = np.repeat([1.0, 0.0], [len(atoms), len(tops)])
        return self._highest_apart(Peaks(np.concatenate([atoms, tops]), ranks)).points

    def _tilted_peaks(
        self, dual: Array, total: float, heights: Array, summits: Array, tilt: Tilt
    ) -> Peaks:
        points = self.lattice.points
        # A likelihood ratio needs the peaks only roughly.
        if points.ndim == 1:
            found = self.lattice.vertices(heights, summits)
        else:
            found = self.climb(dual, total, points[summits], tilt).points
        found = np.concatenate([points[summits], found, tilt.edges])
        heights = tilt.net(found, self.columns.weighted_sums(found, dual))
        coarse, fine = np.split(heights[: 2 * len(summits)], 2)
        heights[: 2 * len(summits)][np.concatenate([coarse <= fine, fine < coarse])] = -np.inf
        return Peaks(found, heights)

    def climb(self, dual: Array, total: float, starts: Array, tilt: Tilt | None = None) -> Peaks:
        """Return the peak above each of ``starts``."""
        if not len(starts):
            return Peaks(starts, np.empty(0))

        def surface(points: Array) -> Array:
            heights = self.columns.weighted_sums(points, dual)
            return heights if tilt is None else heights - tilt.cost(points)

        widths = self.lattice.width_at(starts)
        bounds = self.bounds if tilt is None else tilt.bounds
        if not self.rows.kernel.smooth:
            return Peaks(*compass_climb(surface, starts, widths / 16, bounds))

        def expand(points: Array, widths: Array) -> Local:
            local = expansion(self.columns, points, widths, bounds).local(dual)
            return local if tilt is None else local - differenced(tilt.cost, points, widths, bounds)

        steps = _STEPS if tilt is None else 4
        return Peaks(*newton_climb(expand, starts, widths, bounds, total, steps))

    def refuse_escape(self, dual: Array, total: float) -> None:
        """Raise if the optimum with this ``dual`` has mass that could stand at any far z."""
        escapes = self.columns.weighted_sums(self.far, dual) > (1 - _ESCAPING) * total
        if escapes.any():
            raise ValueError(
                f"The likelihood keeps rising, or stays level, as some of the mass runs off to z = "
                f"{listing(self.far[escapes][:1])} and beyond. Bound z with support=."
            )

    @cached_property
    def corners(self) -> Corners:
        kinks = self.rows.kernel.kinks(self.rows.x)
        stated = [kinks] * (kinks.shape[1:] == self.homes.shape[1:])
        kinks = distinct(np.clip(np.concatenate([self.homes, self.edges, *stated]), *self.bounds))
        return Corners(kinks, self.columns, self.lattice, self._on_lattice)


def _homes(rows: Rows, bounds: Bounds) -> Array:
    return nearest_allowed(rows.kernel.locate(rows.x), bounds, rows.kernel.normal_precision)
