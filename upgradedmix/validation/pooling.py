"""The mixture of independent groups, each counting by its size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import optimize, special

from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution, mixed
from upgradedmix.inference.estimator import (
    WALD_SAMPLE,
    Deviance,
    Estimator,
    Restrictions,
    shrunk,
    with_mean,
)
from upgradedmix.inference.linear import Function, Functional, Linear, integrals, less, like
from upgradedmix.routes.samples import distinct, spaced
from upgradedmix.validation.averaging import Averaging

_PROBED_GROUPS, _PASSES, _SETTLED = 8, 6, 3e-3
_MANY_GROUPS = 5
# A change by this share of the deviance's distance from the level sought decides nothing.
_DECIDED = 0.3
_NEAR_A_GROUP, _NEAR = 0.005, 0.25
_LEAST_DEVIANCE, _IMPOSSIBLE = 1e-4, 1e4
# The shares of its way to a function's floor by which a group's mean may move.
_MOVES = special.expit(np.r_[-np.inf, np.linspace(-13, 13, 600), 14:30])


class Pooled(Estimator):
    """The mixture of groups. Their ``sizes`` are a sample too, which adds to the variance."""

    profiles_sums = False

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
        return np.array([integrals(functions, part.distribution) for part in self.parts])

    def _combined(self, influences: Sequence[Function], within: Any, total: float) -> Array:
        """Add up ``within(part, centred influences, share)``, and the variance of the shares."""
        means = self._group_means(influences)
        apart = means - self._shares @ means
        covariance = (apart.T * self._shares) @ apart / total
        for part, share, levels in zip(self.parts, self._shares, means, strict=True):
            centred = [less(*pair) for pair in zip(influences, levels, strict=True)]
            covariance += share**2 * within(part, centred, share)
        return covariance

    def _covariances(self, influences: Sequence[Function]) -> tuple[Array, Array]:
        """Return the covariance of sampling alone, and with the squared bias."""
        total = self._sizes.sum()
        sampling = self._combined(influences, lambda part, h, _: part.covariance(h), total)
        return sampling, sampling + self._squared_bias(influences)

    def _squared_bias(self, influences: Sequence[Function]) -> Array:
        """Each group's bias is small next to its own error, but adds up while the errors cancel."""
        if self.name != "mle" or len(self.parts) < _MANY_GROUPS:
            return np.zeros((len(influences),) * 2)
        support, shared = self.distribution.support, np.zeros(len(influences))
        # A probability has little bias, and the guess of it is mostly noise.
        if used := [j for j, each in enumerate(influences) if len(distinct(each(support))) > 2]:
            functions = [influences[j] for j in used]
            parts = self._shares[:, None] * [part.bias(functions) for part in self.parts]
            total, noise = parts.sum(axis=0), np.square(parts).sum(axis=0)
            shared[used] = np.sign(total) * np.sqrt(np.maximum(total**2 - noise, 0))
        return np.outer(shared, shared)

    def covariance(self, influences: Sequence[Function]) -> Array:
        return self._covariances(influences)[1]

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
        sampling = self._combined(
            influences, lambda part, h, s: part.planned_covariance(h, s * m, s * n), m + n
        )
        return sampling + self._squared_bias(influences) * self._sizes.sum() / (m + n)

    def shape(self, linear: Linear, error: float) -> Array:
        squared_bias = self._squared_bias([linear.influence]).item()
        return super().shape(linear, np.sqrt(error**2 - squared_bias) if squared_bias else error)

    @cached_property
    def unbounded(self) -> Pooled:
        parts = [part.unbounded for part in self.parts]
        return self if parts == list(self.parts) else type(self)(parts, self._sizes)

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
        return is_thin and self.parts[0].prefers_profile(linear)

    def profile(self, *, linear: bool) -> Deviance:
        """Take any functional by its tangent at the estimate."""
        deviance = partial(self._deviance, [part.profile(linear=True) for part in self.parts])
        return shrunk(deviance, self.distribution, self._covariances)

    def _deviance(
        self, profiles: Sequence[Deviance], restrictions: Restrictions, level: float | None
    ) -> float:
        """Share the change that a restriction demands among the groups, and their sizes.

        Each group's deviance is first taken for a binomial one, and then bent through its profile
        at the parts of the change that it is given.
        """
        fit = self.distribution
        (given,) = restrictions(fit)
        values = given(fit.support)
        if abs(excess := fit.weights @ values) <= 1e-12 * np.abs(values).max():
            return 0.0
        function = like(given, lambda z: np.sign(excess) * given(z))
        means, squares = self._group_means([function, lambda z: np.square(given(z))]).T
        room = np.maximum(means - self._floors(function), 0)[:, None]
        levels = means[:, None] - room * _MOVES
        if levels.min() >= 0:
            return sum(profile(with_mean(function, 0.0), None) for profile in profiles)
        scores = _binomial_scores(room, np.maximum(squares - means**2, 0)[:, None])
        # Too small a first sample makes sure that every group that could move is tried.
        roots = scores * np.sqrt([[0.9 * max(part.n_direct, 1)] for part in self.parts])
        known = [{0.0: 0.0} for _ in profiles]
        # The errors of interpolating between a group's fits average out over many groups.
        near = min(_NEAR_A_GROUP * len(profiles), _NEAR)
        total, chosen = _shared(roots, levels, self._sizes)
        for done in range(_PASSES):
            for j, k in enumerate(chosen):
                score = scores[j, k]
                is_new = all(abs(score - each) > near * each for each in known[j])
                if is_new and self._sizes[j] * score**2 > _LEAST_DEVIANCE:
                    deviance = profiles[j](with_mean(function, levels[j, k]), None)
                    known[j][score] = np.sqrt(np.nan_to_num(deviance, posinf=_IMPOSSIBLE))
                    tried, found = zip(*sorted(known[j].items()), strict=True)
                    beyond = np.maximum(scores[j] / tried[-1], 1)
                    roots[j] = np.interp(scores[j], tried, found) * beyond
            last, (total, chosen) = total, _shared(roots, levels, self._sizes)
            rough = 0.0 if level is None else _DECIDED * abs(total - level)
            if done and abs(total - last) < max(_SETTLED * total, rough):
                break
        return total

    def _floors(self, function: Function) -> Array:
        """Return the least value of ``function`` to which each group's profile can move mass."""
        own = [function(part.distribution.support) for part in self.parts]
        if len(levels := np.unique(np.concatenate(own))) <= 2:
            levels = np.union1d(levels, function(self.possible()))
        if len(levels) > 2:
            return np.array([values.min() for values in own])
        # An event may lie beyond all the places that were tried.
        return np.full(len(own), levels[0] - (len(levels) == 1))

    def resampled(self, rng: np.random.Generator) -> Pooled:
        sizes = rng.multinomial(round(self._sizes.sum()), self._shares)
        return type(self)([part.resampled(rng) for part in self.parts], np.maximum(sizes, 1e-9))


