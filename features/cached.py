"""Features on disk, keyed by the photo's content and all else that they depend on."""

import hashlib
import json
from dataclasses import fields

from pgmm._runtime.cache import Store, cache_folder, feature_limit
from pgmm.features.attributed import Extractor, Features

REVISION = 3  # raise it whenever the same photo and settings would give other features


class CachedFeatures:
    """The cache's place for one photo's features."""

    def __init__(self, content: bytes, extractor: Extractor) -> None:
        kind, provenance = type(extractor), getattr(extractor, "provenance", None)
        parts = [REVISION, kind.__module__, kind.__qualname__, dict(extractor.settings), provenance]
        self.cache_key = json.dumps(parts, sort_keys=True)
        digest = hashlib.sha256(self.cache_key.encode())
        digest.update(content)
        self._key, self._store = (
            digest.hexdigest(),
            Store(cache_folder() / "features", feature_limit()),
        )

    def read(self) -> Features | None:
        """What is stored, if anything."""
        if (stored := self._store.read(self._key)) is None:
            return None
        frame, size = stored.pop("frame").tolist(), stored.pop("size").tolist()
        return Features(**stored, frame=tuple(frame), size=tuple(size))

    def write(self, features: Features) -> Features:
        """Store them, and hand them back."""
        values = {f.name: getattr(features, f.name) for f in fields(Features)}
        self._store.write(self._key, {k: value for k, value in values.items() if value is not None})
        return features
