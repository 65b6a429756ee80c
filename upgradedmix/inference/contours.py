"""The profile interval of a function of several parameters of one fit, if its contours are planes.

They are for a sum, a ratio of sums, and any monotone function of those. Each trial tests one.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from upgradedmix._typing import Array
from upgradedmix.inference.mapped import OfMoves, along
from upgradedmix.inference.roots import interval_end
from upgradedmix.inference.student import SIDES, critical_value

# As a share of a parameter's interval.
_STEP = 1e-4
# In standard errors: how far a function may change along the plane that touches its contour.
_BENT = 1e-4


def has_flat_contours(function: OfMoves, slopes: Array, spreads: Array) -> bool:
    """Judge from a move across the ``slopes``, of about these ``spreads``."""
    pulls, across = slopes * spreads, np.cos(np.arange(len(slopes)))
    if not (size := np.hypot.reduce(pulls)) > 0:
        return False
    across -= (across @ pulls / size) * pulls / size
    across /= 4 * max(np.linalg.norm(across), 1e-6)
    values = [function(sign * across * spreads) for sign in (-1, 0, 1)]
    return bool(np.isfinite(values).all() and np.ptp(values) < _BENT * size)


def contour_interval(
    function: OfMoves,
    slopes: Array,
    sides: Array,
    deviance: Callable[[Array, Array], float],
    alpha: float,
) -> tuple[float, float]:
    """Return the values of ``function`` that a likelihood-ratio test does not reject.

    ``deviance`` takes the normal of a plane, and a move that ends on it. The (2, p) ``sides`` are
    the distances to the ends of the parameters' own intervals.
    """
    critical, sides = critical_value(alpha), np.minimum(sides, 10 * sides.min(axis=0))
    steps = np.outer(SIDES, _STEP * sides.sum(axis=0))

    def reached(sign: float) -> list[float]:
        # A way that followed the correlations might never meet the far contours of a ratio.
        lengths = np.where(sign * slopes < 0, -sides[0], sides[1])
        pulls = np.abs(slopes * lengths)
        if not pulls.any():
            return [function(np.zeros(len(slopes)))]
        way, tried = lengths * pulls / np.hypot.reduce(pulls), {0.0: 0.0}

        def at(share: float) -> float:
            with np.errstate(all="ignore"):
                normal = np.add(*(optimize.approx_fprime(share * way, function, h) for h in steps))
            is_plane = np.isfinite(normal).all() and normal.any()
            tried[share] = deviance(_rounded(normal), share * way) if is_plane else np.inf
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
    return np.ldexp(np.rint(mantissas * 2**18), exponents - 18)
