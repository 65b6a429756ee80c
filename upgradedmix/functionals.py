"""Functionals of the distribution of z, for ``fit`` and ``functional``.

``of`` chooses the variable: a coordinate's position or name, a function of z, or an expression as
in a functional formula. By default it is z.
"""

from upgradedmix.inference.functionals import Cdf, Corr, Gini, Mean, Sf, Std, Var
from upgradedmix.inference.quantile import Quantile
from upgradedmix.inference.smooth import Smooth

__all__ = ["Cdf", "Corr", "Gini", "Mean", "Quantile", "Sf", "Smooth", "Std", "Var"]
