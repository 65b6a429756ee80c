"""Kernels whose sample space is found from their density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from upgradedmix import kernels


@pytest.mark.parametrize("mean", [3, 20, 400])
def test_counts_of_any_size_are_found_to_be_whole_numbers(mean):
    kernel = kernels.ExponentialFamily(lambda x: x, np.exp, lambda x: -special.gammaln(x + 1))
    means, x = mean * np.array([[0.9], [1.1]]), mean + np.array([-1.5, 0, 2])
    assert_allclose(kernel.cdf(x, np.log(means)), stats.poisson.cdf(x, means), atol=1e-9)


def test_a_uniform_that_sums_to_one_is_not_taken_for_counts():
    kernel = kernels.Custom(lambda x, z: np.log(1.0 * (np.abs(x - z) < 0.5)))
    z = np.random.default_rng(0).normal(scale=1000, size=200)
    with pytest.raises(ValueError, match="does not integrate to 1"):
        kernel.rvs(z, 0)
