"""Every kernel beside its density from SciPy, for the contract tests and the stress script.

A case is built from ``s``, the size of the noise (1 is ordinary), and ``u``, one number in (0, 1)
per row, from which any per-row arguments are made.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from reference import two_bumps
from scipy import special, stats

from upgradedmix import kernels

SPACES = {
    "line": two_bumps,
    "positive": lambda rng, n: rng.gamma(3, 0.5, n),
    "unit": lambda rng, n: rng.beta(2, 3, n),
    "labels": lambda rng, n: rng.choice(3, n, p=[0.5, 0.3, 0.2]).astype(float),
    "plane": lambda rng, n: np.c_[two_bumps(rng, n), rng.normal(size=n)],
    "space": lambda rng, n: np.c_[two_bumps(rng, n), rng.normal(size=(n, 2))] / 2,
    "mean, sd": lambda rng, n: np.c_[two_bumps(rng, n), rng.uniform(0.4, 1, n)],
    "natural 2": lambda rng, n: rng.uniform([-1, -2], [1, -0.5], (n, 2)),
    "natural 3": lambda rng, n: rng.uniform([-1, -0.6, -0.1], [1, -0.2, 0.1], (n, 3)),
}


@dataclass(frozen=True)
class Law:
    logpdf: Callable
    draw: Callable
    logcdf: Callable | None = None
    logsf: Callable | None = None


@dataclass(frozen=True)
class Case:
    kernel: kernels.Kernel
    law: Law
    space: str = "line"
    landmarks: Callable = lambda x: [x]
    """The values of z at which each row's likelihood peaks, bends or jumps."""

    def density(self, x, z):
        return np.exp(self.law.logpdf(x, z))


def _laplace(x, centre, scale):
    return stats.expon.logpdf(np.abs(x - centre), 0, scale) - np.log(2)


def _laplace_logcdf(x, centre, scale):
    log_tail = _laplace(x, centre, scale) + np.log(scale)
    return np.where(x < centre, log_tail, np.log1p(-np.exp(log_tail)))


def _secant(x, centre, scale):
    return _laplace(x, centre, scale) + np.log(
        4 / np.pi * special.expit(2 * abs(x - centre) / scale)
    )


# For these SciPy takes the logarithm of a density that may have underflowed.
FAR_TAILS = {"laplace": _laplace, "hypsecant": _secant}


def law(family, parameters):
    """Return the law of the SciPy ``family`` whose arguments are ``parameters(z)``."""
    logpdf = FAR_TAILS.get(family.name) or getattr(family, "logpmf", None) or family.logpdf
    logcdf, logsf = family.logcdf, family.logsf
    if family.name == "laplace":
        logcdf, logsf = _laplace_logcdf, lambda x, centre, scale: _laplace_logcdf(centre, x, scale)
    return Law(
        lambda x, z: logpdf(x, *parameters(z)),
        lambda z, rng: 1.0 * family.rvs(*parameters(z), size=len(z), random_state=rng),
        lambda x, z: logcdf(x, *parameters(z)),
        lambda x, z: logsf(x, *parameters(z)),
    )


def noise(kind, family, scale, *shapes, intercept=0.0, slope=1.0):
    return Case(
        kind(scale, *shapes, intercept=intercept, slope=slope),
        law(family, lambda z: (*shapes, intercept + slope * z, scale)),
        landmarks=lambda x: [(x - intercept) / slope],
    )


def additive(frozen, *corners):
    density = Law(
        lambda x, z: frozen.logpdf(x - z),
        lambda z, rng: z + frozen.rvs(len(z), random_state=rng),
    )
    return Case(kernels.Additive(frozen), density, landmarks=lambda x: [x - c for c in corners])


def bimodal(s):
    parts = [stats.Normal(mu=-s, sigma=0.3 * s), stats.Normal(mu=s, sigma=0.2 * s)]
    density = Law(
        lambda x, z: np.logaddexp(
            np.log(0.6) + stats.norm.logpdf(x, z - s, 0.3 * s),
            np.log(0.4) + stats.norm.logpdf(x, z + s, 0.2 * s),
        ),
        lambda z, rng: np.where(
            rng.random(len(z)) < 0.6, rng.normal(z - s, 0.3 * s), rng.normal(z + s, 0.2 * s)
        ),
    )
    kernel = kernels.Additive(stats.Mixture(parts, weights=[0.6, 0.4]))
    return Case(kernel, density, landmarks=lambda x: [x - s, x + s])


