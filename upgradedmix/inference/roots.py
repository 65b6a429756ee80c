"""The ends of a likelihood-ratio interval."""

from collections.abc import Callable

import numpy as np

_MAX_TRIALS = 40


def interval_end(
    deviance: Callable[[float], float],
    estimate: float,
    step: float,
    limit: float,
    critical: float,
    *,
    jumpy: bool,
) -> float:
    """Return where the root of ``deviance`` reaches ``critical``, first trying one ``step`` out.

    The root is nearly linear in the distance, so the secant method needs few fits. If it is
    ``jumpy`` the outer end of a narrow bracket is returned.
    """
    direction, farthest = np.sign(step), abs(limit - estimate)
    inner, outer = (0.0, 0.0), (farthest, np.inf)
    distance = min(abs(step), 0.9 * farthest)
    last = inner
    for trial in range(_MAX_TRIALS):
        if distance <= 0:
            break
        root = np.sqrt(deviance(estimate + direction * distance))
        if root < critical:
            inner = (distance, root)
        else:
            outer = (distance, root)
        with np.errstate(all="ignore"):
            guess = distance + (critical - root) * (distance - last[0]) / np.float64(root - last[1])
        last = (distance, root) if np.isfinite(root) else inner
        width = outer[0] - inner[0]
        if abs(root - critical) < (0.03 if jumpy else 2e-3):
            return estimate + direction * (distance if jumpy or not np.isfinite(guess) else guess)
        if width < (0.03 if jumpy else 1e-5) * inner[0] or width < 1e-3 * abs(step) * (
            1 if jumpy else 1e-3
        ):
            break
        if outer == (farthest, np.inf):
            guess = guess if distance < guess else np.inf
            distance = min(1.02 * guess if jumpy else guess, 4 * distance, distance + 0.9 * width)
            if distance > 1e6 * abs(step):
                return limit
        elif inner[0] + 0.01 * width < guess < outer[0] - 0.01 * width and not (
            jumpy and trial % 3 == 2
        ):
            distance = guess
        else:
            distance = inner[0] + width / 2
    return estimate + direction * outer[0]
