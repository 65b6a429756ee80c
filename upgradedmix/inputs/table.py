"""Reads the arguments of ``from_formula`` that give one value for each row of its table."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inputs.columns import Column, aligned, as_numbers
from upgradedmix.inputs.labels import refuse_slips, tidy
from upgradedmix.kernels import Kernel

MAX_GROUPS = 10_000


@record
class Grouping:
    """The variable ``name`` has, in each row, the label at that position of ``labels``."""

    name: str
    labels: list[Any]
    codes: Array

    def require_exact(self, exact: Array) -> None:
        """Refuse a group that has none of the rows marked ``exact``."""
        counts = np.bincount(self.codes[exact], minlength=len(self.labels))
        lacking = [self.labels[k] for k in np.flatnonzero(counts == 0)]
        if lacking:
            raise ValueError(
                f"The group {listing(lacking)} of by ({self.name!r}) has no exact value. Merge it "
                "with another group, or leave it out with subset=."
            )


def as_table(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    try:
        return pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"data must be a DataFrame, or a dict of equally long columns ({error})."
        ) from None


def rows_of(table: pd.DataFrame) -> Column:
    return Column("data", np.broadcast_to(0.0, len(table)), table.index, None)


def named_column(table: pd.DataFrame, name: str, role: str) -> pd.Series:
    if name not in table.columns:
        columns = {str(column).casefold(): column for column in table.columns}
        near = [columns[each] for each in get_close_matches(name.casefold(), columns, 1, 0.7)]
        advice = (
            f"The nearest is {near[0]!r}; a formula quotes names with spaces or dots as Q('a b')."
            if near
            else "If those look wrong, check the separator and header row given to read_csv."
        )
        raise ValueError(
            f"{role} names {name!r}, which is not a column of data. Its columns are "
            f"{listing(table.columns)}. {advice}"
        )
    column = table[name]
    if column.ndim > 1:
        raise ValueError(f"data has several columns named {name!r}. Rename or drop all but one.")
    return column


def _series(role: str, given: Any, table: pd.DataFrame) -> pd.Series:
    """Return a column, named or given, in the table's order."""
    if isinstance(given, str):
        return named_column(table, given, role)
    if not pd.api.types.is_list_like(given) or np.ndim(given) != 1:
        raise TypeError(f"{role} must be a column's name, or one value per row; got {given!r}.")
    series = pd.Series(given)
    index = given.index if isinstance(given, pd.Series) else None
    return series.iloc[aligned(role, index, len(series), rows_of(table))].set_axis(table.index)


def per_row(role: str, given: Any, table: pd.DataFrame, chosen: Array | slice) -> Array:
    """Return a column, named or given, as floats for the ``chosen`` rows."""
    title = f"{role} ({given!r})" if isinstance(given, str) else role
    return as_numbers(title, _series(role, given, table).iloc[chosen])


def kernel_on_rows(kernel: Kernel, table: pd.DataFrame, rows: Array | slice) -> Kernel:
    """Return the kernel with its per-row arguments, named or given, at the positions ``rows``."""
    arguments = {
        name: per_row(name, each, table, rows) for name, each in kernel.column_names.items()
    }
    for name, values in kernel.per_row.items():
        arguments[name] = values[aligned(name, kernel.row_index, len(values), rows_of(table))][rows]
    for name, values in arguments.items():
        remedy = "Fill it in, or leave those rows out: in from_formula, with subset=."
        refuse_rows(np.isnan(values), table.index[rows], f"{name} is missing", remedy)
    return kernel.with_rows(table.index[rows], **arguments)


