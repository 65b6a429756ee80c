"""Categories recorded with error."""

from typing import Any

import numpy as np
import pandas as pd

from upgradedmix._messages import listing, refuse_rows
from upgradedmix._typing import Array
from upgradedmix.kernels._base import Kernel
from upgradedmix.kernels._bins import Bins
from upgradedmix.kernels._quadrature import XRule, whole_numbers
from upgradedmix.routes.samples import Rows


class Misclassification(Kernel):
    """x is a label that may differ from the true label z.

    Parameters
    ----------
    matrix : DataFrame or array_like, optional
        ``matrix.loc[true, observed]`` is the probability of the observed label given the true one,
        so each row sums to 1. An array has the labels 0, 1, .... Without it the matrix is
        estimated from pairs.

    Notes
    -----
    ``logpdf`` takes the positions of labels in ``x_labels`` and ``z_labels``.
    """

    discrete = categorical = True

    def __init__(self, matrix: Any = None) -> None:
        self.matrix = matrix
        if matrix is None:
            return
        table = _checked(matrix)
        values = table.to_numpy(copy=True)
        self.matrix, self.z_labels, self.x_labels = table, table.index, table.columns
        self._values = values
        self.domain = (0.0, len(table) - 1.0)
        if np.linalg.matrix_rank(values) < len(values):
            self.unidentified = (
                "the rows of the matrix are linearly dependent, so other class probabilities fit "
                "x equally well"
            )

    @property
    def is_known(self) -> bool:
        return self.matrix is not None

    @property
    def located(self) -> bool:
        return True

    def locate(self, x: Array) -> Array:
        return self._values.argmax(axis=0)[x.astype(int)].astype(float)

    def spread(self, x: Array) -> float:
        return 1.0

    def logpdf(self, x: Array, z: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self._values[np.asarray(z, dtype=int), np.asarray(x, dtype=int)])

    def rvs(self, z: Any, rng: Any = None) -> Array:
        """Draw one observed label for each true label."""
        if not self.is_known:
            return super().rvs(z, rng)
        labels = pd.Series(z)
        codes = self.z_labels.get_indexer(labels)
        refuse_rows(codes < 0, None, "z is not a true label of the matrix", "Correct them.", labels)
        return self.x_labels.to_numpy()[super().rvs(codes, rng).astype(int)]

    def draw(self, z: Array, rng: np.random.Generator) -> Array:
        cumulative = np.cumsum(self._values, axis=1)[z.astype(int), :-1]
        return (cumulative <= rng.random((len(z), 1))).sum(axis=1)

    def x_rule(self, points: Array) -> XRule:
        return whole_numbers(0, self._values.shape[1] - 1)

    def bins(self, rows: Rows, count: int) -> Bins:
        return Bins(lambda x: x.astype(int), lambda _, z: self._values[z.astype(int)].T)


def _checked(matrix: Any) -> pd.DataFrame:
    try:
        table = pd.DataFrame(matrix).astype(float)
    except TypeError, ValueError:
        raise TypeError(
            "matrix must be a table of probabilities, true labels by observed."
        ) from None
    for side, labels in (("true", table.index), ("observed", table.columns)):
        if labels.has_duplicates or labels.hasnans or not len(labels):
            raise ValueError(f"matrix needs distinct {side} labels; got {listing(labels)}.")
    # Numbers may be held as objects or categories, and a distribution needs them in order.
    plain = pd.Index(table.index.tolist(), name=table.index.name, tupleize_cols=False)
    if pd.api.types.is_numeric_dtype(plain):
        table = table.set_axis(plain).sort_index()
    values = table.to_numpy()
    refuse_rows(
        ~(values >= 0).all(axis=1),
        table.index,
        "matrix has a negative or missing entry",
        "Give probabilities.",
    )
    refuse_rows(
        np.abs(values.sum(axis=1) - 1) > 1e-6,
        table.index,
        "matrix does not sum to 1",
        "Rows are true labels and columns observed ones: transpose it, or divide each "
        "row by its sum.",
        values.sum(axis=1),
    )
    return table
