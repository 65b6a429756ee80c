"""A kernel from any log-density."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import function
from upgradedmix.kernels._base import Kernel, nan_as_impossible
from upgradedmix.kernels._natural import hull_margin
from upgradedmix.routes.samples import Direct, Rows


class Custom(Kernel):
    """Any log-density. No smoothness is assumed, so every row meets every direct value.

    If x has fewer coordinates than z, the default support is a box around the direct values.

    Parameters
    ----------
    logpdf : callable
        ``logpdf(x, z)``, which must broadcast. NaN counts as zero density, as where z is outside
        the function's domain.
    dim, x_dim : int
        The number of coordinates of z, up to 3, and of x. Coordinates lie along the last axis.
    discrete : bool
        Whether x takes only whole numbers. Without it, that is inferred where it matters.
    """

    def __init__(
        self,
        logpdf: Callable[[Array, Array], Any],
        *,
        dim: int = 1,
        x_dim: int = 1,
        discrete: bool = False,
    ) -> None:
        self._function = function("logpdf", logpdf)
        if dim not in (1, 2, 3):
            raise ValueError(f"dim must be 1, 2 or 3; got {dim!r}.")
        if not (isinstance(x_dim, int | np.integer) and x_dim > 0):
            raise ValueError(f"x_dim must be a positive whole number; got {x_dim!r}.")
        self.dim, self.x_dim, self.discrete = dim, x_dim, discrete
        self.x_shape = () if x_dim == 1 else (x_dim,)

    def arguments(self) -> dict[str, Any]:
        return {**super().arguments(), "logpdf": self._function}

    def logpdf(self, x: Array, z: Array) -> Array:
        x, z = np.asarray(x), np.asarray(z)
        expected = np.broadcast_shapes(
            x.shape[: x.ndim - len(self.x_shape)], z.shape[: z.ndim - (self.dim > 1)]
        )
        with np.errstate(all="ignore"):
            logs = np.asarray(self._function(_read_only(x), _read_only(z)), dtype=float)
        if logs.shape != expected:
            raise ValueError(
                f"logpdf must broadcast: for x of shape {x.shape} and z of shape {z.shape} it "
                f"returned shape {logs.shape}, not {expected}."
            )
        return nan_as_impossible(logs)

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if self.x_dim >= self.dim or not (len(rows) and len(direct)):
            return stated
        # x leaves ridges in z, along which an atom could stand anywhere.
        hull = np.array([direct.points.min(axis=0), direct.points.max(axis=0)])
        lengths = hull[1] - hull[0]
        box = hull + np.outer([-1, 1], lengths) * hull_margin(direct)
        low, high = np.where(
            np.isinf(stated).reshape(2, -1) & (lengths > 0), box, np.reshape(stated, (2, -1))
        )
        return low, high


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
