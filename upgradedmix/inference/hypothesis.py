"""The result of a chi-square test."""

from dataclasses import dataclass

from scipy import special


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
