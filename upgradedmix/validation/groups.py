"""Independent groups: side by side, or pooled by their sizes."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimates import Estimates
from upgradedmix.inference.estimator import Deviance, Estimator
from upgradedmix.inference.linear import Function
from upgradedmix.validation.averaging import Averaging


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

    def resampled(self, rng: np.random.Generator) -> "GroupedEstimates":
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

    def deviance(self, coefficients: Array, constants: Array) -> float:
        blocks = np.split(coefficients, self._starts[1:-1], axis=1)
        involved = np.array([block.any(axis=1) for block in blocks])
        if np.any(involved.sum(axis=0) > 1):
            raise ValueError("lr_test takes constraints within groups. Compare them by wald_test.")
        return sum(
            part.deviance(block[rows], constants[rows])
            for part, block, rows in zip(self.parts, blocks, involved, strict=True)
            if rows.any()
        )


def blocks_of(estimates: Estimates) -> Sequence[Estimates]:
    """Return independent parts, so that variances need no joint matrix of many groups."""
    return estimates.parts if isinstance(estimates, GroupedEstimates) else [estimates]


class Pooled(Estimator):
    """The mixture of groups. Their ``sizes`` are a sample too, which adds to the variance."""

    def __init__(self, parts: Sequence[Any], sizes: Array) -> None:
        self.parts, self._sizes, self._shares = parts, sizes, sizes / sizes.sum()
        self.name = parts[0].name
        self.n_direct = sum(part.n_direct for part in parts)
        self.n_indirect = sum(part.n_indirect for part in parts)

    @cached_property
    def distribution(self) -> Distribution:  # type: ignore[override]
        return mixed([part.distribution for part in self.parts], self._shares)

    @property
    def no_standard_errors(self) -> str | None:
        reason = next(filter(None, (part.no_standard_errors for part in self.parts)), None)
        return reason and f"in one of the groups {reason}"

    def _group_means(self, functions: Sequence[Function]) -> Array:
        fits = [part.distribution for part in self.parts]
        return np.array([[fit.weights @ each(fit.support) for each in functions] for fit in fits])

    def _combined(self, influences: Sequence[Function], within: Any, total: float) -> Array:
        """Add up ``within(part, centred influences, share)``, and the variance of the shares."""
        means = self._group_means(influences)
        apart = means - self._shares @ means
        covariance = (apart.T * self._shares) @ apart / total
        for part, share, levels in zip(self.parts, self._shares, means, strict=True):
            centred = [partial(_less, *pair) for pair in zip(influences, levels, strict=True)]
            covariance += share**2 * within(part, centred, share)
        return covariance

    def covariance(self, influences: Sequence[Function]) -> Array:
        return self._combined(influences, lambda part, h, _: part.covariance(h), self._sizes.sum())

    def band_covariance(self, influences: Sequence[Function]) -> Array:
        return self._combined(
            influences, lambda part, h, _: part.band_covariance(h), self._sizes.sum()
        )

    def direct_covariance(self, influences: Sequence[Function]) -> Array:
        return self._combined(
            influences, lambda part, h, _: part.direct_covariance(h), self._sizes.sum()
        )

    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        """Return the covariance when both samples are shared among the groups by their sizes."""
        return self._combined(
            influences, lambda part, h, s: part.planned_covariance(h, s * m, s * n), m + n
        )

    def profile(self, *, linear: bool) -> Deviance:
        raise ValueError(
            "Pooled groups have no likelihood to profile. Use the default or bootstrap "
            "intervals, and wald_test."
        )

    def resampled(self, rng: np.random.Generator) -> "Pooled":
        sizes = rng.multinomial(round(self._sizes.sum()), self._shares)
        return type(self)([part.resampled(rng) for part in self.parts], np.maximum(sizes, 1e-9))


class PooledAveraging(Averaging, Pooled):
    def _group_means(self, functions: Sequence[Function]) -> Array:
        return np.array([part.means(functions) for part in self.parts])

    def means(self, functions: Sequence[Function]) -> Array:
        return self._shares @ self._group_means(functions)

    def fourth_moment(self, influence: Function) -> float:
        return float(self._shares**4 @ [part.fourth_moment(influence) for part in self.parts])

    @property
    def error_variance(self) -> float:
        return float(self._shares**3 @ [part.error_variance for part in self.parts])

    @cached_property
    def anchor(self) -> Distribution:
        return mixed([part.anchor for part in self.parts], self._shares)

    @cached_property
    def exact(self) -> Distribution:
        return mixed([part.exact for part in self.parts], self._shares)

    @cached_property
    def reference(self) -> Distribution:
        return mixed([part.reference for part in self.parts], self._shares)


def pooled(parts: Sequence[Estimator], sizes: Array) -> Estimator:
    return (PooledAveraging if isinstance(parts[0], Averaging) else Pooled)(parts, sizes)


def _less(function: Function, level: float, z: Array) -> Array:
    return function(z) - level
