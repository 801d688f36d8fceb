"""How labels come into a run's store: from its own files, and from those that are given."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pgmm.curation.corrections import SAME, key_of, overlaps
from pgmm.curation.store import Binding, Photo, Store
from pgmm.curation.store_file import LABELS, read_store
from pgmm.detection.found import photo_of
from pgmm.detection.label_map import is_unnamed
from pgmm.detection.records import Detection
from pgmm.features.images.decoding import UnreadablePhotoError
from pgmm.features.images.files import digest_of
from pgmm.labels.label import Label

FOUND = "found.jsonl"

Given = Mapping[str, tuple[Photo, Sequence[Label]]]
"""Labels in their photos' pixels, by the digests of those."""


def with_digests(records: Iterable[Detection], folder: Path) -> list[Detection]:
    """Findings of format 1 have none."""

    def known(record: Detection) -> Detection:
        with suppress(UnreadablePhotoError):
            if record.digest is None and record.error is None:
                return replace(record, digest=digest_of(photo_of(record, folder.absolute())[1]))
        return record

    return [*map(known, records)]


def photo_in(record: Detection) -> Photo:
    """Of which nothing is said yet."""
    return Photo(record.image, (record.width, record.height))


def load_store(
    folder: Path | None,
    records: Sequence[Detection],
    names: Sequence[str],
    labelled: Iterable[Detection] | None = None,
) -> Store:
    """The folder's store, for its readable findings, whose categories have these ``names``.

    Without one, it is made of the findings' own labels, which only the ``labelled`` have, and of
    any file that the page of format 1 saved there.
    """
    store = (stored := read_store(folder) if folder else None) or Store()
    model = records[0].model if records else None
    if (store.binding.model, [*store.binding.titles]) != (model, [*names]):
        known = (None if is_unnamed(name) else store.called(name) for name in names)
        ids = [own or store.add(name) for name, own in zip(names, known, strict=True)]
        store.binding = Binding(model, names, ids)
    if any(key == photo.name for key, photo in store.photos.items()):  # it was lost at the time
        keys = {record.image: key_of(record) for record in records}
        store.photos = {keys.get(key, key): photo for key, photo in store.photos.items()}
    if stored is None:
        own = (r for r in (records if labelled is None else labelled) if r.labels or r.complete)
        add_labels(store, {key_of(r): (photo_in(r), _labels_in(r)) for r in own})
        if folder and records and (folder / LABELS).exists():
            add_labels(store, _of_format_1(folder, records))
            store.pending = True
    return store


def add_labels(store: Store, given: Given) -> None:
    """New labels of a photo replace its earlier ones, but for rejections of other boxes.

    A complete photo stays so while the new ones speak of all its boxes.
    """
    for key, new in store.stored({key: own for key, (_, own) in given.items()}).items():
        (photo, labels), boxes = given[key], [each.box for each in new if each.box]
        old = store.photos.get(key, photo)
        left = [e for e in old.labels if not (e.box and (overlaps(e.box, boxes) >= SAME).any())]
        whole = old.complete and not any(each.box and not each.rejected for each in left)
        kept = new + tuple(each for each in left if each.rejected)
        store.put(key, photo._replace(labels=kept, complete=whole or labels[0].complete))


def _labels_in(record: Detection) -> list[Label]:
    def label(each: Mapping[str, Any]) -> Label:
        flags = {n: each.get(n, False) for n in ("rejected", "dropped", "difficult", "crowd")}
        return Label(0, each["name"], tuple(each["box"]) or None, **flags)

    listed = (each for each in record.labels if each["box"] or not each["rejected"])
    return [Label(0, None, complete=record.complete), *map(label, listed)]


def _of_format_1(folder: Path, records: Iterable[Detection]) -> Given:
    from pgmm.features.extraction import list_sources  # these take pandas, which is slow to import
    from pgmm.labels.placing import place_labels
    from pgmm.labels.reading import read_labels

    paths = {}
    for record in records:
        with suppress(UnreadablePhotoError):
            paths[photo_of(record, folder.absolute())[0]] = record
    placed, found = (
        place_labels(read_labels(folder / LABELS), list_sources([*paths])),
        [*paths.values()],
    )
    return {key_of(found[n]): (photo_in(found[n]), own) for n, own in placed.items() if own}
