"""A model as plain data: what its user gave, after any formula was evaluated."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel

from upgradedmix._typing import Array
from upgradedmix.inputs.columns import Column
from upgradedmix.inputs.study import Reduced, Sample, Study
from upgradedmix.inputs.table import Grouping
from upgradedmix.kernels import Kernel
from upgradedmix.routes.samples import are_ones
from upgradedmix.storage.plain import Lost, State, decode, encode, scales_of, variables_in

REMOVED = "remove_data() dropped them"
_FACTS = ("dim", "x_shape", "z_labels", "x_labels", "categorical", "random_sample")


class Gone:
    """Stands in for data that are not there, and says why at any use."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def refuse(self) -> NoReturn:
        raise ValueError(
            f"This needs the fit's data and functions, and {self.reason}. The saved estimates, "
            "their tests and the summary still work; for more, fit the model again."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()


class _LostKernel(Kernel):
    """What is known of a kernel whose code cannot be run."""

    def __init__(self, text: str, gone: Gone) -> None:
        self._text, self._gone = text, gone

    def __repr__(self) -> str:
        return self._text

    def logpdf(self, x: Array, z: Array) -> Array:
        self._gone.refuse()


def of_kernel(kernel: Kernel, with_data: bool) -> State:
    facts = {name: getattr(kernel, name) for name in _FACTS}
    kept = kernel if with_data else kernel.take(slice(0))
    return {"kernel": encode(kept), "text": repr(kernel), "facts": encode(facts)}


def kernel_in(saved: State) -> Kernel:
    try:
        kernel = decode(saved["kernel"])
    except Lost as error:
        kernel = _LostKernel(saved["text"], Gone(str(error)))
    else:
        if kernel.is_known:
            return kernel
    # A kernel that is still to be estimated learnt its shape and labels from the data.
    return Kernel.replace(kernel, **decode(saved["facts"]))


def of_model(model: Any, study: Study | None, grouping: Grouping | None) -> State:
    """Describe ``model``, with the data of ``study`` unless that is None."""
    variables = model._variables
    return {
        "formula": model.formula,
        "names": encode(variables.names),
        "x_names": encode(variables.x_names),
        "own_scales": encode(scales_of(variables)),
        "x_orders": encode(variables.x_orders),
        "kernel": of_kernel(model.kernel if study is None else study.kernel, study is not None),
        "data": None if study is None else _of_data(study, grouping),
    }


def _of_data(study: Study, grouping: Grouping | None) -> State:
    def rows(sample: Sample) -> State:
        column = sample.column
        counts = None if are_ones(sample.counts) else sample.counts
        fields = {"values": column.values, "index": column.index, "names": column.names}
        return encode({**fields, "freq": counts})

    by = grouping and {"name": grouping.name, "labels": grouping.labels, "codes": grouping.codes}
    return {
        **{name: rows(getattr(study, name)) for name in ("x", "z", "paired_x", "paired_z")},
        "support": None if study.support is None else encode(np.transpose(study.support)),
        "x_is_reduced": isinstance(study.x, Reduced),
        "dropped": int(study.dropped),
        "selection_prob": encode(study.selection),
        "x_selection_prob": encode(study.x_selection),
        "by": encode(by),
    }


def rebuilt(saved: State) -> Any:
    """Return the model; if its data cannot be had, a shell that refuses to fit."""
    from upgradedmix.model import UpgradedMixture

    kernel, names = kernel_in(saved["kernel"]), decode(saved["names"])
    if isinstance(kernel, _LostKernel) or saved["data"] is None:
        model: Any = UpgradedMixture.__new__(UpgradedMixture)
        LikelihoodModel.__init__(model, pd.Series([0.0]))
        model.endog = model.data.endog = model._grouping = None
        model.kernel, model._study = kernel, getattr(kernel, "_gone", Gone(REMOVED))
    else:
        model = _with_data(
            UpgradedMixture, kernel, {k: decode(v) for k, v in saved["data"].items()}
        )
    model.formula, model.data.ynames = saved["formula"], ", ".join(names)
    model._variables = variables_in(names, decode(saved["own_scales"]), saved.get("x_names"))
    if "x_orders" in saved:
        model._variables = replace(model._variables, x_orders=decode(saved["x_orders"]))
    return model


def _with_data(kind: Any, kernel: Kernel, data: State) -> Any:
    def table(name: str, labels: Any) -> pd.DataFrame:
        values, index, names = (data[name][field] for field in ("values", "index", "names"))
        if labels is None:
            return pd.DataFrame(values, index, names, copy=False)
        frame = pd.DataFrame({0: pd.Categorical.from_codes(values.astype(int), labels)}, index)
        return frame.set_axis(names or frame.columns, axis=1)

    paired = table("paired_x", kernel.x_labels), table("paired_z", kernel.z_labels)
    x, x_freq = table("x", kernel.x_labels), data["x"]["freq"]
    if data["x_is_reduced"]:
        column = Column("x", data["x"]["values"], None, data["x"]["names"])
        x, x_freq = Reduced(column, x_freq, 0), None
    model = kind(
        x,
        table("z", kernel.z_labels),
        kernel,
        support=data["support"],
        x_freq=x_freq,
        z_freq=data["z"]["freq"],
        pairs=(*paired, data["paired_z"]["freq"]),
    )
    model._study = replace(
        model._study,
        dropped=data["dropped"],
        selection=data["selection_prob"],
        x_selection=data.get("x_selection_prob"),
    )
    by = data["by"]
    model._grouping = by and Grouping(by["name"], by["labels"], by["codes"])
    return model
