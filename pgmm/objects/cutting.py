"""Windows and crops of labelled photos, passed through the extractor wherever work runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_runs, map_tasks
from pgmm.features.attributed import Extractor
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.inference.scene.training import Example
from pgmm.objects.crops import described
from pgmm.objects.examples import LabelledPhoto, Window, pixels_of

FEW = 8  # photos: with no more, threads share each one's windows instead
Cuttings = tuple[list[Example], list[tuple[Array, int]]]
"""A photo's examples, and its described crops with their categories."""


class Cuts(NamedTuple):
    """What is to be cut from a photo. A crop is a box with its category."""

    photo: LabelledPhoto
    windows: Sequence[Window]
    crops: Sequence[tuple[Array, int]]

    def portable(self) -> "Cuts":
        """With the file's content, for a worker."""
        return self._replace(photo=replace(self.photo, source=self.photo.source.portable()))


def cut(
    orders: Sequence[Cuts], extractor: Extractor, origin: Array, side: int
) -> Iterator[Cuttings]:
    """Each photo's in turn. ``side`` is that of the crops, in patches."""
    return map_runs(partial(_cut_run, extractor, origin, side), orders, 1)


def _cut_run(
    extractor: Extractor, origin: Array, side: int, orders: Sequence[Cuts]
) -> Iterator[Cuttings]:
    def cut_one(order: Cuts) -> Cuttings:
        photo, windows, crops = order
        pixels = pixels_of(photo.source, extractor) if windows or crops else None
        found = [*map_tasks(partial(photo.example, pixels, extractor, origin), windows)]
        if pixels is None or not isinstance(extractor, Dinov2):
            return found, []
        describe = partial(described, extractor, side, pixels)
        return found, [*map_tasks(lambda crop: (describe(crop[0]), crop[1]), crops)]

    return (map_tasks if len(orders) > FEW else map)(cut_one, orders)
