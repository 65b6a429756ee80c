"""The likelihood maximised under linear constraints on the distribution."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import linalg

from upgradedmix._blocks import blocks, blockwise
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.edges import edges_beside, find_edges
from upgradedmix.inference.estimator import Restrictions
from upgradedmix.inference.linear import Function, cuts_of, integrals
from upgradedmix.inference.placement import Placement
from upgradedmix.routes.base import Functions
from upgradedmix.routes.samples import distinct, sort_order, spaced
from upgradedmix.solver.constrained import Constraints, Restricted, fit_restricted
from upgradedmix.solver.fit import Fit
from upgradedmix.solver.step import Iterate

_MAX_RELINEARISATIONS = 25
# A hypothesis is met once it is missed by this share of its distance from the estimate.
_MET = 2e-4
# From this deviance a fit is a worse start than the optimum.
_FAR = 30
_PROBES = 512
# So many times further out than any datum, all places are alike to the rows.
_HORIZON = 1e30


class Profile:
    """Refits ``solution`` under a series of like hypotheses, each from the fit under the last.

    Mass may go anywhere within the range of the fitted support, and just either side of any jump
    of a constraint. On an unbounded support the profile of a mean would be flat.
    """

    def __init__(self, solution: Fit, placement: Placement, linear: bool) -> None:
        self._solution, self._placement, self._linear = solution, placement, linear
        self._fitted, self._points = placement.near, placement.points
        self._latest: Restricted | None = None
        self._hull = placement.hull

    def __call__(self, restrictions: Restrictions, level: float | None) -> float:
        with self._solution.route.threads():
            if self._linear:
                restricted = self._fit(restrictions(self._fitted), level)
            else:
                restricted = self._relinearised(restrictions, level)
        return np.inf if restricted is None else restricted.deviance

    def _relinearised(self, restrictions: Restrictions, level: float | None) -> Restricted | None:
        """Fit under the tangent at a distribution, and move that to the fit, until they agree."""
        latest, functions = self._latest, restrictions(self._fitted)
        anchor, distances = self._fitted, integrals(functions, self._fitted)

        def offsets_on(restricted: Restricted) -> Array:
            # A reduced support moves a functional a little; measure every change from there.
            if not restricted.route.is_reduced:
                return np.zeros(len(distances))
            optimum = self._distribution(restricted.optimum)
            return integrals(restrictions(optimum), optimum) - distances

        if latest is not None:
            anchor = self._distribution(latest.point)
            functions = restrictions(anchor)
        restricted = self._fit(functions, level, None if latest is None else offsets_on(latest))
        if restricted is None:
            return None
        damping, deviances = _Damping(), [restricted.deviance]
        for _ in range(_MAX_RELINEARISATIONS):
            reached = self._distribution(restricted.point)
            following, offsets = restrictions(reached), offsets_on(restricted)
            missed = integrals(following, reached) - offsets
            settled = len(deviances) > 2 and np.ptp(deviances[-3:]) < 1e-3 * (1 + deviances[-1])
            if settled or np.all(np.abs(missed) <= _MET * np.abs(distances)):
                break
            share = damping.share(self._shape(following) - self._shape(functions))
            if share < 1:
                reached = mixed([anchor, reached], np.array([1 - share, share]))
                following = restrictions(reached)
            anchor, functions = reached, following
            restricted = self._fit(functions, level, offsets)
            if restricted is None:
                return None
            deviances.append(restricted.deviance)
        return restricted

    def _shape(self, functions: Sequence[Function]) -> Array:
        """Return the functions at some fitted atoms, less their levels, as one vector."""
        z = self._fitted.support[spaced(len(self._points), _PROBES)]
        return np.concatenate([function(z) - function(z[:1]) for function in functions])

    def _distribution(self, point: Iterate) -> Distribution:
        points, weights = point.program.points, point.weights
        order = sort_order(points)
        support = self._placement.decode(points[order])
        return Distribution(support, weights[order] / weights.sum(), None, self._fitted.names)

    def _fit(
        self,
        functions: Sequence[Function],
        level: float | None,
        offsets: Array | None = None,
    ) -> Restricted | None:
        shift = np.zeros(len(functions)) if offsets is None else offsets
        evaluate = self._placement.on_points(functions)

        def stated(points: Array) -> Array:
            with np.errstate(all="ignore"):
                return evaluate(points) - shift[:, None]

        route, cuts = self._solution.route, cuts_of(functions)
        are_polynomials = cuts is not None and not len(cuts)
        if route.grid is not None or are_polynomials:
            edges = self._points[:0]
        elif cuts is None:
            edges = find_edges(stated, self._placement.probes)
            if edges.ndim > 1 and not len(edges):
                edges = find_edges(stated, self._placement.far_probes)
        else:
            problem = self._placement.problem
            edges = edges_beside(stated, cuts, problem.origin, problem.allowed)
        at, edges = self._drawn_in(stated, edges)
        # The solver judges how far a constraint is missed against a spread of 1.
        points, weights = self._points, self._fitted.weights
        terms = (at(points[block]) * np.sqrt(weights[block]) for block in blocks(len(points)))
        # BLAS takes a norm without squaring, which would overflow in extreme units.
        norms = [[linalg.norm(row, check_finite=False) for row in each] for each in terms]
        scale = np.hypot.reduce(norms, axis=0)[:, None]
        scale[~((scale > 0) & (scale < np.inf))] = 1.0
        grid = route.grid
        beyond = grid if grid is not None and self._is_bounded(stated, grid) else edges
        reach = np.concatenate([self._placement.reach(at), beyond])
        bounds = reach.min(axis=0), reach.max(axis=0)
        constraints = Constraints(
            partial(blockwise, lambda z: at(z) / scale), edges, bounds, are_polynomials
        )
        restricted = fit_restricted(self._solution, constraints, self._latest, level)
        if restricted is not None and restricted.deviance < _FAR:
            self._latest = restricted
        return restricted

    def _is_bounded(self, functions: Functions, grid: Array) -> bool:
        """Whether these are functions of labels, or events, which no far point can dominate."""
        is_labelled = self._placement.problem.kernel.z_labels is not None
        return is_labelled or all(len(distinct(row)) <= 2 for row in functions(grid))

    def _drawn_in(self, functions: Functions, edges: Array) -> tuple[Functions, Array]:
        """Let nearer points stand for ``edges`` past a default limit, or where a kernel overflows.

        Mass at a default limit is then mass at or beyond it.
        """
        inside, size = edges.clip(*self._placement.problem.bounds), _magnitude(self._hull)
        if np.any(np.abs(inside) / _HORIZON > size):
            horizon = _HORIZON * max(size, _magnitude(self._solution.route.rows.x))
            inside = inside.clip(-horizon, horizon)
        beyond = np.abs(edges - inside).max(axis=tuple(range(1, edges.ndim)))
        if not len(moved := np.argsort(-beyond)[: np.count_nonzero(beyond)]):
            return functions, edges
        # Each gets a place of its own just inside, where no fitted atom is.
        inward = np.sign(inside - edges)[moved]
        sizes: Array = np.abs(inside[moved])
        steps = 8 * np.spacing(sizes.clip(min=size))
        inside[moved] += ((inward * steps).T * np.arange(1, len(moved) + 1)).T

        def at(points: Array) -> Array:
            stated = points.copy()
            for near, far in zip(inside[moved], edges[moved], strict=True):
                stated[np.all(points == near, axis=tuple(range(1, points.ndim)))] = far
            return functions(stated)

        return at, distinct(inside)


def _magnitude(values: Array) -> float:
    return float(np.abs(values).max(where=np.isfinite(values), initial=0.0)) or 1.0


class _Damping:
    """Shortens the steps of an iteration that swings, as mass can from one tail to the other."""

    def __init__(self) -> None:
        self._share, self._radius, self._unit = 1.0, np.inf, 0.0
        self._last: Array | None = None

    def share(self, step: Array) -> float:
        """Return how much of ``step`` to take: Aitken's share, in a radius that swings shrink."""
        self._unit = self._unit or float(np.abs(step).max()) or 1.0
        last, self._last = self._last, (step := step / self._unit)
        if last is not None and step.any():
            if last @ step < 0:
                self._radius = self._share * float(np.linalg.norm(last))
            turn = last @ (last - step)
            aitken = self._share * (last @ last) / turn if turn > 0 else 1.0
            self._share = min(aitken, self._radius / 2 / float(np.linalg.norm(step)), 1.0)
        return self._share
