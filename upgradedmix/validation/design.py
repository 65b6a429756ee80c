"""The rows of one study, as arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.student import critical_value
from upgradedmix.kernels import Kernel
from upgradedmix.routes.samples import joined_counts, resample, tally

MIN_PAIRS = 10
# Shares of the rows, by which a group may be short and which may be blank, that do no harm.
_SLIGHT = 0.02


@record
class Design:
    """Rows with only x, and exact rows, of which the last ``len(paired_x)`` are pairs."""

    kernel: Kernel
    """As it was given, so perhaps still to be estimated."""
    x: Array
    x_counts: Array
    z: Array
    z_counts: Array
    paired_x: Array
    support: Bounds | None = None
    selection: Array | None = None
    """The probability with which each exact row was chosen to be measured, if they differ."""
    unreached: float = 0.0
    """The share of all rows with a lower probability than any exact row, each by its shortfall."""
    x_squares: Array | None = None
    """For each row of x, the sum of its units' squared `unit_weights`, had each been chosen."""

    @property
    def pairs(self) -> slice:
        """The place of the pairs among the exact rows."""
        return slice(len(self.z) - len(self.paired_x), None)

    @property
    def paired_z(self) -> Array:
        return self.z[self.pairs]

    @property
    def paired_counts(self) -> Array:
        return self.z_counts[self.pairs]

    @cached_property
    def n_direct(self) -> int:
        return round(float(self.z_counts.sum()))

    @cached_property
    def n_indirect(self) -> int:
        return round(float(self.x_counts.sum()))

    @property
    def n_rows(self) -> int:
        return self.n_direct + self.n_indirect

    @cached_property
    def n_pairs(self) -> int:
        return round(float(self.paired_counts.sum()))

    @cached_property
    def unit_weights(self) -> Array:
        """The share of the population for which one unit of each exact row stands."""
        inverse = np.ones(len(self.z)) if self.selection is None else 1 / self.selection
        return inverse / (inverse @ self.z_counts)

    @cached_property
    def pair_weights(self) -> Array:
        """The same for the pairs alone."""
        weights = self.unit_weights[self.pairs]
        return weights / (weights @ self.paired_counts)

    def every_x(self) -> tuple[Array, Array]:
        """Return x and its counts, those of pairs included."""
        return np.concatenate([self.x, self.paired_x]), joined_counts(
            self.x_counts, self.paired_counts
        )

    def require_pairs(self, purpose: str, least: int = MIN_PAIRS) -> None:
        if self.n_pairs < least:
            raise ValueError(
                f"Too few pairs: {purpose} needs at least {least} rows with both x and z, and "
                f"there are {self.n_pairs}. Measure more units both ways, or give a kernel with "
                "all its arguments and use estimator='mle'."
            )

    def chosen_from(self, rows: slice = slice(None)) -> tuple[float, float]:
        """Return how many rows these exact ``rows`` stand for, and the standard error of that."""
        assert self.selection is not None
        weights, counts = 1 / self.selection[rows], self.z_counts[rows]
        return counts @ weights, np.sqrt(counts @ (weights * (weights - 1)))

    def require_unchosen_rows(self) -> None:
        """Refuse unequally chosen pairs that stand for far more rows than there are."""
        if self.selection is None or not np.ptp(self.selection[self.pairs]):
            return
        rows, (implied, error) = self.n_pairs + self.n_indirect, self.chosen_from(self.pairs)
        if implied > max(1.25 * rows, rows + 4 * error):
            raise ValueError(
                f"By selection_prob the pairs were chosen from about {implied:,.0f} rows, but only "
                f"{rows:,} have an x. Keep the rows that were not chosen, or use "
                "estimator='direct'. Survey weights cannot be given as selection_prob."
            )

    def problem(self, kernel: Kernel) -> Problem:
        """Return the likelihood under ``kernel``, in which a pair is one direct observation."""
        if self.selection is None:
            return Problem.of(kernel, self.x, self.x_counts, self.z, self.z_counts, self.support)
        # Neither the exact rows nor the rest are a sample, but weighted rows and every x are.
        counts = self.n_direct * self.unit_weights * self.z_counts
        rows = (self.x, self.x_counts) if kernel.per_row else self.every_x()
        return Problem.of(kernel, *rows, self.z, counts, self.support)

    def tallied(self) -> Design:
        """Return the design with x sorted and its ties collapsed."""
        x, x_counts = tally(self.x, self.x_counts)
        squares = None if self.x_squares is None else tally(self.x, self.x_squares)[1]
        return replace(self, x=x, x_counts=x_counts, x_squares=squares)

    def resampled(self, rng: np.random.Generator) -> Design:
        """Return the same rows with the counts, some 0, of a bootstrap resample."""
        if self.selection is not None:
            # Selection is part of the draw, so the number of exact rows varies too.
            pooled = resample(np.concatenate([self.x_counts, self.z_counts]), rng)
            x_counts, z_counts = np.split(pooled, [len(self.x)])
        else:
            x_counts = resample(self.x_counts, rng)
            parts = np.split(self.z_counts, [self.pairs.start])
            z_counts = np.concatenate([resample(part, rng) for part in parts])
        return replace(self, x_counts=x_counts, z_counts=z_counts)

    def compact(self) -> Design:
        """Return the design without the rows whose count is 0."""
        seen, exact = self.x_counts > 0, self.z_counts > 0
        return replace(
            self,
            x=self.x[seen],
            x_counts=self.x_counts[seen],
            x_squares=None if self.x_squares is None else self.x_squares[seen],
            z=self.z[exact],
            z_counts=self.z_counts[exact],
            paired_x=self.paired_x[exact[self.pairs]],
            selection=None if self.selection is None else self.selection[exact],
        )


def require_whole_groups(groups: Sequence[Design], blank: int) -> None:
    """Refuse groups whose shares of the rows are not the shares that selection implies."""
    rows = np.array([group.n_rows for group in groups])
    (implied, errors), shares = np.transpose([g.chosen_from() for g in groups]), rows / rows.sum()
    due = shares * implied.sum()
    # A group with too few exact rows also understates its error.
    variances = np.square(errors) * np.maximum(due / implied, 1)
    spreads = np.sqrt((1 - 2 * shares) * variances + np.square(shares) * variances.sum())
    # Rows that were dropped for want of both values make the fault far likelier.
    level = 1e-2 if blank > _SLIGHT * rows.sum() else 1e-5
    if np.any(np.abs(implied - due) > _SLIGHT * due + critical_value(level / len(rows)) * spreads):
        raise ValueError(
            "pooled() weighs each group by its rows, but some that were not chosen are missing or "
            f"have no x: the groups hold {listing(rows)} rows, and by selection_prob stand for "
            f"about {listing(implied.round().astype(int))}. Fit without by=, and with "
            "estimator='direct' if the table has only the chosen rows."
        )


def as_columns(values: Array) -> Array:
    """Return ``values`` with one column per coordinate."""
    return values[:, None] if values.ndim == 1 else values
