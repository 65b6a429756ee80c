"""Any smooth functional, differentiated numerically."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.routes.samples import spaced

_EXACT_ATOMS = 2000
_KNOTS = 400
_NUDGE = 1e-6
# The standard errors by which weights are tilted, and the share of the change that slopes may miss.
_TILT, _MISSED = 4, 0.05
_NODES, _LENGTHS = np.polynomial.legendre.leggauss(33)
_NUDGED = _NODES + np.array([[-_NUDGE], [_NUDGE]])
# The share of that change by which a slope may stray from the trend of them all.
_ERRATIC = 0.2
_JUMPS = (
    "it or its slope jumps as the weights change, as when z is cut at an estimated quantile or "
    "mean; use conf_int(method='bootstrap'), or count the atom at the cut in part"
)


@record
class _SmoothLinear(Linear):
    has_jumps: Callable[[], bool] = bool

    def factor(self, spread: float) -> tuple[float, str | None]:
        if spread == 0:
            return np.nan, "small changes in the weights do not move it, so it may not be smooth"
        if self.has_jumps():
            return np.nan, _JUMPS
        return super().factor(spread)


@dataclass(frozen=True)
class Smooth(Functional):
    """``function(support, weights)``, which must be differentiable in the weights.

    The influence function is found by moving a little mass to one atom at a time. Past 2,000
    atoms it is found at 400 or more of them and interpolated. A function that jumps, as one that
    cuts z at an estimated point does, gets NaN for its standard error; the bootstrap serves it.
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

        at = partial(self._at, support)
        return _SmoothLinear(
            value, influence, has_jumps=partial(_has_jumps, at, influence, distribution)
        )


def _has_jumps(at: Callable[[Array], float], influence: Function, fit: Distribution) -> bool:
    """Whether slopes are erratic, or miss the change in ``at``, over tilts of sampling's size."""
    support, weights = fit.support, fit.weights
    if support.dtype.kind not in "fiu":
        return False
    size = min(_TILT / np.sqrt(max(fit.counts.sum(), 1)), 0.5)
    unit = size * np.sqrt(weights @ np.square(influence(support)))
    for axis in support.reshape(len(support), -1).T:
        order, ranks = np.argsort(axis), np.empty(len(axis))
        ranks[order] = np.cumsum(weights[order]) - weights[order] / 2
        # One tilt moves the middle of z, and the other its spread.
        for shape in np.cos(np.pi * ranks), np.cos(2 * np.pi * ranks) / 2:
            tilt = size * weights * (shape - weights @ shape)
            # The function may be undefined so far from the fit.
            with suppress(ValueError):
                below, above = ([at(weights + share * tilt) for share in each] for each in _NUDGED)
                slopes = np.subtract(above, below) / (2 * _NUDGE)
                missed = at(weights + tilt) - at(weights - tilt) - slopes @ _LENGTHS
                strayed = np.abs(slopes - np.polynomial.Polynomial.fit(_NODES, slopes, 4)(_NODES))
                if abs(missed) > _MISSED * unit or strayed.max() > _ERRATIC * unit:
                    return True
    return False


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
        # Halve the intervals across which the influence jumps, as it does at a fixed threshold.
        is_steep = np.abs(np.diff(slopes)) > 0.1 * np.ptp(slopes)
        steep = np.flatnonzero(is_steep & (np.diff(knots) > 1))
        if not len(steep):
            break
        middles = (knots[steep] + knots[steep + 1]) // 2
        knots = np.insert(knots, steep + 1, middles)
        slopes = np.insert(slopes, steep + 1, [slope(atom) for atom in middles])
    slopes -= weights @ np.interp(support, support[knots], slopes)
    return lambda z: np.interp(z, support[knots], slopes)
