"""Guesses of h(z) from x, to serve as control variates.

Any function of x is a valid control, so each is tabulated at a few thousand nodes and defined
between them by interpolation. However many rows there are, they are read once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse, special

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Function
from upgradedmix.routes.base import within
from upgradedmix.routes.samples import Direct, distinct, spaced
from upgradedmix.validation.categories import pair_table
from upgradedmix.validation.design import Design, as_columns
from upgradedmix.validation.regression import likely_values, linear_shifts
from upgradedmix.validation.taming import taming

_KNOTS = {1: 1024, 2: 96, 3: 24}
_ATOMS = 512
# A report can stand for a z beyond the exact ones by so many times what least squares makes of it.
_LEEWAY = 5


@record
class Control:
    """The mean of h under a distribution of z given each node."""

    points: Array
    average: Callable[[Array], Array]
    """Maps the values of each h at ``points`` to its mean at each node."""
    prior: float
    """Its coefficient, before the pairs adjust that."""
    safe_points: Array | None = None
    """Stand-ins within the range of z, for a function that is not defined everywhere."""
    left: Array | float = 0.0
    """The probability at each node that is left to the first control."""

    def __call__(self, functions: Sequence[Function]) -> Array:
        with np.errstate(all="ignore"):
            values = np.array([function(self.points) for function in functions], dtype=float)
            means = self.average(values)
            if not np.isfinite(means).all():
                safe = self.points if self.safe_points is None else self.safe_points
                values = np.where(np.isfinite(values), values, [each(safe) for each in functions])
                means = self.average(np.nan_to_num(values, posinf=0, neginf=0))
        return means


@record
class Controls:
    nodes: Array
    of_pairs: sparse.csr_array
    of_reports: sparse.csr_array
    """Each row's interpolation weights on the nodes."""
    controls: Sequence[Control] = ()
    spent: int = 1
    """About how many degrees of freedom of the pairs it takes to fit them."""
    strays: float = 0.0
    """The share of the pairs whose z lies beyond all of the first control's likely values."""

    @cached_property
    def prior(self) -> Array:
        weights = np.array([control.prior for control in self.controls])
        return weights / weights.sum()

    def tabulate(self, functions: Sequence[Function]) -> Array:
        """Return (functions, controls, nodes) values."""
        tables = [control(functions) for control in self.controls]
        pairs = zip(tables, self.controls, strict=True)
        return np.stack([table + control.left * tables[0] for table, control in pairs], axis=1)

    def resampled(self, design: Design) -> Controls:
        """Refit strata. Other controls stay, since their error has no first-order effect."""
        return _strata(design) if design.kernel.categorical else self


def controls_for(design: Design, likelihood: MaximumLikelihood) -> Controls:
    """Choose the controls for a tallied ``design``."""
    if design.kernel.categorical:
        return _strata(design)
    grid = _interpolation(design.paired_x, design.x)
    x, z, weights = design.paired_x, design.paired_z, design.pair_weights * design.paired_counts
    tamed = taming(x, z, weights) if x.ndim == z.ndim == 1 else np.asarray
    x, nodes = tamed(x), tamed(grid.nodes)
    domain = design.support or design.kernel.domain
    hull = design.z.min(axis=0), design.z.max(axis=0)

    def equally_likely(draws: Array, prior: float) -> Control:
        points = np.clip(draws.reshape(-1, *z.shape[1:]), *domain)
        shares = np.full(draws.shape[1], 1 / draws.shape[1])
        return Control(
            points,
            lambda values: values.reshape(len(values), len(draws), -1) @ shares,
            prior,
            np.clip(points, *hull),
        )

    likely = likely_values(x, z, weights * design.n_pairs, nodes)
    controls = [equally_likely(likely, 0.6)]
    ends = grid.of_pairs @ likely.min(axis=1), grid.of_pairs @ likely.max(axis=1)
    strays = float(weights @ ~within(as_columns(z), ends))
    if not design.kernel.per_row:
        plausible: Bounds = -np.inf, np.inf
        if not design.kernel.is_known and getattr(design.kernel, "slope", None) is None:
            # If x says little of z, the estimated slope is near 0 and puts atoms absurdly far out.
            reach = _LEEWAY * linear_shifts(x, z, weights, nodes)
            plausible = hull[0] + reach.clip(max=0), hull[1] + reach.clip(min=0)
        controls.append(_posterior(likelihood, nodes, plausible))
    if x.shape == z.shape and np.all(weights @ (x - z) ** 2 < 4 * weights @ (z - weights @ z) ** 2):
        # x is on the scale of z. With this control alone the estimator would be PPI++.
        controls.append(equally_likely(nodes[:, None], 0.1))
    return replace(grid, controls=controls, spent=1 + as_columns(x).shape[1], strays=strays)


