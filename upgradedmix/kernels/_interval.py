"""The base of kernels under which x confines z to an interval."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._base import Kernel
from upgradedmix.operators.base import Operator
from upgradedmix.routes.base import Route
from upgradedmix.routes.samples import Direct, Rows, ones
from upgradedmix.routes.windows import WindowRoute, WindowShape


class IntervalKernel(Kernel):
    """``p(x | z) = height(z)`` while z lies between the ends of x, and 0 otherwise."""

    height: Callable[[Array], Array] | None = None
    """None stands for 1."""

    stand: Literal["left", "middle", "right", "search"] = "middle"
    """Where mass goes within a stretch that the same rows cover."""

    @abstractmethod
    def ends(self, x: Array) -> tuple[Array, Array]:
        """Return the least and the greatest z that can produce each x."""

    def logpdf(self, x: Array, z: Array) -> Array:
        low, high = self.ends(np.asarray(x))
        with np.errstate(divide="ignore"):
            level = 0.0 if self.height is None else np.log(self.height(np.asarray(z)))
        return np.where((low <= z) & (z <= high), level, -np.inf)

    @property
    def _shape(self) -> WindowShape:
        return WindowShape(_ends_of, self.height, self.stand)

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        return WindowRoute(self._shape, rows, direct, bounds, grid)

    @property
    def has_stretches(self) -> bool:
        return self.height is None

    def stretches(self, x: Array, atoms: Array) -> tuple[Array, Array]:
        low, high = (np.sort(side) for side in self.ends(x))
        opened, closed = low.searchsorted(atoms, "right"), high.searchsorted(atoms)
        ends = low.take(opened - 1, mode="clip"), high.take(closed, mode="clip")
        left, right = np.where(opened > closed, ends, atoms)
        return left, right

    def operator(self, x: Array, points: Array) -> Operator:
        return self._shape.operator(Rows(self, x, ones(len(x))), points)


def _ends_of(rows: Rows) -> tuple[Array, Array]:
    return rows.kernel.ends(rows.x)
