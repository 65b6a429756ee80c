"""The profile interval of a function of several parameters of one fit.

Each trial tests the plane that touches a contour of the function. That is the contour itself for a
sum, a ratio of sums, and any monotone function of those.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from upgradedmix._typing import Array
from upgradedmix.inference.mapped import OfMoves, along
from upgradedmix.inference.roots import interval_end
from upgradedmix.inference.student import SIDES

# As a share of a parameter's interval.
_STEP = 1e-7


def contour_interval(
    function: OfMoves,
    slopes: Array,
    sides: Array,
    deviance: Callable[[Array, Array], float],
    critical: float,
) -> tuple[float, float]:
    """Return the values of ``function`` at which the root of the deviance is within ``critical``.

    ``deviance`` takes the normal of a plane, and a move that ends on it. The (2, p) ``sides`` are
    the distances to the ends of the parameters' own intervals.
    """
    units = sides.sum(axis=0)

    def reached(sign: float) -> list[float]:
        # A way that followed the correlations might never meet the far contours of a ratio.
        lengths = np.where(sign * slopes < 0, -sides[0], sides[1])
        pulls = np.abs(slopes * lengths)
        if not pulls.any():
            return [function(np.zeros(len(slopes)))]
        way, tried = lengths * pulls / np.hypot.reduce(pulls), {0.0: 0.0}

        def at(share: float) -> float:
            with np.errstate(all="ignore"):
                rises = optimize.approx_fprime(share * way, function, _STEP * units)
            is_plane = np.isfinite(rises).all() and rises.any()
            tried[share] = deviance(_rounded(rises), share * way) if is_plane else np.inf
            return tried[share]

        end = interval_end(at, 0.0, 1.0, np.inf, critical)
        if tried.get(end) == np.inf and np.isfinite(function(end * way)):
            # No distribution goes further.
            end = max(share for share, found in tried.items() if found < critical**2)
        return along(lambda share: function(share * min(end, 1e100) * way), sign)

    values = [value for sign in SIDES for value in reached(sign)]
    return float(min(values)), float(max(values))


def _rounded(normal: Array) -> Array:
    """Drop the digits that differences get wrong, so that equal slopes cancel exactly."""
    mantissas, exponents = np.frexp(normal / np.abs(normal).max())
    return np.ldexp(np.rint(mantissas * 2**20), exponents - 20)
