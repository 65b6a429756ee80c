"""Points grouped by the boxes of a grid."""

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


def boxes_of(places: Array, side: float) -> Array:
    """Number from 0 the boxes, with this ``side``, that hold ``places``."""
    return np.unique(box_labels(np.floor(np.atleast_2d(places.T) / side)), return_inverse=True)[1]


def means_by(boxes: Array, values: Array, counts: Array) -> tuple[Array, Array]:
    """Return the mean of the ``values`` in each box, and its total count."""
    totals = np.bincount(boxes, counts)
    sums = np.array([np.bincount(boxes, counts * column) for column in np.atleast_2d(values.T)])
    return (sums / totals).T.reshape(-1, *values.shape[1:]), totals


def leaders_of(places: Array, side: float) -> Array:
    """Return for each of ``places`` the index of that nearest the mean of those in its box."""
    boxes = boxes_of(places, side)
    means = means_by(boxes, places, np.ones(len(places)))[0]
    distances = np.linalg.norm(places - means.take(boxes, axis=0), axis=1)
    least, leaders = np.full(len(means), np.inf), np.empty(len(means), dtype=int)
    np.minimum.at(least, boxes, distances)
    nearest = np.flatnonzero(distances == least[boxes])
    leaders[boxes[nearest]] = nearest
    return leaders[boxes]


def _numbered(values: Array) -> Array:
    """Return whole numbers from 0 that are small enough for two of them to share one float."""
    if values.max() - (low := values.min()) < 2**26:
        return values - low
    return np.unique(values, return_inverse=True)[1].astype(float)


def in_boxes(points: Array, lows: Array, highs: Array) -> list[Array]:
    """Return for each box with these corners the indices of the (k, d) ``points`` in it."""
    order = np.argsort(points[:, 0], kind="stable")
    first = points[order, 0].searchsorted(lows[:, 0]).tolist()
    stop = points[order, 0].searchsorted(highs[:, 0], "right").tolist()
    strips = [order[begin:end] for begin, end in zip(first, stop, strict=True)]
    if points.shape[1] == 1:
        return strips
    return [
        strip[((low <= points[strip]) & (points[strip] <= high)).all(axis=1)]
        for strip, low, high in zip(strips, lows, highs, strict=True)
    ]
