"""The cache's folder, its entries, and its size."""

import math
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
import platformdirs
from safetensors.numpy import load, save

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError

GIGABYTES = 20  # of features, by default
HEX = "[0-9a-f]"
FAILURES = OSError, sqlite3.Error, diskcache.Timeout
# By pattern, since PGMM_CACHE may name a folder that also holds the user's own files.
PARTS = {
    "features": f"features/{HEX * 2}/**/{HEX * 16}*",
    "searches": f"searches/{HEX * 2}*/**/{HEX * 16}*",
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


@cache
def _store(folder: Path, limit: float) -> Any:
    """SQLite's default journal needs shared memory, which a network's file system lacks."""
    journal = {"sqlite_journal_mode": "truncate", "sqlite_mmap_size": 0, "sqlite_synchronous": 0}
    policy = {"size_limit": min(limit, 2**62), "eviction_policy": "least-recently-used"}
    return diskcache.Cache(folder, disk_min_file_size=0, **policy, **journal)


@dataclass(frozen=True)
class Store:
    """Arrays by key, up to ``limit`` bytes. A damaged or unwritable store only costs time."""

    folder: Path
    limit: float = math.inf

    def read(self, key: str) -> dict[str, Array] | None:
        """The arrays, if they are there and match their checksum."""
        with suppress(*FAILURES):
            content = _store(self.folder, self.limit).get(key, b"")
            if content[:4] == _checksum(content[4:]):
                return load(content[4:])
        return None

    def write(self, key: str, arrays: dict[str, Array], tag: str | None = None) -> None:
        """Replace the key's arrays. Those that were used longest ago make room."""
        content = save({name: np.array(array, order="C") for name, array in arrays.items()})
        with suppress(*FAILURES):
            _store(self.folder, self.limit).set(key, _checksum(content) + content, tag=tag)

    def discard(self, tag: str) -> None:
        """Delete all that was written with this tag."""
        with suppress(*FAILURES):
            _store(self.folder, self.limit).evict(tag)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
