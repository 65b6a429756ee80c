"""The model: two samples and a kernel."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel

from upgradedmix._typing import Array
from upgradedmix.inference.objective import Objective
from upgradedmix.inference.problem import Problem
from upgradedmix.inputs.columns import Column, aligned, is_partitioned, read_column, read_counts
from upgradedmix.inputs.formula import split_table
from upgradedmix.inputs.options import check_choice, check_share
from upgradedmix.inputs.parameters import Variables, default_parameters, read_parameters
from upgradedmix.inputs.partitioned import reduced_split, reduced_x
from upgradedmix.inputs.reading import check_kernel, read_study, z_shape
from upgradedmix.inputs.scales import condensed
from upgradedmix.inputs.table import Grouping
from upgradedmix.inputs.terms import caller_environment
from upgradedmix.kernels import Censored, Kernel

if TYPE_CHECKING:
    from upgradedmix.results import UpgradedMixtureResults


class UpgradedMixture(LikelihoodModel):
    """The distribution of z, from exact values of it and indirect measurements x.

    Parameters
    ----------
    x : array_like or None
        Indirect measurements, one row each. May be a Dask array or Series.
    z : array_like or None
        Exact values, from other units than those of ``x``.
    kernel : Kernel
        The density of x given z.
    support : (low, high), optional
        Limits on z, one pair per coordinate.
    x_freq, z_freq : array_like, optional
        How many times each row was observed. Whole numbers, not survey weights.
    pairs : (x, z) or (x, z, frequencies), optional
        Units measured both ways. Each is one direct observation, and they estimate whatever
        arguments the kernel leaves out, as ``Normal()`` does.
    missing : {"raise", "drop"}
        What to do with rows that hold NaN.
    """

    def __init__(
        self,
        x: Any,
        z: Any,
        kernel: Kernel,
        *,
        support: Any = None,
        x_freq: Any = None,
        z_freq: Any = None,
        pairs: Any = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> None:
        if is_partitioned(x):
            x, x_freq = reduced_x(x, kernel, x_freq, missing), None
        self._study = study = read_study(x, z, kernel, support, x_freq, z_freq, pairs, missing)
        self._grouping: Grouping | None = None
        given = (z, x) if pairs is None else (z, pairs[1], x)
        self._variables = Variables.of(study.kernel, study.z_names, study.x_names, *given)
        self.kernel = study.kernel
        self.formula: str | None = None
        # statsmodels needs one numeric Series; it cannot hold two samples of unequal length.
        name = ", ".join(self._variables.names)
        super().__init__(pd.Series([0.0], name=name))
        self.endog = self.data.endog = study.x.column.values

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        kernel: Kernel,
        *,
        subset: Any = None,
        support: Any = None,
        freq_weights: Any = None,
        by: Any = None,
        selection_prob: Any = None,
    ) -> Self:
        """Build the model from a table, by a formula that reads as the kernel does: ``"x ~ z"``.

        A row with only x is indirect, with only z direct, and with both a pair. A row with
        neither is dropped and counted.

        Parameters
        ----------
        formula : str
            May hold transforms (``np.log(a) ~ np.log(b)``) and vectors (``x1 + x2 ~ z1 + z2``).
        data : DataFrame
            From pandas or Dask.
        kernel : Kernel
            A per-row argument may name a column, as in ``Normal(scale="se")``.
        subset : array_like, optional
            A boolean mask, or index labels, of the rows to use.
        support : (low, high), optional
            Limits on z after any transform.
        freq_weights : str or array_like, optional
            How many times each row was observed.
        by : str, list of str or array_like, optional
            Fit each group on its own, with its own estimated kernel. Parameters are then named
            as ``mean[F]``, and the results' ``pooled()`` combines the groups.
        selection_prob : str or array_like, optional
            The known probability with which each row was chosen to be measured exactly.
        """
        check_kernel(kernel)
        environment = caller_environment(1)
        if is_partitioned(data):
            unused = {"subset": subset, "by": by, "selection_prob": selection_prob}
            split = reduced_split(formula, data, kernel, freq_weights, environment, **unused)
        else:
            split = split_table(
                formula, data, kernel, subset, freq_weights, by, selection_prob, environment
            )
        model = cls(
            split.x,
            split.z,
            split.kernel,
            support=support,
            x_freq=split.x_freq,
            z_freq=split.z_freq,
            pairs=split.pairs,
        )
        model.formula = formula
        model._study = replace(
            model._study,
            dropped=split.dropped,
            selection=split.selection,
            x_selection=split.x_selection,
        )
        model._grouping = split.grouping
        if split.grouping is not None:
            split.grouping.require_exact(model._study.exact)
        scales = {name: condensed(scale) for name, scale in split.own_scales.items()}
        names = model._study.z_names or list(split.z.columns)
        model._variables = replace(
            model._variables, names=names, own_scales=scales, x_orders=split.x_orders
        )
        model.data.ynames = ", ".join(names)
        return model

    @classmethod
    def from_intervals(
        cls, left: Any, right: Any, *, closed: str = "right", freq_weights: Any = None
    ) -> Self:
        """Build the model from bounds on z. Rows with ``left == right`` are exact.

        Use -inf and inf for a missing bound. ``closed`` says which bounds z may equal.
        """
        low, high = read_column("left", left, ()), read_column("right", right, ())
        order = aligned("right", high.index, len(high), low)
        bounds = pd.DataFrame({"left": low.values, "right": high.values[order]}, low.index)
        for column in (low, Column("right", high.values[order], low.index, None)):
            column.refuse_missing("Use -np.inf or np.inf for a bound that is not known.")
        counts = read_counts("freq_weights", freq_weights, low)
        return cls(bounds, None, Censored(closed), x_freq=None if freq_weights is None else counts)

    def fit(
        self,
        functionals: Any = None,
        *,
        method: Literal["conic", "newton"] = "conic",
        grid: Any = None,
        solver: str | None = None,
        cov_type: Literal["observed", "expected"] = "observed",
        estimator: Literal["auto", "mle", "assisted", "direct", "naive"] = "auto",
        tol: float = 1e-8,
    ) -> UpgradedMixtureResults:
        """Maximise the likelihood over all distributions of z.

        Parameters
        ----------
        functionals : optional
            The parameters to report, as for `UpgradedMixtureResults.functional`. By default the
            mean, standard deviation and quartiles; class probabilities for categories; means,
            standard deviations and correlations for vectors.
        method : {"conic", "newton"}
            "conic" starts from a cvxpy exponential-cone program over grid weights, and "newton"
            leaves that stage out. Both finish with Newton steps, and reach the same fit.
        grid : array_like or int, optional
            The points, or a number of evenly spaced points, at which atoms other than the direct
            values may stand. By default they are found off any grid.
        solver : str, optional
            The cvxpy solver of the cone program. By default Clarabel.
        cov_type : {"observed", "expected"}
            The information from which standard errors come.
        estimator : {"auto", "mle", "assisted", "direct", "naive"}
            "mle" relies on the kernel. "assisted" corrects the mean over the exact rows with
            guesses from x, and holds under a wrong kernel. "direct" uses z alone, and "naive"
            takes every x for z. "auto" is "assisted" if the kernel is estimated or there is a
            ``selection_prob``, and otherwise "mle".
        tol : float
            The optimality gap to reach. N times the gap bounds the log-likelihood still to gain.
        """
        # Half of the package is needed only from here on, as cvxpy is.
        from upgradedmix._model_fit import ModelFit
        from upgradedmix.results import UpgradedMixtureResults

        check_choice("method", method, ("conic", "newton"))
        check_choice("cov_type", cov_type, ("observed", "expected"))
        check_choice("estimator", estimator, ("auto", "mle", "assisted", "direct", "naive"))
        check_share("tol", tol)
        if method == "newton" and solver is not None:
            raise ValueError("solver chooses the cone solver, which method='newton' leaves out.")
        parameters = default_parameters(self.kernel, self._variables)
        if functionals is not None:
            parameters = read_parameters(functionals, self._variables, caller_environment(1))
        options = {
            "method": method,
            "grid": grid,
            "solver": solver,
            "cov_type": cov_type,
            "estimator": estimator,
            "tol": tol,
        }
        fit = ModelFit.of(self._study, self._grouping, self._variables, options)
        return UpgradedMixtureResults(self, fit.estimates(parameters), fit)

    @cached_property
    def _problem(self) -> Problem:
        if self._grouping or self._study.selection is not None or not self.kernel.is_known:
            raise ValueError(
                "loglike, score and hessian are those of one distribution under a known kernel, "
                "without by= or selection_prob=. Build a model with the results' kernel."
            )
        return self._study.design.problem(self.kernel)

    def _objective(self, weights: Any, support: Any) -> Objective:
        problem = self._problem
        masses = read_column("weights", weights, ())
        points = read_column("support", support, z_shape(self.kernel), self.kernel.z_labels)
        points = points.in_order(*self._variables.orders)
        aligned("weights", None, len(masses), points)
        for column in (masses, points):
            column.refuse_missing("Give a number for every atom.")
        return Objective(problem, points.values - problem.origin, masses.values)

    def loglike(self, weights: Any, support: Any) -> float:
        """Return the log-likelihood of the distribution with these ``weights`` on ``support``.

        It is -inf unless the support holds every direct value.
        """
        return self._objective(weights, support).value()

    def score(self, weights: Any, support: Any) -> Array:
        """Return the derivative of `loglike` in each weight: N at every atom of the fit."""
        return self._objective(weights, support).gradient()

    def hessian(self, weights: Any, support: Any) -> Array:
        """Return the second derivatives of `loglike` in the weights, for up to 5,000 atoms."""
        return self._objective(weights, support).hessian()

    def information(self, weights: Any, support: Any) -> Array:
        """Return the observed information, the negative of `hessian`."""
        return np.negative(self.hessian(weights, support))
