"""The data that the timing scripts use, and their clock."""

import time

import numpy as np
from scipy import stats

from upgradedmix import UpgradedMixture, kernels


def two_bumps(rng, size):
    return np.where(rng.random(size) < 0.4, rng.normal(-1.5, 0.5, size), rng.normal(1, 1, size))


def positive(rng, size):
    return rng.gamma(3, 0.5, size)


def shares(rng, size):
    return rng.beta(2, 3, size)


def classes(rng, size):
    return rng.choice(3, size, p=[0.5, 0.3, 0.2])


def vectors(dim):
    return lambda rng, size: np.column_stack(
        [two_bumps(rng, size), rng.normal(size=(size, dim - 1))]
    )


def means_and_sds(rng, size):
    return np.column_stack([two_bumps(rng, size), rng.uniform(0.3, 1, size)])


def normal_logpdf(x, z):
    return -2 * (x - z) ** 2 - np.log(np.pi / 2) / 2


UNIT_NORMAL = kernels.ExponentialFamily(
    lambda x: x, lambda z: z * z / 2, lambda x: -x * x / 2 - np.log(2 * np.pi) / 2
)

# Each kernel, as a function of a generator and m where its arguments vary by row, and its η.
WORKLOADS = {
    "Normal": (kernels.Normal(0.5), two_bumps),
    "Logistic": (kernels.Logistic(0.3), two_bumps),
    "StudentT": (kernels.StudentT(0.5, 3), two_bumps),
    "Additive": (kernels.Additive(stats.gumbel_r(scale=0.4)), two_bumps),
    "Gamma": (kernels.Gamma(4), positive),
    "ExponentialFamily": (UNIT_NORMAL, two_bumps),
    "Rounded": (kernels.Rounded(kernels.Normal(0.5), 0.5), two_bumps),
    "Poisson": (kernels.Poisson(), positive),
    "Binomial": (kernels.Binomial(10), shares),
    "Misclassification": (kernels.Misclassification(0.1 + 0.7 * np.eye(3)), classes),
    "Normal, uniform scales": (lambda rng, m: kernels.Normal(rng.uniform(0.25, 1, m)), two_bumps),
    "Normal, lognormal scales": (
        lambda rng, m: kernels.Normal(rng.lognormal(-0.7, 0.4, m)),
        two_bumps,
    ),
    "Poisson, exposure by row": (lambda rng, m: kernels.Poisson(rng.uniform(0.5, 5, m)), positive),
    "Binomial, trials by row": (lambda rng, m: kernels.Binomial(rng.integers(1, 100, m)), shares),
    "Laplace": (kernels.Laplace(0.35), two_bumps),
    "Laplace, uniform scales": (
        lambda rng, m: kernels.Laplace(rng.uniform(0.2, 0.7, m)),
        two_bumps,
    ),
    "Additive, triangular": (kernels.Additive(stats.triang(0.5, -1, 2)), two_bumps),
    "Additive, exponential": (kernels.Additive(stats.expon(scale=0.5)), two_bumps),
    "Additive, gamma": (kernels.Additive(stats.gamma(2.5, scale=0.3)), two_bumps),
    "UniformScale": (kernels.UniformScale(), positive),
    "ShiftedUniform": (kernels.ShiftedUniform(), two_bumps),
    "Window": (kernels.Window(lambda x: x / 2, lambda x: x, lambda z: 1 / z), positive),
    "Censored": (kernels.Censored(), positive),
    "MultivariateNormal, 2-D": (
        kernels.MultivariateNormal([[0.25, 0.05], [0.05, 0.25]]),
        vectors(2),
    ),
    "MultivariateNormal, 3-D": (kernels.MultivariateNormal(np.eye(3) / 4), vectors(3)),
    "NormalLocationScale": (kernels.NormalLocationScale(), means_and_sds),
    "Custom": (kernels.Custom(normal_logpdf), two_bumps),
}

# These two would draw x by numerical inversion, which is slow.
SAME_LAW = {"ExponentialFamily": kernels.Normal(1.0), "Custom": kernels.Normal(0.5)}


def workload(name, m, n, seed=2027):
    """Return x, z and the kernel."""
    rng = np.random.default_rng(seed)
    kernel, eta = WORKLOADS[name]
    kernel = kernel(rng, m) if callable(kernel) else kernel
    return SAME_LAW.get(name, kernel).rvs(eta(rng, m), rng), eta(rng, n), kernel


def fitted(x, z, kernel, **options):
    """Do the main job: build the model, fit it and find the standard errors."""
    res = UpgradedMixture(x, z, kernel).fit(**options)
    assert res.converged and len(res.bse)
    return res


def seconds(job, budget=3.0, most=9):
    """Return the best wall time of ``job`` over as many runs as fit in ``budget`` seconds."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def sort_seconds(size):
    values = np.random.default_rng(0).normal(size=size)
    return seconds(lambda: np.sort(values), most=15)


def warm_up():
    """Import cvxpy, which the first fit would otherwise pay for."""
    fitted(*workload("Normal", 50, 50))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
