"""How many digits a number deserves, whatever the data's scale and offset."""

import math

import numpy as np

from upgradedmix._typing import Array

# Beyond these decimal places, runs of zeros read worse than an exponent.
_FIXED = range(-3, 9)
_MOST_DIGITS = 16


def places_for(spread: float, digits: int = 3) -> int:
    """Return the decimal places that show this many significant ``digits`` of ``spread``."""
    return digits - 1 - math.floor(math.log10(spread)) if 0 < spread < np.inf else digits


def row_places(estimates: Array, errors: Array, unit: float) -> list[int]:
    """Return the decimal places of each row, set by its standard error.

    Rows of like precision share one number of places, so that their digits line up. ``unit`` is
    the spread of z, which guides a row that has no standard error.
    """
    sizes = np.abs(estimates)
    # An error this far below the estimate is rounding, not precision.
    known = errors > 1e-15 * sizes
    guessed = np.fmin(np.where(sizes > 1e-9 * min(unit, 1), sizes, np.nan), unit or np.nan) / 10
    places = np.array([places_for(spread) for spread in np.where(known, errors, guessed)])
    leading = places[known] if known.any() else places
    shared = max(leading.max() - 1, leading.min())
    if np.ptp(leading) <= 2:
        places[known | (np.abs(places - shared) <= 2) | np.isnan(estimates)] = shared
    return places.tolist()


def number(value: float, places: int) -> str:
    """Return ``value`` to this decimal place, with an exponent if that is shorter to read."""
    if not np.isfinite(value):
        return str(float(value))
    if places in _FIXED and abs(value) < 10.0**_MOST_DIGITS:
        return f"{value:z.{max(places, 0)}f}"
    if round(float(value), places) == 0:
        return "0"
    digits = math.floor(math.log10(abs(value))) + places
    return f"{value:.{min(max(digits, 0), _MOST_DIGITS - 1)}e}"


def limit(value: float, unit: float) -> str:
    """Return a value of z to four digits of ``unit``, the spread of z, less trailing zeros."""
    places = places_for(min(unit or np.inf, abs(value) or np.inf), 4)
    text = number(value, places)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def pvalue(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def shared_format(estimates: Array, errors: Array, unit: float) -> str:
    """Return one %-format that is fine enough for every row."""
    places = row_places(estimates, errors, unit)
    if max(places) in _FIXED:
        return f"%.{max(*places, 3)}f"
    sizes = [
        place - places_for(abs(value), 1) + 1
        for place, value in zip(places, estimates, strict=True)
    ]
    return f"%.{min(max(*sizes, 3), _MOST_DIGITS)}g"
