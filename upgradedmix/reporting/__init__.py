"""Tables of results."""

from typing import Any

import pandas as pd

from upgradedmix.reporting import content, digits
from upgradedmix.reporting.tables import FrameSummary, Summary, Table, summary_col

__all__ = ["FrameSummary", "Reporting", "Summary", "summary_col"]


class Reporting:
    """The methods by which results show themselves."""

    def summary(self: Any, alpha: float = 0.05, *, title: str | None = None) -> Summary:
        """Return the fit and its parameters, with ``1 - alpha`` intervals.

        Print it, or call its ``as_latex``, ``as_html`` or ``as_csv``.
        """
        table = content.parameters(self, alpha)
        tables = [
            Table((f"{name}:", text) for name, text in content.facts(self).items()),
            Table(content.formatted(table, content.unit_of(self)), table.columns),
        ]
        title = content.title(self) if title is None else title
        return Summary(title, tables, content.notes(self, table, alpha))

    def summary2(
        self: Any, alpha: float = 0.05, *, title: str | None = None, float_format: str | None = None
    ) -> FrameSummary:
        """Return `summary` in statsmodels' second form, whose ``tables`` are DataFrames.

        ``float_format``, such as "%.3f", applies to every number.
        """
        table = content.parameters(self, alpha)
        if float_format is None:
            float_format = digits.shared_format(
                table["estimate"].to_numpy(), table["std err"].to_numpy(), content.unit_of(self)
            )
        summary = FrameSummary()
        summary.add_title(content.title(self) if title is None else title)
        facts = pd.DataFrame([(f"{name}:", text) for name, text in content.facts(self).items()])
        summary.add_df(facts, index=False, header=False)
        summary.add_df(table, float_format=float_format)
        for note in content.notes(self, table, alpha):
            summary.add_text(note)
        return summary

    def _repr_html_(self) -> str:
        return self.summary().as_html()
