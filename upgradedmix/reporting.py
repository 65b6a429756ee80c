"""Tables of results."""

from typing import Any

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable


class Reporting:
    def summary(self: Any, alpha: float = 0.05) -> Summary:
        """Return the fit and its parameters as a table."""
        frame = self.summary_frame(alpha)
        summary = Summary()
        facts = [["Kernel", repr(self.kernel)], ["Gap", f"{self.optimality_gap:.1e}"]]
        summary.tables = [
            SimpleTable(facts),
            SimpleTable(frame.round(4).to_numpy().tolist(), list(frame.columns), list(frame.index)),
        ]
        return summary
