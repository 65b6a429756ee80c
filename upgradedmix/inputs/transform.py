"""Reads a user's function of the parameters."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import listing
from upgradedmix._records import record
from upgradedmix._typing import Array


@record
class Transform:
    """``func``, as a map from the values of the parameters ``inputs`` to an array."""

    func: Any
    inputs: list[str]
    outputs: Sequence[str] = ()
    """The `names` at the estimate."""

    def __post_init__(self) -> None:
        parts = list(self.func.values()) if isinstance(self.func, Mapping) else [self.func]
        if not (parts and all(map(callable, parts))):
            raise TypeError(
                f"func must be a function of params, or a dict of them; got {self.func!r}."
            )

    def _named(self, values: Array, call: Callable[..., Any]) -> pd.Series:
        params, func = pd.Series(values, self.inputs, copy=True), self.func
        with np.errstate(all="ignore"):
            if isinstance(func, Mapping):
                result = {name: call(each, params) for name, each in func.items()}
            else:
                result = call(func, params)
        if isinstance(result, Mapping | pd.Series):
            return pd.Series(result, dtype=float)
        if result is None:
            raise TypeError("func returned None. It must return numbers.")
        stem = getattr(func, "__name__", "<lambda>").replace("<lambda>", "f")
        numbers = np.ravel(np.asarray(result, dtype=float))
        numbered = [f"{stem}_{j + 1}" for j in range(len(numbers))]
        return pd.Series(numbers, [stem] if len(numbers) == 1 else numbered)

    def names(self, values: Array) -> list[str]:
        try:
            return [str(name) for name in self._named(values, operator.call).index]
        except KeyError as error:
            raise ValueError(
                f"func asks for the parameter {error}, and the parameters are "
                f"{listing(self.inputs)}."
            ) from error

    def __call__(self, values: Array) -> Array:
        """Return the ``outputs``, with NaN for any that is undefined at these ``values``."""
        try:
            named = self._named(values, _or_nan)
            if (names := list(map(str, named.index))) != self.outputs:
                named = named.set_axis(names).reindex(self.outputs)
        except TypeError, ValueError:
            # The root of a negative float is complex.
            return np.full(len(self.outputs), np.nan)
        return named.to_numpy()


def _or_nan(func: Callable[[pd.Series], Any], params: pd.Series) -> Any:
    """An interval tries values far from the estimate, where ``math.log`` raises, unlike NumPy's."""
    try:
        return func(params)
    except ArithmeticError, ValueError:
        return np.nan
