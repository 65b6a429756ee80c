"""The interface of functionals: a value, and its first-order change with the distribution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from upgradedmix._records import record
from upgradedmix._typing import Array
from upgradedmix.inference.distribution import Distribution

type Function = Callable[[Array], Array]
type Average = Callable[[Function], float]
"""Gives an estimate of the mean of a function of z."""


@record
class Piecewise:
    """A function of a scalar z that is a low polynomial between its ``cuts``.

    Knowing this spares the standard errors a pass over a large direct sample.
    """

    function: Function
    cuts: tuple[float, ...]

    def __call__(self, z: Array) -> Array:
        return self.function(z)


@contextmanager
def where_defined() -> Iterator[None]:
    """Give up a block that tries a user's function off the support, where it may well fail."""
    with suppress(Exception), np.errstate(all="ignore"):
        yield


def like(model: Function, function: Function) -> Function:
    """Return ``function``, as `Piecewise` between the same cuts if ``model`` is that."""
    return Piecewise(function, model.cuts) if isinstance(model, Piecewise) else function


def less(function: Function, level: float) -> Function:
    return like(function, lambda z: function(z) - level)


def integrals(functions: Sequence[Function], distribution: Distribution) -> Array:
    return np.array([distribution.weights @ each(distribution.support) for each in functions])


def cuts_of(functions: Sequence[Function]) -> Array | None:
    """Return the sorted cuts of all the ``functions``, or None unless each is `Piecewise`."""
    known = [function.cuts for function in functions if isinstance(function, Piecewise)]
    return np.sort(np.concatenate(known)) if len(known) == len(functions) else None


@record
class Jumps:
    """The sorted ``places`` at which a profile likelihood jumps."""

    places: Array
    scores: Array
    """Roughly the signed root of the deviance just below and just above each place."""
    minor: Array
    """In no order, other places at which it may jump, by less."""


@record
class Linear:
    """A functional near one distribution."""

    value: float
    influence: Function
    """Has mean 0. Its efficient variance, times the square of `factor`, is the functional's."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    probability: float | None = None
    """The probability of the event, if ``influence`` is a centred indicator."""
    centred: Function | None = None
    """For a variance or its root: the function of mean 0 whose square, centred, is ``influence``.

    Such an estimate is slow to become normal, and its profile likelihood is not convex.
    """
    open_ends: tuple[float, float] = (-np.inf, np.inf)
    """An interval that reaches one of these is unbounded, since the data end there."""
    reason: str | None = None
    """Why there is no standard error, or no value, if that is so."""
    twins: tuple[Linear, ...] = ()
    """The functional at the extremes among other fits that are just as likely."""
    grain: float = 0.0
    """How far one direct value could move the mean of ``influence``, unseen by the rows."""
    unseen: float = 0.0
    """Roughly the variance that the information misses, where stretches hold few direct values."""

    wald_name = "wald"

    @property
    def leeway(self) -> Array:
        """How far below and above the value the `twins` reach."""
        changes = [0.0, *(twin.value - self.value for twin in self.twins)]
        return np.array([min(changes), max(changes)])

    def of(self, variable: Function) -> Linear:
        """Return this functional of a ``variable`` as one of z."""
        influence, centred = self.influence, self.centred
        return replace(
            self,
            influence=lambda z: influence(variable(z)),
            centred=None if centred is None else lambda z: centred(variable(z)),
        )

    def factor(self, spread: float) -> tuple[float, str | None]:
        """Return the multiple of ``influence`` that is the influence function, or NaN and why.

        ``spread`` is the standard error that ``influence`` has.
        """
        return 1.0, None

    def interval(self, half_width: float) -> tuple[float, float]:
        """Return the values within ``half_width`` of the estimate on the scale of ``influence``."""
        return self.value - half_width, self.value + half_width

    def changes(self, shifts: Array) -> Array:
        """Return how far the value moves when the mean of ``influence`` moves by ``shifts``."""
        return shifts

    def jumps(self, spread: float, breaks: Array) -> Jumps | None:
        """Return None if the profile likelihood is smooth.

        ``spread`` is as in `factor`, and ``breaks`` are the z at which a row's likelihood jumps.
        """
        return None


def undefined(reason: str, value: float = np.nan) -> Linear:
    return Linear(value, lambda z: np.zeros(len(z)), reason=reason)


class Functional(ABC):
    """A number that depends on the distribution of z."""

    is_linear = False
    """Whether `restriction` is the same at every distribution."""

    is_step = False
    """Whether the value jumps from atom to atom, as a quantile does."""

    @abstractmethod
    def label(self, names: list[str]) -> str:
        """Return the default name, given those of z's coordinates."""

    @abstractmethod
    def linearise(self, distribution: Distribution) -> Linear: ...

    def stepped(self, anchor: Distribution, average: Average) -> Linear:
        """Linearise where means are those of ``average``, by one Newton step from ``anchor``."""
        linear = self.linearise(anchor)
        if linear.reason:
            return linear
        value = float(np.clip(linear.value + average(linear.influence), *linear.limits))
        return replace(
            linear, value=value, probability=None if linear.probability is None else value
        )

    def among(self, linear: Linear, fit: Distribution, possible: Callable[[], Array]) -> Linear:
        """Return ``linear`` with what ``possible`` values of z tell that the ``fit`` cannot."""
        return linear

    def integrand(self, distribution: Distribution) -> Function:
        """Return the h whose mean a linear functional is."""
        linear = self.linearise(distribution)
        return lambda z: linear.influence(z) + linear.value

    def excess(self, distribution: Distribution, target: float) -> Function:
        """Return g such that, near ``distribution``, ∫ g is the value less ``target``."""
        linear = self.linearise(distribution)
        return less(linear.influence, target - linear.value)

    def restriction(self, distribution: Distribution, target: float) -> Function:
        """Return g such that, near ``distribution``, the value is ``target`` where ∫ g = 0."""
        return self.excess(distribution, target)
