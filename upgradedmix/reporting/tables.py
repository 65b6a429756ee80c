"""statsmodels' table classes, with output in which names stay text.

Theirs escape nothing in HTML or CSV, and only some of LaTeX's special characters.
"""

import csv
import html
import io
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

from upgradedmix.reporting import escapes

_WIDTH = 78


class Table(SimpleTable):
    """Rows of text, each led by its name. With ``headers`` the rest are numbers, set right."""

    def __init__(self, rows: Iterable[Sequence[Any]], headers: Sequence[Any] | None = None) -> None:
        cells = [[escapes.one_line(cell) for cell in row] for row in rows]
        self.headed = headers is not None
        super().__init__(
            [row[1:] for row in cells],
            None if headers is None else [escapes.one_line(header) for header in headers],
            [row[0] for row in cells],
            txt_fmt={
                "colsep": "  ",
                "data_aligns": "r" if self.headed else "l",
                "header_align": "r",
            },
        )

    def lines(self, width: int) -> list[str]:
        """Return the rows as text, filling ``width`` where they can."""
        widths = [max(map(len, column)) for column in zip(*self.data, strict=True)]
        if not self.headed and len(widths) == 2:
            indent = " " * (widths[0] + 2)
            return [
                textwrap.fill(
                    value, width, initial_indent=name.ljust(len(indent)), subsequent_indent=indent
                )
                for name, value in self.data
            ]
        each, rest = divmod(max(width - self.width, 0), len(widths))
        widths = [widths[0] + each + rest, *(column + each for column in widths[1:])]
        return self.as_text(
            colwidths=widths, table_dec_above=None, table_dec_below=None
        ).splitlines()

    @property
    def width(self) -> int:
        return sum(max(map(len, column)) + 2 for column in zip(*self.data, strict=True)) - 2

    def as_html(self, **_: Any) -> str:
        layout = f"text-align: {'right' if self.headed else 'left'}; padding-left: 1em"
        rows = []
        for index, (name, *cells) in enumerate(self.data):
            tag = "th" if self.headed and not index else "td"
            rows.append(
                f'<tr><th style="text-align: left">{html.escape(name)}</th>'
                + "".join(f'<{tag} style="{layout}">{html.escape(cell)}</{tag}>' for cell in cells)
                + "</tr>"
            )
        style = (
            "width: 100%; border-top: 1px solid; margin: 0; padding: 0.3em 0; table-layout: auto"
        )
        return "\n".join([f'<table class="simpletable" style="{style}">', *rows, "</table>"])

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        lines = [rf"\begin{{tabular}}{{{self.latex_columns}}}", r"\toprule", *self.latex_rows()]
        lines += [r"\bottomrule", r"\end{tabular}"]
        return "\n".join([r"\begin{center}", *lines, r"\end{center}"] if center else lines)

    @property
    def latex_columns(self) -> str:
        others = len(self.data[0]) - 1
        if not self.headed and others == 1:
            return r"lp{0.75\linewidth}"
        return "l" + ("r" if self.headed else "l") * others

    def latex_rows(self) -> list[str]:
        rows = [" & ".join(map(escapes.latex, row)) + r" \\" for row in self.data]
        return [rows[0], r"\midrule", *rows[1:]] if self.headed else rows

    def as_csv(self, **_: Any) -> str:
        return _csv(self.data)


def _csv(rows: Iterable[Sequence[str]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(escapes.spreadsheet, row) for row in rows)
    return stream.getvalue()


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
        width = max([_WIDTH, *(table.width for table in tables if table.headed)])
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
        lines = [r"\begin{table}[htbp]", r"\centering\small"]
        if self.title:
            lines.append(rf"\caption{{{escapes.latex(self.title)}}}")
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
        blocks = [_csv([[self.title]])] if self.title else []
        blocks += [table.as_csv() for table in tables]
        return "\n".join([*blocks, _csv([note] for note in notes)])


class Summary(_Formats, summary.Summary):
    """What ``summary()`` returns. ``tables`` holds the facts of the fit, then the parameters."""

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
        return Table(rows, frame.columns)
    return Table(rows if settings["index"] or frame.shape[1] == 1 else [row[1:] for row in rows])


def summary_col(results: Any, *, title: str | None = None, **options: Any) -> FrameSummary:
    """Return statsmodels' ``summary_col(results, **options)``, with names kept as text."""
    plain, table = summary2.summary_col(results, **options), FrameSummary()
    table.tables, table.settings, table.extra_txt = plain.tables, plain.settings, plain.extra_txt
    table.title = title
    return table
