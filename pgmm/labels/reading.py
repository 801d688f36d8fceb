"""Labels from COCO JSON, a folder of VOC or YOLO files, or a table."""

import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm.features.tables.cells import warn
from pgmm.features.tables.text import opened, read_text
from pgmm.labels.label import SOURCES, Label
from pgmm.labels.table import table_labels

GivenLabels = PathName | Iterable[Label | tuple[Any, ...]] | Mapping[Any, str]

FORMS = "COCO JSON, a folder of VOC or YOLO files, or a CSV of image,label,x0,y0,x1,y1"
CLASS_FILES = "data.yaml", "dataset.yaml", "data.yml", "classes.txt", "obj.names"
NO_LABELS = {"classes", "readme", "license", "train", "val", "valid", "test", "trainval"}
UPWARDS = 3  # folders in which a set's own files are sought, as from labels/train/
MISFITS = AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError


def read_labels(given: GivenLabels, encoding: str | None = None) -> list[Label]:
    """From a path, from ``Label`` objects or their arguments, or from names by photo."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        labels = _with_sources(path, (_of_folder if path.is_dir() else _of_file)(path, encoding))
    else:
        with _naming("the labels", "a list of pgmm.Label, or a path"):
            rows = given.items() if isinstance(given, Mapping) else given
            labels = [row if isinstance(row, Label) else Label(*row) for row in rows]
    if not labels:
        where = given if isinstance(given, str | os.PathLike) else "the list"
        raise InputError(f"{where}: holds no labels; give {FORMS}")
    names = sorted({label.name for label in labels if label.name}, key=str.casefold)
    if alike := [pair for pair in pairwise(names) if pair[0].casefold() == pair[1].casefold()]:
        first, second = sorted(alike[0])
        warn(f"the names {first!r} and {second!r} differ only in case, and count as two")
    return labels


@contextmanager
def _naming(source: object, expected: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        named = str(error).startswith(str(source))
        raise InputError(str(error) if named else f"{source}: {error}") from error
    except (*MISFITS, ElementTree.ParseError, yaml.YAMLError) as error:
        raise InputError(f"{source}: is not {expected} ({error!r})") from error


def _of_file(path: Path, encoding: str | None) -> list[Label]:
    text = read_text(path, encoding, math.inf)
    if (start := text.lstrip()[:1]) in ("{", "["):
        with _naming(path, "COCO JSON, with images, annotations and categories"):
            return [*_coco(json.loads(text))]
    return _voc(path, encoding) if start == "<" else table_labels(io.StringIO(text, ""), str(path))


def _of_folder(folder: Path, encoding: str | None) -> list[Label]:
    files = [*map(Path, sorted(files_under(str(folder))))]
    if notes := [path for path in files if path.suffix.lower() == ".xml"]:
        return [label for path in notes for label in _voc(path, encoding)]
    lists = (p for p in files if p.suffix.lower() == ".txt" and not p.name.startswith("README"))
    if notes := [path for path in lists if path.stem.lower() not in NO_LABELS or _is_yolo(path)]:
        names, posed = _class_names(folder, encoding)
        return [label for path in notes for label in _yolo(path, folder, names, posed)]
    whole = [p for p in files if p.suffix.lower() in (".json", ".csv") and p.name != SOURCES]
    if len(whole) > 1:
        raise InputError(f"{folder}: holds both {whole[0].name} and {whole[1].name}; give one")
    return _of_file(whole[0], encoding) if whole else []


def _coco(content: Mapping[str, Any]) -> Iterator[Label]:
    """``rejections`` is the report's addition. Other readers pass over it."""
    photos = {image["id"]: str(image["file_name"]) for image in content["images"]}
    names = {category["id"]: category["name"] for category in content["categories"]}
    yield from (Label(photo, None) for photo in photos.values())
    for group in "annotations", "rejections":
        for each in content[group] if group == "annotations" else content.get(group, ()):
            box = None
            if each.get("bbox"):
                x, y, width, height = map(float, each["bbox"])
                box = x, y, x + width, y + height
            photo, name = photos[each["image_id"]], names[each["category_id"]]
            yield Label(
                photo,
                name,
                box,
                group == "rejections",
                bool(each.get("iscrowd")),
                dropped=bool(each.get("dropped")),
            )


