"""Arrays that a thread uses again. Fresh memory for a photo costs as much as filling it."""

import math
import threading
from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array

MOST_BYTES = 2**23  # that are kept under one name

_KEPT = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: Any) -> Array:
    """An array of any content, which is valid until this thread asks for the name again."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > MOST_BYTES:
        return np.empty(shape, dtype)
    if not hasattr(_KEPT, name):
        memory = np.empty(MOST_BYTES + 64, np.uint8)  # only the pages that are used are taken
        setattr(_KEPT, name, memory[-memory.ctypes.data % 64 :])
    return np.asarray(getattr(_KEPT, name)[:size].view(dtype).reshape(shape))
