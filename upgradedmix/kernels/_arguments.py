"""Checks and descriptions of a kernel's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upgradedmix._messages import refuse_rows
from upgradedmix._records import record
from upgradedmix._typing import Array

type Argument = Any
"""A number, one number per row, or in a formula model the name of a column."""


@record
class Rule:
    """What an argument must be. A single row may also take one of the values ``limits``."""

    holds: Callable[[Array], Array]
    text: str
    limits: tuple[float, ...] = ()

    def check(self, name: str, value: Argument, labels: Any = None) -> Argument:
        """Return ``value`` as a float or a fresh array. NaN in a row stands for missing."""
        if isinstance(value, str):
            return value
        try:
            if np.asarray(value).dtype.kind in "mMc":
                raise TypeError
            numbers = np.array(value, dtype=float)
        except TypeError, ValueError:
            raise TypeError(
                f"{name} must be a number, one number per row, or a column name; got {value!r}."
            ) from None
        if np.ma.is_masked(value):
            numbers[np.ma.getmaskarray(value)] = np.nan
        if numbers.ndim > 1:
            raise ValueError(
                f"{name} must be a number or one number per row; got shape {numbers.shape}."
            )
        if numbers.ndim == 0:
            if not self.holds(numbers):
                raise ValueError(f"{name} must be {self.text}; got {value!r}.")
            return float(numbers)
        bad = ~self.holds(numbers)
        bad[bad] = ~(np.isnan(numbers[bad]) | np.isin(numbers[bad], self.limits))
        labels = getattr(value, "axes", [labels])[0]
        refuse_rows(bad, labels, f"{name} is not {self.text}", "Correct or drop them.", numbers)
        return numbers


def _positive(values: Array) -> Array:
    return (values > 0) & (values < np.inf)


FINITE = Rule(np.isfinite, "finite")
NONZERO = Rule(lambda values: np.isfinite(values) & (values != 0), "finite and not 0")
POSITIVE = Rule(_positive, "positive and finite")
SCALE = Rule(_positive, "positive and finite", limits=(0.0, np.inf))
EXPOSURE = Rule(_positive, "positive and finite", limits=(0.0,))
TRIALS = Rule(
    lambda values: _positive(values) & (values == np.floor(values)),
    "a positive whole number",
    limits=(0.0,),
)


def shared(name: str, value: object, rule: Rule = POSITIVE) -> float:
    """Return an argument that cannot vary by row."""
    checked = rule.check(name, value)
    if not isinstance(checked, float):
        raise ValueError(f"{name} must be one number for all rows.")
    return checked


def required(name: str, value: Argument) -> Argument:
    """Return an argument that cannot be left to be estimated."""
    if value is None:
        raise TypeError(f"{name} must be given: it cannot be estimated from pairs.")
    return value


def function(name: str, value: object) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function of NumPy arrays; got {value!r}.")
    return value


def brief(value: Any) -> str:
    """Return an argument as it appears in a kernel's one-line description."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray) and value.size <= 9:
        return np.array2string(value, separator=", ", formatter={"float": brief}).replace("\n", "")
    if hasattr(value, "shape") and isinstance(value.shape, tuple):
        return f"<{' x '.join(map(str, value.shape))}>"
    if hasattr(value, "dist"):
        given = [*map(brief, value.args), *(f"{k}={brief(v)}" for k, v in value.kwds.items())]
        return f"{value.dist.name}({', '.join(given)})"
    text = repr(value) if isinstance(value, str) else str(value)
    return getattr(value, "__name__", None) or " ".join(text.split())
