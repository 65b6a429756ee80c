"""Vardi's multiplicative censoring: most lengths are seen only after a uniform cut.

A survey that meets spells in progress sees a uniform fraction of each. A few are followed to their
end. The data are simulated.
"""

import numpy as np
from scipy import stats

from upgradedmix import UpgradedMixture, efficient_variance, kernels

rng = np.random.default_rng(0)
lengths = stats.gamma(3, scale=4)
whole = lengths.rvs(150, random_state=rng)
cut = lengths.rvs(3000, random_state=rng) * rng.uniform(size=3000)

kernel = kernels.UniformScale()
res = UpgradedMixture(cut, whole, kernel=kernel).fit()
print(res.summary())

error = np.sqrt(efficient_variance("z", lengths, kernel, m=len(cut), n=len(whole)))
print(f"\nTrue mean {lengths.mean():.2f}, std {lengths.std():.2f}, median {lengths.median():.2f}")
print(f"Standard error of the mean: {error:.3f} in theory, {res.bse['mean']:.3f} estimated")

res.plot_cdf().savefig("lengths_cdf.png")
print("Wrote lengths_cdf.png")
