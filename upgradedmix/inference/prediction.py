"""Posterior means of functions of z, for rows as the user states them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from upgradedmix._blocks import blockwise
from upgradedmix._typing import Array
from upgradedmix.inference.linear import Function, Functional
from upgradedmix.inference.placement import Placement
from upgradedmix.inference.posterior import mixture
from upgradedmix.inference.variables import finite_on_support
from upgradedmix.kernels import Kernel


def posterior_means(
    placement: Placement, kernel: Kernel, x: Array, means: Sequence[Functional]
) -> Array:
    """Return log f(x) stacked on each posterior mean, under a stated ``kernel``."""
    if not all(mean.is_linear and not mean.is_step for mean in means):
        raise ValueError("h must be a function of z: predict takes its posterior mean.")
    near = placement.near
    integrands = [mean.integrand(near) for mean in means]
    values = [finite_on_support(each, near) for each in integrands]
    ranges = np.array([(each.min(), each.max()) for each in values])
    exact, empty = kernel.exact_rows(x), kernel.empty_rows(x)
    special = [marks for marks in (exact, empty) if marks is not None and marks.any()]
    if len(x) and not special:
        return _of_noisy_rows(placement, kernel, x, integrands, ranges)
    result = np.empty((1 + len(means), len(x)))
    result[:] = np.append(0.0, np.dot(values, near.weights))[:, None]
    if exact is not None and exact.any():
        z = kernel.take(exact).locate(x[exact])
        result[1:, exact] = [each(z) for each in integrands]
    if len(x) and (noisy := ~np.any(special, axis=0)).any():
        rows = kernel.take(noisy), x[noisy]
        result[:, noisy] = _of_noisy_rows(placement, *rows, integrands, ranges)
    return result


def _of_noisy_rows(
    placement: Placement, kernel: Kernel, x: Array, integrands: Sequence[Function], ranges: Array
) -> Array:
    problem, points, weights = placement.problem, placement.points, placement.fitted.weights
    # The fit's origin need not suit another kernel.
    origin = (
        kernel.origin(x, placement.fitted.support) if np.any(problem.origin) else problem.origin
    )
    shift, (low, high) = problem.origin - origin, problem.bounds
    kernel, x, log_jacobian = kernel.standardised(x, origin)
    kernel, points = kernel.within((low + shift, high + shift)), points + shift
    on_points, (low, high) = placement.on_points(integrands), np.hsplit(ranges, 2)
    # Only an offset that all values share can be taken out at no cost in digits.
    offset = np.clip(0, low, high)
    functions = partial(blockwise, lambda at: on_points(at - shift) - offset)
    found = mixture(kernel, x, points, weights, functions)
    found[0] += log_jacobian
    found[1:] += offset
    np.clip(found[1:], low, high, out=found[1:])
    if (hidden := placement.stretches) is not None and np.isfinite(hidden.open_ends).any():
        # A row that censoring may have put beyond the data has no identified mean.
        varies = np.array([hidden.varies_beyond(each) for each in integrands], float)
        first, last = hidden.open_ends
        unsure = mixture(
            kernel, x, points, weights, lambda z: varies.reshape(-1, 2) @ [z <= first, z >= last]
        )
        found[1:][unsure[1:] > 1e-12] = np.nan
    return found
