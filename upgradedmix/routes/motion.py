"""Lets free atoms move, by giving the Newton system the slopes of their columns."""

from collections.abc import Callable
from functools import partial

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Operator
from upgradedmix.operators.sloped import SlopedOperator
from upgradedmix.operators.stacked import Lines
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.derivatives import expansion
from upgradedmix.routes.nearest import nearest_allowed
from upgradedmix.routes.program import Measure

COLLISION = 0.02
"""Distance, in kernel widths, within which two free atoms are one."""

SAME_ATOM = 0.2
"""Distance within which they are one atom that a grid or a rough kernel has split."""

_LONGEST_MOVE = 0.5
_SPLIT = 0.45
# A shallower curve, as a share of D per squared width, is left to the search for peaks.
_TROUGH = 0.01


@record
class Motion:
    """The extra unknowns ``mass × displacement``, along the axes of each atom's curvature.

    In these the Hessian keeps the form ``Kᵀ diag K + diagonal``, with slopes as more columns.
    """

    operator: Operator
    """The columns of the direct points, the atoms and the slopes."""
    free: Operator
    """The columns of the atoms and the slopes."""
    curvature: Array
    atoms: Array
    axes: Array
    widths: Array
    allowed: Callable[[Array], Array]
    """Brings points within the bounds."""
    in_trough: Array
    """Whether D clearly curves upward at each atom; it does so most along the last axis."""

    @classmethod
    def of(
        cls,
        columns: Columns,
        lines: Lines,
        joined: Callable[[Lines | SlopedOperator], Operator],
        measure: Measure,
        widths: Array,
        bounds: Bounds,
        dual: Array,
    ) -> Motion:
        atoms = measure.atoms
        centres = atoms.reshape(len(atoms), -1)
        widths = widths.reshape(centres.shape)
        extended, local = expansion(columns, atoms, widths, bounds).with_slopes(lines, dual)
        slope, curvatures, axes = local.principal(centres, bounds)
        free = extended(widths[:, :, None] * axes)
        along = np.abs(np.vecdot(axes.mT, slope[:, None]))
        curvature = np.maximum(np.abs(curvatures), along / _LONGEST_MOVE) + 1e-12
        curvature = (curvature.T / measure.masses).ravel()
        trough = columns.kernel.smooth & (curvatures[:, -1] > _TROUGH * local.heights)
        allowed = partial(nearest_allowed, bounds=bounds, precision=local.precision)
        return cls(joined(free), free, curvature, atoms, axes, widths, allowed, trough)

    def pull(self, dual: Array) -> Array:
        """Return the slope of ``D = Kᵀ dual`` along each axis of each atom."""
        return self.free.rdot(dual)[len(self.atoms) :]

    def split(self, measure: Measure) -> Measure | None:
        """Halve any atoms that stand in a trough of D, where two would do better than one."""
        two = self.in_trough
        if not two.any():
            return None
        apart = (_SPLIT * self.widths * self.axes[:, :, -1]).reshape(self.atoms.shape)[two]
        atoms = [self.atoms[~two], self.atoms[two] - apart, self.atoms[two] + apart]
        masses = [measure.masses[~two], *[measure.masses[two] / 2] * 2]
        return Measure(measure.direct, self.allowed(np.concatenate(atoms)), np.concatenate(masses))

    def moved(self, momenta: Array, masses: Array) -> Array:
        """Return the atoms after a step that gives them these ``masses``."""
        along = np.clip(momenta.reshape(-1, len(masses)) / masses, -_LONGEST_MOVE, _LONGEST_MOVE)
        shift = self.widths * np.vecdot(self.axes, along.T[:, None])
        return self.allowed(self.atoms + shift.reshape(self.atoms.shape))


def pooled(measure: Measure, labels: Array) -> Measure:
    """Replace the atoms that share a label by one at their centre of mass."""
    leaders = measure.atoms[np.unique(labels, return_index=True)[1]]
    masses = np.bincount(labels, measure.masses)
    centres = leaders.copy()
    shares = measure.masses / masses[labels]
    np.add.at(centres, labels, ((measure.atoms - leaders[labels]).T * shares).T)
    return Measure(measure.direct, centres, masses)
