"""The interface between a kernel's structure and the solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array, Bounds
from upgradedmix.operators.threads import threads_for
from upgradedmix.routes.program import Measure, Program
from upgradedmix.routes.samples import Direct, Rows

if TYPE_CHECKING:
    from upgradedmix.routes.motion import Motion

type Functions = Callable[[Array], Array]
"""Maps k points to the (p, k) values of p functions."""

SKETCH_SIZE = 48
"""Most rows, and most direct points, that the cone program is given."""


class ImpossibleRows(ValueError):
    """No allowed z can produce the values ``x``."""

    def __init__(self, x: Array) -> None:
        super().__init__(f"No allowed z can produce x = {x[:5].tolist()}.")
        self.x = x


def within(points: Array, bounds: Bounds) -> Array:
    inside = points == np.clip(points, *bounds)
    return inside if points.ndim == 1 else inside.all(axis=1)


@record
class Tilt:
    """A ``cost`` of mass at each z, which may jump at the points ``edges``."""

    cost: Callable[[Array], Array]
    edges: Array
    bounds: Bounds
    """Where mass may go."""

    def net(self, points: Array, heights: Array) -> Array:
        """Return ``heights`` less the cost, and -inf at the points that are out of bounds."""
        inside, net = within(points, self.bounds), np.full(len(points), -np.inf)
        net[inside] = heights[inside] - self.cost(points[inside])
        return net


@record
class Peaks:
    """Local maxima of D, less any tilt."""

    points: Array
    heights: Array
    complete: bool = True
    """False if the search stopped at the first clear ones, and so cannot certify."""

    def __add__(self, other: Peaks) -> Peaks:
        points = np.concatenate([self.points, other.points])
        return Peaks(points, np.append(self.heights, other.heights))


@record
class Certificate:
    """A fit to the samples as given, and how far it is from the optimum."""

    measure: Measure
    """Sums to 1, with a weight for each point of the unreduced direct sample."""
    llf: float
    gap: float
    peaks: Peaks


@record
class Focus:
    """A route on the direct points ``chosen``, and on one more that stands for all the others."""

    route: Route
    start: Measure
    chosen: Array
    shares: Array
    """How the others divide that point's weight."""

    def widened(self, measure: Measure) -> Measure:
        direct = self.shares * measure.direct[-1]
        direct[self.chosen] = measure.direct[:-1]
        return Measure(direct, measure.atoms, measure.masses)


class Route(ABC):
    """One likelihood, held in the form in which it is cheapest to solve.

    ``sample`` is the direct sample as given. ``direct`` and ``rows`` may be reduced.
    """

    rows: Rows
    sample: Direct
    direct: Direct
    bounds: Bounds
    grid: Array | None
    offset: float = 0.0
    """A constant of the log-likelihood that the route's rows leave out."""

    @cached_property
    def total(self) -> float:
        """N, the number of observations."""
        return float(self.rows.counts.sum() + self.direct.counts.sum())

    @property
    def is_reduced(self) -> bool:
        return len(self.direct) < len(self.sample)

    def threads(self) -> AbstractContextManager[object]:
        """Return a context with as many BLAS threads as this route's matrices can use."""
        return threads_for(0)

    @abstractmethod
    def program(self, atoms: Array) -> Program:
        """Return the program on the direct points and ``atoms``."""

    @abstractmethod
    def densities(self, program: Program, weights: Array) -> Array:
        """Return the density of each of ``rows``, relative to the most that any z gives it."""

    @abstractmethod
    def homes(self, rows: Array) -> Array:
        """Return, for the ``rows`` with these indices, allowed points that explain them well."""

    @abstractmethod
    def peaks(self, program: Program, weights: Array, tilt: Tilt | None = None) -> Peaks:
        """Search the whole allowed support for the places where mass would help most."""

    @abstractmethod
    def restated(self, rows: Rows, sample: Direct) -> Route:
        """Return the same kind of route for other data."""

    def with_sample(self, sample: Direct) -> Route:
        """Return the route of these rows for a ``sample`` with other counts at the same points."""
        return self.restated(self.rows, sample)

    def keeping(self, program: Program, atoms: Array) -> Program:
        """Return ``program`` with only the marked ones of its free ``atoms``."""
        return self.program(program.points[program.free[atoms]])

    def focus(self, program: Program, weights: Array) -> Focus | None:
        """Return a far cheaper problem in which to settle the free atoms, if there is one."""
        return None

    def stages(self) -> list[Route]:
        """Return cheaper routes whose optimum is a much better start than the sketch's."""
        return []

    def blanket(self) -> tuple[Array, Array] | None:
        """Return atoms and masses to start from, where those of the sketch would be too few."""
        return None

    def sown(self, weights: Array) -> Measure | None:
        """Return a start with about the right atoms, found from these direct ``weights``."""
        return None

    def gathered(self, program: Program, weights: Array) -> Measure:
        """Return the measure with one atom for all those of a blanket under a peak of D."""
        raise NotImplementedError

    def admitted(self, measure: Measure) -> Measure:
        """Return a start from another route with its atoms where this route would put them."""
        return measure

    def sketch(self) -> Route:
        """Return a route small enough for the cone program, with nearly the same optimum."""
        return self.restated(self.rows.thinned(SKETCH_SIZE), self.direct.thinned(SKETCH_SIZE))

    @property
    def movable(self) -> bool:
        """Whether free atoms can follow the slope of D."""
        return False

    def motion(self, program: Program, weights: Array, dual: Array) -> Motion:
        """Return the unknowns that move the free atoms of a movable route."""
        raise NotImplementedError

    def merged(self, measure: Measure) -> Measure:
        """Return ``measure`` with atoms that have run together made one."""
        return measure

    def certify(self, program: Program, weights: Array, peaks: Peaks) -> Certificate:
        """Judge ``weights``, whose ``peaks`` are known, against the samples as given."""
        mass = weights.sum()
        heights = np.concatenate(
            [program.gradient(weights) + program.counts / weights, peaks.heights]
        )
        gap = heights.max() * mass / self.total - 1
        weights = weights / mass
        return Certificate(program.measure(weights), program.loglike(weights), gap, peaks)

    def refined(self, measure: Measure, certificate: Certificate, tol: float) -> Route:
        """Return a route with less of the reduction error that ``certificate`` found."""
        return self

    def resolving(self, functions: Functions) -> Route:
        """Return a route whose direct points also carry the integrals of ``functions``."""
        return self

    def inverse_information(
        self, solved: Measure, weights: Array, functions: Functions, cuts: Array | None
    ) -> Array:
        """Return ``G I⁻¹ Gᵀ``: the covariance of the integrals of the centred ``functions`` G.

        I is the observed information at ``solved``, which has ``weights`` on the unreduced sample.
        The functions are smooth but at the sorted ``cuts``; with None, perhaps nowhere.
        """
        program = self.program(solved.atoms)
        return program.information(program.weights(solved)).inverse_form(functions(program.points))
