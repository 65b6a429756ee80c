"""Tables and pictures of results."""

from typing import Any

import pandas as pd

from upgradedmix.reporting import content, digits, facts
from upgradedmix.reporting.grid import Table
from upgradedmix.reporting.plots import Plotting
from upgradedmix.reporting.tables import FrameSummary, Summary, summary_col
from upgradedmix.storage import Storing

__all__ = ["FrameSummary", "Reporting", "Summary", "summary_col"]


class Reporting(Plotting, Storing):
    """The methods by which results are shown and saved."""

    def summary(self: Any, alpha: float = 0.05, *, title: str | None = None) -> Summary:
        """Return the fit and its parameters, with ``1 - alpha`` intervals.

        Print it, or call its ``as_latex``, ``as_html`` or ``as_csv``.
        """
        table = content.parameters(self, alpha)
        tables = [
            Table(facts.lines(self), align="l"),
            Table(content.formatted(table, facts.unit_of(self)), table.columns),
        ]
        if (kernel := content.kernel_parameters(self)) is not None:
            tables.append(Table(content.formatted(kernel, 1.0), kernel.columns))
        title = facts.title(self) if title is None else title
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
                table["estimate"].to_numpy(), table["std err"].to_numpy(), facts.unit_of(self)
            )
        summary = FrameSummary()
        summary.add_title(facts.title(self) if title is None else title)
        summary.add_df(pd.DataFrame(facts.lines(self)), index=False, header=False, align="l")
        summary.add_df(table, float_format=float_format)
        if (kernel := content.kernel_parameters(self)) is not None:
            summary.add_df(kernel, float_format="%.4g")
        for note in content.notes(self, table, alpha):
            summary.add_text(note)
        return summary

    def _repr_html_(self) -> str:
        return self.summary().as_html()
