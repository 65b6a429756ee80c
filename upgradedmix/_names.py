"""Matches the coordinates of vectors by name."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from upgradedmix._messages import listing

Names = Sequence[str] | None


def names_on(axis: pd.Index) -> list[str] | None:
    """Return the labels of ``axis``, unless they are only positions."""
    return None if isinstance(axis, pd.RangeIndex) else [str(name) for name in axis]


def positions(role: str, names: Names, *orders: Names) -> list[int] | slice:
    """Return the positions that put ``names`` in the first of ``orders`` that shares any."""
    for given in orders:
        if not (names and given and len(names) == len(given)):
            continue
        order = [_named(term, names) for term in given]
        if not set(names) & set(order):
            continue
        if all(name == due or name not in order for name, due in zip(names, order, strict=True)):
            break
        if sorted(names) != sorted(set(order)):
            raise ValueError(
                f"{role} has the coordinates {listing(names)}, which are in another order than "
                f"{listing(given)} and cannot all be matched by name. Reorder or rename them."
            )
        return [names.index(name) for name in order]
    return slice(None)


def _named(term: str, names: Sequence[str]) -> str:
    """Return the one of ``names`` that a term such as ``np.log(h)`` mentions, or else the term."""
    mentioned = set(re.findall(r"\b[^\W\d]\w*", term)).intersection(names)
    return mentioned.pop() if len(mentioned) == 1 and term not in names else term


def in_order(role: str, data: Any, *orders: Names, axis: int = -1) -> Any:
    """Return ``data``, if it is a pandas object with that ``axis`` put in order by `positions`."""
    if isinstance(data, list) and data and isinstance(data[0], pd.Series):
        return [in_order(role, each, *orders) for each in data]
    if not isinstance(data, pd.Series | pd.DataFrame):
        return data
    places = positions(role, names_on(data.axes[axis]), *orders)
    return data if isinstance(places, slice) else data.take(places, axis=axis % data.ndim)
