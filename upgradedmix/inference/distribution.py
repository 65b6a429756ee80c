"""A discrete distribution of z."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._names import in_order
from upgradedmix._typing import Array
from upgradedmix.operators.panels import run_starts
from upgradedmix.routes.samples import tally

# A cumulative weight this close to a level has reached it; the rest is the solver's rounding.
_LEVEL_SLACK = 1e-9


class Distribution:
    """Atoms ``support``, in increasing order, with masses ``weights`` that sum to 1.

    For a vector z, ``support`` has one column per coordinate. For categories it holds labels.
    """

    def __init__(
        self,
        support: Array,
        weights: Array,
        counts: Array | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.support, self.weights = _read_only(support), _read_only(weights)
        self.counts = np.broadcast_to(0.0, len(weights)) if counts is None else _read_only(counts)
        """How many direct observations lie at each atom."""
        dim = support.shape[1] if support.ndim > 1 else 0
        self.names = list(names or [f"z{j + 1}" for j in range(dim)] or ["z"])

    def __repr__(self) -> str:
        return f"<Distribution of {', '.join(self.names)} on {len(self.weights):,} atoms>"

    @cached_property
    def cumulative(self) -> Array:
        """The distribution function at each atom of a scalar z."""
        self.require_scalar("A distribution function")
        cumulative = np.cumsum(self.weights)
        cumulative /= cumulative[-1]
        return cumulative

    def require_scalar(self, what: str, remedy: str = "Choose a coordinate with of=.") -> None:
        if self.support.ndim > 1:
            raise ValueError(f"{what} needs a scalar z. {remedy}")
        if self.support.dtype.kind not in "fiub":
            raise ValueError(
                f"{what} needs numbers, and z holds labels. Use a function of the label, such "
                f"as lambda z: z == {self.support[0]!r}."
            )

    def cdf(self, t: Any) -> Any:
        """Return P(Z <= t); for a vector z, in every coordinate at once."""
        values = np.asarray(in_order("t", t, self.names), dtype=float)
        if self.support.ndim > 1:
            corners = values.reshape(-1, self.support.shape[1])
            masses = [self.weights @ at_most(self.support, corner) for corner in corners]
            return np.reshape(masses, values.shape[:-1])[()]
        cumulative = self.cumulative
        below = np.searchsorted(self.support, values, side="right")
        return np.where(np.isnan(values), np.nan, np.where(below > 0, cumulative[below - 1], 0.0))[
            ()
        ]

    def sf(self, t: Any) -> Any:
        """Return ``1 - cdf(t)``."""
        return 1 - self.cdf(t)

    def ppf(self, p: Any) -> Any:
        """Return the least atom at which the distribution function reaches ``p``."""
        levels = np.asarray(p, dtype=float)
        if not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(f"p must lie in [0, 1]; got {p!r}.")
        return self.support[self.rank(levels)]

    def rank(self, levels: Array | float) -> Any:
        """Return the index of the atom that is the quantile at each of ``levels``."""
        return np.searchsorted(
            self.cumulative, np.where(np.less(levels, 1), levels - _LEVEL_SLACK, 1)
        )

    def rvs(self, size: Any = None, rng: Any = None) -> Any:
        """Draw values of z. ``rng`` is a seed or a NumPy generator."""
        return np.random.default_rng(rng).choice(self.support, size, p=self.weights)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per atom, with its coordinates and its ``weight``."""
        frame = pd.DataFrame(
            self.support.reshape(len(self.weights), -1), columns=self.names, copy=True
        )
        # A variable that is itself called "weight" keeps its name.
        frame["mass" if "weight" in self.names else "weight"] = self.weights
        return frame

    def mapped(self, function: Callable[[Array], Array]) -> Distribution:
        """Return the distribution of a scalar ``function`` of z."""
        values = function(self.support)
        order = np.argsort(values, kind="stable")
        starts = run_starts(values[order])
        weights, counts = (
            np.add.reduceat(part[order], starts) for part in (self.weights, self.counts)
        )
        return Distribution(values[order[starts]], weights, counts)


def at_most(points: Array, corner: Any) -> Array:
    """Mark the ``points`` that exceed ``corner`` in no coordinate."""
    # A reduction along so short an axis takes ten times as long.
    return np.all([axis <= end for axis, end in zip(points.T, corner, strict=True)], axis=0)


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def mixed(parts: Sequence[Distribution], shares: Array) -> Distribution:
    support = np.concatenate([part.support for part in parts])
    weights = np.concatenate([part.weights * s for part, s in zip(parts, shares, strict=True)])
    counts = np.concatenate([part.counts for part in parts])
    labels = None
    if support.dtype.kind not in "fiu":
        support, labels = pd.factorize(support)
    points, weights = tally(support, weights)
    return Distribution(
        points if labels is None else labels[points],
        weights,
        tally(support, counts)[1],
        parts[0].names,
    )
