"""The log-probability below a value of Student's t, ten times as quickly as SciPy gives it."""

from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy import special

from upgradedmix._typing import Array

# Cells in each unit of the inverse hyperbolic sine, and on either side of 0.
_FINENESS, _CELLS = 64, 1536
_NODES = (chebyshev.chebpts1(7) + 1) / 2
_WORTH_A_TABLE = 2000


def t_logcdf(df: Array | float, noise: Array) -> Array:
    if isinstance(df, np.ndarray) or np.size(noise) < _WORTH_A_TABLE:
        return _exact(df, noise)
    # Unlike `clip`, these also take NaN to an outermost cell.
    local = np.fmin(np.fmax(np.arcsinh(noise / _width(df)) * _FINENESS, -_CELLS), _CELLS)
    cells = np.floor(local)
    local -= cells
    table, cells = _table(df), cells.astype(int) + _CELLS
    logs = table[-1].take(cells, mode="clip")
    for coefficients in table[-2::-1]:
        logs *= local
        logs += coefficients.take(cells, mode="clip")
    if (missing := np.isnan(logs)).any():
        logs[missing] = _exact(df, noise[missing])
    return logs


def _exact(df: Array | float, noise: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(special.stdtr(df, noise))


def _width(df: float) -> float:
    return np.sqrt(min(df, 1.0))


@lru_cache(8)
def _table(df: float) -> Array:
    """Return the (powers, cells) polynomials, with NaN in the outermost cells and at underflow."""
    places = np.arange(-_CELLS, _CELLS + 1) + _NODES[:, None]
    logs = _exact(df, _width(df) * np.sinh(places / _FINENESS))
    logs[~np.isfinite(logs)] = logs[:, [0, -1]] = np.nan
    # Fitting only the changes within a cell keeps the digits of its level.
    table = np.linalg.solve(polynomial.polyvander(_NODES, len(_NODES) - 1), logs - logs[0])
    table[0] += logs[0]
    return table
