"""A large direct sample as a Gauss rule, and the way back from the rule to its points."""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.gauss import ORDER
from upgradedmix.operators.panels import Panels, Rule, ranges, run_starts
from upgradedmix.routes.base import Functions
from upgradedmix.routes.samples import Direct

_FEW_CUTS = 10


class ReducedSample:
    """The rule of ``sample`` on ``panels``, whose nodes are ``direct``."""

    def __init__(self, sample: Direct, panels: Panels) -> None:
        self._counts, self.panels = sample.counts, panels
        self._rule = panels.rule(sample.counts)
        self.direct = Direct(self._rule.nodes, self._rule.weights)

    def recover(self, solved: Array, slack_at: Callable[[Array], Array]) -> Array:
        """Return the weight ``c / (N - D(z))`` of every point; ``slack_at`` gives ``N - D``."""
        slack = self.panels.interpolate(slack_at)
        weights = np.divide(self._counts, np.maximum(slack, 1.0, out=slack), out=slack)
        kept = self._rule.source >= 0
        weights[self._rule.source[kept]] = solved[kept]
        return weights

    def finer_rule(self, weights: Array) -> tuple[Array, Array]:
        """Return nodes and masses that stand for ``weights`` far more closely than these nodes."""
        rule = self.panels.split(self.panels.crowded, 2).rule(weights)
        return rule.nodes, rule.weights

    @property
    def representatives(self) -> Array:
        """The index of one node in each panel, and of each point that was kept as it is."""
        return np.union1d(run_starts(self._rule.panel), np.flatnonzero(self._rule.source >= 0))

    def errors(self, solved: Array, recovered: Array) -> Array:
        """Return how far, relatively, each panel's mass differs between nodes and points."""
        ratio = np.add.reduceat(recovered, self.panels.starts)
        ratio /= np.bincount(self._rule.panel, solved)
        return np.abs(ratio / np.median(ratio) - 1) * self.panels.crowded

    def carrying(self, functions: Functions) -> Array:
        """Return values at the nodes that integrate as ``functions`` do over the points."""
        values = functions(self.direct.points)
        if self.panels.crowded.any():
            nodes, _, polynomials, _ = self.project(self._counts, functions, None)
            values[:, nodes] = polynomials
        return values

    def project(
        self, weights: Array, functions: Functions, cuts: Array | None
    ) -> tuple[Array, Array, Array, Array]:
        """Project ``functions`` on the panels that hold one of ``cuts``; with None, on all.

        The rows see a function only through its polynomial part on each panel, and where it is
        smooth that part is its value at the nodes. Returns which nodes were treated, then as
        `Panels.project`.
        """
        panels, rule = self.panels, self._rule
        rough = panels.crowded.copy()
        if cuts is not None:
            rough &= np.searchsorted(cuts, panels.low) < np.searchsorted(cuts, panels.high, "right")
        nodes, sizes = rough[rule.panel], panels.sizes[rough]
        members = ranges(panels.starts[rough], sizes)
        chosen = Panels(panels.points[members], np.cumsum(sizes) - sizes)
        panel = np.cumsum(rough)[rule.panel[nodes]] - 1
        part = Rule(rule.nodes[nodes], rule.weights[nodes], panel, rule.source[nodes])
        variances = np.square(weights[members]) / self._counts[members]
        if cuts is not None and len(cuts) > _FEW_CUTS and len(members):
            chosen, variances = _between(cuts, chosen, variances)
        return nodes, *chosen.project(part, variances, functions)


def _between(cuts: Array, panels: Panels, weights: Array) -> tuple[Panels, Array]:
    """Return the same panels of few nodes, which integrate what is a polynomial between cuts."""
    # Points near a cut stand alone: rounding may have moved it, and each panel stays crowded.
    beside = np.searchsorted(panels.points, cuts)[:, None] + np.arange(-ORDER - 1, ORDER + 2)
    pieces = panels.cut(np.maximum(beside.ravel(), 0))
    rule = pieces.rule(weights)
    return Panels(rule.nodes, run_starts(panels.panel_of(pieces.starts)[rule.panel])), rule.weights
