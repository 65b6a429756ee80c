"""Prints the tables of docs/coverage.md from benchmarks/results, and draws its figure.

python benchmarks/monte_carlo_report.py
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from monte_carlo import EXAMPLES, RESULTS, SIZES, targets
from workloads import print_header, print_row

PARAMETERS = list(targets("normal", "skewed")[0])
TITLES = [f"{m:,}, {n}" for m, n in SIZES]


def span(values, style=".1%"):
    return f"{np.nanmin(values):{style}}–{np.nanmax(values):{style}}".replace("%", "")


def by_size(cells):
    return [cells[(cells.m == m) & (cells.n == n)] for m, n in SIZES]


def tables(coverage):
    print_header("Kernel", *TITLES)
    for name in EXAMPLES:
        cells = by_size(coverage[coverage.example == name])
        print_row(name, *(span(each[PARAMETERS]) for each in cells))
    print_header("", *TITLES)
    rows = {
        "Mean coverage, %": lambda c: (
            f"{100 * np.average(c[PARAMETERS].mean(axis=1), weights=c.reps):.1f}"
        ),
        "Width ÷ that from z alone": lambda c: span(c.filter(like="width_").mean(axis=1), ".2f"),
        "Band's coverage, %": lambda c: span(c.band),
        "Band's width ÷ DKW's": lambda c: span(c.band_to_dkw, ".2f"),
        "Size of `spec_test`, %": lambda c: span(c.spec_size[c.reps == c.reps.max()]),
    }
    for title, describe in rows.items():
        print_row(title, *map(describe, by_size(coverage)))
    print_header("Kernel", "Variance ÷ `efficient_variance`", "Variance ÷ that from z alone")
    for name, row in pd.read_csv(RESULTS / "theorem.csv").set_index("example").iterrows():
        print_row(name, *(span(row.filter(like=part), ".2f") for part in ("theory_", "alone_")))
    power = pd.read_csv(RESULTS / "power.csv").filter(regex="^s")
    print_header("Fault", *TITLES)
    for fault, shares in power.items():
        print_row(fault, *(f"{100 * share:.0f}" for share in shares))


def figure(coverage):
    fig, axes = plt.subplots(2, 2, figsize=(8, 5), sharex=True, sharey=True, layout="constrained")
    for ax, cells, (m, n) in zip(axes.flat, by_size(coverage), SIZES, strict=True):
        cells = cells[cells.reps >= 300]
        ax.axhspan(95 - 1.35, 95 + 1.35, color="0.9", label="95% ± Monte Carlo error")
        ax.axhline(95, color="0.4", linewidth=0.8)
        for shift, name in zip(np.linspace(-0.3, 0.3, len(EXAMPLES)), EXAMPLES, strict=True):
            shares = cells.loc[cells.example == name, PARAMETERS].to_numpy()
            places = np.broadcast_to(np.arange(len(PARAMETERS)) + shift, shares.shape)
            ax.scatter(places, 100 * shares, s=7, label=name, zorder=3)
        ax.set_xticks(range(len(PARAMETERS)), PARAMETERS, fontsize=8)
        ax.set_title(f"m = {m:,}, n = {n}", fontsize=10)
    fig.supylabel("Coverage of 95% intervals, %", fontsize=10)
    legend = axes[0, 0].get_legend_handles_labels()
    fig.legend(*legend, loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    fig.savefig(Path(__file__).parents[1] / "docs/coverage.png", dpi=110)


if __name__ == "__main__":
    found = pd.read_csv(RESULTS / "coverage.csv")
    tables(found)
    figure(found)
