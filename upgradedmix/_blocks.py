"""Long arrays, taken a block at a time.

The temporaries of a block stay in cache. Those of a whole array are fresh memory from the system,
which costs more than the arithmetic does.
"""

from collections.abc import Callable

import numpy as np

from upgradedmix._typing import Array

BLOCK = 1 << 15


def blocks(size: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


def blockwise(function: Callable[[Array], Array], points: Array) -> Array:
    """Return ``function(points)``, which has one float per point along its last axis."""
    if len(points) <= BLOCK:
        return function(points)
    first, *others = blocks(len(points))
    head = function(points[first])
    values = np.empty((*head.shape[:-1], len(points)))
    values[..., first] = head
    for block in others:
        values[..., block] = function(points[block])
    return values
