"""From whatever the user gives (paths, arrays or features) to features, on every core."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmm.features.attributed import Array, Extractor, Features
from pgmm.features.cache import CachedFeatures
from pgmm.features.decoding import UnreadablePhotoError, as_rgb, decode
from pgmm.features.duplicates import thumbnail
from pgmm.features.errors import InputError, PgmmWarning
from pgmm.features.photos import PathName, find_photos, read_bytes
from pgmm.features.resources import current, runs_of, thread_map, with_own_threads
from pgmm.features.runtime import Progress, silent

Image = PathName | Array | Features
Images = Image | Iterable[Image]

SENT_AT_ONCE = 8  # photos, to a worker


class Extracted(NamedTuple):
    """One input's name, with its features or the reason why it has none."""

    name: str
    features: Features | None
    error: str | None = None


class Source(NamedTuple):
    """A named image, or its file's bytes, or the reason why those cannot be had."""

    name: str
    image: Image | bytes | UnreadablePhotoError

    def portable(self) -> "Source":
        """With the file's content in place of its path, for a worker that cannot see the file."""
        if not isinstance(self.image, str | os.PathLike):
            return self
        try:
            return Source(self.name, read_bytes(self.image))
        except UnreadablePhotoError as error:
            return Source(self.name, error)


def list_images(images: Images) -> list[Image]:
    """A flat list, with each folder replaced by the photos under it."""
    if isinstance(images, str | os.PathLike):
        return [*find_photos([images])]
    if isinstance(images, Features):
        return [images]
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        stacked = images.ndim == 4 or (images.ndim == 3 and images.shape[2] > 4)
        return list(images) if stacked else [images]
    if not isinstance(images, Iterable):
        raise InputError(f"images are paths, arrays or Features, not {type(images).__name__}")
    return [image for group in images for image in list_images(group)]


def list_sources(images: Images) -> list[Source]:
    """The same, each named by its path or its number."""
    return [
        Source(str(os.fspath(image)) if isinstance(image, str | os.PathLike) else f"#{n}", image)
        for n, image in enumerate(list_images(images))
    ]


def extract(
    images: Images, extractor: Extractor, progress: Progress = silent
) -> Iterator[Extracted]:
    """Yield a result for each image, in order. An unreadable one is named in a warning."""
    sources = list_sources(images)
    for done, result in enumerate(extract_sources(sources, extractor), start=1):
        if result.error:
            warn_skipped(result.name, result.error)
        progress("Reading photos", done, len(sources))
        yield result


def warn_skipped(name: str, reason: str) -> None:
    """Tell the user that the run goes on without a photo."""
    warnings.warn(f"skipped {name}: {reason}", PgmmWarning, stacklevel=3)


def extract_sources(sources: Sequence[Source], extractor: Extractor) -> Iterator[Extracted]:
    """The same without a word, here or on the cluster."""
    if current().client is None:
        return with_own_threads(partial(thread_map, partial(_attempt, extractor)), sources)
    return _on_cluster(sources, extractor)


def _attempt(extractor: Extractor, source: Source) -> Extracted:
    name, image = source.portable()
    try:
        if isinstance(image, UnreadablePhotoError):
            raise image
        if isinstance(image, bytes):
            stored = CachedFeatures(image, extractor)
            known = stored.read()
            image = stored.write(features_of(decode(image), extractor)) if known is None else known
        elif isinstance(image, np.ndarray):
            image = features_of(as_rgb(image), extractor)
    except UnreadablePhotoError as error:
        return Extracted(name, None, str(error))
    assert isinstance(image, Features)
    return Extracted(name, image)


def features_of(pixels: Array, extractor: Extractor) -> Features:
    """The extractor's features, with the thumbnail."""
    return replace(extractor(pixels), thumbnail=thumbnail(pixels))


def _attempt_all(extractor: Extractor, sources: list[Source]) -> list[Extracted]:
    return [*extract_sources(sources, extractor)]


def _on_cluster(sources: Sequence[Source], extractor: Extractor) -> Iterator[Extracted]:
    """Workers get only what this machine's cache lacks, and their results go into it."""
    from pgmm.features.cluster import cluster_map

    def looked_up(source: Source) -> tuple[Source, CachedFeatures | None]:
        name, image = source = source.portable()
        stored = CachedFeatures(image, extractor) if isinstance(image, bytes) else None
        known = stored.read() if stored else None
        return (source, stored) if known is None else (Source(name, known), None)

    def is_sent(source: Source) -> bool:
        return isinstance(source.image, bytes | np.ndarray)

    waiting: deque[list[tuple[Source, CachedFeatures | None]]] = deque()

    def work() -> Iterator[list[Source]]:
        for run in runs_of(map(looked_up, sources), SENT_AT_ONCE):
            waiting.append(run)
            yield [source for source, _ in run if is_sent(source)]

    for results in cluster_map(_attempt_all, extractor, work()):
        for source, stored in waiting.popleft():
            result = results.pop(0) if is_sent(source) else _attempt(extractor, source)
            if stored and result.features is not None:
                stored.write(result.features)
            yield result
