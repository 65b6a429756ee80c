"""Reads one argument as floats, with NaN for missing values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._names import Names, names_on, positions
from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.routes.samples import ones


@record
class Column:
    """The values of one argument: numbers, or the positions of labels."""

    role: str
    values: Array
    index: pd.Index | None
    """The user's row labels; None while they are the positions."""
    names: list[str] | None
    """The user's name for each coordinate."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def title(self) -> str:
        return (
            self.role
            if self.names in (None, [self.role])
            else f"{self.role} ({listing(self.names or [])})"
        )

    @property
    def missing(self) -> Array:
        return by_row(np.isnan(self.values))

    def refuse_missing(self, remedy: str) -> None:
        refuse_rows(self.missing, self.index, f"{self.title} is missing (NaN)", remedy)

    def in_order(self, *orders: Names) -> Column:
        """Return the column with its coordinates matched by name to one of ``orders``."""
        places = positions(self.role, self.names, *orders)
        if isinstance(places, slice) or self.names is None:
            return self
        names = [self.names[place] for place in places]
        return replace(self, values=self.values.take(places, axis=1), names=names)

    def take(self, chosen: Array) -> Column:
        """Return the rows in ``chosen``, a mask or positions."""
        index = (pd.RangeIndex(len(self)) if self.index is None else self.index)[chosen]
        return replace(self, values=self.values[chosen], index=index)


def by_row(marks: Array) -> Array:
    return marks if marks.ndim == 1 else np.asarray(marks.any(axis=1))


def is_partitioned(data: Any) -> bool:
    """Whether ``data`` is a Dask collection, found without importing Dask."""
    return hasattr(type(data), "to_delayed")


def is_empty(data: Any) -> bool:
    sized = hasattr(data, "__len__") and getattr(data, "ndim", None) != 0
    return data is None or (sized and not len(data))


def read_column(
    role: str, data: Any, shape: tuple[int, ...], labels: pd.Index | None = None
) -> Column:
    """Read ``data``, whose rows have this ``shape`` and, for categories, one of ``labels``."""
    if is_partitioned(data):
        data = data.compute()
    if is_empty(data):
        named = isinstance(data, pd.DataFrame) and data.shape[1:] == shape
        return Column(role, np.empty((0, *shape)), None, names_on(data.columns) if named else None)
    frame, index, names = as_frame(role, data)
    expected = shape[0] if shape else 1
    if frame.shape[1] != expected:
        raise ValueError(
            f"{role} must have {'one value' if expected == 1 else f'{expected} columns'} per row "
            f"for this kernel; got shape {frame.shape}. Pass one row per observation."
        )
    column = Column(role, np.empty(0), index, names)
    parts = [
        as_numbers(column.title, series)
        if labels is None
        else as_codes(column.title, series, labels)
        for _, series in frame.items()
    ]
    return replace(column, values=np.column_stack(parts) if shape else parts[0])


def as_frame(role: str, data: Any) -> tuple[pd.DataFrame, pd.Index | None, list[str] | None]:
    """Return ``data`` as a table, with the row labels and column names that the user gave it."""
    if isinstance(data, pd.Series):
        return data.to_frame(), data.index, None if data.name is None else [str(data.name)]
    if isinstance(data, pd.DataFrame):
        return data, data.index, names_on(data.columns)
    if isinstance(data, str | bytes | dict | set) or not pd.api.types.is_list_like(data):
        raise TypeError(f"{role} must be an array, list or pandas object of values; got {data!r}.")
    if isinstance(data, np.ndarray) and data.ndim > 2:
        raise ValueError(f"{role} must have one row per observation; got shape {data.shape}.")
    try:
        if isinstance(data, list | tuple) and data and pd.api.types.is_list_like(data[0]):
            np.shape(data)  # raises for rows of unequal length, which pandas would pad
        frame = pd.DataFrame(data, copy=False)
    except TypeError, ValueError:
        raise ValueError(f"{role} must have one row per observation, all equally long.") from None
    # Records, and rows given as dicts or Series, name their coordinates too.
    return frame, None, names_on(frame.columns) if frame.shape[1] > 1 else None


def as_numbers(title: str, series: pd.Series) -> Array:
    """Return a fresh float array. Text is read only where it is plainly a number."""
    if series.dtype in ("category", object):
        series = series.astype(object).infer_objects()
    if series.dtype.kind in "mMc":
        raise TypeError(
            f"{title} holds {series.dtype} values, such as {listing(series.array[:1])}. Convert "
            "them to real numbers in the units you want, such as days."
        )
    if series.dtype.kind not in "fiub":
        numbers = pd.to_numeric(series.astype(object), errors="coerce")
        blank = series.isna() | (series.astype(str).str.strip() == "")
        refuse_rows(
            (numbers.isna() & ~blank).to_numpy(),
            series.index,
            f"{title} holds text that is not a number",
            "Tell read_csv about it (decimal=',', thousands=, na_values=), or convert the column.",
            series.astype(object),
        )
        series = numbers
    values = series.to_numpy(dtype=float, na_value=np.nan, copy=True)
    size = getattr(series.dtype, "itemsize", 8)
    return as_typed(values.astype(f"f{size}")) if series.dtype.kind == "f" and size < 8 else values


def as_typed(given: Any) -> Any:
    """Give numbers of low precision back their short decimals, so that 0.1 is at most 0.1."""
    if isinstance(given, list | tuple):
        return [as_typed(each) for each in given]
    stored = np.asarray(given) if hasattr(given, "__array__") else None
    if stored is None or stored.dtype.kind != "f" or stored.itemsize >= 8:
        return given
    values, sure = stored.astype(float), np.finfo(stored.dtype).precision
    with np.errstate(all="ignore"):
        for digits in (sure + 1, sure):
            short = rounded(values, digits)
            values = np.where(short.astype(stored.dtype) == stored, short, values)
    return values[()]


def rounded(values: Array, digits: int) -> Array:
    """Return ``values`` to so many significant ``digits``; NaN for 0 and for infinity."""
    places = digits - 1 - np.floor(np.log10(np.abs(values)))
    # Only the positive powers of ten are exact.
    power = 10 ** np.abs(places)
    up, down = np.where(places > 0, power, 1), np.where(places > 0, 1, power)
    return np.rint(values * up / down) * down / up


def as_codes(title: str, series: pd.Series, labels: pd.Index) -> Array:
    if series.dtype == "category":
        codes, seen = series.array.codes, series.array.categories
    else:
        codes, seen = pd.factorize(series)
    positions = {label: float(position) for position, label in enumerate(labels)}
    found = np.array([positions.get(label, -1.0) for label in seen] + [np.nan])
    values = found.take(codes)
    unknown = values < 0
    refuse_rows(
        unknown,
        series.index,
        f"{title} has the unknown labels {listing(seen[pd.unique(codes[unknown])].tolist())}",
        f"The kernel's labels are {listing(labels)}. Mend differences of case, spaces or type, "
        "and replace any marker for 'not measured' with NaN.",
    )
    return values


def aligned(role: str, index: pd.Index | None, size: int, column: Column) -> Array | slice:
    """Return the positions that put a per-row argument in the order of ``column``."""
    if size != len(column):
        raise ValueError(
            f"{role} has {size:,} values but {column.title} has {len(column):,} rows. Give one "
            "value per row."
        )
    if index is None or column.index is None or index.equals(column.index):
        return slice(None)
    if index.is_unique and column.index.is_unique:
        positions = index.get_indexer(column.index)
        if np.all(positions >= 0):
            return positions
    raise ValueError(
        f"The index of {role} does not match that of {column.title}. Align them, or pass "
        ".to_numpy() to pair the rows by position."
    )


def read_counts(role: str, data: Any, column: Column) -> Array:
    """Return the frequency of each row of ``column``."""
    if data is None:
        return ones(len(column))
    counts = read_column(role, data, ())
    values = counts.values[aligned(role, counts.index, len(counts), column)]
    refuse_rows(
        ~((values >= 0) & (values < np.inf) & (values == np.floor(values))),
        column.index,
        f"{role} is not a whole number of observations",
        "Frequencies count repeated rows; survey weights here would shrink every standard error.",
        values,
    )
    return values
