"""Posterior means of functions of z, for rows as the user states them."""

from collections.abc import Sequence

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inference.linear import Functional
from upgradedmix.inference.placement import Placement
from upgradedmix.inference.posterior import mixture
from upgradedmix.kernels import Kernel


def posterior_means(
    placement: Placement, kernel: Kernel, x: Array, means: Sequence[Functional]
) -> Array:
    """Return log f(x) stacked on each posterior mean, under a stated ``kernel``."""
    if not all(mean.is_linear and not mean.is_step for mean in means):
        raise ValueError("h must be a function of z: predict takes its posterior mean.")
    priors = [mean.linearise(placement.near).value for mean in means]
    exact, empty = kernel.exact_rows(x), kernel.empty_rows(x)
    special = [marks for marks in (exact, empty) if marks is not None and marks.any()]
    if len(x) and not special:
        return _of_noisy_rows(placement, kernel, x, means)
    result = np.empty((1 + len(means), len(x)))
    result[:] = np.append(0.0, priors)[:, None]
    if exact is not None and exact.any():
        z = kernel.take(exact).locate(x[exact])
        result[1:, exact] = [mean.integrand(placement.near)(z) for mean in means]
    if len(x) and (noisy := ~np.any(special, axis=0)).any():
        result[:, noisy] = _of_noisy_rows(placement, kernel.take(noisy), x[noisy], means)
    return result


def _of_noisy_rows(
    placement: Placement, kernel: Kernel, x: Array, means: Sequence[Functional]
) -> Array:
    problem, points, weights = placement.problem, placement.points, placement.fitted.weights
    integrands, (low, high) = [mean.integrand(placement.near) for mean in means], problem.bounds
    # The fit's origin need not suit another kernel.
    origin = (
        kernel.origin(x, placement.fitted.support) if np.any(problem.origin) else problem.origin
    )
    shift = problem.origin - origin
    kernel, x, log_jacobian = kernel.standardised(x, origin)
    kernel, points = kernel.within((low + shift, high + shift)), points + shift
    on_points = placement.on_points(integrands)

    def functions(at: Array) -> Array:
        return on_points(at - shift)

    near = functions(points)
    low, high = near.min(axis=1, keepdims=True), near.max(axis=1, keepdims=True)
    # Only an offset that all values share can be taken out at no cost in digits.
    offset = np.clip(0, low, high)
    found = mixture(kernel, x, points, weights, lambda z: functions(z) - offset)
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
