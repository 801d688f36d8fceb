"""Features on disk, keyed by the photo's content and the extractor's settings."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgmm.features.attributed import Extractor, Features
from pgmm.features.runtime import cache_folder, replacing

REVISION = 1  # raise it whenever the same photo and settings would give other features


def cached(content: bytes, extractor: Extractor, extract: Callable[[], Features]) -> Features:
    """The stored features of ``content``, or else ``extract()``, which is then stored.

    A damaged entry is rebuilt, and a cache that cannot be written only costs time.
    """
    kind = type(extractor)
    recipe = [REVISION, kind.__module__, kind.__qualname__, dict(extractor.settings)]
    key = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode() + content).hexdigest()
    path = cache_folder() / "features" / key[:2] / key[2:40]
    with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError):
        stored = load(path.read_bytes())
        frame, size = stored.pop("frame").tolist(), stored.pop("size").tolist()
        return Features(**stored, frame=tuple(frame), size=tuple(size))
    features = extract()
    arrays = {f.name: np.ascontiguousarray(getattr(features, f.name)) for f in fields(features)}
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(save(arrays))
    return features
