"""The base class of kernels."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import Argument, Rule
from upgradedmix.kernels._quadrature import XRule, between, discovered
from upgradedmix.operators.base import Operator
from upgradedmix.routes.base import Route
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.density import Density
from upgradedmix.routes.matrix import MatrixRoute
from upgradedmix.routes.samples import Direct, Rows, tally


@dataclass(frozen=True)
class Fault:
    """Rows that a kernel cannot accept: what is wrong with them, and what to do."""

    rows: Array
    text: str
    remedy: str = "Correct or drop those rows."


@dataclass(frozen=True)
class Bins:
    """A partition of the values of x."""

    index: Callable[[Array], Array]
    """Maps x to its bin."""
    probabilities: Callable[["Kernel", Array], Array]
    """Maps a kernel with shared arguments, and k values of z, to (bins, k) probabilities."""


class Kernel(Density):
    """The density p(x | z) of an indirect measurement.

    A subclass needs only `logpdf`. If x is z plus smooth noise, also set ``width`` to the noise's
    scale and ``smooth = True``, and large samples are reduced before they are fitted.
    """

    domain: Bounds = (-np.inf, np.inf)
    """The values that z may take."""

    x_shape: tuple[int, ...] = ()
    """The shape of one x."""

    discrete: bool = False
    """Whether x takes separate values, so that `logpdf` is a log-probability."""

    random_sample: bool = True
    """Whether the exact values are a random sample of z."""

    categorical: bool = False
    """Whether x and z are labels."""

    z_labels: Any = None
    x_labels: Any = None
    """For categories, the labels whose positions stand for z and for x."""

    unidentified: str | None = None
    """Why x alone does not determine the distribution of z, if it does not."""

    rules: ClassVar[dict[str, Rule]] = {}
    """The check of each argument that may vary by row."""

    row_index: Any = None
    """The pandas index that came with a per-row argument."""

    def __init_subclass__(cls) -> None:
        if "rules" in vars(cls):
            cls.row_arguments = tuple(cls.rules)

    def _set(self, **arguments: Argument) -> None:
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
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name, None)
            if value is not None and not (np.isscalar(value) and value == parameter.default):
                given[name] = value
        return given

    def __repr__(self) -> str:
        shown = [
            f"{name}={'<per row>' if name in self.per_row else _brief(value)}"
            for name, value in self.arguments().items()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def rvs(self, z: Any, rng: Any = None) -> Array:
        """Draw one x for each z. ``rng`` is a seed or a NumPy generator."""
        if not self.is_known or self.column_names:
            raise ValueError(f"{self!r} cannot draw x until its arguments are numbers.")
        return self.draw(np.asarray(z, dtype=float), np.random.default_rng(rng))

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        """Draw one x for each z; by default by inverting the numerical distribution function."""
        nodes, lengths = self.x_rule(tally(z, np.ones(len(z)))[0])
        chosen = np.empty(len(z), dtype=int)
        for block in np.array_split(np.arange(len(z)), len(z) * len(nodes) // 2**20 + 1):
            cumulative = np.cumsum(np.exp(self.logpdf(nodes, z[block, None])) * lengths, axis=1)
            chosen[block] = (cumulative < rng.random((len(block), 1)) * cumulative[:, -1:]).sum(1)
        if np.all(lengths == 1):
            return nodes[chosen]
        return nodes[chosen] + (rng.random(len(z)) - 0.5) * lengths[chosen] / 2

    def x_faults(self, x: Array) -> Iterator[Fault]:
        """Yield the ways in which x can lie outside the sample space."""
        yield Fault(~np.isfinite(x), "x is infinite")

    def z_faults(self, z: Array) -> Iterator[Fault]:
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

    def origin(self, x: Array, z: Array) -> Any:
        """Return a value to subtract from z, where a large offset would cost precision."""
        return 0.0

    def standardised(self, x: Array, origin: Any) -> tuple["Kernel", Array, Array | float]:
        """Return an equivalent kernel and x for ``z - origin``, and each row's log Jacobian."""
        return self, x, 0.0

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        """Return the support to use, where ``stated`` is the domain within any user's limits."""
        return stated

    def within(self, bounds: Bounds) -> Self:
        """Return this kernel with whatever of its geometry depends on the support."""
        return self

    def open_ends(self, rows: Rows, direct: Direct) -> tuple[float, float]:
        """Return the values beyond which the data tell how much mass lies, but not where."""
        return -np.inf, np.inf

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        return MatrixRoute(rows, direct, bounds, grid)

    def operator(self, x: Array, points: Array) -> Operator:
        """Return the likelihood of each x, in order, at the sorted ``points``."""
        return Columns(self, x).operator(points, store=False)

    def x_rule(self, points: Array) -> XRule:
        """Return a rule that integrates over the x that ``points`` can produce."""
        return discovered(self.logpdf, points, repr(self))

    def log_between(self, low: Array, high: Array, z: Array) -> Array:
        """Return log P(low < X <= high | z), broadcasting; by default by quadrature."""
        nodes, lengths = between(np.linspace(0, 1, 9))
        logs = [
            self.logpdf(low + node * (high - low), z) + np.log(length)
            for node, length in zip(nodes, lengths, strict=True)
        ]
        return np.logaddexp.reduce(logs) + np.log(high - low)

    def cdf(self, x: Array, z: Array) -> Array:
        """Return P(X <= x | z), as (z, x) for x of shape (j,) and z of shape (k, 1, ...)."""
        nodes, lengths = self.x_rule(z[:, 0])
        if np.all(lengths == 1):
            below = nodes[:, None] <= x
        else:
            below = np.clip((x - nodes[:, None]) / lengths[:, None] + 0.5, 0, 1)
        operator = Columns(self, nodes, np.zeros(len(nodes))).operator(z[:, 0], store=False)
        return operator.rdot(below.T * lengths).T

    def bins(self, rows: Rows, count: int) -> Bins:
        """Cut x into about ``count`` bins of equal frequency."""
        edges = quantile_edges(rows.x, rows.counts, count)

        def probabilities(kernel: Kernel, z: Array) -> Array:
            return np.diff(kernel.cdf(edges, z[:, None]), prepend=0, append=1).T

        return Bins(
            lambda x: sum((x > edge for edge in edges), np.zeros(len(x), np.int8)), probabilities
        )

    def strata(self, counts: Array, most: int) -> list[tuple["Kernel", float]]:
        """Return at most ``most`` kernels with shared arguments, and the share of rows in each."""
        per_row = self.per_row
        if not per_row:
            return [(self, 1.0)]
        table = np.column_stack(list(per_row.values()))
        values, totals = tally(table[:, 0] if len(per_row) == 1 else table, counts)
        typical = Direct(values.reshape(len(values), -1), totals).thinned(most)
        return [
            (self.replace(**dict(zip(per_row, map(float, row), strict=True))), count / totals.sum())
            for row, count in zip(typical.points, typical.counts, strict=True)
        ]


def quantile_edges(x: Array, counts: Array, bins: int) -> Array:
    """Return the values of x that close ``bins`` bins of about equal frequency."""
    stride = max(len(x) // 50_000, 1)
    values, totals = tally(x[::stride], counts[::stride])
    cumulative = np.cumsum(totals)
    if len(values) <= bins:
        return values[:-1]
    closing = np.unique(np.searchsorted(cumulative, cumulative[-1] * np.arange(1, bins) / bins))
    return values[closing[closing < len(values) - 1]]


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray) and value.size <= 9:
        return np.array2string(value, separator=", ", formatter={"float": _brief}).replace("\n", "")
    if hasattr(value, "shape"):
        return f"<{' x '.join(map(str, value.shape))}>"
    if hasattr(value, "dist"):
        return value.dist.name
    return getattr(value, "__name__", None) or " ".join(repr(value).split())
