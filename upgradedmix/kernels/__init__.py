"""Kernels: the density p(x | z) of an indirect measurement x given the true value z."""

from upgradedmix.kernels._additive import Additive
from upgradedmix.kernels._base import Kernel
from upgradedmix.kernels._censored import Censored
from upgradedmix.kernels._counts import Binomial, Poisson
from upgradedmix.kernels._custom import Custom
from upgradedmix.kernels._exponential import ExponentialFamily
from upgradedmix.kernels._gamma import Gamma
from upgradedmix.kernels._location_scale import NormalLocationScale
from upgradedmix.kernels._misclassification import Misclassification
from upgradedmix.kernels._multivariate import MultivariateNormal
from upgradedmix.kernels._noise_families import Laplace, Logistic, Normal, StudentT
from upgradedmix.kernels._rounded import Rounded
from upgradedmix.kernels._uniform import ShiftedUniform, UniformScale
from upgradedmix.kernels._window import Window

__all__ = [
    "Additive",
    "Binomial",
    "Censored",
    "Custom",
    "ExponentialFamily",
    "Gamma",
    "Kernel",
    "Laplace",
    "Logistic",
    "Misclassification",
    "MultivariateNormal",
    "Normal",
    "NormalLocationScale",
    "Poisson",
    "Rounded",
    "ShiftedUniform",
    "StudentT",
    "UniformScale",
    "Window",
]