def rounded(inner, step):
    def logpdf(x, z):
        # At a scale of 0, x is 0: SciPy has that only as a limit.
        z = np.maximum(z, 1e-200) if inner.space == "positive" else z
        ends = x - step / 2, x + step / 2
        with np.errstate(all="ignore"):
            below = [inner.law.logcdf(end, z) for end in ends]
            above = [inner.law.logsf(end, z) for end in reversed(ends)]
            less, more = np.where(below[1] < above[1], below, above)
            return np.fmax(more + np.log(-np.expm1(less - more)), -np.inf)

    return Case(
        kernels.Rounded(inner.kernel, step),
        Law(logpdf, lambda z, rng: np.rint(inner.law.draw(z, rng) / step) * step),
        inner.space,
        lambda x: [at for side in (-0.5, 0, 0.5) for at in inner.landmarks(x + side * step)],
    )


def window(kernel, lower, upper, x_range, space):
    """Return the case in which x is uniform on ``x_range(z)``, given as its start and length."""
    uniform = law(stats.uniform, x_range)

    def logpdf(x, z):
        # The ends as the model states them: solving them for x would round differently.
        with np.errstate(all="ignore"):
            return np.where((lower(x) <= z) & (z <= upper(x)), -np.log(x_range(z)[1]), -np.inf)

    density = Law(logpdf, uniform.draw, uniform.logcdf, uniform.logsf)
    return Case(kernel, density, space, lambda x: [lower(x), upper(x) + 0 * x])


def uniform_scale(kernel):
    return window(kernel, lambda x: x, lambda x: np.inf, lambda z: (0, z), "positive")


def shifted(kernel, width):
    return window(kernel, lambda x: x - width, lambda x: x, lambda z: (z, width), "line")


def censored(closed, s):
    """Return visits on multiples of ``s / 2``, so that bounds tie and ``closed`` matters."""
    above = np.greater_equal if closed in ("left", "both") else np.greater
    below = np.less_equal if closed in ("right", "both") else np.less

    def draw(z, rng):
        cell, steps = 2 * z / s, rng.integers(1, 4, (2, len(z)))
        bounds = np.c_[np.ceil(cell - 1e-3) - steps[0], np.floor(cell + 1e-3) + steps[1]] * s / 2
        return np.where(rng.random(bounds.shape) < 0.15, [-np.inf, np.inf], bounds)

    density = Law(lambda x, z: np.where(above(z, x[:, 0]) & below(z, x[:, 1]), 0, -np.inf), draw)
    return Case(
        kernels.Censored(closed), density, landmarks=lambda x: [*x.T, *x.T + s / 4, *x.T - s / 4]
    )


def table(kernel, log_probabilities, space):
    """Return the case in which x is 0, 1, ..., with ``log_probabilities(z)`` on a last axis."""

    def draw(z, rng):
        logs = log_probabilities(z)
        return 1.0 * np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)

    def logpdf(x, z):
        logs = np.pad(log_probabilities(z[:, 0]), ((0, 0), (0, 1)), constant_values=-np.inf)
        return logs[:, np.clip(x, -1, logs.shape[1] - 1).astype(int)]

    return Case(kernel, Law(logpdf, draw), space, lambda x: [])


def misclassified(columns):
    matrix = np.array([[8, 1, 1, 2], [2, 6, 2, 1], [0, 3, 7, 1]])[:, :columns]
    matrix = matrix / matrix.sum(axis=1, keepdims=True)
    kernel = kernels.Misclassification(matrix)
    return table(kernel, lambda z: special.xlogy(1, matrix[z.astype(int)]), "labels")


def cubic_family():
    """Return the family on 0, ..., 8 with three natural parameters."""

    def statistic(x):
        return np.stack([x - 4, (x - 4) ** 2, (x - 4) ** 3], axis=-1)

    values = statistic(np.arange(9.0))
    kernel = kernels.ExponentialFamily(
        statistic,
        lambda z: special.logsumexp(z @ values.T, axis=-1),
        lambda x: np.where((x >= 0) & (x <= 8), 0.0, -np.inf),
    )
    return table(kernel, lambda z: special.log_softmax(z @ values.T, axis=-1), "natural 3")


def natural_normal():
    kernel = kernels.ExponentialFamily(
        lambda x: np.stack([x, x * x], axis=-1),
        lambda z: -(z[..., 0] ** 2) / (4 * z[..., 1]) - np.log(-2 * z[..., 1]) / 2,
        lambda x: -np.log(2 * np.pi) / 2,
    )
    density = law(stats.norm, lambda z: (-z[..., 0] / (2 * z[..., 1]), (-2 * z[..., 1]) ** -0.5))
    return Case(kernel, density, "natural 2", lambda x: [])


