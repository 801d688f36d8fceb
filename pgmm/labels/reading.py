"""The one reader of labels: from files and folders of any format, or from Python's objects."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm.features.tables.frame import warn
from pgmm.features.tables.text import STANDARD_INPUT, opened
from pgmm.labels.files import LabelFile, naming
from pgmm.labels.json_files import json_labels
from pgmm.labels.label import SOURCES, Label
from pgmm.labels.table import DESCRIPTIONS, has_label_header, table_labels
from pgmm.labels.xml_files import xml_labels
from pgmm.labels.yolo import holds_yolo_lines, yolo_labels
from pgmm.labels.yolo_names import ABOVE, LISTS, YAML, read_names

GivenLabels = PathName | Iterable[PathName | Label | tuple[Any, ...]] | Mapping[Any, str]

FORMS = "COCO, VOC, YOLO, CVAT, LabelMe or Open Images files, or a CSV of image,label,x0,y0,x1,y1"
SUFFIX = re.compile(r"\.(json|xml|csv|tsv|txt)(\.gz)?$", re.IGNORECASE)
OTHERS = SOURCES, DESCRIPTIONS, *LISTS, "notes.json"  # that sets bring beside their labels


def read_labels(
    given: GivenLabels,
    encoding: str | None = None,
    name: str | None = None,
    complete: bool | None = None,
) -> list[Label]:
    """From paths, from ``Label`` objects or their arguments, or from names by photo.

    A table of boxes needs no column of labels, if they all have this ``name``.
    ``complete`` overrides what each format says of its photos.
    """
    labels: list[Label] = []
    with naming("the labels", "a list of pgmm.Label, or a path"):
        rows = [given] if isinstance(given, str | os.PathLike) else given
        items = [*(rows.items() if isinstance(rows, Mapping) else rows)]
        paths = [Path(each) for each in items if isinstance(each, str | os.PathLike)]
        for each in items:
            if not isinstance(each, str | os.PathLike):
                labels.append(each if isinstance(each, Label) else Label(*each))
    for path in paths:
        if not (own := _with_sources(path, _of_path(path, encoding, name))):
            raise InputError(f"{path}: holds no labels; give {FORMS}")
        labels += own
    if not labels:
        raise InputError(f"the list: holds no labels; give {FORMS}")
    names = sorted({label.name for label in labels if label.name}, key=str.casefold)
    if alike := [pair for pair in pairwise(names) if pair[0].casefold() == pair[1].casefold()]:
        first, second = sorted(alike[0])
        warn(f"the names {first!r} and {second!r} differ only in case, and count as two")
    return labels if complete is None else [replace(each, complete=complete) for each in labels]


def label_files(path: PathName) -> list[Path]:
    """The file itself, or those under a folder that may hold labels."""
    if not os.path.isdir(path):
        return [Path(path)]
    files = (Path(each) for each in sorted(files_under(os.fspath(path))) if SUFFIX.search(each))
    return [each for each in files if not any(fnmatch(each.name.lower(), own) for own in OTHERS)]


def _of_path(path: Path, encoding: str | None, name: str | None) -> list[Label]:
    if path.is_dir():
        return _of_folder([LabelFile(each, path, encoding) for each in label_files(path)], name)
    file = LabelFile(path, path.parent, encoding)
    if path.suffix.lower() in YAML:
        names = read_names(path, encoding)
        paths = dict.fromkeys(each for own in names.label_folders() for each in label_files(own))
        texts = _yolo_files([file._replace(path=each) for each in paths])
        return yolo_labels(texts, names) if texts else []
    if _yolo_files([file]):
        return yolo_labels([file])
    if (labels := _of_file(file, name, alone=True)) is None:
        raise InputError(f"{path}: is not COCO, LabelMe, VOC or CVAT; give {FORMS}")
    return labels


def _of_folder(files: Sequence[LabelFile], name: str | None) -> list[Label]:
    """Every format in it is read. Text files that are not YOLO's are lists or notes."""
    texts = _yolo_files(files)
    labels, others = yolo_labels(texts) if texts else [], [f for f in files if not _is_text(f)]
    read = {file: _of_file(file, name, alone=len(others) == 1 and not texts) for file in others}
    labels += [label for own in read.values() for label in own or ()]
    if labels and (skipped := [str(file.path) for file, own in read.items() if own is None]):
        warn(f"{len(skipped)} files hold no labels of a known format: {'; '.join(skipped[:5])}")
    return labels


def _of_file(file: LabelFile, name: str | None, alone: bool) -> list[Label] | None:
    """The content shows the format. A table among other files needs a header."""
    if file.path.is_file():  # XML declares its encoding, and a pipe can be read only once
        with opened(file.path) as stream:
            if stream.read(200).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<"):
                return xml_labels(file)
    text = file.text()
    named = file.path.name.lower().endswith((".json", ".json.gz"))
    if re.match(r"\s*[{[]", text) or (named and text.strip()):
        return json_labels(file, text)
    return table_labels(file, text, name) if alone or has_label_header(file, text) else None


def _is_text(file: LabelFile) -> bool:
    return file.path.suffix.lower() == ".txt"


def _yolo_files(files: Sequence[LabelFile]) -> list[LabelFile]:
    """An empty file lists a photo without objects, if others beside it have some."""
    lines = {file: holds_yolo_lines(file.path) for file in files if _is_text(file)}
    return [file for file in lines if lines[file] is not False] if any(lines.values()) else []


def _with_sources(path: Path, labels: list[Label]) -> list[Label]:
    """An exported photo may have been renamed, and also stands for its original."""
    folders = [*(path.resolve() / "any").parents][not path.is_dir() :][: ABOVE + 1]
    listing = next((each / SOURCES for each in folders if (each / SOURCES).is_file()), None)
    if listing is None or str(path) == STANDARD_INPUT:
        return labels
    with naming(listing, "the list that `pgmm export` wrote"):
        listed = json.loads(LabelFile(listing, listing.parent, None).text())
        originals = {Path(file).stem: str(original) for file, original in listed.items()}

    def with_original(label: Label) -> Label:
        original = originals.get(Path(label.key).name) or originals.get(Path(label.key).stem)
        return replace(label, origin=label.origin._replace(original=original))

    return [*map(with_original, labels)]
