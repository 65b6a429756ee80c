"""What a summary says: the parameters and the notes."""

from collections import defaultdict
from typing import Any

import pandas as pd

from upgradedmix.reporting import digits, facts

_INTERVALS = {
    "wald": ("Wald", "estimate +/- critical value x std err"),
    "profile": ("profile", "the values that a likelihood-ratio test does not reject"),
    "wald+": ("Wald+", "the Wald interval, lengthened for a long tail of z"),
    "profile+": ("profile+", "the profile interval, lengthened for a long tail of z"),
    "mapped": ("mapped", "the intervals of the parameters, carried through their function"),
    "woodruff": ("Woodruff", "the Wald interval of the distribution function, inverted"),
    "student": ("t", "Student's interval, allowing for errors that are skewed, or few and large"),
}
_MOST_KERNEL_ROWS = 12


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
    gains = frame.get("relative_efficiency")
    if facts.uses_kernel(results) and gains is not None and gains.notna().any():
        table["gain"] = gains
    return table


def kernel_parameters(results: Any) -> pd.DataFrame | None:
    """Return the estimated arguments of the kernel, if they are few enough to print."""
    table = results.kernel_params.rename(columns={"std_err": "std err"})
    shown = facts.uses_kernel(results) and 0 < len(table) <= _MOST_KERNEL_ROWS
    return table.rename(index="kernel {}".format) if shown else None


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
    test = facts.specification(results)
    if test is not None and test.pvalue < alpha:
        found.append(
            f"The specification test rejects at the {100 * alpha:.10g}% level: the two samples do "
            "not fit one distribution through this kernel. Either the kernel is wrong or the "
            "samples come from different populations, and the estimates may be biased."
        )
    found += results.diagnostics
    names_by_reason = defaultdict(list)
    for name, reason in results.nan_reasons.items():
        names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        whose = "every row" if len(names) == len(table) > 1 else ", ".join(names)
        found.append(f"nan in {whose}: {reason}.")
    if table["std err"].notna().any():
        found.append(f"std err: {_errors(results)}. P>|z|: Wald test of a value of 0.")
    found += [
        f"{name}: {meaning}."
        for name, meaning in _INTERVALS.values()
        if name != "Wald" and (table["interval"] == name).any()
    ]
    if facts.uses_kernel(results) and len(results.kernel_params) > _MOST_KERNEL_ROWS:
        found.append(f"The kernel's {len(results.kernel_params):,} estimates are in kernel_params.")
    if "gain" in table:
        found.append("gain: variance from the direct sample alone / variance here.")
    return found


def _errors(results: Any) -> str:
    if results.estimator == "assisted" or (results.weighted and results.estimator == "direct"):
        return "sandwich"
    if not facts.uses_kernel(results):
        return "those of one sample"
    estimated = "" if results.kernel_params.empty else ", allowing for the estimated kernel"
    return f"{results.cov_type} information{estimated}"
