"""Splits a table into indirect rows, direct rows and pairs, by a formula ``x ~ z``."""

from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment, Term

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inputs.columns import aligned, as_numbers, read_counts
from upgradedmix.inputs.labels import refuse_slips
from upgradedmix.inputs.scales import Scale
from upgradedmix.inputs.table import (
    Grouping,
    as_table,
    kernel_on_rows,
    named_column,
    per_row,
    read_groups,
    read_selection,
    read_subset,
    refuse_totals,
    rows_of,
)
from upgradedmix.inputs.terms import (
    Factor,
    as_operand,
    compares_with_text,
    inverse,
    names_in,
    parse,
    plain_variable,
)
from upgradedmix.kernels import Kernel, MultivariateNormal


@record
class Split:
    """The arguments of `UpgradedMixture` that a formula stands for."""

    x: Any
    """A table, or the `Reduced` rows of partitions."""
    z: pd.DataFrame
    kernel: Kernel
    x_freq: Array | None
    z_freq: Array | None
    pairs: tuple[Any, ...]
    dropped: int
    own_scales: dict[str, Scale]
    """For each column behind z, what gives it back."""
    selection: Array | None
    """For the direct rows and then the pairs."""
    x_selection: Array | None
    grouping: Grouping | None
    """For the indirect rows, the direct rows and then the pairs."""
    x_orders: dict[str, list[Any]]
    """The labels of each ordered column behind x."""


@record
class _Side:
    present: Array
    values: pd.DataFrame
    """One row for each row that is present."""
    columns: dict[str, pd.Series]
    """The same rows before any transform."""

    def rows(self, chosen: Array) -> pd.DataFrame:
        return self.values.iloc[_run_of(chosen[_run_of(self.present)])]


def _run_of(marks: Array) -> Array | slice:
    """Return ``marks`` as a slice, which copies nothing, if they all stand together."""
    first = int(marks.argmax()) if len(marks) else 0
    run = slice(first, first + np.count_nonzero(marks))
    return run if marks[run].all() else marks


def split_table(
    formula: str,
    data: Any,
    kernel: Kernel,
    subset: Any,
    freq_weights: Any,
    by: Any,
    selection_prob: Any,
    environment: EvalEnvironment,
) -> Split:
    x_terms, z_terms = parse(formula)
    if not (x_terms and z_terms):
        raise ValueError(
            f"The formula {formula!r} needs the indirect measurement on the left and the exact "
            "one on the right, as in 'reported ~ measured'."
        )
    whole = as_table(data)
    chosen = read_subset(subset, whole)
    counts = None
    if freq_weights is not None:
        counts = per_row("freq_weights", freq_weights, whole, chosen)
        chosen, counts = np.arange(len(whole))[chosen][counts != 0], counts[counts != 0]
    x_codes, z_codes = _codes(x_terms, whole), _codes(z_terms, whole)
    if len(z_codes) > 1 and kernel.dim == 1 and not isinstance(kernel, MultivariateNormal):
        raise ValueError(
            f"{kernel!r} takes one measurement on the right of the formula; got "
            f"{listing(z_codes)}. There are no covariates: to fit groups apart, use by=."
        )
    table = whole[_columns_in(x_codes + z_codes, whole)].iloc[chosen]
    x = _evaluate(x_codes, table, kernel.categorical, kernel.x_labels, environment)
    z = _evaluate(z_codes, table, kernel.categorical, kernel.z_labels, environment)
    refuse_totals(whole, chosen, list(table.columns))
    indirect, direct, paired = x.present & ~z.present, z.present & ~x.present, x.present & z.present
    blank = ~(x.present | z.present)
    if counts is not None:
        counts = read_counts(
            "freq_weights", np.where(blank & np.isnan(counts), 1, counts), rows_of(table)
        )

    def positions(*kinds: Array) -> Array:
        return np.concatenate([np.arange(len(whole))[chosen][kind] for kind in kinds])

    if kernel.column_names or kernel.per_row:
        kernel = kernel_on_rows(kernel, whole, positions(indirect))
    selection = x_selection = grouping = None
    if selection_prob is not None or by is not None:
        rows = positions(indirect, direct, paired)
        if selection_prob is not None:
            exact = np.arange(len(rows)) >= np.count_nonzero(indirect)
            chances = read_selection(selection_prob, whole, rows, exact)
            selection, x_selection = chances[exact], chances[~exact]
        if by is not None and len(rows):
            grouping = read_groups(by, whole, rows)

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
        _own_scales(z_codes, table, z, kernel.categorical),
        selection,
        x_selection,
        grouping,
        {
            name: column.cat.categories.tolist()
            for name, column in x.columns.items()
            if column.dtype == "category" and column.cat.ordered
        },
    )


