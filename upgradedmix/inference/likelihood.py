"""The nonparametric maximum-likelihood estimator."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimator import WALD_SAMPLE, Deviance, Estimator
from upgradedmix.inference.expected import ExpectedInformation, pooled_tails, require_random_sample
from upgradedmix.inference.linear import Function, Functional, Linear, cuts_of, integrals
from upgradedmix.inference.placement import Placement
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.profile import Profile
from upgradedmix.inference.shapes import shape_of_heaviest
from upgradedmix.routes.base import ImpossibleRows
from upgradedmix.routes.program import Measure
from upgradedmix.routes.samples import Direct, Rows, resample, tally
from upgradedmix.solver.fit import Fit, finish, fit
from upgradedmix.solver.start import carried

# NumPy's limit for drawing without replacement.
_MOST_HALVED = 1e9


class MaximumLikelihood(Estimator):
    """A solved `Problem`. ``names`` are those of z's coordinates."""

    name = "mle"

    def __init__(
        self,
        problem: Problem,
        solution: Fit,
        cov_type: str,
        tol: float,
        names: Sequence[str] | None,
    ) -> None:
        self.problem, self.solution, self.cov_type, self.tol = problem, solution, cov_type, tol
        self.n_direct, self.n_indirect = problem.n_direct, problem.n_indirect
        self.points, weights, counts = _merged(problem, solution.certificate.measure)
        """The coded support."""
        self.distribution = Distribution(problem.decode(self.points), weights, counts, names)
        self.placement = Placement(problem, self.points, self.distribution)

    @classmethod
    def fitted(
        cls,
        problem: Problem,
        *,
        solver: str | None = None,
        cov_type: str = "observed",
        tol: float = 1e-8,
        names: Sequence[str] | None = None,
    ) -> MaximumLikelihood:
        """Solve ``problem``, starting from the cone program unless ``solver`` is None."""
        if cov_type == "expected":
            require_random_sample(problem.kernel, "cov_type='expected'")
        route = problem.route()
        with route.threads():
            return cls(problem, fit(route, tol, solver), cov_type, tol, names)

    @property
    def llf(self) -> float:
        return self.solution.llf + self.problem.log_jacobian

    @property
    def no_standard_errors(self) -> str | None:
        kernel = self.problem.kernel
        if self.n_direct + self.n_indirect == 1:
            return "there is only one observation"
        if self.n_direct or (kernel.z_labels is not None and kernel.unidentified is None):
            return None
        reason = "without direct observations the estimates converge more slowly than root-n"
        return reason if kernel.unidentified is None else f"{reason}; also, {kernel.unidentified}"

    @property
    def placed(self) -> Distribution:
        return self.placement.near

    @cached_property
    def breaks(self) -> Array:
        if self.placement.stretches is None:
            return np.empty(0)
        kernel: Any = self.problem.kernel
        ends = np.concatenate(kernel.ends(self.problem.rows.x)).clip(*self.problem.bounds)
        return self.problem.decode(ends[np.isfinite(ends)])

    @cached_property
    def unbounded(self) -> MaximumLikelihood:
        problem = self.problem
        is_soft = problem.kernel.has_soft_support and problem.grid is None
        if not is_soft or np.array_equal(problem.bounds, problem.allowed):
            return self
        return self.refitted(replace(problem, bounds=problem.allowed))

    def possible(self) -> Array:
        return self.placement.decode(self.placement.far_probes)

    def cdf_range(self) -> tuple[Array, Array]:
        hidden = self.placement.stretches
        return super().cdf_range() if hidden is None else hidden.cdf_range()

    def linearise(self, functional: Functional) -> Linear:
        return self.placement.linearise(functional)

    def _cuts(self, functions: Sequence[Function]) -> Array | None:
        cuts = cuts_of(functions)
        return None if cuts is None else cuts - self.problem.origin

    def covariance(self, influences: Sequence[Function]) -> Array:
        if self.cov_type == "expected" and self.n_indirect:
            return self._expected(influences, self.n_indirect, self.n_direct)
        route, weights = self.solution.route, self.solution.certificate.measure.direct
        functions, cuts = self.placement.on_points(influences), self._cuts(influences)
        with route.threads():
            return route.inverse_information(self.solution.solved, weights, functions, cuts)

    def _information_at(self, points: Array, weights: Array) -> ExpectedInformation:
        problem = self.problem
        return ExpectedInformation(
            problem.kernel, problem.rows.counts, points, weights, problem.bounds
        )

    @cached_property
    def _information(self) -> ExpectedInformation:
        return self._information_at(self.points, self.distribution.weights)

    def _expected(
        self, influences: Sequence[Function], m: float, n: float, ends: Array | None = None
    ) -> Array:
        """Return the expected covariance, of influences that are constant beyond any ``ends``."""
        atoms = Direct(self.points, self.distribution.weights)
        if ends is not None:
            atoms = pooled_tails(self.problem.kernel, self.problem.rows.counts, atoms, ends)
        is_whole = len(atoms) == len(self.points)
        expected = (
            self._information if is_whole else self._information_at(atoms.points, atoms.counts)
        )
        functions, cuts = self.placement.on_points(influences), self._cuts(influences)
        return expected.covariance(m, max(n, 1e-9), functions, cuts)

    def band_covariance(self, influences: Sequence[Function]) -> Array:
        cuts = self._cuts(influences)
        if cuts is not None and self.n_indirect and self.problem.kernel.random_sample:
            with suppress(ValueError):
                return self._expected(influences, self.n_indirect, self.n_direct, cuts[[0, -1]])
        return super().band_covariance(influences)

    def direct_covariance(self, influences: Sequence[Function]) -> Array:
        require_random_sample(self.problem.kernel, "relative_efficiency")
        return super().direct_covariance(influences)

    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        require_random_sample(self.problem.kernel, "sample_size")
        return self._expected(influences, m, n) if m else self.unit_covariance(influences) / n

    def prefers_profile(self, linear: Linear) -> bool:
        n = self.n_direct
        if linear.probability is not None:
            return self._is_rare(linear.probability)
        return bool(self.n_indirect and 0 < n < WALD_SAMPLE and self.problem.kernel.unidentified)

    def shape(self, linear: Linear, error: float) -> Array:
        shapes = [super().shape(linear, error)]
        if self.placement.stretches is not None:
            shapes.append(shape_of_heaviest(self.placed, linear.influence, error, self.covariance))
        return max(shapes, key=lambda shape: shape[1])

    def profile(self, *, linear: bool) -> Deviance:
        return Profile(self.solution, self.placement, linear)

    @cached_property
    def _tallied_rows(self) -> Rows:
        return self.problem.rows.tallied()

    def resampled(self, rng: np.random.Generator) -> MaximumLikelihood:
        rows, direct = self._tallied_rows, self.problem.direct
        if self.problem.kernel.random_sample:
            row_counts, direct_counts = resample(rows.counts, rng), resample(direct.counts, rng)
        else:
            pooled = resample(np.concatenate([rows.counts, direct.counts]), rng)
            row_counts, direct_counts = np.split(pooled, [len(rows)])
        return self._recounted(row_counts, direct_counts)

    @cached_property
    def _halves(self) -> list[Distribution]:
        """The fits to two random halves of each sample, where there can be such."""
        if not (self.n_indirect > 1 and self.n_direct + self.n_indirect < _MOST_HALVED):
            return []
        rng, whole = np.random.default_rng(0), (self._tallied_rows, self.problem.direct)
        counts = [each.counts.round().astype(int) for each in whole]
        first = [rng.multivariate_hypergeometric(each, each.sum() // 2) for each in counts]
        halves = first, map(np.subtract, counts, first, strict=True)
        with suppress(ImpossibleRows):
            return [self._recounted(1.0 * x, 1.0 * z).distribution for x, z in halves]
        return []

    def bias(self, functions: Sequence[Function]) -> Array:
        """Halves keep the first-order error, and in simulations have about 1.5 times the bias."""
        if not self._halves:
            return super().bias(functions)
        with np.errstate(all="ignore"):
            *halves, whole = (integrals(functions, f) for f in (*self._halves, self.distribution))
            return np.nan_to_num(sum(halves) - 2 * whole, posinf=0, neginf=0)

    def _recounted(self, row_counts: Array, direct_counts: Array) -> MaximumLikelihood:
        direct = self.problem.direct
        rows = replace(self._tallied_rows, counts=row_counts).take(row_counts > 0)
        direct = Direct(direct.points[direct_counts > 0], direct_counts[direct_counts > 0])
        return self.refitted(replace(self.problem, kernel=rows.kernel, rows=rows, direct=direct))

    def refitted(self, problem: Problem) -> MaximumLikelihood:
        """Solve a nearby ``problem``, coded as this one is, starting from this fit."""
        route, start = problem.route(), self.solution.solved
        if not len(route.rows):
            start = start.keeping(np.zeros(len(start.masses), dtype=bool))
        with route.threads():
            solution = finish(
                route, carried(start, self.solution.route.direct, route.direct), self.tol
            )
        return MaximumLikelihood(
            problem, solution, self.cov_type, self.tol, self.distribution.names
        )


def _merged(problem: Problem, measure: Measure) -> tuple[Array, Array, Array]:
    """Return the whole support in order, with its weights and direct counts."""
    direct = problem.direct
    if not len(measure.atoms):
        return direct.points, measure.direct, direct.counts
    # Far from 0, points that differ when coded can be one number to the user.
    atoms, masses = tally(measure.atoms + problem.origin - problem.origin, measure.masses)
    parts = (direct.points, atoms), (measure.direct, masses), (direct.counts, np.zeros(len(atoms)))
    if atoms.ndim == 1:
        places = np.searchsorted(direct.points, atoms)
        points, weights, counts = (np.insert(fixed, places, free) for fixed, free in parts)
    else:
        points, weights, counts = (np.concatenate(part) for part in parts)
    return *tally(points, weights), tally(points, counts)[1]
