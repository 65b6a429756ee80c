"""Turns values into Python's built-in types, and back.

Whatever is not None, a number, text, bytes or a list becomes a dict with a "type". Kernels and
functionals go by their public names and arguments, so their classes can move.
"""

import copyreg
import dataclasses
import importlib
import io
import pickle
import sys
from collections import ChainMap
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import patsy
from scipy import stats

from upgradedmix import functionals, kernels
from upgradedmix.inputs.parameters import Expression, IsLabel, Variables

type State = dict[str, Any]

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

# Left to itself, SciPy's Normal(mu, sigma) is silently unpickled as the standard normal. This also
# mends the copies inside users' functions, and those sent to the bootstrap's workers.
copyreg.pickle(stats.Normal, lambda law: (partial(stats.Normal, mu=law.mu, sigma=law.sigma), ()))


class Lost(ValueError):
    """A user's own function or class could not be saved, or cannot be run here."""


def encode(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "fiubU":
        return value.item()
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if type(value) is list:
        return [encode(item) for item in value]
    kind, *parts = _parts(value)
    return {"type": kind, "parts": [encode(part) for part in parts]}


def _parts(value: Any) -> tuple[Any, ...]:
    name = type(value).__name__
    if type(value) is tuple:
        return "tuple", *value
    if type(value) is dict:
        return "dict", list(value), list(value.values())
    if isinstance(value, np.ndarray) and value.dtype == object:
        codes, labels = pd.factorize(value.ravel(), use_na_sentinel=False)
        small = codes.astype(np.min_scalar_type(len(labels)))
        return "labels", list(labels), small.reshape(value.shape)
    if isinstance(value, np.ndarray):
        stream = io.BytesIO()
        np.save(stream, value, allow_pickle=False)
        return "array", stream.getvalue()
    if isinstance(value, pd.RangeIndex):
        return "range", value.start, value.stop, value.step, value.name
    if isinstance(value, pd.MultiIndex):
        return "levels", [value.get_level_values(level) for level in range(value.nlevels)]
    if isinstance(value, pd.DatetimeIndex) and value.tz is not None:
        return "zoned", value.tz_convert(None), str(value.tz)
    if isinstance(value, pd.Index):
        return "index", value.to_numpy(), value.name
    if isinstance(value, pd.Interval):
        return "interval", value.left, value.right, value.closed
    if isinstance(value, pd.Timestamp):
        return "time", value.isoformat()
    if isinstance(value, pd.Series):
        return "series", value.to_numpy(), value.index, value.name
    if isinstance(value, pd.DataFrame):
        return "frame", [each.to_numpy() for _, each in value.items()], value.index, value.columns
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if getattr(kernels, name, None) is type(value):
        return "kernel", name, value.arguments()
    if getattr(functionals, name, None) is type(value):
        fields = dataclasses.fields(value)
        return "functional", name, {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, IsLabel):
        return "is_label", value.label
    if isinstance(value, Expression):
        constants = dict(ChainMap(*(factor.namespace for factor in value._factors)))
        return "formula", value.codes, value._variables, constants
    if type(value) is stats.Normal:
        return "scipy", "Normal", (), {"mu": value.mu, "sigma": value.sigma}
    if type(value) is stats.Mixture:
        return "scipy", "Mixture", (list(value.components),), {"weights": value.weights}
    family = str(getattr(getattr(value, "dist", None), "name", ""))
    if hasattr(stats, family) and type(value.dist) is type(getattr(stats, family)):
        return "scipy", family, value.args, value.kwds
    return "code", *_code(value)


def _code(value: Any) -> tuple[str, str | None, bytes | None]:
    """Return a name for ``value``, the Python that alone can read it if any, and its pickle."""
    name = getattr(value, "__name__", type(value).__name__)
    try:
        pickled = cloudpickle.dumps(value)
    # cloudpickle evaluates annotations, which may name what is imported only for type checkers.
    except pickle.PicklingError, TypeError, NameError:
        return name, None, None
    # A function that cannot be imported is held as bytecode, which other versions may misread.
    return name, _PYTHON if b"cloudpickle" in pickled else None, pickled


def _revived(name: str, python: str | None, pickled: bytes | None) -> Any:
    if pickled is None:
        raise Lost(f"{name} could not be saved")
    if python not in (None, _PYTHON):
        raise Lost(f"{name} was saved as code for Python {python}")
    if b"scipy.stats" in pickled:
        # These classes get their attributes only once a process has built one of each.
        stats.order_statistic(stats.truncate(2 * stats.Uniform(a=0, b=1) + 1, 1, 2), r=1, n=2)
    try:
        return pickle.loads(pickled)
    except (ImportError, AttributeError) as error:
        raise Lost(f"{name} cannot be loaded ({error})") from error


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Lost(f"the module {name} cannot be imported") from error


def scales_of(variables: Variables) -> State:
    """A file holds the order of z's labels among the scales, under "z"."""
    return variables.own_scales | ({"z": variables.label_order} if variables.label_order else {})


def variables_in(names: list[str], scales: State, x_names: list[str] | None = None) -> Variables:
    order = scales.pop("z", None)
    return Variables(names, scales, x_names, order if isinstance(order, dict) else None)


_DECODERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "labels": lambda labels, codes: np.fromiter(labels, object, len(labels))[codes],
    "array": lambda saved: np.load(io.BytesIO(saved), allow_pickle=False),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": pd.MultiIndex.from_arrays,
    "zoned": lambda times, zone: times.tz_localize("UTC").tz_convert(zone),
    "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
    "interval": pd.Interval,
    "time": pd.Timestamp,
    "series": lambda values, index, name: pd.Series(values, index, name=name),
    "frame": lambda columns, index, names: pd.DataFrame(dict(enumerate(columns)), index).set_axis(
        names, axis=1
    ),
    "module": _module,
    "kernel": lambda name, arguments: getattr(kernels, name)(**arguments),
    "functional": lambda name, arguments: getattr(functionals, name)(**arguments),
    "is_label": IsLabel,
    "formula": lambda codes, variables, constants: Expression(
        codes, variables_in(["z"], variables), patsy.EvalEnvironment([constants])
    ),
    "scipy": lambda name, args, keywords: getattr(stats, name)(*args, **keywords),
    "code": _revived,
}


def decode(saved: Any) -> Any:
    """Invert `encode`. Raises `Lost` if that needs code that is not there."""
    if isinstance(saved, list):
        return [decode(item) for item in saved]
    if isinstance(saved, dict):
        return _DECODERS[saved["type"]](*map(decode, saved["parts"]))
    return saved
