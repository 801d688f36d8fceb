"""From whatever the user gives (paths, arrays or features) to features, on every core."""

import os
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pgmm.features.attributed import Array, Extractor, Features
from pgmm.features.cache import cached
from pgmm.features.errors import InputError, PgmmWarning
from pgmm.features.photos import (
    PathName,
    UnreadablePhotoError,
    as_rgb,
    decode,
    find_photos,
    read_bytes,
)
from pgmm.features.runtime import Progress, silent, thread_map

Image = PathName | Array | Features
Images = Image | Iterable[Image]


class Extracted(NamedTuple):
    """One input's name, with its features or the reason why it has none."""

    name: str
    features: Features | None
    error: str | None = None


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


def extract(
    images: Images, extractor: Extractor, progress: Progress = silent
) -> Iterator[Extracted]:
    """Yield a result for each image, in order. An unreadable one is named in a warning."""
    listed = list_images(images)

    def attempt(number: int) -> Extracted:
        image = listed[number]
        name = str(os.fspath(image)) if isinstance(image, str | os.PathLike) else f"#{number}"
        try:
            return Extracted(name, _features_of(image, extractor))
        except UnreadablePhotoError as error:
            return Extracted(name, None, str(error))

    for done, result in enumerate(thread_map(attempt, range(len(listed))), start=1):
        if result.error:
            warnings.warn(f"skipped {result.name}: {result.error}", PgmmWarning, stacklevel=2)
        progress("Reading photos", done, len(listed))
        yield result


def usable_features(
    images: Images, extractor: Extractor, progress: Progress = silent
) -> list[Features]:
    """The features of the images that can be read and have at least a triplet."""
    usable = []
    for name, features, _ in extract(images, extractor, progress):
        if features is not None and len(features) >= 3:
            usable.append(features)
        elif features is not None:
            warnings.warn(f"skipped {name}: blank, or nearly so", PgmmWarning, stacklevel=2)
    return usable


def _features_of(image: Image, extractor: Extractor) -> Features:
    if isinstance(image, Features):
        return image
    if isinstance(image, np.ndarray):
        return extractor(as_rgb(image))
    content = read_bytes(image)
    return cached(content, extractor, lambda: extractor(decode(content)))