def read_subset(subset: Any, table: pd.DataFrame) -> Array | slice:
    """Return the positions of the rows in ``subset``: a mask, or index labels."""
    if subset is None:
        return slice(None)
    if not pd.api.types.is_list_like(subset, allow_sets=False):
        raise TypeError(f"subset must be a boolean mask or a list of index labels; got {subset!r}.")
    series = pd.Series(subset)
    if pd.api.types.infer_dtype(series) == "boolean":
        mask = per_row("subset", subset, table, slice(None))
        refuse_rows(np.isnan(mask), table.index, "subset is missing", "Use .fillna(False).")
        return np.flatnonzero(mask)
    like_mask = len(series) == len(table) and series.isin([0, 1]).all()
    if series.duplicated().any() and (like_mask or not table.index.has_duplicates):
        raise ValueError(
            f"subset repeats the index labels {listing(series[series.duplicated()].unique())}. "
            "If it is a mask of 0 and 1, pass subset.astype(bool)."
        )
    series = series.drop_duplicates()
    positions, absent = table.index.get_indexer_non_unique(series)
    if len(absent):
        raise ValueError(
            f"subset holds labels that data lacks: {listing(series.iloc[absent].to_numpy())}."
        )
    return positions


def refuse_totals(table: pd.DataFrame, chosen: Array | slice, columns: list[str]) -> None:
    """Refuse a spreadsheet's last row, called "Total", that adds up one of ``columns``."""
    used = len(table) > 2 and (isinstance(chosen, slice) or len(table) - 1 in chosen)
    if not used or not any("total" in str(cell).casefold() for cell in table.iloc[-1]):
        return
    for name in columns:
        values = pd.to_numeric(table[name].astype(object), errors="coerce").astype(float).to_numpy()
        if values[-1] and np.isclose(values[-1], np.nansum(values[:-1]), rtol=1e-4, atol=0):
            raise ValueError(
                f"The last row of data is the total of {name!r}, not an observation. Drop it, as "
                "with data.iloc[:-1]."
            )


def read_selection(given: Any, table: pd.DataFrame, rows: Array, exact: Array) -> Array:
    """Return the probability of selection at ``rows``. Only the ``exact`` ones need one."""
    values = per_row("selection_prob", given, table, rows)
    refuse_rows(
        ~((values > 0) & (values <= 1)) & (exact | ~np.isnan(values)),
        table.index[rows],
        "selection_prob is missing or outside (0, 1]",
        "Give each row's probability of being measured exactly, not its weight or a percentage. "
        "Rows that had no chance of it cannot be represented: leave them out with subset=.",
        values,
    )
    return values


def read_groups(by: Any, table: pd.DataFrame, rows: Array) -> Grouping:
    """Read ``by`` at ``rows``: a column, named or given, or a list of columns' names."""
    several = (
        isinstance(by, list) and 0 < len(by) < len(table) and all(isinstance(b, str) for b in by)
    )
    keys = [_series("by", each, table).iloc[rows] for each in (by if several else [by])]
    names = ["group" if key.name is None else str(key.name) for key in keys]
    factors = []
    for name, key in zip(names, keys, strict=True):
        title, (codes, labels) = f"by ({name!r})", pd.factorize(key, sort=True)
        remedy = "Fill it in, or leave those rows out with subset=."
        refuse_rows(codes < 0, key.index, f"{title} is missing", remedy)
        factors.append((codes, tidy(labels.tolist())))
        # "unknown" is a fair name for a group; two spellings of one group are not.
        words = [label for label in factors[-1][1] if str(label).strip().casefold() == "unknown"]
        refuse_slips(title, factors[-1][1], words[:1])
    shape = [len(labels) for _, labels in factors]
    codes, seen = pd.factorize(
        np.ravel_multi_index([each for each, _ in factors], shape), sort=True
    )
    name = ", ".join(names)
    if len(seen) > MAX_GROUPS:
        raise ValueError(f"by ({name!r}) has {len(seen):,} groups; the limit is {MAX_GROUPS:,}.")
    parts = [
        [labels[place] for place in places]
        for (_, labels), places in zip(factors, np.unravel_index(seen, shape), strict=True)
    ]
    found = (
        parts[0]
        if len(parts) == 1
        else [", ".join(map(str, each)) for each in zip(*parts, strict=True)]
    )
    return Grouping(name, found, codes)
