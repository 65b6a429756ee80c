"""The array-valued statsmodels results behind the public ones, for t and Wald tests."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import patsy
from scipy import linalg, special
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults
from statsmodels.tools.sm_exceptions import ValueWarning

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.student import (
    added_covariance,
    critical_value,
    student_pvalue,
    student_shifts,
)
from upgradedmix.validation.groups import blocks_of


def read_constraints(constraints: Any, names: list[str]) -> tuple[Array, Array]:
    """Return R and q of ``R @ params = q``, from any form that statsmodels takes."""
    try:
        parsed = patsy.DesignInfo(names).linear_constraint(constraints)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"The hypothesis {constraints!r} cannot be read: {getattr(error, 'message', error)}. "
            f"The parameters are {listing(names)}; write them exactly so."
        ) from None
    return parsed.coefs, parsed.constants[:, 0]


class StudentContrasts(ContrastResults):
    """t tests that reject just the values outside the default t intervals, skewed as those are."""

    def __init__(self, effect: Array, constants: Array, sd: Array, df: Array, shapes: Array):
        t = (effect - constants) / np.where(sd > 0, sd, np.nan)
        super().__init__(t=t, sd=sd, effect=effect, df_denom=df)
        self._laws = np.column_stack([df, shapes])
        self.pvalue = np.squeeze(list(map(student_pvalue, t, *self._laws.T, strict=True)))

    def conf_int(self, alpha: float = 0.05) -> Array:
        shifts = np.array([student_shifts(alpha, 1.0, *law) for law in self._laws])
        return self.effect[:, None] + self.sd[:, None] * shifts


class ArrayResults(LikelihoodModelResults):
    """A NaN parameter gives NaN in the tests that involve it, and spoils no others."""

    cov_type: str

    # statsmodels needs finite residual degrees of freedom; this many make its F a chi-square.
    df_resid = 1e10

    def __init__(self, model: Any, estimates: Estimates) -> None:
        super().__init__(model, estimates.values)
        self._estimates = estimates
        self._cache: dict[str, Any] = {}

    @cached_property
    def cov_params_default(self) -> Array:
        return self._estimates.covariance

    @cached_property
    def bse(self) -> Array:
        parts = blocks_of(self._estimates)
        return np.sqrt(np.concatenate([part.covariance.diagonal() for part in parts]))

    @cached_property
    def tvalues(self) -> Array:
        return self.params / np.where(self.bse > 0, self.bse, np.nan)

    @cached_property
    def pvalues(self) -> Array:
        """Those of `t_test`, which allow for a small sample."""
        added, df = self._estimates.allowance.T
        spreads = np.hypot(self.bse, np.sqrt(added))
        t = self.params / np.where(spreads > 0, spreads, np.nan)
        return np.array(list(map(student_pvalue, t, df, *self._estimates.shapes.T, strict=True)))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return the intervals that invert `t_test`."""
        return self.t_test(np.eye(len(self.params))).conf_int(alpha)

    def _finite(self) -> LikelihoodModelResults:
        finite = LikelihoodModelResults(
            self.model, np.nan_to_num(self.params), np.nan_to_num(self.cov_params_default)
        )
        finite.df_resid = self.df_resid
        return finite

    def _spoiled(self, matrix: Array, cov_p: Any = None) -> Array:
        variances = np.diagonal(self.cov_params_default if cov_p is None else cov_p)
        return np.any(matrix[:, np.isnan(variances + self.params)] != 0, axis=1)

    def _spreads(self, matrix: Array, cov_p: Any) -> Array:
        """Return the standard error of each row, and 0 where it is only rounding."""
        covariance = np.nan_to_num(self.cov_params_default if cov_p is None else np.asarray(cov_p))
        variances = np.vecdot(matrix @ covariance, matrix)
        rounding = 1e-14 * np.square(matrix) @ covariance.diagonal()
        return np.sqrt(np.where(variances > rounding, variances, 0.0))

    def _allowance(self, matrix: Array, cov_p: Any) -> Array:
        """Return each row's added variance and degrees of freedom; none for a user's ``cov_p``."""
        return self._estimates.allowance_of(matrix * (cov_p is None)).T

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        if r_matrix is None or cov_p is not None:
            return super().cov_params(r_matrix, column, scale, cov_p, other)
        product = self._finite().cov_params(r_matrix, column, scale, None, other)
        rows, columns = (
            self._spoiled(np.atleast_2d(side))
            for side in (r_matrix, r_matrix if other is None else other)
        )
        return np.where((rows[:, None] | columns).reshape(np.shape(product)), np.nan, product)[()]

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        matrix, constants = read_constraints(r_matrix, self._estimates.names)
        with np.errstate(invalid="ignore"):
            test = self._finite().t_test((matrix, constants), cov_p=cov_p, use_t=use_t)
        test.sd = self._spreads(matrix, cov_p).reshape(np.shape(test.sd))
        added, df = self._allowance(matrix, cov_p)
        if np.isfinite(df).any():
            sd = np.sqrt(np.ravel(test.sd) ** 2 + added)
            df, shapes = np.minimum(df, self.df_resid), self._estimates.shapes_of(matrix)
            test = StudentContrasts(test.effect, constants, sd, df, shapes)
        spoiled = self._spoiled(matrix, cov_p)
        test.effect = np.where(
            np.any(matrix[:, np.isnan(self.params)] != 0, axis=1), np.nan, test.effect
        )
        # statsmodels reports t = 0 for a standard error of 0, whatever the estimate.
        untestable = spoiled | (np.ravel(test.sd) == 0)
        for name, rows in (
            ("sd", spoiled),
            ("statistic", untestable),
            ("tvalue", untestable),
            ("pvalue", untestable),
        ):
            value = getattr(test, name)
            setattr(test, name, np.where(rows.reshape(np.shape(value)), np.nan, value))
        return test

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        matrix, constants = read_constraints(r_matrix, self._estimates.names)
        finite = self._finite()
        options = cov_p, invcov, use_f, df_constraints, scalar
        if invcov is not None:
            return finite.wald_test((matrix, constants), *options)
        added, df = self._allowance(matrix, cov_p)
        spreads = np.hypot(self._spreads(matrix, cov_p), np.sqrt(added))
        if self._spoiled(matrix, cov_p).any() or not spreads.any():
            return self._undefined_test(matrix, bool(use_f))
        # In unequal units the pseudo-inverse would silently drop the small constraints.
        spreads[spreads == 0] = 1.0
        matrix, constants = matrix / spreads[:, None], constants / spreads
        if np.isinf(df).all():
            return finite.wald_test((matrix, constants), *options)
        test = self._student_f_test(matrix, constants, df_constraints, scalar)
        if use_f:
            return test
        scaled = ContrastResults(
            statistic=test.fvalue * test.df_num, df_denom=test.df_num, distribution="chi2"
        )
        scaled.distribution, scaled.pvalue = "scaled F", test.pvalue
        return scaled

    def _student_f_test(
        self, matrix: Array, constants: Array, rank: int | None, scalar: bool
    ) -> ContrastResults:
        """Make the allowance for a small sample, in a way that no restatement changes."""
        estimates, gaps = self._estimates, matrix @ np.nan_to_num(self.params) - constants
        covariance = matrix @ np.nan_to_num(self.cov_params_default) @ matrix.T
        ordered = self.model.kernel.dim == 1 and not self.model.kernel.categorical
        for table in estimates.missteps(matrix):
            covariance += added_covariance(table, ordered=ordered)
        inverse, found = linalg.pinvh(covariance, rtol=1e-13, return_rank=True)
        if found < len(gaps):
            message = f"Only {found} of the {len(gaps)} constraints are free to vary, and tested."
            warnings.warn(message, ValueWarning, stacklevel=3)
        # The statistic is the squared t of one sum of the constraints, which lends it its law.
        t, worst = np.sqrt(abs(gaps @ inverse @ gaps)), (gaps @ inverse @ matrix)[None]
        df, rank = min(estimates.allowance_of(worst)[0, 1], self.df_resid), rank or found
        statistic = t * t / rank if scalar else np.full((1, 1), t * t / rank)
        test = ContrastResults(F=statistic, df_denom=df, df_num=rank)
        t = min(t, critical_value(student_pvalue(t, df, *estimates.shapes_of(worst)[0]), df))
        test.pvalue = special.fdtrc(rank, df, t * t / rank)
        return test

    def _undefined_test(self, matrix: Array, use_f: bool) -> ContrastResults:
        self.warn_undefined(matrix)
        if use_f:
            return ContrastResults(F=np.nan, df_denom=self.df_resid, df_num=len(matrix))
        return ContrastResults(statistic=np.nan, df_denom=len(matrix), distribution="chi2")

    def warn_undefined(self, matrix: Array) -> None:
        """Say why the test of ``matrix`` is NaN."""
        involved = zip(
            self._estimates.names, self._estimates.reasons, np.any(matrix != 0, axis=0), strict=True
        )
        reasons = [f"{name}: {reason}" for name, reason, used in involved if used and reason]
        warnings.warn(
            f"The test is NaN. {'; '.join(reasons) or 'Its standard error is 0'}.",
            ValueWarning,
            stacklevel=4,
        )
