"""Splits a table into indirect rows, direct rows and pairs, by a formula ``x ~ z``."""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment, Term

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._typing import Array
from upgradedmix.inputs.columns import Column, aligned, as_numbers, by_row, read_counts
from upgradedmix.inputs.terms import Factor, inverse, names_in, parse, plain_variable
from upgradedmix.kernels import Kernel


@dataclass(frozen=True)
class Split:
    """The arguments of `UpgradedMixture` that a formula stands for."""

    x: pd.DataFrame
    z: pd.DataFrame
    kernel: Kernel
    x_freq: Array | None
    z_freq: Array | None
    pairs: tuple[Any, ...]
    dropped: int
    own_scales: dict[str, str]
    """For each column behind z, the expression in ``z`` that gives it back."""


@dataclass(frozen=True)
class _Side:
    present: Array
    values: pd.DataFrame
    """One row for each row that is present."""

    def rows(self, chosen: Array) -> pd.DataFrame:
        return self.values if chosen[self.present].all() else self.values[chosen[self.present]]


def split_table(
    formula: str,
    data: Any,
    kernel: Kernel,
    subset: Any,
    freq_weights: Any,
    environment: EvalEnvironment,
) -> Split:
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'reported ~ measured'; got {formula!r}.")
    x_terms, z_terms = parse(formula)
    if not (x_terms and z_terms):
        raise ValueError(
            f"The formula {formula!r} needs the indirect measurement on the left and the exact "
            "one on the right, as in 'reported ~ measured'."
        )
    table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    chosen = _subset(subset, table)
    counts = None if freq_weights is None else _per_row("freq_weights", freq_weights, table)[chosen]
    arguments = {
        name: _per_row(name, column, table) for name, column in kernel.column_names.items()
    }
    for name, values in kernel.per_row.items():
        arguments[name] = values[aligned(name, kernel.row_index, len(values), _rows_of(table))]
    table = table.iloc[chosen]
    x = _evaluate(x_terms, table, not kernel.categorical, environment)
    z = _evaluate(z_terms, table, not kernel.categorical, environment)
    indirect, direct, paired = x.present & ~z.present, z.present & ~x.present, x.present & z.present
    blank = ~(x.present | z.present)
    if counts is not None:
        counts = read_counts(
            "freq_weights", np.where(blank & np.isnan(counts), 1, counts), _rows_of(table)
        )
    arguments = {name: values[chosen][indirect] for name, values in arguments.items()}
    if arguments:
        for name, values in arguments.items():
            refuse_rows(
                np.isnan(values),
                table.index[indirect],
                f"{name} is missing",
                "Fill it in, or leave those rows out with subset=.",
            )
        kernel = kernel.with_rows(table.index[indirect], **arguments)

    def counts_of(rows: Array) -> Array | None:
        return None if counts is None else counts[rows]

    return Split(
        x.rows(indirect),
        z.rows(direct),
        kernel,
        counts_of(indirect),
        counts_of(direct),
        (x.rows(paired), z.rows(paired), counts_of(paired)),
        int(np.count_nonzero(blank) if counts is None else counts[blank].sum()),
        _own_scales(z_terms, table),
    )


def _rows_of(table: pd.DataFrame) -> Column:
    return Column("data", np.broadcast_to(0.0, len(table)), table.index, None)


def _column(table: pd.DataFrame, name: str, role: str) -> pd.Series:
    if name not in table.columns:
        raise ValueError(
            f"{role} names {name!r}, which is not a column of data. Its columns are "
            f"{listing(table.columns)}. If those look wrong, check the separator and header row "
            "given to read_csv."
        )
    column = table[name]
    if column.ndim > 1:
        raise ValueError(f"data has several columns named {name!r}. Rename or drop all but one.")
    return column


