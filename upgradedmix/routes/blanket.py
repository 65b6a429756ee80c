"""Starting atoms for rows that spread over more widths than a sketch can describe."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import run_starts
from upgradedmix.routes.samples import Direct, tally
from upgradedmix.routes.search import Search

_SPACING = 0.5
_MANY_CELLS = 80


def blanket(search: Search, direct: Direct, total: float) -> tuple[Array, Array] | None:
    """Return close atoms wherever the optimum may have one, with the mass of the rows near each."""
    rows = search.rows
    if search.on_grid or rows.kernel.dim > 1 or not rows.kernel.smooth or len(rows) < _MANY_CELLS:
        return None
    homes, counts = tally(search.homes, np.abs(rows.counts))
    widths = search.lattice.width_at(homes)
    if rows.kernel.per_row:
        # The lattice follows the sharpest rows, which are too few to place many atoms.
        ratios = rows.kernel.spread(rows.x) / search.lattice.width_at(search.homes)
        usual = np.exp(np.average(np.log(ratios), weights=np.abs(rows.counts)))
        widths = widths * max(usual / 2, 1)
    starts = run_starts(np.floor(np.cumsum(np.diff(homes, prepend=homes[0]) / widths) / _SPACING))
    if len(starts) < _MANY_CELLS:
        return None
    totals = np.add.reduceat(counts, starts)
    atoms = np.clip(np.add.reduceat(counts * homes, starts) / totals, *search.bounds)
    # D reaches N only where chance has left the direct values far too few.
    ends = np.searchsorted(direct.points, [atoms - widths[starts], atoms + widths[starts]])
    first, last = np.append(0, np.cumsum(direct.counts))[ends]
    thin = last - first < 3 * np.sqrt(total / max(direct.counts.sum(), 1))
    return atoms[thin], totals[thin] / total
