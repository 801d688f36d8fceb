"""Features on disk, keyed by the photo's content and all else that they depend on."""

import hashlib
import json
from dataclasses import fields

from pgmm._runtime.cache import Entry, cache_folder, feature_limit, trim
from pgmm.features.attributed import Extractor, Features

REVISION = 3  # raise it whenever the same photo and settings would give other features
SHELVES = 256  # folders, each of which keeps to its share of the limit


class CachedFeatures:
    """The cache's place for one photo's features."""

    def __init__(self, content: bytes, extractor: Extractor) -> None:
        kind, provenance = type(extractor), getattr(extractor, "provenance", None)
        parts = [REVISION, kind.__module__, kind.__qualname__, dict(extractor.settings), provenance]
        self.cache_key = json.dumps(parts, sort_keys=True)
        digest = hashlib.sha256(self.cache_key.encode())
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
        values = {f.name: getattr(features, f.name) for f in fields(Features)}
        self._entry.write({name: value for name, value in values.items() if value is not None})
        trim(self._entry.path.parent, feature_limit() / SHELVES)
        return features
