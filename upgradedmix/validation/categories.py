"""Fits the joint distribution of true and observed labels."""

from functools import cached_property

import numpy as np
import pandas as pd

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.problem import Problem
from upgradedmix.kernels import Misclassification
from upgradedmix.validation.design import Design

_MAX_STEPS = 200_000


def pair_table(design: Design, weights: Array) -> Array:
    """Return the total of the pairs' ``weights`` in each cell, true labels by observed."""
    shape = len(design.kernel.z_labels), len(design.kernel.x_labels)
    cells = np.ravel_multi_index((design.paired_z.astype(int), design.paired_x.astype(int)), shape)
    return np.bincount(cells, weights, np.prod(shape)).reshape(shape)


def require_validated(design: Design) -> None:
    """Refuse labels about which the pairs say nothing."""
    kernel = design.kernel
    design.require_pairs(f"estimating {kernel!r}")
    for side, labels, every, paired, other in (
        ("x", kernel.x_labels, design.x, design.paired_x, "true"),
        ("z", kernel.z_labels, design.z, design.paired_z, "observed"),
    ):
        counts = [np.bincount(part.astype(int), minlength=len(labels)) for part in (every, paired)]
        never = (counts[0] > 0) & (counts[1] == 0)
        if never.any():
            raise ValueError(
                f"The class {listing(labels[never])} of {side} was never validated: no pair has "
                f"it, so nothing tells which {other} labels go with it. Measure some of its units "
                "both ways, merge it with another class, or give the matrix."
            )


class JointTable:
    """The maximum-likelihood probability of each pair of labels, from every row.

    Under unequal selection the exact rows count by their weights.
    """

    def __init__(self, design: Design) -> None:
        self._design, kernel = design, design.kernel
        self._unit = design.n_direct * design.unit_weights
        weights, alone = self._unit * design.z_counts, slice(design.pairs.start)
        self._pairs = pair_table(design, weights[design.pairs])
        self._direct = np.bincount(design.z[alone].astype(int), weights[alone], len(self._pairs))
        x, counts = design.every_x()
        self._every_x = np.bincount(x.astype(int), counts, len(kernel.x_labels))
        # Stratifying the pairs by x is the maximum, unless some rows have z alone.
        given_x = _ratio(self._pairs, self._pairs.sum(axis=0))
        self.cells = given_x * self._every_x / (self._every_x @ given_x.sum(axis=0))
        self._is_stratified = design.selection is not None or not self._direct.any()
        for _ in range(0 if self._is_stratified else _MAX_STEPS):
            # Share out the rows with z alone, then stratify: EM, with the rows of x never latent.
            extra = self._direct[:, None] * _ratio(self.cells, self.cells.sum(axis=1)[:, None])
            filled, totals = self._pairs + extra, self._every_x + extra.sum(axis=0)
            previous = self.cells
            self.cells = _ratio(filled, filled.sum(axis=0)) * totals / totals.sum()
            if np.abs(self.cells - previous).max() < 1e-13:
                break

    @cached_property
    def _matrix(self) -> Array:
        # A class that a group lacks gets the distribution of every x, and so no mass.
        shares = self.cells.sum(axis=1, keepdims=True)
        return np.where(shares > 0, _ratio(self.cells, shares), self.cells.sum(axis=0))

    @property
    def kernel(self) -> Misclassification:
        given = self._design.kernel
        return Misclassification(pd.DataFrame(self._matrix, given.z_labels, given.x_labels))

    @property
    def loglike(self) -> float:
        """The log-likelihood of the pairs' x given their z."""
        return float(self._pairs[self._pairs > 0] @ np.log(self._matrix[self._pairs > 0]))

    def problem(self) -> Problem:
        """Return the same likelihood as a mixture over the cells, of which x or z is a margin."""
        true, observed = self.cells.shape
        margins = np.hstack(
            [np.tile(np.eye(observed), (true, 1)), np.eye(true).repeat(observed, 0)]
        )
        counts = np.rint(np.concatenate([self._every_x - self._pairs.sum(axis=0), self._direct]))
        pairs = np.rint(self._pairs.ravel())
        rows, cells = np.flatnonzero(counts), np.flatnonzero(pairs)
        kernel = Misclassification(margins / 2)
        return Problem.of(kernel, 1.0 * rows, counts[rows], 1.0 * cells, pairs[cells])

    def covariance(self, functions: Array) -> Array:
        """Return the covariance of the estimated means of (p, true, observed) ``functions``."""
        cells, used = self.cells, self._pairs > 0
        functions = functions - np.tensordot(functions, cells, 2)[:, None, None]
        if self._is_stratified:
            design, shares = self._design, cells.sum(axis=0)
            means = _ratio((functions * cells).sum(axis=1), shares)
            squares = pair_table(design, self._unit[design.pairs] ** 2 * design.paired_counts)
            spread = squares * _ratio(shares, self._pairs.sum(axis=0)) ** 2
            within = (functions - means[:, None])[:, used]
            between = (means * shares) @ means.T / self._every_x.sum()
            return (within * spread[used]) @ within.T + between
        # The information is diagonal, plus one term for each margin: Woodbury's identity.
        true, observed = np.nonzero(used)
        reports = self._every_x - self._pairs.sum(axis=0)
        by_x = np.diag(_ratio(np.sqrt(reports), cells.sum(axis=0)))[observed]
        by_z = np.diag(_ratio(np.sqrt(self._direct), cells.sum(axis=1)))[true]
        margins, inverse = np.hstack([by_x, by_z]), cells[used] ** 2 / self._pairs[used]
        scaled = functions[:, used] * inverse
        core = np.eye(margins.shape[1]) + (margins.T * inverse) @ margins
        crossed = scaled @ margins
        return scaled @ functions[:, used].T - crossed @ np.linalg.solve(core, crossed.T)

    def table(self) -> dict[str, tuple[float, float]]:
        """Return each entry of the matrix with its standard error, which is NaN at 0 and 1."""
        given, found = self._design.kernel, {}
        for row, (true, entries) in enumerate(zip(given.z_labels, self._matrix, strict=True)):
            if not self.cells[row].any():
                continue
            functions = np.zeros((len(entries), *self.cells.shape))
            functions[:, row] = (np.eye(len(entries)) - entries[:, None]) / self.cells[row].sum()
            errors = np.sqrt(np.maximum(self.covariance(functions).diagonal(), 0))
            for observed, entry, error in zip(given.x_labels, entries, errors, strict=True):
                found[f"P({observed} | {true})"] = entry, error if 0 < entry < 1 else np.nan
        return found


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)
