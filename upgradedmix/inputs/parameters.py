"""Turns a user's description of parameters into named functionals."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import wraps
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from upgradedmix._messages import listing
from upgradedmix._names import Names, in_order
from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.functionals import Cdf, Corr, Mean, Std
from upgradedmix.inference.linear import Functional
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inputs.columns import as_typed
from upgradedmix.inputs.labels import declared_order
from upgradedmix.inputs.scales import Scale, evaluate
from upgradedmix.inputs.terms import Factor, names_in, parse
from upgradedmix.kernels import Kernel

type Parameters = list[tuple[str, Functional]]


@record
class Variables:
    """What z is called in a functional formula."""

    names: list[str]
    """One per coordinate."""
    own_scales: dict[str, Scale]
    """For columns that the model transformed, what gives each back from ``z``."""
    x_names: list[str] | None = None
    """The user's names for the coordinates of x."""
    label_order: dict[str, Any] | None = None
    """If z's labels have an order, the keywords of their Categorical."""
    x_orders: dict[str, list[Any]] = field(default_factory=dict)
    """The labels, in order, of each ordered column behind x."""

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        names: list[str] | None,
        x_names: list[str] | None = None,
        *samples: Any,
    ) -> Variables:
        """The first of the user's ``samples`` that orders the labels of z sets their order."""
        order = declared_order(kernel.z_labels, *samples, kernel.z_labels)
        return cls(names or list(kernel.coordinate_names), {}, x_names, order)

    @property
    def orders(self) -> tuple[Names, Names]:
        """The names to which a labelled value of z is matched. Those of x serve if z has none."""
        return self.names, self.x_names

    def expressions(self) -> dict[str, Scale]:
        coordinates = (
            ["z"] if len(self.names) == 1 else [f"z[:, {j}]" for j in range(len(self.names))]
        )
        known = {**dict(zip(self.names, coordinates, strict=True)), **self.own_scales, "z": "z"}
        z = self.label_order or "z"
        return {name: z if scale == "z" else scale for name, scale in known.items()}


class Expression:
    """The product of some factors of a functional formula, as a function of z."""

    def __init__(
        self, codes: list[str], variables: Variables, environment: EvalEnvironment
    ) -> None:
        self.__name__ = ":".join(codes)
        self.codes = codes
        known = variables.expressions()
        self._factors = [Factor(code, environment.namespace, known) for code in codes]
        used = [name for code in codes for name in names_in(code) if name in known]
        if not used:
            raise ValueError(
                f"The term {self.__name__!r} does not mention z. The variables here are "
                f"{listing(list(known))}."
            )
        if any(factor.passes for factor in self._factors):
            raise ValueError(
                f"The term {self.__name__!r} learns from its data, so it is not a function of z. "
                "Write the constants out, or use functionals.Smooth."
            )
        self._variables = {name: known[name] for name in used}

    def __call__(self, z: Array) -> Any:
        data = {name: evaluate(scale, z) for name, scale in self._variables.items()}
        product = self._factors[0](data)
        for factor in self._factors[1:]:
            product = np.multiply(product, factor(data), dtype=float)
        return product


@dataclass(frozen=True)
class IsLabel:
    label: Any

    def __call__(self, z: Array) -> Array:
        return np.array([value == self.label for value in z], dtype=bool)


def default_parameters(kernel: Kernel, variables: Variables) -> Parameters:
    names = variables.names
    if kernel.z_labels is not None:
        return [(f"P({label})", Mean(IsLabel(label))) for label in kernel.z_labels]
    functionals: list[Functional] = [Mean(), Std(), Quantile(0.25), Quantile(0.5), Quantile(0.75)]
    if kernel.dim > 1:
        axes = range(kernel.dim)
        functionals = [
            *map(Mean, axes),
            *map(Std, axes),
            *(Corr(*pair) for pair in combinations(axes, 2)),
        ]
    return [(functional.label(names), functional) for functional in functionals]


def read_parameters(h: Any, variables: Variables, environment: EvalEnvironment) -> Parameters:
    """Read a callable, a formula, a functional, or a list or dict of these."""
    parameters = _read(h, variables, environment)
    if not parameters:
        raise ValueError(f"{h!r} describes no parameter.")
    totals, seen = Counter(name for name, _ in parameters), Counter[str]()
    named = []
    for name, functional in parameters:
        seen[name] += 1
        named.append((name if totals[name] == 1 else f"{name}_{seen[name]}", functional))
    return named


def _read(h: Any, variables: Variables, environment: EvalEnvironment) -> Parameters:
    if isinstance(h, Mapping):
        named = []
        for name, item in h.items():
            parts = _read(item, variables, environment)
            if len(parts) != 1:
                raise ValueError(f"{name!r} names {len(parts)} parameters. Give each its own name.")
            named.append((str(name), parts[0][1]))
        return named
    if isinstance(h, list | tuple):
        return [parameter for item in h for parameter in _read(item, variables, environment)]
    if isinstance(h, str):
        left, terms = parse(h)
        if left:
            raise ValueError(f"A functional formula has no left side; got {h!r}.")
        codes = ([factor.code for factor in term.factors] for term in terms)
        expressions = [Expression(each, variables, environment) for each in codes]
        return [(expression.__name__, Mean(expression)) for expression in expressions]
    if isinstance(h, Cdf):
        t = as_typed(in_order("t", h.t, *variables.orders))
        h = replace(h, t=tuple(t) if np.ndim(t) else t)
    if isinstance(h, Functional):
        return [(h.label(variables.names), _bound(h, variables, environment))]
    if callable(h) and not isinstance(h, type):
        name = getattr(h, "__name__", "<lambda>")
        return [("h" if name == "<lambda>" else name, _bound(Mean(h), variables, environment))]
    raise TypeError(
        "A functional must be a function of z, a formula such as 'z + I(z > 2)', an object such "
        f"as functionals.Quantile(0.9), or a list or dict of these; got {h!r}."
    )


def _bound(
    functional: Functional, variables: Variables, environment: EvalEnvironment
) -> Functional:
    """Turn the expressions in ``functional`` into functions, and give its functions any order."""
    if not is_dataclass(functional):
        return functional
    given = {each.name: getattr(functional, each.name) for each in fields(functional)}
    expressions: dict[str, Any] = {
        name: Expression([value], variables, environment)
        for name, value in given.items()
        if isinstance(value, str) and value not in variables.names
    }
    if order := variables.label_order:
        for name, value in given.items():
            if callable(value):
                expressions[name] = _on_categorical(value, order)
    return replace(functional, **expressions)


def _on_categorical(function: Callable[..., Any], order: dict[str, Any]) -> Callable[..., Any]:
    # A closure is saved by value, so the file names nothing private.
    @wraps(function, updated=())
    def ordered(z: Array, *weights: Array) -> Any:
        return function(pd.Categorical(z, **order), *weights)

    return ordered
