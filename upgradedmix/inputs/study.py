"""The checked data of one model."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._messages import refuse_rows
from upgradedmix._names import Names
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.inputs.columns import Column, by_row
from upgradedmix.kernels import Kernel
from upgradedmix.routes.base import ImpossibleRows
from upgradedmix.routes.samples import are_ones, joined_counts, ones
from upgradedmix.validation.design import Design


@record
class Sample:
    column: Column
    counts: Array

    def take(self, chosen: Array) -> Sample:
        """Return the rows in ``chosen``, a mask or positions."""
        if chosen.dtype == bool and chosen.all():
            return self
        column = self.column.take(chosen)
        return Sample(column, ones(len(column)) if are_ones(self.counts) else self.counts[chosen])

    def in_order(self, *orders: Names) -> Sample:
        return replace(self, column=self.column.in_order(*orders))

    @property
    def size(self) -> int:
        return round(float(self.counts.sum()))


@record
class Reduced(Sample):
    """A few checked rows, with fractional counts, that have the likelihood of very many."""

    dropped: int


@record
class Study:
    """Rows with only x, rows with only z, and both sides of the rows that have both."""

    kernel: Kernel
    """With per-row arguments for the rows of ``x``."""
    x: Sample
    z: Sample
    paired_x: Sample
    paired_z: Sample
    support: Bounds | None
    dropped: int
    """Observations left out because they were missing."""
    selection: Array | None = None
    """The probability of being measured, for the rows of ``z`` and then the pairs."""
    x_selection: Array | None = None
    """The same for the rows of ``x``, where it may be NaN."""

    @property
    def x_names(self) -> list[str] | None:
        return self.x.column.names or self.paired_x.column.names

    @property
    def z_names(self) -> list[str] | None:
        return self.z.column.names or self.paired_z.column.names

    @property
    def exact(self) -> Array:
        """Marks the rows that reveal z, among those of ``x``, then of ``z``, then the pairs."""
        marks = self.kernel.exact_rows(self.x.column.values)
        in_x = np.broadcast_to(False if marks is None else marks, len(self.x.counts))
        return np.append(in_x, np.ones(len(self.design.z), dtype=bool))

    @cached_property
    def design(self) -> Design:
        z, counts = self.z.column.values, self.z.counts
        if len(self.paired_z.counts):
            z = np.concatenate([z, self.paired_z.column.values])
            counts = joined_counts(counts, self.paired_z.counts)
        x, paired_x = self.x.column.values, self.paired_x.column.values
        design = Design(
            self.kernel, x, self.x.counts, z, counts, paired_x, self.support, self.selection
        )
        if self.selection is None or self.x_selection is None:
            return design
        # By degrees, so that a probability that differs only by rounding changes nothing.
        rows = self.x.counts @ np.fmax(1 - self.x_selection / self.selection.min(initial=1), 0)
        squares = (
            self.x.counts / np.maximum(self.x_selection * (counts @ (1 / self.selection)), 1) ** 2
        )
        return replace(
            design,
            unreached=rows / design.n_rows,
            x_squares=None if np.isnan(squares).any() else squares,
        )

    def split(self, codes: Array) -> list[tuple[Study, Array]]:
        """Return each group's study, and the positions of its rows of x.

        ``codes`` numbers the groups of the rows of ``x``, then of ``z``, then of the pairs.
        """
        starts = np.cumsum([0, len(self.x.counts), len(self.z.counts)])
        order = np.argsort(codes, kind="stable")
        groups = []
        for rows in np.split(order, np.cumsum(np.bincount(codes))[:-1]):
            kinds = np.split(rows, np.searchsorted(rows, starts[1:]))
            x, z, pairs = (kind - start for kind, start in zip(kinds, starts, strict=True))
            samples = (
                self.x.take(x),
                self.z.take(z),
                self.paired_x.take(pairs),
                self.paired_z.take(pairs),
            )
            chances = (
                None if self.selection is None else self.selection[rows[len(x) :] - starts[1]],
                None if self.x_selection is None else self.x_selection[x],
            )
            groups.append((Study(self.kernel.take(x), *samples, self.support, 0, *chances), x))
        return groups

    def refuse_impossible(self, error: ImpossibleRows, on_grid: bool) -> None:
        """Name the user's rows behind the standardised values in ``error``."""
        if isinstance(self.x, Reduced):
            return
        column, origin = self.x.column, self.design.problem(self.kernel).origin
        with np.errstate(all="ignore"):
            standard = self.kernel.standardised(column.values, origin)[1]
        matches = np.isin(standard, error.x)
        refuse_rows(
            ~by_row(~matches),
            column.index,
            f"No allowed z can produce {column.title}",
            f"Under {self.kernel!r} those values have zero likelihood everywhere in the support"
            f"{' and on the grid' * on_grid}. Widen it, change the kernel, "
            "or drop those rows.",
            column.values
            if self.kernel.x_labels is None
            else self.kernel.x_labels[column.values.astype(int)],
        )
