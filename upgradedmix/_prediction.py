"""Posterior means of functions of z, for single units."""

from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import refuse_rows
from upgradedmix._model_fit import ModelFit
from upgradedmix.inference.prediction import posterior_means
from upgradedmix.inputs.new_rows import by_formula, with_columns
from upgradedmix.inputs.parameters import Parameters, Variables
from upgradedmix.inputs.reading import check_kernel, kernel_in_order, read_indirect
from upgradedmix.inputs.study import Reduced
from upgradedmix.inputs.terms import caller_environment
from upgradedmix.kernels import Kernel


def predictions(
    fit: ModelFit, x: Any, parameters: Parameters, kernel: Kernel | None, variables: Variables
) -> pd.DataFrame:
    """Return one column per parameter, for ``x`` or else the model's own indirect rows."""
    if fit.groups:
        if x is not None or kernel is not None:
            raise ValueError("With by=, new rows need their group: use groups[label].predict(x).")
        frames = [
            predictions(group, None, parameters, None, variables) for group in fit.groups.values()
        ]
        return pd.concat(frames).iloc[np.argsort(np.concatenate(fit.x_rows))]
    if kernel is None:
        kernel = fit.kernel
        if x is not None and kernel.per_row:
            name = next(iter(kernel.per_row))
            raise ValueError(
                f"The fitted kernel has a {name} for each of its own rows. For new rows, give "
                "kernel= with theirs: as numbers, or as the name of a column of x."
            )
    else:
        _check_like(kernel, fit.kernel, x)
        kernel = kernel_in_order(with_columns(kernel, x), variables.x_names, variables.names)
    column = fit.study.x.column
    if x is None and isinstance(fit.study.x, Reduced):
        raise ValueError("The rows of Dask data are not kept. Give x, such as one partition of it.")
    if x is not None:
        atoms = fit.distribution.support
        x = by_formula(x, variables, kernel, atoms, caller_environment(2))
        single = not pd.api.types.is_list_like(x) or np.ndim(x) == len(kernel.x_shape)
        orders = variables.x_names, variables.names
        kernel, sample, _ = read_indirect([x] if single else x, kernel, None, "refuse", *orders)
        column = sample.column
    log_density, *means = posterior_means(
        fit.parts[0].likelihood.placement, kernel, column.values, [each for _, each in parameters]
    )
    refuse_rows(
        log_density == -np.inf,
        column.index,
        "No atom of the fitted distribution can produce x",
        "There the posterior is undefined; leave those rows out.",
        column.values,
    )
    names = (name for name, _ in parameters)
    return pd.DataFrame(dict(zip(names, means, strict=True)), column.index, copy=False)


def _check_like(kernel: Kernel, fitted: Kernel, x: Any) -> None:
    check_kernel(kernel)
    if x is None:
        raise ValueError("kernel describes new rows, so give their x too.")
    same_z = kernel.dim == fitted.dim and np.array_equal(kernel.z_labels, fitted.z_labels)
    if not (kernel.is_known and same_z):
        raise ValueError(
            f"kernel must have all its arguments, and the same z as {fitted!r}; got {kernel!r}."
        )
