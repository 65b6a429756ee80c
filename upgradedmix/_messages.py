"""Wording shared by error messages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from upgradedmix._typing import Array

_SHOWN = 5


def listing(items: Sequence[Any] | Array) -> str:
    """Return the first few ``items``, and how many more there are."""
    first = [
        item.tolist() if isinstance(item, np.ndarray | np.generic) else item
        for item in items[:_SHOWN]
    ]
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(map(repr, first)) + more


def refuse_rows(bad: Array, labels: Any, fault: str, remedy: str, values: Any = None) -> None:
    """Raise an error that names the rows marked ``bad``, if there are any.

    ``labels`` names every row; with None they are named by position.
    """
    if not bad.any():
        return
    rows = np.flatnonzero(bad)
    named = listing(rows if labels is None else labels[rows])
    sample = "" if values is None else f" (such as {listing(np.asarray(values)[rows[:1]])})"
    raise ValueError(f"{fault} in row{'s' * (len(rows) > 1)} {named}{sample}. {remedy}")
