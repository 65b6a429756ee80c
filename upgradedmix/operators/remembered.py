"""Products that are asked for again."""

from collections import deque

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.operators.base import LinearMap


class Remembered:
    """The last results of one linear product, so many ``deep``.

    It does not hold the product, whose large owner would then outlive its use in a cycle.
    """

    def __init__(self, deep: int = 1) -> None:
        self._recent: deque[tuple[Array, Array]] = deque(maxlen=deep)

    def __call__(self, product: LinearMap, vector: Array) -> Array:
        for known, result in self._recent:
            if (scale := _multiple(vector, known)) is not None:
                return scale * result
        self._recent.appendleft((vector.copy(), result := product(vector)))
        return result.copy()


def _multiple(vector: Array, known: Array) -> float | None:
    """Return the factor between the two, if there is one, as after making weights sum to 1."""
    if vector.shape != known.shape or not known.size or not known.flat[0]:
        return None
    scale = vector.flat[0] / known.flat[0]
    # The last entries settle most cases without a pass over the others.
    pairs = (vector.flat[-1], known.flat[-1]), (vector, known)
    is_alike = all(np.all(np.abs(scale * old - new) <= 1e-14 * np.abs(new)) for new, old in pairs)
    return scale if is_alike else None
