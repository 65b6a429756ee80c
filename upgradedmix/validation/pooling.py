"""The mixture of independent groups, each counting by its size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimator import WALD_SAMPLE, Deviance, Estimator, Restrictions
from upgradedmix.inference.linear import Function, Functional, Linear, like
from upgradedmix.routes.samples import spaced
from upgradedmix.validation.averaging import Averaging

_PROBED_GROUPS, _PASSES = 8, 2
_LEAST_DEVIANCE = 1e-9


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

    def possible(self) -> Array:
        chosen = spaced(len(self.parts), _PROBED_GROUPS)
        return np.concatenate([self.parts[group].possible() for group in chosen])

    def linearise(self, functional: Functional) -> Linear:
        linear = super().linearise(functional)
        if not functional.is_step:
            return linear
        limits = np.array([part.linearise(functional).limits for part in self.parts])
        return replace(linear, limits=(limits.min(), limits.max()))

    def prefers_profile(self, linear: Linear) -> bool:
        share = linear.probability
        is_thin = self.n_direct < WALD_SAMPLE if share is None else self._is_rare(share)
        return is_thin and self.parts[0].prefers_profile(replace(linear, centred=None))

    def profile(self, *, linear: bool) -> Deviance:
        """Take any functional by its tangent at the estimate."""
        return partial(self._deviance, [part.profile(linear=True) for part in self.parts])

    def _deviance(
        self, profiles: Sequence[Deviance], restrictions: Restrictions, _: float | None
    ) -> float:
        """Share the change that a restriction demands among the groups, and their sizes.

        Each group's deviance at its part of the change gives it a variance, by which the parts
        are set again. That is the joint profile where the deviances are quadratic.
        """
        function, *others = restrictions(self.distribution)
        if others:
            raise ValueError("lr_test takes one constraint on pooled groups. Use wald_test.")
        means, shares = self._group_means([function])[:, 0], self._shares
        excess, values = shares @ means, function(self.distribution.support)
        if abs(excess) <= 1e-12 * np.abs(values).max():
            return 0.0
        between = shares @ np.square(means - excess) / self._sizes.sum()
        room = np.abs(means - (values.min() if excess > 0 else values.max()))
        changes = excess * (room / (shares @ room) if shares @ room > abs(excess) else 1 + 0 * room)
        for _ in range(_PASSES):
            variances = np.zeros(len(means))
            for group in np.flatnonzero(np.abs(changes) > 1e-6 * abs(excess)).tolist():
                level = means[group] - changes[group]
                moved = like(function, partial(_less, function, level))
                deviance = profiles[group](partial(_only, moved), None)
                variances[group] = changes[group] ** 2 / max(deviance, _LEAST_DEVIANCE)
            total = np.square(shares) @ variances + between
            if not total > 0:
                return np.inf
            changes = excess * shares * variances / total
            if values.min() < 0 < values.max():
                changes = changes.clip(-0.99 * room, 0.99 * room)
        return float(excess**2 / total)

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


def _only(function: Function, _: Distribution) -> list[Function]:
    return [function]


def _less(function: Function, level: float, z: Array) -> Array:
    return function(z) - level
