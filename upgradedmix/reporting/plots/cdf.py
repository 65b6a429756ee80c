"""The estimated distribution of z, against the one from z alone."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._typing import Array
from upgradedmix.inference.functionals import Cdf
from upgradedmix.inputs.options import check_share
from upgradedmix.inputs.parameters import IsLabel
from upgradedmix.reporting.plots import canvas
from upgradedmix.reporting.plots.samples import bulk, direct_sample, label_totals, padded, thinned

_STEPS = 2000
_POINTWISE = 25


def panels(results: Any, alpha: float) -> list[canvas.Panel]:
    check_share("alpha", alpha)
    groups = {"": results} if results.is_pooled else canvas.groups_of(results)
    kernel = results.model.kernel
    if kernel.z_labels is not None:
        return [partial(_probabilities, groups=groups, labels=kernel.z_labels, alpha=alpha)]
    axes = [None] if kernel.dim == 1 else range(kernel.dim)
    return [partial(_curves, groups=groups, axis=axis, alpha=alpha) for axis in axes]


def _alone(groups: dict[str, Any]) -> tuple[Array, Array] | None:
    """Return the direct sample, where it alone estimates the one distribution shown."""
    results = groups.get("")
    if results is None or results.by is not None or results.estimator == "direct":
        return None
    if not results.kernel.random_sample:
        return None
    z, weights = direct_sample(results)
    return (z, weights) if len(z) else None


def _curves(ax: Any, groups: dict[str, Any], axis: int | None, alpha: float) -> None:
    def coordinate(points: Array) -> Array:
        return points if axis is None else points[:, axis]

    frames = [_band(results, axis, alpha) for results in groups.values()]
    ends = [
        bulk(frame.index.to_numpy(), np.diff(frame["cdf"], prepend=0).clip(1e-12))
        for frame in frames
    ]
    low, high = padded(np.min(ends), np.max(ends))
    kind = f"{canvas.percent(1 - alpha)} {'band' if axis is None else 'pointwise intervals'}"
    for title, frame, colour in zip(groups, frames, canvas.COLOURS, strict=False):
        z, cdf, lower, upper = _steps(frame, low, high)
        # Pointwise values are known only at their own z, so they are joined, not held.
        step, line = ("post", "steps-post") if axis is None else (None, "default")
        ax.plot(z, cdf, drawstyle=line, color=colour, label=title or "Estimate", zorder=3)
        if not np.isnan(lower).all():
            label = kind if frame is frames[-1] else None
            ax.fill_between(z, lower, upper, step=step, color=colour, alpha=0.2, lw=0, label=label)
    if (alone := _alone(groups)) is not None:
        z, weights = thinned(coordinate(alone[0]), alone[1], _STEPS)
        z, cdf = _steps(pd.DataFrame({"cdf": np.cumsum(weights)}, z), low, high)
        ax.step(z, cdf, where="post", color=canvas.OBSERVED, lw=0.8, label="Direct sample alone")
    ax.set(xlim=(low, high), ylim=(-0.02, 1.02))
    name = next(iter(groups.values())).distribution.names[axis or 0]
    canvas.finish(ax, name, "Cumulative probability", "lower right")


def _band(results: Any, axis: int | None, alpha: float) -> pd.DataFrame:
    if axis is None:
        return results.cdf_band(alpha)
    fitted = results.distribution
    z = thinned(fitted.support[:, axis], fitted.weights, _POINTWISE)[0]
    z = np.union1d(z, np.linspace(*bulk(fitted.support[:, axis], fitted.weights), _POINTWISE))
    marginal = results.functional({str(j): Cdf(t, of=axis) for j, t in enumerate(z)})
    table = np.column_stack([marginal.params, marginal.conf_int(alpha, "wald")])
    return pd.DataFrame(table, z, ["cdf", "lower", "upper"])


def _steps(frame: pd.DataFrame, low: float, high: float) -> list[Array]:
    """Return z and each column, from ``low`` to ``high``, at no more steps than can be seen."""
    z = frame.index.to_numpy()
    shown = z[(z > low) & (z < high)]
    if len(shown) > _STEPS:
        shown = np.linspace(low, high, _STEPS)
    shown = np.concatenate([[low], shown, [high]])
    rows = np.searchsorted(z, shown, side="right") - 1
    values = frame.to_numpy()[np.maximum(rows, 0)]
    # Before the first atom the estimate is 0, and the band keeps its width above it.
    values[rows < 0] = np.maximum(values[rows < 0] - values[rows < 0, :1], 0)
    return [shown, *values.T]


def _probabilities(ax: Any, groups: dict[str, Any], labels: pd.Index, alpha: float) -> None:
    alone, places = _alone(groups), np.arange(len(labels))
    series = len(groups) + (alone is not None)
    shifts = (np.arange(series) - (series - 1) / 2) * min(0.12, 0.8 / series)
    for (title, results), colour, shift in zip(
        groups.items(), canvas.COLOURS, shifts, strict=False
    ):
        shares = results.functional({str(j): IsLabel(label) for j, label in enumerate(labels)})
        label = f"{title or 'Estimate'}, {canvas.percent(1 - alpha)} interval"
        ax.plot(places + shift, shares.params, "o", color=colour, label=label)
        ax.vlines(places + shift, *shares.conf_int(alpha).to_numpy().T, color=colour)
    if alone is not None:
        totals = label_totals(labels, *alone)
        style = {"color": canvas.OBSERVED, "mfc": "none", "label": "Direct sample alone"}
        ax.plot(places + shifts[-1], totals / totals.sum(), "s", **style)
    canvas.label_ticks(ax.xaxis, labels)
    ax.set(xlim=(-0.5, len(labels) - 0.5), ylim=(0, None))
    canvas.finish(ax, next(iter(groups.values())).distribution.names[0], "Probability")
