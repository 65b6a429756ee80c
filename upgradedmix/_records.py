"""The decorator of classes that only hold arrays."""

from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record[ClassT: type](cls: ClassT) -> ClassT:
    """Make a frozen dataclass. Arrays compare and print badly, and each method slows the import."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)  # type: ignore[return-value]
