"""Inverses of ``gram + diag(diagonal)``, for a Gram matrix that is dense, sparse or in blocks."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import splu

from upgradedmix._typing import Array
from upgradedmix.operators.base import LinearMap

RIDGES = np.logspace(-15, 3, 10)
DEPENDENT = 1e-7
"""Share of a line's curvature under which other lines are taken to explain all of it."""
TINY = np.finfo(float).tiny
# Eliminating fewer lines at a time costs more in calls than it saves in arithmetic.
_PIVOTS = 64
_SLIGHT = 1e-4

type Block = tuple[Array, Array, Array]
"""Some lines, their entries across some rows, and the weights of those rows."""
type Gram = tuple[Array, Array]
"""Some lines, and their Gram matrix on some rows."""


def dense_inverse(gram: Array, diagonal: Array) -> LinearMap:
    """Factor with the least ridge that rounding demands."""
    diagonal = np.abs(gram.diagonal()) + diagonal + TINY
    for ridge in RIDGES:
        np.fill_diagonal(gram, diagonal * (1 + ridge))
        factor, failed = lapack.dpotrf(gram.T, lower=True, clean=False)
        if not failed:
            break
    return lambda rhs: lapack.dpotrs(factor, rhs.T, lower=True)[0].T


def sparse_inverse(upper: sparse.csc_array, diagonal: Array) -> LinearMap:
    """Factor the symmetric matrix with this strict ``upper`` triangle."""
    matrix = sparse.csc_array(upper + upper.T + sparse.diags_array(diagonal + TINY))
    # The factors have few entries a column, too few for panels and supernodes to pay.
    options = {"SymmetricMode": True}
    factor = splu(
        matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, panel_size=1, options=options
    )
    return lambda rhs: factor.solve(rhs.T).T


def two_level_inverse(variances: Array, starts: Array, between: LinearMap) -> LinearMap:
    """Invert a curvature whose lines are alike within the runs that begin at ``starts``.

    Its diagonal part is ``1 / variances``. ``between`` inverts it with one line for each run.
    """
    sizes, totals = np.diff(starts, append=len(variances)), np.add.reduceat(variances, starts)
    alone = starts[sizes == 1]

    def inverse(rhs: Array) -> Array:
        solution = rhs * variances
        means = np.add.reduceat(solution, starts, axis=-1) / totals
        masses = between(means)
        levels = (masses / totals - means).repeat(sizes, axis=-1)
        levels *= variances
        solution += levels
        # A free column's huge variance would cancel away its digits.
        solution[..., alone] = masses[..., sizes == 1]
        return solution

    return inverse


class _Front(NamedTuple):
    """The part of the Gram matrix from a run of blocks, on the sorted ``lines`` still in play."""

    lines: Array
    pivots: int
    """How many of the lines, the first ones, no later block has."""
    gram: Array


def thinned(blocks: list[Block], diagonal: Array) -> list[Block]:
    """Leave out of each block the lines that have almost none of their curvature in it."""
    squares = [np.square(entries) @ np.abs(rows) for _, entries, rows in blocks]
    totals = diagonal.copy()
    for (lines, _, _), square in zip(blocks, squares, strict=True):
        totals[lines] += square
    kept = [
        square > _SLIGHT * totals[block[0]] for block, square in zip(blocks, squares, strict=True)
    ]
    return [
        (lines[keep], entries[keep], rows)
        for (lines, entries, rows), keep in zip(blocks, kept, strict=True)
    ]


def frontal_inverse(blocks: list[Gram], diagonal: Array) -> LinearMap:
    """Factor the sum of ``blocks``.

    A line is eliminated as soon as its last block is in, so the cost follows the local overlap,
    which a band would set by the worst one. SuperLU takes ten times as long.
    """
    first, last = np.full((2, len(diagonal)), -1)
    for index in range(len(blocks)):
        last[blocks[index][0]], first[blocks[~index][0]] = index, len(blocks) - 1 - index
    order = np.lexsort((first, last))
    ranks = np.argsort(order)
    untouched, *finished = np.bincount(last + 1, minlength=len(blocks) + 1).cumsum().tolist()
    fronts = _fronts([(ranks[lines], gram) for lines, gram in blocks], untouched, finished)
    diagonal, own = diagonal[order] + TINY, np.zeros(len(order))
    for front in fronts:
        own[front.lines] += front.gram.diagonal()
    for ridge in RIDGES:
        steps = _eliminate(fronts, (np.abs(own) + diagonal) * (1 + ridge) - own)
        if len(steps) == len(fronts):
            break

    def inverse(rhs: Array) -> Array:
        solution = rhs.T[order]
        solution[:untouched] = (solution[:untouched].T / diagonal[:untouched]).T
        for pivots, others, factor, coupling in steps:
            solution[pivots] = lapack.dtrtrs(factor, solution[pivots], lower=True)[0]
            solution[others] -= coupling @ solution[pivots]
        for pivots, others, factor, coupling in reversed(steps):
            known = solution[pivots] - coupling.T @ solution[others]
            solution[pivots] = lapack.dtrtrs(factor, known, lower=True, trans=1)[0]
        return solution[ranks].T

    return inverse


def _fronts(blocks: list[Gram], done: int, finished: list[int]) -> list[_Front]:
    """Group ``blocks``, whose lines are numbered in the order in which they are ``finished``."""
    fronts, waiting, carried = [], [], np.empty(0, dtype=int)
    for index, (block, ready) in enumerate(zip(blocks, finished, strict=True)):
        waiting.append(block)
        # Thinning can leave the last blocks no lines, and LAPACK objects to an empty factor.
        if ready - done < (_PIVOTS if index + 1 < len(blocks) else 1):
            continue
        in_play = np.unique(np.concatenate([carried, *(lines for lines, _ in waiting)]))
        gram = np.zeros((len(in_play), len(in_play)))
        for lines, own in waiting:
            order = lines.argsort()
            gram[_square(in_play.searchsorted(lines[order]))] += own[order].take(order, axis=1)
        fronts.append(_Front(in_play, ready - done, gram))
        waiting, carried, done = [], in_play[ready - done :], ready
    return fronts


def _eliminate(fronts: list[_Front], diagonal: Array) -> list[tuple[Any, Any, Array, Array]]:
    """Return the pivots, other lines and Cholesky blocks of each front, up to one that fails."""
    steps, carried, left = [], np.empty(0, dtype=int), np.empty((0, 0))
    for lines, size, gram in fronts:
        gram = np.array(gram.T, order="F")
        gram[_square(lines.searchsorted(carried))] += left
        pivots, carried = _compact(lines[:size]), lines[size:]
        np.einsum("ii->i", gram)[:size] += diagonal[pivots]
        factor, failed = lapack.dpotrf(gram[:size, :size], lower=True, clean=False)
        if failed:
            break
        coupling = blas.dtrsm(1.0, factor, gram[size:, :size], side=1, lower=True, trans_a=1)
        left = gram[size:, size:] - (coupling @ coupling.T).T
        steps.append((pivots, _compact(carried), factor, coupling))
    return steps


def _compact(indices: Array) -> Array | slice:
    """Return sorted ``indices`` as a slice, which is far quicker, if they have no gaps."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(indices[0], indices[-1] + 1)
    return indices


def _square(indices: Array) -> Any:
    compact = _compact(indices)
    return (compact, compact) if isinstance(compact, slice) else np.ix_(indices, indices)
