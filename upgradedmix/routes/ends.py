"""Finds where a row's likelihood ends, levels off or has no bound."""

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._typing import Array, Bounds
from upgradedmix.routes.modes import CLEAR, slack_of
from upgradedmix.routes.samples import Rows, distinct, spaced

_BISECTIONS, _FAR_POINTS = 70, 100
# A log-density of one coordinate that only a scale near the least float gives.
_HUGE = 300


def levels_off(
    rows: Rows, homes: Array, tops: Array, size: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """Mark the rows that stay at their tops whichever way z runs off.

    Also return some points far out on the levels that rows reach without a jump.
    """
    marks, far, level = [], [homes[:0]], tops - slack_of(tops, CLEAR)
    axes: Array = np.concatenate([np.eye(rows.kernel.dim), -np.eye(rows.kernel.dim)])
    for axis in axes.reshape(-1, *homes.shape[1:]):
        if np.isfinite(np.where(axis > 0, bounds[1], bounds[0])[axis != 0]).all():
            continue
        out = np.multiply.outer([0.3, 1, np.pi], (size + np.abs(homes)) * axis)
        flat = np.flatnonzero((rows.kernel.logpdf(rows.x, homes + out) > level).all(axis=0))
        marks.append(np.zeros(len(rows), dtype=bool))
        if len(flat):
            some, limit = rows.take(flat), level[flat]
            ends = (np.clip(homes + times * out[-1], *bounds)[flat] for times in (-1, 1e9))
            before, beyond = (
                some.kernel.logpdf(some.x, _border(some, homes[flat], end, limit)[1])
                for end in ends
            )
            marks[-1][flat] = beyond > limit
            # A wide top ends in a slope, and a formula that overflows in a cliff.
            is_endless = (beyond > limit) | (beyond == -np.inf)
            rising = flat[is_endless & (tops[flat] - 1e-3 < before) & (before <= limit)]
            points = distinct((homes + out[-1])[rising])
            far.append(points[spaced(len(points), _FAR_POINTS)])
    return np.all(marks or [np.zeros(len(rows), dtype=bool)], axis=0), np.concatenate(far)


def are_poles(rows: Rows, modes: Array, bounds: Bounds) -> Array:
    """Mark the modes that only the precision or the range of floats keeps finite."""
    shifts = np.multiply.outer(np.outer([1e2, 1e4, 1e6], [-1, 1]).ravel(), np.spacing(modes))
    points = modes + np.concatenate([shifts, [modes / 100]])
    logs = rows.kernel.logpdf(rows.x, inside := np.clip(points, *bounds))
    # A bound that cuts the steps short would make any peak look like a power.
    is_whole = (inside == points)[4:6].reshape(2, len(modes), -1).all(axis=2)
    near, middle, far = logs[:-1].reshape(3, 2, -1)
    with np.errstate(invalid="ignore"):
        is_power = np.abs(near - 2 * middle + far) < (near - middle) / 2 - 0.01
    # A scale such as exp(z) underflows to 0.
    is_huge = rows.kernel.logpdf(rows.x, modes) > _HUGE * rows.x[:1].size
    return (is_power & is_whole).any(axis=0) | (is_huge & (logs[-1] == -np.inf))


def refuse_rising(rows: Rows, modes: Array, marks: Array) -> None:
    if marks.any():
        raise ValueError(
            f"At x = {listing(distinct(rows.x[marks]))} the likelihood is unbounded or has no "
            f"peak: it keeps rising, as far as z = {listing(modes[marks][:1])} or beyond. Keep z "
            "away from there with support=, or check the density."
        )


def edges_of(rows: Rows, modes: Array, widths: Array, size: Array, bounds: Bounds) -> Array:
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


def refuse_isolated(rows: Rows, homes: Array) -> None:
    """Raise if z can take only separate values, among which no climb finds its way."""
    some = spaced(len(rows), 100)
    rows, homes = rows.take(some), homes[some]
    step = 8 * np.spacing(np.abs(homes))
    beside = rows.kernel.logpdf(rows.x, np.stack([homes - step, homes + step]))
    if np.any(beside > -np.inf):
        return
    # A row that reveals z is possible at one point only, and is no trouble.
    if np.any(np.sum(rows.kernel.logpdf(rows.x, distinct(homes)[:, None]) > -np.inf, axis=0) > 1):
        raise ValueError(
            "The density is 0 or NaN between the values that z can take, as if z were a whole "
            "number. Give those values to fit(), as in grid=np.arange(1000)."
        )
