"""The two estimators that ignore the kernel, for comparison."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from upgradedmix._messages import listing
from upgradedmix._typing import Array
from upgradedmix.inference.likelihood import MaximumLikelihood
from upgradedmix.inference.linear import Function
from upgradedmix.inference.problem import Problem
from upgradedmix.kernels import Kernel
from upgradedmix.routes.samples import joined_counts
from upgradedmix.validation.design import Design


class DirectOnly(MaximumLikelihood):
    """The empirical distribution of z."""

    name = "direct"

    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        return super().planned_covariance(influences, 0, n)


class Naive(MaximumLikelihood):
    """The empirical distribution of x."""

    name = "naive"

    def direct_covariance(self, influences: Sequence[Function]) -> Array:
        return np.full((len(influences),) * 2, np.nan)

    def planned_covariance(self, influences: Sequence[Function], m: float, n: float) -> Array:
        raise ValueError("sample_size counts exact values, which estimator='naive' does not use.")


def direct_problem(design: Design, kernel: Kernel) -> Problem:
    problem = design.problem(kernel).without_rows()
    if not problem.n_direct:
        raise ValueError("estimator='direct' uses the exact values alone, and there are none.")
    return problem


def naive_problem(design: Design, kernel: Kernel) -> Problem:
    """Return the problem in which every x, those of pairs too, is an exact value."""
    # The arguments of each row are kept only for the rows that have no z.
    of_pairs = kernel.replace(**dict.fromkeys(kernel.per_row, np.nan))
    x = np.concatenate([kernel.face_value(design.x), of_pairs.face_value(design.paired_x)])
    counts = joined_counts(design.x_counts, design.paired_counts)
    if x.ndim == 1 and not (known := ~np.isnan(x)).all():
        x, counts = x[known], counts[known]
    if not len(x):
        raise ValueError("estimator='naive' takes x for z, and there is no x.")
    if x.shape[1:] != design.z.shape[1:]:
        raise ValueError(
            f"estimator='naive' takes x for z, but under {kernel!r} they differ in shape."
        )
    if kernel.categorical:
        codes = kernel.z_labels.get_indexer(kernel.x_labels)[x.astype(int)]
        if np.any(codes < 0):
            raise ValueError(
                f"estimator='naive' takes x for z, but x has the labels {listing(kernel.x_labels)} "
                f"and z has {listing(kernel.z_labels)}. Recode one to match the other."
            )
        x = codes.astype(float)
    problem = Problem.of(kernel.take(slice(0)), x[:0], counts[:0], x, counts)
    return replace(problem, stated_kernel=kernel)
