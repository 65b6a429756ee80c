"""The base class of kernels."""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from upgradedmix._messages import refuse_rows
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import Argument, Rule, brief
from upgradedmix.kernels._bins import Bins, quantile_edges
from upgradedmix.kernels._numerical import discovered_rule, numerical_cdf, numerical_draw
from upgradedmix.kernels._quadrature import XRule, log_integral
from upgradedmix.operators.base import Operator
from upgradedmix.operators.panels import Panels
from upgradedmix.routes.base import Route
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import Direct, Rows, distinct, tally

# Over the number of strata allowed, this is the width of a panel in the logarithm of a scale.
_LOG_RANGE = 48
# A few rows that are sharper than the rest by more than this would need most of the nodes in x.
_OUTLYING = 8


@record
class Fault:
    """Rows that a kernel cannot accept: what is wrong with them, and what to do."""

    rows: Array
    text: str
    remedy: str = "Correct or drop those rows."


def nan_as_impossible(logs: Array) -> Array:
    """Return a user's log-densities with -inf for NaN. Looking takes a tenth as long as `fmax`."""
    return np.fmax(logs, -np.inf) if np.isnan(logs.max(initial=0.0)) else logs


class Kernel(Density):
    """The density p(x | z) of an indirect measurement.

    A subclass needs only ``logpdf(x, z)``, which must broadcast. Every other method has a default
    that works from it numerically. If x is z plus smooth noise, also set ``width`` to the noise's
    scale and ``smooth = True``, and large samples are reduced before they are fitted.
    """

    domain: Bounds = (-np.inf, np.inf)
    """The values that z may take."""

    x_shape: tuple[int, ...] = ()
    """The shape of one x."""

    random_sample: bool = True
    """Whether the exact values are a random sample of z."""

    categorical: bool = False
    """Whether x and z are labels."""

    z_labels: Any = None
    x_labels: Any = None
    """For categories, the labels whose positions stand for z and for x."""

    unidentified: str | None = None
    """Why x alone does not determine the distribution of z, if it does not."""

    has_soft_support: bool = False
    """Whether `default_support` only steadies a fit that is also possible without it."""

    rules: ClassVar[dict[str, Rule]] = {}
    """The check of each argument that may vary by row."""

    row_index: Any = None
    """The pandas index that came with a per-row argument."""

    # Arguments

    def __init_subclass__(cls) -> None:
        if "rules" in vars(cls):
            cls.row_arguments = tuple(cls.rules)

    def _set(self, **arguments: Argument) -> None:
        """Check each argument by its rule, and store it."""
        for name, value in arguments.items():
            setattr(self, name, None if value is None else self.rules[name].check(name, value))
            if hasattr(value, "axes"):
                if self.row_index is not None and not self.row_index.equals(value.index):
                    raise ValueError(f"{name} has another index than the kernel's other arguments.")
                self.row_index = value.index

    @property
    def is_known(self) -> bool:
        """False while some argument is left to be estimated from pairs."""
        return all(getattr(self, name) is not None for name in self.row_arguments)

    @property
    def coordinate_names(self) -> tuple[str, ...]:
        """What the coordinates of z are called unless the user names them."""
        return ("z",) if self.dim == 1 else tuple(f"z{j + 1}" for j in range(self.dim))

    @property
    def column_names(self) -> dict[str, str]:
        """The arguments that name a column of a formula's data."""
        values = {name: getattr(self, name) for name in self.row_arguments}
        return {name: value for name, value in values.items() if isinstance(value, str)}

    def with_rows(self, labels: Any, **arguments: Array) -> Self:
        """Return a copy with these per-row ``arguments``, checked."""
        checked = {
            name: self.rules[name].check(name, value, labels) for name, value in arguments.items()
        }
        return self.replace(row_index=None, **checked)

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments that differ from their defaults."""
        given = {}
        # A subclass may annotate with names that exist only for type checkers.
        signature = inspect.signature(type(self), annotation_format=Format.STRING)
        for name, parameter in signature.parameters.items():
            value = getattr(self, name, None)
            if value is not None and not (np.isscalar(value) and value == parameter.default):
                given[name] = value
        return given

    def strata(self, counts: Array, most: int) -> list[tuple[Kernel, float]]:
        """Return at most ``most`` kernels with shared arguments, and the share of rows in each."""
        per_row = self.per_row
        if not per_row:
            return [(self, 1.0)]
        table = np.column_stack(list(per_row.values()))
        values, totals = tally(table[:, 0] if len(per_row) == 1 else table, counts)
        typical = Direct(values.reshape(len(values), -1), totals)
        if len(values) > most and tuple(per_row) == self.row_arguments[:1] and np.any(values % 1):
            # What rows tell of z is smooth in the logarithm of a scale, so few nodes will do.
            low, high = typical.thinned(most).points[[0, -1], 0] * [1 / _OUTLYING, _OUTLYING]
            values, totals = tally(values.clip(low, high), totals)
            rule = Panels.of_width(np.log(values / values[0]), _LOG_RANGE / most).rule(totals)
            typical = Direct(values[0] * np.exp(rule.nodes[:, None]), rule.weights)
        typical = typical.thinned(most)
        return [
            (self.replace(**dict(zip(per_row, map(float, row), strict=True))), count / totals.sum())
            for row, count in zip(typical.points, typical.counts, strict=True)
        ]

    def __repr__(self) -> str:
        shown = [
            f"{name}={'<per row>' if name in self.per_row else brief(value)}"
            for name, value in self.arguments().items()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    # The data

    def x_faults(self, x: Array) -> Iterator[Fault]:
        """Yield the ways in which x can lie outside the sample space."""
        yield Fault(~np.isfinite(x), "x is infinite")

    def z_faults(self, z: Array) -> Iterator[Fault]:
        """Yield the ways in which z can lie outside the `domain`."""
        low, high = self.domain
        yield Fault(~np.isfinite(z), "z is infinite")
        yield Fault(
            (z < low) | (z > high), f"z is outside [{low}, {high}], where {self!r} is defined,"
        )

    def exact_rows(self, x: Array) -> Array | None:
        """Mark the rows that reveal z, as `locate` returns it."""
        return None

    def empty_rows(self, x: Array) -> Array | None:
        """Mark the rows that say nothing about z."""
        return None

    def face_value(self, x: Array) -> Array:
        """Return what each x would be taken for if it had no error; NaN if it says nothing."""
        return x

    # The fit, in the order in which it calls them

    def origin(self, x: Array, z: Array) -> Any:
        """Return a value to subtract from z, where a large offset would cost precision."""
        return 0.0

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        """Return an equivalent kernel and x for ``z - origin``, and each row's log Jacobian."""
        return self, x, 0.0

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        """Return the support to use, where ``stated`` is the domain within any user's limits."""
        return stated

    def within(self, bounds: Bounds) -> Self:
        """Return this kernel with whatever of its geometry depends on the support."""
        return self

    def sufficient(self, x: Array) -> tuple[Kernel, Array, Array | float]:
        """Return a sufficient statistic's kernel, its values, and the log-density left over."""
        return self, x, 0.0

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        """Return the likelihood in the form in which it is cheapest to maximise."""
        from upgradedmix.routes.matrix import MatrixRoute

        return MatrixRoute(rows, direct, bounds, grid)

    @property
    def has_stretches(self) -> bool:
        """Whether the likelihood can be flat over wide stretches of z."""
        return False

    def stretches(self, x: Array, atoms: Array) -> tuple[Array, Array]:
        """Return the ends between which each atom explains every x as well."""
        raise NotImplementedError

    def operator(self, x: Array, points: Array) -> Operator:
        """Return the likelihood of each x, in order, at the sorted ``points``."""
        from upgradedmix.routes.columns import Use, likeliest
        from upgradedmix.routes.quickest import columns_of

        log_scale, best = likeliest(self, x, points)
        columns = columns_of(self, x, log_scale, points[best], Use(busy=points, once=True))
        return columns.operator(points, store=False)

    # The distribution of x given z

    def rvs(self, z: Any, rng: Any = None) -> Array:
        """Draw one x for each z.

        Parameters
        ----------
        z : array_like
            True values, one row each.
        rng : int or numpy.random.Generator, optional
        """
        if not self.is_known or self.column_names:
            raise ValueError(f"{self!r} cannot draw x until its arguments are numbers.")
        z = np.array(z, dtype=float, ndmin=1 + (self.dim > 1))
        if z.shape[1:] != (self.dim,) * (self.dim > 1):
            raise ValueError(f"z must hold {self.dim} number(s) a row; got shape {z.shape}.")
        for name, values in self.per_row.items():
            if len(values) != len(z):
                raise ValueError(f"{name} has {len(values):,} values, and z {len(z):,} rows.")
        for fault in (Fault(np.isnan(z), "z is missing (NaN)"), *self.z_faults(z)):
            rows = fault.rows if fault.rows.ndim == 1 else np.any(fault.rows, axis=1)
            refuse_rows(rows, None, fault.text, fault.remedy, z)
        return self.draw(z, np.random.default_rng(rng)) if len(z) else np.empty((0, *self.x_shape))

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        """Draw one x for each of the checked values ``z``."""
        return numerical_draw(self, self.x_rule(distinct(z)), z, rng)

    def x_rule(self, points: Array) -> XRule:
        """Return nodes and weights that integrate over the x that sorted ``points`` can produce."""
        self._require_scalar_x()
        return discovered_rule(self, points, self.discrete)

    def cdf(self, x: Array, z: Array) -> Array:
        """Return P(X <= x | z), as (z, x) for x of shape (j,) and z of shape (k, 1, ...)."""
        return numerical_cdf(self, self.x_rule(distinct(z[:, 0])), x, z[:, 0])

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        """Return log P(low < X <= high | z), broadcasting."""
        return log_integral(lambda x: self.logpdf(x, z), low, high, panels=8)

    def bins(self, rows: Rows, count: int) -> Bins:
        """Cut x into about ``count`` bins of equal frequency."""
        self._require_scalar_x()
        return Bins.closed_by(quantile_edges(rows.x, rows.counts, count))

    def _require_scalar_x(self) -> None:
        if self.x_shape:
            raise ValueError(f"This needs an integral over x, which under {self!r} is a vector.")