def multivariate(cov, **line):
    dim, errors = len(cov), stats.multivariate_normal(cov=cov)
    intercept, slope = line.get("intercept", np.zeros(dim)), line.get("slope", np.eye(dim))

    def logpdf(x, z):
        residuals = x - (intercept + z @ slope.T)
        logs = np.reshape(errors.logpdf(residuals), residuals.shape[:-1])
        if logs.min(initial=0) > -1e7:
            return logs
        # In double precision such logarithms have too few digits left to judge a gap of 1e-8.
        residuals = x - (intercept + z.astype(np.longdouble) @ slope.T)
        squares = (residuals @ np.linalg.inv(cov) * residuals).sum(axis=-1)
        return errors.logpdf(np.zeros(dim)) - squares / 2

    return Case(
        kernels.MultivariateNormal(cov, **line),
        Law(logpdf, lambda z, rng: intercept + z @ slope.T + errors.rvs(len(z), rng)),
        "plane" if dim == 2 else "space",
        lambda x: [np.linalg.solve(slope, (x - intercept).T).T],
    )


def location_scale():
    return Case(
        kernels.NormalLocationScale(),
        law(stats.norm, lambda z: (z[..., 0], z[..., 1])),
        "mean, sd",
        lambda x: [np.c_[x, 0 * x]],
    )


def poisson(exposure):
    density = law(stats.poisson, lambda z: (exposure * z,))
    return Case(kernels.Poisson(exposure), density, "positive", lambda x: [x / exposure])


def binomial(trials):
    density = law(stats.binom, lambda z: (np.asarray(trials, int), z))
    return Case(kernels.Binomial(trials), density, "unit", lambda x: [x / trials])


def gamma(shape):
    return Case(kernels.Gamma(shape), law(stats.gamma, lambda z: (shape, 0, z / shape)), "positive")


def custom(family, parameters, space="line", corners=(0,)):
    density = law(family, parameters)
    return Case(kernels.Custom(density.logpdf), density, space, lambda x: [x - c for c in corners])


class Secant(kernels.Kernel):
    """A user's own kernel: z plus hyperbolic secant noise."""

    smooth = True

    def __init__(self, width):
        self.width = width

    def logpdf(self, x, z):
        noise = (x - z) / self.width
        return np.log(2 / (np.pi * self.width)) - np.logaddexp(noise, -noise)


