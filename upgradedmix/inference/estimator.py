"""What an estimator of the distribution of z offers to inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from upgradedmix._blocks import blocks
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function, Functional, Linear, integrals, less
from upgradedmix.inference.shapes import shape_of_draws

type Restrictions = Callable[[Distribution], Sequence[Function]]
"""Gives, near a distribution, functions of z that a hypothesis requires to integrate to 0."""

type Deviance = Callable[[Restrictions, float | None], float]
"""Gives twice the log-likelihood that a hypothesis costs; inf if nothing meets it.

Given the level that is sought, it may be rough where it is far from that.
"""


# Wald intervals hold their level with this many direct observations on each side of a threshold,
# and more if indirect ones outnumber them.
_WALD_COUNT = 50

WALD_SAMPLE = 30
"""What x cannot identify rests on the direct sample alone, which must be this large."""


def with_mean(function: Function, mean: float) -> Restrictions:
    return lambda _: [less(function, mean)]


def shrunk(
    profile: Deviance, fit: Distribution, covariances: Callable[..., tuple[Array, Array]]
) -> Deviance:
    """Shrink a ``profile`` by the ratio of ``covariances``: the part it sees, and the whole."""

    def deviance(restrictions: Restrictions, level: float | None) -> float:
        restriction, *others = restrictions(fit)
        if others:
            raise ValueError(
                "With an estimated kernel or pooled groups lr_test takes one constraint. Use "
                "wald_test for several."
            )
        centred = [less(restriction, integrals([restriction], fit)[0])]
        part, total = (each.item() for each in covariances(centred))
        share = part / total if 1e-9 * total < part < total else 1.0
        return share * profile(restrictions, level and level / share)

    return deviance


class Estimator(ABC):
    name: str
    """The value of ``estimator=`` that gives this."""

    distribution: Distribution
    n_direct: int
    n_indirect: int
    profiles_sums = True
    """Whether `profile` finds out that no distribution meets a sum of restrictions."""

    @property
    def no_standard_errors(self) -> str | None:
        """Why no parameter has a standard error, if that is so."""
        return None

    @property
    def placed(self) -> Distribution:
        """The distribution, with any mass whose place is unknown as near as it can be."""
        return self.distribution

    @property
    def breaks(self) -> Array:
        """The values of z at which the likelihood of some row jumps, if it is otherwise flat."""
        return np.empty(0)

    @property
    def unbounded(self) -> Estimator:
        """This estimator without a default support that only steadies it."""
        return self

    @abstractmethod
    def possible(self) -> Array:
        """Return values that z could take, among the fitted ones and well beyond them."""

    def cdf_range(self) -> tuple[Array, Array]:
        """Return the finite steps of a scalar z, and the least and greatest estimate at each."""
        fit = self.distribution
        finite = np.isfinite(fit.support)
        return fit.support[finite], np.broadcast_to(fit.cumulative[finite], (2, finite.sum()))

    def linearise(self, functional: Functional) -> Linear:
        return functional.linearise(self.distribution)

    @abstractmethod
    def covariance(self, influences: Sequence[Function]) -> Array:
        """Return the covariance of the estimates of ``∫ influence``, for centred influences."""

    def direct_covariance(self, influences: Sequence[Function]) -> Array:
        """Return the covariance that the direct sample alone would give."""
        return self.unit_covariance(influences) / (self.n_direct or np.nan)

    def unit_covariance(self, influences: Sequence[Function]) -> Array:
        """Return the covariance of the influences at one draw from the distribution."""
        support, weights = self.distribution.support, self.distribution.weights
        total = np.zeros((len(influences),) * 2)
        for block in blocks(len(weights)):
            values = np.array([influence(support[block]) for influence in influences])
            total += (values * weights[block]) @ values.T
        return total

    @abstractmethod
    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        """Return the covariance to expect from m indirect and n direct observations."""

    def band_covariance(self, influences: Sequence[Function]) -> Array:
        """Return the covariance from which a band is drawn: the expected one, if there is one.

        Under a rough kernel the observed one spikes between close atoms, which a maximum finds.
        """
        try:
            return self.planned_covariance(influences, self.n_indirect, self.n_direct)
        except ValueError:
            return self.covariance(influences)

    def bias(self, functions: Sequence[Function]) -> Array:
        """Return a noisy guess of the bias in the mean of each function, for sums of many fits."""
        return np.zeros(len(functions))

    def prefers_profile(self, linear: Linear) -> bool:
        """Whether the default interval of this parameter is the profile one."""
        return False

    def shape(self, linear: Linear, error: float) -> Array:
        """Return the skewness and excess kurtosis of an estimate with this ``error``."""
        return shape_of_draws(self.placed, linear.influence, error)

    def _is_rare(self, probability: float) -> bool:
        """Whether too few direct observations fall on one side of an event for a Wald interval."""
        n, m = self.n_direct, self.n_indirect
        rarer = n * min(probability, 1 - probability)
        return bool(rarer < _WALD_COUNT * np.sqrt(max(m / max(n, 1), 1)))

    def profile(self, *, linear: bool) -> Deviance:
        """Return the deviance for one series of like hypotheses, each fitted from the last."""
        raise ValueError(
            f"estimator={self.name!r} has no likelihood to profile. Use Wald or bootstrap "
            "intervals and wald_test, or fit with estimator='mle'."
        )

    @abstractmethod
    def resampled(self, rng: np.random.Generator) -> Estimator:
        """Return this estimator on a bootstrap resample."""
