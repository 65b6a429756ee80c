"""A smooth function of ``x - z`` as Chebyshev series, between cells of a line at every scale."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from itertools import count, takewhile

import numpy as np
from numpy.polynomial import chebyshev

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.chebyshev import chebyshev_table, lagrange_table

ORDER = 16
"""Terms of the series on a cell."""

TOLERANCE, ROUGH_TOLERANCE = 1e-10, 1e-4
# In widths of the function, and in cells. The first that keep the tolerance are the cheapest.
_CELLS = 1.75, 1.5, 1.3, 1.1, 0.85, 0.65, 0.5, 0.35, 0.25
_RADII = 2, 3, 4, 6, 8, 12, 16
_STRETCHES = range(4, 25)
_SHORT_TAIL = 24
_NODES, _TESTS = chebyshev.chebpts1(ORDER), chebyshev.chebpts2(ORDER + 1)[[0, 3, 8, 13, 16]]
_SERIES = np.linalg.inv(chebyshev_table(_NODES, ORDER).T)
_AT_TESTS = chebyshev_table(_TESTS, ORDER).T

ON_CHILDREN = np.array([_SERIES @ chebyshev_table((_NODES + end) / 2, ORDER).T for end in (-1, 1)])
"""A cell's polynomials, as series on each of its halves."""


@record
class Level:
    """The ``series`` between cells of one size, by offset and stretch, for so many ``children``."""

    series: Array
    children: int
    is_accurate: bool

    @cached_property
    def transfers(self) -> list[tuple[Array, Array]]:
        """To x, and to z: which cells of a window matter to its middle family, and the matrix."""
        window = np.arange(len(self.series) + 1 - self.children)
        offsets = len(window) - 1 + np.arange(self.children) - window[:, None]
        transfers = []
        for series in (self.series, self.series[::-1].mT):
            used = series[offsets].any(axis=(1, 2, 3, 4))
            blocks = series[offsets[used]].transpose(2, 0, 4, 1, 3)
            across = self.children * series.shape[-1]
            transfers.append((window[used], blocks.reshape(len(blocks), -1, across)))
        return transfers


