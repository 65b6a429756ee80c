"""The precision of a study that is still to be done."""

from typing import Any

import pandas as pd

from upgradedmix.inference.planning import efficient_variances
from upgradedmix.inputs.options import check_count
from upgradedmix.inputs.parameters import Variables, read_parameters
from upgradedmix.inputs.reading import check_kernel
from upgradedmix.inputs.terms import caller_environment
from upgradedmix.kernels import Kernel


def efficient_variance(h: Any, eta: Any, kernel: Kernel, m: int, n: int) -> float | pd.Series:
    """Return the large-sample variance of the estimate of ``h``, if z has distribution ``eta``.

    It is NaN where there is no normal limit, as for a quantile of a discrete ``eta``.

    Parameters
    ----------
    h
        As for `UpgradedMixtureResults.functional`. Several parameters give a Series.
    eta
        A SciPy distribution, or a fitted ``distribution``. For a vector z, a multivariate normal
        or a list of independent distributions; for categories, a dict of probabilities.
    kernel : Kernel
    m, n : int
        The numbers of indirect and of direct observations.
    """
    check_kernel(kernel)
    if not kernel.is_known or kernel.column_names:
        raise ValueError(
            f"efficient_variance needs a kernel whose arguments are numbers; got {kernel!r}."
        )
    check_count("m", m, 0)
    check_count("n", n, 1)
    names, functionals = zip(
        *read_parameters(h, Variables.of(kernel, None), caller_environment(1)), strict=True
    )
    variances = efficient_variances(functionals, eta, kernel, m, n)
    return float(variances[0]) if len(names) == 1 else pd.Series(variances, list(names))
