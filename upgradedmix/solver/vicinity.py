"""The part of a wide fit that a constraint at a threshold can disturb.

Far from the threshold the weights on each side only change by a common factor. So each row is
shared among a window of the support and the two tails, as an EM step would share it, and a tail's
share becomes direct observations at one point. That keeps the optimum, and D within the window.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.routes.base import Functions, Route
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import Direct, Rows, tally
from upgradedmix.solver.newton import ascend
from upgradedmix.solver.start import carried
from upgradedmix.solver.step import Iterate

# In free atoms on each side: how far the threshold may move, and the margins tried beyond that.
_PLAY, _MARGINS = 4, np.array([4, 16, 64, 256])
# The least share of a row that is kept, and the most of the atoms for which a window pays.
_SLIGHT, _WORTH = 1e-4, 0.5
# In standard errors: by how much the window may change a probability, or its standard error.
_FAITHFUL = 2e-3
# In units of log-likelihood.
_SOLVED = 5e-5


@record
class Vicinity:
    """A route and its optimum, which stand for the whole while thresholds stay within ``play``."""

    route: Route
    solved: Measure
    play: Array
    tails: list[Array]
    """The points of the whole fit below the window, and those above it."""

    def serves(self, functions: Functions, edges: Array) -> bool:
        """Whether the ``functions`` jump only within the play, and are level on each tail."""
        if not (len(edges) and self.play[0] <= edges[0] and edges[-1] <= self.play[1]):
            return False
        return not any(np.ptp(functions(tail), axis=1).any() for tail in self.tails)


class Vicinities:
    """The windows of one fit, each found when it is first needed."""

    def __init__(self, route: Route, solved: Measure) -> None:
        self._route, self._solved = route, solved
        self._found: dict[tuple[int, int], Vicinity | None] = {}

    def around(self, functions: Functions, edges: Array) -> Vicinity | None:
        """Return a window that serves ``functions``, which jump between their sorted ``edges``."""
        route = self._route
        can_be_cut = route.rows.kernel.is_local and route.grid is None and not route.is_reduced
        if not (can_be_cut and edges.ndim == 1 and len(edges)):
            return None
        first, last = (self._atoms.searchsorted(edges[[0, -1]]) // _PLAY).tolist()
        if (first, last) not in self._found:
            self._found[first, last] = self._least((first - 1) * _PLAY, (last + 2) * _PLAY - 1)
        found = self._found[first, last]
        return found if found and found.serves(functions, edges) else None

    @cached_property
    def _atoms(self) -> Array:
        return np.concatenate([[-np.inf], np.sort(self._solved.atoms), [np.inf]])

    def _least(self, first: int, last: int) -> Vicinity | None:
        """Widen a window on the atoms with these ranks until it has the whole fit's errors."""
        route, atoms, worst = self._route, self._atoms, np.inf
        margins = _MARGINS[last - first + 2 * _MARGINS < _WORTH * len(atoms)]
        if not len(margins):
            return None
        play, whole = atoms.take([first, last], mode="clip"), Iterate.at(route, self._solved)

        def steps(z: Array) -> Array:
            return 1.0 * (z <= play[:, None])

        expected = _integrals(whole, steps)
        for margin in margins:
            window = atoms.take([first - margin, last + margin], mode="clip")
            rows, direct, start, tails = _cut(route, whole, window)
            near = route.restated(rows, direct).resolving(steps)
            point = Iterate.at(near, carried(start, direct, near.direct))
            point = ascend(near, point, _SOLVED / near.total)
            errors = np.abs(_integrals(point, steps) - expected) / (expected[1] + 1e-9)
            if errors.max() < _FAITHFUL:
                return Vicinity(near, point.measure, play, tails)
            if errors[0].max() > _FAITHFUL + worst / 2:
                # Some rows reach the last point of a tail, as they will from a wider window.
                break
            worst = errors[0].max()
        return None


def _integrals(point: Iterate, functions: Functions) -> Array:
    """Return the integrals of ``functions``, and then their standard errors."""
    program, weights = point.program, point.weights
    values = functions(program.points)
    means = values @ weights / weights.sum()
    form = program.information(weights, point.density).inverse_form(values - means[:, None])
    return np.array([means, np.sqrt(np.abs(form.diagonal()))])


def _cut(route: Route, whole: Iterate, window: Array) -> tuple[Rows, Direct, Measure, list[Array]]:
    """Return the two samples of a ``window``, their optimum, and the points of each tail."""
    program, weights, measure = whole.program, whole.weights, whole.measure
    parts = [program.points < window[0], program.points > window[1]]
    inside = ~(parts[0] | parts[1])
    parts = [part for part in parts if part.any()]
    shares = np.array([route.densities(program, weights * part) for part in (inside, *parts)])
    shares /= shares.sum(axis=0)
    counts = shares * route.rows.counts
    rows = replace(route.rows, counts=counts[0]).take(shares[0] > _SLIGHT)
    tails = [program.points[part] for part in parts]
    # The rows that are kept are least likely to reach the last point of a tail.
    ends = [tail.max() if tail[0] > window[1] else tail.min() for tail in tails]
    seen = inside & (program.counts > 0)
    points = np.append(program.points[seen], ends)
    totals = counts[1:].sum(axis=1) + parts @ program.counts
    direct = Direct(*tally(points, np.append(program.counts[seen], totals)))
    held = tally(points, np.append(weights[seen], parts @ weights))[1]
    return rows, direct, replace(measure.keeping(inside[program.free]), direct=held), tails
