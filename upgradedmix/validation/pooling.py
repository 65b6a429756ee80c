"""The mixture of independent groups, each counting by its size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import optimize, special

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimator import (
    WALD_SAMPLE,
    Deviance,
    Estimator,
    Restrictions,
    with_mean,
)
from upgradedmix.inference.linear import Function, Functional, Linear, less, like
from upgradedmix.routes.samples import spaced
from upgradedmix.validation.averaging import Averaging

_PROBED_GROUPS, _PASSES = 8, 2
_LEAST_DEVIANCE, _MOST_DEVIANCE = 1e-4, 1e4


@record
class _TwoLevels:
    """Groups of these ``sizes``, each with a share at ``floors + spans`` and the rest at floors."""

    floors: Array
    spans: Array
    shares: Array
    sizes: Array

    def losses(self, shares: Array) -> Array:
        """Return the deviance of other ``shares``, per draw."""
        upper, lower = (self.shares, shares), (1 - self.shares, 1 - shares)
        return 2 * (special.rel_entr(*upper) + special.rel_entr(*lower))

    def optimum(self, counts: Array) -> tuple[float, Array]:
        """Return the deviance of a pooled mean of 0 and its shares, for ``counts`` of draws."""

        def at(tilt: float) -> tuple[Array, Array]:
            # Each share minimises counts * loss / 2 + sizes * log(1 + tilt * mean): a quadratic.
            rise, base = tilt * self.spans, 1 + tilt * self.floors
            square, constant = rise * (self.sizes - counts), counts * self.shares * base
            linear = counts * (base - self.shares * rise) + rise * self.sizes
            root = np.sqrt(np.maximum(linear**2 - 4 * square * constant, 0))
            shares = np.minimum(2 * constant / (linear + root), self.shares)
            return shares, self.floors + self.spans * shares

        def pooled_mean(tilt: float) -> float:
            means = at(tilt)[1]
            return float(self.sizes @ (means / (1 + tilt * means)))

        tilt = (1e-6 - 1) / self.floors.min()
        if pooled_mean(tilt) < 0:
            tilt = optimize.brentq(pooled_mean, 0, tilt, xtol=1e-12 * tilt)
        shares, means = at(tilt)
        return float(counts @ self.losses(shares) + 2 * self.sizes @ np.log1p(tilt * means)), shares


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
            centred = [less(*pair) for pair in zip(influences, levels, strict=True)]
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

        Each group is taken for a sample from two levels of the function. That problem's optimum
        says where to profile each group, whose deviance there sets the size of its sample.
        """
        fit = self.distribution
        given, *others = restrictions(fit)
        if others:
            raise ValueError("lr_test takes one constraint on pooled groups. Use wald_test.")
        values = given(fit.support)
        if abs(excess := fit.weights @ values) <= 1e-12 * np.abs(values).max():
            return 0.0
        function = like(given, lambda z: np.sign(excess) * given(z))
        means, squares = self._group_means([function, lambda z: np.square(given(z))]).T
        floors = self._floors(function)
        if floors.min() >= 0:
            return sum(profile(with_mean(function, 0.0), None) for profile in profiles)
        room = np.maximum(means - floors, 0.0)
        # The upper level gives the group's own variance; for an event it is the other value.
        spans = room + np.maximum(squares - means**2, 0) / np.where(room > 0, room, np.inf)
        groups = _TwoLevels(floors, spans, room / np.where(room > 0, spans, 1.0), self._sizes)
        # Too small a start makes sure that every group that could move is tried.
        counts = 0.9 * np.array([max(part.n_direct, 1) for part in self.parts])
        for _ in range(_PASSES):
            shares = groups.optimum(counts)[1]
            losses, levels = groups.losses(shares), floors + spans * shares
            for j in np.flatnonzero(self._sizes * losses > _LEAST_DEVIANCE).tolist():
                deviance = profiles[j](with_mean(function, levels[j]), None)
                counts[j] = np.clip(deviance, _LEAST_DEVIANCE, _MOST_DEVIANCE) / losses[j]
        return groups.optimum(counts)[0]

    def _floors(self, function: Function) -> Array:
        """Return the least value of ``function`` to which each group's profile can move mass."""
        own = [function(part.distribution.support) for part in self.parts]
        if len(levels := np.unique(np.concatenate(own))) <= 2:
            levels = np.union1d(levels, function(self.possible()))
        if len(levels) > 2:
            return np.array([values.min() for values in own])
        # An event may lie beyond all the places that were tried.
        return np.full(len(own), levels[0] - (len(levels) == 1))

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
