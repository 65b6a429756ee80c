"""The distribution of x given z, worked out from nothing but its log-density."""

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.kernels._quadrature import XRule, between, edges_around, midpoints, whole_numbers
from upgradedmix.routes.density import Density
from upgradedmix.routes.samples import spaced

_LADDER = np.outer([-1, 1], np.logspace(-9, 12, 400)).ravel()
_PROBES = 64
_PANELS = 500
_HALVINGS = 25
_SHIFT = 0.37
_MAX_WHOLE_VALUES = 1e5
_BLOCK_ENTRIES = 2**20
# A density with a pole may not do better than the second.
_EXACT, _ROUGH = 1e-6, 5e-3


def discovered_rule(kernel: Density, points: Array, discrete: bool) -> XRule:
    """Find a rule, on the line or the whole numbers, under which the density integrates to 1."""
    probes = points[spaced(len(points), _PROBES)][:, None]
    centres = np.append(probes.ravel()[spaced(probes.size, 16)], 0.0)
    x = np.union1d(centres[:, None] + _LADDER, centres)

    def error(rule: XRule | None) -> float:
        if rule is None:
            return np.inf
        return np.abs(np.exp(kernel.logpdf(rule[0], probes)) @ rule[1] - 1).max()

    with np.errstate(all="ignore"):
        line = None if discrete else _on_line(kernel, x, probes, points)
        if line is not None and error(line) < _EXACT:
            return line
        whole = _on_whole_numbers(kernel, np.unique(np.rint(x)), probes)
        if whole is None or not error(whole) < _EXACT:
            whole = None
        # A density such as the uniform of length 1 sums to 1 off the whole numbers too.
        elif discrete or not error((whole[0] + _SHIFT, whole[1])) < _EXACT:
            return whole
        if line is not None and error(line) < _ROUGH:
            return line
        # So do large counts, whose formula need not be a density between the whole numbers.
        if whole is not None and _is_smooth(kernel, whole[0], probes):
            return whole
    raise ValueError(
        f"This needs an integral over x, and the density of {kernel!r} does not integrate to 1 "
        f"over the line or over {_MAX_WHOLE_VALUES:,.0f} whole numbers. Include its constants, or "
        "subclass kernels.Kernel and define x_rule."
    )


def _is_smooth(kernel: Density, nodes: Array, probes: Array) -> bool:
    """Whether a mean over the whole numbers ``nodes`` stays the same when they are shifted."""
    on, off = (np.exp(kernel.logpdf(x, probes)) @ np.cos(x) for x in (nodes, nodes + _SHIFT))
    return bool(np.abs(on - off).max() < _ROUGH)


def _extent(x: Array, logs: Array) -> tuple[float, float] | None:
    """Return the values of ``x`` between which all but a negligible mass lies."""
    inside = np.flatnonzero((logs > np.log(1e-14 / np.maximum(np.abs(x), 1))).any(axis=0))
    if not len(inside):
        return None
    low, high = x.take([inside[0] - 1, inside[-1] + 1], mode="clip")
    return low, high


def _on_whole_numbers(kernel: Density, x: Array, probes: Array) -> XRule | None:
    extent = _extent(x, kernel.logpdf(x, probes))
    if extent is None or extent[1] - extent[0] > _MAX_WHOLE_VALUES:
        return None
    return whole_numbers(*extent)


def _on_line(kernel: Density, x: Array, probes: Array, points: Array) -> XRule | None:
    logs = kernel.logpdf(x, probes)
    extent = _extent(x, logs)
    if extent is None:
        return None
    if kernel.width is not None:
        body = 8 * kernel.width
        edges = edges_around(points, kernel.width / 4, (-body, body), _LADDER[-1])
    else:
        masses = np.nan_to_num(np.exp(logs) * np.gradient(x), posinf=0).sum(axis=0)
        levels = np.linspace(1e-4, 1 - 1e-4, _PANELS // 4) * masses.sum()
        quantiles = np.interp(levels, np.cumsum(masses), x)
        even = np.linspace(quantiles[0], quantiles[-1], _PANELS)
        edges = np.concatenate([quantiles, even, even.mean() + _LADDER[::2], _LADDER[::4], [0]])
    return between(_refined(kernel, np.unique(np.clip(np.append(edges, extent), *extent)), probes))


def _refined(kernel: Density, edges: Array, probes: Array) -> Array:
    """Halve the panels in which the density bends sharply or jumps."""
    found, low, high = [edges], edges[:-1], edges[1:]
    while 0 < len(low) <= 20 * _PANELS and len(found) < _HALVINGS:
        values = np.exp(kernel.logpdf(np.linspace(low, high, 5).ravel(), probes))
        fourth = np.diff(values.reshape(len(probes), 5, -1), 4, axis=1)[:, 0]
        rough = np.abs(fourth).max(axis=0) * (high - low) > _EXACT / 10
        found.append((low[rough] + high[rough]) / 2)
        low, high = np.append(low[rough], found[-1]), np.append(found[-1], high[rough])
    return np.unique(np.concatenate(found))


def _counts_values(rule: XRule) -> bool:
    return bool(np.all(rule[1] == 1))


def numerical_cdf(kernel: Density, rule: XRule, x: Array, z: Array) -> Array:
    """Return P(X <= x | z), with a line for each z."""
    from upgradedmix.routes.columns import Columns

    nodes, lengths = rule if _counts_values(rule) else between(np.union1d(rule[0], x))
    operator = Columns(kernel, nodes, np.zeros(len(nodes))).operator(z, store=False)
    return operator.rdot((nodes <= x[:, None]) * lengths).T


def numerical_draw(kernel: Density, rule: XRule, z: Array, rng: np.random.Generator) -> Array:
    """Draw a cell of ``rule`` for each z, and then a point within it."""
    nodes, lengths = rule if _counts_values(rule) else midpoints(rule[0])
    cells = np.empty(len(z), dtype=int)
    for block in np.array_split(np.arange(len(z)), len(z) * len(nodes) // _BLOCK_ENTRIES + 1):
        cumulative = np.cumsum(np.exp(kernel.logpdf(nodes, z[block, None])) * lengths, axis=1)
        levels = rng.random((len(block), 1)) * cumulative[:, -1:]
        cells[block] = (cumulative < levels).sum(axis=1)
    if _counts_values(rule):
        return nodes[cells]
    return nodes[cells] + (rng.random(len(z)) - 0.5) * lengths[cells]
