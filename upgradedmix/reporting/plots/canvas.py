"""Figures, panels and colours."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

type Panel = Callable[[Any], None]
"""Draws on one matplotlib Axes."""

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
FITTED, ACCENT = COLOURS[:2]
OBSERVED, PALE = "0.25", "0.82"

_COLUMNS = 3


def plain(text: object) -> str:
    """Return ``text`` such that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def groups_of(results: Any) -> dict[str, Any]:
    """Return the results of each group under its title; without groups, the results under ""."""
    if len(results.groups) > len(COLOURS):
        raise ValueError(
            f"One figure shows up to {len(COLOURS)} groups, and there are {len(results.groups):,}. "
            "Plot those you want from results.groups[label]."
        )
    titled = {plain(f"{results.by} = {label}"): group for label, group in results.groups.items()}
    return titled or {"": results}


def by_group(results: Any, panels: Callable[[Any], list[Panel]]) -> list[Panel]:
    """Return the ``panels`` of each group."""

    def titled(ax: Any, panel: Panel, title: str) -> None:
        panel(ax)
        if title:
            ax.set_title(title, fontsize="medium")

    return [
        partial(titled, panel=panel, title=title)
        for title, group in groups_of(results).items()
        for panel in panels(group)
    ]


def draw(panels: list[Panel], ax: Any) -> Any:
    """Draw each panel on the user's axes, or on those of a new figure."""
    axes = _new_axes(len(panels)) if ax is None else np.ravel(ax)
    if not all(hasattr(each, "get_figure") for each in axes):
        raise TypeError(f"ax must be a matplotlib Axes, or one per panel; got {ax!r}.")
    if len(axes) != len(panels):
        raise ValueError(
            f"This plot has {len(panels)} panel(s), and ax holds {len(axes)}. Give one Axes per "
            "panel, or leave ax out."
        )
    for panel, each in zip(panels, axes, strict=True):
        panel(each)
    return axes[0].figure


def _new_axes(count: int) -> Any:
    from matplotlib import pyplot

    columns = 2 if count == 4 else min(count, _COLUMNS)
    rows = -(-count // columns)
    size = (6, 4) if count == 1 else (4.4 * columns, 3.5 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def finish(ax: Any, x_label: str, y_label: str, corner: str | None = None) -> None:
    """Label the axes, and put the legend in a ``corner`` or else in room made for it on top."""
    ax.set(xlabel=plain(x_label), ylabel=plain(y_label))
    if corner is None:
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.2 * (high - low))
    ax.legend(
        loc=corner or "upper center", ncols=1 if corner else 2, frameon=False, fontsize="small"
    )


def label_ticks(axis: Any, labels: Iterable[Any]) -> None:
    texts = [plain(label) for label in labels]
    crowded = axis.axis_name == "x" and sum(map(len, texts)) > 45
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(range(len(texts)), texts, **slant)
