"""What kernels share when x is z times positive noise."""

from collections.abc import Iterator

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.kernels._base import Fault, Kernel


class ScaleKernel(Kernel):
    domain = (0.0, np.inf)

    def x_faults(self, x: Array) -> Iterator[Fault]:
        yield from super().x_faults(x)
        yield Fault(x < 0, "x is negative")
        yield Fault(
            x == 0,
            "x is 0",
            "There the likelihood is unbounded or zero. If the zeros are rounded values, wrap the "
            "kernel in kernels.Rounded; otherwise drop those rows.",
        )

    def z_faults(self, z: Array) -> Iterator[Fault]:
        yield from super().z_faults(z)
        yield Fault(z == 0, "z, the scale of x, is 0")
