"""From whatever the user gives (paths, arrays or features) to features, on every core."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.work import map_runs, map_tasks
from pgmm.features.attributed import Extractor, Features
from pgmm.features.cached import CachedFeatures
from pgmm.features.images.decoding import UnreadablePhotoError, as_rgb, decode
from pgmm.features.images.duplicates import thumbnail
from pgmm.features.images.files import find_photos, read_bytes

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

    @property
    def has_pixels(self) -> bool:
        """Whether it is a photo, and not only its features."""
        return not isinstance(self.image, Features)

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
    yield from extract_named(list_sources(images), extractor, progress)


def extract_named(
    sources: Sequence[Source], extractor: Extractor, progress: Progress
) -> Iterator[Extracted]:
    """The same for images that have their names already."""
    for done, result in enumerate(extract_sources(sources, extractor), start=1):
        if result.error:
            warn_skipped(result.name, result.error)
        progress("Reading photos", done, len(sources))
        yield result


@exclusive()
def warn_skipped(name: str, reason: str) -> None:
    """Tell the user that the run goes on without a photo."""
    warnings.warn(f"skipped {name}: {reason}", PgmmWarning, stacklevel=4)


def extract_sources(sources: Sequence[Source], extractor: Extractor) -> Iterator[Extracted]:
    """Extract each source's features in order, with no warning or progress."""
    attempts, pack = partial(_attempts, extractor), partial(_uncached, extractor)
    return (attempt.result for attempt in map_runs(attempts, sources, SENT_AT_ONCE, pack))


class _Attempt(NamedTuple):
    """A photo's features, with the extractor's cache key, which may be another on a worker."""

    result: Extracted
    cache_key: str | None = None


def _attempts(extractor: Extractor, sources: Sequence[Source]) -> Iterator[_Attempt]:
    return map_tasks(partial(_attempt, extractor), sources)


def _attempt(extractor: Extractor, source: Source) -> _Attempt:
    (name, image), stored = source.portable(), None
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
        return _Attempt(Extracted(name, None, str(error)))
    assert isinstance(image, Features)
    return _Attempt(Extracted(name, image), stored.cache_key if stored else None)


def features_of(pixels: Array, extractor: Extractor) -> Features:
    """The extractor's features, with the thumbnail."""
    return replace(extractor(pixels), thumbnail=thumbnail(pixels))


def _uncached(
    extractor: Extractor, sources: list[Source]
) -> tuple[list[Source], Callable[[list[_Attempt]], Iterator[_Attempt]]]:
    """Only what this machine's cache lacks need travel, and the results go into that cache."""

    def looked_up(source: Source) -> tuple[Source, CachedFeatures | None]:
        name, image = source = source.portable()
        stored = CachedFeatures(image, extractor) if isinstance(image, bytes) else None
        known = stored.read() if stored else None
        return (source, stored) if known is None else (Source(name, known), None)

    def is_sent(source: Source) -> bool:
        return isinstance(source.image, bytes | np.ndarray)

    def unpack(attempts: list[_Attempt]) -> Iterator[_Attempt]:
        for source, stored in run:
            attempt = attempts.pop(0) if is_sent(source) else _attempt(extractor, source)
            if (
                stored
                and stored.cache_key == attempt.cache_key
                and attempt.result.features is not None
            ):
                stored.write(attempt.result.features)
            yield attempt

    run = [*map(looked_up, sources)]
    return [source for source, _ in run if is_sent(source)], unpack
