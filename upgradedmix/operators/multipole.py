"""Sums of a smooth function of ``x - z`` over many z, at many x: a fast multipole method.

The line is cut into equal cells, each of which passes on only a few moments. Under a long tail,
cells far apart meet through their ancestors in a binary tree.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.falloff import ON_CHILDREN, Falloff, Level
from upgradedmix.operators.panels import run_starts

_WINDOWS_IN_CACHE, _LEVEL_COST = 256, 3e5


class _Storey(NamedTuple):
    level: Level
    windows: Array
    """The cells around each family, or one past the last where there is none."""
    places: Array
    """Where each cell is among the children of all families."""


class Tree:
    """The sorted, distinct ``cells`` that hold some x or z, and their ancestors."""

    def __init__(self, falloff: Falloff, cells: Array) -> None:
        self.falloff, self.cells, self._storeys = falloff, cells, []
        self._raise = ON_CHILDREN[:, : falloff.order, : falloff.order].reshape(-1, falloff.order)
        radius, children = falloff.radius, falloff.children
        for level in falloff.levels(cells[-1] - cells[0] + 1):
            parents, rank = np.divmod(cells, children)
            # Gaps that no window crosses are closed up, which leaves a short unbroken line.
            gaps = np.minimum(np.diff(parents, prepend=parents[0]), radius + 1)
            starts, along = run_starts(parents), children * np.cumsum(gaps)
            line = np.full(along[-1] + children * (2 * radius + 1), len(cells))
            line[along + children * radius + rank] = np.arange(len(cells))
            windows = line[along[starts, None] + np.arange(children * (2 * radius + 1))]
            self._storeys.append(_Storey(level, windows, children * np.cumsum(gaps > 0) + rank))
            cells = parents[starts]

    @cached_property
    def rough(self) -> "Tree":
        return Tree(self.falloff.rough, self.cells)

    @cached_property
    def cost(self) -> float:
        """The time of a `transfer`, in multiply-adds of a dense matrix product."""
        return sum(
            1.5 * len(windows) * level.matrices[0].size + _LEVEL_COST
            for level, windows, _ in self._storeys
        )

    def transfer(self, moments: Array, *, to_z: bool, depth: int = 0) -> Array:
        """Turn the moments on each cell into the series of the sums there.

        ``moments`` is (vectors, cells + 1, order), and 0 on the extra cell.
        """
        level, windows, places = self._storeys[depth]
        (vectors, _, order), matrix = moments.shape, level.matrices[to_z]
        series = np.empty((vectors, len(windows), matrix.shape[1]))
        for begin in range(0, len(windows), size := _WINDOWS_IN_CACHE // vectors + 16):
            around = moments.take(windows[begin : begin + size], axis=1)
            series[:, begin : begin + size] = around.reshape(vectors, -1, len(matrix)) @ matrix
        if level.children == 1:
            return series
        if depth + 1 < len(self._storeys):
            middle = 2 * self.falloff.radius
            families = moments.take(windows[:, middle : middle + 2], axis=1)
            raised = np.zeros((vectors, len(windows) + 1, order))
            np.matmul(families.reshape(series.shape), self._raise, raised[:, :-1])
            series += self.transfer(raised, to_z=to_z, depth=depth + 1) @ self._raise.T
        return series.reshape(vectors, -1, order).take(places, axis=1)
