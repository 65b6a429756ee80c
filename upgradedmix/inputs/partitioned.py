"""Reduces Dask collections where their partitions lie, to a few weighted rows.

The rule of a union of Gauss rules keeps their moments, so partitions merge in a tree.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from upgradedmix._typing import Array
from upgradedmix.inputs.columns import Column
from upgradedmix.inputs.formula import Split, split_table
from upgradedmix.inputs.reading import check_kernel, check_missing, read_indirect
from upgradedmix.inputs.scales import joined
from upgradedmix.inputs.study import Reduced
from upgradedmix.inputs.terms import Factor, parse
from upgradedmix.kernels import Kernel
from upgradedmix.routes.reduction import STEP, reduce_rows
from upgradedmix.routes.samples import Rows

# Far finer than the fit needs, so that its certificate holds for the original rows.
_STEP = STEP / 64
_FAN_IN = 8
_PROBED_ROWS = 100


def reduced_x(x: Any, kernel: Kernel, x_freq: Any, missing: str) -> Reduced:
    """Reduce a Dask array or Series."""
    from dask import delayed

    _check(kernel, x_freq=x_freq)
    check_missing(missing)
    if x.ndim > 1 and x.shape[1:] != (1,):
        raise ValueError(f"x must have one value per row for this kernel; got shape {x.shape}.")
    blocks = np.ravel(np.array(x.to_delayed(), dtype=object))
    sizes = x.chunks[0] if hasattr(x, "chunks") else np.zeros(len(blocks))
    starts = np.nan_to_num(np.cumsum([0, *sizes[:-1]])).astype(int).tolist()
    parts = [delayed(_block)(*each, kernel, missing) for each in zip(blocks, starts, strict=True)]
    return _merged(parts, _union, kernel)


def reduced_split(
    formula: str, data: Any, kernel: Kernel, freq_weights: Any, environment: Any, **unused: Any
) -> Split:
    """Split a Dask DataFrame. Its exact rows are gathered, and the others reduced."""
    from dask import delayed

    _check(kernel, **unused)
    if not (freq_weights is None or isinstance(freq_weights, str)):
        raise TypeError("With a Dask DataFrame, freq_weights must be the name of a column.")
    namespace, columns = {}, list(data.columns)
    for term in (term for side in parse(formula) for term in side):
        for factor in term.factors:
            namespace.update(Factor(factor.code, environment.namespace, columns).namespace)

    def split(table: pd.DataFrame) -> Split:
        scope = EvalEnvironment([namespace])
        return split_table(formula, table, kernel, None, freq_weights, None, None, scope)

    parts = [delayed(_partition)(part, split, kernel) for part in data.to_delayed()]
    return _merged(parts, _joined, kernel)


def _check(kernel: Kernel, **unused: Any) -> None:
    check_kernel(kernel)
    for name, value in unused.items():
        if value is not None:
            raise ValueError(
                f"{name} is not available with Dask data. Filter the rows first, give frequencies "
                "as a column to from_formula, or call .compute() to work in memory."
            )
    if not kernel.is_known:
        reason = "its arguments, which decide how rows are merged, are still to be estimated"
    elif kernel.per_row or kernel.column_names:
        reason = "its arguments vary by row"
    elif kernel.x_shape:
        reason = "its x has several columns"
    elif not (kernel.discrete or (kernel.smooth and kernel.located)):
        reason = "it is not known to be smooth, so its likelihood needs every row"
    else:
        return
    raise ValueError(
        f"Dask partitions cannot be merged under {kernel!r}: {reason}. Call .compute() to work in "
        "memory."
    )


def _merged(parts: list[Any], merge: Callable[..., Any], kernel: Kernel) -> Any:
    from dask import delayed

    while len(parts) > 1:
        starts = range(0, len(parts), _FAN_IN)
        parts = [delayed(merge)(parts[k : k + _FAN_IN], kernel) for k in starts]
    return parts[0].compute()


def _rule(x: Array, counts: Array, kernel: Kernel, names: Any, dropped: int) -> Reduced:
    rows = Rows(kernel, x, counts).tallied()
    if len(rows) and not kernel.discrete:
        rows = reduce_rows(rows, _STEP, always=True)
    return Reduced(Column("x", rows.x, None, names), np.array(rows.counts), dropped)


def _read(x: Any, kernel: Kernel, freq: Any, missing: str) -> Reduced:
    _, sample, dropped = read_indirect(x, kernel, freq, missing)
    return _rule(sample.column.values, sample.counts, kernel, sample.column.names, dropped)


def _block(x: Any, start: int, kernel: Kernel, missing: str) -> Reduced:
    if isinstance(x, np.ndarray):
        x = pd.DataFrame(x, pd.RangeIndex(start, start + len(x)), copy=False)
    return _read(x, kernel, None, missing)


def _union(parts: Sequence[Reduced], kernel: Kernel) -> Reduced:
    return _rule(
        np.concatenate([part.column.values for part in parts]),
        np.concatenate([part.counts for part in parts]),
        kernel,
        next(filter(None, (part.column.names for part in parts)), None),
        sum(part.dropped for part in parts),
    )


def _partition(
    table: pd.DataFrame, split: Callable[[pd.DataFrame], Split], kernel: Kernel
) -> Split:
    whole, first = split(table), split(table.iloc[: min(len(table) // 2, _PROBED_ROWS)])
    sides = ((each.x, each.z, *each.pairs[:2]) for each in (whole, first))
    for full, start in zip(*sides, strict=True):
        ours, theirs = full.iloc[: len(start)].to_numpy(), start.to_numpy()
        if len(start) and not (
            np.allclose(ours, theirs, rtol=1e-12, atol=0)
            if ours.dtype == float
            else np.all(ours == theirs)
        ):
            raise ValueError(
                f"A term in {list(full.columns)} depends on other rows, as center() does, so each "
                "Dask partition would get another transform. Write the constants out."
            )
    return replace(whole, x=_read(whole.x, kernel, whole.x_freq, "raise"), x_freq=None)


def _joined(parts: Sequence[Split], kernel: Kernel) -> Split:
    def stacked(pieces: Sequence[Any]) -> Any:
        if isinstance(pieces[0], pd.DataFrame):
            return pd.concat([piece for piece in pieces if len(piece)] or pieces[:1])
        return None if pieces[0] is None else np.concatenate(pieces)

    return replace(
        parts[0],
        x=_union([part.x for part in parts], kernel),
        z=stacked([part.z for part in parts]),
        z_freq=stacked([part.z_freq for part in parts]),
        pairs=tuple(map(stacked, zip(*(part.pairs for part in parts), strict=True))),
        dropped=sum(part.dropped for part in parts),
        own_scales={
            name: joined([part.own_scales[name] for part in parts]) for name in parts[0].own_scales
        },
    )
