"""The ends of a likelihood-ratio interval."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from upgradedmix.inference.linear import Jumps

_MAX_TRIALS = 50

# How near the root of the deviance must come to its critical value, and how narrow the bracket
# may get as a share of the distance from the estimate: if the deviance is smooth, and if it jumps.
_SMOOTH, _JUMPY = (2e-3, 1e-5), (5e-3, 0.03)


@dataclass(frozen=True)
class _Trial:
    at: float
    root: float


def interval_end(
    deviance: Callable[[float], float],
    estimate: float,
    step: float,
    limit: float,
    critical: float,
    jumps: Jumps | None = None,
) -> float:
    """Return where the root of ``deviance`` reaches ``critical``, about one ``step`` out.

    The root is nearly linear, so the secant method needs few fits. A quantile's deviance rises
    just past each of the ``jumps``. Most ends lie on one, so those are tried first.
    """
    if step < 0:
        mirrored = None if jumps is None else Jumps(-jumps.places[::-1], -jumps.scores[::-1, ::-1])
        return -interval_end(lambda t: deviance(-t), -estimate, -step, -limit, critical, mirrored)
    near, narrow = _SMOOTH if jumps is None else _JUMPY
    inner, outer = _Trial(estimate, 0.0), _Trial(limit, np.inf)
    if jumps is not None:
        inner, outer = _gap(deviance, inner, outer, critical, jumps)
        if outer.at == np.nextafter(inner.at, np.inf):
            return inner.at
    last, trial = inner, inner if outer.at == limit else outer
    for count in range(_MAX_TRIALS):
        guess = _secant(last, trial, critical)
        if jumps is None and last.root > 0:
            guess = _parabola(estimate, last, trial, critical) or guess
        last = trial if np.isfinite(trial.root) else inner
        distance, width = inner.at - estimate, outer.at - inner.at
        is_near, leeway = abs(trial.root - critical) < near, narrow * max(distance, 0.03 * step)
        if jumps is None and is_near:
            return guess if np.isfinite(guess) else trial.at
        if width < leeway or (is_near and outer.at != limit):
            guess = _secant(inner, outer, critical)
            return guess if np.isfinite(guess) else trial.at if is_near else outer.at
        if outer.at == limit:
            guess = guess + near * distance if guess > trial.at else np.inf
            at = min(guess, estimate + max(4 * distance, step), inner.at + 0.9 * width)
            # Far beyond the data nothing changes any more.
            is_far = count and distance > (1e6 if jumps is None else 30) * step
            if is_far and not guess < 10 * distance + at:
                break
        elif inner.at < guess < outer.at:
            # The deviance may be flat, so a short step is lengthened to close the bracket.
            margin = min(0.9 * leeway, width / 2)
            at = min(max(guess, inner.at + margin), outer.at - margin)
        else:
            at = inner.at + width / 2
        if not inner.at < at < outer.at:
            break
        trial = _Trial(at, np.sqrt(deviance(at)))
        inner, outer = (trial, outer) if trial.root < critical else (inner, trial)
    return outer.at


def _gap(
    deviance: Callable[[float], float], inner: _Trial, outer: _Trial, critical: float, jumps: Jumps
) -> tuple[_Trial, _Trial]:
    """Narrow the bracket until it lies between two jumps, or just holds one."""
    places = np.column_stack([jumps.places, np.nextafter(jumps.places, np.inf)]).ravel()
    scores = jumps.scores.ravel()
    low, high = int(places.searchsorted(inner.at, "right")), int(places.searchsorted(outer.at))
    # The root is far more nearly linear in the score than in z.
    below, above, goal, count = _Trial(0.0, 0.0), _Trial(np.nan, np.inf), critical, 0
    while low < high:
        k = int(np.clip(scores.searchsorted(goal), low, high - 1))
        if k > low and goal - scores[k - 1] < scores[k] - goal:
            k -= 1
        # Should the scores mislead, ever longer strides end in bisection.
        stride = min(2**count // 8, (high - low - 1) // 2)
        k, count = min(max(k, low + stride), high - 1 - stride), count + 1
        trial = _Trial(float(places[k]), np.sqrt(deviance(places[k])))
        if trial.root < critical:
            inner, below, low = trial, _Trial(scores[k], trial.root), k + 1
        else:
            outer, above, high = trial, _Trial(scores[k], trial.root), k
        goal = _secant(below, above if np.isfinite(above.root) else _Trial(0.0, 0.0), critical)
        goal = goal if np.isfinite(goal) else below.at + critical
    return inner, outer


def _secant(first: _Trial, second: _Trial, critical: float) -> float:
    rise = second.root - first.root
    if not (np.isfinite(rise) and rise != 0):
        return np.nan
    return second.at + (critical - second.root) * (second.at - first.at) / rise


def _parabola(estimate: float, first: _Trial, second: _Trial, critical: float) -> float | None:
    """Do the job of `_secant` along the parabola through two trials that is 0 at ``estimate``."""
    near, far = first.at - estimate, second.at - estimate
    if not np.isfinite(first.root + second.root) or near == far:
        return None
    bend = (second.root / far - first.root / near) / (far - near)
    slope = first.root / near - bend * near
    square = slope**2 + 4 * bend * critical
    return estimate + 2 * critical / (slope + np.sqrt(square)) if min(slope, square) > 0 else None
