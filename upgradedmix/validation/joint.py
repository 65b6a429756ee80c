"""Maximum likelihood over the distribution of z and the kernel together."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimator import Deviance, Estimator, Restrictions, shrunk
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Function, Functional, Linear, integrals, less
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.settings import Settings
from upgradedmix.validation.categories import JointTable, pair_table
from upgradedmix.validation.design import Design, as_columns
from upgradedmix.validation.noise import NoiseFamily
from upgradedmix.validation.trials import KernelTrials

_WALD_CELL = 20
"""Pairs in every cell from which Wald intervals can be trusted."""


class JointLikelihood(Estimator):
    """``likelihood`` is the fit at the best kernel; the covariance allows for choosing that."""

    name = "mle"

    def __init__(
        self, design: Design, settings: Settings, problem: Problem, pairs_llf: float
    ) -> None:
        self.design, self.likelihood, self.pairs_llf = design, settings.solve(problem), pairs_llf
        self.distribution = self.likelihood.distribution
        # Resamples need no cone program.
        self._again = replace(settings, solver=None)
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

    def shape(self, linear: Linear, error: float) -> Array:
        return self.likelihood.shape(linear, error)


class JointCategories(JointLikelihood):
    def __init__(self, design: Design, settings: Settings) -> None:
        self._table = JointTable(design)
        super().__init__(design, settings, design.problem(self._table.kernel), self._table.loglike)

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

    def resampled(self, rng: np.random.Generator) -> JointCategories:
        design = self.design.tallied().resampled(rng).compact()
        # A resample may lose every pair of a rare class; its other rows then say nothing.
        usable = replace(
            design,
            x_counts=design.x_counts * np.isin(design.x, design.paired_x),
            z_counts=design.z_counts * np.isin(design.z, design.paired_z),
        )
        return JointCategories(usable.compact(), self._again)


class JointNoise(JointLikelihood):
    """The kernel's arguments are those that `KernelTrials` finds best."""

    def __init__(self, design: Design, settings: Settings) -> None:
        self._family = family = NoiseFamily(design)
        self._trials = trials = KernelTrials(design, family, settings)
        self._theta = trials.best
        super().__init__(design, settings, trials.final(), family.loglike(self._theta))

    @cached_property
    def unbounded(self) -> JointNoise:
        """At the same kernel, and with the same doubt about it."""
        if (likelihood := self.likelihood.unbounded) is self.likelihood:
            return self
        free = copy.copy(self)
        free._kernel_covariance = self._kernel_covariance
        free.likelihood, free.distribution = likelihood, likelihood.distribution
        return free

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
            slopes = self._trials.slopes(moments) @ axes
            information = information + (slopes / gains) @ slopes.T
        # As in a regression, fitting the arguments makes the residuals too small.
        pairs = self.design.n_pairs
        return np.linalg.inv(information) * pairs / (pairs - len(information))

    def table(self) -> dict[str, tuple[float, float]]:
        return self._family.table(self._theta, self._kernel_covariance)

    def _covariances(self, influences: Sequence[Function]) -> tuple[Array, Array]:
        """Return the covariance were the kernel known, and as it is."""
        known = self.likelihood.covariance(influences)
        if not self.n_indirect:
            return known, known
        # An event with no fitted mass has no normal law, and a tiny error would reject every value.
        slopes = self._trials.slopes(influences) * (known.diagonal() > 0)
        return known, known + slopes.T @ self._kernel_covariance @ slopes

    def covariance(self, influences: Sequence[Function]) -> Array:
        return self._covariances(influences)[1]

    def profile(self, *, linear: bool) -> Deviance:
        return shrunk(self.likelihood.profile(linear=linear), self.distribution, self._covariances)

    def bias(self, functions: Sequence[Function]) -> Array:
        return self.likelihood.bias(functions)

    def resampled(self, rng: np.random.Generator) -> JointNoise:
        return JointNoise(self.design.resampled(rng).compact(), self._again)


def _moments(fit: Distribution) -> list[Function]:
    """Return each standardised coordinate of z, and each product of two, less its mean."""
    support = as_columns(fit.support)
    centre = fit.weights @ support
    spread = np.sqrt(fit.weights @ np.square(support - centre)) + np.finfo(float).tiny

    def product(axes: tuple[int, ...], z: Array) -> Array:
        return np.prod(((as_columns(z) - centre) / spread)[:, axes], axis=1)

    products = [
        partial(product, axes)
        for degree in (1, 2)
        for axes in combinations_with_replacement(range(len(centre)), degree)
    ]
    return list(map(less, products, integrals(products, fit), strict=True))
