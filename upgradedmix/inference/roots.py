"""The ends of a likelihood-ratio interval."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.linear import Jumps

_MAX_TRIALS = 50
# More than these in a narrow bracket are as good as a slope, and not worth a fit each.
_FEW_JUMPS = 8
# Interpolation crawls along a flat step, so each trial cuts off this share of the jumps left.
_LEAST_CUT = 0.3


class _Tolerance(NamedTuple):
    near: float
    """How near the root of the deviance must come to its critical value."""
    narrow: float
    """How narrow the bracket may get, as a share of its distance from the estimate."""
    far: float
    """So many first steps out, beyond the data, nothing changes any more."""


_SMOOTH, _JUMPING = _Tolerance(2e-3, 1e-5, 1e6), _Tolerance(5e-3, 0.03, 30)


@record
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
    """Return where the root of ``deviance`` reaches ``critical``, about one ``step`` out."""
    if step < 0:
        mirrored = jumps and Jumps(-jumps.places[::-1], -jumps.scores[::-1, ::-1], -jumps.minor)
        return -interval_end(lambda t: deviance(-t), -estimate, -step, -limit, critical, mirrored)
    if jumps is None:
        return _smooth_end(_Bracket(deviance, estimate, step, limit, critical, _SMOOTH))
    return _jumping_end(_Bracket(deviance, estimate, step, limit, critical, _JUMPING), jumps)


@dataclass
class _Bracket:
    """The last value accepted and the first rejected, on the way up from ``estimate``."""

    deviance: Callable[[float], float]
    estimate: float
    step: float
    limit: float
    critical: float
    tolerance: _Tolerance

    def __post_init__(self) -> None:
        self.inner, self.outer = _Trial(self.estimate, 0.0), _Trial(self.limit, np.inf)

    def tried(self, at: float) -> _Trial:
        trial = _Trial(at, np.sqrt(self.deviance(at)))
        if trial.root < self.critical:
            self.inner = trial
        else:
            self.outer = trial
        return trial

    def is_near(self, trial: _Trial) -> bool:
        return abs(trial.root - self.critical) < self.tolerance.near

    @property
    def is_closed(self) -> bool:
        return self.outer.at != self.limit

    @property
    def is_narrow(self) -> bool:
        return self.outer.at - self.inner.at < self._leeway

    @property
    def _leeway(self) -> float:
        return self.tolerance.narrow * max(self.inner.at - self.estimate, 0.03 * self.step)

    def crossing(self, otherwise: float) -> float:
        guess = _secant(self.inner, self.outer, self.critical)
        return guess if np.isfinite(guess) else otherwise

    def tried_near(self, guess: float) -> _Trial | None:
        """Try ``guess``, or a safer value. Return None if there is nothing left to try."""
        low, high = self.inner.at, self.outer.at
        distance, width = low - self.estimate, high - low
        if not self.is_closed:
            guess = guess + self.tolerance.near * distance if guess > low else np.inf
            at = min(guess, self.estimate + max(4 * distance, self.step), low + 0.9 * width)
            if distance > self.tolerance.far * self.step and not guess < 10 * distance + at:
                return None
        elif low < guess < high:
            # The deviance may be flat, so a short step is lengthened to close the bracket.
            margin = min(0.9 * self._leeway, width / 2)
            at = min(max(guess, low + margin), high - margin)
        else:
            at = low + width / 2
        return self.tried(at) if low < at < high else None


def _smooth_end(bracket: _Bracket) -> float:
    """The root of the deviance is nearly linear, so interpolation needs few fits."""
    last, guess, critical = bracket.inner, np.nan, bracket.critical
    for _ in range(_MAX_TRIALS):
        if bracket.is_narrow:
            return bracket.crossing(bracket.outer.at)
        if (trial := bracket.tried_near(guess)) is None:
            break
        straight = _secant(last, trial, critical)
        bent = _parabola(bracket.estimate, last, trial, critical) if last.root > 0 else None
        guess = bent or straight
        if bracket.is_near(trial):
            return guess if np.isfinite(guess) else trial.at
        # Another trial would only confirm a short step on which both curves agree.
        leeway = bracket.tolerance.near * (trial.at - bracket.estimate) / critical
        if bent and abs(bent - trial.at) < 4 * leeway and abs(bent - straight) < leeway / 2:
            return bent
        last = trial if np.isfinite(trial.root) else bracket.inner
    return bracket.outer.at


def _jumping_end(bracket: _Bracket, jumps: Jumps) -> float:
    """A quantile's deviance rises just past each of the ``jumps``, and most ends lie on one."""
    _close_on_a_gap(bracket, jumps.places, jumps.scores.ravel())
    minor = np.unique(
        jumps.minor[(bracket.inner.at <= jumps.minor) & (jumps.minor < bracket.outer.at)]
    )
    if len(minor) <= _FEW_JUMPS or not bracket.is_narrow:
        _close_among(bracket, minor)
    last = bracket.inner
    if bracket.outer.at == np.nextafter(last.at, np.inf):
        return last.at
    trial = bracket.outer if bracket.is_closed else last
    for _ in range(_MAX_TRIALS):
        if bracket.is_narrow or (bracket.is_near(trial) and bracket.is_closed):
            return bracket.crossing(trial.at if bracket.is_near(trial) else bracket.outer.at)
        guess = _secant(last, trial, bracket.critical)
        last = trial if np.isfinite(trial.root) else bracket.inner
        if (following := bracket.tried_near(guess)) is None:
            break
        trial = following
    return bracket.outer.at


def _close_on_a_gap(bracket: _Bracket, jumps: Array, scores: Array) -> None:
    """Narrow the bracket until it lies between two jumps, or just holds one."""
    places, critical = _either_side(jumps), bracket.critical
    low = int(places.searchsorted(bracket.inner.at, "right"))
    high = int(places.searchsorted(bracket.outer.at))
    # The root is far more nearly linear in the score than in z.
    below, above, goal, count = _Trial(0.0, 0.0), _Trial(np.nan, np.inf), critical, 0
    while low < high:
        k = int(np.clip(scores.searchsorted(goal), low, high - 1))
        if k > low and goal - scores[k - 1] < scores[k] - goal:
            k -= 1
        # Should the scores mislead, ever longer strides end in bisection.
        stride = min(2**count // 8, (high - low - 1) // 2)
        k, count = min(max(k, low + stride), high - 1 - stride), count + 1
        trial = bracket.tried(float(places[k]))
        if trial.root < critical:
            below, low = _Trial(scores[k], trial.root), k + 1
        else:
            above, high = _Trial(scores[k], trial.root), k
        goal = _secant(below, above if np.isfinite(above.root) else _Trial(0.0, 0.0), critical)
        goal = goal if np.isfinite(goal) else below.at + critical
        # After a flat stretch the secant would run far out, where a fit is slow.
        goal = min(goal, 2 * (below.at + critical))


def _close_among(bracket: _Bracket, jumps: Array) -> None:
    """Do the job of `_close_on_a_gap` for ``jumps`` of unknown and very unequal sizes."""
    places = _either_side(jumps)
    while len(places := places[(bracket.inner.at < places) & (places < bracket.outer.at)]):
        share = (bracket.critical - bracket.inner.root) / (bracket.outer.root - bracket.inner.root)
        bracket.tried(float(places[int(len(places) * np.clip(share, _LEAST_CUT, 1 - _LEAST_CUT))]))


def _either_side(jumps: Array) -> Array:
    return np.column_stack([jumps, np.nextafter(jumps, np.inf)]).ravel()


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
