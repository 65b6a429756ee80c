"""Censoring: x is a pair of bounds on z."""

from collections.abc import Iterator

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.kernels._base import Fault
from upgradedmix.kernels._interval import IntervalKernel

_CLOSED = ("right", "left", "both", "neither")


class Censored(IntervalKernel):
    """``x = (left, right)`` bounds z. Either bound may be infinite; equal bounds are exact.

    Within an interval that the data do not divide, mass stands at the right end if that is closed,
    else at the left end if that is, else in the middle.

    Parameters
    ----------
    closed : {"right", "left", "both", "neither"}
        The bounds that z may equal.
    """

    x_shape = (2,)
    random_sample = False

    def __init__(self, closed: str = "right") -> None:
        if closed not in _CLOSED:
            raise ValueError(f"closed must be one of {_CLOSED}; got {closed!r}.")
        self.closed = closed
        self.stand = "left" if closed == "left" else "middle" if closed == "neither" else "right"

    def ends(self, x: Array) -> tuple[Array, Array]:
        left, right = x[..., 0], x[..., 1]
        proper = left < right
        if self.closed in ("right", "neither"):
            left = np.where(proper & (left > -np.inf), np.nextafter(left, np.inf), left)
        if self.closed in ("left", "neither"):
            right = np.where(proper & (right < np.inf), np.nextafter(right, -np.inf), right)
        return left, right

    def x_faults(self, x: Array) -> Iterator[Fault]:
        left, right = x.T
        yield Fault(left > right, "left is greater than right", "Swap or correct the bounds.")
        yield Fault((left == right) & np.isinf(left), "both bounds are the same infinity")

    def exact_rows(self, x: Array) -> Array:
        return x[:, 0] == x[:, 1]

    def empty_rows(self, x: Array) -> Array:
        return (x[:, 0] == -np.inf) & (x[:, 1] == np.inf)

    def locate(self, x: Array) -> Array:
        return x[:, 0]

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        """Return, for each z, the gap that holds it among four visits drawn from ``z`` itself.

        The likelihood holds for any schedule that is independent of z; this is one.
        """
        jitter = rng.normal(scale=np.std(z) / 10 or 1.0, size=(len(z), 4))
        visits = np.sort(rng.choice(z, (len(z), 4)) + jitter, axis=1)
        padded = np.pad(visits, ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf)))
        before = (visits < z[:, None]).sum(axis=1, keepdims=True)
        return np.take_along_axis(padded, before + np.arange(2), axis=1)
