"""Starting points: from the cone program, from nothing, or from a nearby fit."""

import numpy as np
from scipy.spatial import KDTree

from upgradedmix.routes.base import SKETCH_SIZE, ImpossibleRows, Route
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import Direct, distinct, spaced
from upgradedmix.solver.cone import ConeSolution, solve_cone
from upgradedmix.solver.newton import ascend
from upgradedmix.solver.step import Iterate

# At the optimum each row has at least 1/N of the most density that any z could give it.
_STARVED = 0.05
_MANY_DIRECT = 5000
_EM_STEPS = 5


def cold_start(route: Route, grid_size: int) -> Iterate:
    """Give each sample its share of the mass, the indirect one on a coarse grid."""
    rows = spaced(len(route.rows), grid_size)
    atoms = distinct(route.homes(rows))
    share = route.rows.counts.sum() / route.total
    masses = np.full(len(atoms), share / max(len(atoms), 1))
    return covered(route, Measure(route.direct.counts / route.total, atoms, masses))


def sketch_start(
    route: Route, solver: str | None
) -> tuple[list[Route], Measure, ConeSolution | None]:
    """Return a sketch and the stages of the route, and the sketch's optimum.

    That is the cone program's, given a ``solver``.
    """
    try:
        sketch, stages = route.sketch(), route.stages()
        point = cold_start(sketch, SKETCH_SIZE)
    except ImpossibleRows:
        # On a grid, a thinned sample may lack the only direct value that can produce some row.
        return [route], cold_start(route, SKETCH_SIZE).measure, None
    cone = None if solver is None else solve_cone(point.program, point.weights, solver)
    if cone is None or cone.weights is None or not cone.weights.sum() > 0:
        return [sketch, *stages], ascend(sketch, point, 1e-4).measure, cone
    solved = point.program.measure(cone.weights / cone.weights.sum())
    direct = np.maximum(solved.direct, sketch.direct.counts / sketch.total)
    held = solved.masses > min(1e-4, 0.1 / sketch.total) + 1e-7
    return [sketch, *stages], Measure(direct, solved.atoms, solved.masses).keeping(held), cone


def placed(route: Route, measure: Measure) -> Measure:
    """Return the sketch's ``measure`` with about the right atoms, which can then be moved.

    Held still, atoms that do not belong fade in fewer and cheaper steps.
    """
    if (sown := route.sown(measure.direct)) is not None:
        return sown
    blanket = route.blanket()
    if blanket is None:
        if len(measure.masses) <= 3 or len(route.direct) > _MANY_DIRECT:
            return measure
        return ascend(route, covered(route, measure), 1e-4).measure
    point = covered(route, Measure(measure.direct, *blanket))
    program, weights = point.program, point.weights
    # EM steps put each weight on the right scale, which would take Newton's several.
    for _ in range(_EM_STEPS):
        weights = program.em_step(weights, route.total)
    point = ascend(route, Iterate(program, weights, program.operator.dot(weights)), 1e-3)
    return (
        route.gathered(point.program, point.weights) if len(point.program.free) else point.measure
    )


def carried(measure: Measure, old: Direct, new: Direct) -> Measure:
    """Move the direct weights to other points, keeping the weight per observation."""
    if old is new:
        return measure
    weights = np.array(new.counts)
    if new.points.ndim == 1 and len(old):
        weights *= np.interp(new.points, old.points, measure.direct / old.counts)
    elif len(old) and len(new):
        weights *= (measure.direct / old.counts)[KDTree(old.points).query(new.points)[1]]
    if len(old) and len(new):
        weights *= measure.direct.sum() / weights.sum()
    return Measure(weights, measure.atoms, measure.masses)


def covered(route: Route, measure: Measure) -> Iterate:
    """Add atoms, a few at a time, until no row has far too little density."""
    starved = np.arange(len(route.rows))
    while True:
        size = len(measure.masses)
        if len(measure.direct) + size:
            point = Iterate.at(route, measure)
            starved = np.flatnonzero(
                route.densities(point.program, point.weights) < _STARVED / route.total
            )
        homes = distinct(route.homes(starved))
        mass = max(np.abs(route.rows.counts[starved]).sum() / max(len(homes), 1), 1.0) / route.total
        measure = measure.adding(homes[spaced(len(homes), max(16, 3 * size))], mass)
        if len(measure.masses) == size:
            return point
