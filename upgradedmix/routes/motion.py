"""Lets free atoms move, by giving the Newton system the slopes of their columns."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.base import Operator
from upgradedmix.operators.sloped import SlopedOperator
from upgradedmix.operators.stacked import Lines
from upgradedmix.routes.columns import Columns
from upgradedmix.routes.derivatives import expansion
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
    bounds: Bounds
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
        return cls(joined(free), free, curvature, atoms, axes, widths, bounds, trough)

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
        return Measure(
            measure.direct, np.clip(np.concatenate(atoms), *self.bounds), np.concatenate(masses)
        )

    def moved(self, momenta: Array, masses: Array) -> Array:
        """Return the atoms after a step that gives them these ``masses``."""
        along = np.clip(momenta.reshape(-1, len(masses)) / masses, -_LONGEST_MOVE, _LONGEST_MOVE)
        shift = self.widths * np.vecdot(self.axes, along.T[:, None])
        return np.clip(self.atoms + shift.reshape(self.atoms.shape), *self.bounds)


def groups_within(points: Array, widths: Array, distance: float) -> Array:
    """Label the points so that those within ``distance`` widths of each other share a label."""
    if len(points) < 2:
        return np.zeros(len(points), dtype=int)
    if points.ndim == 1:
        order = np.argsort(points)
        labels = np.zeros(len(points), dtype=int)
        labels[order[1:]] = np.cumsum(np.diff(points[order]) > distance * widths[order[1:]])
        return labels
    pairs = KDTree(points / widths.max(axis=0)).query_pairs(distance, output_type="ndarray")
    first, second = pairs.T
    close = np.linalg.norm((points[first] - points[second]) / widths[first], axis=1) <= distance
    if not close.any():
        return np.arange(len(points))
    links = coo_array(
        (np.ones(close.sum()), (first[close], second[close])), shape=(len(points),) * 2
    )
    return connected_components(links, directed=False)[1]


def pooled(measure: Measure, labels: Array) -> Measure:
    """Replace the atoms that share a label by one at their centre of mass."""
    leaders = measure.atoms[np.unique(labels, return_index=True)[1]]
    masses = np.bincount(labels, measure.masses)
    centres = leaders.copy()
    shares = measure.masses / masses[labels]
    np.add.at(centres, labels, ((measure.atoms - leaders[labels]).T * shares).T)
    return Measure(measure.direct, centres, masses)
