"""Combine exact and noisy measurements of one quantity by nonparametric maximum likelihood."""

from upgradedmix import functionals, kernels
from upgradedmix.model import UpgradedMixture
from upgradedmix.planning import efficient_variance
from upgradedmix.results import UpgradedMixtureResults

__version__ = "0.1.0"

__all__ = [
    "UpgradedMixture",
    "UpgradedMixtureResults",
    "efficient_variance",
    "functionals",
    "kernels",
]
