"""Likelihood-ratio tests of functionals, and the intervals that invert them."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import optimize, special

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.estimator import Deviance, Estimator, with_mean
from upgradedmix.inference.linear import Function, Functional, Linear, Piecewise, cuts_of, like
from upgradedmix.inference.roots import interval_end
from upgradedmix.inference.student import on_one_df
from upgradedmix.inference.tilting import tilted_shifts
from upgradedmix.routes.samples import distinct

# Moving the mean lowers a variance by the square of the move. One start is enough while the
# variance of the mean is under this share of the standard error of the variance.
_RIVAL_SHARE = 0.1
_ROUNDING = 1e-3


@record
class LikelihoodRatio:
    estimator: Estimator
    functionals: list[Functional]
    linears: list[Linear]
    spreads: Array
    """The standard errors on the scale of each influence."""
    errors: Array
    """Those of the functionals themselves, which may be NaN."""

    def interval(self, index: int, critical: float) -> tuple[float, float]:
        """Return the values at which the root of the deviance is within ``critical``."""
        linear, functional = self.linears[index], self.functionals[index]
        spread = self.spreads[index]

        def deviance(profile: Deviance, target: float) -> float:
            def restrictions(near: Distribution) -> list[Function]:
                return [functional.restriction(near, target)]

            fitted = self.estimator.placed
            is_empty = _is_placed_event(linear) and _is_empty(restrictions(fitted), fitted)
            level = special.chdtri(2, 2 * special.ndtr(-critical)) if is_empty else critical**2
            return on_one_df(profile(restrictions, level), 1 + is_empty)

        step = np.ptp(linear.interval(critical * spread)) / 2
        step = max(step, critical * np.nan_to_num(self.errors[index]))
        if linear.centred is not None:
            # On two equal atoms a spread has no first-order error, but it has this much.
            step = max(step, linear.value / (self.estimator.n_direct + self.estimator.n_indirect))
        step = step or self._smallest_step(index)
        ends = []
        # The likelihood is flat as far as the twins.
        twins = sorted(linear.twins, key=lambda twin: twin.value) or [linear, linear]
        steps = self._first_steps(index, step)
        for twin, first, limit in zip(twins, steps, linear.limits, strict=True):
            start, jumps = twin.value, twin.jumps(spread, self.estimator.breaks)
            trials = partial(deviance, self.estimator.profile(linear=functional.is_linear))
            search = partial(interval_end, trials, start, first, limit, critical, jumps)
            ends.append(start if np.isinf(start) else search())
        for rival in self._rival_profiles(index):
            trials, first = partial(deviance, rival), ends[0] - linear.value
            if first < 0 and trials(ends[0]) < critical**2:
                end = interval_end(trials, linear.value, first, linear.limits[0], critical)
                ends[0] = min(ends[0], end)
        return float(ends[0]), float(ends[1])

    def _first_steps(self, index: int, step: float) -> Array:
        """Return about how far from the estimate its interval ends, where Wald's is ``step``."""
        linear, functional = self.linears[index], self.functionals[index]
        if functional.is_step:
            return np.array([-step, step])
        return linear.changes(tilted_shifts(self.estimator.placed, linear.influence, step))

    def _rival_profiles(self, index: int) -> Iterator[Deviance]:
        """Yield profiles that start from a low and a high mean, if a spread may fall more there.

        At a given mean the problem is convex. Over the mean it can have a maximum on either side.
        """
        centred, estimator = self.linears[index].centred, self.estimator
        if centred is None:
            return
        least = _RIVAL_SHARE * self.spreads[index]
        # The variance from z alone is a bound, and costs less.
        if estimator.unit_covariance([centred]).item() < least * estimator.n_direct:
            return
        variance = estimator.covariance([centred]).item()
        if variance > least:
            for shift in tilted_shifts(estimator.placed, centred, 2 * np.sqrt(variance)):
                profile = estimator.profile(linear=False)
                profile(with_mean(centred, shift), None)
                yield profile

    def _smallest_step(self, index: int) -> float:
        """Return a first step for a parameter whose Wald interval is a point."""
        linear = self.linears[index]
        if self.functionals[index].is_step:
            return 0.01 * (np.diff(linear.interval(1.0))[0] or abs(linear.value) or 1.0)
        return 1 / (self.estimator.n_direct + self.estimator.n_indirect)

    def deviance(self, coefficients: Array, constants: Array) -> tuple[float, float]:
        df = int(np.linalg.matrix_rank(coefficients))
        used = np.flatnonzero(np.any(coefficients != 0, axis=0))
        if self.estimator.no_standard_errors or any(self.linears[j].reason for j in used):
            return np.nan, df
        for row in coefficients:
            if np.count_nonzero(row) > 1 and any(
                self.functionals[j].is_step for j in np.flatnonzero(row)
            ):
                raise ValueError(
                    "lr_test takes a quantile only on its own, as in 'q50 = 1'. To compare it "
                    "with another parameter use wald_test."
                )

        coefficients, constants = self._with_implied(coefficients, constants)
        held: dict[int, Function] = {}

        def restrictions(distribution: Distribution) -> list[Function]:
            found = []
            for k, (row, constant) in enumerate(zip(coefficients, constants, strict=True)):
                found.append(held.get(k) or self._restriction(distribution, row, constant))
                # A quantile's restriction vanishes once it is met, but must go on binding.
                is_step = self.functionals[np.flatnonzero(row)[0]].is_step
                if is_step and found[k](distribution.support).any():
                    held[k] = found[k]
            return found

        linear = all(self.functionals[j].is_linear for j in used)
        rivals = [rival for j in used.tolist() for rival in self._rival_profiles(j)]
        profiles = self.estimator.profile(linear=linear), *rivals
        statistic = min(profile(restrictions, None) for profile in profiles)
        if any(self._empties(*each) for each in zip(coefficients, constants, strict=True)):
            return statistic * (statistic > _ROUNDING), np.nan
        fitted = self.estimator.placed
        functions = restrictions(fitted)
        if all(_is_placed_event(self.linears[j]) for j in used) and _is_empty(functions, fitted):
            return statistic, 2
        return statistic, min(df, _independent(functions, fitted.support))

    @cached_property
    def _places(self) -> Array:
        """The fitted atoms, and other values that z could take."""
        return np.concatenate([self.estimator.placed.support, self.estimator.possible()])

    def _with_implied(self, coefficients: Array, constants: Array) -> tuple[Array, Array]:
        """Add the sum of constraints that empties a set, as "P(a) = 0.6, P(b) = 0.4" does."""
        table = np.column_stack([coefficients, constants])
        events = table[[self._of_events(row) for row in coefficients]]
        if len(events) < 2:
            return coefficients, constants
        fitted, places = self.estimator.placed, self._places
        excesses = np.zeros((len(places), table.shape[1]))
        excesses[:, -1] = -1
        for j in np.flatnonzero(events[:, :-1].any(axis=0)):
            excesses[:, j] = self.functionals[j].excess(fitted, 0.0)(places)
        values = distinct(excesses @ events.T)
        met = optimize.linprog(
            np.zeros(len(values)),
            A_eq=np.vstack([values.T, np.ones(len(values))]),
            b_eq=np.eye(len(events) + 1)[-1],
        )
        if not met.success:
            return coefficients, constants
        one_signed = optimize.LinearConstraint(values, 0, 1)
        found = optimize.milp(-values.sum(axis=0), constraints=one_signed, bounds=(-1e3, 1e3))
        if found.success and found.fun < -0.5:
            table = np.vstack([table, np.round(found.x @ events, 12)])
        return table[:, :-1], table[:, -1]

    def _of_events(self, row: Array) -> bool:
        used = np.flatnonzero(row)
        return not any(
            self.linears[j].probability is None or self.functionals[j].is_step for j in used
        )

    def _empties(self, row: Array, constant: float) -> bool:
        """Whether a constraint on probabilities leaves some set no mass, as "tail = 0" does."""
        (first, *others), fitted = np.flatnonzero(row), self.estimator.placed
        if not self._of_events(row):
            return False
        if not others:
            return constant / row[first] in self.linears[first].limits
        values = self._restriction(fitted, row, constant)(self._places)
        return bool(values.any() and 0 in (values.min(), values.max()))

    def _restriction(self, distribution: Distribution, row: Array, constant: float) -> Function:
        first, *others = used = np.flatnonzero(row)
        target = constant / row[first]
        parts = [
            self.functionals[j].excess(distribution, target * (j == first)) for j in used if others
        ]

        def total(z: Array) -> Array:
            return row[used] @ [part(z) for part in parts]

        function: Function
        if not others:
            function = self.functionals[first].restriction(distribution, target)
        else:
            # Known cuts show a narrow band that no probe would find.
            function = total if (cuts := cuts_of(parts)) is None else Piecewise(total, tuple(cuts))
        if not self._of_events(row):
            return function
        # Where the constraint is 0 on a whole set, rounding must not give it a sign.
        size = max(np.ptp(self.linears[j].limits) * (abs(row[j]) if others else 1) for j in used)
        return like(function, lambda z: np.round(function(z) / size, 14))


def _is_placed_event(linear: Linear) -> bool:
    """Whether this rests on the probability of an event, none of which censoring hides."""
    return linear.probability is not None and not linear.leeway.any()


def _is_empty(restrictions: Sequence[Function], fit: Distribution) -> bool:
    """Whether a lone restriction on events asks for mass in a set to which ``fit`` gives none.

    The deviance is then -2 log P(no events), whose exact law is chi-square on 2 df.
    """
    (first, *others), support = restrictions, fit.support
    is_level = (np.ptp(first(z)) == 0 for z in (support[[0, -1]], support))
    return not others and all(is_level) and bool(first(support[:1]).any())


def _independent(restrictions: Sequence[Function], support: Array) -> int:
    """Count the restrictions that others do not imply, as the shares of all classes but one do."""
    values = np.array([each(support) for each in restrictions], float)
    # A quantile's restriction is 0 while it is met.
    values = values[values.any(axis=1)]
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return len(restrictions) - int(np.sum(np.linalg.eigvalsh(values @ values.T) < 1e-14))
