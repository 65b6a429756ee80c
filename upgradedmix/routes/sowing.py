"""A start for a vector z, which has far more free atoms than a sketch can find."""

import numpy as np
from scipy.spatial import KDTree

from upgradedmix._typing import Array
from upgradedmix.operators.boxes import box_labels
from upgradedmix.routes.motion import pooled
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import Direct
from upgradedmix.routes.search import Search

# In widths: the spacing of the atoms sown, and how far apart those are that become one.
_SPACING, _CLUMP = 1.0, 1.2
# In observations: the least mass of an atom during the steps, and of one that is kept.
_FAINTEST, _FADED = 1e-6, 0.02
_FEWEST_STEPS, _MOST_STEPS = 30, 100


def sown(search: Search, direct: Direct, weights: Array, total: float) -> Measure:
    """Put atoms under all the rows, thin them by EM steps, and join those that are left in clumps.

    A rough matrix will do for these steps, which cost a small share of Newton's.
    """
    rows = search.rows
    places, sizes = _in_widths(search, search.homes)
    boxes = box_labels([np.log2(sizes).round(), *np.floor(places.T / (_SPACING * sizes))])
    masses = np.abs(rows.counts) / total + _FAINTEST / total
    seeds = pooled(Measure(weights, search.homes, masses), np.unique(boxes, return_inverse=True)[1])
    # The fewer the direct values, the less each step gains.
    steps = np.clip(15 * np.sqrt(total / max(direct.counts.sum(), 1)), _FEWEST_STEPS, _MOST_STEPS)
    points = np.concatenate([direct.points, seeds.atoms])
    counts = np.append(direct.counts, np.zeros(len(seeds.masses)))
    operator = search.columns.operator(points, rough=True)
    program = Program(operator, rows.counts, points, counts, np.flatnonzero(counts == 0))
    weights = _after_em(program, np.append(weights, seeds.masses), total, int(steps))
    weights, masses = np.split(weights, [len(direct)])
    left = Measure(weights, np.clip(seeds.atoms, *search.bounds), masses)
    left = left.keeping(masses > _FADED / total)
    return pooled(left, _clumps(search, left)) if len(left.masses) else left


def _in_widths(search: Search, points: Array) -> tuple[Array, Array]:
    """Return ``points`` in the least widths, and how many of those the width is at each."""
    if search.rows.kernel.normal_precision is not None:
        return search.rows.kernel.stabilise(points), np.ones(len(points))
    widths = search.lattice.width_at(points)
    return points / widths.min(axis=0), (widths / widths.min(axis=0)).min(axis=1)


def _after_em(program: Program, weights: Array, total: float, steps: int) -> Array:
    """Take EM steps, with Nesterov's momentum in the logarithms of the weights."""
    # A rule's negative counts can make D negative.
    before, least = weights, (program.counts + _FAINTEST) / total
    for step in range(steps):
        ahead = weights * np.clip(weights / before, 0.1, 10) ** (step / (step + 3))
        before, weights = weights, np.maximum(program.em_step(ahead, total), least)
    return weights


def _clumps(search: Search, measure: Measure) -> Array:
    """Label each atom by the heaviest one near it that is not itself near a heavier."""
    places, sizes = _in_widths(search, measure.atoms)
    near = KDTree(places).query_ball_point(places, _CLUMP * sizes)
    leaders = np.full(len(places), -1)
    for atom in np.argsort(-measure.masses):
        if leaders[atom] < 0:
            leaders[near[atom]] = np.where(leaders[near[atom]] < 0, atom, leaders[near[atom]])
    return np.unique(leaders, return_inverse=True)[1]