CASES = {
    "normal": lambda s, u: noise(kernels.Normal, stats.norm, 0.5 * s),
    "normal line": lambda s, u: noise(kernels.Normal, stats.norm, s, intercept=3 * s, slope=-2.0),
    "normal by row": lambda s, u: noise(kernels.Normal, stats.norm, s * (0.2 + u)),
    "normal line by row": lambda s, u: noise(
        kernels.Normal, stats.norm, 0.5 * s, intercept=s * u, slope=0.5 + u
    ),
    "logistic": lambda s, u: noise(kernels.Logistic, stats.logistic, 0.3 * s),
    "logistic by row": lambda s, u: noise(kernels.Logistic, stats.logistic, s * (0.1 + u / 2)),
    "laplace": lambda s, u: noise(kernels.Laplace, stats.laplace, 0.35 * s),
    "laplace line": lambda s, u: noise(kernels.Laplace, stats.laplace, s, intercept=s, slope=-3.0),
    "laplace by row": lambda s, u: noise(kernels.Laplace, stats.laplace, s * (0.2 + u / 2)),
    "t": lambda s, u: noise(kernels.StudentT, stats.t, 0.5 * s, 3.0),
    "t by row": lambda s, u: noise(kernels.StudentT, stats.t, s * (0.3 + u / 2), 2 + 6 * u),
    "gumbel": lambda s, u: additive(stats.gumbel_r(scale=0.4 * s), 0),
    "cauchy": lambda s, u: additive(stats.cauchy(scale=0.2 * s), 0),
    "lognormal noise": lambda s, u: additive(stats.lognorm(0.3, scale=s), 0.9 * s),
    "triangular": lambda s, u: additive(stats.triang(0.25, -s / 2, 2 * s), -s / 2, 0, 1.5 * s),
    "exponential noise": lambda s, u: additive(stats.expon(scale=0.5 * s), 0),
    "gamma noise": lambda s, u: additive(stats.gamma(2.5, scale=0.3 * s), 0.45 * s),
    "uniform noise": lambda s, u: additive(stats.uniform(-s / 2, s), -0.499999 * s, 0.499999 * s),
    "bimodal": lambda s, u: bimodal(s),
    "poisson": lambda s, u: poisson(1 / s),
    "poisson by row": lambda s, u: poisson((0.5 + 4 * u) / s),
    "binomial": lambda s, u: binomial(np.ceil(5 / s)),
    "binomial by row": lambda s, u: binomial(np.ceil(40 * u / s)),
    "gamma": lambda s, u: gamma(max(4 / s, 0.3)),
    "exponential": lambda s, u: gamma(1.0),
    "gamma by row": lambda s, u: gamma(0.5 + 8 * u / s),
    "natural normal": lambda s, u: Case(
        kernels.ExponentialFamily(
            lambda x: x / s**2, lambda z: z * z / (2 * s**2), lambda x: stats.norm.logpdf(x, 0, s)
        ),
        law(stats.norm, lambda z: (z, s)),
    ),
    "natural poisson": lambda s, u: Case(
        kernels.ExponentialFamily(lambda x: x, np.exp, lambda x: -special.gammaln(x + 1)),
        law(stats.poisson, lambda z: (np.exp(z),)),
        "unit",
        lambda x: [np.log(x + 1e-9)],
    ),
    "natural 2": lambda s, u: natural_normal(),
    "natural 3": lambda s, u: cubic_family(),
    "location-scale": lambda s, u: location_scale(),
    "plane": lambda s, u: multivariate(s**2 * np.array([[0.5, 0.2], [0.2, 0.4]])),
    "plane line": lambda s, u: multivariate(
        s**2 * np.eye(2), intercept=s * np.array([1, -2]), slope=np.array([[1, 0.5], [-0.3, 2]])
    ),
    "space": lambda s, u: multivariate(s**2 * (0.3 * np.eye(3) + 0.1)),
    "uniform scale": lambda s, u: uniform_scale(kernels.UniformScale()),
    "shifted uniform": lambda s, u: shifted(kernels.ShiftedUniform(s), s),
    "shifted uniform by row": lambda s, u: shifted(
        kernels.ShiftedUniform(s * (0.5 + u)), s * (0.5 + u)
    ),
    "window": lambda s, u: shifted(kernels.Window(lambda x: x - 1, lambda x: x), 1.0),
    "flat window": lambda s, u: shifted(
        kernels.Window(lambda x: x - s, lambda x: x, lambda z: 1 / s), s
    ),
    "weighted window": lambda s, u: window(
        kernels.Window(lambda x: x / 2, lambda x: x, lambda z: 1 / z),
        lambda x: x / 2,
        lambda x: x,
        lambda z: (z, z),
        "positive",
    ),
    "one-sided window": lambda s, u: uniform_scale(
        kernels.Window(lambda x: x, np.inf, lambda z: 1 / z)
    ),
    **{
        f"censored {closed}": lambda s, u, closed=closed: censored(closed, s)
        for closed in ("right", "left", "both", "neither")
    },
    "misclassified": lambda s, u: misclassified(3),
    "misclassified wide": lambda s, u: misclassified(4),
    **{
        f"rounded {name}": lambda s, u, name=name: rounded(CASES[name](s, u), s)
        for name in ("normal", "normal by row", "laplace", "t")
    },
    "rounded line": lambda s, u: rounded(CASES["normal line"](s, u), s / 100),
    "rounded coarsely": lambda s, u: rounded(CASES["logistic"](s / 10, u), s),
    "rounded gamma": lambda s, u: rounded(gamma(4.0), s / 2),
    "rounded uniform scale": lambda s, u: rounded(CASES["uniform scale"](s, u), s / 4),
    "rounded shifted uniform": lambda s, u: rounded(CASES["shifted uniform"](s, u), s / 4),
    "rounded location-scale": lambda s, u: rounded(location_scale(), s / 2),
    "custom": lambda s, u: custom(stats.norm, lambda z: (z, 0.5 * s)),
    "custom corner": lambda s, u: custom(stats.laplace, lambda z: (z + s, s / 3), corners=[s]),
    "custom jumps": lambda s, u: custom(
        stats.uniform, lambda z: (z + s, s), corners=[1.000001 * s, 1.999999 * s]
    ),
    "custom lognormal": lambda s, u: custom(stats.lognorm, lambda z: (0.3, 0, z), "positive"),
    "subclass": lambda s, u: Case(Secant(0.3 * s), law(stats.hypsecant, lambda z: (z, 0.3 * s))),
}


def sample(name, m, n, seed=0, s=1.0):
    """Return the case, with x and z drawn through SciPy."""
    rng = np.random.default_rng(seed)
    case = CASES[name](s, rng.random(m))
    truth = SPACES[case.space]
    return case, case.law.draw(truth(rng, m), rng), truth(rng, n)