class PooledAveraging(Averaging, Pooled):
    @property
    def has_labels(self) -> bool:
        return all(part.has_labels for part in self.parts)

    def _group_means(self, functions: Sequence[Function]) -> Array:
        return np.array([part.means(functions) for part in self.parts])

    def means(self, functions: Sequence[Function]) -> Array:
        return self._shares @ self._group_means(functions)

    def extrapolation(self, functions: Sequence[Function]) -> Array:
        return self._shares @ [part.extrapolation(functions) for part in self.parts]

    def higher_moments(self, influence: Function) -> Array:
        moments = [part.higher_moments(influence) for part in self.parts]
        return np.sum(self._shares[:, None] ** [3, 4] * moments, axis=0)

    def weight_sum(self, power: int) -> float:
        return float(self._shares**power @ [part.weight_sum(power) for part in self.parts])

    def misstep(self, influence: Function) -> float:
        return float(self._shares**3 @ [part.misstep(influence) for part in self.parts])

    @cached_property
    def anchor(self) -> Distribution:
        return mixed([part.anchor for part in self.parts], self._shares)

    @cached_property
    def exact(self) -> Distribution:
        return mixed([part.exact for part in self.parts], self._shares)

    @cached_property
    def reference(self) -> Distribution:
        return mixed([part.reference for part in self.parts], self._shares)


def _binomial_scores(room: Array, variances: Array) -> Array:
    """Return the root of one draw's deviance at each of the `_MOVES`.

    The draw has two values: one ``room`` below the mean, and one that gives it these ``variances``.
    """
    upper = room**2 / (room**2 + variances + 1e-300)
    moved = upper * (1 - _MOVES)
    losses = special.rel_entr(upper, moved) + special.rel_entr(1 - upper, 1 - moved)
    return np.sqrt(2 * np.maximum(losses, 0))


def _shared(roots: Array, levels: Array, sizes: Array) -> tuple[float, Array]:
    """Return the least deviance of a pooled mean of 0, and each group's column of ``levels``.

    ``roots`` are those of the groups' deviances at these means. The sizes have a profile too.
    """
    groups = np.arange(len(sizes))

    def dual(tilt: float) -> tuple[float, Array]:
        costs = roots**2 + 2 * sizes[:, None] * np.log1p(tilt * levels)
        return float(costs.min(axis=1).sum()), costs.argmin(axis=1)

    def pooled_mean(tilt: float) -> float:
        means = levels[groups, dual(tilt)[1]]
        return float(sizes @ (means / (1 + tilt * means)))

    tilt = (1e-6 - 1) / levels.min()
    if pooled_mean(tilt) < 0:
        tilt = optimize.brentq(pooled_mean, 0, tilt, xtol=1e-12 * tilt, rtol=1e-6)
    return dual(tilt)


def pooled(parts: Sequence[Estimator], sizes: Array) -> Estimator:
    return (PooledAveraging if isinstance(parts[0], Averaging) else Pooled)(parts, sizes)
