"""One table of text, in each output format.

statsmodels' own escapes nothing in HTML or CSV, and only some of LaTeX's special characters.
"""

import csv
import html
import io
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from statsmodels.iolib.table import SimpleTable

from upgradedmix.reporting import escapes

_CSS_SIDES = {"l": "left", "c": "center", "r": "right"}
_MOST_PADDING = 6


class Table(SimpleTable):
    """Rows of text, each led by its name. ``align`` is "l", "c" or "r", for the other columns."""

    def __init__(
        self, rows: Iterable[Sequence[Any]], headers: Sequence[Any] | None = None, align: str = "r"
    ) -> None:
        cells = [[escapes.one_line(cell) for cell in row] for row in rows]
        self.headed, self.align = headers is not None, align
        super().__init__(
            [row[1:] for row in cells],
            None if headers is None else [escapes.one_line(header) for header in headers],
            [row[0] for row in cells],
            txt_fmt={"colsep": "  ", "data_aligns": align, "header_align": align},
        )

    @property
    def _widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.data, strict=True)]

    @property
    def _is_prose(self) -> bool:
        """Whether each row is a name and one text, which may run over several lines."""
        return not self.headed and len(self.data[0]) == 2

    @property
    def least_width(self) -> int:
        return 0 if self._is_prose else sum(width + 2 for width in self._widths) - 2

    def lines(self, width: int) -> list[str]:
        """Return the rows as text, spread towards ``width``."""
        first, *others = self._widths
        if self._is_prose:
            indent = " " * (first + 2)
            return [
                textwrap.fill(
                    text, width, initial_indent=name.ljust(first + 2), subsequent_indent=indent
                )
                for name, text in self.data
            ]
        each, rest = divmod(width - self.least_width, 1 + len(others))
        if each > _MOST_PADDING:
            each, rest = _MOST_PADDING, 0
        widths = [first + each + rest, *(column + each for column in others)]
        text = self.as_text(colwidths=widths, table_dec_above=None, table_dec_below=None)
        lines = text.splitlines()
        return [lines[0], "-" * width, *lines[2:]] if self.headed else lines

    def as_html(self, **_: Any) -> str:
        wrap = "normal" if self._is_prose else "nowrap"
        style = f"text-align: {_CSS_SIDES[self.align]}; padding-left: 1em; white-space: {wrap}"
        lines = [
            '<table class="simpletable" style="width: 100%; table-layout: auto; margin: 0; '
            'padding: 0.3em 0; border-top: 1px solid">'
        ]
        for index, (name, *cells) in enumerate(self.data):
            tag = "th" if self.headed and not index else "td"
            row = [f'<th style="text-align: left; white-space: nowrap">{html.escape(name)}</th>']
            row += [f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells]
            lines.append(f"<tr>{''.join(row)}</tr>")
        return "\n".join([*lines, "</table>"])

    @property
    def latex_columns(self) -> str:
        return r"lp{0.73\linewidth}" if self._is_prose else "l" + self.align * len(self.data[0][1:])

    def latex_rows(self) -> list[str]:
        rows = [" & ".join(map(escapes.latex, row)) + r" \\" for row in self.data]
        return [rows[0], r"\midrule", *rows[1:]] if self.headed else rows

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        lines = [rf"\begin{{tabular}}{{{self.latex_columns}}}", r"\toprule", *self.latex_rows()]
        lines += [r"\bottomrule", r"\end{tabular}"]
        return "\n".join([r"\begin{center}", *lines, r"\end{center}"] if center else lines)

    def as_csv(self, **_: Any) -> str:
        return csv_text(self.data)


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(escapes.spreadsheet, row) for row in rows)
    return stream.getvalue()