def _posterior(likelihood: MaximumLikelihood, nodes: Array, plausible: Bounds) -> Control:
    """Leave out the atoms beyond each node's ``plausible`` range."""
    fitted = likelihood.distribution
    atoms = Direct(fitted.support, fitted.weights).thinned(_ATOMS)
    with np.errstate(all="ignore"):
        logs = likelihood.problem.stated_kernel.logpdf(nodes, atoms.points[:, None])
    posterior = special.softmax(np.fmax(logs, -1e300) + np.log(atoms.counts)[:, None], axis=0)
    points = as_columns(atoms.points)[:, None]
    posterior *= np.all((plausible[0] <= points) & (points <= plausible[1]), axis=2)
    left = 1 - posterior.sum(axis=0)
    return Control(atoms.points, lambda values: values @ posterior, 0.3, left=left)


def _strata(design: Design) -> Controls:
    """Return the mean of h among the pairs with each label of x."""
    table = pair_table(design, design.pair_weights * design.paired_counts)
    validated = table.any(axis=0)
    table[:, ~validated] = table.sum(axis=1, keepdims=True)
    table /= table.sum(axis=0)
    labels = sparse.eye_array(table.shape[1], format="csr")
    return Controls(
        np.arange(table.shape[1]),
        labels[design.paired_x.astype(int)],
        labels[design.x.astype(int)],
        [Control(design.kernel.z_labels.to_numpy(), lambda values: values @ table, 1.0)],
        int(validated.sum()),
    )


def _interpolation(paired: Array, reports: Array) -> Controls:
    """Return the corners, of a grid through the data, that are next to some row."""
    x = as_columns(np.concatenate([paired, reports]))
    if x.shape[1] not in _KNOTS:
        raise ValueError(
            f"estimator='assisted' takes an x of at most {max(_KNOTS)} columns; got {x.shape[1]}. "
            "Reduce x to fewer, such as the mean of its replicates, or use estimator='mle'."
        )
    axes = [_knots(column, _KNOTS[x.shape[1]]) for column in x.T]
    shape = [len(axis) + 1 for axis in axes]
    places = [np.interp(x[:, j], axis, np.arange(len(axis))) for j, axis in enumerate(axes)]
    below = [place.astype(np.int32) for place in places]
    beyond = [place - whole for place, whole in zip(places, below, strict=True)]
    strides = np.cumprod([1, *shape[:0:-1]])[::-1].tolist()
    first = sum(whole * stride for whole, stride in zip(below, strides, strict=True))
    corners = list(product((0, 1), repeat=len(axes)))
    cells, shares = np.empty((len(x), len(corners)), np.int32), np.ones((len(x), len(corners)))
    for k, corner in enumerate(corners):
        cells[:, k] = first + int(np.dot(corner, strides))
        for part, upper in zip(beyond, corner, strict=True):
            shares[:, k] *= part if upper else 1 - part
    used = np.bincount(cells.ravel(), shares.ravel(), np.prod(shape)) > 0
    cells = np.maximum(np.cumsum(used, dtype=np.int32) - 1, 0)[cells]
    positions = np.unravel_index(np.flatnonzero(used), shape)
    nodes = np.column_stack([axis[at] for axis, at in zip(axes, positions, strict=True)])

    def matrix(rows: slice) -> sparse.csr_array:
        starts = np.arange(0, cells[rows].size + 1, len(corners))
        entries = shares[rows].ravel(), cells[rows].ravel(), starts
        return sparse.csr_array(entries, (len(starts) - 1, len(nodes)))

    return Controls(
        nodes.reshape(-1, *paired.shape[1:]),
        matrix(slice(len(paired))),
        matrix(slice(len(paired), None)),
    )


def _knots(values: Array, most: int) -> Array:
    """Return up to ``most`` of ``values``: spread by rank and by size, and dense in the tails."""
    values = distinct(values)
    if len(values) <= most:
        return values
    tail = np.geomspace(1, len(values), most // 8).astype(int) - 1
    evenly = np.searchsorted(values, np.linspace(values[0], values[-1], most // 4, endpoint=False))
    chosen = np.concatenate([spaced(len(values), most // 2), evenly, tail, len(values) - 1 - tail])
    return values[np.unique(chosen)]
