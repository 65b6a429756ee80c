"""Gives a transformed column its own values back, which ``np.exp(np.log(85))`` does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from upgradedmix._typing import Array
from upgradedmix.inputs.columns import rounded
from upgradedmix.operators.panels import run_starts

type Scale = str | tuple[str, int, Array, Array] | dict[str, Any]
"""An expression in ``z``. For a transformed column: that, its coordinate, and some values of the
coordinate with the column's values there. For ordered labels: the keywords of their Categorical.
Built-in types, since results are saved with them."""

# Each saved parameter holds a copy of the table.
_MAX_LISTED = 10_000
_DIGITS, _ROUNDING = 12, 1e-14


def joined(parts: Sequence[Any]) -> Scale:
    """Return one column's scale from those of several partitions."""
    if isinstance(parts[0], str):
        return parts[0]
    expressions, axes, z, values = zip(*parts, strict=True)
    return expressions[0], axes[0], np.concatenate(z), np.concatenate(values)


def condensed(scale: Scale) -> Scale:
    """Keep, of the commonest values, those that rounding does not restore, sorted by z."""
    if not isinstance(scale, tuple):
        return scale
    expression, axis, z, values = scale
    order = np.argsort(values)
    starts = run_starts(values[order])
    counts = np.diff(starts, append=len(values))
    commonest = order[starts[np.argsort(-counts, kind="stable")[:_MAX_LISTED]]]
    # Values that a transform merges take the commoner one.
    rows = commonest[np.unique(z[commonest], return_index=True)[1]]
    rows = rows[_inverted(expression, z[rows]) != values[rows]]
    return expression, axis, z[rows], values[rows]


def evaluate(scale: Scale, z: Array) -> Any:
    if isinstance(scale, dict):
        return pd.Categorical(z, **scale)
    if isinstance(scale, str):
        # Results that were saved without a table still have a transform to undo.
        return _inverted(scale, z) if "(" in scale else _evaluated(scale, z)
    expression, axis, listed, values = scale
    z = z if z.ndim == 1 else z[:, axis]
    found = _inverted(expression, z)
    if not len(listed):
        return found
    places = np.searchsorted(listed[:-1], z)
    return np.where(listed[places] == z, values[places], found)


def _evaluated(expression: str, z: Array) -> Any:
    return EvalEnvironment([{"z": z, "np": np}]).eval(expression)


def _inverted(expression: str, z: Array) -> Array:
    """Evaluate ``expression``, and take a value within rounding of a short decimal for that."""
    with np.errstate(all="ignore"):
        values = _evaluated(expression, z)
        short = rounded(values, _DIGITS)
        return np.where(np.abs(short - values) <= _ROUNDING * np.abs(short), short, values)
