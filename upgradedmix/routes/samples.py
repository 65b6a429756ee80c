"""The two weighted samples."""

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.panels import run_starts
from upgradedmix.operators.runs import rising
from upgradedmix.routes.density import Density

_FEW_WHOLE_PAIRS = 4e6


def ones(size: int) -> Array:
    """Return unit counts that take no memory."""
    return np.broadcast_to(1.0, size)


def are_ones(counts: Array) -> bool:
    """Whether ``counts`` came from `ones`."""
    return counts.strides == (0,)


def taken(values: Array, rows: Array | slice) -> Array:
    """Return ``values[rows]``, six times as quickly for a matrix, and with `ones` kept so."""
    if isinstance(rows, slice):
        return values[rows]
    if rows.dtype == bool:
        rows = np.flatnonzero(rows)
    if values.strides == (0,) and len(values):
        return np.broadcast_to(values[0], len(rows))
    return values.take(rows, axis=0)


def joined_counts(first: Array, second: Array) -> Array:
    if all(are_ones(part) or not len(part) for part in (first, second)):
        return ones(len(first) + len(second))
    return np.concatenate([first, second])


def sort_order(values: Array) -> Array:
    if values.ndim == 1:
        return np.argsort(values)
    # Without ties the first coordinate settles the order, in a fifth of the time.
    order = np.argsort(values[:, 0])
    first = values[order, 0]
    return order if np.all(first[1:] > first[:-1]) else np.lexsort(values.T[::-1])


def tally(values: Array, counts: Array) -> tuple[Array, Array]:
    """Return the distinct ``values`` in order, and the total of ``counts`` at each."""
    if values.ndim == 1 and are_ones(counts):
        # Sorting takes as long on values that are in order already.
        values = values.copy() if rising(values) else np.sort(values)
    elif values.ndim > 1 or np.any(values[1:] < values[:-1]):
        order = sort_order(values)
        values, counts = values[order], counts[order]
    repeated = values[1:] == values[:-1]
    if values.ndim > 1:
        repeated = repeated.all(axis=1)
    if not repeated.any():
        return values, counts
    starts = np.flatnonzero(np.concatenate([[True], ~repeated]))
    return values[starts], np.add.reduceat(counts, starts)


def distinct(values: Array) -> Array:
    return tally(values, ones(len(values)))[0]


def jumps(values: Array) -> Array:
    """Return each k at which some row of ``values`` jumps between columns k and k + 1."""
    # A jump is a step much larger than one of those beside it.
    steps = np.abs(np.diff(values))
    beside = np.pad(steps, ((0, 0), (1, 1)), constant_values=np.inf)
    sudden = steps > 100 * np.minimum(beside[:, :-2], beside[:, 2:])
    large = steps > 1e-3 * np.ptp(values, axis=1, keepdims=True)
    return np.flatnonzero((sudden & large).any(axis=0))


def spaced(total: int, size: int) -> Array:
    """Return up to ``size`` evenly spaced indices, the first and last included."""
    return np.linspace(0, total - 1, min(size, total)).round().astype(int)


def resample(counts: Array, rng: np.random.Generator) -> Array:
    """Return the counts of one bootstrap resample of rows with these ``counts``."""
    total = round(float(counts.sum()))
    if total == len(counts):
        return np.bincount(rng.integers(max(total, 1), size=total), minlength=total).astype(float)
    return rng.multinomial(total, counts / total).astype(float)


def thin(counts: Array, size: int) -> tuple[Array, Array]:
    """Choose rows at equal steps of the cumulative count, and share the total among them."""
    if len(counts) <= size and np.all(counts > 0):
        return np.arange(len(counts)), counts
    cumulative = np.cumsum(np.abs(counts))
    chosen = np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])
    starts = run_starts(chosen)
    return chosen[starts], np.diff(starts, append=size) * (counts.sum() / size)


@record
class Rows[KernelT: Density]:
    """The indirect sample, with the kernel of each row."""

    kernel: KernelT
    x: Array
    counts: Array

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Array | slice) -> Rows[KernelT]:
        return Rows(self.kernel.take(rows), taken(self.x, rows), taken(self.counts, rows))

    def tallied(self) -> Rows[KernelT]:
        """Return the rows in order of x, with ties collapsed where they share a kernel."""
        if self.kernel.per_row:
            return self.take(sort_order(self.x))
        return Rows(self.kernel, *tally(self.x, self.counts))

    def thinned(self, size: int) -> Rows[KernelT]:
        chosen, counts = thin(self.counts, size)
        return Rows(self.kernel.take(chosen), self.x[chosen], counts)


@record
class WholeTies:
    """The distinct ``rows`` among small whole numbers x with one argument, such as trials."""

    rows: Rows
    seen: Array
    codes: Array
    """Each given row packed into one number, of which ``seen`` are those of ``rows``."""

    @classmethod
    def of(cls, rows: Rows) -> WholeTies | None:
        if rows.x.ndim > 1 or len(rows.kernel.per_row) != 1:
            return None
        ((name, argument),) = rows.kernel.per_row.items()
        size = argument.max() + 1
        if min(rows.x.min(), argument.min()) < 0 or (rows.x.max() + 1) * size > _FEW_WHOLE_PAIRS:
            return None
        x, sizes = rows.x.astype(int), argument.astype(int)
        if not (np.array_equal(sizes, argument) and np.array_equal(x, rows.x)):
            return None
        codes = x * int(size) + sizes
        totals = np.bincount(codes, rows.counts)
        seen = np.flatnonzero(totals)
        x, sizes = np.divmod(seen, size)
        return cls(Rows(rows.kernel.replace(**{name: sizes}), x, totals[seen]), seen, codes)

    def spread(self, values: Array) -> Array:
        """Return for each given row the one of ``values``, along their last axis, of its tie."""
        places = np.zeros(self.seen[-1] + 1, dtype=int)
        places[self.seen] = np.arange(len(self.seen))
        return values.take(places.take(self.codes), axis=-1)


@record
class Direct:
    """The direct sample, as distinct points in order."""

    points: Array
    counts: Array

    def __len__(self) -> int:
        return len(self.points)

    def thinned(self, size: int) -> Direct:
        chosen, counts = thin(self.counts, size)
        return Direct(self.points[chosen], counts)
