"""The type of numpy's arrays."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
