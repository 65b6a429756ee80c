"""Rows that are shifts of one function, in the basis of polynomials on equal cells.

Rows of unequal widths fall into octaves. Each octave has a line of cells to itself, on which its
rows are blends of a few stretches of the function.
"""

from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from upgradedmix._typing import Array
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.convolved import FARTHEST, Basis, Convolution, Terms, usual
from upgradedmix.operators.falloff import ORDER, Falloff
from upgradedmix.operators.lumps import LumpedField
from upgradedmix.operators.multipole import Tree
from upgradedmix.operators.near import NearField, TabledField
from upgradedmix.operators.runs import among, union

# The series has tiny steps between cells, which must not fall on round numbers, where atoms stand.
_OFFSET = 0.3183
# Cells from one octave's line to the next.
_LINE = 1 << 56
_TERM_COST, _BLEND_COST = 200, 70
_DERIVATIVE = np.vstack([chebyshev.chebder(np.eye(ORDER)), np.zeros(ORDER)])


class Shifted(Convolution):
    """Rows whose likelihood is ``factors`` times the falloff at ``(centres - z) / stretches``.

    ``homes`` are the allowed z nearest to the centres.
    """

    def __init__(
        self,
        falloff: Falloff,
        centres: Array,
        stretches: Array | float,
        homes: Array,
        factors: Array,
        log_scale: Array,
    ) -> None:
        self.falloff, self.log_scale = falloff, log_scale
        self.width = falloff.width * usual(stretches)
        self._given = centres, stretches, homes, factors, log_scale
        logs = np.log2(np.broadcast_to(stretches, len(centres)))
        octaves = np.floor(logs).astype(int)
        self._octaves = union(octaves)
        self._cells, self._values = _expanded(centres, octaves, falloff)
        self._shares = (factors * falloff.shares(logs - octaves)).T.copy()
        self._basis: _Polynomials | None = None

    def basis(self, places: Array) -> _Polynomials:
        # Atoms seldom leave the cells of the last tree.
        known = self._cells if self._basis is None else self._basis.tree.cells
        cells = _cells(places, self._octaves[:, None], self.falloff.cell)[0]
        if self._basis is None or not among(cells, known).all():
            cells = union(known, cells)
            span = np.ptp((cells + _LINE // 2) % _LINE) + 1
            tree = Tree(self.falloff, cells, span)
            self._basis = _Polynomials(tree, self._octaves, self._cells, self._values, self._shares)
        return self._basis

    @cached_property
    def near(self) -> NearField:
        (centres, stretches, homes, *_), falloff = self._given, self.falloff
        if not isinstance(stretches, np.ndarray):
            return TabledField(falloff, centres, homes)
        widths = falloff.width * stretches
        return LumpedField(lambda u: falloff.shape(falloff.width * u), centres, widths, homes)

    @property
    def rough(self) -> Shifted:
        return self if self.falloff.rough is self.falloff else self._rough

    @cached_property
    def _rough(self) -> Shifted:
        return Shifted(self.falloff.rough, *self._given)

    @property
    def cost(self) -> float:
        rows, blended = self._shares.shape
        return self.basis(np.empty(0)).tree.cost + rows * max(_TERM_COST, _BLEND_COST * blended)


class _Polynomials(Basis):
    """Those on each cell of a ``tree``.

    The rows have these ``cells``, ``values`` of them, and ``shares`` of each stretch.
    """

    def __init__(
        self, tree: Tree, octaves: Array, cells: Array, values: Array, shares: Array
    ) -> None:
        self.tree, self._order, self._octaves = tree, tree.falloff.order, octaves
        self.size = len(tree.cells) * self._order
        self._rows, self._shares = self._on(cells, 1, values[None]), shares

    def _on(self, cells: Array, runs: int, values: Array) -> Terms:
        first = self._order * self.tree.cells.searchsorted(cells)
        return Terms(self.size, np.full(len(cells) // runs, runs), first, values)

    def terms(self, places: Array, derivatives: int = 0) -> Terms:
        falloff, runs = self.tree.falloff, len(self._octaves)
        octaves = np.tile(self._octaves, len(places))
        cells, table = _expanded(places.repeat(runs), octaves, falloff)
        tables, step = [table], _DERIVATIVE[: self._order, : self._order]
        for _ in range(derivatives):
            tables.append(tables[-1] @ step * np.ldexp(2 / falloff.cell, -octaves)[:, None])
        return self._on(cells, runs, np.array(tables) if derivatives else table[None])

    def at_rows(self, moments: Array) -> Array:
        if len(moments) > 1 < self._shares.shape[1]:
            return np.concatenate([self.at_rows(each[None]) for each in moments])
        series = self._transfer(moments[None], to_z=False)
        sums = self._rows.sums(series.reshape(-1, self.size)).reshape(*series.shape[:2], -1)
        return np.einsum("svr,rs->vr", sums, self._shares)

    def _series(self, stack: Array) -> Array:
        if len(stack) > 1 < self._shares.shape[1]:
            return np.concatenate([self._series(each[None]) for each in stack])
        moments = self._rows.moments((self._shares * stack.T).T)
        return self._transfer(moments.reshape(-1, len(stack), self.size), to_z=True).sum(axis=0)

    def _transfer(self, moments: Array, *, to_z: bool) -> Array:
        padded = np.empty((*moments.shape[:2], self.size + self._order))
        padded[..., : self.size], padded[..., self.size :] = moments, 0
        series = self.tree.transfer(padded.reshape(*moments.shape[:2], -1, self._order), to_z=to_z)
        return series.reshape(*series.shape[:2], -1)


def _cells(places: Array, octaves: Array, cell: float) -> tuple[Array, Array]:
    """Return the cell of each place, numbered among all lines, and along its own."""
    along = np.floor((places / np.ldexp(cell, octaves)).clip(-FARTHEST, FARTHEST) - _OFFSET)
    return along.astype(int) + _LINE * octaves, along


def _expanded(places: Array, octaves: Array, falloff: Falloff) -> tuple[Array, Array]:
    """Return the cell of each place, and the (places, order) polynomials there."""
    (cells, along), cell = _cells(places, octaves, falloff.cell), np.ldexp(falloff.cell, octaves)
    local = (2 * ((places - along * cell) / cell - _OFFSET) - 1).clip(-1.5, 1.5)
    return cells, chebyshev_table(local, falloff.order).T.copy()
