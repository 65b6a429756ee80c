"""statsmodels' two summary classes, with output in which names stay text."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from statsmodels.iolib import summary, summary2

from upgradedmix.reporting import escapes
from upgradedmix.reporting.grid import Table, csv_text

_WIDTH = 78


class _Formats:
    """A title, tables and notes, in each output format."""

    title: str | None

    def _parts(self) -> tuple[list[Table], list[str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        """Return the summary as plain text."""
        tables, notes = self._parts()
        width = max([_WIDTH, *(table.least_width for table in tables)])
        lines = [escapes.one_line(self.title).center(width)] if self.title else []
        for table in tables:
            lines += ["=" * width, *table.lines(width)]
        lines += [
            "=" * width,
            *(textwrap.fill(note, width, subsequent_indent="  ") for note in notes),
        ]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """Return the summary as an HTML fragment."""
        tables, notes = self._parts()
        # The two classes stop a notebook from reading dollar signs in names as mathematics.
        lines = ['<div class="tex2jax_ignore mathjax_ignore" style="max-width: 48em">']
        if self.title:
            lines.append(f'<p style="text-align: center"><b>{html.escape(self.title)}</b></p>')
        lines += [table.as_html() for table in tables]
        lines.append('<div style="border-top: 1px solid; padding-top: 0.3em; font-size: 90%">')
        lines += [f"<div>{html.escape(note)}</div>" for note in notes]
        return "\n".join([*lines, "</div>", "</div>"])

    def as_latex(self, label: str = "") -> str:
        """Return the summary as a LaTeX ``table``, which needs the booktabs package."""
        tables, notes = self._parts()
        lines = [r"\begin{table}[htbp]", r"\centering\small\setlength{\tabcolsep}{3pt}"]
        if self.title:
            lines.append(rf"\caption{{{escapes.latex(self.title)}}}\smallskip")
        if label:
            lines.append(rf"\label{{{label}}}")
        for table in tables:
            lines += [
                rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{table.latex_columns}@{{}}}}",
                r"\toprule" if table is tables[0] else r"\midrule",
                *table.latex_rows(),
                *([r"\bottomrule"] if table is tables[-1] else []),
                r"\end{tabular*}\par\nointerlineskip",
            ]
        lines.append(r"\smallskip\begin{minipage}{\linewidth}\footnotesize")
        lines += [escapes.latex(note) + r"\par" for note in notes]
        return "\n".join([*lines, r"\end{minipage}", r"\end{table}"])

    def as_csv(self) -> str:
        """Return the summary as CSV. Text that starts like a formula gets a leading apostrophe."""
        tables, notes = self._parts()
        blocks = [csv_text([[self.title]])] if self.title else []
        blocks += [table.as_csv() for table in tables]
        return "\n".join([*blocks, csv_text([note] for note in notes)])


class Summary(_Formats, summary.Summary):
    """What ``summary()`` returns. ``tables`` holds the facts, the parameters, and any
    estimates of the kernel.
    """

    def __init__(self, title: str, tables: Sequence[Table], notes: Sequence[str]) -> None:
        super().__init__()
        self.title, self.tables = title, list(tables)
        self.add_extra_txt([escapes.one_line(note) for note in notes])

    def _parts(self) -> tuple[list[Table], list[str]]:
        return self.tables, (self.extra_txt or "").splitlines()


class FrameSummary(_Formats, summary2.Summary):
    """What ``summary2()`` returns. ``tables`` holds DataFrames, and more can be added."""

    def _parts(self) -> tuple[list[Table], list[str]]:
        tables = [_from_frame(*each) for each in zip(self.tables, self.settings, strict=True)]
        return tables, self.extra_txt


def _from_frame(frame: pd.DataFrame, settings: dict[str, Any]) -> Table:
    def text(cell: Any) -> Any:
        return settings["float_format"] % cell if isinstance(cell, float) else cell

    rows = [
        [name if settings["index"] else "", *map(text, cells)]
        for name, *cells in frame.itertuples(name=None)
    ]
    if settings["header"]:
        return Table(rows, frame.columns, settings["align"])
    named = settings["index"] or frame.shape[1] == 1
    return Table(rows if named else [row[1:] for row in rows], None, settings["align"])


def summary_col(results: Any, *, title: str | None = None, **options: Any) -> FrameSummary:
    """Return statsmodels' ``summary_col(results, **options)``, with names kept as text."""
    plain, table = summary2.summary_col(results, **options), FrameSummary()
    table.tables, table.settings, table.extra_txt = plain.tables, plain.settings, plain.extra_txt
    table.title, table.settings[0]["align"] = title, "c"
    return table
