"""Memory for the many blocks of one matrix."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from upgradedmix._typing import Array


def empty_blocks(shapes: Sequence[tuple[int, ...]], dtype: type = float) -> list[Array]:
    """Return parts of one array: NumPy gives that huge pages, which fill several times faster."""
    edges = [0, *accumulate(map(math.prod, shapes))]
    whole: Array = np.empty(edges[-1], dtype)
    parts = zip(pairwise(edges), shapes, strict=True)
    return [whole[start:stop].reshape(shape) for (start, stop), shape in parts]
