"""The fit of a whole model: one study, or one for each group."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from upgradedmix._progress import progress_bar
from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.band import band
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.estimator import Estimator
from upgradedmix.inference.expected import require_random_sample
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inference.settings import Settings
from upgradedmix.inputs.options import read_grid
from upgradedmix.inputs.parameters import Parameters, Variables
from upgradedmix.inputs.samples import Samples
from upgradedmix.inputs.study import Reduced, Study
from upgradedmix.inputs.table import Grouping
from upgradedmix.kernels import Kernel
from upgradedmix.routes.base import ImpossibleRows
from upgradedmix.solver.cone import check_solver
from upgradedmix.validation.checks import LEVEL, SUBSAMPLE, sentence
from upgradedmix.validation.design import require_whole_groups
from upgradedmix.validation.fit import StudyFit, chosen_estimator, estimates_of, fit_study
from upgradedmix.validation.groups import GroupedEstimates
from upgradedmix.validation.pooling import pooled


@record
class ModelFit:
    """What all results on one fit share. `FitFacts` documents its attributes."""

    study: Study
    parts: Sequence[StudyFit]
    fit_options: dict[str, Any]
    by: str | None = None
    groups: dict[Any, ModelFit] = field(default_factory=dict)
    x_rows: Sequence[Array] = ()
    """Where each group's indirect rows stand among all."""
    is_pooled: bool = False

    @classmethod
    def of(
        cls, study: Study, grouping: Grouping | None, variables: Variables, options: dict[str, Any]
    ) -> ModelFit:
        name, settings = _estimator_name(study, options), _settings(variables, options)
        if grouping is None:
            fit = cls(study, [_fit(study, name, settings)], options)
        else:
            studies, x_rows = zip(*study.split(grouping.codes), strict=True)
            progress = progress_bar("fit", "groups", grouping.labels)
            groups = {}
            for label, part in zip(progress, studies, strict=True):
                try:
                    groups[label] = cls(part, [_fit(part, name, settings)], options)
                except ValueError as error:
                    raise ValueError(
                        f"In the group {label!r} of {grouping.name!r}: {error}"
                    ) from None
            parts = [group.parts[0] for group in groups.values()]
            fit = cls(study, parts, options, grouping.name, groups, x_rows)
        if not fit.converged:
            gap = fit.optimality_gap
            warnings.warn(
                f"The fit stopped at an optimality gap of {gap:.1e}, above tol={settings.tol:.1e}, "
                f"so up to {gap * fit.nobs:.1e} of log-likelihood is still to gain. If that is "
                "negligible, raise tol. Otherwise narrow support=, or fix the atoms with grid=.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return fit

    def pooled(self) -> ModelFit:
        if self.study.kernel.has_stretches:
            raise ValueError(
                f"pooled() cannot allow for the places that {self.study.kernel!r} leaves open "
                "within a window. Fit without by=."
            )
        require_random_sample(self.study.kernel, "pooled()")
        if self.weighted:
            require_whole_groups([part.design for part in self.parts], self.study.dropped)
        return replace(self, is_pooled=True)

    @property
    def _sizes(self) -> Array:
        return np.array([part.design.n_rows for part in self.parts], float)

    @cached_property
    def whole(self) -> Estimator:
        """The estimator of the one distribution, or of the mixture of the groups."""
        estimators = [part.estimator for part in self.parts]
        return pooled(estimators, self._sizes) if self.groups else estimators[0]

    def estimates(self, parameters: Parameters) -> Estimates:
        names, functionals = zip(*parameters, strict=True)
        if self.is_pooled or not self.groups:
            return estimates_of(self.whole, names, functionals)
        parts = [estimates_of(part.estimator, names, functionals) for part in self.parts]
        return GroupedEstimates(list(self.groups), parts)

    @property
    def estimator(self) -> str:
        return self.parts[0].estimator.name

    @cached_property
    def distribution(self) -> Distribution:
        fits = [part.likelihood.distribution for part in self.parts]
        return mixed(fits, self._sizes / self._sizes.sum()) if self.groups else fits[0]

    @property
    def kernel(self) -> Kernel:
        return self.study.kernel if self.groups else self.parts[0].kernel

    @cached_property
    def kernel_params(self) -> pd.DataFrame:
        suffixes = [f"[{label}]" for label in self.groups] or [""]
        rows = {
            name + suffix: row
            for suffix, part in zip(suffixes, self.parts, strict=True)
            for name, row in part.kernel_table().items()
        }
        return pd.DataFrame(rows.values(), list(rows), ["estimate", "std_err"], dtype=float)

    @property
    def support_limits(self) -> tuple[Any, Any]:
        problems = [part.likelihood.problem for part in self.parts]
        low, high = ([each.bounds[side] + each.origin for each in problems] for side in (0, 1))
        return np.min(low, axis=0), np.max(high, axis=0)

    @property
    def llf(self) -> float:
        return sum(part.llf for part in self.parts)

    @property
    def converged(self) -> bool:
        return all(part.likelihood.solution.converged for part in self.parts)

    @property
    def optimality_gap(self) -> float:
        gaps = [part.likelihood.solution.certificate.gap for part in self.parts]
        return float(np.max(gaps, initial=0.0))

    @property
    def mle_retvals(self) -> dict[str, Any]:
        solutions = [part.likelihood.solution for part in self.parts]
        cone = max(solutions, key=lambda solution: solution.certificate.gap).cone
        return {
            "converged": self.converged,
            "optimality_gap": self.optimality_gap,
            "method": "newton" if cone is None else "conic",
            "solver": None if cone is None else cone.solver,
            "status": None if cone is None else cone.status,
            "iterations": sum(solution.steps for solution in solutions),
            "rounds": sum(solution.rounds for solution in solutions),
            "free_atoms": sum(len(solution.solved.masses) for solution in solutions),
        }

    @property
    def nobs_direct(self) -> int:
        return sum(part.sizes[0] for part in self.parts)

    @property
    def nobs_indirect(self) -> int:
        return sum(part.sizes[1] for part in self.parts)

    @property
    def nobs(self) -> int:
        return self.nobs_direct + self.nobs_indirect

    @property
    def nobs_pairs(self) -> int:
        return self.study.paired_z.size

    @property
    def nobs_dropped(self) -> int:
        with_x = sum(part.design.n_pairs + part.design.n_indirect for part in self.parts)
        usable = {"mle": round(self._sizes.sum()), "naive": with_x}.get(self.estimator, self.nobs)
        return self.study.dropped + usable - self.nobs

    @property
    def weighted(self) -> bool:
        return self.study.selection is not None

    @cached_property
    def samples(self) -> Samples:
        return Samples.of(self.study, self.parts[0].likelihood.distribution.names)

    @cached_property
    def pair_checks(self) -> dict[str, ChiSquareTest]:
        titles = dict.fromkeys(title for part in self.parts for title in part.checks)
        return {
            title: _summed(part.checks[title] for part in self.parts if title in part.checks)
            for title in titles
        }

    @property
    def diagnostics(self) -> list[str]:
        estimated = not self.study.kernel.is_known
        rejected = {title: test for title, test in self.pair_checks.items() if test.pvalue < LEVEL}
        if SUBSAMPLE in rejected:
            # Pairs that were chosen by their x seem to contradict a kernel that is right.
            rejected = {SUBSAMPLE: rejected[SUBSAMPLE]}
        return [
            sentence(title, test, weighted=self.weighted, estimated=estimated)
            for title, test in rejected.items()
        ]

    def spec_test(self) -> ChiSquareTest:
        return _summed(part.specification for part in self.parts)

    def cdf_band(self, alpha: float) -> pd.DataFrame:
        if self.groups and not self.is_pooled:
            bands = [group.cdf_band(alpha) for group in self.groups.values()]
            return pd.concat(bands, keys=list(self.groups), names=[self.by])
        support, *columns = band(self.whole, alpha)
        index = pd.Index(support, name=self.whole.distribution.names[0])
        return pd.DataFrame(dict(zip(("cdf", "lower", "upper"), columns, strict=True)), index)


def _estimator_name(study: Study, options: dict[str, Any]) -> str:
    weighted = study.selection is not None
    name = chosen_estimator(options["estimator"], study.kernel, weighted, options["cov_type"])
    if name in ("assisted", "naive") and isinstance(study.x, Reduced):
        raise ValueError(
            f"estimator={name!r} needs the rows of x, and Dask partitions keep only their "
            "likelihood. Call .compute() to work in memory."
        )
    return name


def _settings(variables: Variables, options: dict[str, Any]) -> Settings:
    solver = check_solver(options["solver"]) if options["method"] == "conic" else None
    grid = None
    if options["grid"] is not None:
        grid = partial(read_grid, options["grid"], variables.orders)
    return Settings(solver, options["cov_type"], options["tol"], variables.names, grid)


def _fit(study: Study, name: str, settings: Settings) -> StudyFit:
    try:
        return fit_study(study.design, name, settings)
    except ImpossibleRows as error:
        if study.kernel.is_known:
            study.refuse_impossible(error, settings.grid is not None)
        raise


def _summed(tests: Iterable[ChiSquareTest]) -> ChiSquareTest:
    """Combine the tests of independent groups."""
    names, statistics, dfs = zip(*((t.name, t.statistic, t.df) for t in tests), strict=True)
    return ChiSquareTest(names[0], sum(statistics), sum(dfs))
