"""The log-likelihood of any discrete distribution, and its derivatives in the weights."""

import numpy as np
from scipy import special

from upgradedmix._messages import refuse_rows
from upgradedmix._typing import Array
from upgradedmix.inference.posterior import fine_rows, gradient, mixture
from upgradedmix.inference.problem import Problem
from upgradedmix.routes.samples import sort_order, tally

MAX_HESSIAN_ATOMS = 5000


class Objective:
    """The likelihood of ``problem`` at ``weights`` on distinct coded ``points``, in any order."""

    def __init__(self, problem: Problem, points: Array, weights: Array) -> None:
        refuse_rows(weights < 0, None, "weights is negative", "Give masses of 0 or more.", weights)
        if len(tally(points, weights)[0]) < len(points) or not weights.any():
            raise ValueError("support must hold distinct points, and weights some positive mass.")
        self._problem, self._order = problem, sort_order(points)
        self._points, self._weights = points[self._order], weights[self._order]
        direct = problem.direct
        both = np.concatenate([self._points, direct.points])
        merged, counts = tally(both, np.concatenate([np.zeros(len(points)), direct.counts]))
        self._covers = len(merged) == len(points)
        is_atom = tally(both, np.repeat([1.0, 0.0], [len(points), len(direct)]))[1] > 0
        self._counts = counts[is_atom]
        self._held = self._points[self._weights > 0], self._weights[self._weights > 0]

    def value(self) -> float:
        if not self._covers:
            return -np.inf
        rows = fine_rows(self._problem.rows)
        indirect = rows.counts @ mixture(rows.kernel, rows.x, *self._held)[0] if len(rows) else 0.0
        direct = special.xlogy(self._counts, self._weights).sum()
        return float(indirect + direct + self._problem.log_jacobian)

    def _direct_part(self, power: int) -> Array:
        with np.errstate(divide="ignore"):
            return self._counts / np.where(self._counts > 0, self._weights, 1.0) ** power

    def gradient(self) -> Array:
        slopes = gradient(self._problem.rows, *self._held, self._points) + self._direct_part(1)
        return slopes[np.argsort(self._order)]

    def hessian(self) -> Array:
        if len(self._points) > MAX_HESSIAN_ATOMS:
            raise ValueError(
                f"The Hessian is formed for at most {MAX_HESSIAN_ATOMS:,} atoms, and support has "
                f"{len(self._points):,}. Standard errors do not need it: use bse or cov_params."
            )
        hessian = np.diag(-self._direct_part(2))
        rows = fine_rows(self._problem.rows)
        for start in range(0, len(rows), 2000):
            block = rows.take(slice(start, start + 2000))
            log_density = mixture(block.kernel, block.x, *self._held)[0]
            ratios = np.exp(block.kernel.logpdf(block.x, self._points[:, None]) - log_density)
            hessian -= (ratios * block.counts) @ ratios.T
        back = np.argsort(self._order)
        return hessian[np.ix_(back, back)]
