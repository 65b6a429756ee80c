"""One primal-dual Newton step, and the points between which it moves."""

from dataclasses import field

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.operators.base import Curvature, Information, LinearMap
from upgradedmix.operators.grams import KeptGrams
from upgradedmix.routes.base import Route
from upgradedmix.routes.motion import Motion
from upgradedmix.routes.program import Measure, Program

_LONG = 20_000
SHRINK = 0.01
"""Least factor by which one step may multiply a positive quantity."""
# A step that changes no weight by more than this share, and moves no atom by so many widths.
_SLIGHT = 0.1
_LENGTHS = [0.4**power for power in range(10)]


@record
class Iterate:
    program: Program
    weights: Array
    density: Array
    multipliers: Array = field(default_factory=lambda: np.empty(0))
    error: float = np.inf
    """The largest violation of optimality on this support, relative to N."""
    steps: int = 0

    @classmethod
    def on(cls, program: Program, measure: Measure) -> Iterate:
        weights = program.weights(measure)
        return cls(program, weights, program.operator.dot(weights))

    @classmethod
    def at(cls, route: Route, measure: Measure) -> Iterate:
        return cls.on(route.program(measure.atoms), measure)

    @property
    def measure(self) -> Measure:
        return self.program.measure(self.weights)


@record
class Duals:
    """Estimates of ``N - D`` per column and ``a / f`` per row, moved by their own linearisation."""

    slack: Array
    rows: Array


def _least_squares(matrix: Array, rhs: Array) -> Array:
    if len(rhs) > 1:
        return np.linalg.lstsq(matrix, rhs)[0]
    # On a small problem that call would be a tenth of the step.
    return rhs / (matrix[0, 0] or np.inf)


class Step:
    """One Newton direction, and the search along it."""

    def __init__(
        self,
        route: Route,
        point: Iterate,
        duals: Duals,
        gradient: Array,
        barrier: float,
        sides: Array,
        motion: Motion | None,
        kept: KeptGrams,
        guess: LinearMap | None,
    ) -> None:
        self._route, self._point, self._duals = route, point, duals
        self._sides, self._motion, self._barrier = sides, motion, barrier
        self._counts = point.program.counts.copy()
        self._counts[point.program.free] = barrier
        self._operator = point.program.operator
        self._row_curvature = duals.rows / point.density
        columns = duals.slack / point.weights
        bound = columns + np.abs(gradient) / point.weights
        if motion is not None:
            self._operator = motion.operator
            columns, bound = (np.concatenate([part, motion.curvature]) for part in (columns, bound))
        self._information = Information(
            self._operator, Curvature(self._row_curvature, columns, bound, kept), guess
        )

    def aim(self, excess: Array, pull: Array, rtol: float) -> None:
        point, sides = self._point, self._sides
        free = point.program.free
        ascent = np.concatenate([excess, pull])
        ascent[free] += self._barrier / point.weights[free]
        self._multipliers, self._cost = point.multipliers, self._route.total
        if len(sides):
            solved = self._information.solve(np.concatenate([ascent[None], sides]), 0.03)
            missed = sides @ (point.weights + solved[0])
            change = _least_squares(sides @ solved[1:].T, missed)
            self._direction = solved[0] - change @ solved[1:]
            ascent -= change @ sides
            self._multipliers = point.multipliers + change
            self._cost = self._route.total + self._multipliers @ sides
        else:
            self._direction = self._information.solve(ascent, rtol)
        self._slope = float(ascent @ self._direction)
        # With atoms moving, each trial finds its own density, and this only steers.
        operator = self._operator if self._motion is None else self._information.operator
        self._change = operator.dot(self._direction)

    def search(self) -> tuple[Iterate, float] | None:
        """Return the first trial that gains enough, and the share of the full step it took."""
        weights = self._point.weights
        relative = self._direction[: len(weights)] / weights
        fall = -relative.min()
        self._largest_change = max(fall, relative.max())
        feasible = min(1.0, (1 - SHRINK) / fall) if fall > 0 else 1.0
        # Long steps that stop single weights short of 0 suit loosely coupled problems.
        clipped = [length for length in (1.0, 0.3, 0.1, 0.01) if length > 1.5 * feasible]
        noise = 1e-15 * self._route.total
        for length in [*clipped, *(feasible * share for share in _LENGTHS)]:
            trial = self._trial(length * self._direction, length if length <= feasible else None)
            enough = 1e-4 * min(length, feasible) * self._slope - noise
            if self._gain(trial) >= enough:
                return trial, length
            if self._motion is not None and length <= feasible:
                # Moving atoms bends the path of the density; steer back onto the straight one.
                bend = trial.density - self._point.density - length * self._change
                back = self._information.solve(
                    self._operator.rdot(self._row_curvature * bend), 0.01
                )
                trial = self._trial(length * self._direction - back, None)
                if self._gain(trial) >= enough:
                    return trial, length
        return None

    def _trial(self, move: Array, length: float | None) -> Iterate:
        """Make the ``move``, which if ``length`` is given is that share of the direction."""
        point = self._point
        program, size = point.program, len(point.weights)
        weights = np.maximum(point.weights + move[:size], SHRINK * point.weights)
        if self._motion is not None:
            program = self._route.program(self._motion.moved(move[size:], weights[program.free]))
        if self._motion is None and length is not None:
            density = point.density + length * self._change
        else:
            density = program.operator.dot(weights)
        return Iterate(program, weights, density, self._multipliers, steps=point.steps + 1)

    def _gain(self, trial: Iterate) -> float:
        point = self._point
        if not trial.density.min(initial=1.0) > 0:
            return -np.inf
        rows = (point.program.row_counts * np.log(trial.density / point.density)).sum()
        direct = self._counts @ np.log(trial.weights / point.weights)
        return float(rows + direct - (self._cost * (trial.weights - point.weights)).sum())

    @property
    def lasting_inverse(self) -> LinearMap | None:
        """The preconditioner, if this step changes too little for the next to need its own."""
        inverse, weights = self._information.preconditioner, self._point.weights
        if inverse is None or self._largest_change > _SLIGHT:
            return None
        momenta = self._direction[len(weights) :]
        moves = momenta / np.resize(weights[self._point.program.free], len(momenta))
        return inverse if np.abs(moves).max(initial=0) < _SLIGHT else None

    def next_duals(self, trial: Iterate, length: float) -> Duals:
        point, duals = self._point, self._duals
        free = point.program.free
        if len(trial.weights) > _LONG and self._largest_change < _SLIGHT:
            # After so small a step the definitions serve as well, and cost far less.
            slack = self._counts / trial.weights
            return Duals(slack, point.program.row_counts / trial.density)
        slack = (self._counts - duals.slack * self._direction[: len(point.weights)]) / point.weights
        np.maximum(slack, SHRINK * duals.slack, out=slack)
        # A short step says the linear model overshot: keep the duals near their definitions.
        centred = self._counts / trial.weights
        ceiling = 1e3 * centred
        ceiling[free] = np.inf
        slack.clip(1e-3 * centred, ceiling, out=slack)
        exact = point.program.row_counts / trial.density
        if len(exact) > 10 * _LONG:
            # On so many rows their own duals cost more than the steps that they save.
            return Duals(slack, exact)
        predicted = (point.program.row_counts - duals.rows * self._change) / point.density
        rows = duals.rows + length * (predicted - duals.rows)
        return Duals(slack, exact * (rows / exact).clip(0.1, 10))
