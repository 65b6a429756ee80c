"""Normal noise on a vector."""

from typing import Any

import numpy as np
from scipy import special

from upgradedmix._typing import Array
from upgradedmix.kernels._base import Kernel
from upgradedmix.kernels._bins import Bins, quantile_edges
from upgradedmix.kernels._location import LocationKernel
from upgradedmix.kernels._quadrature import XRule
from upgradedmix.routes.samples import Rows, distinct

_X_STEP = 0.7


class MultivariateNormal(LocationKernel):
    """``x = intercept + slope @ z + noise``, with normal noise in 2 or 3 dimensions.

    Parameters
    ----------
    cov : array_like, optional
        The covariance of the noise. Without it, every argument that is left out is estimated from
        pairs.
    intercept, slope : array_like, optional
        A vector and an invertible matrix: 0 and the identity by default, when ``cov`` is given.
    """

    smooth = True
    reach = 9.5

    def __init__(self, cov: Any = None, *, intercept: Any = None, slope: Any = None) -> None:
        self.cov, self.intercept, self.slope = cov, intercept, slope
        given = self.arguments().items()
        self.labelled = {name: value.copy() for name, value in given if hasattr(value, "axes")}
        """The arguments given as pandas objects, which a model matches to its data by name."""
        if cov is None:
            return
        self.cov = _checked_covariance(cov)
        self.dim, self.x_shape = len(self.cov), (len(self.cov),)
        self._root = np.linalg.cholesky(self.cov)
        self._whiten = np.linalg.inv(self._root).T
        self._constant = -np.log(self._root.diagonal()).sum() - self.dim * np.log(2 * np.pi) / 2
        self._shift = np.zeros(self.dim) if intercept is None else np.array(intercept, dtype=float)
        self._map = np.eye(self.dim) if slope is None else np.array(slope, dtype=float)
        if self._shift.shape != self.x_shape or not np.all(np.isfinite(self._shift)):
            raise ValueError(f"intercept must hold {self.dim} finite numbers; got {intercept!r}.")
        if self._map.shape != self.cov.shape or not 0 < abs(np.linalg.det(self._map)) < np.inf:
            raise ValueError(f"slope must be an invertible {self.dim} x {self.dim} matrix.")

    @property
    def is_known(self) -> bool:
        return self.cov is not None

    @property
    def _is_plain(self) -> bool:
        return self.intercept is None and self.slope is None

    @property
    def normal_precision(self) -> Array:
        root = self._map.T @ self._whiten
        return root @ root.T

    def locate(self, x: Array) -> Array:
        return x if self._is_plain else (x - self._shift) @ np.linalg.inv(self._map).T

    def place(self, z: Array) -> Array:
        return z if self._is_plain else self._shift + z @ self._map.T

    def stabilise(self, z: Array) -> Array:
        return self.place(z) @ self._whiten

    def destabilise(self, position: Array) -> Array:
        return self.locate(position @ self._root.T)

    def spread(self, x: Array) -> Array:
        """Return the width along each axis with the other coordinates held fixed."""
        return 1 / np.linalg.norm(self._map.T @ self._whiten, axis=1)

    def neighbourhood(self, x: Array, drop: Array) -> tuple[Array, Array]:
        distance = np.sqrt(np.outer(2 * drop, np.linalg.inv(self.normal_precision).diagonal()))
        return distance, distance

    def logpdf(self, x: Array, z: Array) -> Array:
        rows, points = np.asarray(x) @ self._whiten, self.stabilise(np.asarray(z))
        squares = sum((rows[..., j] - points[..., j]) ** 2 for j in range(self.dim))
        return self._constant - np.asarray(squares) / 2

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self.place(z) + rng.standard_normal(z.shape) @ self._root.T

    def standardised(self, x: Array, origin: Any) -> tuple[Kernel, Array, Array | float]:
        inverse = np.linalg.inv(self._map)
        plain = self if self._is_plain else MultivariateNormal(inverse @ self.cov @ inverse.T)
        _, shifted, _ = super().standardised(self.locate(x), origin)
        return plain, shifted, np.linalg.slogdet(inverse)[1]

    def x_rule(self, points: Array) -> XRule:
        # The trapezoid rule on whitened axes, grown outward from the points one axis at a time.
        cells = distinct(np.rint(self.stabilise(points) / _X_STEP))
        for axis in np.eye(self.dim):
            grown = cells[:, None] + np.outer(np.arange(-7, 8), axis)
            cells = distinct(grown.reshape(-1, self.dim))
        volume = _X_STEP**self.dim * np.prod(self._root.diagonal())
        return _X_STEP * cells @ self._root.T, np.full(len(cells), volume)

    def bins(self, rows: Rows, count: int) -> Bins:
        """Cut each whitened axis, along which the noise is independent."""
        per_axis = 3 if self.dim == 2 else 2
        edges = [quantile_edges(axis, rows.counts, per_axis) for axis in (rows.x @ self._whiten).T]

        def index(x: Array) -> Array:
            places = [
                np.searchsorted(*pair) for pair in zip(edges, (x @ self._whiten).T, strict=True)
            ]
            return np.ravel_multi_index(places, [len(axis) + 1 for axis in edges])

        def probabilities(_: Kernel, z: Array) -> Array:
            joint = np.ones((1, len(z)))
            for cuts, axis in zip(edges, self.stabilise(z).T, strict=True):
                shares = np.diff(special.ndtr(cuts[:, None] - axis), axis=0, prepend=0, append=1)
                joint = (joint[:, None] * shares).reshape(-1, len(z))
            return joint

        return Bins(index, probabilities)


def _checked_covariance(cov: Any) -> Array:
    cov = np.array(cov, dtype=float)
    if cov.shape not in ((2, 2), (3, 3)):
        raise ValueError(f"cov must be a 2 x 2 or 3 x 3 matrix; got shape {cov.shape}.")
    variances = np.abs(cov.diagonal())
    with np.errstate(all="ignore"):
        correlation = cov / np.sqrt(np.outer(variances, variances))
    if not (
        np.all(np.isfinite(correlation))
        and np.allclose(correlation, correlation.T)
        and np.linalg.eigvalsh(correlation)[0] > 1e-10
    ):
        raise ValueError(f"cov must be symmetric and positive definite; got {cov.tolist()}.")
    return cov
