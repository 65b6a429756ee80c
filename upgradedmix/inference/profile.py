"""The likelihood maximised under linear constraints on the distribution."""

from collections.abc import Callable, Sequence

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimator import Restrictions
from upgradedmix.inference.linear import Function
from upgradedmix.routes.base import Functions
from upgradedmix.routes.samples import distinct, jumps, sort_order, spaced
from upgradedmix.solver.constrained import Constraints, Restricted, fit_restricted
from upgradedmix.solver.fit import Fit
from upgradedmix.solver.newton import Iterate

_MAX_RELINEARISATIONS = 25
_PROBES = 512
_SECTIONS = np.linspace(0, 1, 257)


class Profile:
    """Refits ``solution`` under a series of like hypotheses, each from the fit under the last.

    Mass may go anywhere within the range of the fitted support, and just either side of any jump
    of a constraint. On an unbounded support the profile of a mean would be flat.
    """

    def __init__(
        self,
        solution: Fit,
        points: Array,
        decode: Callable[[Array], Array],
        fitted: Distribution,
        linear: bool,
    ) -> None:
        self._solution, self._decode, self._fitted = solution, decode, fitted
        self._points, self._linear = points, linear
        self._latest: Restricted | None = None
        finite = points[np.isfinite(points)] if points.ndim == 1 else points
        self._hull = points.min(axis=0), points.max(axis=0)
        self._probes = _probes(finite if len(finite) else np.zeros(1), solution.route.bounds)

    def __call__(self, restrictions: Restrictions, level: float | None) -> float:
        with self._solution.route.threads():
            return self._deviance(restrictions, level)

    def _deviance(self, restrictions: Restrictions, level: float | None) -> float:
        restricted = self._fit(restrictions(self._fitted), level)
        if self._linear or restricted is None:
            return np.inf if restricted is None else restricted.deviance
        # The reduced support moves a functional a little; measure every change from there.
        route = restricted.route
        at_optimum = self._distribution(restricted.optimum)
        offsets = (
            [
                at_optimum.weights @ coarse(at_optimum.support)
                - self._fitted.weights @ exact(self._fitted.support)
                for coarse, exact in zip(
                    restrictions(at_optimum), restrictions(self._fitted), strict=True
                )
            ]
            if route.is_reduced
            else None
        )
        for _ in range(_MAX_RELINEARISATIONS):
            previous = restricted.deviance
            functions = restrictions(self._distribution(restricted.point))
            restricted = self._fit(functions, level, offsets)
            if restricted is None:
                return np.inf
            if abs(restricted.deviance - previous) < 1e-3 * (1 + previous):
                break
        return restricted.deviance

    def _distribution(self, point: Iterate) -> Distribution:
        points, weights = point.program.points, point.weights
        order = sort_order(points)
        return Distribution(
            self._decode(points[order]), weights[order] / weights.sum(), None, self._fitted.names
        )

    def _fit(
        self,
        functions: Sequence[Function],
        level: float | None,
        offsets: Sequence[float] | None = None,
    ) -> Restricted | None:
        shift = np.zeros(len(functions)) if offsets is None else np.array(offsets)

        def raw(points: Array) -> Array:
            if not len(points):
                return np.empty((len(functions), 0))
            with np.errstate(all="ignore"):
                return (
                    np.array([function(self._decode(points)) for function in functions], float)
                    - shift[:, None]
                )

        route = self._solution.route
        edges = self._points[:0] if route.grid is not None else _edges(raw, self._probes)
        sample = raw(np.concatenate([self._points[spaced(len(self._points), _PROBES)], edges]))
        scale = np.abs(sample).max(axis=1, keepdims=True)
        scale[scale == 0] = 1.0
        reach = np.concatenate([np.array(self._hull), edges if route.grid is None else route.grid])
        bounds = reach.min(axis=0), reach.max(axis=0)
        constraints = Constraints(lambda points: raw(points) / scale, edges, bounds)
        self._latest = fit_restricted(self._solution, constraints, self._latest, level)
        return self._latest


def _probes(points: Array, bounds: Bounds) -> Array:
    """Return allowed points, among and well beyond ``points``, between which to look for jumps."""
    inner = points[spaced(len(points), _PROBES)]
    low, high = points.min(axis=0), points.max(axis=0)
    size = np.where(high > low, high - low, np.maximum(np.abs(high), 1.0))
    if points.ndim > 1:
        return inner
    outward = size * np.geomspace(1e-3, 1e3, 20)
    return distinct(
        np.clip(
            np.concatenate([inner, np.linspace(low, high, 64), low - outward, high + outward]),
            *bounds,
        )
    )


def _edges(functions: Functions, probes: Array) -> Array:
    """Return points just either side of each jump of the functions."""
    values = functions(probes)
    usable = np.isfinite(values).all(axis=0)
    probes, values = probes[usable], values[:, usable]
    if len(probes) < 2:
        return probes[:0]
    if probes.ndim == 1:
        before = jumps(values)[:20]
        starts, ends = probes[before], probes[before + 1]
    else:
        starts, ends = _across_the_boundary(probes, values)
    if not len(starts):
        return starts
    rows = np.arange(len(starts))
    for _ in range(3):
        path = starts + np.multiply.outer(_SECTIONS, ends - starts)
        path[-1] = ends
        along = functions(path.reshape(-1, *probes.shape[1:])).reshape(len(values), *path.shape[:2])
        section = np.abs(np.diff(along, axis=1)).sum(axis=0).argmax(axis=0)
        starts, ends = path[section, rows], path[section + 1, rows]
    return distinct(np.concatenate([starts, ends]))


def _across_the_boundary(probes: Array, values: Array) -> tuple[Array, Array]:
    """Pair each of the probes nearest to the boundary of an event with one on its other side."""
    starts, ends = [probes[:0]], [probes[:0]]
    scaled = probes / np.where(probes.std(axis=0) > 0, probes.std(axis=0), 1.0)
    for row in values:
        levels = np.unique(row)
        if len(levels) == 2:
            inside = row == levels[0]
            apart = np.square(scaled[inside, None] - scaled[~inside]).sum(axis=2)
            for here, there, distances in ((inside, ~inside, apart), (~inside, inside, apart.T)):
                nearest = np.argsort(distances.min(axis=1))[:16]
                starts.append(probes[here][nearest])
                ends.append(probes[there][distances[nearest].argmin(axis=1)])
    return np.concatenate(starts), np.concatenate(ends)
