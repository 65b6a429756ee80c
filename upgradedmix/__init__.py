"""Combine exact and noisy measurements of one quantity by nonparametric maximum likelihood."""

from typing import TYPE_CHECKING

from upgradedmix import functionals, kernels
from upgradedmix.model import UpgradedMixture
from upgradedmix.planning import efficient_variance

if TYPE_CHECKING:
    from upgradedmix.results import UpgradedMixtureResults

__version__ = "0.1.0"

__all__ = [
    "UpgradedMixture",
    "UpgradedMixtureResults",
    "efficient_variance",
    "functionals",
    "kernels",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> type[UpgradedMixtureResults]:
    """Load the results, and all that is behind them, on first use."""
    if name != "UpgradedMixtureResults":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from upgradedmix.results import UpgradedMixtureResults

    return UpgradedMixtureResults
