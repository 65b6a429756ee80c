"""Starting points: from the cone program, from nothing, or from a nearby fit."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.routes.base import SKETCH_SIZE, Measure, Route
from upgradedmix.routes.samples import Direct, distinct, spaced
from upgradedmix.solver.cone import ConeSolution, solve_cone

# At the optimum each row has at least 1/N of the most density that any z could give it.
_STARVED = 0.05


def cold_start(route: Route, grid_size: int) -> Measure:
    """Give each sample its share of the mass, the indirect one on a coarse grid."""
    rows = spaced(len(route.rows), grid_size)
    atoms = distinct(route.homes(rows))
    share = route.rows.counts.sum() / route.total
    masses = np.full(len(atoms), share / max(len(atoms), 1))
    return covered(route, Measure(route.direct.counts / route.total, atoms, masses))


def sketch_start(route: Route, solver: str | None) -> tuple[Route, Measure, ConeSolution | None]:
    """Return a sketch of the route and a start on it: the cone program's, given a ``solver``."""
    sketch = route.sketch()
    measure = cold_start(sketch, SKETCH_SIZE)
    if solver is None:
        return sketch, measure, None
    program = sketch.program(measure.atoms)
    cone = solve_cone(program, program.weights(measure), solver)
    if cone.weights is not None and cone.weights.sum() > 0:
        solved = program.measure(cone.weights / cone.weights.sum())
        direct = np.maximum(solved.direct, sketch.direct.counts / sketch.total)
        measure = Measure(direct, solved.atoms, solved.masses)
        measure = measure.keeping(measure.masses > min(1e-4, 0.1 / sketch.total) + 1e-7)
    return sketch, measure, cone


def carried(measure: Measure, old: Direct, new: Direct) -> Measure:
    """Move the direct weights to other points, keeping the weight per observation."""
    if old is new:
        return measure
    weights = np.array(new.counts)
    if new.points.ndim == 1 and len(old):
        weights *= np.interp(new.points, old.points, measure.direct / old.counts)
    elif np.array_equal(old.points, new.points):
        weights *= measure.direct / old.counts
    if len(old) and len(new):
        weights *= measure.direct.sum() / weights.sum()
    return Measure(weights, measure.atoms, measure.masses)


def covered(route: Route, measure: Measure) -> Measure:
    """Add atoms, a few at a time, until no row has far too little density."""
    while True:
        starved: Array = np.arange(len(route.rows))
        if len(measure.direct) + len(measure.masses):
            program = route.program(measure.atoms)
            densities = route.densities(program, program.weights(measure))
            starved = np.flatnonzero(densities * route.total < _STARVED)
        homes = distinct(route.homes(starved))
        chosen = homes[spaced(len(homes), max(16, 3 * len(measure.masses)))]
        if not len(chosen):
            return measure
        mass = max(np.abs(route.rows.counts[starved]).sum() / len(homes), 1.0) / route.total
        size, measure = len(measure.masses), measure.adding(chosen, mass)
        if len(chosen) == len(homes) or len(measure.masses) == size:
            return measure
