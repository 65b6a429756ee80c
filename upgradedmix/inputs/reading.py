"""Reads and checks the arrays of a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import refuse_rows
from upgradedmix._names import Names, in_order, names_on
from upgradedmix._typing import Array, Bounds
from upgradedmix.inputs.columns import Column, aligned, as_typed, by_row, read_column, read_counts
from upgradedmix.inputs.study import Reduced, Sample, Study
from upgradedmix.inputs.unknown import shaped, with_booleans
from upgradedmix.kernels import Kernel, Misclassification, MultivariateNormal, NormalLocationScale
from upgradedmix.kernels._base import Fault


def check_kernel(kernel: Any) -> None:
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"kernel must be a kernel, such as kernels.Normal(scale=0.5); got {kernel!r}."
        )


def check_missing(missing: Any) -> None:
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop'; got {missing!r}.")


def z_shape(kernel: Kernel) -> tuple[int, ...]:
    return () if kernel.dim == 1 else (kernel.dim,)


def read_study(
    x: Any, z: Any, kernel: Kernel, support: Any, x_freq: Any, z_freq: Any, pairs: Any, missing: str
) -> Study:
    check_kernel(kernel)
    check_missing(missing)
    if pairs is None:
        pairs = (None, None)
    units = isinstance(pairs, list) and all(isinstance(each, tuple) for each in pairs)
    if units or not isinstance(pairs, tuple | list) or len(pairs) not in (2, 3):
        raise TypeError("pairs must be two arrays (x, z), or (x, z, frequencies), equally long.")
    if not kernel.is_known:
        kernel = shaped(kernel, x, z, pairs)
    elif isinstance(kernel, Misclassification):
        kernel = with_booleans(kernel, z, pairs[1], None if isinstance(x, Reduced) else x)
    # The coordinates of z set the order of all others, unless they have meanings of their own.
    meanings = ["mean", "sd"] if isinstance(kernel, NormalLocationScale) else None
    z_column = read_column("z", z, z_shape(kernel), kernel.z_labels).in_order(meanings)
    paired_x, paired_z, dropped_pairs = _read_pairs(pairs, kernel, missing)
    paired_z = paired_z.in_order(z_column.names, meanings)
    z_names = z_column.names or paired_z.column.names
    kernel, indirect, dropped = read_indirect(x, kernel, x_freq, missing, z_names)
    paired_x = paired_x.in_order(indirect.column.names, z_names)
    x_names = indirect.column.names or paired_x.column.names
    kernel = kernel_in_order(kernel, x_names, z_names)
    whole_direct = Sample(z_column, read_counts("z_freq", z_freq, z_column))
    direct = whole_direct.take(_usable(whole_direct, z_column.missing, z_column.title, missing))
    if not kernel.per_row:
        _refuse_faults(kernel.x_faults(paired_x.column.values), paired_x.column)
    bounds = read_support(support, kernel, z_names, x_names)
    for column in (direct.column, paired_z.column):
        _refuse_faults(kernel.z_faults(column.values), column)
        if bounds is not None:
            outside = by_row((column.values < bounds[0]) | (column.values > bounds[1]))
            refuse_rows(
                outside,
                column.index,
                f"{column.title} is outside support",
                "Widen support, or drop those rows.",
                column.values,
            )
    if not indirect.size + direct.size + paired_z.size:
        raise ValueError("x and z are both empty. Give at least one observation.")
    dropped += whole_direct.size - direct.size + dropped_pairs
    return Study(kernel, indirect, direct, paired_x, paired_z, bounds, dropped)


def kernel_in_order(kernel: Kernel, x_names: Names, z_names: Names) -> Kernel:
    """Return the kernel with any labelled arguments in the order of the data's coordinates."""
    if not (isinstance(kernel, MultivariateNormal) and kernel.labelled):
        return kernel
    # Where the data name nothing, the arguments must still agree with each other.
    own = names_on(next(iter(kernel.labelled.values())).axes[-1])
    arguments = kernel.arguments()
    for name, value in kernel.labelled.items():
        if name == "cov" and names_on(value.index) is None:
            value = value.set_axis(value.columns)
        elif name == "cov" and names_on(value.columns) is None:
            value = value.set_axis(value.index, axis=1)
        value = in_order(name, value, x_names, z_names, own, axis=0)
        columns = (z_names, x_names) if name == "slope" else (x_names, z_names)
        arguments[name] = in_order(name, value, *columns, own)
    return type(kernel)(**arguments).replace(dim=kernel.dim, x_shape=kernel.x_shape)


