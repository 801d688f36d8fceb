"""The cache's folder, and its entries."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgmm._runtime.arrays import Array
from pgmm._runtime.files import replacing


def cache_folder() -> Path:
    """Where features and compiled kernels are kept. ``PGMM_CACHE`` overrides it."""
    return Path(os.environ.get("PGMM_CACHE") or platformdirs.user_cache_dir("pgmm"))


@dataclass(frozen=True)
class Entry:
    """A file of arrays and their checksum. One that is damaged or unwritable only costs time."""

    path: Path

    def read(self) -> dict[str, Array] | None:
        """The arrays, if they are there and whole."""
        with suppress(OSError, SafetensorError):
            content = self.path.read_bytes()
            if content[:4] == _checksum(content[4:]):
                return load(content[4:])
        return None

    def write(self, arrays: dict[str, Array]) -> None:
        """Replace them."""
        content = save({name: np.array(array, order="C") for name, array in arrays.items()})
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as temporary:
                temporary.write_bytes(_checksum(content) + content)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
