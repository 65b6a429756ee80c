"""Rules for integrating over x."""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.panels import ranges

XRule = tuple[Array, Array]
"""Nodes in x, and the length (or count) that each stands for."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_MAX_WHOLE_VALUES = 2e7
_WIDENING = 1.4
_LARGEST = np.finfo(float).max


def between(edges: Array) -> XRule:
    """Return the Gauss-Legendre rule on each panel between sorted ``edges``."""
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()


def midpoints(edges: Array) -> XRule:
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


def whole_numbers(low: Array | float, high: Array | float) -> XRule:
    """Return the whole numbers from ``low`` to ``high``, which may be the ends of several runs."""
    first = np.floor(np.atleast_1d(low))
    sizes = np.ceil(high) + 1 - first
    if sizes.sum() > _MAX_WHOLE_VALUES:
        raise ValueError(f"x takes over {_MAX_WHOLE_VALUES:.0e} values, too many to sum over.")
    nodes = ranges(first, sizes.astype(int))
    return nodes, np.ones(len(nodes))


def edges_around(points: Array, step: float, body: tuple[float, float], tail: float) -> Array:
    """Return edges ``step`` apart within ``body`` of each point, then widening out to ``tail``."""
    cells = np.unique(np.rint(points / step))
    offsets = np.arange(np.floor(body[0] / step), np.ceil(body[1] / step) + 1)
    near = np.unique(cells[:, None] + offsets)
    # Each run of neighbouring edges gets a tail on both sides.
    gaps = np.flatnonzero(np.diff(near) > 1)
    lasts, firsts = near[np.append(gaps, -1), None], near[np.append(gaps + 1, 0), None]
    rungs = np.log(max(tail / step, 2)) / np.log(_WIDENING)
    ladder = np.rint(_WIDENING ** np.arange(rungs + 1))
    # A tail ends at the next run, whose own edges take over.
    room = np.append(np.diff(near)[gaps], np.inf)[:, None]
    tails = (lasts + ladder)[ladder < room], (firsts - ladder)[ladder < room]
    return step * np.unique(np.concatenate([near, *tails]))


def log_integral(logpdf: Callable[[Array], Array], low: Array, high: Array, panels: int) -> Array:
    """Return the logarithm of a density's integral from ``low`` to ``high``, broadcasting."""
    length, (nodes, weights) = high - low, between(np.linspace(0, 1, panels + 1))
    logs = np.array([logpdf(low + node * length) for node in nodes])
    # This takes a third of the time of `logaddexp`, or of SciPy's `logsumexp`.
    top = logs.max(axis=0).clip(-_LARGEST, _LARGEST)
    logs -= top
    with np.errstate(divide="ignore"):
        return top + np.log(np.tensordot(weights, np.exp(logs, out=logs), 1) * length)


def log_tail_difference(
    logpdf: Callable[[Array], Array],
    low: Array,
    high: Array,
    outer: Array,
    inner: Array,
    *,
    smooth: bool = False,
) -> Array:
    """Return the log-probability of an interval from two tails, without cancellation.

    ``outer`` is the log-probability of a tail that holds the interval, and ``inner`` that of the
    same tail less the interval. Where they agree too closely, or underflow, the density is used:
    sooner if it is ``smooth`` everywhere.
    """
    with np.errstate(all="ignore"):
        drop = inner - outer
        logs = outer + np.log(-np.expm1(drop))
        narrow, far = drop > (-3e-3 if smooth else -1e-4), ~(outer > -np.inf)
        if narrow.any():
            logs = np.where(narrow, log_integral(logpdf, low, high, 1), logs)
        if far.any():
            # So far out the log-density is nearly a straight line across all of the mass.
            first, last = logpdf(low), logpdf(high)
            fall = np.maximum(np.abs(first - last), 1e-300)
            line = np.fmax(first, last) + np.log(-np.expm1(-fall) / fall * (high - low))
            logs = np.where(far, np.fmax(line, -np.inf), logs)
    return logs


def log_smaller_tails(
    cdf: Callable[..., Array], sf: Callable[..., Array], middle: Array | float, *arguments: Array
) -> tuple[Array, Array]:
    """Return the ``outer`` and ``inner`` of `log_tail_difference`, for its side of ``middle``.

    The ``arguments`` are any shapes that ``cdf`` and ``sf`` take first, then the interval's ends.
    """
    *shapes, low, high = np.broadcast_arrays(*arguments)
    lower, (outer, inner) = high - middle < middle - low, (np.empty(low.shape) for _ in range(2))
    for tail, side, ends in ((cdf, lower, (high, low)), (sf, ~lower, (low, high))):
        own = [shape[side] for shape in shapes]
        outer[side], inner[side] = (tail(*own, end[side]) for end in ends)
    with np.errstate(divide="ignore"):
        # Denormal numbers have too few digits to subtract.
        return np.log(outer * (outer > 1e-290)), np.log(inner)
