"""The decorator of internal classes that only hold values."""

from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record[ClassT: type](cls: ClassT) -> ClassT:
    """Make a dataclass that mypy holds frozen.

    Arrays compare and print badly, and each generated method slows the import.
    """
    return dataclass(eq=False, repr=False)(cls)  # type: ignore[return-value]
