"""The result of a chi-square test."""

from dataclasses import dataclass

from scipy import linalg, special

from upgradedmix._typing import Array


@dataclass(frozen=True)
class ChiSquareTest:
    """A ``statistic`` that is chi-square on ``df`` degrees of freedom under the hypothesis."""

    name: str
    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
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
