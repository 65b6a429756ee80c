"""Array aliases shared by every layer."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Bounds = tuple[Any, Any]
"""Lower and upper limits of z: two floats, or two vectors when z is one."""
