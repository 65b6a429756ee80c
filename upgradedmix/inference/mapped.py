"""The interval of a function of parameters, from their own lopsided intervals."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import optimize

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.student import SIDES

type OfMoves = Callable[[Array], float]
"""A function of how far the parameters have moved from their estimates."""

_PATH = np.linspace(0, 1, 9)
_TURNS, _FEW = 3, 6
_HUGE = 1e150


@record
class Region:
    """Wald's ellipsoid, bent so that along each parameter it ends where that one's interval does.

    A move is measured in scores, which are -1 and 1 at those ends. Small ones are Wald's, so a sum
    of many skewed estimates gets a nearly even interval.
    """

    sides: Array
    """The (2, p) distances to the lower ends, and to the upper ones."""
    covariance: Array
    """Times the square of the critical value. A lone parameter needs none."""

    def interval(self, function: OfMoves, slopes: Array) -> tuple[float, float]:
        """Return the range of a ``function`` that has these ``slopes`` near 0."""

        def at(scores: Array, share: float = 1.0) -> float:
            value = function(move := self._move(share * scores))
            # A ratio of two open ends may still have a limit.
            return function(move.clip(-_HUGE, _HUGE)) if np.isnan(value) else value

        reached = [
            value
            for sign in SIDES
            for scores in self._directions(sign * slopes, lambda z, sign=sign: sign * at(z))
            for value in along(partial(at, scores), sign)
        ]
        return float(min(reached)), float(max(reached))

    @cached_property
    def _wald(self) -> Array:
        """The half-width of each parameter's Wald interval, or 0 if it has none."""
        return np.nan_to_num(np.sqrt(self.covariance.diagonal()))

    @cached_property
    def _correlations(self) -> Array:
        with np.errstate(all="ignore"):
            correlations = np.nan_to_num(self.covariance / np.outer(self._wald, self._wald))
        np.fill_diagonal(correlations, 1)
        return correlations

    def _towards(self, signs: Array) -> Array:
        return np.where(signs < 0, self.sides[0], self.sides[1])

    def _move(self, scores: Array) -> Array:
        size: Array = np.abs(scores)
        side, wald = self._towards(scores), self._wald
        with np.errstate(invalid="ignore"):
            bent = np.minimum(size * (wald + size * (side - wald)), side)
        is_short: Array = np.isinf(side) & (size < 1)
        return np.sign(scores) * np.where(is_short, size * wald, bent)

    def _directions(self, slopes: Array, of_scores: Callable[..., float]) -> Array:
        """Return scores on the edge, near one of which a function with ``slopes`` is highest."""
        alone = np.diag(np.sign(slopes))
        if len(slopes) == 1:
            return alone
        pulls = slopes * np.nan_to_num(self._towards(slopes), posinf=0)
        turned = [self._on_edge(pulls)]
        if len(slopes) > _FEW:
            alone = alone[np.argsort(-np.abs(pulls))[:_FEW]]
        # The slopes at the edge can be far from those within, as for a ratio that starts at 0.
        for _ in range(_TURNS if len(slopes) <= _FEW else 0):
            with np.errstate(all="ignore"):
                rises = optimize.approx_fprime(0.999 * turned[-1], of_scores, 1e-4)
                pulls = pulls / np.abs(pulls).max() / 2 + rises / np.abs(rises).max()
            turned.append(self._on_edge(pulls))
        return np.vstack([turned, self._on_edge(np.vstack([slopes * self._wald, alone]))])

    def _on_edge(self, pulls: Array) -> Array:
        """Return the scores that go furthest along ``pulls``."""
        with np.errstate(all="ignore"):
            scores = pulls @ self._correlations
            return np.nan_to_num(scores / np.sqrt(np.vecdot(scores, pulls))[..., None]).clip(-1, 1)


def along(function: Callable[[float], float], sign: float) -> list[float]:
    """Return values from 0 to 1 of a function that sets out with this ``sign`` of slope.

    It may turn on the way, leave its domain, or pass a pole.
    """
    values = [function(share) for share in _PATH]
    for (start, first), (stop, last) in pairwise(zip(_PATH, values, strict=True)):
        if np.inf > sign * first > 0 > sign * last > -np.inf:
            crossing = optimize.bisect(function, start, stop, xtol=1e-6)
            if abs(function(crossing)) > abs(first - last):
                return [-np.inf, np.inf]
    with np.errstate(invalid="ignore"):
        ways = np.sign(np.diff(values))
    for k in np.flatnonzero(ways[:-1] * ways[1:] < 0):
        turn = optimize.fminbound(lambda t, way=ways[k]: -way * function(t), *_PATH[[k, k + 2]])
        values.append(function(turn))
    return [sign * np.inf if np.isnan(value) else value for value in values]
