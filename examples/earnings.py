"""Inequality and poverty from survey earnings, a few of them linked to administrative records.

The data are SIMULATED: no real person or survey is behind them. Survey answers are noisy and
pulled towards the mean, which distorts both the Gini coefficient and the poverty rate.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from upgradedmix import UpgradedMixture, kernels
from upgradedmix import functionals as fn
from upgradedmix.reporting import summary_col

rng = np.random.default_rng(0)
size, poverty_line = 20_000, 15_000
true_log = rng.normal(10.3, 0.7, size)
survey_log = 1.0 + 0.9 * true_log + rng.normal(0, 0.2, size) * rng.choice([1, 2.5], size)
linked = rng.random(size) < 0.03
earnings = pd.DataFrame(
    {"survey": np.exp(survey_log), "admin": np.where(linked, np.exp(true_log), np.nan)}
)

# The error is additive in logs. In a functional, "admin" still means earnings in money.
model = UpgradedMixture.from_formula(
    "np.log(survey) ~ np.log(admin)", earnings, kernel=kernels.StudentT()
)
wanted = {"Gini": fn.Gini("admin"), "Poverty rate": "I(admin < poverty_line)"}
columns = {
    "Survey alone": model.fit(wanted, estimator="naive"),
    "Records alone": model.fit(wanted, estimator="direct"),
    "Combined": model.fit(wanted),
}
print(columns["Combined"].summary())

table = summary_col(
    list(columns.values()),
    model_names=list(columns),
    info_dict={"Observations": lambda res: f"{res.nobs:,}"},
    title="Inequality and poverty (simulated data)",
)
print(table)

everyone = UpgradedMixture(None, np.exp(true_log), kernels.Normal(scale=1))
truth = everyone.fit([fn.Gini(), fn.Cdf(poverty_line)]).params
print(f"With every record linked: Gini {truth.iloc[0]:.4f}, poverty rate {truth.iloc[1]:.4f}")

Path("earnings.tex").write_text(table.as_latex(label="tab:earnings"), encoding="utf-8")
print("Wrote earnings.tex")
