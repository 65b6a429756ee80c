"""The main job against what people would use instead.

    python benchmarks/rivals.py [dense] [mixsqp] [survival] [npeb]

mixsqp and survival need Rscript on the PATH with those two R packages; survival also needs
lifelines, and npeb needs npeb. R is timed from inside, after its data and packages are loaded.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from workloads import fitted, print_header, print_row, seconds, warm_up, workload

from upgradedmix import UpgradedMixture

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference import dense_program, gap_and_loglike, normal_density

GRID_POINTS = 100
FINE_GRID = np.linspace(-6, 8, 701)

MIXSQP = """
library(mixsqp)
x <- scan("x.txt", quiet = TRUE); z <- scan("z.txt", quiet = TRUE)
grid <- scan("grid.txt", quiet = TRUE)
taken <- system.time({
  likelihood <- dnorm(outer(x, c(z, grid), "-"), sd = 0.5)
  exact <- cbind(diag(length(z)), matrix(0, length(z), length(grid)))
  fit <- mixsqp(rbind(exact, likelihood), control = list(verbose = FALSE))
})[["elapsed"]]
cat(format(c(taken, fit$x), digits = 17), sep = "\\n")
"""
SURVFIT = """
library(survival)
left <- scan("left.txt", quiet = TRUE); right <- scan("right.txt", quiet = TRUE)
cat(system.time(survfit(Surv(left, right, type = "interval2") ~ 1))[["elapsed"]])
"""


def run_r(script, **vectors):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in vectors.items():
            np.savetxt(Path(folder) / f"{name}.txt", values)
        (Path(folder) / "run.R").write_text(script)
        return np.array(
            subprocess.check_output(["Rscript", "run.R"], cwd=folder).split(), dtype=float
        )


def gap(x, z, support, weights):
    held = (weights > 0) | np.isin(support, z)
    weights = np.maximum(weights[held], 1e-300)
    found = gap_and_loglike(normal_density(), x, z, support[held], weights, FINE_GRID)[0]
    return f"{max(found, 0):.0e}"


def compare(rival, m, n, method, theirs, target):
    """``theirs(x, z, grid)`` returns its seconds, support and weights."""
    x, z, kernel = workload("Normal", m, n)
    job = partial(fitted, x, z, kernel, method=method)
    ours, found = seconds(job), job().distribution
    taken, *answer = theirs(x, z, np.linspace(x.min(), x.max(), GRID_POINTS))
    gaps = f"gap {gap(x, z, found.support, found.weights)} against {gap(x, z, *answer)}"
    print_row(
        rival,
        f"m = {m:,}, n = {n:,}, {method}",
        f"{ours:.3f}",
        f"{taken:.2f}",
        f"{taken / ours:,.0f}",
        target,
        gaps,
    )


def dense():
    def theirs(x, z, grid):
        job = partial(dense_program, normal_density(), x, z, grid)
        return seconds(job), *job()[:2]

    compare("dense cvxpy program", 500, 500, "conic", theirs, 50)
    compare("dense cvxpy program", 200, 200, "newton", theirs, 10)


def mixsqp():
    def theirs(x, z, grid):
        taken, *weights = run_r(MIXSQP, x=x, z=z, grid=grid)
        return taken, np.append(z, grid), np.array(weights)

    compare("mixsqp", 200, 200, "newton", theirs, "")
    compare("mixsqp", 10**5, 100, "conic", theirs, 100)
    compare("mixsqp", 10**6, 0, "conic", theirs, 100)


def survival():
    from lifelines import KaplanMeierFitter

    bounds, exact, _ = workload("Censored", 1000, 1000)
    left, right = np.maximum(np.concatenate([bounds, np.column_stack([exact, exact])]), 0).T
    ours = seconds(lambda: UpgradedMixture.from_intervals(left, right).fit().bse)
    rivals = {
        "survival::survfit": run_r(SURVFIT, left=left, right=right)[0],
        "lifelines": seconds(
            lambda: KaplanMeierFitter().fit_interval_censoring(left, right), most=1
        ),
    }
    for rival, taken in rivals.items():
        print_row(
            rival,
            "2,000 rows, half exact",
            f"{ours:.3f}",
            f"{taken:.2f}",
            f"{taken / ours:,.0f}",
            30,
            "",
        )


def npeb():
    from npeb import GLMixture

    x, z, kernel = workload("MultivariateNormal, 2-D", 1000, 0)
    ours, llf = seconds(partial(fitted, x, z, kernel)), fitted(x, z, kernel).llf
    model = GLMixture(homoscedastic=True)
    with contextlib.redirect_stdout(io.StringIO()):
        taken = seconds(lambda: model.fit(x, np.linalg.inv(kernel.cov)), most=1)
    atoms, weights = model.get_params()
    theirs = np.log(
        stats.multivariate_normal(cov=kernel.cov).pdf(x[:, None] - atoms) @ weights
    ).sum()
    print_row(
        "npeb",
        "2-D, m = 1,000, n = 0",
        f"{ours:.3f}",
        f"{taken:.2f}",
        f"{taken / ours:,.0f}",
        30,
        f"log-likelihood {llf - theirs:+.2f}",
    )


if __name__ == "__main__":
    warm_up()
    print_header("Rival", "Case", "Ours, s", "Theirs, s", "Ratio", "Target", "Accuracy")
    for name in sys.argv[1:] or ["dense", "mixsqp", "survival", "npeb"]:
        {"dense": dense, "mixsqp": mixsqp, "survival": survival, "npeb": npeb}[name]()
