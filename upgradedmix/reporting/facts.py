"""The lines of a summary above its parameters."""

from typing import Any

import numpy as np

from upgradedmix.inference.hypothesis import ChiSquareTest
from upgradedmix.reporting import digits

_ESTIMATORS = {
    "mle": "nonparametric maximum likelihood",
    "assisted": "assisted (the exact values, corrected by x)",
    "direct": "direct (z alone)",
    "naive": "naive (x taken as z)",
}


def unit_of(results: Any) -> float:
    """Return the spread of z, or of its narrowest coordinate; 1 for labels."""
    distribution = results.distribution
    if results.kernel.categorical:
        return 1.0
    points = distribution.support.reshape(len(distribution.weights), -1)
    points = points[:: len(points) // 1000 + 1]
    points = points[np.isfinite(points).all(axis=1)]
    return float(points.std(axis=0).min()) if len(points) else 0.0


def title(results: Any) -> str:
    groups = "" if results.by is None else f", {'pooled over' if results.is_pooled else 'by'} "
    return f"Distribution of {', '.join(results.distribution.names)}{groups}{results.by or ''}"


def lines(results: Any) -> list[tuple[str, str]]:
    """Return the name and text of each fact."""
    weighted = ", weighted by selection_prob" * (results.weighted and results.estimator != "naive")
    found = {"Estimator": _ESTIMATORS[results.estimator] + weighted}
    if results.model.formula:
        found["Formula"] = results.model.formula
    found["Observations"] = _sizes(results)
    if uses_kernel(results):
        found["Kernel"] = _kernel(results)
        found["Support"] = _support(results)
        assisting = " (the assisting fit)" * (results.estimator == "assisted")
        found["Log-likelihood"] = f"{results.llf:.3f}{assisting}"
        found["Solver"] = _solver(results.mle_retvals)
    for name, test in {"Specification": specification(results), **results.pair_checks}.items():
        if test is not None:
            found[name] = f"chi2({test.df}) = {test.statistic:.2f}, {digits.pvalue(test.pvalue)}"
    return [(f"{name}:", text) for name, text in found.items()]


def uses_kernel(results: Any) -> bool:
    return results.estimator not in ("direct", "naive")


def _sizes(results: Any) -> str:
    paired = results.nobs_pairs and results.nobs_direct
    pairs = f" ({results.nobs_pairs:,} paired)" if paired else ""
    return (
        f"{results.nobs_direct:,} direct{pairs}, {results.nobs_indirect:,} indirect, "
        f"{results.nobs_dropped:,} dropped"
    )


def _kernel(results: Any) -> str:
    if results.kernel_params.empty:
        return repr(results.kernel)
    each = "" if results.by is None else " in each group"
    return f"{results.model.kernel!r}, estimated from the pairs{each}"


def _support(results: Any) -> str:
    if results.kernel.categorical:
        return f"{len(results.model.kernel.z_labels):,} categories"
    unit, atoms = unit_of(results), len(results.distribution.weights)
    ranges = [
        f"{'[' if np.isfinite(low) else '('}{digits.limit(low, unit)}, "
        f"{digits.limit(high, unit)}{']' if np.isfinite(high) else ')'}"
        for low, high in zip(*map(np.atleast_1d, results.support_limits), strict=True)
    ]
    return f"{' x '.join(ranges)}, {atoms:,} atom{'s' * (atoms > 1)}"


def _solver(retvals: dict[str, Any]) -> str:
    stages = "Newton" if retvals["solver"] is None else f"{retvals['solver']} + Newton"
    outcome = "converged" if retvals["converged"] else "NOT CONVERGED"
    return f"{stages}, {outcome}, optimality gap {retvals['optimality_gap']:.1e}"


def specification(results: Any) -> ChiSquareTest | None:
    try:
        return results.spec_test()
    except ValueError:  # It refuses wherever it does not apply.
        return None
