"""Finds numerically where the likelihood of a kernel with no stated geometry lies."""

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.columns import likeliest
from upgradedmix.routes.local import directions
from upgradedmix.routes.samples import Rows, distinct, spaced
from upgradedmix.routes.scan import box_grid, further_summits

_PROBES = 128
_RUN, _SPARE = 500, 100
_SCOUTS = 16
# A row that no probe explains is sought over so many powers of ten, at so many distances in all.
_DECADES, _TRIES = 24, 100_000
_BISECTIONS, _STEPS, _PATIENCE = 70, 400, 60
# Shares of a log-likelihood: what rounding can change, and what it clearly cannot.
_ROUNDING, _CLEAR = 1e-12, 1e-9
# A log-density of one coordinate that only a scale near the least float gives.
_HUGE = 300


@record
class Survey:
    homes: Array
    """A likely z for each row."""
    seeds: Array
    widths: Array
    edges: Array
    """The modes in a scalar z, and the last values at which some row is still possible."""


def survey(rows: Rows, direct: Array, bounds: Bounds) -> Survey:
    """Find the modes of every row, and measure their widths."""
    ends = np.array(np.broadcast_arrays(*bounds)).reshape(2, *direct.shape[1:])
    ends = ends[np.isfinite(ends).reshape(2, -1).all(axis=1)]
    data = [direct] + [rows.x] * (rows.x.shape[1:] == direct.shape[1:])
    points, span = _probes([*data, ends], bounds)
    homes, tops = _modes(rows, *_starts(rows, points, _probes(data, bounds)[1], bounds), bounds)
    _refuse_rising(rows, homes, tops == np.inf)
    # Neither x nor the support need be on the scale of z, so from here the modes set it.
    near, size = _probes([direct, homes], bounds)
    found = [further_summits(rows, homes, near, size, bounds)]
    if np.any(np.ptp(np.concatenate([points, near]), axis=0) > 1.5 * size):
        found.append(further_summits(rows, homes, points, span, bounds))
    owners, starts, steps = map(np.concatenate, zip(*found, strict=True))
    others, heights = _modes(rows.take(owners), starts, steps, bounds)
    _refuse_rising(rows.take(owners), others, heights == np.inf)
    modes, best = np.concatenate([homes, others]), tops.copy()
    owners, heights = np.append(np.arange(len(rows)), owners), np.append(tops, heights)
    np.maximum.at(best, owners, heights)
    highest = np.flatnonzero(heights == best[owners])[::-1]
    homes[owners[highest]] = modes[highest]
    size = _probes([direct, homes], bounds)[1]
    is_level, rises = _levels_off(rows, homes, best, size, bounds)
    _refuse_rising(rows, homes, rises)
    if is_level.all() and not len(direct):
        raise ValueError(
            "No peak was found in the likelihood of any x, and it stays level as z runs off. Say "
            "where z lies with support=, or check the density."
        )
    # No row has under 1/N of its top at the optimum, so D cannot reach N on far lower modes.
    matters = heights >= best[owners] - np.log(_SPARE * (rows.counts.sum() + len(direct)))
    rows, modes = rows.take(owners[matters]), modes[matters]
    _refuse_rising(rows, modes, _are_poles(rows, modes, bounds))
    runs = np.array_split(np.arange(len(modes)), len(modes) // _RUN + 1)
    widths, steep = np.concatenate(
        [_half_widths(rows.take(run), modes[run], size, bounds) for run in runs], axis=1
    )
    skewed = (steep < widths / 4).reshape(len(modes), -1).any(axis=1)
    # Seeds that fill the hull catch a peak of D that lies far from any mode.
    extent = np.concatenate([modes, direct])
    filler = box_grid(extent.min(axis=0), extent.max(axis=0), _PROBES)
    coarse = np.maximum(widths.max(axis=0), 8 * np.ptp(extent, axis=0) / _PROBES)
    edges = homes[:0]
    if rows.kernel.dim == 1:
        edges = np.append(modes, _edges(rows, modes, widths, size, bounds))
    seeds = np.concatenate([modes, modes[skewed], filler])
    widths = np.concatenate([widths, steep[skewed], np.full(filler.shape, coarse)])
    # The lattice is laid from the middle seed, and far from that it loses digits.
    turn = len(seeds) // 2 - widths.reshape(len(seeds), -1)[:, 0].argmin()
    return Survey(homes, np.roll(seeds, turn, axis=0), np.roll(widths, turn, axis=0), edges)


def _probes(parts: list[Array], bounds: Bounds) -> tuple[Array, Array]:
    """Return allowed points spread over each of ``parts``, and their extent."""
    parts = [part for part in parts if len(part)] or [np.ones((1, *parts[0].shape[1:]))]
    parts = [np.clip(part, *bounds) for part in parts]
    some = [part[spaced(len(part), _PROBES // 4)] for part in parts]
    boxes = [box_grid(part.min(axis=0), part.max(axis=0), _PROBES // 2) for part in parts]
    points = distinct(np.concatenate(some + boxes))
    size = np.maximum(np.ptp(points, axis=0), 1e-3 * np.abs(points).max(axis=0))
    return points, np.where(size > 0, size, 1.0)


def _starts(rows: Rows, points: Array, size: Array, bounds: Bounds) -> tuple[Array, Array]:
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
    level = logs >= peak - _slack(peak, _CLEAR)
    flat = np.all(level | (logs == -np.inf), axis=(0, 1)) & (level.sum(axis=1).max(axis=0) > 3)
    floor = np.where(flat, peak + _slack(peak, _CLEAR), -np.inf)
    lift()
    return homes, np.maximum(size, np.abs(homes - first)) / 8


def _slack(logs: Array, share: float) -> Array:
    return share * (1 + np.abs(np.where(np.isfinite(logs), logs, 0)))


def _modes(rows: Rows, starts: Array, steps: Array, bounds: Bounds) -> tuple[Array, Array]:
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
        slack = _slack(heights[active], _ROUNDING)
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


def _levels_off(rows: Rows, homes: Array, tops: Array, size: Array, bounds: Bounds) -> Array:
    """Mark the rows that stay at their tops as z runs off, then those that reach them smoothly."""
    marks, level = np.zeros((2, len(rows)), dtype=bool), tops - _slack(tops, _CLEAR)
    for axis in np.concatenate([np.eye(rows.kernel.dim), -np.eye(rows.kernel.dim)]):
        axis = axis.reshape(homes.shape[1:])
        if np.isfinite(np.where(axis > 0, bounds[1], bounds[0])[axis != 0]).all():
            continue
        out = np.multiply.outer([0.3, 1, np.pi], (size + np.abs(homes)) * axis)
        flat = np.flatnonzero((rows.kernel.logpdf(rows.x, homes + out) > level).all(axis=0))
        if len(flat):
            some, limit = rows.take(flat), level[flat]
            ends = (np.clip(homes + times * out[-1], *bounds)[flat] for times in (-1, 1e9))
            before, beyond = (
                some.kernel.logpdf(some.x, _border(some, homes[flat], end, limit)[1])
                for end in ends
            )
            marks[0, flat] |= beyond > limit
            # A wide top ends in a slope, and a formula that overflows in a cliff.
            is_endless = (beyond > limit) | (beyond == -np.inf)
            marks[1, flat] |= is_endless & (tops[flat] - 1e-3 < before) & (before <= limit)
    return marks


def _are_poles(rows: Rows, modes: Array, bounds: Bounds) -> Array:
    """Mark the modes that only the precision or the range of floats keeps finite."""
    shifts = np.multiply.outer(np.outer([1e2, 1e4, 1e6], [-1, 1]).ravel(), np.spacing(modes))
    points = np.clip(modes + np.concatenate([shifts, [modes / 100]]), *bounds)
    logs = rows.kernel.logpdf(rows.x, points)
    near, middle, far = logs[:-1].reshape(3, 2, -1)
    with np.errstate(invalid="ignore"):
        is_power = np.abs(near - 2 * middle + far) < (near - middle) / 2 - 0.01
    # A scale such as exp(z) underflows to 0.
    is_huge = rows.kernel.logpdf(rows.x, modes) > _HUGE * rows.x[:1].size
    return is_power.any(axis=0) | (is_huge & (logs[-1] == -np.inf))


def _refuse_rising(rows: Rows, modes: Array, marks: Array) -> None:
    if marks.any():
        raise ValueError(
            f"At x = {listing(distinct(rows.x[marks]))} the likelihood is unbounded or has no "
            f"peak: it keeps rising, as far as z = {listing(modes[marks][:1])} or beyond. Keep z "
            "away from there with support=, or check the density."
        )


def _half_widths(rows: Rows, modes: Array, size: Array, bounds: Bounds) -> Array:
    """Return how far along each axis the log-likelihood stays within 1/2 of its top.

    The first line is for the wider side, and the second for the narrower unless that is an edge.
    """
    tops, each = rows.kernel.logpdf(rows.x, modes), np.arange(len(modes))
    least = np.min(np.abs(modes / size), where=modes != 0, initial=1)
    ladder, widths = np.exp2(np.arange(max(np.log2(least) // 1 - 56, -800), 13)), []
    for axis, length in zip(np.eye(rows.kernel.dim), np.atleast_1d(size), strict=True):
        sides, slopes = [], []
        for sign in (-1, 1):
            shift = np.multiply.outer(sign * length * ladder, axis.reshape(modes.shape[1:]))
            points = modes + shift[:, None]
            clipped = np.clip(points, *bounds)
            logs = rows.kernel.logpdf(rows.x, clipped)
            near = (points == clipped).reshape(*logs.shape, -1).all(axis=2) & (logs >= tops - 0.5)
            last = np.maximum(np.logical_and.accumulate(near).sum(axis=0) - 1, 0)
            # A likelihood that never falls has no width of its own.
            sides.append(length * np.where(near.all(axis=0), 1.0, ladder[last]))
            slopes.append(near[last, each] & (logs[last, each] < tops - 1e-4))
        wide = np.max(sides, axis=0)
        widths.append([wide, np.where(slopes, sides, wide).min(axis=0)])
    return np.stack(widths, axis=-1).reshape(2, *modes.shape)


def _edges(rows: Rows, modes: Array, widths: Array, size: Array, bounds: Bounds) -> Array:
    """Return the points, on either side of ``modes``, beyond which a row becomes impossible."""
    edges = []
    # A row may be possible again further out, so a near end is tried first.
    for sign in (-1, 1):
        near, far = (np.clip(modes + sign * d, *bounds) for d in (2 * widths, 4 * (size + widths)))
        outside = np.where(rows.kernel.logpdf(rows.x, near) > -np.inf, far, near)
        ending = ~(rows.kernel.logpdf(rows.x, outside) > -np.inf)
        if ending.any():
            edges.append(_border(rows.take(ending), modes[ending], outside[ending], -np.inf)[0])
    return np.concatenate([modes[:0], *edges])


def _border(rows: Rows, inside: Array, outside: Array, level: Array | float) -> tuple[Array, Array]:
    """Return close points on either side of where each log-likelihood falls to ``level``."""
    for _ in range(_BISECTIONS):
        middle = inside + (outside - inside) / 2
        above = rows.kernel.logpdf(rows.x, middle) > level
        above = above.reshape(-1, *[1] * (middle.ndim - 1))
        inside, outside = np.where(above, [middle, outside], [inside, middle])
    return inside, outside
