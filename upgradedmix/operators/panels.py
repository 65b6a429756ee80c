"""Sorted points cut into short panels, on each of which a smooth function is a polynomial."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from upgradedmix._blocks import BLOCK
from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.gauss import ORDER, gauss_rules

_STRETCH = 32
_CHEBYSHEV = np.cos(np.pi * (np.arange(8) + 0.5) / 8)
_POWERS_FROM_VALUES = np.linalg.inv(np.vander(_CHEBYSHEV, increasing=True))


def run_starts(labels: Array) -> Array:
    """Return where each run of equal ``labels`` begins."""
    changes = np.ones(len(labels), dtype=bool)
    np.not_equal(labels[1:], labels[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def ranges(first: Array, sizes: Array) -> Array:
    """Return the runs ``first[j], ..., first[j] + sizes[j] - 1``, end to end."""
    return np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())


@record
class Rule:
    """Sorted weighted nodes that stand for the points of some panels."""

    nodes: Array
    weights: Array
    panel: Array
    """The panel of each node."""
    source: Array
    """The index of the point that a node is, or -1 for a Gauss node."""


class Panels:
    """Runs of sorted, distinct ``points`` that begin at ``starts``."""

    def __init__(self, points: Array, starts: Array) -> None:
        self.points, self.starts = points, starts
        self.sizes = np.diff(starts, append=len(points))
        self.low, self.high = points[starts], points[starts + self.sizes - 1]
        self.crowded = self.sizes > ORDER
        """The other panels keep their points."""
        self._centre = (self.low + self.high) / 2
        self._half = np.where(self.high > self.low, (self.high - self.low) / 2, 1.0)

    @classmethod
    def of_width(
        cls, points: Array, width: float, position: Callable[[Array], Array] = np.asarray
    ) -> Panels:
        """Cut wherever ``position``, which is monotone in the points, passes a multiple."""

        def cells(indices: Array) -> Array:
            return np.floor(position(points.take(indices, mode="clip")) * (1 / width))

        # Only the stretches whose ends differ are looked into.
        marks = np.arange(0, len(points) + _STRETCH, _STRETCH)
        changing = marks[run_starts(cells(marks))[1:] - 1]
        looked = np.append(0, changing[:, None] + np.arange(1, _STRETCH + 1))
        return cls(points, looked[run_starts(cells(looked))])

    @cached_property
    def kept(self) -> Array:
        """Indices of the points in panels that are not crowded."""
        return ranges(self.starts[~self.crowded], self.sizes[~self.crowded])

    def cut(self, starts: Array) -> Panels:
        """Return these panels, also cut before the points with indices ``starts``."""
        return Panels(self.points, np.union1d(self.starts, starts[starts < len(self.points)]))

    def split(self, chosen: Array, parts: int) -> Panels:
        """Return these panels with the ``chosen`` ones cut into equal numbers of points."""
        offsets = self.sizes[chosen, None] * np.arange(1, parts) // parts
        return self.cut((self.starts[chosen, None] + offsets).ravel())

    def rule(self, weights: Array) -> Rule:
        """Return the Gauss rule of positive ``weights`` on each panel."""
        moments = np.zeros((2 * ORDER, len(self.starts)))
        for block in self._blocks():
            block.add_moments(weights[block.points].copy(), moments)
        crowded = np.flatnonzero(self.crowded)
        local, masses = gauss_rules(moments[:, crowded])
        used = masses > 0
        owner = np.broadcast_to(crowded[:, None], used.shape)[used]
        nodes = self._centre[owner] + self._half[owner] * local[used]
        panel = np.concatenate([owner, self.panel_of(self.kept)])
        order = np.argsort(panel, kind="stable")
        return Rule(
            np.concatenate(
                [np.clip(nodes, self.low[owner], self.high[owner]), self.points[self.kept]]
            )[order],
            np.concatenate([masses[used], weights[self.kept]])[order],
            panel[order],
            np.concatenate([np.full(len(owner), -1), self.kept])[order],
        )

    def panel_of(self, indices: Array) -> Array:
        return np.searchsorted(self.starts, indices, side="right") - 1

    def project(
        self, rule: Rule, weights: Array, functions: Callable[[Array], Array]
    ) -> tuple[Array, Array, Array]:
        """Split ``functions`` into polynomials on each panel and a remainder orthogonal to them.

        ``functions`` maps k points to (p, k) values. ``weights`` may differ from those of ``rule``
        by a smooth factor. Returns the weights gathered onto its nodes, the polynomials there,
        and the weighted (p, p) products of the remainders.
        """
        gauss, exact = rule.source < 0, functions(self.points[self.kept])
        moments = np.zeros((ORDER, 1 + len(exact), len(self.starts)))
        products = np.zeros((len(exact), len(exact)))
        for block in self._blocks():
            values = functions(self.points[block.points])
            weighted = np.empty((1 + len(values), len(block.local)))
            weighted[0] = weights[block.points]
            np.multiply(values, weighted[0], out=weighted[1:])
            products += weighted[1:] @ values.T
            block.add_moments(weighted, moments)
        panel = rule.panel[gauss]
        lagrange = _lagrange_coefficients(self._local(rule.nodes[gauss], panel), panel)
        gathered = np.empty((1 + len(exact), len(rule.nodes)))
        gathered[:, gauss] = np.einsum("jn,jpn->pn", lagrange, moments[:, :, panel])
        gathered[0, ~gauss], gathered[1:, ~gauss] = weights[self.kept], weights[self.kept] * exact
        polynomials = gathered[1:] / gathered[0]
        return gathered[0], polynomials, products - gathered[1:] @ polynomials.T

    def interpolate(self, functions: Callable[[Array], Array]) -> Array:
        """Return smooth ``functions``, (..., k) at k points, from a few values on each panel."""
        sampled = self.sizes > len(_CHEBYSHEV)
        exact = ranges(self.starts[~sampled], self.sizes[~sampled])
        nodes = self._centre[sampled, None] + (self.high - self.low)[sampled, None] / 2 * _CHEBYSHEV
        values = functions(np.concatenate([nodes.ravel(), self.points[exact]]))
        stack = values.shape[:-1]
        at_nodes = values[..., : nodes.size].reshape(*stack, *nodes.shape)
        level = at_nodes.mean(axis=-1, keepdims=True)
        powers = np.zeros((len(_CHEBYSHEV), *stack, len(self.starts)))
        powers[..., sampled] = np.moveaxis((at_nodes - level) @ _POWERS_FROM_VALUES.T, -1, 0)
        powers[0][..., sampled] += level[..., 0]
        result = np.empty((*stack, len(self.points)))
        for block in self._blocks():
            total = np.repeat(powers[-1][..., block.panels], block.sizes, axis=-1)
            for coefficients in powers[-2::-1]:
                total *= block.local
                total += np.repeat(coefficients[..., block.panels], block.sizes, axis=-1)
            result[..., block.points] = total
        result[..., exact] = values[..., nodes.size :]
        return result

    def _local(self, points: Array, panel: Array) -> Array:
        return (points - self._centre[panel]) / self._half[panel]

    def _blocks(self) -> Iterator[_Block]:
        """Walk the points in blocks that stay in cache."""
        edges = np.append(np.arange(0, len(self.points), BLOCK), len(self.points))
        stops, scale = self.starts + self.sizes, 1 / self._half
        owners = zip(self.panel_of(edges[:-1]), self.panel_of(edges[1:] - 1), strict=True)
        for (begin, end), (first, last) in zip(pairwise(edges), owners, strict=True):
            panels = slice(first, last + 1)
            starts = np.maximum(self.starts[panels], begin)
            sizes = np.minimum(stops[panels], end) - starts
            local = self._centre[panels].repeat(sizes)
            np.subtract(self.points[begin:end], local, out=local)
            local *= scale[panels].repeat(sizes)
            yield _Block(slice(begin, end), panels, starts - begin, sizes, local)


@record
class _Block:
    points: slice
    panels: slice
    starts: Array
    sizes: Array
    local: Array
    """The points, each panel mapped to [-1, 1]."""

    def add_moments(self, weights: Array, moments: Array) -> None:
        """Add the power moments of ``weights``, which are overwritten."""
        for power, total in enumerate(moments):
            if power:
                weights *= self.local
            total[..., self.panels] += np.add.reduceat(weights, self.starts, axis=-1)


def _lagrange_coefficients(nodes: Array, panel: Array) -> Array:
    """Return, as (ORDER, nodes), each node's Lagrange polynomial among those of its panel."""
    coefficients = np.zeros((ORDER, len(nodes)))
    coefficients[0] = 1.0
    index = np.arange(len(nodes))
    for shift in (*range(1 - ORDER, 0), *range(1, ORDER)):
        other = np.clip(index + shift, 0, len(nodes) - 1)
        paired = (other == index + shift) & (panel[other] == panel)
        current, root = coefficients[:, paired], nodes[other[paired]]
        coefficients[:, paired] = (np.roll(current, 1, axis=0) - root * current) / (
            nodes[paired] - root
        )
    return coefficients
