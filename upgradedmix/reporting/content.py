"""What a summary says: the facts of the fit, the parameters and the notes."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from upgradedmix.reporting import digits

_INTERVALS = {
    "wald": ("Wald", "estimate +/- critical value x std err"),
    "profile": ("profile", "the values that a likelihood-ratio test does not reject"),
    "woodruff": ("Woodruff", "the Wald interval of the distribution function, inverted"),
}


def unit_of(results: Any) -> float:
    """Return the spread of z, or of its narrowest coordinate; 1 for labels."""
    distribution = results.distribution
    if results.kernel.z_labels is not None:
        return 1.0
    points = distribution.support.reshape(len(distribution.weights), -1)
    points = points[:: len(points) // 1000 + 1]
    points = points[np.isfinite(points).all(axis=1)]
    return float(points.std(axis=0).min()) if len(points) else 0.0


def title(results: Any) -> str:
    return f"Distribution of {', '.join(results.distribution.names)}"


def facts(results: Any) -> dict[str, str]:
    """Return the lines above the table of parameters."""
    found = {"Estimator": "nonparametric maximum likelihood"}
    if results.model.formula:
        found["Formula"] = results.model.formula
    found["Observations"] = (
        f"{results.nobs_direct:,} direct, {results.nobs_indirect:,} indirect, "
        f"{results.nobs_dropped:,} dropped"
    )
    found["Kernel"] = repr(results.kernel)
    found["Support"] = _support(results)
    found["Log-likelihood"] = f"{results.llf:.3f}"
    found["Solver"] = _solver(results.mle_retvals)
    test = _specification(results)
    if test is not None:
        found["Specification"] = (
            f"chi2({test.df}) = {test.statistic:.2f}, {digits.pvalue(test.pvalue)}"
        )
    return found


def _support(results: Any) -> str:
    if results.kernel.z_labels is not None:
        return f"{len(results.kernel.z_labels):,} categories"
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


def _specification(results: Any) -> Any:
    try:
        return results.spec_test()
    except ValueError:  # It refuses wherever it does not apply.
        return None


def parameters(results: Any, alpha: float) -> pd.DataFrame:
    """Return the table of parameters as numbers, under the headings of the printed one."""
    frame = results.summary_frame(alpha)
    table = pd.DataFrame(
        {
            "estimate": frame["estimate"],
            "std err": frame["std_err"],
            "P>|z|": results.pvalues.where(frame["std_err"] > 0),
            f"[{alpha / 2:.10g}": frame["ci_lower"],
            f"{1 - alpha / 2:.10g}]": frame["ci_upper"],
            "interval": [
                "" if pd.isna(method) else _INTERVALS.get(method, (method,))[0]
                for method in frame["interval"]
            ],
        }
    )
    if "relative_efficiency" in frame and frame["relative_efficiency"].notna().any():
        table["gain"] = frame["relative_efficiency"]
    return table


def formatted(table: pd.DataFrame, unit: float) -> list[list[str]]:
    """Return the rows of a table of `parameters` as text, each led by its name."""
    places = digits.row_places(table["estimate"].to_numpy(), table["std err"].to_numpy(), unit)

    def cell(column: str, value: Any, place: int) -> str:
        if isinstance(value, str):
            return value
        if column == "gain":
            return digits.number(value, min(digits.places_for(value), 2))
        return digits.number(value, 3 if column == "P>|z|" else place)

    return [
        [name, *(cell(*each, place) for each in zip(table.columns, values, strict=True))]
        for (name, *values), place in zip(table.itertuples(name=None), places, strict=True)
    ]


def notes(results: Any, table: pd.DataFrame, alpha: float) -> list[str]:
    """Return the sentences below the table: warnings first, then how to read it."""
    found = []
    if not results.converged:
        found.append(
            f"The fit did not converge: up to {results.optimality_gap * results.nobs:.1e} of "
            "log-likelihood is still to gain."
        )
    test = _specification(results)
    if test is not None and test.pvalue < alpha:
        found.append(
            f"The specification test rejects at the {100 * alpha:.10g}% level: the two samples do "
            "not fit one distribution through this kernel. Either the kernel is wrong or the "
            "samples come from different populations, and the estimates may be biased."
        )
    names_by_reason = defaultdict(list)
    for name, reason in results.nan_reasons.items():
        names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        whose = "every row" if len(names) == len(table) > 1 else ", ".join(names)
        found.append(f"nan in {whose}: {reason}.")
    if table["std err"].notna().any():
        found.append(f"std err: {results.cov_type} information. P>|z|: Wald test of a value of 0.")
    found += [
        f"{name}: {meaning}."
        for name, meaning in _INTERVALS.values()
        if name != "Wald" and (table["interval"] == name).any()
    ]
    if "gain" in table:
        found.append("gain: variance from the direct sample alone / variance here.")
    return found