def _codes(terms: list[Term], table: pd.DataFrame) -> list[str]:
    """Return the Python expression of each term, which must use some column."""
    codes = []
    for term in terms:
        if len(term.factors) > 1:
            raise ValueError(f"The interaction {term.name()!r} is not a measurement. Use I(a * b).")
        code = term.factors[0].code
        # Names from R, such as "HSV.gold", are not Python.
        code = f"Q({code!r})" if code in table.columns and not code.isidentifier() else code
        if not _columns_in([code], table):
            names = [name for name in names_in(code) if name != "np"]
            dotted = code.replace(".", "_").isidentifier()
            named_column(table, code if dotted or not names else names[-1], "The formula")
        codes.append(code)
    return codes


def _columns_in(codes: list[str], table: pd.DataFrame) -> list[str]:
    names = (name for code in codes for name in names_in(code))
    return [name for name in dict.fromkeys(names) if name in table.columns]


def _evaluate(
    codes: list[str],
    table: pd.DataFrame,
    categorical: bool,
    labels: Any,
    environment: EvalEnvironment,
) -> _Side:
    """Evaluate one side on the rows that have it, since transforms mishandle missing values."""
    columns = {name: named_column(table, name, "The formula") for name in _columns_in(codes, table)}
    as_labels = {}
    for name, column in columns.items():
        title, uses = f"Column {name!r}", [code for code in codes if name in names_in(code)]
        if not (categorical or any(map(compares_with_text, uses))):
            columns[name] = pd.Series(as_numbers(title, column), table.index, copy=False)
            continue
        as_labels[name] = uses
        if column.dtype.kind not in "fiub":
            positions, seen = pd.factorize(column)
            # A comparison would quietly turn "?" into False.
            refuse_slips(title, seen.tolist(), () if labels is None else labels)
            if column.dtype != "category" and all(map(plain_variable, uses)):
                # Text is slow to pick from and to hash, so it is read this once.
                coded = pd.Categorical.from_codes(positions, seen, validate=False)
                order = np.argsort([str(label) for label in seen], kind="stable")
                columns[name] = pd.Series(coded.reorder_categories(seen[order]), table.index)
    absent = np.array([column.isna().to_numpy() for column in columns.values()])
    present = ~np.asarray(absent.any(axis=0))
    refuse_rows(
        ~present & ~absent.all(axis=0),
        table.index,
        f"Only some of {listing(list(columns))} are present",
        "A measurement needs all of them: blank the rest, or leave those rows out with subset=.",
    )
    rows = _run_of(present)
    index = table.index[rows]
    data = {name: pd.Series(each.array[rows], index, copy=False) for name, each in columns.items()}
    for name in as_labels:
        data[name] = as_operand(f"Column {name!r}", data[name], as_labels[name])
    values = {}
    for code in codes:
        factor = Factor(code, environment.namespace, data)
        result = factor(data) if len(index) else np.empty(0)
        if np.shape(result) != (len(index),):
            raise ValueError(
                f"The term {code!r} must give one value per row; got shape {np.shape(result)}."
            )
        outside = any(hasattr(each, "iloc") for each in factor.namespace.values())
        if outside and isinstance(result, pd.Series):
            # Arithmetic with a Series that is not a column sorts the rows.
            role, side = f"the term {code!r}", rows_of(pd.DataFrame(index=index))
            result = result.iloc[aligned(role, result.index, len(result), side)]
        series = pd.Series(getattr(result, "array", result), index, copy=False)
        refuse_rows(
            series.isna().to_numpy(),
            index,
            f"The term {code!r} is undefined",
            "Change the transform, or leave those rows out with subset=.",
        )
        values[plain_variable(code) or code] = series.array
    return _Side(present, pd.DataFrame(values, index, copy=False), data)


def _own_scales(
    codes: list[str], table: pd.DataFrame, z: _Side, categorical: bool
) -> dict[str, Scale]:
    scales: dict[str, Scale] = {}
    for axis, code in enumerate(codes):
        name, *others = _columns_in([code], table)
        expression = inverse(code, name, "z")
        if expression is None or others or plain_variable(code):
            continue
        if categorical:
            scales[name] = expression
        else:
            after, before = (each.to_numpy(float) for each in (z.values[code], z.columns[name]))
            scales[name] = expression, axis, after, before
    return scales
