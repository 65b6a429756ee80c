"""Fitted parameters, with their inference."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodResultsWrapper
from statsmodels.tools.sm_exceptions import ValueWarning

from upgradedmix._contrasts import ArrayResults, read_constraints
from upgradedmix._fit_facts import FitFacts
from upgradedmix._model_fit import ModelFit
from upgradedmix.inference.bootstrap import bootstrap_intervals
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.functionals import Cdf, Sf
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inference.linear import Functional
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inference.sizes import sample_sizes
from upgradedmix.inference.transformed import TransformedEstimates
from upgradedmix.inputs.options import (
    check_choice,
    check_count,
    check_share,
    read_points,
    read_widths,
)
from upgradedmix.inputs.parameters import Parameters, read_parameters
from upgradedmix.inputs.terms import caller_environment
from upgradedmix.inputs.transform import Transform
from upgradedmix.reporting import Reporting
from upgradedmix.validation.groups import blocks_of


class UpgradedMixtureResults(Reporting, FitFacts, LikelihoodResultsWrapper):
    """The result of `UpgradedMixture.fit`.

    ``params`` are functionals of the fitted distribution. As on any statsmodels results there are
    also ``bse``, ``tvalues``, ``pvalues``, ``t_test``, ``wald_test`` and ``f_test``.
    """

    def __init__(self, model: Any, estimates: Estimates, fit: ModelFit) -> None:
        # statsmodels takes parameter names from the model, so each result has its own view of it.
        view = copy.copy(model)
        view.data = copy.copy(model.data)
        view.data._cache = {"xnames": estimates.names, "ynames": model.data.ynames}
        self._results = ArrayResults(view, estimates)
        self._results.cov_type = fit.fit_options["cov_type"]
        self._estimates, self._fit = estimates, fit
        self._intervals: dict[tuple[float, str], pd.DataFrame] = {}

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        # Before pandas 3 a wrapped array shares its memory, and a caller's edit would reach it.
        return copy.copy(value) if name in LikelihoodResultsWrapper._wrap_attrs else value

    def __dir__(self) -> list[str]:
        return sorted({*object.__dir__(self), *dir(self._results)})

    def _series(self, values: Any, name: str | None = None) -> pd.Series:
        return pd.Series(values, index=self._estimates.names, name=name, copy=True)

    @property
    def nan_reasons(self) -> pd.Series:
        """Why a value or standard error is NaN, for each parameter where one is."""
        return self._series(np.array(self._estimates.reasons, dtype=object)).dropna()

    @property
    def relative_efficiency(self) -> pd.Series:
        """Per parameter: the variance from z alone divided by the variance here."""
        parts = blocks_of(self._estimates)
        alone = np.concatenate([part.direct_covariance.diagonal() for part in parts])
        here = np.square(self._results.bse)
        return self._series(alone / np.where(here > 0, here, np.nan), "relative_efficiency")

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of ``params``: a DataFrame, or as statsmodels cuts it down."""
        covariance = self._results.cov_params(r_matrix, column, scale, cov_p, other)
        if r_matrix is not None or column is not None:
            return covariance
        return pd.DataFrame(covariance, self._estimates.names, self._estimates.names, copy=True)

    @property
    def interval_methods(self) -> pd.Series:
        """The interval that ``method="auto"`` gives each parameter."""
        return self._series(
            [self._estimates.default_method(j) for j in range(len(self._estimates.names))]
        )

    def conf_int(
        self,
        alpha: float = 0.05,
        method: Literal["auto", "wald", "profile", "bootstrap"] = "auto",
        *,
        reps: int = 999,
        rng: Any = None,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Return ``1 - alpha`` confidence intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
        method : {"auto", "wald", "profile", "bootstrap"}
            "auto" gives each parameter the interval named in `interval_methods`.
        reps, rng, n_jobs
            For the bootstrap: the number of resamples, a seed or NumPy generator, and joblib's
            number of workers, which does not change the result.
        """
        check_share("alpha", alpha)
        check_choice("method", method, ("auto", "wald", "profile", "bootstrap"))
        estimates = self._estimates
        if method == "bootstrap":
            check_count("reps", reps, int(np.ceil(2 / alpha)) - 1)
            ends = bootstrap_intervals(
                estimates, alpha, int(reps), np.random.default_rng(rng), n_jobs
            )
            return pd.DataFrame(ends, estimates.names)
        if (alpha, method) not in self._intervals:
            methods = self.interval_methods if method == "auto" else [method] * len(estimates.names)
            rows = [estimates.interval(j, alpha, each) for j, each in enumerate(methods)]
            self._intervals[alpha, method] = pd.DataFrame(rows, estimates.names)
        return self._intervals[alpha, method].copy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each parameter's estimate, standard error, interval and gain over z alone."""
        intervals = self.conf_int(alpha)
        frame = pd.DataFrame(
            {
                "estimate": self.params,
                "std_err": self.bse,
                "ci_lower": intervals[0],
                "ci_upper": intervals[1],
            }
        )
        frame["interval"] = self.interval_methods.where(intervals[0].notna())
        if self.kernel.random_sample:
            frame["relative_efficiency"] = self.relative_efficiency
        return frame

    def lr_test(self, constraints: Any) -> ChiSquareTest:
        """Test ``constraints`` on ``params``, such as "tail = 0.1", by profile likelihood.

        A hypothesis that leaves some set no mass, such as "tail = 0", has no chi-square law. Its
        p-value is 0 if the data are then impossible, 1 if the fit meets it, and otherwise NaN.
        """
        matrix, constants = read_constraints(constraints, self._estimates.names)
        statistic, df = self._estimates.deviance(matrix, constants)
        if statistic == np.inf and not np.isnan(df):
            raise ValueError(
                f"No distribution meets {constraints!r} while it gives every observation some "
                "likelihood and stays within the range of the fitted support. Test a value that "
                "the parameter can take."
            )
        test = ChiSquareTest("likelihood-ratio test", statistic, df)
        if np.isnan(statistic):
            self._results.warn_undefined(matrix)
        elif np.isnan(test.pvalue):
            warnings.warn(
                f"The p-value is NaN. {constraints!r} leaves some set no mass, and on that "
                "boundary the statistic is not chi-square. Test a small probability instead.",
                ValueWarning,
                stacklevel=2,
            )
        return test

    def _with(self, parameters: Parameters, fit: ModelFit) -> UpgradedMixtureResults:
        return UpgradedMixtureResults(self.model, fit.estimates(parameters), fit)

    @property
    def _functionals(self) -> Any:
        """The estimates before any `transform`."""
        estimates = self._estimates
        while isinstance(estimates, TransformedEstimates):
            estimates = estimates.base
        return estimates

    @property
    def _parameters(self) -> Parameters:
        first: Any = blocks_of(self._functionals)[0]
        return list(zip(first.names, first.functionals, strict=True))

    @cached_property
    def groups(self) -> dict[Any, UpgradedMixtureResults]:
        """With ``by=``, each group's own results, before any `transform`."""
        fits = self._fit.groups
        if self.is_pooled or not fits:
            return {label: self._with(self._parameters, fit) for label, fit in fits.items()}
        parts = zip(fits.items(), blocks_of(self._functionals), strict=True)
        return {
            label: UpgradedMixtureResults(self.model, part, fit) for (label, fit), part in parts
        }

    def pooled(self) -> UpgradedMixtureResults:
        """Return these parameters for all groups together, each counting by its number of rows."""
        if self.by is None:
            raise ValueError("pooled() combines groups, and the model was built without by=.")
        if self._functionals is not self._estimates:
            raise ValueError("pooled() cannot follow transform(). Pool first, then transform.")
        return self._with(self._parameters, self._fit.pooled())

    def functional(self, h: Any) -> UpgradedMixtureResults:
        """Return results for other parameters of the same fit.

        ``h`` is a function of z, whose mean is taken; a formula such as ``"z + I(z > 2)"``, with
        one parameter per term; an object from `upgradedmix.functionals`; or a list or dict of
        these.
        """
        return self._with(
            read_parameters(h, self.model._variables, caller_environment(1)), self._fit
        )

    def _each(self, kind: Callable[[Any], Functional], points: list[Any]) -> UpgradedMixtureResults:
        return self.functional([kind(point) for point in points])

    def cdf(self, t: Any) -> UpgradedMixtureResults:
        """Return results for P(Z <= t) at each ``t``."""
        return self._each(Cdf, read_points("t", t, self.kernel.dim, *self.model._variables.orders))

    def sf(self, t: Any) -> UpgradedMixtureResults:
        """Return results for ``1 - cdf(t)`` at each ``t``."""
        return self._each(Sf, read_points("t", t, self.kernel.dim, *self.model._variables.orders))

    def quantile(self, p: Any) -> UpgradedMixtureResults:
        """Return results for the quantile at each level ``p``."""
        return self._each(Quantile, read_points("p", p, 1))

    def transform(self, func: Any) -> UpgradedMixtureResults:
        """Return results for a function of ``params``, by the delta method.

        ``func`` takes ``params`` as a Series and returns a number, an array, a Series or a dict.
        It may also be a dict of functions that each return a number. Intervals keep the
        skew of the parameters' own, and the assisted estimator's allowance for a small sample.
        """
        base = self._estimates
        names = Transform(func, base.names).names(base.values)
        estimates = TransformedEstimates(base, names, Transform(func, base.names, names))
        return UpgradedMixtureResults(self.model, estimates, self._fit)

    def sample_size(
        self, half_width: Any, m: int | None = None, *, alpha: float = 0.05
    ) -> pd.Series:
        """Return the direct observations at which each Wald interval has this ``half_width``.

        ``m`` is the number of indirect observations, by default the present one. ``half_width``
        is one number, or one per parameter. Under the assisted estimator the direct observations
        are pairs drawn at random; with ``by=`` both numbers are per group.
        """
        check_share("alpha", alpha)
        if m is not None:
            check_count("m", m, 0)
        parts = blocks_of(self._estimates)
        widths = np.split(read_widths(half_width, self._estimates.names), len(parts))
        sizes = [sample_sizes(*each, m, alpha) for each in zip(parts, widths, strict=True)]
        return self._series(np.concatenate(sizes), "nobs_direct")
