"""The interval of a function of parameters, from their own lopsided intervals."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import optimize

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.student import SIDES

_PATH = np.linspace(0, 1, 9)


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

    def interval(self, function: Callable[[Array], float], slopes: Array) -> tuple[float, float]:
        """Return the range of a ``function`` of moves, which has these ``slopes`` at 0."""

        def at(scores: Array, share: float) -> float:
            return function(self._move(share * scores))

        reached = [
            value
            for sign in SIDES
            for scores in self._directions(sign * slopes)
            for value in _along(partial(at, scores), sign)
        ]
        return float(min(reached)), float(max(reached))

    @cached_property
    def _wald(self) -> Array:
        """The half-width of each parameter's Wald interval, or 0 if it has none."""
        return np.nan_to_num(np.sqrt(self.covariance.diagonal()))

    def _towards(self, signs: Array) -> Array:
        return np.where(signs < 0, self.sides[0], self.sides[1])

    def _move(self, scores: Array) -> Array:
        size: Array = np.abs(scores)
        side, wald = self._towards(scores), self._wald
        with np.errstate(invalid="ignore"):
            bent = np.minimum(size * (wald + size * (side - wald)), side)
        is_short: Array = np.isinf(side) & (size < 1)
        return np.sign(scores) * np.where(is_short, size * wald, bent)

    def _directions(self, slopes: Array) -> Array:
        """Return scores on the edge, near one of which a function with ``slopes`` is highest."""
        alone = np.diag(np.sign(slopes))
        if len(slopes) == 1:
            return alone
        spreads, sides = self._wald, self._towards(slopes)
        pulls = np.vstack([slopes * spreads, slopes * np.nan_to_num(sides, posinf=0), alone])
        with np.errstate(all="ignore"):
            correlations = np.nan_to_num(self.covariance / np.outer(spreads, spreads))
            np.fill_diagonal(correlations, 1)
            scores = pulls @ correlations
            return np.nan_to_num(scores / np.sqrt(np.vecdot(scores, pulls))[:, None]).clip(-1, 1)


def _along(function: Callable[[float], float], sign: float) -> list[float]:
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
