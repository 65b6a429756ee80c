"""Refuses functions whose value at one point depends on the other points they are given."""

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.linear import Function

# A multiple of any vector width, so that doubling the array changes no point's rounding.
_PROBES = 32
# Room for a function that iterates until all of its points have converged.
_SLACK = 1e-5


def require_pointwise(function: Function, points: Array, values: Array, name: str) -> None:
    """Refuse ``function``, which took ``values`` at ``points``, if it is like ``z - z.mean()``.

    A few points are each evaluated among others, and then among copies of themselves. They keep
    their place in the array, since a matrix product rounds by place and a threshold would show it.
    """
    # The first point stays first, since `np.vectorize` takes its type from that one.
    tested = [0, len(points) - 1, int(values.argmin()), int(values.argmax())]
    rows = np.append(tested, np.linspace(0, len(points) - 1, _PROBES - len(tested)).astype(int))
    with np.errstate(all="ignore"):
        together = function(points[rows])
        slack = _SLACK * np.abs(together).max()
        for place in range(len(tested)):
            try:
                alone = function(points[np.full(2 * _PROBES, rows[place])])[place]
            except ValueError:
                alone = np.nan
            if not abs(alone - together[place]) <= slack:
                _refuse(name, points[rows[[place]]], together[place], alone)
        if np.any(np.abs(together - values[rows]) > slack):
            # A far threshold may show only here. Rounding could too, but not at the same places.
            again = function(np.concatenate([points, points[:1].repeat(len(points), 0)]))
            again = again[: len(points)]
            if np.any(changes := np.abs(again - values) > slack):
                first = changes.argmax()
                _refuse(name, points[[first]], values[first], again[first])


def _refuse(name: str, point: Array, first: float, then: float) -> None:
    raise ValueError(
        f"The function {name!r} depends on the other values of z that it is given: at "
        f"z = {listing(point)} it returned {first:.6g} and then {then:.6g}. Write constants such "
        "as z.mean() out as numbers, or use functionals.Var, Quantile or Smooth, which allow for "
        "estimating them. Give np.vectorize otypes=[float]."
    )
