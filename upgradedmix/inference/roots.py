"""The ends of a likelihood-ratio interval."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from upgradedmix._typing import Array

_MAX_TRIALS = 50

# How near the root of the deviance must come to its critical value, and how narrow the bracket
# may get as a share of the distance from the estimate: if the deviance is smooth, and if it jumps.
_SMOOTH, _JUMPY = (2e-3, 1e-5), (0.03, 0.03)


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
    jumps: Array | None = None,
) -> float:
    """Return where the root of ``deviance`` reaches ``critical``, first trying one ``step`` out.

    The root is nearly linear, so the secant method needs few fits. A quantile's deviance rises
    just past each of the sorted ``jumps``. Most ends lie on one, so those are tried first, until
    none is left in the bracket.
    """
    if step < 0:
        mirrored = None if jumps is None else -jumps[::-1]
        return -interval_end(lambda t: deviance(-t), -estimate, -step, -limit, critical, mirrored)
    near, narrow = _SMOOTH if jumps is None else _JUMPY
    inner = last = _Trial(estimate, 0.0)
    outer = _Trial(limit, np.inf)
    at = estimate + min(step, 0.9 * (limit - estimate))
    for count in range(_MAX_TRIALS):
        at = at if jumps is None else _towards_a_jump(at, inner.at, outer.at, jumps)
        if not inner.at < at < outer.at:
            break
        trial = _Trial(at, np.sqrt(deviance(at)))
        if trial.root >= critical and at == np.nextafter(inner.at, np.inf):
            return inner.at
        inner, outer = (trial, outer) if trial.root < critical else (inner, trial)
        bracketed = jumps is not None and outer.at != limit
        guess = _secant(inner, outer, critical) if bracketed else _secant(last, trial, critical)
        if jumps is None and last.root > 0:
            guess = _parabola(estimate, last, trial, critical) or guess
        last = trial if np.isfinite(trial.root) else inner
        distance, width = inner.at - estimate, outer.at - inner.at
        is_near, leeway = abs(trial.root - critical) < near, narrow * max(distance, 0.03 * step)
        if jumps is None:
            if is_near:
                return guess if np.isfinite(guess) else at
            if width < leeway:
                break
        elif bracketed and not _has_jump(inner.at, outer.at, jumps):
            # The deviance can be flat here, so a root near its goal does not yet place the end.
            if width < leeway or (is_near and abs(guess - at) < leeway / 3):
                return guess if np.isfinite(guess) else outer.at
        if outer.at == limit:
            guess = guess + near * distance if guess > at else np.inf
            at = min(guess, estimate + max(4 * distance, step), inner.at + 0.9 * width)
            # Far beyond the data nothing changes any more.
            if distance > (1e6 if jumps is None else 30) * step and not guess < 10 * distance + at:
                break
        elif jumps is None and inner.at < guess < outer.at:
            at = guess
        elif np.isfinite(guess) and jumps is not None and count % 4 < 3:
            at = float(np.clip(guess, inner.at + 0.1 * width, outer.at - 0.1 * width))
        else:
            at = inner.at + width / 2
    return outer.at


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


def _has_jump(inner: float, outer: float, jumps: Array) -> bool:
    return bool(np.searchsorted(jumps, inner) < np.searchsorted(jumps, outer))


def _towards_a_jump(at: float, inner: float, outer: float, jumps: Array) -> float:
    """Return the jump in the bracket nearest ``at``; failing that, the point just past one."""
    first, stop = np.searchsorted(jumps, inner, "right"), np.searchsorted(jumps, outer)
    if first < stop:
        above = np.clip(np.searchsorted(jumps, at), first, stop - 1)
        return float(min(jumps[max(above - 1, first)], jumps[above], key=lambda t: abs(t - at)))
    return float(np.nextafter(inner, np.inf)) if first and jumps[first - 1] == inner else at
