"""Sums of a smooth function of ``x - z`` over many z, at many x: a fast multipole method.

The line is cut into equal cells, and between two cells the function is a Chebyshev series in each
argument. Under a long tail, cells far apart meet through their ancestors in a binary tree.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from upgradedmix._typing import Array
from upgradedmix.operators.chebyshev import chebyshev_table
from upgradedmix.operators.panels import run_starts

ORDER = 16
"""Terms of the series on a cell."""

_TOLERANCE, _ROUGH_TOLERANCE = 1e-10, 1e-4
# In widths of the function, and in cells. The first that keep the tolerance are the cheapest.
_CELLS, _RADII = (1.75, 1.5, 1.3, 1.1, 0.85, 0.65, 0.5, 0.35, 0.25), (2, 3, 5, 8)
_SHORT_TAIL = 24
_WINDOWS_IN_CACHE = 256
_NODES, _TESTS = chebyshev.chebpts1(ORDER), chebyshev.chebpts2(ORDER + 1)[[0, 3, 8, 13, 16]]
_SERIES = np.linalg.inv(chebyshev_table(_NODES, ORDER).T)
_AT_TESTS = chebyshev_table(_TESTS, ORDER).T
# A parent's polynomials, as series on each of its children.
_RAISE = np.array([_SERIES @ chebyshev_table((_NODES + side) / 2, ORDER).T for side in (-1, 1)])


@dataclass(frozen=True)
class _Level:
    """The ``series`` between cells of one size, by their offset, for families of ``children``."""

    series: Array
    children: int
    is_accurate: bool

    @cached_property
    def radius(self) -> int:
        """How many families a window reaches to each side."""
        return (len(self.series) + 1) // (2 * self.children) - 1

    @cached_property
    def matrices(self) -> list[Array]:
        """From the moments of a window to the series on its middle family: to x, and to z."""
        window = np.arange(self.children * (2 * self.radius + 1))
        offsets = len(window) - 1 + np.arange(self.children) - window[:, None]
        return [
            series[offsets].transpose(0, 3, 1, 2).reshape(len(window) * series.shape[1], -1)
            for series in (self.series, self.series[::-1].mT)
        ]


@dataclass(frozen=True)
class Profile:
    """The function ``shape``, which peaks at about 1, on cells ``cell`` wide.

    Cells meet directly if their families are within ``radius`` of each other. A family has one
    child if nothing farther matters, and else two. Errors count against the value plus ``floor``.
    """

    shape: Callable[[Array], Array]
    cell: float
    floor: float
    radius: int
    children: int = 2
    order: int = ORDER
    tolerance: float = _TOLERANCE
    _levels: dict[int, _Level | None] = field(default_factory=dict, init=False)

    @classmethod
    def fitted(
        cls, shape: Callable[[Array], Array], width: float, span: float, floor: float
    ) -> "Profile | None":
        """Return the cheapest profile that keeps ten digits up to ``span``, if there is one."""
        for widths in _CELLS:
            # With few bits in the cell, a point's place in its cell is exact.
            mantissa, exponent = np.frexp(widths * width)
            cell = float(np.ldexp(np.rint(32 * mantissa), exponent - 5))
            reach = _reach(shape, cell, _TOLERANCE * floor)
            choices = [(reach, 1)] if reach < _SHORT_TAIL else [(radius, 2) for radius in _RADII]
            for radius, children in choices:
                profile = cls(shape, cell, floor, radius, children)
                if not profile._is_accurate(0):
                    break
                if profile._is_accurate(span / cell):
                    return profile
        return None

    @cached_property
    def rough(self) -> "Profile":
        """A cheaper profile, which is off by a tenth of the floor, or in the fifth digit."""
        if self.order < ORDER:
            return self
        loose = replace(self, floor=1e3 * self.floor, tolerance=_ROUGH_TOLERANCE)
        if (reach := _reach(self.shape, self.cell, 1e-2 * self.floor)) < _SHORT_TAIL:
            loose = replace(loose, radius=reach, children=1)
        shorter = (replace(loose, order=order) for order in range(8, ORDER, 2))
        return next((each for each in shorter if each._is_accurate(_SHORT_TAIL)), self)

    def _is_accurate(self, cells: float) -> bool:
        return all(level.is_accurate for level in self.levels(cells))

    def levels(self, cells: float) -> list[_Level]:
        """Return the levels that matter between cells up to so many ``cells`` apart."""
        depths = takewhile(lambda depth: self.radius * 2**depth < cells, count(1))
        levels = map(self._level, [0, *depths] if self.children > 1 else [0])
        return [level for level in takewhile(bool, levels) if level is not None]

    def _level(self, depth: int) -> _Level | None:
        if depth not in self._levels:
            farthest = self.children * (self.radius + 1) - 1
            offsets = np.arange(-farthest, farthest + 1)[:, None, None]
            values, tests = (self._between(depth, offsets, local) for local in (_NODES, _TESTS))
            fit, check = _SERIES[: self.order], _AT_TESTS[:, : self.order]
            series = fit @ values @ fit.T
            errors = np.abs(check @ series @ check.T - tests) / (tests + self.floor)
            level = _Level(series, self.children, bool(np.all(errors <= self.tolerance)))
            self._levels[depth] = None if values.max() < self.tolerance * self.floor / 10 else level
        return self._levels[depth]

    def _between(self, depth: int, offsets: Array, local: Array) -> Array:
        values = self.shape(self.cell * 2**depth * (offsets + np.subtract.outer(local, local) / 2))
        # Above the leaves, neighbours have already met through their children.
        values[(np.abs(offsets) <= self.radius).ravel() & (depth > 0)] = 0
        # Far smaller values would bring denormal numbers, which are slow.
        return np.where(values < 1e-20 * self.floor, 0, values)


def _reach(shape: Callable[[Array], Array], cell: float, slight: float) -> int:
    """Return within how many cells ``shape`` falls to ``slight``, or else `_SHORT_TAIL`."""
    offsets = np.arange(-_SHORT_TAIL, _SHORT_TAIL + 0.1, 0.25)
    return min(int(np.abs(offsets[~(shape(cell * offsets) < slight)]).max()) + 1, _SHORT_TAIL)


class _Storey(NamedTuple):
    level: _Level
    windows: Array
    """The cells around each family, or one past the last where there is none."""
    places: Array
    """Where each cell is among the children of all families."""


class Tree:
    """The sorted, distinct ``cells`` that hold some x or z, and their ancestors."""

    def __init__(self, profile: Profile, cells: Array) -> None:
        self.profile, self.cells, self._storeys = profile, cells, []
        self._raise = _RAISE[:, : profile.order, : profile.order].reshape(-1, profile.order)
        radius, children = profile.radius, profile.children
        for level in profile.levels(cells[-1] - cells[0] + 1):
            parents, rank = np.divmod(cells, children)
            # Gaps that no window crosses are closed up, which leaves a short unbroken line.
            gaps = np.minimum(np.diff(parents, prepend=parents[0]), radius + 1)
            starts, along = run_starts(parents), children * np.cumsum(gaps)
            line = np.full(along[-1] + children * (2 * radius + 1), len(cells))
            line[along + children * radius + rank] = np.arange(len(cells))
            windows = line[along[starts, None] + np.arange(children * (2 * radius + 1))]
            self._storeys.append(_Storey(level, windows, children * np.cumsum(gaps > 0) + rank))
            cells = parents[starts]

    @cached_property
    def rough(self) -> "Tree":
        return Tree(self.profile.rough, self.cells)

    def transfer(self, moments: Array, *, to_z: bool, depth: int = 0) -> Array:
        """Turn the moments on each cell into the series of the sums there.

        ``moments`` is (vectors, cells + 1, order), and 0 on the extra cell.
        """
        level, windows, places = self._storeys[depth]
        (vectors, _, order), matrix = moments.shape, level.matrices[to_z]
        series = np.empty((vectors, len(windows), matrix.shape[1]))
        for begin in range(0, len(windows), size := _WINDOWS_IN_CACHE // vectors + 16):
            around = moments.take(windows[begin : begin + size], axis=1)
            series[:, begin : begin + size] = around.reshape(vectors, -1, len(matrix)) @ matrix
        if level.children == 1:
            return series
        if depth + 1 < len(self._storeys):
            families = moments.take(windows[:, 2 * level.radius : 2 * level.radius + 2], axis=1)
            raised = np.zeros((vectors, len(windows) + 1, order))
            np.matmul(families.reshape(series.shape), self._raise, raised[:, :-1])
            series += self.transfer(raised, to_z=to_z, depth=depth + 1) @ self._raise.T
        return series.reshape(vectors, -1, order).take(places, axis=1)
