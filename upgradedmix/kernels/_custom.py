"""A kernel from any log-density."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.kernels._arguments import function
from upgradedmix.kernels._base import Kernel


class Custom(Kernel):
    """Any log-density. No smoothness is assumed, so every row meets every direct value.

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
        return np.fmax(logs, -np.inf)


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
