"""Reads from the data the shape or the labels of a kernel that is still to be estimated."""

from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import listing
from upgradedmix.inputs.columns import Column, as_frame, is_empty, is_partitioned
from upgradedmix.inputs.labels import classes_in
from upgradedmix.kernels import Kernel, Misclassification, MultivariateNormal


def shaped(kernel: Kernel, x: Any, z: Any, pairs: Any) -> Kernel:
    """Return ``kernel`` with enough known of it to read the samples."""
    if is_empty(pairs[0]) or is_empty(pairs[1]):
        raise ValueError(
            f"{kernel!r} has arguments left out, and there are no pairs (rows with both x and z) "
            "to estimate them from. Give the arguments, or give pairs."
        )
    if isinstance(kernel, MultivariateNormal):
        dim = as_frame("the z of pairs", pairs[1])[0].shape[1]
        if dim not in (2, 3):
            raise ValueError(f"{kernel!r} needs a z of 2 or 3 columns; got {dim}.")
        return kernel.replace(dim=dim, x_shape=(dim,))
    if not kernel.categorical:
        return kernel
    observed, true = _classes("x", pairs[0], x), _classes("z", pairs[1], z)
    if is_empty(x) and len(true) > len(observed):
        raise ValueError(
            f"No row lacks z, and z has more labels ({listing(true)}) than x "
            f"({listing(observed)}). If one stands for 'not validated', replace it with NaN."
        )
    if len(true) == 1 and true[0] in observed:
        # A class that chance has kept out of the pairs is still possible.
        true = observed
    return kernel.replace(x_labels=observed, z_labels=true, domain=(0.0, len(true) - 1.0))


def with_booleans(kernel: Misclassification, *samples: Any) -> Kernel:
    """Rename the labels 0 and 1 if the first sample that has rows is boolean, as ``~z`` needs."""
    table, first = kernel.matrix, next((each for each in samples if not is_empty(each)), None)
    if first is None or {*table.index} != {0, 1} or is_partitioned(first):
        return kernel
    seen = as_frame("z", first)[0].iloc[:, 0].dropna().head(100).tolist()
    if pd.api.types.infer_dtype(seen) != "boolean":
        return kernel
    columns = bool if {*table.columns} <= {0, 1} else None
    return Misclassification(table.rename(index=bool, columns=columns))


def _classes(role: str, *samples: Any) -> pd.Index:
    tables = [as_frame(role, sample) for sample in samples if not is_empty(sample)]
    title = Column(role, np.empty(0), None, tables[0][2]).title
    return classes_in(title, [frame.iloc[:, 0] for frame, _, _ in tables])
