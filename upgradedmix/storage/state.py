"""The numbers of results, and how to get more of them, as plain data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._typing import Array
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inference.transformed import TransformedEstimates
from upgradedmix.storage import inputs
from upgradedmix.storage.plain import State, decode, encode
from upgradedmix.storage.stored import FACTS, StoredEstimates, StoredFit
from upgradedmix.validation.groups import GroupedEstimates

type Intervals = dict[tuple[float, str], Array]


def of_results(results: Any, *, with_data: bool) -> State:
    results.conf_int()
    intervals = {key: frame.to_numpy() for key, frame in results._intervals.items()}
    return {
        "model": _of_model(results.model, results._fit, with_data),
        "fit": _of_fit(results._fit, with_data),
        "estimates": _of_estimates(results._estimates, intervals, with_data),
    }


def of_arrays(results: Any) -> State:
    """Describe the array-valued results, which know their model but not their fit."""
    model = results.model
    study = None if isinstance(model._study, inputs.Gone) else model._study
    return {
        "model": inputs.of_model(model, study, model._grouping),
        "cov_type": results.cov_type,
        "estimates": _numbers(results._estimates, {}),
    }


def _of_model(model: Any, fit: Any, with_data: bool) -> State:
    if isinstance(fit, StoredFit) and isinstance(model._study, inputs.Gone):
        return {**fit.saved_model, "data": fit.saved_model["data"] if with_data else None}
    # The results of one group become those of a model of that group alone.
    grouping = model._grouping if fit.groups else None
    return inputs.of_model(model, fit.study if with_data else None, grouping)


def _attempt(compute: Callable[[], Any]) -> State:
    """Return a value, or the reason for which it is refused."""
    try:
        return {"value": encode(compute())}
    except ValueError as error:
        return {"refused": str(error)}


def _of_test(test: ChiSquareTest) -> list[Any]:
    return [test.name, float(test.statistic), int(test.df)]


def _of_fit(fit: Any, with_data: bool) -> State:
    fitted, lost = fit.distribution, isinstance(fit, StoredFit) and not fit.has_data
    return {
        "facts": {name: encode(getattr(fit, name)) for name in FACTS},
        "kernel": fit.saved["kernel"] if lost else inputs.of_kernel(fit.kernel, with_data),
        "atoms": encode([fitted.support, fitted.weights, fitted.counts, fitted.names]),
        "pair_checks": [[title, _of_test(test)] for title, test in fit.pair_checks.items()],
        "spec_test": _attempt(lambda: _of_test(fit.spec_test())),
        "groups": [[encode(label), _of_fit(each, with_data)] for label, each in fit.groups.items()],
    }


def _of_estimates(estimates: Any, intervals: Intervals, with_code: bool) -> State:
    """Users' functions go only ``with_code``, since they may hold data."""
    if isinstance(estimates, GroupedEstimates):
        count = len(estimates.parts)
        split = {key: np.split(ends, count) for key, ends in intervals.items()}
        groups = [
            _of_estimates(part, {key: ends[j] for key, ends in split.items()}, with_code)
            for j, part in enumerate(estimates.parts)
        ]
        return {"intervals": encode(intervals), "groups": groups}
    saved = _numbers(estimates, intervals) | {"recipe": _recipe(estimates) if with_code else None}
    if isinstance(estimates, TransformedEstimates):
        saved["base"] = _of_estimates(estimates.base, {}, with_code)
        saved["slopes"] = encode(estimates.slopes)
    return saved


def _numbers(estimates: Any, intervals: Intervals) -> State:
    return {
        "intervals": encode(intervals),
        "names": encode(estimates.names),
        "values": encode(estimates.values),
        "covariance": encode(estimates.covariance),
        "direct_covariance": _attempt(lambda: estimates.direct_covariance),
        "reasons": encode(estimates.reasons),
        "allowance": encode(estimates.allowance),
        "missteps": encode(estimates.missteps(np.eye(len(estimates.names)))),
        "shapes": encode(estimates.shapes),
        "limits": encode(estimates.limits),
        "methods": [estimates.default_method(j) for j in range(len(estimates.names))],
    }


def _recipe(estimates: Any) -> Any:
    if isinstance(estimates, StoredEstimates):
        return estimates.saved["recipe"]
    transformed = isinstance(estimates, TransformedEstimates)
    return encode(estimates.function.func if transformed else estimates.functionals)


def intervals_in(saved: State, names: pd.Index) -> dict[tuple[float, str], pd.DataFrame]:
    return {key: pd.DataFrame(ends, names) for key, ends in decode(saved["intervals"]).items()}
