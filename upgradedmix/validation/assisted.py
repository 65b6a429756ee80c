"""The mean of h over the exact rows, corrected by control variates known for every x."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution
from upgradedmix.inference.linear import Function
from upgradedmix.routes.base import within
from upgradedmix.routes.samples import tally
from upgradedmix.validation.averaging import Averaging
from upgradedmix.validation.controls import Controls
from upgradedmix.validation.design import Design, as_columns

_RIDGE = 20.0
"""The prior precision of a control's coefficient."""
_ENTRIES = 1 << 19
_RECURS = 3
_MARGIN = 0.5
"""The pairs vouch for reports up to this share of their range beyond them."""


@record
class _Regression:
    """For each function: its mean over the exact rows, and its best control at each node."""

    level: Array
    control: Array
    """Has mean 0 over the pairs, so its mean over every x is the correction."""
    tilt: Array
    """What a pair adds to the correction through the coefficients, per unit of its residual."""
    leverage: Array


class Assisted(Averaging):
    """Consistent whatever the controls, if the pairs are a random or a weighted subsample.

    Without ``controls`` this is the weighted mean of the exact rows.
    """

    def __init__(
        self, design: Design, controls: Controls | None, reference: Distribution, possible: Array
    ) -> None:
        self._possible = possible
        self.name = "direct" if controls is None else "assisted"
        self._design, self._controls, self._reference = design, controls, reference
        self.n_direct = design.n_direct
        self.n_indirect = 0 if controls is None else design.n_indirect
        self._shares = design.unit_weights * design.z_counts
        self._z = self._decoded(design.z)
        self._plan: tuple[list[Function], Array, Array] | None = None
        if controls is not None:
            self._n_x = design.n_pairs + design.n_indirect
            self._paired_share = self._shares[design.pairs].sum()
            self._reports = design.x_counts @ controls.of_reports
            self._every_x = (self._reports + design.paired_counts @ controls.of_pairs) / self._n_x

    def _decoded(self, z: Array) -> Array:
        labels = self._design.kernel.z_labels
        return z if labels is None else labels.to_numpy()[z.astype(int)]

    @property
    def no_standard_errors(self) -> str | None:
        return "there is only one exact observation" if self.n_direct == 1 else None

    @property
    def has_labels(self) -> bool:
        return self._design.kernel.z_labels is not None or self._is_binary

    @property
    def _is_binary(self) -> bool:
        # A lone value beside many zeros may be one of many that z can take.
        exact = self.exact
        recurs = len(exact.counts) == 2 and exact.counts.min() >= _RECURS
        return (recurs or np.array_equal(exact.support, [0, 1])) and not self._far.any()

    @cached_property
    def _far(self) -> Array:
        """Marks the nodes of the reports for which no pair vouches."""
        if self._controls is None:
            return np.zeros(0, dtype=bool)
        low, middle, high = np.quantile(self._design.paired_x, [0, 0.5, 1], axis=0)
        sides = np.array([middle - low, high - middle]) + (high - low) / 20 + np.finfo(float).tiny
        # A long side of the pairs is expected to go on further.
        below, above = _MARGIN * (high - low) * np.sqrt(sides / sides.min(axis=0))
        return ~within(self._controls.nodes, (low - below, high + above))

    @property
    def reference(self) -> Distribution:
        return self._reference

    def possible(self) -> Array:
        is_numeric = self._design.kernel.z_labels is None
        return self.exact.support if is_numeric and self._is_binary else self._possible

    def _on_exact_values(self, shares: Array) -> Distribution:
        design = self._design
        (z, weights), (_, counts) = tally(design.z, shares), tally(design.z, design.z_counts)
        seen = weights > 0
        return Distribution(
            self._decoded(z[seen]),
            weights[seen] / weights.sum(),
            counts[seen],
            self.reference.names,
        )

    @cached_property
    def exact(self) -> Distribution:
        return self._on_exact_values(self._shares)

    @cached_property
    def anchor(self) -> Distribution:
        """The exact values, with the pairs reweighted to match every x in a few moments."""
        design, controls = self._design, self._controls
        if controls is None:
            return self.exact
        if design.kernel.categorical:
            tilt = self._stratum_weights
        else:
            among_pairs = self._pair_sums[2]
            x = as_columns(controls.nodes) - among_pairs @ as_columns(controls.nodes)
            x /= np.sqrt(among_pairs @ x**2) + 1e-300
            moments = np.clip(np.hstack([x, x**2]), -25, 25)
            moments -= among_pairs @ moments
            gram = (moments.T * among_pairs) @ moments + np.eye(moments.shape[1]) / design.n_pairs
            tilt = np.maximum(1 + moments @ np.linalg.solve(gram, self._every_x @ moments), 0.1)
        shares = self._shares.copy()
        shares[design.pairs] *= controls.of_pairs @ tilt
        return self._on_exact_values(shares)

    @property
    def _stratum_weights(self) -> Array:
        """For labels: each one's share of every x, over its share of the pairs."""
        among_pairs = self._pair_sums[2]
        return self._every_x / np.where(among_pairs > 0, among_pairs, 1)

    @cached_property
    def _regression_weights(self) -> Array:
        """Each paired unit's part in the variance that a control can remove, with mean 1."""
        design = self._design
        if design.kernel.categorical:
            return design.pair_weights * design.n_pairs
        weights = design.pair_weights**2
        if design.selection is not None:
            weights = weights * (1 + 1e-9 - design.selection[design.pairs])
        return weights * (design.n_pairs / (weights @ design.paired_counts))

    @cached_property
    def _pair_sums(self) -> tuple[Array, Array, Array, sparse.csr_array]:
        """The pairs' shares and regression weights, then both gathered onto the nodes."""
        assert self._controls is not None
        design, places = self._design, self._controls.of_pairs
        shares = design.pair_weights * design.paired_counts
        weights = self._regression_weights * design.paired_counts
        return shares, weights, shares @ places, places.T @ (sparse.diags_array(weights) @ places)

    def _regress(self, functions: Sequence[Function]) -> _Regression:
        size = max(_ENTRIES // len(self._z), 1)
        batches = [self._batch(functions[k : k + size]) for k in range(0, len(functions), size)]
        return _Regression(*(np.concatenate(part) for part in zip(*batches, strict=True)))

    def _batch(self, functions: Sequence[Function]) -> tuple[Array, ...]:
        design, controls = self._design, self._controls
        h = _values(functions, self._z)
        if controls is None:
            return h @ self._shares, *np.empty((3, len(h), 0))
        shares, weights, among_pairs, node_gram = self._pair_sums
        table = controls.tabulate(functions)
        table -= (table @ among_pairs)[..., None]
        if design.kernel.categorical:
            # Strata need no coefficient. One for each function would spoil the sums of classes.
            control = self._paired_share * table[:, 0]
            tilt = self._paired_share * (self._stratum_weights - 1) / design.n_pairs
            return h @ self._shares, control, np.tile(tilt, (len(h), 1)), np.zeros(control.shape)
        paired = h[:, design.pairs]
        paired = paired - (paired @ shares)[:, None]
        weighted = paired * weights
        cross = np.vecdot(table, (weighted @ controls.of_pairs)[:, None])
        gram = (table.reshape(-1, table.shape[-1]) @ node_gram).reshape(table.shape) @ table.mT
        # Of the residuals from the prior coefficients: products with the controls, and squares.
        products = cross - gram @ controls.prior
        squares = np.vecdot(weighted, paired) - (cross + products) @ controls.prior
        # The controls are nearly collinear, and a few pairs decide their coefficients: shrink.
        ridge = _RIDGE * np.maximum(squares, 0) / design.n_pairs
        ridge += 1e-12 * np.trace(gram, axis1=1, axis2=2) + 1e-300
        gram += ridge[:, None, None] * np.eye(len(controls.prior))
        inverse = np.linalg.inv(gram)
        slopes = controls.prior + np.vecdot(inverse, products[:, None])
        solved = inverse @ table
        return (
            h @ self._shares,
            self._paired_share * np.einsum("fc,fcn->fn", slopes, table),
            self._paired_share * np.einsum("fc,fcn->fn", table @ self._every_x, solved),
            np.einsum("fcn,fcn->fn", table, solved),
        )

    def _correction(self, regression: _Regression) -> Array:
        if self._controls is None:
            return np.zeros(len(regression.level))
        return regression.control @ self._every_x

    def means(self, functions: Sequence[Function]) -> Array:
        regression = self._regress(functions)
        return regression.level + self._correction(regression)

    def extrapolation(self, functions: Sequence[Function]) -> Array:
        if not self._far.any():
            return np.zeros(len(functions))
        return self._regress(functions).control @ (self._every_x * self._far)

    def _inflation(self, controls: Controls) -> float:
        """Make up for the degrees of freedom that the controls take from the residuals."""
        pairs = self._design.n_pairs
        return max(pairs - 1, 1) / max(pairs - controls.spent, 1)

    def _contributions(self, functions: Sequence[Function]) -> Iterator[tuple[Array, Array]]:
        """Yield, for blocks of rows, what one unit adds to the error, and the number of units."""
        design, controls, fit = self._design, self._controls, self._regress(functions)
        start, size = design.pairs.start, max(_ENTRIES // len(functions), 1)
        correction = self._correction(fit)[:, None]
        for first, last in ((0, start), (start, len(self._z))):
            for rows in (slice(k, min(k + size, last)) for k in range(first, last, size)):
                h = _values(functions, self._z[rows]) - fit.level[:, None]
                errors = h * design.unit_weights[rows]
                if controls is None or rows.start < start:
                    yield errors, design.z_counts[rows]
                    continue
                pairs = slice(rows.start - start, rows.stop - start)
                places, weights = controls.of_pairs[pairs].T, self._regression_weights[pairs]
                control = fit.control @ places
                errors -= design.pair_weights[pairs] * control
                # The jackknife's terms: large where the pairs must be extrapolated to other rows.
                errors += weights * (fit.tilt @ places) * (h - control / self._paired_share)
                errors /= np.maximum(1 - weights * (fit.leverage @ places), 0.25)
                errors *= np.sqrt(self._inflation(controls))
                yield errors + (control - correction) / self._n_x, design.z_counts[rows]
        if controls is not None:
            yield (fit.control - correction) / self._n_x, self._reports

    def covariance(self, influences: Sequence[Function]) -> Array:
        parts = self._contributions(influences)
        seen = np.sum([(errors * counts) @ errors.T for errors, counts in parts], axis=0)
        if not (unreached := self._design.unreached):
            return seen
        # No exact row stands for these rows, so they may all err together, as much as one does.
        return seen + unreached**2 * self.planned_covariance(influences, np.inf, 1)

    def higher_moments(self, influence: Function) -> Array:
        moments = np.zeros(2)
        for (errors,), counts in self._contributions([influence]):
            cubes = counts * errors * errors * errors
            moments += cubes.sum(), cubes @ errors
        return moments

    def weight_sum(self, power: int) -> float:
        return float(self._shares @ self._design.unit_weights ** (power - 1))

    def misstep(self, influence: Function) -> float:
        design, controls = self._design, self._controls
        overall = self.weight_sum(3)
        if controls is None or design.x_squares is None or self.has_labels:
            return overall
        # The rows that could lie either side of a threshold may be far likelier to be chosen than
        # others, or far less.
        mean, square = controls.controls[0]([influence, lambda z: np.square(influence(z))])
        doubts = square - mean * mean + 1e-9 * square.max() + 1e-300
        chosen = design.paired_counts * np.square(design.unit_weights[design.pairs])
        squares = design.x_squares @ controls.of_reports + chosen @ controls.of_pairs
        near = doubts @ squares / (doubts @ self._every_x) / self._n_x
        # A gross error can lie across the threshold from any row. The pairs show half of them.
        variance, unit = self._every_x @ square - (self._every_x @ mean) ** 2, self.weight_sum(2)
        gross = (2 * controls.strays + unit) * variance * unit / (np.ptp(mean) ** 2 or 1.0)
        return float(min(near + gross, max(near, overall)))

    def unit_covariance(self, influences: Sequence[Function]) -> Array:
        return self._weighted_square(influences, self._shares)

    def direct_covariance(self, influences: Sequence[Function]) -> Array:
        design = self._design
        weights = self._shares * (design.unit_weights + design.unreached**2)
        return self._weighted_square(influences, weights)

    def _weighted_square(self, functions: Sequence[Function], weights: Array) -> Array:
        level = np.array([self._shares @ function(self._z) for function in functions])
        total, size = np.zeros((len(functions),) * 2), max(_ENTRIES // len(functions), 1)
        for rows in (slice(k, k + size) for k in range(0, len(self._z), size)):
            centred = _values(functions, self._z[rows]) - level[:, None]
            total += (centred * weights[rows]) @ centred.T
        return total

    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        """Return the covariance from n pairs, drawn at random, and m other rows."""
        if self._controls is None:
            return self.unit_covariance(influences) / n
        # A search for a sample size asks about the same influences many times.
        if self._plan is None or self._plan[0] != list(influences):
            self._plan = list(influences), *self._split_covariance(influences, self._controls)
        _, unexplained, explained = self._plan
        return unexplained / n + explained / (n + m)

    def _split_covariance(
        self, influences: Sequence[Function], controls: Controls
    ) -> tuple[Array, Array]:
        """Return the parts of one unit's covariance that the controls leave, and explain."""
        design = self._design
        control = self._regress(influences).control / self._paired_share
        shares = self._pair_sums[0]
        residuals = _values(influences, self._z[design.pairs]) - control @ controls.of_pairs.T
        residuals -= (residuals @ shares)[:, None]
        control -= (control @ self._every_x)[:, None]
        unexplained = self._inflation(controls) * (residuals * shares) @ residuals.T
        return unexplained, (control * self._every_x) @ control.T

    def resampled(self, rng: np.random.Generator) -> Assisted:
        design = self._design.resampled(rng)
        while not (design.n_direct if self._controls is None else design.n_pairs):
            design = self._design.resampled(rng)
        controls = self._controls and self._controls.resampled(design)
        return Assisted(design, controls, self.reference, self._possible)


def _values(functions: Sequence[Function], z: Array) -> Array:
    return np.array([function(z) for function in functions], dtype=float)