def _voc(path: Path, encoding: str | None) -> list[Label]:
    """VOC counts pixels from 1. Tools often leave a stale ``filename``, so the file's own leads."""
    with _naming(path, "a VOC annotation"), opened(path) as file:
        root: Any = ElementTree.fromstring(read_text(path, encoding) if encoding else file.read())
        if root.tag != "annotation":
            raise ValueError(root.tag)
        stated = (root.findtext("filename") or "").strip()
        photo = stated if Path(stated).stem == path.stem else path.stem
        keys = (str(path.with_name(photo)), photo, *filter(None, [stated]))
        labels = [Label(keys[-1], None, aliases=keys[:-1])]
        for each in root.findall("object"):
            sides = (each.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
            x0, y0, x1, y1 = map(float, sides)
            name, hard = each.findtext("name"), (each.findtext("difficult") or "").strip() == "1"
            labels.append(
                replace(labels[0], name=name, box=(x0 - 1, y0 - 1, x1, y1), difficult=hard)
            )
    return labels


def _is_yolo(path: Path) -> bool:
    first = read_text(path).split("\n", 1)[0].split()
    return len(first) >= 5 and first[0].isdecimal()


def _yolo(
    path: Path, folder: Path, names: Mapping[int, str] | None, posed: bool
) -> Iterator[Label]:
    steps = ["images" if step == "labels" else step for step in path.with_suffix("").parts]
    own = "/".join(
        step for step in path.relative_to(folder).with_suffix("").parts if step != "labels"
    )
    yield (listed := Label(own, None, relative=True, aliases=(str(Path(*steps)),)))
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        with _naming(f"{path}, line {number}", "a class and x, y, width, height from 0 to 1"):
            kind, *values = map(float, line.split())
            if len(values) > 5 and not posed:  # an outline
                if len(values) % 2 or max(values) > 1.5:
                    raise InputError("seems to hold key points; give kpt_shape in data.yaml")
                box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
            else:
                x, y, width, height = values[:4]
                box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            if max(box) > 2 or not kind.is_integer():
                raise ValueError(line.strip())
            if names is not None and kind not in names:
                raise InputError(f"the class {kind:g} is not among the set's {len(names)} names")
            name = f"{kind:g}" if names is None else names[int(kind)]
            yield replace(listed, name=name, box=box)


def _beside(path: Path, names: Iterable[str]) -> Path | None:
    folders = [*(path.resolve() / "any").parents][not path.is_dir() :][:UPWARDS]
    return next((f / name for f in folders for name in names if (f / name).is_file()), None)


def _class_names(folder: Path, encoding: str | None) -> tuple[dict[int, str] | None, bool]:
    """And whether key points follow each box."""
    if not (path := _beside(folder, CLASS_FILES) or _beside(folder / "labels", CLASS_FILES)):
        return None, False
    with _naming(path, "a list of YOLO's class names"):
        if path.suffix not in (".yaml", ".yml"):
            return dict(enumerate(read_text(path, encoding).strip().splitlines())), False
        content = yaml.load(read_text(path, encoding), yaml.BaseLoader)  # every scalar stays text
        pairs = names.items() if isinstance(names := content["names"], dict) else enumerate(names)
        return {int(number): name for number, name in pairs}, "kpt_shape" in content


def _with_sources(path: Path, labels: list[Label]) -> list[Label]:
    """An exported photo may have been renamed, and also stands for its original."""
    if not (listing := _beside(path, [SOURCES])):
        return labels
    with _naming(listing, "the list that `pgmm export` wrote"):
        originals = {Path(k).stem: str(v) for k, v in json.loads(read_text(listing)).items()}

    def original(key: str) -> list[str]:
        return [originals[k] for k in (Path(key).name, Path(key).stem) if k in originals][:1]

    return [replace(each, aliases=(*original(each.key), *each.aliases)) for each in labels]
