"""Combine 200 exact measurements with 5,000 noisy ones. The data are simulated."""

import numpy as np

from upgradedmix import UpgradedMixture, kernels

rng = np.random.default_rng(1)
z = rng.gamma(4, size=200)  # exact
x = rng.gamma(4, size=5000) + rng.normal(scale=0.5, size=5000)  # other units, with noise

res = UpgradedMixture(x, z, kernel=kernels.Normal(scale=0.5)).fit()
print(res.summary())
