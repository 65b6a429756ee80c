"""Finds the classes that a column of labels holds, and refuses those that are slips."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from numbers import Real
from typing import Any

import pandas as pd

from upgradedmix._messages import listing

MAX_CLASSES = 100

_MARKERS = {
    *("", "?", "??", "???", "-", "--", "–", "—", "_"),
    *("na", "n/a", "n.a", "#n/a", "<na>", "nan", "null", "nd", "n.d", "missing", "unknown"),
    *("notmeasured", "notvalidated", "notdone", "nottested"),
}


def _plain(label: Any) -> Any:
    """Return what is left of a label without its case, spacing, final stop and type."""
    text = "".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()
    try:
        return text if text == "nan" else float(text)
    except ValueError:
        return text.rstrip(".")


def refuse_slips(title: str, labels: Collection[Any], meant: Collection[Any] = ()) -> None:
    """Refuse markers of missing values and second spellings, unless they are ``meant``."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[_plain(label)].append(label)
    # Beside "+", "-" is the result of a test.
    markers = _MARKERS - {"-"} if "+" in spellings else _MARKERS
    suspects = [label for label in labels if _plain(label) in markers and label not in meant]
    if suspects:
        raise ValueError(
            f"{title} has the label {listing(suspects)}, which seems to stand for a missing value. "
            "Replace it with NaN (read_csv takes na_values=), or if it is a real class rename it."
        )
    for same in spellings.values():
        if len(same) > 1 and not all(label in meant for label in same):
            raise ValueError(
                f"{title} has the labels {listing(same)}, which differ only in case, spaces or "
                "form. Spell each class one way, as with .str.strip().str.lower()."
            )


def tidy(labels: Collection[Any]) -> list[Any]:
    """Undo what a NaN does to a column of whole numbers."""
    return [
        int(label) if isinstance(label, float) and label.is_integer() else label for label in labels
    ]


def declared_order(labels: pd.Index | None, *samples: Any) -> dict[str, Any] | None:
    """Return the keywords of a Categorical for ``labels``, if one of ``samples`` is ordered."""
    if labels is None or all(isinstance(label, Real) for label in labels):
        return None
    types: list[Any] = []
    for each in samples:
        types += (
            [*each.dtypes] if isinstance(each, pd.DataFrame) else [getattr(each, "dtype", None)]
        )
    orders = [each.categories.tolist() for each in types if getattr(each, "ordered", False)]
    whole = [order for order in orders if set(labels) <= set(order)]
    if whole:
        return {"categories": whole[0], "ordered": True}
    # Where an order leaves a label out, pandas then refuses to compare.
    return {"categories": labels.tolist(), "ordered": False} if orders else None


def classes_in(title: str, columns: list[pd.Series]) -> pd.Index:
    """Return the labels that occur in ``columns``: as their categories are ordered, or sorted."""
    labels = list(
        dict.fromkeys(label for each in columns for label in each.dropna().unique().tolist())
    )
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"{title} has {len(labels):,} distinct labels, and a matrix is estimated for at most "
            f"{MAX_CLASSES}. Merge classes, or for numbers use a kernel such as Normal()."
        )
    refuse_slips(title, labels)
    if all(isinstance(label, Real) for label in labels):
        return pd.Index(sorted(tidy(labels)))
    declared = [each.cat.categories.tolist() for each in columns if each.dtype == "category"]
    order = [*(declared[0] if declared else []), *sorted(labels, key=str)]
    return pd.Index(sorted(labels, key=order.index), tupleize_cols=False)
