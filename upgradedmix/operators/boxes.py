"""Labels for the boxes of a grid."""

from collections.abc import Iterable

import numpy as np

from upgradedmix._typing import Array


def box_labels(coordinates: Iterable[Array]) -> Array:
    """Return a whole number for each point, given its box's whole-number ``coordinates``."""
    labels, *others = map(_numbered, coordinates)
    for index, numbers in enumerate(others):
        labels = _numbered(labels) if index else labels
        labels *= numbers.max() + 1
        labels += numbers
    # NumPy sorts 16-bit labels by radix, several times faster than wider ones.
    return labels.astype(np.min_scalar_type(int(labels.max())))


def _numbered(values: Array) -> Array:
    """Return whole numbers from 0 that are small enough for two of them to share one float."""
    if values.max() - (low := values.min()) < 2**26:
        return values - low
    return np.unique(values, return_inverse=True)[1].astype(float)
