"""The cache's folder, its entries, and its size."""

import math
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import replacing

GIGABYTES = 20  # of features, by default
HEX = "[0-9a-f]"
ENTRY = f"{HEX * 16}*"
# By pattern, since PGMM_CACHE may name a folder that also holds the user's own files.
PARTS = {
    "features": f"features/{HEX * 2}/{ENTRY}",
    "searches": f"searches/{ENTRY}/{ENTRY}",
    "kernels": f"kernels/{HEX * 16}/**/*.nb[ci]",
}


def cache_folder() -> Path:
    """Where features and compiled kernels are kept. ``PGMM_CACHE`` overrides it."""
    return Path(os.environ.get("PGMM_CACHE") or platformdirs.user_cache_dir("pgmm"))


def feature_limit() -> float:
    """The bytes that features may take there. ``PGMM_CACHE_GB`` sets it."""
    given, gigabytes = os.environ.get("PGMM_CACHE_GB") or GIGABYTES, math.nan
    with suppress(ValueError):
        gigabytes = float(given)
    if not gigabytes >= 0:
        raise InputError(f"PGMM_CACHE_GB must be a number of gigabytes from 0 up, not {given!r}")
    return gigabytes * 1e9


def stored(folder: Path, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    """The files there, but for those that another run takes away meanwhile."""
    for path in folder.glob(pattern):
        with suppress(OSError):
            yield path, path.stat()


def trim(folder: Path, limit: float) -> None:
    """Delete the entries that were used longest ago, until the rest take at most so many bytes."""
    for path, status in sorted(stored(folder, ENTRY), key=lambda entry: -entry[1].st_mtime_ns):
        limit -= status.st_size
        if limit < 0:
            with suppress(OSError):
                path.unlink()


@dataclass(frozen=True)
class Entry:
    """A file of arrays and their checksum. One that is damaged or unwritable only costs time."""

    path: Path

    def read(self) -> dict[str, Array] | None:
        """The arrays, if they are there and whole."""
        with suppress(OSError, SafetensorError):
            content = self.path.read_bytes()
            if content[:4] == _checksum(content[4:]):
                with suppress(OSError):
                    os.utime(self.path)  # marks it as used
                return load(content[4:])
        return None

    def write(self, arrays: dict[str, Array]) -> None:
        """Replace the entry's arrays."""
        content = save({name: np.array(array, order="C") for name, array in arrays.items()})
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as temporary:
                temporary.write_bytes(_checksum(content) + content)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
