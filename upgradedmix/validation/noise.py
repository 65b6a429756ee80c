"""Fits ``x = intercept + slope z + noise`` to pairs."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, optimize
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from upgradedmix._typing import Array
from upgradedmix.kernels import Kernel, Normal
from upgradedmix.validation.design import MIN_PAIRS, Design, as_columns

DF_RANGE = (1.0, 200.0)
_LEAST_LOG_SCALE = -12.0


class NoiseFamily:
    """The kernels that fill in the arguments left out of ``design.kernel``.

    A member is a vector ``theta``: its departure from the least-squares line in units of the
    residuals, the log-Cholesky factor of its scale in those units, and 1 / df if that is free.
    So nothing depends on the data's units or offset.
    """

    def __init__(self, design: Design) -> None:
        self._given: Any = design.kernel
        given, dim = self._given, design.kernel.dim
        if given.per_row:
            raise ValueError(f"{given!r} is estimated from pairs, so its arguments cannot vary.")
        self._free = [name for name in ("intercept", "slope") if getattr(given, name) is None]
        self._free_df = getattr(given, "df", 0) is None
        self._lower = np.tril_indices(dim)
        terms = ("intercept" in self._free) + dim * ("slope" in self._free)
        self._shape = (terms, dim)
        size = terms * dim + len(self._lower[0]) + self._free_df
        design.require_pairs(f"estimating {given!r}", max(MIN_PAIRS, size + 2))
        self._counts, self._units = design.paired_counts, design.pair_weights * design.n_pairs
        self._weights = self._counts * self._units
        self._least_squares(as_columns(design.paired_x), as_columns(design.paired_z))
        self.bounds = np.tile([-np.inf, np.inf], (size, 1))
        self.bounds[terms * dim, 0] = _LEAST_LOG_SCALE
        if self._free_df:
            self.bounds[-1] = 1 / DF_RANGE[1], 1 / DF_RANGE[0]

    def _least_squares(self, x: Array, z: Array) -> None:
        given, dim, shares = self._given, z.shape[1], self._weights / self._weights.sum()
        self._intercept = _stated(given, "intercept", (dim,))
        self._slope = _stated(given, "slope", (dim, dim))
        self._centre = shares @ z if "intercept" in self._free else np.zeros(dim)
        self._spread = np.sqrt(shares @ np.square(z - self._centre))
        columns = [np.ones((len(z), int("intercept" in self._free)))]
        if "slope" in self._free:
            columns.append((z - self._centre) / np.where(self._spread > 0, self._spread, 1))
        self._basis = np.hstack(columns)
        target, root = x - self._intercept - z @ self._slope.T, np.sqrt(shares)[:, None]
        self._line, _, rank, _ = np.linalg.lstsq(self._basis * root, target * root, rcond=1e-6)
        if rank < self._basis.shape[1]:
            raise ValueError(
                f"z does not vary enough among the pairs to estimate the slope of {given!r}. "
                "Give slope=, or measure other units both ways."
            )
        residuals = target - self._basis @ self._line
        covariance = (residuals * shares[:, None]).T @ residuals
        rounding = 1e-14 * np.abs(x).max(axis=0) + 1e-300
        if np.any(covariance.diagonal() <= rounding**2) or (
            np.linalg.det(covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))) < 1e-9
        ):
            raise ValueError(
                f"In the pairs x is constant or an exact linear function of z, so {given!r} has "
                "no noise to estimate. If x really is exact, pass it as z."
            )
        self._root = np.linalg.cholesky(covariance)
        self._residuals = linalg.solve_triangular(self._root, residuals.T, lower=True).T

    def _unpacked(self, theta: Array) -> tuple[Array, Array, dict[str, float]]:
        terms, dim = self._shape
        factor = np.zeros((dim, dim))
        factor[self._lower] = theta[terms * dim :][: len(self._lower[0])]
        np.fill_diagonal(factor, np.exp(factor.diagonal()))
        shape = {"df": float(1 / theta[-1])} if self._free_df else {}
        return theta[: terms * dim].reshape(terms, dim), factor, shape

    def floor(self, theta: Array, share: float) -> Array:
        """Return lower limits that keep each scale above this ``share`` of its own in ``theta``."""
        scales = np.prod(self._shape) + np.flatnonzero(np.equal(*self._lower))
        floor = np.full(len(theta), -np.inf)
        floor[scales] = theta[scales] + np.log(share)
        return floor

    def _arguments(self, theta: Array) -> dict[str, Any]:
        shift, factor, shape = self._unpacked(theta)
        line, root = self._line + shift @ self._root.T, self._root @ factor
        intercept, slope = self._intercept, self._slope
        if "slope" in self._free:
            slope = line[-len(root) :].T / self._spread
        if "intercept" in self._free:
            intercept = line[0] - (slope - self._slope) @ self._centre
        if len(root) > 1:
            return {"intercept": intercept, "slope": slope, "cov": root @ root.T}
        if hasattr(self._given, "df"):
            shape = {"df": self._given.df, **shape}
        return {"intercept": intercept.item(), "slope": slope.item(), "scale": root.item(), **shape}

    def kernel(self, theta: Array) -> Kernel:
        return type(self._given)(**self._arguments(theta))

    def _parameters(self, theta: Array) -> dict[str, float]:
        found = {}
        for name, value in self._arguments(theta).items():
            if getattr(self._given, name) is None:
                for place, number in np.ndenumerate(value):
                    if name != "cov" or place[0] <= place[1]:
                        found[name + "".join(f"_{j + 1}" for j in place)] = float(number)
        return found

    def table(self, theta: Array, covariance: Array) -> dict[str, tuple[float, float]]:
        """Return each estimated argument with its standard error."""
        values = self._parameters(theta)
        jacobian = _jacobian(lambda at: np.array([*self._parameters(at).values()]), theta)
        errors = np.sqrt(np.maximum(np.diagonal(jacobian @ covariance @ jacobian.T), 0))
        if self._free_df and np.isclose(theta[-1], self.bounds[-1]).any():
            errors[-1] = np.nan
        return {name: (values[name], error) for name, error in zip(values, errors, strict=True)}

    def _loglikes(self, theta: Array) -> Array:
        shift, factor, shape = self._unpacked(theta)
        noise = (self._residuals - self._basis @ shift) @ np.linalg.inv(factor).T
        density = Normal(1.0) if len(factor) > 1 else self._given.replace(**shape)
        constant = np.log(factor.diagonal() * self._root.diagonal()).sum()
        return density.noise_logpdf(noise).sum(axis=1) - constant

    def loglike(self, theta: Array) -> float:
        """Return the log-likelihood of the pairs' x given their z."""
        return float(self._weights @ self._loglikes(theta))

    def scores(self, theta: Array) -> Array:
        """Return the derivatives of each pair's log-density."""
        return _jacobian(self._loglikes, theta)

    def score(self, theta: Array) -> Array:
        return self._weights @ self.scores(theta)

    @cached_property
    def estimate(self) -> Array:
        """The member that fits the pairs best."""
        start, total = np.zeros(len(self.bounds)), self._weights.sum()
        if self._given.dim > 1 or isinstance(self._given, Normal):
            return start
        if self._free_df:
            start[-1] = 0.2
        if self._given.smooth:
            how = {"method": "L-BFGS-B", "options": {"ftol": 1e-13, "gtol": 1e-7}}
        else:
            simplex = np.vstack([start, -0.2 * np.eye(len(start))])
            options = {"initial_simplex": simplex, "xatol": 1e-7, "fatol": 1e-12, "maxiter": 2000}
            how = {"method": "Nelder-Mead", "options": options}
        level = self.loglike(start)
        theta = optimize.minimize(
            lambda at: (level - self.loglike(at)) / total, start, bounds=self.bounds, **how
        ).x
        if theta[np.prod(self._shape)] < _LEAST_LOG_SCALE + 3:
            raise ValueError(
                f"Most pairs lie exactly on one line, so the scale of {self._given!r} shrinks to "
                "0. Use Normal(), whose estimate such ties do not affect."
            )
        return theta

    def information(self, theta: Array) -> Array:
        """Return the pairs' observed information, or where that fails their scores' variance."""
        # Without second derivatives, the step sets the bandwidth of a density estimate.
        step = 1e-4 if self._given.smooth else self._weights.sum() ** (-1 / 3)
        observed = -approx_hess3(theta, self.loglike, np.full(len(theta), step))
        if np.linalg.eigvalsh(observed)[0] > 0:
            return observed
        scores = self.scores(theta)
        return (scores * self._weights[:, None]).T @ scores

    def robust_table(self) -> dict[str, tuple[float, float]]:
        """Return `table` for `estimate`, with standard errors that hold in a wrong family too."""
        influences = self.scores(self.estimate) @ np.linalg.pinv(self.information(self.estimate))
        influences -= self._weights @ influences / self._weights.sum()
        sandwich = (influences * (self._counts * self._units**2)[:, None]).T @ influences
        return self.table(self.estimate, sandwich)


def _stated(kernel: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return an argument of the line as an array, with 0 for one that is to be estimated."""
    value = getattr(kernel, name)
    if value is not None and np.size(value) != np.prod(shape):
        raise ValueError(f"{name} must have shape {shape}, as z has {shape[0]} coordinates.")
    return np.zeros(shape) if value is None else np.reshape(value, shape).astype(float)


def _jacobian(function: Any, theta: Array) -> Array:
    return np.reshape(approx_fprime(theta, function, 1e-5, centered=True), (-1, len(theta)))