@record
class Falloff:
    """The function ``shape``, which peaks at about 1 over a ``width``, on cells ``cell`` wide.

    Cells meet directly if their families are within ``radius`` of each other. A family has one
    child if nothing farther matters, and else two. Errors count against the value plus ``floor``.
    The function is held at so many ``stretches``, whose blends give any other from 1 to 2.
    """

    shape: Callable[[Array], Array]
    width: float
    cell: float
    floor: float
    stretches: int = 1
    radius: int = 1
    children: int = 2
    order: int = ORDER
    tolerance: float = TOLERANCE
    _levels: dict[int, Level | None] = field(default_factory=dict, init=False)

    @classmethod
    def fitted(
        cls,
        shape: Callable[[Array], Array],
        width: float,
        span: float,
        floor: float,
        *,
        blend: bool,
    ) -> Falloff | None:
        """Return the cheapest falloff that keeps ten digits up to ``span``, if there is one."""
        plain = cls(shape, width, width, floor)
        if (first := plain._blending() if blend else plain) is None:
            return None
        cells = (float(few_bits(widths * width)) for widths in _CELLS)
        found = (replace(first, cell=cell)._narrowest(span / cell) for cell in cells)
        return next(filter(None, found), None)

    @cached_property
    def rough(self) -> Falloff:
        """A cheaper falloff, which is off by a tenth of the floor, or in the fifth digit."""
        if self.order < ORDER:
            return self
        loose = replace(self, floor=1e3 * self.floor, tolerance=ROUGH_TOLERANCE)
        if self.stretches > 1:
            loose = loose._blending() or loose
        # Where a steep side forced small cells, far fewer of them beat shorter series.
        cells = (float(few_bits(each * self.width)) for each in _CELLS[1::2])
        choices = [(cell, ORDER - 2) for cell in cells if cell > 1.9 * self.cell]
        choices += [(self.cell, order) for order in range(8, ORDER, 2)]
        found = (replace(loose, cell=cell, order=order)._narrowest(100) for cell, order in choices)
        return next(filter(None, found), self)

    @property
    def _logs(self) -> Array:
        """The binary logarithms of the stretches."""
        return (chebyshev.chebpts1(self.stretches) + 1) / 2 * (self.stretches > 1)

    def shares(self, logs: Array) -> Array:
        """Return the (stretches, k) blends that stretch the function by ``2 ** logs``."""
        return lagrange_table(2 * logs - 1, self.stretches)

    def _stretched(self, offsets: Array, logs: Array) -> Array:
        return self.shape(np.multiply.outer(np.exp2(-logs), offsets))

    def _blending(self) -> Falloff | None:
        """Return this falloff with the fewest stretches whose blends are accurate."""
        offsets, logs = self.width * np.sinh(np.linspace(-20, 20, 801)), (_TESTS + 1) / 2
        expected = self._stretched(offsets, logs)
        for falloff in (replace(self, stretches=number) for number in _STRETCHES):
            errors = falloff.shares(logs).T @ self._stretched(offsets, falloff._logs) - expected
            if np.all(np.abs(errors) <= self.tolerance * (expected + self.floor)):
                return falloff
        return None

    def _narrowest(self, cells: float) -> Falloff | None:
        """Return this falloff with the least radius that is accurate up to ``cells`` apart."""
        reach = _reach(self.shape, self.cell / 2 ** self._logs.max(), self._slight)
        choices = [(reach, 1)] if reach < _SHORT_TAIL else [(radius, 2) for radius in _RADII]
        for radius, children in choices:
            falloff = replace(self, radius=radius, children=children)
            if not falloff._is_accurate(0):
                break
            if falloff._is_accurate(cells):
                return falloff
        return None

    @property
    def _slight(self) -> float:
        return self.tolerance * self.floor / 10

    def _is_accurate(self, cells: float) -> bool:
        return all(level.is_accurate for level in self.levels(cells))

    def levels(self, cells: float) -> list[Level]:
        """Return the levels that matter between cells up to so many ``cells`` apart."""
        depths = takewhile(lambda depth: self.radius * 2**depth < cells, count(1))
        levels = map(self._level, [0, *depths] if self.children > 1 else [0])
        return list(filter(None, takewhile(bool, levels)))

    def _level(self, depth: int) -> Level | None:
        """Return None where the function has died away."""
        if depth not in self._levels:
            farthest = self.children * (self.radius + 1) - 1
            offsets = np.arange(-farthest, farthest + 1)[:, None, None]
            values, tests = (self._between(depth, offsets, local) for local in (_NODES, _TESTS))
            fit, check = _SERIES[: self.order], _AT_TESTS[:, : self.order]
            series = fit @ values @ fit.T
            errors = np.abs(check @ series @ check.T - tests) / (tests + self.floor)
            level = Level(series, self.children, bool(np.all(errors <= self.tolerance)))
            self._levels[depth] = None if values.max() < self._slight else level
        return self._levels[depth]

    def _between(self, depth: int, offsets: Array, local: Array) -> Array:
        apart = self.cell * 2**depth * (offsets + np.subtract.outer(local, local) / 2)
        values = self._stretched(apart, self._logs).swapaxes(0, 1)
        # Above the leaves, neighbours have already met through their children.
        values[(np.abs(offsets) <= self.radius).ravel() & (depth > 0)] = 0
        values[values.max(axis=(2, 3)) < self._slight] = 0
        # Far smaller values would bring denormal numbers, which are slow.
        return np.where(values < 1e-20 * self.floor, 0, values)


def few_bits(steps: Array | float) -> Array:
    """Round ``steps`` a little, so that the distance from a place to a multiple is exact."""
    mantissa, exponent = np.frexp(steps)
    return np.ldexp(np.rint(32 * mantissa), exponent - 5)


def _reach(shape: Callable[[Array], Array], cell: float, slight: float) -> int:
    """Return within how many cells ``shape`` falls to ``slight``, or else `_SHORT_TAIL`."""
    offsets = np.arange(-_SHORT_TAIL, _SHORT_TAIL + 0.1, 0.25)
    return min(int(np.abs(offsets[~(shape(cell * offsets) < slight)]).max()) + 1, _SHORT_TAIL)
