"""Array aliases shared by every layer."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Bounds = tuple[Any, Any]
"""Lower and upper limits of z: two floats, or two vectors when z is one."""
