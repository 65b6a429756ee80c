"""Maximum likelihood over the distribution of z and the kernel together."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg, optimize
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimator import Deviance, Estimator, Restrictions
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Function, Functional, Linear
from upgradedmix.inference.posterior import mixture
from upgradedmix.inference.problem import Problem
from upgradedmix.routes.reduced import ReducedSample
from upgradedmix.routes.reduction import STEP, reduce_direct, reduce_rows, support_panels
from upgradedmix.routes.samples import Direct
from upgradedmix.validation.categories import JointTable, pair_table
from upgradedmix.validation.design import Design, as_columns
from upgradedmix.validation.noise import NoiseFamily

Solve = Callable[[Problem], MaximumLikelihood]

_MAX_STEPS = 100
# Trials of a kernel need less accuracy than the final fit, which is certified on all the data.
_STEP = 2 * STEP
# A kernel this much sharper than the one a rule was made for begins to see its nodes.
_SHARPER = 1.3
# With an atom on every x the likelihood has no bound as the scale falls, and each fit is slower.
_LEAST_SCALE = 0.2
_WALD_CELL = 20
"""Pairs in every cell from which Wald intervals can be trusted."""


class JointLikelihood(Estimator):
    """``likelihood`` is the fit at the best kernel; the covariance allows for choosing that."""

    name = "mle"

    def __init__(self, design: Design, likelihood: MaximumLikelihood, pairs_llf: float) -> None:
        self.design, self.likelihood, self.pairs_llf = design, likelihood, pairs_llf
        self.distribution = likelihood.distribution
        self.n_direct, self.n_indirect = design.n_direct, design.n_indirect

    @abstractmethod
    def table(self) -> dict[str, tuple[float, float]]:
        """Return the kernel's estimated arguments, with their standard errors."""

    def possible(self) -> Array:
        return self.likelihood.possible()

    def linearise(self, functional: Functional) -> Linear:
        return self.likelihood.linearise(functional)

    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        raise ValueError(
            "sample_size cannot foresee the uncertainty of the kernel under estimator='mle'. "
            "Use estimator='assisted', whose sizes allow for it."
        )

    def prefers_profile(self, linear: Linear) -> bool:
        return self.likelihood.prefers_profile(linear)

    def _quick_solve(self, problem: Problem) -> MaximumLikelihood:
        grid = self.likelihood.problem.grid if problem.kernel.z_labels is None else problem.grid
        return MaximumLikelihood.fitted(replace(problem, grid=grid), names=self.distribution.names)


