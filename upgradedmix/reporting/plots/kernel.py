"""The pairs, against what the kernel says of x given z."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from upgradedmix._typing import Array
from upgradedmix.kernels import Kernel
from upgradedmix.reporting.plots import canvas
from upgradedmix.routes.samples import spaced

_MOST_PAIRS = 2000
_LEVELS = np.array([0.025, 0.5, 0.975])
_MOST_TEXTS = 8


def panels(results: Any) -> list[canvas.Panel]:
    kernel, samples = results.kernel, results.samples
    if not len(samples.paired_z):
        raise ValueError(
            "plot_kernel needs pairs, units with both x and z, and there are none. plot_fit and "
            "spec_test check the kernel without them."
        )
    if kernel.per_row or not kernel.random_sample or (kernel.x_shape and not kernel.located):
        raise ValueError(
            f"plot_kernel draws one distribution of x for each z, which {kernel!r} does not give."
        )
    if kernel.z_labels is not None:
        return [partial(_matrix, kernel=kernel, samples=samples)]
    ends = np.cumsum(samples.paired_freq)
    rows = np.searchsorted(ends, spaced(int(ends[-1]), _MOST_PAIRS), side="right")
    x, z = samples.paired_x[rows], samples.paired_z[rows]
    label = "Pairs" if len(rows) == ends[-1] else f"{len(rows):,} of the pairs"
    if kernel.x_shape:
        noise = kernel.rvs(np.broadcast_to(z[0], (100_000, kernel.dim)), 0) - kernel.place(z[:1])
        errors, ranges = x - kernel.place(z), np.quantile(noise, _LEVELS, axis=0)
        return [
            partial(
                _scatter,
                pairs=(z[:, j], errors[:, j], label),
                grid=np.array([z[:, j].min(), z[:, j].max()]),
                ranges=np.repeat(ranges[:, j, None], 2, axis=1),
                names=(samples.z_names[j], f"{samples.x_names[j]} less its mean given z"),
            )
            for j in range(kernel.dim)
        ]
    if kernel.dim > 1:
        return [partial(_scores, kernel=kernel, x=x, z=z, label=label)]
    grid = np.linspace(z.min(), z.max(), 120 if kernel.discrete else 30)
    ranges = np.transpose([_quantiles(kernel, point) for point in grid])
    names = samples.z_names[0], samples.x_names[0]
    if not kernel.discrete and stats.iqr(x - z) < stats.iqr(x) / 2:
        # Beside the diagonal small errors cannot be seen.
        x, ranges, names = x - z, ranges - grid, (names[0], f"{names[1]} − {names[0]}")
    return [partial(_scatter, pairs=(z, x, label), grid=grid, ranges=ranges, names=names)]


def _quantiles(kernel: Kernel, z: float) -> Array:
    nodes, lengths = kernel.x_rule(np.array([z]))
    cumulative = np.cumsum(np.exp(kernel.logpdf(nodes, np.array([[z]])))[0] * lengths)
    near = np.searchsorted(cumulative, _LEVELS * cumulative[-1])
    if kernel.discrete:
        return nodes[near]
    x = np.unique(nodes[near] + np.linspace(-1, 1, 21)[:, None] * lengths[near])
    return np.interp(_LEVELS, kernel.cdf(x, np.array([[z]]))[0], x)


def _scatter(
    ax: Any, pairs: tuple[Array, Array, str], grid: Array, ranges: Array, names: tuple[str, str]
) -> None:
    _dots(ax, *pairs)
    ax.plot(grid, ranges[1], color=canvas.FITTED, label="Kernel: median")
    style = {"color": canvas.FITTED, "alpha": 0.2, "lw": 0}
    ax.fill_between(grid, ranges[0], ranges[2], label="Kernel: central 95%", **style)
    canvas.finish(ax, *names)


def _dots(ax: Any, across: Array, up: Array, label: str) -> None:
    size, opacity = (4, 0.6) if len(up) < 300 else (2.5, 0.4)
    ax.plot(across, up, "o", ms=size, mew=0, color=canvas.OBSERVED, alpha=opacity, label=label)


def _scores(ax: Any, kernel: Kernel, x: Array, z: Array, label: str) -> None:
    """Draw a normal quantile plot of each x's rank within the kernel at its own z."""
    blocks = np.array_split(np.arange(len(x)), len(x) // 200 + 1)
    ranks = np.concatenate([kernel.cdf(x[rows], z[rows, None]).diagonal() for rows in blocks])
    expected = special.ndtri((np.arange(len(x)) + 0.5) / len(x))
    _dots(ax, expected, special.ndtri(np.sort(ranks).clip(1e-15, 1 - 1e-15)), label)
    ax.axline((0, 0), slope=1, color=canvas.FITTED, label="Kernel")
    canvas.finish(ax, "Normal quantile", "Normal score of x given z", "upper left")


def _matrix(ax: Any, kernel: Any, samples: Any) -> None:
    counts = np.zeros(kernel.matrix.shape)
    cells = (
        kernel.matrix.index.get_indexer(samples.paired_z),
        kernel.x_labels.get_indexer(samples.paired_x),
    )
    np.add.at(counts, cells, samples.paired_freq * samples.paired_weight)
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, np.nan)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    written = max(shares.shape) <= _MOST_TEXTS
    for (row, column), share in np.ndenumerate(shares if written else shares[:0]):
        text = f"{share:.2f}\n({kernel.matrix.iat[row, column]:.2f})"
        ax.text(column, row, text, ha="center", va="center", color="white" if share > 0.6 else "k")
    ax.figure.colorbar(image, ax=ax, label="Share of pairs in the row" + " (kernel)" * written)
    canvas.label_ticks(ax.xaxis, kernel.x_labels)
    canvas.label_ticks(ax.yaxis, kernel.matrix.index)
    ax.set(xlabel=canvas.plain(samples.x_names[0]), ylabel=canvas.plain(samples.z_names[0]))
