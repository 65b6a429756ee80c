"""Rules for integrating over x."""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.routes.samples import spaced

XRule = tuple[Array, Array]
"""Nodes in x, and the length (or count) that each stands for."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_MAX_WHOLE_VALUES = 2e7


def between(edges: Array) -> XRule:
    """Return the Gauss-Legendre rule on each panel between sorted ``edges``."""
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()


def midpoints(edges: Array) -> XRule:
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


def whole_numbers(low: float, high: float) -> XRule:
    if high - low > _MAX_WHOLE_VALUES:
        raise ValueError(f"x takes over {_MAX_WHOLE_VALUES:.0e} values, too many to sum over.")
    nodes = np.arange(np.floor(low), np.ceil(high) + 1)
    return nodes, np.ones(len(nodes))


def log_between(
    logpdf: Callable[[Array], Array], low: Array, high: Array, tails: tuple[Array, ...]
) -> Array:
    """Return the log-probability of an interval, without cancellation.

    ``tails`` holds P(X <= low), P(X <= high), P(X > low) and P(X > high). The smaller pair is
    subtracted. Where that leaves too few digits, or underflows, the density is integrated.
    """
    below_low, below_high, above_low, above_high = tails
    larger = np.minimum(below_high, above_low)
    mass = np.where(below_high < above_low, below_high - below_low, above_low - above_high)
    narrow, far = mass < 1e-3 * larger, larger < 1e-290
    with np.errstate(all="ignore"):
        logs = np.log(np.maximum(mass, 0))
        if narrow.any():
            inner = [
                logpdf(low + (1 + node) / 2 * (high - low)) + np.log(weight / 2)
                for node, weight in zip(_NODES, _WEIGHTS, strict=True)
            ]
            logs = np.where(narrow, np.logaddexp.reduce(inner) + np.log(high - low), logs)
        if far.any():
            # So far out the log-density is a straight line across all of the mass.
            first, last = logpdf(low), logpdf(high)
            rate = np.maximum(np.abs(first - last), 1e-300)
            line = np.fmax(first, last) + np.log(-np.expm1(-rate) / rate * (high - low))
            logs = np.where(far, np.fmax(line, -np.inf), logs)
    return logs


def edges_around(points: Array, step: float, body: tuple[float, float], tail: float) -> Array:
    """Return edges ``step`` apart within ``body`` of each point, then widening out to ``tail``."""
    cells = np.unique(np.rint(points / step))
    offsets = np.arange(np.floor(body[0] / step), np.ceil(body[1] / step) + 1)
    near = np.unique(cells[:, None] + offsets)
    gaps = np.flatnonzero(np.diff(near) > 1)
    ladder = np.rint(1.4 ** np.arange(np.log(max(tail / step, 2)) / np.log(1.4) + 1))
    after, before = near[np.append(gaps, -1), None], near[np.append(gaps + 1, 0), None]
    return step * np.unique(np.concatenate([near, *(after + ladder), *(before - ladder)]))


def discovered(logpdf: Callable[[Array, Array], Array], points: Array, name: str) -> XRule:
    """Find a rule, on the line or the whole numbers, under which ``logpdf`` integrates to 1."""
    probes = points[spaced(len(points), 64)]
    ladder = np.outer([-1, 1], np.logspace(-9, 12, 400)).ravel()
    centres = np.unique(np.append(probes.ravel()[spaced(probes.size, 16)], 0.0))
    x = np.unique(np.concatenate([(centres[:, None] + ladder).ravel(), np.rint(ladder), centres]))
    logs = logpdf(x, probes[:, None])
    mass = np.exp(logs) * np.gradient(x)
    cumulative = np.cumsum(np.where(np.isfinite(mass), mass, 0), axis=1)
    inside = np.flatnonzero((logs > np.log(1e-14 / np.maximum(np.abs(x), 1))).any(axis=0))
    rules = []
    if len(inside):
        first, last = max(inside[0] - 1, 0), min(inside[-1] + 1, len(x) - 1)
        pooled = cumulative.sum(axis=0)
        body = x[
            np.minimum(np.searchsorted(pooled, pooled[-1] * np.array([1e-4, 1 - 1e-4])), len(x) - 1)
        ]
        tails = np.sort(np.append(ladder, 0) + body.mean())
        edges = np.concatenate(
            [np.linspace(body[0], body[1], 1000), tails[::2], ladder[::4], [0, x[first], x[last]]]
        )
        line = between(np.unique(np.clip(edges, x[first], x[last])))
        rules = [(line, 1e-6), (line, 5e-3)]
        if x[last] - x[first] < 1e5:
            rules.insert(1, (whole_numbers(x[first], x[last]), 1e-6))
    for (nodes, lengths), slack in rules:
        if np.abs(np.exp(logpdf(nodes, probes[:, None])) @ lengths - 1).max() < slack:
            return nodes, lengths
    raise ValueError(
        f"This needs an integral over x, and the density of {name} does not integrate to 1 over "
        "the line or the whole numbers. Include its constants, or subclass kernels.Kernel and "
        "define x_rule."
    )
