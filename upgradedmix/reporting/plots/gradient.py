"""The certificate: no z would add to the likelihood if mass were moved to it."""

from functools import partial
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.posterior import gradient
from upgradedmix.reporting.plots import canvas
from upgradedmix.reporting.plots.fit import require_mixture
from upgradedmix.reporting.plots.samples import bulk, padded
from upgradedmix.routes.samples import spaced

_LINE, _SIDE, _MARKS = 1000, 70, 500
_NAME = "D(z) / N"


def panels(results: Any) -> list[canvas.Panel]:
    require_mixture(results, "plot_gradient")
    if results.kernel.dim > 2:
        raise ValueError(
            "plot_gradient draws D over the whole support, which a page cannot show in three "
            "dimensions. optimality_gap is its largest excess over N."
        )
    panel = _labels if results.kernel.z_labels is not None else _curve
    fit = results._fit.parts[0].likelihood
    if not fit.n_indirect:
        raise ValueError("plot_gradient needs the data, and these results no longer hold them.")
    return [partial(_surface if results.kernel.dim == 2 else panel, fit=fit)]


def _heights(fit: MaximumLikelihood, at: Array) -> Array:
    slopes = gradient(fit.problem.rows, fit.points, fit.distribution.weights, at)
    return slopes / (fit.n_direct + fit.n_indirect)


def _span(fit: MaximumLikelihood, axis: int, size: int) -> Array:
    """Return even points across one coordinate of the fit, within its bounds."""
    values = fit.points.reshape(len(fit.points), -1)[:, axis]
    limits = (np.atleast_1d(bound)[axis] for bound in fit.problem.bounds)
    low, high = np.clip(padded(*bulk(values, fit.distribution.weights), 0.1), *limits)
    # A kernel need not be defined at the very edge of its domain.
    return low + (high - low) * np.linspace(1e-4, 1 - 1e-4, size)


def _curve(ax: Any, fit: MaximumLikelihood) -> None:
    span, decode, grid = _span(fit, 0, _LINE), fit.problem.decode, fit.problem.grid
    inside = np.abs(fit.points - np.clip(fit.points, span[0], span[-1])) <= span[1] - span[0]
    free, direct = (
        points[spaced(len(points), _MARKS)]
        for points in (
            fit.points[inside & (fit.distribution.counts == 0)],
            fit.points[inside & (fit.distribution.counts > 0)],
        )
    )
    # With a grid the bound holds only where atoms may stand.
    at = np.union1d(
        span if grid is None else grid[spaced(len(grid), _LINE)], np.append(free, direct)
    )
    heights = _heights(fit, at)
    ax.plot(decode(at), heights, "-" if grid is None else ".", color=canvas.FITTED, label=_NAME)
    _bound(ax)
    if len(free):
        tops = heights[np.searchsorted(at, free)]
        ax.plot(decode(free), tops, "o", ms=4, color=canvas.ACCENT, label="Free atoms")
    # The dive towards 0 beyond the data would flatten the part that matters.
    least = np.quantile(heights[np.searchsorted(at, np.append(free, direct))], 0.02)
    depth = max(2 * (1 - least), 1 - np.quantile(heights, 0.3), 1e-6)
    ax.set_ylim(
        max(1 - depth, 0) - 0.08 * min(depth, 1), max(heights.max(), 1) + 0.05 * min(depth, 1)
    )
    if len(direct):
        style = {"color": canvas.OBSERVED, "mew": 0.5, "transform": ax.get_xaxis_transform()}
        ax.plot(decode(direct), np.full(len(direct), 0.02), "|", label="Direct values", **style)
    ax.ticklabel_format(axis="y", useOffset=False)
    canvas.finish(ax, fit.distribution.names[0], _NAME)


def _bound(ax: Any) -> None:
    ax.axhline(1, color=canvas.OBSERVED, lw=0.8, ls="--", label="Bound at the maximum")


def _labels(ax: Any, fit: MaximumLikelihood) -> None:
    labels = fit.problem.kernel.z_labels
    places = np.arange(float(len(labels)))
    heights = _heights(fit, places)
    shares = fit.distribution.counts / fit.distribution.weights / (fit.n_direct + fit.n_indirect)
    direct = np.bincount(fit.points.astype(int), shares, len(labels))
    ax.bar(places, heights, 0.6, color=canvas.FITTED, label=f"Indirect sample: {_NAME}")
    ax.bar(places, direct, 0.6, heights, color=canvas.PALE, label="Direct sample: c / (w N)")
    _bound(ax)
    canvas.label_ticks(ax.xaxis, labels)
    canvas.finish(ax, fit.distribution.names[0], "Slope of the log-likelihood / N")


def _surface(ax: Any, fit: MaximumLikelihood) -> None:
    mesh = np.stack(np.meshgrid(*(_span(fit, axis, _SIDE) for axis in range(2)), indexing="ij"), -1)
    heights = _heights(fit, mesh.reshape(-1, 2)).reshape(_SIDE, _SIDE)
    first, second = np.moveaxis(fit.problem.decode(mesh), -1, 0)
    # Levels crowd towards the bound, where the detail lies.
    levels = [0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1]
    colours = ["#f7fbff", "#deebf7", "#c6dbef", "#9ecae1", "#6baed6", "#3182bd", "#08519c"]
    over = heights.max() > 1 + 1e-6
    filled = ax.contourf(
        first,
        second,
        heights if over else np.minimum(heights, 1),
        levels,
        colors=[*colours, "red"],
        extend="max" if over else "neither",
    )
    ax.figure.colorbar(filled, ax=ax, label=_NAME)
    free = fit.distribution.support[fit.distribution.counts == 0]
    low, high = fit.problem.decode(mesh[[0, -1], [0, -1]])
    free = free[np.all(np.abs(free - np.clip(free, low, high)) <= (high - low) / _SIDE, axis=1)]
    ax.plot(*free.T, "o", ms=5, color=canvas.ACCENT, mec="white", clip_on=False, label="Free atoms")
    across, up = map(canvas.plain, fit.distribution.names)
    ax.set(xlabel=across, ylabel=up)
    ax.legend(loc="upper left", fontsize="small")