def _per_row(role: str, given: Any, table: pd.DataFrame) -> Array:
    """Return a column, named or given, as floats in the table's order."""
    if isinstance(given, str):
        return as_numbers(f"{role} ({given!r})", _column(table, given, role))
    series = pd.Series(given)
    order = aligned(
        role, given.index if isinstance(given, pd.Series) else None, len(series), _rows_of(table)
    )
    return as_numbers(role, series)[order]


def _subset(subset: Any, table: pd.DataFrame) -> Array | slice:
    """Return the positions of the rows in ``subset``: a mask, or index labels."""
    if subset is None:
        return slice(None)
    if not pd.api.types.is_list_like(subset):
        raise TypeError(f"subset must be a boolean mask or a list of index labels; got {subset!r}.")
    series = pd.Series(subset)
    if pd.api.types.infer_dtype(series) == "boolean":
        mask = _per_row("subset", subset, table)
        refuse_rows(np.isnan(mask), table.index, "subset is missing", "Use .fillna(False).")
        return np.flatnonzero(mask)
    positions, absent = table.index.get_indexer_non_unique(series)
    if len(absent):
        raise ValueError(
            f"subset holds labels that data lacks: {listing(series.iloc[absent].to_numpy())}."
        )
    return positions


def _columns_in(terms: list[Term], table: pd.DataFrame) -> list[str]:
    names = (name for term in terms for factor in term.factors for name in names_in(factor.code))
    return [name for name in dict.fromkeys(names) if name in table.columns]


def _evaluate(
    terms: list[Term], table: pd.DataFrame, numeric: bool, environment: EvalEnvironment
) -> _Side:
    """Evaluate one side on the rows that have it, since transforms mishandle missing values."""
    for term in terms:
        if len(term.factors) > 1:
            raise ValueError(f"The interaction {term.name()!r} is not a measurement. Use I(a * b).")
        code = term.factors[0].code
        if not _columns_in([term], table):
            _column(
                table,
                (names_in(code) or [code])[-1 if plain_variable(code) is None else 0],
                "The formula",
            )
    columns = {name: _column(table, name, "The formula") for name in _columns_in(terms, table)}
    for name, column in columns.items():
        compared = any(
            _compares_with_text(term.factors[0].code)
            for term in terms
            if name in names_in(term.factors[0].code)
        )
        if numeric and not compared:
            columns[name] = pd.Series(
                as_numbers(f"Column {name!r}", column), table.index, copy=False
            )
    absent = np.array([column.isna().to_numpy() for column in columns.values()])
    present = ~by_row(absent.T)
    refuse_rows(
        ~present & ~absent.all(axis=0),
        table.index,
        f"Only some of {listing(list(columns))} are present",
        "A measurement needs all of them: blank the rest, or leave those rows out with subset=.",
    )
    index = table.index if present.all() else table.index[present]
    data = {name: column if present.all() else column[present] for name, column in columns.items()}
    values = {}
    for term in terms:
        code = term.factors[0].code
        result = Factor(code, environment)(data)
        if np.shape(result) != (len(index),):
            raise ValueError(
                f"The term {code!r} must give one value per row; got shape {np.shape(result)}."
            )
        series = pd.Series(getattr(result, "array", result), index, copy=False)
        refuse_rows(
            series.isna().to_numpy(),
            index,
            f"The term {code!r} is undefined",
            "Change the transform, or leave those rows out with subset=.",
        )
        values[plain_variable(code) or term.name()] = series
    return _Side(
        present,
        pd.DataFrame({name: series.array for name, series in values.items()}, index, copy=False),
    )


def _compares_with_text(code: str) -> bool:
    return any(
        isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and node.value not in names_in(code)
        for node in ast.walk(ast.parse(code.strip()))
    )


def _own_scales(terms: list[Term], table: pd.DataFrame) -> dict[str, str]:
    scales = {}
    for axis, term in enumerate(terms):
        name, *others = _columns_in([term], table)
        expression = inverse(
            term.factors[0].code, name, "z" if len(terms) == 1 else f"z[:, {axis}]"
        )
        if expression is not None and not others:
            scales[name] = expression
    return scales