class JointCategories(JointLikelihood):
    def __init__(self, design: Design, solve: Solve) -> None:
        self._table = JointTable(design)
        super().__init__(design, solve(design.problem(self._table.kernel)), self._table.loglike)

    def table(self) -> dict[str, tuple[float, float]]:
        return self._table.table()

    def covariance(self, influences: Sequence[Function]) -> Array:
        labels = self.design.kernel.z_labels.to_numpy()
        values = np.array([influence(labels) for influence in influences], dtype=float)
        return self._table.covariance(values[:, :, None] * np.ones(self._table.cells.shape))

    @cached_property
    def _over_cells(self) -> MaximumLikelihood:
        return MaximumLikelihood.fitted(self._table.problem())

    def prefers_profile(self, linear: Linear) -> bool:
        pairs = pair_table(self.design, self.design.paired_counts)
        return bool(pairs.min() < _WALD_CELL) or super().prefers_profile(linear)

    def profile(self, *, linear: bool) -> Deviance:
        """Profile the whole table, so that cells without a pair may take mass."""
        labels, width = self.design.kernel.z_labels.to_numpy(), self._table.cells.shape[1]

        def on_cells(restrictions: Restrictions, cells: Distribution) -> list[Function]:
            shares = np.bincount(cells.support // width, cells.weights, len(labels))
            margin = Distribution(
                labels[shares > 0], shares[shares > 0], None, self.distribution.names
            )
            return [lambda at, f=f: f(labels[at // width]) for f in restrictions(margin)]  # type: ignore[misc]

        deviance = self._over_cells.profile(linear=linear)
        return lambda restrictions, level: deviance(partial(on_cells, restrictions), level)

    def resampled(self, rng: np.random.Generator) -> "JointCategories":
        design = self.design.tallied().resampled(rng).compact()
        # A resample may lose every pair of a rare class; its other rows then say nothing.
        usable = replace(
            design,
            x_counts=design.x_counts * np.isin(design.x, design.paired_x),
            z_counts=design.z_counts * np.isin(design.z, design.paired_z),
        )
        return JointCategories(usable.compact(), self._quick_solve)


class JointNoise(JointLikelihood):
    """Profiles the distribution out, and differentiates its fit in the kernel numerically.

    The differences span one standard error. Free atoms move with the kernel, which
    the information in the weights alone would miss. ``first_solve`` makes the first trial.
    """

    def __init__(self, design: Design, solve: Solve, first_solve: Solve) -> None:
        self._family = family = NoiseFamily(design)
        start, kernel = family.estimate, family.kernel(family.estimate)
        self._steps = 1 / np.sqrt(family.information(start).diagonal())
        first = design.problem(kernel)
        # Every trial has the same support.
        low, high = (end + first.origin for end in first.bounds)
        self._whole = self._trial = replace(design.tallied(), support=(low, high))
        self._resolved: Array | float = 0.0
        self._few_z: ReducedSample | None = None
        self._latest = first_solve(self._problem(start))
        self._theta = self._maximise(start) if len(design.x) else start
        final = self._whole.problem(family.kernel(self._theta))
        super().__init__(design, solve(final), family.loglike(self._theta))

    def _resolve(self, theta: Array) -> None:
        """Make the trials' few rows stand for both samples under so sharp a kernel."""
        kernel = self._family.kernel(theta)
        span = np.ptp(kernel.row_position(self._whole.paired_x), axis=0)
        if not (len(self._whole.x) and np.any(span > _SHARPER * self._resolved)):
            return
        whole = self._whole.problem(kernel)
        rows = reduce_rows(whole.rows.tallied(), _STEP)
        x = kernel.place(rows.x + whole.origin)
        self._trial, self._resolved = replace(self._whole, x=x, x_counts=rows.counts), span
        z = Direct(whole.direct.points + whole.origin, whole.direct.counts)
        panels = support_panels(whole.kernel, z.points, _STEP)
        few = None if panels is None else ReducedSample(z, panels)
        # Nodes that round to one number would become one point of the trial.
        self._few_z = few if few is not None and np.all(np.diff(few.direct.points) > 0) else None
        if self._few_z is not None:
            z = self._few_z.direct
            self._trial = replace(self._trial, z=z.points, z_counts=z.counts)

    def _problem(self, theta: Array) -> Problem:
        self._resolve(theta)
        return self._trial.problem(self._family.kernel(theta))

    def _refitted(self, theta: Array) -> MaximumLikelihood:
        problem, latest = self._problem(theta), self._latest
        if latest.problem.grid is not None:
            problem = replace(
                problem, grid=latest.problem.grid + latest.problem.origin - problem.origin
            )
        same = np.array_equal(problem.origin, latest.problem.origin)
        return latest.refitted(problem) if same else MaximumLikelihood.fitted(problem)

    def _profile(self, theta: Array) -> tuple[MaximumLikelihood, Array]:
        """Return the fit under one kernel, and the slope of its log-likelihood in ``theta``."""
        fit = self._refitted(theta)
        atoms = reduce_direct(
            Direct(fit.points, fit.distribution.weights), _STEP, fit.problem.kernel
        )

        def loglike(at: Array) -> float:
            kernel, x, jacobian = self._family.kernel(at).standardised(
                self._trial.x, fit.problem.origin
            )
            logs = mixture(kernel, x, atoms.points, atoms.counts)[0]
            return float(self._trial.x_counts @ (logs + jacobian))

        # At its maximum the distribution can be held fixed while the kernel moves.
        slopes = [loglike(theta + h) - loglike(theta - h) for h in np.diag(1e-3 * self._steps)]
        return fit, np.array(slopes) / (2e-3 * self._steps)

    def _maximise(self, start: Array) -> Array:
        family, steps = self._family, self._steps
        level = _comparable(self._latest) + family.loglike(start)

        def loss(moves: Array) -> tuple[float, Array]:
            theta = start + steps * moves
            self._latest, slope = self._profile(theta)
            gain = _comparable(self._latest) + family.loglike(theta) - level
            return -gain, -(slope + family.score(theta)) * steps

        low, high = (family.bounds.T - start) / steps
        floor = (family.floor(start, _LEAST_SCALE) - start) / steps
        found = optimize.minimize(
            loss,
            np.zeros(len(start)),
            method="L-BFGS-B",
            jac=True,
            bounds=optimize.Bounds(np.maximum(low, floor), high),
            options={"ftol": 1e-5, "gtol": 1e-2, "maxiter": _MAX_STEPS, "maxls": 8},
        )
        if np.any(found.x <= floor):
            warnings.warn(
                f"The likelihood was still rising when the kernel's scale had shrunk to "
                f"{_LEAST_SCALE:.0%} of what the pairs give, so the search stopped there. There "
                "are too few pairs to hold it: use estimator='assisted'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        elif found.nit >= _MAX_STEPS:
            warnings.warn(
                f"The kernel's arguments were still moving after {_MAX_STEPS} steps. Its family "
                "probably does not suit the data: use estimator='assisted'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return start + steps * found.x

    @cached_property
    def _neighbours(self) -> list[tuple[MaximumLikelihood, MaximumLikelihood, float]]:
        """The fits either side of each argument, and the distance between."""
        shifts, limits = np.diag(self._steps), self._family.bounds.T
        lows, highs = (np.clip(self._theta + side * shifts, *limits) for side in (-1, 1))
        # All must stand on the same nodes.
        for theta in (*lows, *highs):
            self._resolve(theta)
        ends = zip(lows, highs, np.diagonal(highs - lows), strict=True)
        return [(self._refitted(low), self._refitted(high), span) for low, high, span in ends]

    def _slopes(self, functions: Sequence[Function]) -> Array:
        """Return how the fitted mean of each function changes with each argument."""

        def values(z: Array) -> Array:
            return np.array([function(z) for function in functions], float)

        neighbours, few = self._neighbours, self._few_z
        at_nodes = None if few is None else few.carrying(values)

        def means(fit: MaximumLikelihood) -> Array:
            if at_nodes is None:
                return values(fit.distribution.support) @ fit.distribution.weights
            measure = fit.solution.certificate.measure
            free = (
                values(fit.problem.decode(measure.atoms)) if len(measure.atoms) else at_nodes[:, :0]
            )
            return at_nodes @ measure.direct + free @ measure.masses

        return np.array([(means(high) - means(low)) / span for low, high, span in neighbours])

    @cached_property
    def _kernel_covariance(self) -> Array:
        """From the pairs, and from the agreement of the two samples in their first two moments.

        The profile's own curvature would count more, but with few pairs it is mostly roughness.
        """
        information = self._family.information(self._theta)
        if self.n_indirect:
            moments = _moments(self.distribution)
            alone = self.likelihood.direct_covariance(moments)
            # On two points the square is linear in z.
            alone += 1e-6 * np.eye(len(alone)) / self.n_direct
            gains, axes = linalg.eigh(alone - self.likelihood.covariance(moments), alone)
            # A small gain is poorly estimated, and raising it only lowers the information.
            gains = np.maximum(gains, self.n_indirect / (self.n_indirect + self.n_direct) / 2)
            slopes = self._slopes(moments) @ axes
            information = information + (slopes / gains) @ slopes.T
        # As in a regression, fitting the arguments makes the residuals too small.
        pairs = self.design.n_pairs
        return np.linalg.inv(information) * pairs / (pairs - len(information))

    def table(self) -> dict[str, tuple[float, float]]:
        return self._family.table(self._theta, self._kernel_covariance)

    def covariance(self, influences: Sequence[Function]) -> Array:
        if not self.n_indirect:
            return self.likelihood.covariance(influences)
        slopes = self._slopes(influences)
        return self.likelihood.covariance(influences) + slopes.T @ self._kernel_covariance @ slopes

    def profile(self, *, linear: bool) -> Deviance:
        return partial(self._deviance, self.likelihood.profile(linear=linear))

    def _deviance(
        self, unshrunk: Deviance, restrictions: Restrictions, level: float | None
    ) -> float:
        """Return the deviance at this kernel, shrunk as much as the kernel adds variance."""
        restriction, *others = restrictions(self.distribution)
        if others:
            raise ValueError(
                "With an estimated kernel lr_test takes one constraint. Use wald_test for several."
            )
        mean = self.distribution.weights @ restriction(self.distribution.support)
        centred = [lambda z: restriction(z) - mean]
        known, total = (each.covariance(centred).item() for each in (self.likelihood, self))
        share = known / total if 1e-9 * total < known < total else 1.0
        return share * unshrunk(restrictions, level and level / share)

    def resampled(self, rng: np.random.Generator) -> "JointNoise":
        return JointNoise(
            self.design.resampled(rng).compact(), self._quick_solve, self._quick_solve
        )


def _comparable(fit: MaximumLikelihood) -> float:
    """Return the log-likelihood, less a constant that depends on how z was gathered onto nodes."""
    counts = fit.problem.direct.counts
    return fit.llf - float(counts @ np.log(counts))


def _moments(fit: Distribution) -> list[Function]:
    """Return each standardised coordinate of z, and each product of two, less its mean."""
    support = as_columns(fit.support)
    centre = fit.weights @ support
    spread = np.sqrt(fit.weights @ np.square(support - centre)) + np.finfo(float).tiny

    def product(axes: tuple[int, ...], z: Array, mean: float = 0.0) -> Array:
        return np.prod(((as_columns(z) - centre) / spread)[:, axes], axis=1) - mean

    return [
        partial(product, axes, mean=float(fit.weights @ product(axes, fit.support)))
        for degree in (1, 2)
        for axes in combinations_with_replacement(range(len(centre)), degree)
    ]
