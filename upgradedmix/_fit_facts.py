"""What results tell of the fit itself, whichever parameters they hold."""

from typing import Any

import pandas as pd

from upgradedmix._model_fit import ModelFit
from upgradedmix._prediction import predictions
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.functionals import Mean
from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.inputs.options import check_share
from upgradedmix.inputs.parameters import default_parameters, read_parameters
from upgradedmix.inputs.samples import Samples
from upgradedmix.inputs.terms import caller_environment
from upgradedmix.kernels import Kernel


def _fact(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self._fit, name), doc=doc)


class FitFacts:
    """With ``by=``, sizes and log-likelihoods are sums over the groups, and the gap the worst."""

    _fit: ModelFit
    model: Any

    estimator: str = _fact("estimator", 'Which estimator: "mle", "assisted", "direct" or "naive".')
    fit_options: dict[str, Any] = _fact("fit_options", "The keywords that were given to ``fit``.")
    distribution: Distribution = _fact(
        "distribution",
        "The maximum-likelihood distribution of z; with ``by=``, the mixture of the groups'.\n\n"
        "Under the assisted estimator it only assists, and ``params`` are not its functionals.",
    )
    kernel: Kernel = _fact("kernel", "The kernel that was used; with ``by=``, as it was given.")
    kernel_params: pd.DataFrame = _fact(
        "kernel_params", "The ``estimate`` and ``std_err`` of each estimated kernel argument."
    )
    support_limits: tuple[Any, Any] = _fact(
        "support_limits", "The lower and upper limits within which the distribution was sought."
    )
    llf: float = _fact("llf", "The maximised log-likelihood.")
    converged: bool = _fact("converged", "Whether `optimality_gap` is within the fit's ``tol``.")
    optimality_gap: float = _fact(
        "optimality_gap", "The certificate: `nobs` times this bounds the log-likelihood to gain."
    )
    mle_retvals: dict[str, Any] = _fact(
        "mle_retvals", "The cone solver and its status, and the work that followed."
    )
    nobs: int = _fact("nobs", "The number of observations used.")
    nobs_direct: int = _fact("nobs_direct", "The number of exact observations, pairs included.")
    nobs_indirect: int = _fact("nobs_indirect", "The number of indirect observations used.")
    nobs_pairs: int = _fact("nobs_pairs", "The number of units measured both ways.")
    nobs_dropped: int = _fact("nobs_dropped", "The number left out as missing or uninformative.")
    weighted: bool = _fact("weighted", "Whether the model has a ``selection_prob``.")
    by: str | None = _fact("by", "The name of the grouping variable, if there is one.")
    is_pooled: bool = _fact("is_pooled", "Whether these results came from ``pooled()``.")
    samples: Samples = _fact("samples", "The data, as arrays on the model's scale.")
    pair_checks: dict[str, ChiSquareTest] = _fact(
        "pair_checks", "Tests that the pairs are a random subsample, and follow the kernel."
    )
    diagnostics: list[str] = _fact(
        "diagnostics", "A sentence for each of `pair_checks` that rejects at 1%."
    )

    def spec_test(self) -> ChiSquareTest:
        """Test that both samples fit one distribution through this known kernel."""
        return self._fit.spec_test()

    def cdf_band(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``cdf`` with a simultaneous band, ``lower`` to ``upper``, indexed by z.

        Each row holds from its z up to the next, and a censoring interval that holds mass has a
        row for each end. With ``by=`` each group has its own band.
        """
        check_share("alpha", alpha)
        return self._fit.cdf_band(alpha)

    def predict(
        self, x: Any = None, h: Any = None, *, kernel: Kernel | None = None
    ) -> pd.Series | pd.DataFrame:
        """Return E[h(Z) | X = x]: the best guess of each unit's true value.

        Parameters
        ----------
        x : array_like, optional
            On the model's scale, or a table with the raw columns that the formula transforms. By
            default the indirect sample.
        h : optional
            A function of z, a formula, or a list or dict of these. By default z itself, or for
            categories the indicator of each. Several give a DataFrame.
        kernel : Kernel, optional
            For new rows under a kernel with per-row arguments: the kernel with theirs, which may
            name columns of ``x``.
        """
        variables = self.model._variables
        if h is not None:
            parameters = read_parameters(h, variables, caller_environment(1))
        elif self.kernel.categorical:
            parameters = default_parameters(self.model.kernel, variables)
        else:
            parameters = [(name, Mean(j)) for j, name in enumerate(variables.names)]
        frame = predictions(self._fit, x, parameters, kernel, variables)
        return frame.iloc[:, 0] if len(parameters) == 1 else frame
