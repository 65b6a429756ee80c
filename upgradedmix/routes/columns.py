"""The likelihood of some rows at any points: dense, in tiles or recomputed, as size demands."""

from collections.abc import Callable, Iterator
from dataclasses import field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Operator
from upgradedmix.operators.buffers import empty_blocks
from upgradedmix.operators.falloff import Falloff
from upgradedmix.operators.matrix import (
    SINGLE_FLOOR,
    MatrixOperator,
    SinglePrecision,
)
from upgradedmix.operators.stacked import Lines
from upgradedmix.operators.tiled import Tile, TiledOperator
from upgradedmix.routes.density import Density
from upgradedmix.routes.footprints import Footprints
from upgradedmix.routes.local import Local
from upgradedmix.routes.patches import Patches
from upgradedmix.routes.samples import spaced
from upgradedmix.routes.tiling import Tiling

MAX_ENTRIES = 2e9
"""Size of the largest likelihood matrix that is attempted."""

MAX_STORED, _MAX_FREE = 1.3e8, 2.5e8
_FEW_ENTRIES, _PROBES = 3e5, 200
# Pieces of this size stay in cache, and spread the cost of a row's or a point's own terms.
_PIECE_ENTRIES, _PIECE_LINES = 1 << 16, 96

# Keeps denormal numbers, which are slow, out of the products. It is far below rounding.
_LOG_FLOOR = -144.0

BITS = 1 / np.log(2)
"""Makes a logarithm binary. Without AVX-512, `exp2` takes little over half the time of `exp`."""

type Pattern = list[tuple[Array, Array]]
"""The lines and the rows of each tile."""


@record
class Use:
    """What is known of the work that some columns will do."""

    total: float = 0
    """N, the number of observations."""
    busy: Array = field(default_factory=lambda: np.empty(0))
    """The sorted points at which the likelihood is wanted again and again."""
    once: bool = False
    """Whether there will be a single product, so that only its entries cost anything."""
    rough: bool = False
    """Whether a few digits will do."""
    falloff: Falloff | None = None
    """The one that was fitted to another rule of the same rows."""
    probes: Array | None = None
    """Sorted scalar points, about one a width, between which no likelihood hides a peak."""

    @property
    def floor(self) -> float:
        """The least density of a row, against which the error in a smaller entry counts."""
        return 1 / max(self.total, 1e6)


