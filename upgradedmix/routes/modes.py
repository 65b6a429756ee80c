"""Climbs to a mode of each row's likelihood, on a scale that is not known."""

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.columns import likeliest
from upgradedmix.routes.local import directions
from upgradedmix.routes.samples import Rows, spaced

_SCOUTS = 16
# A row that no probe explains is sought over so many powers of ten, at so many distances in all.
_DECADES, _TRIES = 24, 100_000
_STEPS, _PATIENCE = 400, 60
# Shares of a log-likelihood: what rounding can change, and what it clearly cannot.
_ROUNDING, CLEAR = 1e-12, 1e-9


def starts_of(rows: Rows, points: Array, size: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Return for each row a point from which it can climb, if one can be found, and a step."""
    peak, best = likeliest(rows.kernel, rows.x, points)
    homes, x = points[best], rows.x.reshape(len(rows), -1)[:, 0]
    anchors = rows.x if rows.x.shape == homes.shape else homes.copy()
    ends = [np.where(np.isfinite(end), end, np.zeros_like(homes[0])) for end in bounds]
    floor = np.full(len(rows), -np.inf)

    def attempt(chosen: Array, tries: Array) -> None:
        tries = np.clip(np.broadcast_to(tries, (len(tries), *homes[chosen].shape)), *bounds)
        logs = rows.kernel.take(chosen).logpdf(rows.x[chosen], tries)
        winners = logs.argmax(axis=0), np.arange(len(chosen))
        better = (logs[winners] >= peak[chosen]) & (logs[winners] > floor[chosen])
        homes[chosen[better]], peak[chosen[better]] = tries[winners][better], logs[winners][better]

    def between(chosen: Array) -> Array:
        known = np.flatnonzero(peak > floor)
        known = known[np.argsort(x[known])] if len(known) else chosen
        axes = homes[known].reshape(len(known), -1).T
        guesses = [np.interp(x[chosen], x[known], axis) for axis in axes]
        return np.transpose(guesses).reshape(homes[chosen].shape)

    def lift() -> None:
        """A few rows at the floor search far and near, and the others try what worked for them."""
        while len(lost := np.flatnonzero(peak <= floor)):
            scouts = lost[spaced(len(lost), _SCOUTS)]
            ladder = np.logspace(-_DECADES, _DECADES, _TRIES // len(scouts))
            shifts = np.multiply.outer(np.outer(ladder, [-1, 1]).ravel(), size)[:, None]
            for centres in (between(scouts), anchors[scouts], *np.unique(ends, axis=0)):
                attempt(scouts, centres + shifts)
            found = scouts[peak[scouts] > floor[scouts]]
            if not len(found):
                break
            attempt(lost, anchors[lost] + (homes[found] - anchors[found])[:, None])
            attempt(lost, between(lost)[None])

    attempt(np.arange(len(rows)), anchors[None])
    first = homes.copy()
    lift()
    # A row may also be possible everywhere, but flat away from its mode.
    some = np.concatenate([each[np.resize(spaced(len(each), 16), 16)] for each in (points, homes)])
    logs = rows.kernel.logpdf(rows.x, some[:, None]).reshape(2, 16, -1)
    level = logs >= peak - slack_of(peak, CLEAR)
    flat = np.all(level | (logs == -np.inf), axis=(0, 1)) & (level.sum(axis=1).max(axis=0) > 3)
    floor = np.where(flat, peak + slack_of(peak, CLEAR), -np.inf)
    lift()
    return homes, np.maximum(size, np.abs(homes - first)) / 8


def slack_of(logs: Array, share: float) -> Array:
    return share * (1 + np.abs(np.where(np.isfinite(logs), logs, 0)))


def modes_above(rows: Rows, starts: Array, steps: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Return the mode above each start, however far off, and its height: inf if there is no end."""
    if not len(starts):
        return starts, np.empty(0)
    dim, shape = rows.kernel.dim, starts.shape[1:]
    best, steps = starts.reshape(-1, dim).copy(), steps.reshape(-1, dim).copy()
    moves = np.concatenate([directions(dim), -directions(dim)])
    along = (np.abs(moves) == np.eye(dim)[:, None]).all(axis=2)
    heights, idle = rows.kernel.logpdf(rows.x, starts), np.zeros(len(best))
    active, drift = np.flatnonzero(np.isfinite(heights)), np.zeros_like(best)
    for count in range(_STEPS):
        if not len(active):
            return best.reshape(starts.shape), heights
        if count == _STEPS // 2:
            halfway = heights.copy()
        # The sum of the recent moves follows a ridge that no axis does.
        shifts = np.concatenate([moves[:, None] * steps[active], drift[None, active][: dim - 1]])
        points = np.clip(best[active] + shifts, *bounds)
        points = points.reshape(len(shifts), -1, *shape)
        logs = rows.kernel.take(active).logpdf(rows.x[active], points)
        slack = slack_of(heights[active], _ROUNDING)
        up, down = logs > heights[active] + slack, ~(logs >= heights[active] - slack)
        rose = up.any(axis=0)
        choice = np.where(up, logs, -np.inf).argmax(axis=0)[rose], np.flatnonzero(rose)
        drift[active[~up[-1]]] /= 2
        drift[active[rose]] += shifts[choice]
        best[active[rose]], heights[active[rose]] = points[choice].reshape(-1, dim), logs[choice]
        # Each axis finds its own scale.
        steps[active] *= np.where(
            along @ up[: len(moves)] | ~(along @ down[: len(moves)]), 2, 0.25
        ).T
        idle[active] = np.where(rose, 0, idle[active] + 1)
        going = (up | down).any(axis=0) & (idle[active] < _PATIENCE) & (heights[active] < np.inf)
        active = active[going]
    heights[active[heights[active] > halfway[active] + 0.1]] = np.inf
    return best.reshape(starts.shape), heights
