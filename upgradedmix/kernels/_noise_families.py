"""Normal, logistic, Laplace and Student's t noise around a line."""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from upgradedmix._typing import Array, Bounds
from upgradedmix.kernels._arguments import POSITIVE, Argument, Rule
from upgradedmix.kernels._location import support_without_outliers
from upgradedmix.kernels._noise import NoiseKernel
from upgradedmix.kernels._t_table import t_logcdf
from upgradedmix.operators.base import Operator
from upgradedmix.routes.base import Route
from upgradedmix.routes.samples import Direct, Rows, spaced

# Past so many points each corner is slight, and the others' errors average out to five digits.
_MAX_CORNERS = 1000
_NEARLY_NORMAL, _T_REACH = 20, 38.0
# NumPy's exp2 and log2 take under half the time of its log1p and tanh.
_LN2 = np.log(2)
# Past this, the rounding in 1 + noise² / df shows in the density.
_MANY_DF = 1000


def _bounded_exp(values: Array) -> Array:
    return np.exp2(np.clip(values, -100, 100) * (1 / _LN2))


class Normal(NoiseKernel):
    """``x = intercept + slope * z + noise``, with normal noise.

    Each argument is a number, one number per row, or with a formula the name of a column.

    Parameters
    ----------
    scale : optional
        The standard deviation of the noise. A row whose scale is 0 is exact, and one whose scale
        is infinite says nothing. Without ``scale``, every argument that is left out is estimated
        from pairs.
    intercept, slope : optional
        0 and 1 by default, when ``scale`` is given.
    """

    reach, is_normal = 9.5, True

    def noise_logpdf(self, noise: Array) -> Array:
        noise *= noise
        noise *= -0.5
        noise -= np.log(2 * np.pi) / 2
        return noise

    def noise_slopes(self, noise: Array) -> tuple[Array, float]:
        return noise, 1.0

    def noise_logcdf(self, noise: Array) -> Array:
        return special.log_ndtr(noise)

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal(size)


class Logistic(NoiseKernel):
    """``x = intercept + slope * z + noise``, with logistic noise.

    The arguments are those of `Normal`. The noise's standard deviation is ``scale * π / √3``.
    """

    reach = 26.0
    _unit_width = 1.8

    def noise_logpdf(self, noise: Array) -> Array:
        exponent = -np.abs(noise)
        return exponent - 2 * _LN2 * np.log2(1 + _bounded_exp(exponent))

    def noise_slopes(self, noise: Array) -> tuple[Array, Array]:
        first = 1 - 2 / (1 + _bounded_exp(noise))
        return first, (1 - first * first) / 2

    def noise_logcdf(self, noise: Array) -> Array:
        return special.log_expit(noise)

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.logistic(size=size)


class Laplace(NoiseKernel):
    """``x = intercept + slope * z + noise``, with Laplace noise.

    The arguments are those of `Normal`. The noise's standard deviation is ``scale * √2``.
    """

    smooth = has_slopes = False
    convex = is_laplace = True
    reach = 44.0

    def noise_logpdf(self, noise: Array) -> Array:
        return -np.abs(noise) - np.log(2)

    def noise_logcdf(self, noise: Array) -> Array:
        return np.where(noise < 0, noise - np.log(2), np.log1p(-np.exp(-np.abs(noise)) / 2))

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.laplace(size=size)

    @property
    def _has_recursion(self) -> bool:
        return self._is_plain and not self.per_row

    def route(self, rows: Rows, direct: Direct, bounds: Bounds, grid: Array | None) -> Route:
        if not self._has_recursion:
            return super().route(rows, direct, bounds, grid)
        from upgradedmix.routes.laplace import LaplaceRoute

        return LaplaceRoute(self.scale, rows, direct, bounds, grid)

    def operator(self, x: Array, points: Array) -> Operator:
        if not self._has_recursion:
            return super().operator(x, points)
        from upgradedmix.operators.laplace import LaplaceOperator

        cells = np.searchsorted(points, x)
        operator = LaplaceOperator(x / self.scale, points / self.scale, cells, rescale=True)
        operator.log_scale = operator.log_scale - np.log(2 * self.scale)
        return operator

    def _x_edges(self, points: Array) -> Array:
        corners = self.place(points[spaced(len(points), _MAX_CORNERS)])
        return np.union1d(super()._x_edges(points), corners)


class StudentT(NoiseKernel):
    """``x = intercept + slope * z + scale * noise``, with Student's t noise.

    With ``df`` under 20 and a direct sample, the default support is bounded, so that outliers
    are put down to the noise. See ``support_limits`` on the results.

    Parameters
    ----------
    scale, intercept, slope : optional
        As for `Normal`.
    df : optional
        The degrees of freedom, which a known ``scale`` needs.
    """

    rules: ClassVar[dict[str, Rule]] = {**NoiseKernel.rules, "df": POSITIVE}
    df: Argument

    def __init__(
        self,
        scale: Argument = None,
        df: Argument = None,
        *,
        intercept: Argument = None,
        slope: Argument = None,
    ) -> None:
        if scale is not None and df is None:
            raise ValueError("StudentT with a scale needs df too. Leave out both to estimate them.")
        super().__init__(scale, intercept=intercept, slope=slope)
        self._set(df=df)

    @property
    def reach(self) -> float:  # type: ignore[override]
        return np.inf if np.min(self.df) < _NEARLY_NORMAL else _T_REACH

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        distance = self.spread(x) * np.sqrt(self.df * np.expm1(2 * drop / (self.df + 1)))
        return distance, distance

    @property
    def _unit_width(self) -> Any:
        return np.sqrt(np.minimum(self.df, 1.0))

    def noise_logpdf(self, noise: Array) -> Array:
        constant = np.log(special.poch(self.df / 2, 0.5)) - np.log(np.pi * self.df) / 2
        noise *= noise
        noise *= 1 / self.df
        if np.max(self.df) > _MANY_DF:
            return constant - (self.df + 1) / 2 * np.log1p(noise)
        return constant - (self.df + 1) / 2 * _LN2 * np.log2(1 + noise)

    def noise_slopes(self, noise: Array) -> tuple[Array, Array]:
        weight = (self.df + 1) / (self.df + noise * noise)
        first = weight * noise
        return first, weight - first * first * (2 / (self.df + 1))

    def noise_logcdf(self, noise: Array) -> Array:
        return t_logcdf(self.df, noise)

    def draw_noise(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, size)

    def default_support(self, rows: Rows, direct: Direct, stated: Bounds) -> Bounds:
        if not len(rows):
            return stated
        # The heaviest tail among the rows decides where outliers begin.
        df, scales = np.min(self.df), self.scale / np.abs(self.slope)
        scale = scales
        if np.ndim(scales):
            scale = np.exp(np.average(np.log(scales), weights=rows.counts))

        def quantile(levels: Array) -> Array:
            return scale * special.stdtrit(df, levels)

        heavy = np.full(2, df < _NEARLY_NORMAL)
        return support_without_outliers(rows, direct, stated, quantile, heavy, scales / scale)
