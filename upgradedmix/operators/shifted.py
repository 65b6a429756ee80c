"""Rows that are shifts of one function, in the basis of polynomials on equal cells."""

from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from upgradedmix._typing import Array
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.convolved import FARTHEST, Basis, Convolution, Terms
from upgradedmix.operators.falloff import ORDER, Falloff
from upgradedmix.operators.multipole import Tree
from upgradedmix.operators.near import TabledField
from upgradedmix.operators.runs import among, union

# The series has tiny steps between cells, which must not fall on round numbers, where atoms stand.
_OFFSET = 0.3183
_TERM_COST = 200
_DERIVATIVE = np.vstack([chebyshev.chebder(np.eye(ORDER)), np.zeros(ORDER)])


class Shifted(Convolution):
    """Rows whose likelihood is ``factors`` times the falloff at ``centres - z``.

    ``homes`` are the allowed z nearest to the centres.
    """

    def __init__(
        self, falloff: Falloff, centres: Array, homes: Array, factors: Array, log_scale: Array
    ) -> None:
        self.falloff, self.width, self.log_scale = falloff, falloff.width, log_scale
        self._centres, self._homes, self._factors = centres, homes, factors
        self._cells, self._values = _expanded(centres, falloff)
        self._values *= factors[:, None]
        self._basis: _Polynomials | None = None

    def basis(self, places: Array) -> "_Polynomials":
        # Atoms seldom leave the cells of the last tree.
        known = self._cells if self._basis is None else self._basis.tree.cells
        cells = _cells(places, self.falloff.cell).astype(int)
        if self._basis is None or not among(cells, known).all():
            tree = Tree(self.falloff, union(known, cells))
            self._basis = _Polynomials(tree, self._cells, self._values)
        return self._basis

    @cached_property
    def near(self) -> TabledField:
        return TabledField(self.falloff, self._centres, self._homes)

    @property
    def rough(self) -> "Shifted":
        return self if self.falloff.rough is self.falloff else self._rough

    @cached_property
    def _rough(self) -> "Shifted":
        falloff = self.falloff.rough
        return Shifted(falloff, self._centres, self._homes, self._factors, self.log_scale)

    @property
    def cost(self) -> float:
        return self.basis(self._centres[:0]).tree.cost + _TERM_COST * len(self.log_scale)


class _Polynomials(Basis):
    """Those on each cell of a ``tree``. The rows have these ``cells`` and ``values`` of them."""

    def __init__(self, tree: Tree, cells: Array, values: Array) -> None:
        self.tree, self._order = tree, tree.falloff.order
        self.size = len(tree.cells) * self._order
        self._rows = self._on(cells, values[None])

    def _on(self, cells: Array, values: Array) -> Terms:
        first = self._order * self.tree.cells.searchsorted(cells)
        return Terms(self.size, np.ones(len(cells), dtype=int), first, values)

    def terms(self, places: Array, derivatives: int = 0) -> Terms:
        falloff = self.tree.falloff
        cells, table = _expanded(places, falloff)
        tables, step = [table], _DERIVATIVE[: self._order, : self._order] * (2 / falloff.cell)
        for _ in range(derivatives):
            tables.append(tables[-1] @ step)
        return self._on(cells, np.array(tables) if derivatives else table[None])

    def at_rows(self, moments: Array) -> Array:
        return self._rows.sums(self._transfer(moments, to_z=False))

    def _series(self, stack: Array) -> Array:
        return self._transfer(self._rows.moments(stack), to_z=True)

    def _transfer(self, moments: Array, *, to_z: bool) -> Array:
        padded = np.empty((len(moments), self.size + self._order))
        padded[:, : self.size], padded[:, self.size :] = moments, 0
        series = self.tree.transfer(padded.reshape(len(moments), -1, self._order), to_z=to_z)
        return series.reshape(moments.shape)


def _cells(places: Array, cell: float) -> Array:
    return np.floor((places / cell).clip(-FARTHEST, FARTHEST) - _OFFSET)


def _expanded(places: Array, falloff: Falloff) -> tuple[Array, Array]:
    """Return the cell of each place, and the (places, order) polynomials there."""
    cell = falloff.cell
    cells = _cells(places, cell)
    local = (2 * ((places - cells * cell) / cell - _OFFSET) - 1).clip(-1.5, 1.5)
    return cells.astype(int), chebyshev_table(local, falloff.order).T.copy()
