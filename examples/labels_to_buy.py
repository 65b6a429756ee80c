"""How many more exact labels to buy, when a cheap classifier has labelled everything.

The data are simulated. A pilot sizes the purchase, and the purchase is then made, to check it.
"""

import numpy as np
import pandas as pd

from upgradedmix import UpgradedMixture, kernels

rng = np.random.default_rng(0)
size, pilot, half_width = 50_000, 300, 0.015
truth = pd.Series(np.where(rng.random(size) < 0.3, "spam", "ham"))
flipped = truth.map({"spam": "ham", "ham": "spam"})
classifier = truth.where(rng.random(size) < 0.92, flipped)


def fit_with(labels):
    table = pd.DataFrame({"classifier": classifier, "exact": truth.head(labels)})
    model = UpgradedMixture.from_formula("classifier ~ exact", table, kernels.Misclassification())
    return model.fit({"spam": lambda label: label == "spam"})


res = fit_with(pilot)
print(res.summary())

needed = int(res.sample_size(half_width)["spam"])
alone = int(res.sample_size(half_width, m=0)["spam"])
print(f"\nFor +/- {half_width}: {needed:,} labels, so buy {needed - pilot:,} more.")
print(f"Without the classifier it would take {alone:,}.")

low, high = fit_with(needed).conf_int().loc["spam"]
print(f"After buying them: {low:.4f} to {high:.4f}, or +/- {(high - low) / 2:.4f}.")
print(f"The true share is {(truth == 'spam').mean():.4f}.")
