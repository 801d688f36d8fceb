"""The usable photos of a folder, most of whose features stay on disk."""

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.progress import Progress, silent
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import (
    Source,
    extract_named,
    extract_sources,
    warn_skipped,
)
from pgmm.features.images.duplicates import fingerprint, originals

HELD = 600  # photos whose features stay in memory


@dataclass(frozen=True, eq=False)
class PhotoSet:
    """Each source is features, or a file whose features are in the cache.

    Attributes:
        first: the names of the photos that a sample must hold.
    """

    sources: Sequence[Source]
    extractor: Extractor
    first: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        given: Sequence[Source],
        extractor: Extractor,
        progress: Progress = silent,
        first: Collection[str] = (),
    ) -> "PhotoSet":
        """The distinct images that can be read and have a triplet. ``first`` may be copies."""
        sources, fingerprints, lengths = list[Source](), [], set()
        results = extract_named(given, extractor, progress)
        for (name, features, _), (_, image) in zip(results, given, strict=True):
            if features is not None and len(features) < 3:
                warn_skipped(name, "blank, or nearly so")
            elif features is not None:
                stored = len(sources) >= HELD and isinstance(image, str | os.PathLike)
                sources.append(Source(name, image if stored else features))
                fingerprints.append(fingerprint(features))
                lengths.add(features.descriptor.shape[1])
        if len(lengths) > 1:
            raise InputError(f"descriptors have the lengths {sorted(lengths)}; use one extractor")
        original = originals(fingerprints)
        original = [n if sources[n].name in first else own for n, own in enumerate(original)]
        if copies := [n for n, own in enumerate(original) if own != n]:
            copy, other = sources[copies[0]].name, sources[original[copies[0]]].name
            message = f"skipped {len(copies)} copies of other photos, such as {copy} of {other}"
            warnings.warn(message, PgmmWarning, stacklevel=4)
        return cls([sources[n] for n in sorted({*original})], extractor, frozenset(first))

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, photos: slice) -> "PhotoSet":
        return PhotoSet(self.sources[photos], self.extractor)

    def sample(self, count: int, seed: int) -> "PhotoSet":
        """At most this many, in their order."""
        order = np.random.default_rng(seed).permutation(len(self)).tolist()
        chosen = sorted(sorted(order, key=lambda n: self.sources[n].name not in self.first)[:count])
        return PhotoSet([self.sources[n] for n in chosen], self.extractor)

    def in_memory(self) -> "PhotoSet":
        """A copy that holds all its photos' features, and so needs no file."""
        pairs = zip(self.sources, self.read(), strict=True)
        return PhotoSet([Source(source.name, photo) for source, photo in pairs], self.extractor)

    def read(self) -> list[Features]:
        """All the features, in memory."""
        held = [each.image for each in self.sources if isinstance(each.image, Features)]
        if len(held) == len(self):
            return held
        photos = []
        for name, features, error in extract_sources(self.sources, self.extractor):
            if features is None:
                raise InputError(f"{name}: changed during learning, and is {error}; learn again")
            photos.append(features)
        return photos
