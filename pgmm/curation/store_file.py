"""A run's ``labels.json``: COCO, with rejections, and with pgmm's own part under ``pgmm``."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm.curation.store import Binding, Category, Photo, Step, Store, StoredLabel, rounded
from pgmm.detection.label_map import is_unnamed
from pgmm.io.folders import acquired, settle
from pgmm.io.storage import write_bytes, writing
from pgmm.labels.files import LabelFile, naming
from pgmm.labels.label import plain_name

LABELS, FORMAT = "labels.json", 2
PATIENCE = 600  # seconds: a large run's files are written under the lock


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Wait until no other pgmm reads or writes this folder's files, and keep them out."""
    if not os.access(folder, os.W_OK):
        yield
        return
    with acquired(folder / ".pgmm-labels.lock", folder, PATIENCE):
        with writing(folder):
            settle(folder)
        yield


def read_store(folder: Path) -> Store | None:
    """``None`` is for no file, or for one of format 1, which is read as any other labels are."""
    if not os.path.lexists(path := folder / LABELS):
        return None
    with naming(path, "as pgmm wrote it; mend it, or move it elsewhere"):
        content = json.loads(LabelFile(path, folder, None).text())
        if not (isinstance(content, dict) and "rejections" in content):
            raise InputError(
                "is not from pgmm's page, and a run keeps its labels under that name; move it "
                "elsewhere, and give it as --labels"
            )
        if "pgmm" not in content:
            return None
        if int(content["pgmm"]["format"]) > FORMAT:
            raise InputError("was written by a newer pgmm; upgrade")
        return _store(content)


def keep_format_1(folder: Path) -> None:
    """Such a file may speak of other photos than the run's, so a copy outlives its migration."""
    if (folder / LABELS).exists() and read_store(folder) is None:
        content = (folder / LABELS).read_bytes()
        name = f"labels-format-1-{hashlib.sha256(content).hexdigest()[:8]}.json"
        write_bytes(folder / name, content)


def write_store(path: Path, store: Store) -> None:
    """Once this returns it is on the disk. Until then the old file is whole."""
    write_bytes(path, json.dumps(_content(store), allow_nan=False).encode())


def _set(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _content(store: Store) -> dict[str, Any]:
    """Other readers see each label under the category that it now belongs to."""
    images, lists = [], (list[dict[str, Any]](), list[dict[str, Any]]())
    for number, (key, photo) in enumerate(store.photos.items(), 1):
        size = dict(zip(("width", "height"), photo.size, strict=True))
        images.append(
            {"id": number, "file_name": photo.name, "digest": key, "complete": photo.complete}
            | size
        )
        for each in photo.labels:
            root, (x0, y0, x1, y1) = store.root(each.category), each.box or (0, 0, 0, 0)
            lists[each.rejected].append(
                {"id": sum(map(len, lists)) + 1, "image_id": number, "category_id": root}
                | {"iscrowd": int(each.crowd)}
                | _set(bbox=each.box and rounded((x0, y0, x1 - x0, y1 - y0)))
                | _set(area=round((x1 - x0) * (y1 - y0), 1), replaces=each.replaces)
                | _set(dropped=each.dropped, difficult=each.difficult)
                | _set(merged_from=root != each.category and each.category)
            )
    titles = store.titles()
    return {
        "info": {"description": "The labels of a run of pgmm"},
        "images": images,
        "annotations": lists[0],
        "rejections": lists[1],
        "categories": [
            {"id": n, "name": titles[n]} | _set(into=own.into, dropped=own.dropped)
            for n, own in store.categories.items()
        ],
        "pgmm": {"format": FORMAT, "binding": store.binding._asdict()}
        | {name: getattr(store, name) for name in ("pending", "rounds", "done", "undone")},
    }


def _store(content: Mapping[str, Any]) -> Store:
    own = content["pgmm"]
    store = Store(
        {
            int(each["id"]): _category(each["name"], each.get("into"), each.get("dropped"))
            for each in content["categories"]
        },
        binding=Binding(**own["binding"]),
        done=[_step(*each) for each in own["done"]],
        undone=[_step(*each) for each in own["undone"]],
        rounds=[*own["rounds"]],
        pending=bool(own["pending"]),
    )
    for first in store.categories:
        chain = [first]
        while (into := store.categories[chain[-1]].into) is not None:
            if into in chain:
                raise InputError(f"the category {first} is merged into itself; mend that")
            chain.append(into)
    for each in filter(None, (*store.binding.ids, *store.binding.groups)):
        store.root(each)
    labels: dict[int, list[StoredLabel]] = {each["id"]: [] for each in content["images"]}
    for rejected, group in enumerate(("annotations", "rejections")):
        for each in content[group]:
            root, box = store.root(each["category_id"]), None
            first = each.get("merged_from", each["category_id"])
            if "bbox" in each:
                x, y, width, height = map(float, each["bbox"])
                box = x, y, x + width, y + height
            flags = rejected, *map(each.get, ("dropped", "difficult", "iscrowd"))
            category = first if store.root(first) == root else root
            labels[each["image_id"]].append(_label(category, box, *flags, each.get("replaces")))
    for each in content["images"]:
        size = each["width"], each["height"]
        store.put(
            each["digest"], _photo(each["file_name"], size, labels[each["id"]], each["complete"])
        )
    store.merge_namesakes()
    return store


def _category(name: Any, into: Any, dropped: Any) -> Category:
    named = name is not None and not is_unnamed(name)
    return Category(plain_name(name) if named else None, into, bool(dropped))


def _label(category: Any, box: Any, *rest: Any) -> StoredLabel:
    rejected, dropped, difficult, crowd = map(bool, rest[:-1])
    box, replaces = (rounded(each) if each else None for each in (box, rest[-1]))
    return StoredLabel(int(category), box, rejected, dropped, difficult, crowd, replaces)


def _photo(name: Any, size: Any, labels: Any, complete: Any) -> Photo:
    width, height = map(int, size)
    own = tuple(_label(*each) for each in labels)
    for x0, y0, x1, y1 in (each.box for each in own if each.box):
        if not (0 <= x0 <= x1 <= width + 0.01 and 0 <= y0 <= y1 <= height + 0.01):
            raise InputError(f"the box {x0, y0, x1, y1} is not within {name}; mend that")
    return Photo(str(name), (width, height), own, bool(complete))


def _step(text: Any, categories: Any, photos: Any) -> Step:
    return Step(
        str(text),
        {int(n): (_category(*old), _category(*new)) for n, (old, new) in categories.items()},
        {key: (_photo(*old), _photo(*new)) for key, (old, new) in photos.items()},
    )
