"""Sums of a smooth function of ``x - z`` over many z, at many x: a fast multipole method.

The line is cut into equal cells, each of which passes on only a few moments. Under a long tail,
cells far apart meet through their ancestors in a binary tree.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.falloff import ON_CHILDREN, Falloff
from upgradedmix.operators.panels import run_starts

_WINDOWS_IN_CACHE, _LEVEL_COST = 256, 3e5


class _Storey(NamedTuple):
    transfers: list[tuple[Array, Array]]
    """To x, and to z: the cells that each family meets, and the matrix from their moments."""
    families: Array
    """The children of each family. One past the last cell stands for any that is missing."""
    places: Array
    """Where each cell is among the children of all families."""


class Tree:
    """The sorted, distinct ``cells`` that hold some x or z, and their ancestors.

    Cells more than ``span`` apart need not meet.
    """

    def __init__(self, falloff: Falloff, cells: Array, span: int) -> None:
        self.falloff, self.cells, self._storeys = falloff, cells, []
        self._raise = ON_CHILDREN[:, : falloff.order, : falloff.order].reshape(-1, falloff.order)
        radius, children = falloff.radius, falloff.children
        for level in falloff.levels(span):
            parents, rank = np.divmod(cells, children)
            # Gaps that no window crosses are closed up, which leaves a short unbroken line.
            gaps = np.diff(parents, prepend=parents[0]).clip(max=radius + 1)
            starts, along = run_starts(parents), children * np.cumsum(gaps)
            line = np.full(along[-1] + children * (2 * radius + 1), len(cells))
            line[along + children * radius + rank] = np.arange(len(cells))
            first = along[starts, None]
            transfers = [(line[first + met], matrix) for met, matrix in level.transfers]
            families = line[first + children * radius + np.arange(children)]
            self._storeys.append(
                _Storey(transfers, families, children * np.cumsum(gaps > 0) + rank)
            )
            cells = parents[starts]

    @cached_property
    def cost(self) -> float:
        """The time of a `transfer`, in multiply-adds of a dense matrix product."""
        to_x = (storey.transfers[0] for storey in self._storeys)
        return sum(1.5 * len(windows) * matrix.size + _LEVEL_COST for windows, matrix in to_x)

    def transfer(self, moments: Array, *, to_z: bool, depth: int = 0) -> Array:
        """Turn the moments on each cell into the series of the sums there.

        ``moments`` is (1 or stretches, vectors, cells + 1, order), and 0 on the extra cell.
        """
        transfers, families, places = self._storeys[depth]
        (given, vectors, _, order), (windows, matrix) = moments.shape, transfers[to_z]
        series = np.empty((len(matrix), vectors, len(windows), matrix.shape[-1]))
        for begin in range(0, len(windows), size := _WINDOWS_IN_CACHE // (given * vectors) + 16):
            around = moments.take(windows[begin : begin + size], axis=2)
            around = around.reshape(*around.shape[:3], matrix.shape[1])
            np.matmul(around, matrix[:, None], series[:, :, begin : begin + size])
        if self.falloff.children == 1:
            return series
        if depth + 1 < len(self._storeys):
            children = moments.take(families, axis=2).reshape(given, *series.shape[1:])
            raised = np.zeros((given, vectors, len(windows) + 1, order))
            np.matmul(children, self._raise, raised[:, :, :-1])
            series += self.transfer(raised, to_z=to_z, depth=depth + 1) @ self._raise.T
        return series.reshape(len(matrix), vectors, -1, order).take(places, axis=2)
