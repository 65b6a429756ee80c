"""Fitted parameters, with their inference."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodResultsWrapper

from upgradedmix._contrasts import ArrayResults, read_constraints
from upgradedmix._messages import refuse_rows
from upgradedmix._typing import Array
from upgradedmix.inference.band import band
from upgradedmix.inference.bootstrap import bootstrap_intervals
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimates import Estimates, FunctionalEstimates
from upgradedmix.inference.functionals import Cdf, Mean, Quantile, Sf
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Functional
from upgradedmix.inference.planning import sample_sizes
from upgradedmix.inference.specification import specification_test
from upgradedmix.inference.transformed import TransformedEstimates
from upgradedmix.inputs.options import check_choice, check_count, check_share
from upgradedmix.inputs.parameters import Parameters, default_parameters, read_parameters
from upgradedmix.inputs.study import check_kernel, read_indirect
from upgradedmix.inputs.terms import caller_environment
from upgradedmix.kernels import Kernel
from upgradedmix.reporting import Reporting


class UpgradedMixtureResults(Reporting, LikelihoodResultsWrapper):
    """The result of `UpgradedMixture.fit`.

    ``params`` are functionals of the fitted distribution. As on any statsmodels results there are
    also ``bse``, ``tvalues``, ``pvalues``, ``t_test``, ``wald_test`` and ``f_test``.
    """

    def __init__(self, model: Any, estimates: Estimates, likelihood: MaximumLikelihood) -> None:
        # statsmodels takes parameter names from the model, so each result has its own view of it.
        view = copy.copy(model)
        view.data = copy.copy(model.data)
        view.data._cache = {"xnames": estimates.names, "ynames": model.data.ynames}
        self._results = ArrayResults(view, estimates)
        self._results.cov_type = likelihood.cov_type
        self._estimates, self._likelihood = estimates, likelihood
        self._intervals: dict[tuple[float, str], pd.DataFrame] = {}

    def __dir__(self) -> list[str]:
        return sorted({*object.__dir__(self), *dir(self._results)})

    def _series(self, values: Any, name: str | None = None) -> pd.Series:
        return pd.Series(values, index=self._estimates.names, name=name, copy=True)

    @property
    def distribution(self) -> Distribution:
        """The fitted distribution of z."""
        return self._likelihood.distribution

    @property
    def kernel(self) -> Kernel:
        """The kernel that was used."""
        return self._likelihood.problem.stated_kernel

    @property
    def support_limits(self) -> tuple[Any, Any]:
        """The lower and upper limits within which the distribution was sought."""
        problem = self._likelihood.problem
        return problem.bounds[0] + problem.origin, problem.bounds[1] + problem.origin

    @property
    def llf(self) -> float:
        """The maximised log-likelihood."""
        return self._likelihood.llf

    @property
    def converged(self) -> bool:
        """Whether `optimality_gap` is within the fit's ``tol``."""
        return bool(self._likelihood.solution.converged)

    @property
    def optimality_gap(self) -> float:
        """The certificate: `nobs` times this bounds the log-likelihood that is still to gain."""
        return max(float(self._likelihood.solution.certificate.gap), 0.0)

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """How the fit went: the cone solver and its status, and the work that followed."""
        solution = self._likelihood.solution
        cone = solution.cone
        return {
            "converged": self.converged,
            "optimality_gap": self.optimality_gap,
            "method": "newton" if cone is None else "conic",
            "solver": None if cone is None else cone.solver,
            "status": None if cone is None else cone.status,
            "iterations": solution.steps,
            "rounds": solution.rounds,
            "free_atoms": len(solution.solved.masses),
        }

    @property
    def nobs_direct(self) -> int:
        """The number of exact observations, pairs included."""
        return self._likelihood.n_direct

    @property
    def nobs_indirect(self) -> int:
        """The number of indirect observations that say anything about z."""
        return self._likelihood.n_indirect

    @property
    def nobs(self) -> int:
        return self.nobs_direct + self.nobs_indirect

    @property
    def nobs_dropped(self) -> int:
        """The number of observations left out because they were missing or said nothing."""
        study = self.model._study
        return study.dropped + study.x.size + study.z.size + study.paired_z.size - self.nobs

    @property
    def nan_reasons(self) -> pd.Series:
        """Why a value or standard error is NaN, for each parameter where one is."""
        return self._series(np.array(self._estimates.reasons, dtype=object)).dropna()

    @property
    def relative_efficiency(self) -> pd.Series:
        """Per parameter: the variance from z alone divided by the variance here."""
        alone, here = (
            self._estimates.direct_covariance.diagonal(),
            self._estimates.covariance.diagonal(),
        )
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
        """Test ``constraints`` on ``params``, such as "tail = 0.1", by profile likelihood."""
        matrix, constants = read_constraints(constraints, self._estimates.names)
        statistic = self._estimates.deviance(matrix, constants)
        if statistic == np.inf:
            raise ValueError(
                f"No distribution meets {constraints!r} while it gives every observation some "
                "likelihood and stays within the range of the fitted support. Test a value that "
                "the parameter can take."
            )
        if np.isnan(statistic):
            self._results.warn_undefined(matrix)
        return ChiSquareTest("likelihood-ratio test", statistic, int(np.linalg.matrix_rank(matrix)))

    def spec_test(self) -> ChiSquareTest:
        """Test that both samples fit one distribution through this kernel."""
        return self._specification

    @cached_property
    def _specification(self) -> ChiSquareTest:
        return specification_test(self._likelihood.problem, self._likelihood.points)

    def cdf_band(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``cdf`` with a simultaneous band, ``lower`` to ``upper``, indexed by z.

        Each row holds from its z up to the next.
        """
        check_share("alpha", alpha)
        support, *columns = band(self._likelihood, alpha)
        index = pd.Index(support, name=self.distribution.names[0])
        return pd.DataFrame(dict(zip(("cdf", "lower", "upper"), columns, strict=True)), index)

    def _with(self, parameters: Parameters) -> "UpgradedMixtureResults":
        estimates = FunctionalEstimates(self._likelihood, *zip(*parameters, strict=True))
        return UpgradedMixtureResults(self.model, estimates, self._likelihood)

    def functional(self, h: Any) -> "UpgradedMixtureResults":
        """Return results for other parameters of the same fit.

        ``h`` is a function of z, whose mean is taken; a formula such as ``"z + I(z > 2)"``, with
        one parameter per term; an object from `upgradedmix.functionals`; or a list or dict of
        these.
        """
        return self._with(read_parameters(h, self.model._variables, caller_environment(1)))

    def _each(
        self, kind: Callable[[Any], Functional], values: Any, dim: int = 1
    ) -> "UpgradedMixtureResults":
        points = np.asarray(values, dtype=float)
        if points.ndim > 1 + (dim > 1) or (dim > 1 and points.shape[-1:] != (dim,)):
            raise ValueError(
                f"Give one point of {dim} number(s), or a list of points; got {values!r}."
            )
        each = points.ravel().tolist() if dim == 1 else map(tuple, points.reshape(-1, dim).tolist())
        return self.functional([kind(point) for point in each])

    def cdf(self, t: Any) -> "UpgradedMixtureResults":
        """Return results for P(Z <= t) at each ``t``."""
        return self._each(Cdf, t, self.kernel.dim)

    def sf(self, t: Any) -> "UpgradedMixtureResults":
        """Return results for ``1 - cdf(t)`` at each ``t``."""
        return self._each(Sf, t, self.kernel.dim)

    def quantile(self, p: Any) -> "UpgradedMixtureResults":
        """Return results for the quantile at each level ``p``."""
        return self._each(Quantile, p)

    def transform(self, func: Any) -> "UpgradedMixtureResults":
        """Return results for a function of ``params``, by the delta method.

        ``func`` takes ``params`` as a Series and returns a number, an array, a Series or a dict.
        It may also be a dict of functions that each return a number.
        """
        names = self._estimates.names

        def named(values: Array) -> pd.Series:
            params = pd.Series(values, names, copy=True)
            with np.errstate(all="ignore"):
                if isinstance(func, Mapping):
                    return pd.Series(
                        {name: each(params) for name, each in func.items()}, dtype=float
                    )
                result = func(params)
            if isinstance(result, Mapping | pd.Series):
                return pd.Series(result, dtype=float)
            stem = getattr(func, "__name__", "<lambda>").replace("<lambda>", "f")
            numbers = np.ravel(np.asarray(result, dtype=float))
            return pd.Series(
                numbers,
                [stem] if len(numbers) == 1 else [f"{stem}_{j + 1}" for j in range(len(numbers))],
            )

        try:
            new_names = [str(name) for name in named(self._estimates.values).index]
        except KeyError as error:
            raise ValueError(
                f"func asks for the parameter {error}, and the parameters are {names}."
            ) from error
        estimates = TransformedEstimates(
            self._estimates, new_names, lambda values: named(values).to_numpy()
        )
        return UpgradedMixtureResults(self.model, estimates, self._likelihood)

    def sample_size(
        self, half_width: Any, m: int | None = None, *, alpha: float = 0.05
    ) -> pd.Series:
        """Return the direct observations at which each Wald interval has this ``half_width``.

        ``m`` is the number of indirect observations, by default the present one. ``half_width``
        is one number, or one per parameter.
        """
        check_share("alpha", alpha)
        if m is not None:
            check_count("m", m, 0)
        names = self._estimates.names
        if isinstance(half_width, Mapping | pd.Series):
            half_width = pd.Series(half_width).reindex(names)
        widths = np.asarray(half_width, dtype=float)
        if widths.shape not in ((), (len(names),)) or not np.all(widths > 0):
            raise ValueError(
                f"half_width must be positive: one number, or one for each of {names}."
            )
        return self._series(
            sample_sizes(self._estimates, np.broadcast_to(widths, len(names)), m, alpha),
            "nobs_direct",
        )

    def predict(
        self, x: Any = None, h: Any = None, *, kernel: Kernel | None = None
    ) -> pd.Series | pd.DataFrame:
        """Return E[h(Z) | X = x]: the best guess of each unit's true value.

        Parameters
        ----------
        x : array_like, optional
            On the model's scale, after any transform. By default the indirect sample.
        h : optional
            A function of z, a formula, or a list or dict of these. By default z itself, or for
            categories the indicator of each. Several give a DataFrame.
        kernel : Kernel, optional
            For new rows under a kernel with per-row arguments: the kernel with theirs.
        """
        variables = self.model._variables
        if h is not None:
            parameters = read_parameters(h, variables, caller_environment(1))
        elif self.kernel.z_labels is not None:
            parameters = default_parameters(self.kernel, variables)
        else:
            parameters = [(name, Mean(j)) for j, name in enumerate(variables.names)]
        kernel = self.kernel if kernel is None else kernel
        check_kernel(kernel)
        column = self.model._study.x.column
        if x is not None:
            rows = x if pd.api.types.is_list_like(x) and np.ndim(x) > len(kernel.x_shape) else [x]
            kernel, sample, _ = read_indirect(rows, kernel, None, "raise")
            column = sample.column
        log_density, *means = self._likelihood.posterior_means(
            kernel, column.values, [each for _, each in parameters]
        )
        refuse_rows(
            log_density == -np.inf,
            column.index,
            "No atom of the fitted distribution can produce x",
            "There the posterior is undefined; leave those rows out.",
            column.values,
        )
        frame = pd.DataFrame(
            dict(zip((name for name, _ in parameters), means, strict=True)), column.index
        )
        return frame.iloc[:, 0] if len(parameters) == 1 else frame