def read_indirect(
    x: Any, kernel: Kernel, freq: Any, missing: str, *orders: Names
) -> tuple[Kernel, Sample, int]:
    """Return the usable rows of x, their kernel, and how many observations were dropped.

    ``orders`` are names to which those of its coordinates are matched.
    """
    if isinstance(x, Reduced):
        return kernel, x, x.dropped
    if kernel.column_names:
        name, column_name = next(iter(kernel.column_names.items()))
        raise ValueError(
            f"{name}={column_name!r} names a column, which needs from_formula. Here, pass numbers."
        )
    column = read_column("x", x, kernel.x_shape, kernel.x_labels).in_order(*orders)
    whole = Sample(column, read_counts("x_freq", freq, column))
    usable = _usable(whole, column.missing, column.title, missing)
    arguments = {
        name: values[aligned(name, kernel.row_index, len(values), column)]
        for name, values in kernel.per_row.items()
    }
    for name, values in arguments.items():
        usable &= _usable(whole, np.isnan(values) & usable, name, missing)
    if arguments:
        kernel = kernel.replace(
            row_index=None, **{name: values[usable] for name, values in arguments.items()}
        )
    sample = whole.take(usable)
    _refuse_faults(kernel.x_faults(sample.column.values), sample.column)
    return kernel, sample, whole.size - sample.size


def _usable(sample: Sample, absent: Array, title: str, missing: str) -> Array:
    counted = sample.counts > 0
    if missing != "drop":
        how = "pass missing='drop' to " if missing == "raise" else ""
        remedy = f"Fill them in, or {how}leave those rows out."
        refuse_rows(absent & counted, sample.column.index, f"{title} is missing (NaN)", remedy)
    return counted & ~absent


def _read_pairs(pairs: Any, kernel: Kernel, missing: str) -> tuple[Sample, Sample, int]:
    x = read_column("the x of pairs", pairs[0], kernel.x_shape, kernel.x_labels)
    z = read_column("the z of pairs", pairs[1], z_shape(kernel), kernel.z_labels)
    x = Column(x.role, x.values[aligned(x.role, x.index, len(x), z)], z.index, x.names)
    counts = read_counts("the frequency of pairs", pairs[2] if len(pairs) == 3 else None, z)
    whole = Sample(z, counts)
    usable = _usable(whole, x.missing, x.title, missing) & _usable(
        whole, z.missing, z.title, missing
    )
    paired_x = Sample(x, counts).take(usable)
    return paired_x, whole.take(usable), whole.size - paired_x.size


def _refuse_faults(faults: Iterable[Fault], column: Column) -> None:
    plain = column.title in ("x", "z")
    for fault in faults:
        text = fault.text if plain else f"In {column.title}, {fault.text}"
        refuse_rows(by_row(fault.rows), column.index, text, fault.remedy, column.values)


def read_support(support: Any, kernel: Kernel, *orders: Names) -> Bounds | None:
    """Read ``(low, high)``, one pair per coordinate, where None stands for no limit."""
    if support is None:
        return None
    if kernel.z_labels is not None:
        raise ValueError("support does not apply to categories. Leave labels out of the matrix.")
    wanted = "(low, high)" if kernel.dim == 1 else f"{kernel.dim} pairs (low, high)"
    given = support if kernel.dim == 1 else _by_coordinate(support, orders)
    try:
        pairs = np.array(as_typed(given), dtype=object).reshape(kernel.dim, 2)
        limits = np.where(np.equal(pairs, None), [-np.inf, np.inf], pairs).astype(float)
    except TypeError, ValueError:
        raise ValueError(f"support must be {wanted}; got {support!r}.") from None
    low, high = (
        np.maximum(limits[:, 0], kernel.domain[0]),
        np.minimum(limits[:, 1], kernel.domain[1]),
    )
    if not np.all(low < high):
        raise ValueError(
            f"support must be {wanted} with low < high, and overlap the values that z can take "
            f"under {kernel!r}; got {support!r}."
        )
    return (float(low[0]), float(high[0])) if kernel.dim == 1 else (low, high)


def _by_coordinate(support: Any, orders: tuple[Names, ...]) -> Any:
    """Return labelled limits, such as ``(z.min(), z.max())``, with a row for each coordinate."""
    if isinstance(support, tuple | list) and all(isinstance(each, pd.Series) for each in support):
        support = pd.DataFrame(list(support))
    if isinstance(support, pd.DataFrame):
        known = {name for order in orders for name in order or ()}
        support = support.T if known & set(names_on(support.columns) or ()) else support
    return in_order("support", support, *orders, axis=0)
