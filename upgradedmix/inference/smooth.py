"""Any smooth functional, differentiated numerically."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.routes.samples import spaced

_EXACT_ATOMS = 2000
_KNOTS = 400
_NUDGE = 1e-6


class _SmoothLinear(Linear):
    def factor(self, spread: float) -> tuple[float, str | None]:
        if spread == 0:
            return np.nan, "small changes in the weights do not move it, so it may not be smooth"
        return super().factor(spread)


@dataclass(frozen=True)
class Smooth(Functional):
    """``function(support, weights)``, which must be differentiable in the weights.

    The influence function is found by moving a little mass to one atom at a time. Past 2,000
    atoms it is found at 400 or more of them and interpolated.
    """

    function: Callable[[Array, Array], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"Smooth needs a function of (support, weights); got {self.function!r}."
            )

    def label(self, names: list[str]) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "smooth" if name == "<lambda>" else name

    def _at(self, support: Array, weights: Array) -> float:
        with np.errstate(all="ignore"):
            value = np.asarray(self.function(support, weights), dtype=float)
        if value.shape or not np.isfinite(value):
            raise ValueError(
                f"The function given to Smooth must return one finite number; it gave {value!r}."
            )
        return float(value)

    def linearise(self, distribution: Distribution) -> Linear:
        support, weights = distribution.support, distribution.weights
        value = self._at(support, weights)
        found: list[Function] = []

        def slope(atom: int) -> float:
            changes = []
            for share in (_NUDGE, 2 * _NUDGE):
                moved = weights * (1 - share)
                moved[atom] += share
                changes.append(self._at(support, moved) - value)
            return (4 * changes[0] - changes[1]) / (2 * _NUDGE)

        def influence(z: Array) -> Array:
            # Deferred, since a bootstrap needs only the value.
            if not found:
                found.append(_influence(slope, distribution))
            return found[0](z)

        return _SmoothLinear(value, influence)


def _influence(slope: Callable[[Any], float], distribution: Distribution) -> Function:
    support, weights = distribution.support, distribution.weights
    if support.dtype.kind not in "fiub":
        by_label = {label: slope(atom) for atom, label in enumerate(support)}
        return lambda z: np.array([by_label.get(label, 0.0) for label in z])
    if support.ndim > 1:
        slopes = np.array([slope(atom) for atom in range(len(weights))])
        scale = np.where(support.std(axis=0) > 0, support.std(axis=0), 1.0)
        tree = KDTree(support / scale)
        return lambda z: slopes[tree.query(z / scale)[1]]
    knots = np.arange(len(weights))
    if len(knots) > _EXACT_ATOMS:
        evenly = np.searchsorted(support, np.linspace(support[0], support[-1], _KNOTS // 2))
        knots = np.union1d(np.minimum(evenly, len(knots) - 1), spaced(len(knots), _KNOTS // 2))
    slopes = np.array([slope(atom) for atom in knots])
    for _ in range(30):
        # Halve the intervals across which the influence jumps, as it does for a poverty rate.
        is_steep = np.abs(np.diff(slopes)) > 0.1 * np.ptp(slopes)
        steep = np.flatnonzero(is_steep & (np.diff(knots) > 1))
        if not len(steep):
            break
        middles = (knots[steep] + knots[steep + 1]) // 2
        knots = np.insert(knots, steep + 1, middles)
        slopes = np.insert(slopes, steep + 1, [slope(atom) for atom in middles])
    slopes -= weights @ np.interp(support, support[knots], slopes)
    return lambda z: np.interp(z, support[knots], slopes)
