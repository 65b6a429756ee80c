"""The part of space where the samples of a vector lie thickly enough to be worth a grid."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.separable import Scattered
from upgradedmix.routes.samples import spaced

# In widths. Each axis is cut into slabs, and a normal likelihood is 0 beyond two of them.
_SLAB, _ROOM = 5.0, 1.0
# By dimension, the points in a slab from which its nodes cost less than their entries.
_THICK = {2: 60, 3: 400}
_PROBES = 2000


class Core:
    """The thick slabs along each axis, closed up into a box in which the noise is standard."""

    def __init__(self, precision: Array, samples: Array) -> None:
        self.root = _aligned(np.linalg.cholesky(precision), samples)
        """Takes a step in z to one in the box."""
        self._axes = [_Axis(side, _THICK[len(precision)]) for side in self.root.T @ samples.T]
        self.extent = np.array([axis.extent for axis in self._axes])

    def places(self, points: Array, *, around: bool = False) -> tuple[Array, Array]:
        """Return where ``points`` stand in the box, and mark those that are in the core.

        With ``around``, also mark those that reach it.
        """
        sides = zip(self._axes, self.root.T @ points.T, strict=True)
        places, marks = zip(*(axis.places(side, around) for axis, side in sides), strict=True)
        return np.array(places).T, np.all(marks, axis=0)

    def scattered(self, points: Array, *, around: bool = False) -> Scattered:
        return Scattered(*self.places(points, around=around), self.extent)


def _aligned(root: Array, samples: Array) -> Array:
    """Turn ``root`` to the principal axes of the ``samples``, if that makes their box smaller."""
    probes = samples[spaced(len(samples), _PROBES)] @ root
    probes -= np.median(probes, axis=0)
    distances = np.abs(probes).max(axis=1)
    probes = probes[distances <= np.quantile(distances, 0.99, method="lower")]
    turns = np.eye(len(root)), np.linalg.eigh(probes.T @ probes)[1][:, ::-1]
    return root @ min(turns, key=lambda turn: np.prod(np.ptp(probes @ turn, axis=0) + _SLAB))


class _Axis:
    """The slabs in or beside which ``values`` lie thickly, and the others that those reach."""

    def __init__(self, values: Array, least: int) -> None:
        values = np.sort(values)
        slabs, counts = np.unique(np.floor(values / _SLAB), return_counts=True)
        self._inner, self._kept = (
            np.unique(slabs[counts >= least, None] + np.arange(-out, out + 1)) for out in (1, 3)
        )
        held = values[np.isin(slabs, self._kept).repeat(counts)]
        low, high = self._closed_up(held[[0, -1]])[0] if len(held) else (0.0, -2 * _ROOM)
        self._start, self.extent = low - _ROOM, high - low + 2 * _ROOM

    def places(self, values: Array, around: bool) -> tuple[Array, Array]:
        places, slabs, ranks = self._closed_up(values)
        places -= self._start
        allowed = np.where(around | np.isin(self._kept, self._inner), self._kept, np.nan)
        marked = np.append(allowed, np.nan)[ranks] == slabs
        return places, marked & (places >= 0) & (places <= self.extent)

    def _closed_up(self, values: Array) -> tuple[Array, Array, Array]:
        """Return ``values`` with the other slabs cut out, their slabs, and the ranks of those."""
        slabs = np.floor(values / _SLAB)
        ranks = self._kept.searchsorted(slabs)
        return values + _SLAB * (ranks - slabs), slabs, ranks
