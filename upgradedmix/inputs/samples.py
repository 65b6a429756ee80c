"""A model's data, in the form in which results show them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from upgradedmix._typing import Array
from upgradedmix.inputs.study import Sample, Study


@dataclass(frozen=True)
class Samples:
    """Rows with only x, rows with only z, and pairs: on the model's scale, and read-only."""

    x: Array
    x_freq: Array
    z: Array
    z_freq: Array
    paired_x: Array
    paired_z: Array
    paired_freq: Array
    z_weight: Array
    paired_weight: Array
    """The reciprocals of ``selection_prob``, or ones."""
    x_names: list[str]
    z_names: list[str]

    @classmethod
    def of(cls, study: Study, z_names: list[str]) -> Samples:
        kernel, design = study.kernel, study.design
        weights = np.ones(len(design.z)) if design.selection is None else 1 / design.selection
        plain = [f"x{j + 1}" for j in range(kernel.x_shape[0])] if kernel.x_shape else ["x"]
        arrays = (
            _decoded(study.x, kernel.x_labels),
            study.x.counts,
            _decoded(study.z, kernel.z_labels),
            study.z.counts,
            _decoded(study.paired_x, kernel.x_labels),
            _decoded(study.paired_z, kernel.z_labels),
            study.paired_z.counts,
            *np.split(weights, [design.pairs.start]),
        )
        views: list[Any] = [np.broadcast_to(array, array.shape) for array in arrays]
        return cls(*views, study.x_names or plain, z_names)  # type: ignore[call-arg]


def _decoded(sample: Sample, labels: Any) -> Array:
    values = sample.column.values
    return values if labels is None else labels.to_numpy()[values.astype(int)]
