"""Applies the left side of a fitted formula to new rows."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._typing import Array
from upgradedmix.inputs.columns import as_numbers, is_partitioned
from upgradedmix.inputs.parameters import Variables
from upgradedmix.inputs.table import kernel_on_rows, named_column
from upgradedmix.inputs.terms import Factor, as_operand, compares_with_text, names_in
from upgradedmix.kernels import Kernel


def by_formula(
    x: Any, variables: Variables, kernel: Kernel, atoms: Array, environment: EvalEnvironment
) -> Any:
    """Return the terms of x from a table that has their columns, and any other x as it is."""
    terms = variables.x_names or []
    needs = {term: _names(term) for term in terms}
    raw = {name for names in needs.values() for name in names}
    if isinstance(x, pd.Series) and x.name in raw - {*terms}:
        raise ValueError(
            f"The model's x is {listing(terms)}, and a Series named {x.name!r} may or may not have "
            "been transformed. Pass .to_frame() if it is raw, and otherwise .to_numpy()."
        )
    table = _as_table(x, raw)
    if table is None or not terms:
        return x
    if {*terms} <= {*table.columns}:
        return table[terms]
    if not (raw - {*terms}) & {*table.columns}:
        return x
    values = {}
    for term, names in needs.items():
        if term in table.columns or not names:
            values[term] = named_column(table, term, "The model")
            continue
        _require_repeatable(term, table, environment)
        data = {name: named_column(table, name, "The formula") for name in names}
        for name, column in data.items():
            title, is_labels = f"Column {name!r}", kernel.categorical or compares_with_text(term)
            if not is_labels:
                data[name] = column = pd.Series(as_numbers(title, column), table.index)
            # A comparison would quietly turn a missing value into False.
            refuse_rows(column.isna().to_numpy(), table.index, f"{name} is missing", "Fill it in.")
            if is_labels and (order := variables.x_orders.get(name)):
                remedy = f"The fit had {listing(order)}."
                unknown = ~column.isin(order).to_numpy()
                refuse_rows(unknown, table.index, f"{name} has a new label", remedy, column)
                data[name] = column.astype(object).astype(pd.CategoricalDtype(order, ordered=True))
            elif is_labels:
                data[name] = as_operand(title, column, [term])
        values[term] = Factor(term, environment.namespace, data)(data)
        if kernel.located and not kernel.per_row and len(data) == 1:
            fitted = kernel.place(atoms).reshape(len(atoms), -1)[:, terms.index(term)]
            _require_raw(term, data[names[0]], values[term], fitted)
    return pd.DataFrame(values, table.index)


def with_columns(kernel: Kernel, x: Any) -> Kernel:
    """Return ``kernel`` with the columns that it names, if ``x`` is a table."""
    table = _as_table(x, {*kernel.column_names.values()}) if kernel.column_names else None
    return kernel if table is None else kernel_on_rows(kernel, table, slice(None))


def _require_raw(term: str, given: pd.Series, transformed: Any, fitted: Array) -> None:
    """Refuse a column that seems transformed already, as ``np.log(table)`` keeps the names."""
    if len(given) and pd.api.types.is_numeric_dtype(given):
        ends = fitted.min(), fitted.max()
        if given.between(*ends).all() and not pd.Series(transformed).between(*ends).any():
            raise ValueError(
                f"A table is taken as raw, but its values lie in the fitted range of {term}, and "
                "none does once transformed. Pass x on the model's scale, as an array."
            )


def _as_table(x: Any, raw: set[str]) -> pd.DataFrame | None:
    """Return ``x`` as a table if it names its columns."""
    if is_partitioned(x):
        x = x.compute()
    if isinstance(x, pd.DataFrame):
        return x
    if isinstance(x, pd.Series) and x.index.inferred_type == "string" and raw & {*x.index}:
        return x.to_frame().T
    if isinstance(x, Mapping):
        return pd.DataFrame(x if any(map(pd.api.types.is_list_like, x.values())) else [x])
    is_records = isinstance(x, list) and len(x) and isinstance(x[0], Mapping)
    return pd.DataFrame(x) if is_records or (isinstance(x, np.ndarray) and x.dtype.names) else None


def _names(term: str) -> list[str]:
    try:
        return [name for name in names_in(term) if name not in ("np", "numpy")]
    except ValueError:
        return []


def _require_repeatable(term: str, table: pd.DataFrame, environment: EvalEnvironment) -> None:
    """Refuse a term that could now mean something else than it did in the fit."""
    unknown = [name for name in _names(term) if name not in table.columns]
    for node in ast.walk(ast.parse(term)):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) not in ("I", "C", "Q"):
            module, _, last = name.rpartition(".")
            is_numpy = module in ("np", "numpy")
            found = getattr(np, last, None) if is_numpy else environment.namespace.get(name)
            is_ufunc = isinstance(found, np.ufunc) and (is_numpy or found.__name__ == name)
            if not (is_ufunc or last in ("abs", "clip", "round", "where")):
                unknown.append(name)
    if unknown:
        raise ValueError(
            f"x has raw columns, but the term {term!r} also needs {listing(unknown)}. Only "
            "columns, written-out numbers and NumPy's elementwise functions are applied again. "
            "Transform x as in the fit, and pass it as an array."
        )
