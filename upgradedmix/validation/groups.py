"""Independent groups: side by side."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from upgradedmix._typing import Array
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.student import pooled_df


class GroupedEstimates(Estimates):
    """The parameters of each group in turn, named as ``mean[F]``."""

    def __init__(self, labels: Sequence[Any], parts: Sequence[Estimates]) -> None:
        self.labels, self.parts = labels, parts
        self.names = [
            f"{name}[{label}]"
            for label, part in zip(labels, parts, strict=True)
            for name in part.names
        ]
        self._starts = np.cumsum([0, *(len(part.names) for part in parts)]).tolist()

    @cached_property
    def values(self) -> Array:
        return np.concatenate([part.values for part in self.parts])

    @staticmethod
    def _joined(blocks: Sequence[Array]) -> Array:
        covariance = linalg.block_diag(*blocks)
        missing = np.isnan(covariance.diagonal())
        covariance[missing] = covariance[:, missing] = np.nan
        return covariance

    @cached_property
    def covariance(self) -> Array:
        return self._joined([part.covariance for part in self.parts])

    @cached_property
    def direct_covariance(self) -> Array:
        return self._joined([part.direct_covariance for part in self.parts])

    def planned_covariance(self, m: float | None, n: float) -> Array:
        return self._joined([part.planned_covariance(m, n) for part in self.parts])

    @cached_property
    def reasons(self) -> list[str | None]:
        return [reason for part in self.parts for reason in part.reasons]

    @cached_property
    def limits(self) -> Array:
        return np.concatenate([part.limits for part in self.parts])

    @property
    def leeway(self) -> Array:
        return np.concatenate([part.leeway for part in self.parts])

    @cached_property
    def allowance(self) -> Array:
        return np.concatenate([part.allowance for part in self.parts])

    def _split(self, matrix: Array) -> list[tuple[Estimates, Array]]:
        return list(zip(self.parts, np.split(matrix, self._starts[1:-1], axis=1), strict=True))

    def missteps(self, matrix: Array) -> list[Array]:
        used = [(part, rows) for part, rows in self._split(matrix) if rows.any()]
        return [table for part, rows in used for table in part.missteps(rows)]

    def allowance_of(self, matrix: Array) -> Array:
        blocks = self._split(matrix)
        added, df = np.transpose([part.allowance_of(rows) for part, rows in blocks])
        plain = [np.vecdot(rows @ np.nan_to_num(part.covariance), rows) for part, rows in blocks]
        return np.column_stack([added.sum(axis=1), pooled_df(np.transpose(plain) + added, df, 2)])

    @cached_property
    def shapes(self) -> Array:
        return np.concatenate([part.shapes for part in self.parts])

    def resampled(self, rng: np.random.Generator) -> GroupedEstimates:
        return GroupedEstimates(self.labels, [part.resampled(rng) for part in self.parts])

    def _located(self, index: int) -> tuple[Estimates, int]:
        group = bisect_right(self._starts, index) - 1
        return self.parts[group], index - self._starts[group]

    def default_method(self, index: int) -> str:
        part, within = self._located(index)
        return part.default_method(within)

    def interval(self, index: int, alpha: float, method: str) -> tuple[float, float]:
        part, within = self._located(index)
        return part.interval(within, alpha, method)

    def share_a_profile(self, indices: list[int]) -> bool:
        located = [self._located(j) for j in indices]
        parts = {part for part, _ in located}
        return len(parts) == 1 and parts.pop().share_a_profile([within for _, within in located])

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, float]:
        blocks = self._split(coefficients)
        involved = np.array([block.any(axis=1) for _, block in blocks])
        if np.any(involved.sum(axis=0) > 1):
            raise ValueError("lr_test takes constraints within groups. Compare them by wald_test.")
        tests = [
            part.deviance(block[rows], constants[rows])
            for (part, block), rows in zip(blocks, involved, strict=True)
            if rows.any()
        ]
        return sum(statistic for statistic, _ in tests), sum(df for _, df in tests)


def blocks_of(estimates: Estimates) -> Sequence[Estimates]:
    """Return independent parts, so that variances need no joint matrix of many groups."""
    return estimates.parts if isinstance(estimates, GroupedEstimates) else [estimates]
