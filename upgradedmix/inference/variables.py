"""The scalar variable that a functional is of: z, a coordinate, or a function of z."""

from abc import abstractmethod
from functools import wraps
from typing import Any

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.inference.pointwise import require_pointwise

type Variable = Any
"""None for z itself; a coordinate's position or name; a function of z; a formula expression."""

ONE_POINT = "all of the fitted mass lies at one value"


def scalar_function(of: Variable, names: list[str]) -> Function:
    """Return ``of`` as a function from k points to k floats."""
    if callable(of):
        return wraps(of, updated=())(lambda z: _one_number_each(of, z))
    if of is None and len(names) == 1:
        return as_floats
    if of is None:
        raise ValueError(f"z has the coordinates {listing(names)}. Choose one with of=.")
    if of not in names and of not in range(len(names)):
        raise ValueError(f"of={of!r} is not a coordinate of z, which has {listing(names)}.")
    axis = names.index(of) if of in names else of
    return as_floats if len(names) == 1 else lambda z: z[:, axis]


def as_floats(z: Array) -> Array:
    if z.dtype.kind not in "fiub":
        Distribution(z, z).require_scalar("This functional")
    return z.astype(float, copy=False)


def _one_number_each(function: Function, z: Array) -> Array:
    try:
        numbers, size = np.asarray(function(z)), len(z)
    except ValueError as error:
        if "truth value" not in str(error):
            raise
        raise ValueError(
            "A function of z is given an array of all the points at once. Write (a < z) & (z < b) "
            "for a < z < b, | for or, and np.where for if and else."
        ) from error
    if numbers.shape != (size,) or numbers.dtype.kind not in "fiub":
        raise ValueError(
            f"A function of z must return one number per point: for {size} points it returned "
            f"{numbers.dtype} of shape {numbers.shape}. For a statistic of the whole "
            "distribution use functionals.Smooth."
        )
    return numbers.astype(float, copy=False)


def finite_on_support(function: Function, distribution: Distribution) -> Array:
    with np.errstate(all="ignore"):
        values = function(distribution.support)
    if not np.isfinite(values).all():
        raise ValueError(
            "The function is not finite on the fitted support, at z = "
            f"{listing(distribution.support[~np.isfinite(values)])}. Restrict z with support=, "
            "or change the function."
        )
    require_pointwise(function, distribution.support, values, variable_label(function, []))
    return values


def variable_label(of: Variable, names: list[str]) -> str:
    if callable(of):
        name = getattr(of, "__name__", "h")
        return "h" if name == "<lambda>" else name
    return names[of] if isinstance(of, int) and of < len(names) else str(of)


class OfOneVariable(Functional):
    """A functional of z, or of the scalar variable ``of``."""

    of: Variable

    def _label(self, stem: str, names: list[str], *arguments: str) -> str:
        parts = [*([] if self.of is None else [variable_label(self.of, names)]), *arguments]
        return f"{stem}({', '.join(parts)})" if parts else stem

    def linearise(self, distribution: Distribution) -> Linear:
        variable = scalar_function(self.of, distribution.names)
        if variable is as_floats:
            return self._of_values(variable(distribution.support), distribution, variable)
        linear = self._of_values(finite_on_support(variable, distribution), distribution, variable)
        return linear.of(variable)

    @abstractmethod
    def _of_values(self, values: Array, distribution: Distribution, variable: Function) -> Linear:
        """Linearise in the variable, which takes ``values`` on the support."""

    def _ordered(self, distribution: Distribution, variable: Function) -> Distribution:
        return distribution if variable is as_floats else distribution.mapped(variable)
