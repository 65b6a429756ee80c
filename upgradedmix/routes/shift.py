"""What routes share when x is z plus noise with corners, and the likelihood smooth in between."""

from functools import cached_property

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import Panels, ranges
from upgradedmix.operators.runs import among, middles_of, union
from upgradedmix.routes.base import SKETCH_SIZE, Route
from upgradedmix.routes.candidates import CandidateRoute
from upgradedmix.routes.program import Measure
from upgradedmix.routes.reduction import STEP
from upgradedmix.routes.samples import taken, tally

MANY_DIRECT = 20_000
_PANEL_ROWS, _MANY_PANELS = 4096, 200


class RecutRule:
    """The Gauss rule of rows on ``panels`` that are cut again for each support.

    Most panels are those of the last support, and keep their rule.
    """

    def __init__(self, panels: Panels, counts: Array) -> None:
        self._panels, self._counts = panels, counts
        self._last = [np.array([-1]), np.zeros(1), np.zeros(1)]
        """For each node: the start and size of its panel as one key, its place and its weight."""

    def __call__(self, cuts: Array, splits: int = 1) -> tuple[Array, Array]:
        """Return the nodes and weights, with panels that also begin at the rows ``cuts``.

        Each is then split in ``splits``.
        """
        x, last = self._panels.points, self._last
        starts = union(self._panels.starts, np.arange(0, len(x), _PANEL_ROWS), cuts[cuts < len(x)])
        if splits > 1:
            starts = Panels(x, starts).split(np.ones(len(starts), bool), splits).starts
        sizes = np.diff(starts, append=len(x))
        keys = starts * _PANEL_ROWS + sizes
        parts = [each[among(last[0], keys)] for each in last]
        if (new := ~among(keys, last[0])).any():
            rows, sizes = ranges(starts[new], sizes[new]), sizes[new]
            rule = Panels(x[rows], np.cumsum(sizes) - sizes).rule(taken(self._counts, rows))
            found = keys[new][rule.panel], rule.nodes, rule.weights
            parts = [np.concatenate(each) for each in zip(parts, found, strict=True)]
        order = np.argsort(parts[0], kind="stable")
        self._last = _, nodes, weights = [each[order] for each in parts]
        return nodes, weights


class ShiftRoute(CandidateRoute):
    _x: Array
    """The sorted rows, in units in which the noise is ``_width`` wide."""
    _width: float

    @cached_property
    def _panels(self) -> Panels:
        return Panels.of_width(self._x, STEP * self._width)

    @cached_property
    def _rule(self) -> RecutRule:
        return RecutRule(self._panels, self.rows.counts)

    @cached_property
    def _is_wide(self) -> bool:
        """Whether atoms abound: the rows fill many widths, and the direct values are few."""
        is_thin = self.grid is None and len(self.direct) <= MANY_DIRECT
        return is_thin and len(self._panels.starts) > _MANY_PANELS

    def admitted(self, measure: Measure) -> Measure:
        if len(measure.masses) > SKETCH_SIZE or not self._is_wide:
            return super().admitted(measure)
        # From a sketch each round would only double the atoms.
        starts = Panels.of_width(self._x, 2 * STEP * self._width).starts
        atoms = self.homes(middles_of(starts, len(self.rows)))
        atoms, counts = tally(atoms, np.add.reduceat(self.rows.counts, starts))
        return Measure(self.direct.counts / self.total, atoms, counts / self.total)

    def stages(self) -> list[Route]:
        return [] if self._is_wide else super().stages()
