"""What censoring hides: where mass lies within a stretch that no row divides."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear, undefined, where_defined
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inference.variables import scalar_function
from upgradedmix.routes.base import Functions

_PLACES, _HEAVIEST = 20_000, 50
_FAR = 75
_FEW_PEERS, _MANY_ROWS = 2, 20
# Distances beyond an open end, in sizes of the data.
_LADDER = np.concatenate([np.geomspace(1e-6, 1e3, 1000), np.geomspace(1e3, 1e290, 100)])


@record
class Stretches:
    """The rows cannot tell some ``atoms`` of ``fitted`` from anywhere in ``left`` to ``right``.

    These are the free atoms, and the direct ones that stand for the most rows.
    """

    fitted: Distribution
    atoms: Array
    left: Array
    right: Array
    open_ends: tuple[float, float]
    """The ends beyond which some more mass may lie, however far."""
    problem: Problem

    @classmethod
    def of(cls, problem: Problem, fitted: Distribution) -> Stretches | None:
        if not (problem.kernel.has_stretches and len(problem.rows)):
            return None
        counts = fitted.counts
        units = np.where(counts > 0, fitted.weights / np.maximum(counts, 1), 0)
        heaviest = np.argpartition(units, -min(_HEAVIEST, len(units)))[-_HEAVIEST:]
        atoms = np.union1d(np.flatnonzero(counts == 0), np.append(heaviest, [0, len(counts) - 1]))
        ends: Array = np.array(problem.kernel.stretches(problem.rows.x, fitted.support[atoms]))
        free: Array = counts[atoms] == 0
        # A support closes an open end only for mass that must lie somewhere beyond it.
        left, right = np.where(free | np.isfinite(ends), np.clip(ends, *problem.bounds), ends)
        open_ends = (
            right[free & (left == -np.inf)].max(initial=-np.inf),
            left[free & (right == np.inf)].min(initial=np.inf),
        )
        closed = np.isfinite(left) & np.isfinite(right) & (left < right)
        left, right = left[closed], right[closed]
        if (grid := problem.grid) is not None:
            allowed = np.union1d(grid, fitted.support[atoms])
            left = allowed[allowed.searchsorted(left)]
            right = allowed[allowed.searchsorted(right, "right") - 1]
        return cls(fitted, atoms[closed], left, right, open_ends, problem)

    def _moved(self, support: Array) -> Distribution:
        return Distribution(support, self.fitted.weights, self.fitted.counts, self.fitted.names)

    @cached_property
    def near(self) -> Distribution:
        """The fit, with any mass beyond an open end at that end."""
        return self._moved(self.fitted.support.clip(*self.open_ends))

    @cached_property
    def _size(self) -> float:
        return float(np.ptp(self.near.support) + np.abs(self.near.support).max()) or 1.0

    @cached_property
    def _far(self) -> Distribution:
        support = self.near.support.copy()
        support[[0, -1]] += np.isfinite(self.open_ends) * np.array([-_FAR, _FAR]) * self._size
        return self._moved(support)

    @cached_property
    def _at_ends(self) -> list[Distribution]:
        supports = np.tile(self.near.support, (2, 1))
        free = self.fitted.counts[self.atoms] == 0
        supports[:, self.atoms[free]] = self.left[free], self.right[free]
        return [self._moved(support) for support in supports]

    @cached_property
    def _excluded(self) -> Array:
        """The numbers just outside each stretch, where a function may run off, as log does at 0."""
        return np.nextafter([self.left, self.right], [[-np.inf], [np.inf]])

    def reach(self, hull: Array, functions: Functions) -> Array:
        """Widen ``hull`` by the stretches, but not from a direct value to a function's pole."""
        if not len(self.atoms):
            return hull
        is_free = self.fitted.counts[self.atoms[[0, -1]]] == 0
        is_finite = np.isfinite(functions(self._excluded[[0, 1], [0, -1]])).all(axis=0)
        ends = np.array([min(self.left[0], hull[0]), max(self.right[-1], hull[1])])
        is_usable = np.isfinite(functions(ends)).all(axis=0)
        return np.where((is_free | is_finite) & is_usable, ends, hull)

    def cdf_range(self) -> tuple[Array, Array]:
        """Return steps, and the least and greatest distribution function of equally likely fits."""
        leftmost, rightmost = self._at_ends
        points = np.union1d(leftmost.support, rightmost.support[self.atoms])
        hidden = self.fitted.weights[-1] * (points >= self.open_ends[1])
        return points, np.array([rightmost.cdf(points) - hidden, leftmost.cdf(points)])

    def varies_beyond(self, function: Function) -> Array:
        """Mark each open end beyond which ``function`` is not constant."""
        varies = np.zeros(2, dtype=bool)
        for side in np.flatnonzero(np.isfinite(self.open_ends)):
            end, sign = self.open_ends[side], 2 * side - 1
            whole = sign * (np.ceil(sign * end) + np.arange(100))
            with np.errstate(all="ignore"):
                places = np.r_[end, whole, end + sign * self._size * _LADDER]
                values = function(places[np.isfinite(places)].clip(*self.problem.bounds))
            varies[side] = np.any(~np.isclose(values, values[0], 1e-9, 0) & ~np.isnan(values))
        return varies

    def linearise(self, functional: Functional) -> Linear:
        """Return the functional with its `Linear.twins`, or undefined if it has no bound."""
        linear = functional.linearise(self.near)
        ends = " or ".join(f"{end:.6g}" for end in self.open_ends if np.isfinite(end))
        if ends and (
            not np.isclose(functional.linearise(self._far).value, linear.value, 1e-9, 0)
            or (not functional.is_step and self.varies_beyond(linear.influence).any())
        ):
            return undefined(
                f"it depends on where the mass beyond {ends} lies, which censoring hides"
            )
        if ends and isinstance(functional, Quantile):
            variable = scalar_function(functional.of, self.fitted.names)
            near, far = (variable(each.support[[0, -1]]) for each in (self.near, self._far))
            open_ends = near[far < near].max(initial=-np.inf), near[far > near].min(initial=np.inf)
            linear = replace(linear, open_ends=open_ends)
        if not (linear.reason or functional.is_step) and (signs := self._runaways(linear)):
            low, high = (linear.value if sign in signs else sign * np.inf for sign in (-1, 1))
            return replace(linear, open_ends=(low, high), unseen=np.inf)
        if linear.reason or not len(self.atoms):
            return linear
        counts, weights = self.fitted.counts[self.atoms], self.fitted.weights[self.atoms]
        free, (reached, spreads) = counts == 0, self._reached(linear.influence)
        units = np.abs(reached[:, ~free]) * weights[~free] / counts[~free]
        grain = units.max(initial=0, where=np.isfinite(units))
        # Near a pole an even spread says nothing of the true one.
        unseen = np.sum(self._unseen_shares * spreads, where=np.isfinite(reached).all(axis=0))
        if functional.is_step:
            # A quantile of z moves with its own atom, if sampling error does not carry it off that.
            is_held = self._unseen_shares > 0.25 / self._total
            is_held &= self.near.support[self.atoms] == linear.value
            unseen = np.square(self.right - self.left)[is_held].sum() / 12
        linear = replace(linear, grain=grain, unseen=unseen)
        if not free.any():
            return linear
        if functional.is_step:
            return replace(linear, twins=tuple(map(functional.linearise, self._at_ends)))
        shifts = reached[:, free] @ weights[free]
        with np.errstate(invalid="ignore"):
            changes = np.where(np.isinf(shifts), shifts, linear.changes(shifts))
        values = np.clip(linear.value + changes, *linear.limits)
        return replace(linear, twins=tuple(replace(linear, value=value) for value in values))

    def _runaways(self, linear: Linear) -> set[float]:
        """Return the signs with which the influence runs off in the `_thin_ends`."""
        if not len(ends := self._thin_ends):
            return set()
        outward, signs = np.array([-1, 1])[ends] * self._size, set()
        with where_defined():
            places = self.near.support[ends] + np.outer([0, 1e2, 1e4, 1e6], outward)
            start, near, far, farthest = (linear.influence(each) for each in places)
            # A logarithm rises as much each time, and a bounded function ever less.
            is_bounded = np.abs(farthest - far) <= np.abs(far - near) / 2
            signs = set(np.sign(farthest - start)[~is_bounded]) & {-1, 1}
        return signs

    @cached_property
    def _thin_ends(self) -> Array:
        """The first or last atom, if one or two exact values place many rows of an open bracket."""
        fit, problem, ends = self.fitted, self.problem, np.array([0, -1])
        is_heavy = fit.weights[ends] * self._total > _MANY_ROWS * fit.counts[ends]
        if not np.any(is_heavy & (fit.counts[ends] > 0)):
            return ends[:0]
        left, right = problem.kernel.stretches(problem.rows.x, fit.support[ends])
        peers = fit.counts @ ((left <= fit.support[:, None]) & (fit.support[:, None] <= right))
        is_open = np.isinf([left[0], right[1]]) & np.isinf(problem.bounds) & (fit.counts[ends] > 0)
        return ends[is_open & is_heavy & (peers <= _FEW_PEERS)]

    @cached_property
    def _total(self) -> int:
        return self.problem.n_direct + self.problem.n_indirect

    @cached_property
    def _unseen_shares(self) -> Array:
        """How much of the variance within its stretch each atom leaves out of a standard error.

        The k direct values of a stretch show only (k - 1) / k of it, yet place all of its rows.
        """
        support, counts = self.fitted.support, self.fitted.counts
        first, stop = support.searchsorted(self.left), support.searchsorted(self.right, "right")
        before, own = np.append(0, np.cumsum(counts)), counts[self.atoms]
        peers = (before[stop] - before[first]).clip(1)
        of_rows = self.fitted.weights[self.atoms] / own.clip(1) - 1 / self._total
        return own * (peers <= _FEW_PEERS) * np.square(of_rows) / peers

    def _reached(self, influence: Function) -> tuple[Array, Array]:
        """Return how far ``influence`` falls and rises from each atom, within its stretch.

        Also return its variance there, were the mass spread evenly.
        """
        inside = np.linspace(self.left, self.right, np.clip(_PLACES // len(self.atoms), 3, 200))
        places = np.vstack([self.near.support[self.atoms], self._excluded, inside])
        with np.errstate(all="ignore"):
            values = influence(places.ravel()).reshape(places.shape).astype(float)
            spreads = np.nan_to_num(values[4:-1].var(axis=0))
        values[1:3][np.isfinite(values[1:3])] = np.nan
        extremes = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
        return extremes - values[0], spreads
