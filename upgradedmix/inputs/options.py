"""Checks of the options of ``fit`` and of the results' methods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._names import Names, in_order
from upgradedmix._typing import Array
from upgradedmix.inference.problem import Problem
from upgradedmix.inputs.columns import as_typed, by_row, read_column
from upgradedmix.inputs.reading import z_shape
from upgradedmix.routes.samples import distinct
from upgradedmix.routes.scan import box_grid

MAX_GRID = 10**6


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_share(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a number strictly between 0 and 1; got {value!r}.")


def check_count(name: str, value: Any, least: int) -> None:
    if not (
        isinstance(value, Real) and least <= float(value) < np.inf and float(value).is_integer()
    ):
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def read_points(name: str, values: Any, dim: int, *orders: Names) -> list[Any]:
    """Read one point of ``dim`` numbers, or a list of points."""
    wanted = "a number" if dim == 1 else f"a point of {dim} numbers"
    error = ValueError(f"{name} must be {wanted}, or a list of those; got {values!r}.")
    values = as_typed(in_order(name, values, *orders))
    try:
        points = np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise error from None
    if not points.size or points.ndim > 1 + (dim > 1) or (dim > 1 and points.shape[-1:] != (dim,)):
        raise error
    return points.ravel().tolist() if dim == 1 else [*map(tuple, points.reshape(-1, dim).tolist())]


def read_widths(half_width: Any, names: list[str]) -> Array:
    """Read one positive number, or one for each of ``names``, in order or by name."""
    if isinstance(half_width, Mapping | pd.Series):
        half_width = pd.Series(half_width).reindex(names)
    widths = np.asarray(half_width, dtype=float)
    if widths.shape not in ((), (len(names),)) or not np.all(widths > 0):
        raise ValueError(
            f"half_width must be positive: one number, or one for each of {listing(names)}."
        )
    return np.broadcast_to(widths, len(names))


def read_grid(grid: Any, orders: Sequence[Names], problem: Problem) -> Problem:
    """Return the problem on ``grid``: an array, or a count to spread over the data."""
    if problem.kernel.z_labels is not None:
        raise ValueError("grid does not apply to categories, whose support is their labels.")
    if np.ndim(grid) == 0:
        check_count("grid", grid, 2)
    size = int(grid) if np.ndim(grid) == 0 else len(grid)
    if not 0 < size <= MAX_GRID:
        raise ValueError(f"grid must have from 1 to {MAX_GRID:,} points; got {size:,}.")
    if np.ndim(grid) == 0:
        route = problem.route()
        homes = route.homes(np.arange(len(route.rows)))
        known = np.concatenate([homes, problem.direct.points])
        known = known[~by_row(np.isinf(known))]
        spread = box_grid(known.min(axis=0), known.max(axis=0), size)
        endless = homes[by_row(np.isinf(homes))]
        return replace(problem, grid=distinct(np.concatenate([spread, endless])))
    column = read_column("grid", grid, z_shape(problem.kernel)).in_order(*orders)
    column.refuse_missing("Leave those points out.")
    points = column.values - problem.origin
    if problem.kernel.has_soft_support:
        # A default limit only steadies the fit, as a grid does too.
        reach = np.clip([points.min(axis=0), points.max(axis=0)], *problem.allowed)
        low, high = problem.bounds
        problem = replace(problem, bounds=(np.minimum(low, reach[0]), np.maximum(high, reach[1])))
    low, high = (end + problem.origin for end in problem.bounds)
    outside = by_row(points != np.clip(points, *problem.bounds)) | (
        by_row(np.isinf(points)) & problem.kernel.random_sample
    )
    refuse_rows(
        outside,
        column.index,
        "grid is outside the support",
        f"That runs from {low} to {high}. Leave those points out, or give a wider support=.",
        column.values,
    )
    return problem.on_grid(column.values)
