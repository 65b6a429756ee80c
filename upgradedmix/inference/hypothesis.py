"""The result of a chi-square test."""

import math
from dataclasses import dataclass

from scipy import linalg, special

from upgradedmix._typing import Array


@dataclass(frozen=True)
class ChiSquareTest:
    """A ``statistic`` that is chi-square on ``df`` degrees of freedom under the hypothesis."""

    name: str
    statistic: float
    df: float
    """NaN if it has no such law. Only a statistic of 0 or infinity has a p-value then."""

    @property
    def pvalue(self) -> float:
        if self.statistic in (0, math.inf):
            return float(self.statistic == 0)
        return float(special.chdtrc(self.df, self.statistic))

    def __repr__(self) -> str:
        return (
            f"<{self.name}: statistic={self.statistic:.4g}, df={self.df}, pvalue={self.pvalue:.4g}>"
        )


def wald_test(
    name: str, difference: Array, covariance: Array, least: float
) -> ChiSquareTest | None:
    """Test ``difference`` in the directions whose variance is above ``least``, if any is."""
    inverse, rank = linalg.pinvh(covariance, atol=least, rtol=0, return_rank=True)
    return ChiSquareTest(name, float(difference @ inverse @ difference), rank) if rank else None
