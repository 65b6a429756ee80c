"""Fits under trial kernels: the search for the best one, and how the fit moves around it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from upgradedmix._typing import Array
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Function
from upgradedmix.inference.posterior import mixture
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.settings import Settings
from upgradedmix.routes.reduced import ReducedSample
from upgradedmix.routes.reduction import STEP, reduce_direct, reduce_rows, support_panels
from upgradedmix.routes.samples import Direct
from upgradedmix.validation.design import Design
from upgradedmix.validation.noise import NoiseFamily

_MAX_STEPS = 100
# Trials of a kernel need less accuracy than the final fit, which is certified on all the data.
_STEP = 2 * STEP
# A kernel this much sharper than the one a rule was made for begins to see its nodes.
_SHARPER = 1.3
# With an atom on every x the likelihood has no bound as the scale falls, and each fit is slower.
_LEAST_SCALE = 0.2
# A line search can try a scale that overflows.
_WILD = 20.0
# With fewer the likelihood may have several maxima, and either search alone may miss the best.
_FEW_PAIRS = 50


class KernelTrials:
    """Profiles the distribution out, and differentiates its fit in the kernel numerically.

    The differences span one standard error. Free atoms move with the kernel, which
    the information in the weights alone would miss.
    """

    def __init__(self, design: Design, family: NoiseFamily, settings: Settings) -> None:
        self._family, start = family, family.estimate
        self._information = family.information(start)
        self._steps = 1 / np.sqrt(self._information.diagonal())
        self._floor = family.floor(start, _LEAST_SCALE)
        first = design.problem(family.kernel(start))
        self._allowed = [end + first.origin for end in first.allowed]
        best, steps = self._search(design, first, settings)
        # The reports may show a heavy tail that the pairs did not, and so need a default support.
        if np.array_equal(first.bounds, first.allowed):
            last = design.problem(family.kernel(best))
            if not np.array_equal(last.bounds, last.allowed):
                best, steps = self._search(design, last, settings)
        self._warn(best, steps)
        self.best = best
        """The member of the family with the greatest likelihood."""

    def _search(self, design: Design, model: Problem, settings: Settings) -> tuple[Array, int]:
        """Return the best kernel on the support of ``model``, and the number of steps to it."""
        low, high = (end + model.origin for end in settings.gridded(model).bounds)
        self._whole = self._trial = replace(design.tallied(), support=(low, high))
        self._resolved: Array | float = 0.0
        self._few_z: ReducedSample | None = None
        start = self._family.estimate
        self._latest = replace(settings, solver=None).solve(self._problem(start))
        return self._maximise(start) if len(design.x) else (start, 0)

    def _on_support(self, design: Design, theta: Array) -> Problem:
        # A default support that came and went with the kernel would make the likelihood jump.
        problem = design.problem(self._family.kernel(theta))
        return replace(problem, bounds=problem.allowed)

    def final(self) -> Problem:
        """Return the problem of all the rows, under the best kernel."""
        problem = self._on_support(self._whole, self.best)
        low, high = (end - problem.origin for end in self._allowed)
        return replace(problem, allowed=(low, high))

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
        return self._on_support(self._trial, theta)

    def _refitted(self, theta: Array) -> MaximumLikelihood:
        problem, latest = self._problem(theta), self._latest
        if latest.problem.grid is not None:
            problem = replace(
                problem, grid=latest.problem.grid + latest.problem.origin - problem.origin
            )
        same = np.array_equal(problem.origin, latest.problem.origin)
        return latest.refitted(problem) if same else MaximumLikelihood.fitted(problem)

    def _slope(self, fit: MaximumLikelihood, theta: Array) -> Array:
        """Return the slope in ``theta`` of the log-likelihood, whose maximum there is ``fit``."""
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
        return np.array(slopes) / (2e-3 * self._steps)

    def _height(self, fit: MaximumLikelihood, theta: Array) -> float:
        return _comparable(fit) + self._family.loglike(theta)

    def _climb(self, start: Array, low: Array, whitened: bool) -> tuple[Array, int]:
        """Return a local maximum above the limits ``low``, and the number of steps to it."""
        family, high, first = self._family, self._family.bounds[:, 1], self._latest
        level = self._height(first, start)
        options = {"ftol": 1e-5, "maxiter": _MAX_STEPS}
        limits, bounded = [low, high] - start, np.isfinite(low)
        how: dict[str, Any]
        axes: Array
        if whitened:
            # Along these axes the pairs' information is 1, so the first step is nearly Newton's.
            axes = np.linalg.inv(np.linalg.cholesky(self._information)).T
            within = optimize.LinearConstraint(axes[bounded], *limits[:, bounded])
            how = {"method": "SLSQP", "constraints": within}
        else:
            axes = np.diag(self._steps)
            how = {"method": "L-BFGS-B", "bounds": optimize.Bounds(*limits / self._steps)}
            options |= {"gtol": 1e-2, "maxls": 8}

        def loss(moves: Array) -> tuple[float, Array]:
            theta = np.clip(start + np.clip(axes @ moves, -_WILD, _WILD), low, high)
            fit = self._latest = self._refitted(theta) if moves.any() else first
            slope = self._slope(fit, theta) + family.score(theta)
            return level - self._height(fit, theta), -slope @ axes

        found = optimize.minimize(loss, np.zeros(len(start)), jac=True, options=options, **how)
        return np.clip(start + axes @ found.x, low, high), found.nit

    def _maximise(self, start: Array) -> tuple[Array, int]:
        low, ends = np.maximum(self._family.bounds[:, 0], self._floor), []
        if self._whole.n_pairs < _FEW_PAIRS:
            ends.append(self._climb(start, low, whitened=False))
            self._latest = self._refitted(start)
        last = self._climb(start, low, whitened=True)
        if not ends:
            return last
        return max(*ends, last, key=lambda end: self._height(self._refitted(end[0]), end[0]))

    def _warn(self, best: Array, steps: int) -> None:
        if np.any(best <= self._floor + 1e-2):
            warnings.warn(
                f"The likelihood was still rising when the kernel's scale had shrunk to "
                f"{_LEAST_SCALE:.0%} of what the pairs give, so the search stopped there. There "
                "are too few pairs to hold it, or x is heaped: use estimator='assisted'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        elif steps >= _MAX_STEPS:
            warnings.warn(
                f"The kernel's arguments were still moving after {_MAX_STEPS} steps. Its family "
                "probably does not suit the data: use estimator='assisted'.",
                ConvergenceWarning,
                stacklevel=2,
            )

    @cached_property
    def _neighbours(self) -> list[tuple[MaximumLikelihood, MaximumLikelihood, float]]:
        """The fits either side of each argument, and the distance between."""
        shifts, limits = np.diag(self._steps), self._family.bounds.T
        lows, highs = (np.clip(self.best + side * shifts, *limits) for side in (-1, 1))
        # All must stand on the same nodes.
        for theta in (*lows, *highs):
            self._resolve(theta)
        ends = zip(lows, highs, np.diagonal(highs - lows), strict=True)
        return [(self._refitted(low), self._refitted(high), span) for low, high, span in ends]

    def slopes(self, functions: Sequence[Function]) -> Array:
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


def _comparable(fit: MaximumLikelihood) -> float:
    """Return the log-likelihood, less a constant that depends on how z was gathered onto nodes."""
    counts = fit.problem.direct.counts
    return fit.llf - float(counts @ np.log(counts))
