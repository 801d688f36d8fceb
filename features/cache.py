"""Features on disk, keyed by the photo's content and the extractor's settings."""

import hashlib
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgmm.features.attributed import Array, Extractor, Features
from pgmm.features.runtime import cache_folder, replacing

REVISION = 2  # raise it whenever the same photo and settings would give other features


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


class CachedFeatures:
    """The cache's place for one photo's features."""

    def __init__(self, content: bytes, extractor: Extractor) -> None:
        kind = type(extractor)
        recipe = [REVISION, kind.__module__, kind.__qualname__, dict(extractor.settings)]
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode())
        digest.update(content)
        key = digest.hexdigest()
        self._entry = Entry(cache_folder() / "features" / key[:2] / key[2:40])

    def read(self) -> Features | None:
        """What is stored, if anything."""
        if (stored := self._entry.read()) is None:
            return None
        frame, size = stored.pop("frame").tolist(), stored.pop("size").tolist()
        return Features(**stored, frame=tuple(frame), size=tuple(size))

    def write(self, features: Features) -> Features:
        """Store them, and hand them back."""
        self._entry.write({f.name: getattr(features, f.name) for f in fields(Features)})
        return features
