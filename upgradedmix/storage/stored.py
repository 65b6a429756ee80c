"""A fit and its estimates that answer from saved numbers, and fit again for anything else."""

import operator
import warnings
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ValueWarning

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.problem import Problem
from upgradedmix.inference.transformed import TransformedEstimates
from upgradedmix.inputs.transform import Transform
from upgradedmix.storage.inputs import REMOVED, Gone, kernel_in
from upgradedmix.storage.plain import Lost, State, decode
from upgradedmix.validation.groups import GroupedEstimates

FACTS = (
    *("estimator", "fit_options", "kernel_params", "support_limits", "diagnostics"),
    *("llf", "converged", "optimality_gap", "mle_retvals", "weighted", "by", "is_pooled"),
    *("nobs", "nobs_direct", "nobs_indirect", "nobs_pairs", "nobs_dropped"),
)


def _outcome(attempt: State) -> Any:
    if "refused" in attempt:
        raise ValueError(attempt["refused"])
    return decode(attempt["value"])


class StoredFit:
    """Stands in for a `ModelFit`. That of one group has the whole fit and its label ``within``."""

    def __init__(
        self, saved: State, model: Any, saved_model: State, within: tuple[Any, Any] | None = None
    ) -> None:
        self.saved, self.saved_model, self._model, self._within = saved, saved_model, model, within
        vars(self).update({name: decode(value) for name, value in saved["facts"].items()})
        self.has_data = not isinstance(model._study, Gone)
        self.kernel = kernel_in(saved["kernel"])
        self.distribution = Distribution(*decode(saved["atoms"]))
        self.pair_checks = {title: ChiSquareTest(*test) for title, test in saved["pair_checks"]}
        groups = {decode(label): group for label, group in saved["groups"]}
        self.groups = {
            label: StoredFit(group, model, saved_model, (self, label))
            for label, group in groups.items()
        }

    def spec_test(self) -> ChiSquareTest:
        return ChiSquareTest(*_outcome(self.saved["spec_test"]))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._live, name)

    @cached_property
    def _live(self) -> Any:
        if self._within is not None:
            whole, label = self._within
            return whole._live.groups[label]
        if not self.has_data:
            self._model._study.refuse()
        fit = self._model.fit(**{**self.fit_options, "estimator": self.estimator})._fit
        allowed = 1e-3 + self.nobs * (self.optimality_gap + fit.optimality_gap)
        if abs(fit.llf - self.llf) > allowed:
            warnings.warn(
                f"Fitting the saved data again gives a log-likelihood of {fit.llf:.3f}, not the "
                f"saved {self.llf:.3f}. Numbers that were not saved come from the new fit.",
                ValueWarning,
                stacklevel=2,
            )
        return fit.pooled() if self.is_pooled else fit

    @property
    def study(self) -> Any:
        if not self.has_data:
            # predict looks up the model's own rows even when it is given others.
            return SimpleNamespace(x=SimpleNamespace(column=self._model._study))
        return self._model._study if self._within is None else self._live.study

    @cached_property
    def parts(self) -> Any:
        """Without data the atoms still predict, unless censoring hides where some of them lie."""
        kernel, atoms = self.kernel, self.distribution
        if self.has_data or self._model._study.reason != REMOVED or not kernel.random_sample:
            return self._live.parts
        z, limits = atoms.support, self.support_limits
        if kernel.categorical:
            z, limits = kernel.z_labels.get_indexer(z).astype(float), None
        no_x, counts = np.empty((0, *kernel.x_shape)), atoms.weights * self.nobs
        problem = Problem.of(kernel, no_x, np.empty(0), z, counts, limits)
        return [SimpleNamespace(likelihood=MaximumLikelihood.fitted(problem, names=atoms.names))]


class StoredEstimates(Estimates):
    def __init__(self, saved: State, fit: StoredFit) -> None:
        self.saved, self._fit, self.names = saved, fit, saved["names"]
        self._intervals = decode(saved["intervals"])

    @cached_property
    def values(self) -> Array:
        return decode(self.saved["values"])

    @cached_property
    def covariance(self) -> Array:
        return decode(self.saved["covariance"])

    @cached_property
    def direct_covariance(self) -> Array:
        return _outcome(self.saved["direct_covariance"])

    @property
    def reasons(self) -> list[str | None]:
        return self.saved["reasons"]

    @cached_property
    def limits(self) -> Array:
        return decode(self.saved["limits"])

    @cached_property
    def allowance(self) -> Array:
        saved = decode(self.saved.get("allowance"))
        return super().allowance if saved is None else saved

    def missteps(self, matrix: Array) -> list[Array]:
        saved = decode(self.saved.get("missteps"))
        return super().missteps(matrix) if saved is None else [each @ matrix.T for each in saved]

    @cached_property
    def shapes(self) -> Array:
        saved = decode(self.saved.get("shapes"))
        return super().shapes if saved is None else saved

    def default_method(self, index: int) -> str:
        return self.saved["methods"][index]

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        for name in [method] + ["auto"] * (method == self.default_method(index)):
            if (alpha, name) in self._intervals:
                return tuple(self._intervals[alpha, name][index])
        if method in ("wald", "student"):
            return Estimates.interval(self, index, alpha, method)
        return self._live.interval(index, alpha, method)

    @cached_property
    def functionals(self) -> Any:
        if self.saved["recipe"] is None:
            Gone(REMOVED).refuse()
        try:
            return decode(self.saved["recipe"])
        except Lost as error:
            raise ValueError(
                f"This needs the functions behind these parameters, and {error}. Give them "
                "again, through functional() or transform()."
            ) from None

    @cached_property
    def _live(self) -> Estimates:
        parameters = list(zip(self.names, self.functionals, strict=True))
        return self._fit.estimates(parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        # The bootstrap's workers get the new fit, so that each need not make its own.
        return operator.getitem, ([self._live], 0)

    def planned_covariance(self, m: float | None, n: float) -> Array:
        return self._live.planned_covariance(m, n)

    def resampled(self, rng: np.random.Generator) -> Any:
        return self._live.resampled(rng)

    @property
    def leeway(self) -> Array:
        return self._live.leeway

    def share_a_profile(self, indices: list[int]) -> bool:
        can_refit = self._fit.has_data and self.saved["recipe"] is not None
        return can_refit and self._live.share_a_profile(indices)

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, float]:
        return self._live.deviance(coefficients, constants)


class _StoredTransform(StoredEstimates, TransformedEstimates):
    def __init__(self, saved: State, fit: StoredFit) -> None:
        super().__init__(saved, fit)
        self.base = stored_estimates(saved["base"], fit)

    @cached_property
    def _live(self) -> Estimates:
        function = Transform(self.functionals, self.base.names, self.names)
        return TransformedEstimates(self.base, self.names, function)

    @cached_property
    def slopes(self) -> Any:
        return decode(self.saved.get("slopes"))


class _SlopelessTransform(_StoredTransform):
    """From an older file, whose tests rest on the saved allowance and shapes alone."""

    allowance_of, shapes_of = Estimates.allowance_of, Estimates.shapes_of


def stored_estimates(saved: State, fit: StoredFit) -> Estimates:
    if "groups" in saved:
        parts = map(stored_estimates, saved["groups"], fit.groups.values(), strict=True)
        return GroupedEstimates(list(fit.groups), list(parts))
    if "base" not in saved:
        return StoredEstimates(saved, fit)
    return (_StoredTransform if saved.get("slopes") else _SlopelessTransform)(saved, fit)