class Columns:
    """Evaluates ``p(x_i | point) / exp(log_scale[i])``."""

    falloff: Falloff | None = None
    """The series that stand in for the kernel, if any do."""

    adds_costs = False
    """Whether a product takes a time for the rows plus one for the points."""

    def __init__(self, kernel: Density, x: Array, log_scale: Array) -> None:
        self.kernel, self.x, self.log_scale = kernel, x, log_scale

    def take(self, rows: Array) -> Columns:
        return Columns(self.kernel.take(rows), self.x[rows], self.log_scale[rows])

    def factorable(self, points: Array) -> Operator:
        """Return the `operator`, in a form whose curvature can be factored if there is one."""
        return self.operator(points)

    def operator(self, points: Array, *, store: bool = True, rough: bool = False) -> Operator:
        """Return the operator at ``points``; ``store=False`` suits one that is used once.

        If ``rough``, a large matrix is held in single precision.
        """
        if len(points) * len(self.x) > MAX_ENTRIES:
            # Even the pattern of so many entries would be large, so an estimate refuses first.
            refuse_above(MAX_ENTRIES, len(self.x), len(points), self.entries(points))
        pattern = self._pattern(points)
        entries = _entries(pattern)
        if rough and _FEW_ENTRIES < entries <= MAX_STORED:
            return SinglePrecision(self._held(points, pattern, np.float32))
        if entries <= (MAX_STORED if store else _PIECE_ENTRIES):
            return self._held(points, pattern)
        refuse_above(MAX_ENTRIES, len(self.x), len(points), entries)
        return TiledOperator(lambda: self._recomputed(points, pattern), len(points), self.log_scale)

    def entries(self, points: Array) -> float:
        """Return about how many entries the tiles at ``points`` hold, from a sample of them."""
        probes = points[spaced(len(points), _PROBES)]
        return _entries(self._pattern(probes)) * len(points) / max(len(probes), 1)

    def pieces(self, points: Array) -> Iterator[Tile]:
        """Yield the matrix at ``points`` in small tiles."""
        return self._recomputed(points, self._pattern(points))

    def _recomputed(self, points: Array, pattern: Pattern) -> Iterator[Tile]:
        for lines, rows in pattern:
            for down, across in _pieces(len(lines), len(rows)):
                yield Tile(
                    lines[down], rows[across], self._piece(points[lines[down]], rows[across])
                )

    def on_rows(self, points: Array, marked: Array) -> MatrixOperator:
        """Return `MatrixOperator.on_rows` of the `matrix`, without its other entries."""
        pattern = [(lines, rows[marked[rows]]) for lines, rows in self._pattern(points)]
        return self._held(points, pattern)

    def matrix(self, points: Array) -> Lines:
        pattern = self._pattern(points)
        refuse_above(_MAX_FREE, len(self.x), len(points), _entries(pattern))
        return self._held(points, pattern)

    def weighted_sums(self, points: Array, values: Array) -> Array:
        """Return ``Σ_i values[i] K[i, point]`` at each point."""
        return self.operator(points, store=False).rdot(values)

    def surface(self, dual: Array) -> Callable[[Array, Array], Local] | None:
        """Return a rough and far quicker expansion of ``Kᵀ dual``, if there is one."""
        return None

    def block(self, points: Array, rows: Array, out: Array | None = None) -> Array:
        """Return the dense (points, rows) part of the matrix."""
        if len(points) * len(rows) <= _PIECE_ENTRIES:
            return self._piece(points, rows, out)
        block = np.empty((len(points), len(rows))) if out is None else out
        for down, across in _pieces(len(points), len(rows)):
            self._piece(points[down], rows[across], block[down, across])
        return block

    def log_slopes(self, points: Array, rows: Array) -> tuple[Array, Array | float]:
        """Return the kernel's `Density.log_slopes` on the same part as `block`."""
        return self.kernel.take(rows).log_slopes(self.x[rows], points[:, None])

    def _piece(self, points: Array, rows: Array, out: Array | None = None) -> Array:
        if not len(points) * len(rows):
            return np.empty((len(points), len(rows))) if out is None else out
        logs = self._exponents(points, rows)
        out = logs if out is None else out
        floor = np.log2(SINGLE_FLOOR) if out.dtype == np.float32 else _LOG_FLOOR
        # Against a scalar, `clip` takes a third of the time of `maximum`.
        return np.exp2(logs.clip(floor, np.inf, out=logs), out=out, dtype=out.dtype)

    def _exponents(self, points: Array, rows: Array) -> Array:
        """Return a new array with the binary logarithms of a `block`."""
        logs = self.kernel.take(rows).logpdf(self.x[rows], points[:, None]) - self.log_scale[rows]
        with np.errstate(over="ignore"):
            return np.multiply(logs, BITS, out=logs)

    def _held(self, points: Array, pattern: Pattern, dtype: type = float) -> MatrixOperator:
        blocks = empty_blocks([(len(lines), len(rows)) for lines, rows in pattern], dtype)
        tiles = [
            Tile(lines, rows, self.block(points[lines], rows, block))
            for (lines, rows), block in zip(pattern, blocks, strict=True)
        ]
        return MatrixOperator(tiles, len(points), self.log_scale)

    @cached_property
    def _tiling(self) -> Tiling | Footprints | Patches | None:
        return Tiling.of(self.kernel, self.x, self.log_scale) or Footprints.of(self.kernel, self.x)

    @property
    def is_sparse(self) -> bool:
        """Whether a row reaches only a small share of the others."""
        return self._tiling is not None and self._tiling.is_sparse

    def _pattern(self, points: Array) -> Pattern:
        if self._tiling is None:
            return [(np.arange(len(points)), np.arange(len(self.x)))]
        return list(zip(self._tiling.reached(points), self._tiling.rows, strict=True))


def likeliest(kernel: Density, x: Array, points: Array) -> tuple[Array, Array]:
    """Return each row's largest log-density over ``points``, and the index of that point."""
    if len(points) * len(x) > _FEW_ENTRIES and kernel.has_one_peak:
        best = nearest(kernel, x, points)
    else:
        refuse_above(MAX_ENTRIES, len(x), len(points))
        size = max(_PIECE_ENTRIES // max(len(points), 1), 64)
        runs = [slice(start, start + size) for start in range(0, max(len(x), 1), size)]
        best = np.concatenate(
            [kernel.take(rows).logpdf(x[rows], points[:, None]).argmax(axis=0) for rows in runs]
        )
    return kernel.logpdf(x, points[best]), best


def nearest(kernel: Density, x: Array, points: Array) -> Array:
    """Return for each row the index of the likeliest point, for a unimodal likelihood."""
    centres = kernel.locate(x)
    if points.ndim > 1:
        return KDTree(kernel.stabilise(points)).query(kernel.stabilise(centres))[1]
    order = np.argsort(points, kind="stable")
    above = np.searchsorted(points[order], centres)
    sides = order[np.stack([np.maximum(above - 1, 0), np.minimum(above, len(points) - 1)])]
    logs = kernel.logpdf(x, points[sides])
    return np.where(logs[0] >= logs[1], sides[0], sides[1])


def _entries(pattern: Pattern) -> int:
    return sum(len(lines) * len(rows) for lines, rows in pattern)


def _pieces(lines: int, rows: int) -> Iterator[tuple[slice, slice]]:
    height = max(_PIECE_LINES, _PIECE_ENTRIES // rows)
    width = _PIECE_ENTRIES // max(min(height, lines), 1)
    for top in range(0, lines, height):
        for left in range(0, rows, width):
            yield slice(top, top + height), slice(left, left + width)


def refuse_above(limit: float, rows: int, points: int, entries: float | None = None) -> None:
    if (rows * points if entries is None else entries) > limit:
        raise ValueError(
            f"This kernel needs the likelihood of {rows:,} distinct rows at {points:,} support "
            f"points, past the limit of {limit:.1e} entries. Round x and z so that values tie, "
            "fit a subsample, or use a built-in kernel."
        )
