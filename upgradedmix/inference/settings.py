"""How a likelihood is to be maximised."""

from collections.abc import Callable, Sequence

from upgradedmix._records import record
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.problem import Problem


@record
class Settings:
    solver: str | None
    """That of the cone program, or None to leave it out."""
    cov_type: str
    tol: float
    names: Sequence[str]
    grid: Callable[[Problem], Problem] | None = None
    """Fixes a problem's atoms."""

    def gridded(self, problem: Problem) -> Problem:
        return problem if self.grid is None else self.grid(problem)

    def solve(
        self, problem: Problem, kind: type[MaximumLikelihood] = MaximumLikelihood
    ) -> MaximumLikelihood:
        return kind.fitted(
            self.gridded(problem),
            solver=self.solver,
            cov_type=self.cov_type,
            tol=self.tol,
            names=self.names,
        )
