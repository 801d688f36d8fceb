"""Features on disk, keyed by the photo's content and the extractor's settings."""

import hashlib
import json
from dataclasses import fields

from pgmm._runtime.cache import Entry, cache_folder
from pgmm.features.attributed import Extractor, Features

REVISION = 2  # raise it whenever the same photo and settings would give other features
EXTRACTORS = "pgmm.features.extractors."


class CachedFeatures:
    """The cache's place for one photo's features."""

    def __init__(self, content: bytes, extractor: Extractor) -> None:
        kind = type(extractor)
        home = kind.__module__.replace(EXTRACTORS, "pgmm.features.")  # as users' caches have it
        recipe = [REVISION, home, kind.__qualname__, dict(extractor.settings)]
        recipe += ["with salience"] if getattr(extractor, "gridded", False) else []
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
        values = {f.name: getattr(features, f.name) for f in fields(Features)}
        self._entry.write({name: value for name, value in values.items() if value is not None})
        return features
