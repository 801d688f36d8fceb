"""Labels from delimited text: ``image,label`` and a box, also as Open Images and Label Studio."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from urllib.parse import unquote

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box
from pgmm.features.tables.columns import Layout
from pgmm.features.tables.counts import MAYBE_THOUSANDS, is_number
from pgmm.features.tables.delimited import likeliest
from pgmm.features.tables.formats import whole_frame
from pgmm.features.tables.frame import Frame
from pgmm.features.tables.text import unguard
from pgmm.labels.files import LabelFile, extent, flag, naming, rotated, stated_size
from pgmm.labels.label import Label

NAMES = {
    "image": "image file filename photo path imagepath imagename imageid",
    "label": "label name class category classname labelname",
    "category": "category",
    "x0": "x0 xmin left",
    "y0": "y0 ymin top",
    "x1": "x1 xmax right",
    "y1": "y1 ymax bottom",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "rejected": "rejected",
    "dropped": "dropped",
    "difficult": "difficult",
    "crowd": "crowd iscrowd isgroupof",
    "confidence": "confidence",
}
SIDES, FLAGS = ("x0", "y0", "x1", "y1"), ("rejected", "dropped", "difficult", "crowd")
EXPECTED = "give the columns image,label and, for boxes, x0,y0,x1,y1"
BOXES = "name the columns image, x0, y0, x1, y1"
OTHER_BOX = re.compile(r"[xy]|c[xy]|[xy].?cent(er|re)|b?box.*")
DESCRIPTIONS = "*class-descriptions*.csv"  # Open Images' names for its codes, such as /m/015p6
LARGEST_SHARE = 1.05

Row = Mapping[str, str]


def has_label_header(file: LabelFile, text: str) -> bool:
    """Whether a line at its top names a column of photos, and one of labels."""
    top = text[:65536].rpartition("\n")[0] + "\n" if len(text) > 65536 else text
    return _frame(file, top).header_place(lambda c: {"image", "label"} <= {*_places(c)}) is not None


def table_labels(file: LabelFile, text: str, name: str | None = None) -> list[Label]:
    """The labels in a table. Without a header, its columns are ``image,label,x0,y0,x1,y1``.

    With a ``name``, every line is a box of that, and a column ``category`` is its photo's folder.
    """
    rows = [*_rows(file, text, boxes_only=bool(name))]
    boxes = [(row, box) for _, row, box in rows if box]
    sides = [side for _, box in boxes for side in box]
    relative = bool(sides) and max(sides) <= LARGEST_SHARE and not all(map(float.is_integer, sides))
    sized = not relative and not all(_gives_box_size(row, box) for row, box in boxes)
    described, labels = _descriptions(file), list[Label]()

    @cache
    def photo_of(image: str, size: tuple[str, str] | None) -> Label:
        photo = file.photo("CSV", image, size)
        # A listing of a folder holds each name's own bytes, which need not be in one encoding.
        listed = "" if image.isascii() else os.fsdecode(image.encode("cp1252", "replace"))
        return replace(photo, relative=relative, origin=photo.origin._replace(stated=listed))

    for where, row, box in rows:
        with naming(where, "a line of labels"):
            image, said = row["image"], name or row["label"]
            if name and row.get("category") and not re.search(r"[/\\]", image):
                image = f"{row['category']}/{image}"
            if re.match(r'\[\s*\{|\{\s*"', said):
                labels += _label_studio(photo_of(unquote(image.rpartition("?d=")[2]), None), said)
                continue
            photo = photo_of(image, (row.get("width"), row.get("height")) if sized else None)
            absent = not box and row.get("confidence") in ("0", "0.0")
            flags = {each: flag(each, row.get(each, "")) for each in FLAGS}
            called = None if absent else described.get(said, said) or None
            labels.append(replace(photo, name=called, box=box, **flags))  # type: ignore[arg-type]
    return labels


def _frame(file: LabelFile, text: str) -> Frame:
    """Its records that are filled."""
    records, frame = whole_frame(
        file.path, Layout(raw=True), partial(likeliest, among=",;\t|"), text
    )
    return frame._replace(records=[each for each in records if each[1]])


def _rows(file: LabelFile, text: str, boxes_only: bool) -> Iterator[tuple[str, Row, Box | None]]:
    """Each line's place, cells and box."""
    frame, expected = _frame(file, text), BOXES if boxes_only else EXPECTED
    source, top = frame.source, frame.header_place(lambda cells: "image" in _places(cells))
    if top is None and boxes_only:
        raise InputError(f"{source}: no header found; {expected}")
    header, frame = (["image", "label", *SIDES], frame) if top is None else frame.under_header(top)
    places = _places(header)
    boxed = any(OTHER_BOX.fullmatch(name.casefold()) for name in header) or {*SIDES} & {*places}
    needed = SIDES if boxes_only else ("label", *SIDES * bool(boxed))
    if lacking := [name for name in needed if name not in places]:
        raise InputError(f"{source}: has no column {lacking[0]}; {expected}")
    records = [*frame.padded(len(header), ("image", places["image"]))]
    commas = any("," in cells[n] for _, cells in records for k, n in places.items() if k in SIDES)
    for line, cells in records:
        where, row = f"{source}, line {line}", {k: unguard(cells[n]) for k, n in places.items()}
        yield where, row, _box([row.get(side, "") for side in SIDES], commas, boxes_only, where)


def _places(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]+", "", cell.casefold()) for cell in header]
    if {"x1", "y1", "x2", "y2"} <= {*plain}:
        plain = [{"x1": "x0", "y1": "y0", "x2": "x1", "y2": "y1"}.get(n, n) for n in plain]
    found = {k: [plain.index(n) for n in names.split() if n in plain] for k, names in NAMES.items()}
    return {kind: places[0] for kind, places in found.items() if places}


def _box(sides: Sequence[str], commas: bool, needed: bool, where: str) -> Box | None:
    if not (needed or any(sides)):
        return None
    for side, cell in zip(SIDES, sides, strict=True):
        if not is_number(cell):
            raise InputError(f"{where}: {side} is {cell!r}; give a box four numbers, such as 12.5")
        if commas and MAYBE_THOUSANDS.fullmatch(cell):
            raise InputError(f"{where}: {side} is {cell!r}, which may be thousands; mend it")
    x0, y0, x1, y1 = (float(cell.replace(",", ".")) for cell in sides)
    return x0, y0, x1, y1


def _gives_box_size(row: Row, box: Box) -> bool:
    """Columns ``width`` and ``height`` usually describe the photo, but may describe the box."""
    width, height = stated_size((row.get("width"), row.get("height"))) or (-9, -9)
    return max(abs(width - abs(box[2] - box[0])), abs(height - abs(box[3] - box[1]))) <= 1


def _descriptions(file: LabelFile) -> dict[str, str]:
    beside = (file._replace(path=path) for path in sorted(file.path.parent.glob(DESCRIPTIONS)))
    records = (record for each in beside for record in _frame(each, each.text()).records)
    return {cells[0]: cells[1] for _, cells in records if len(cells) > 1}


def _label_studio(photo: Label, cell: str) -> Iterator[Label]:
    """Its shapes are in percent of the sides, and a rectangle turns about its first corner."""
    for shape in json.loads(cell):
        if not (names := shape.get("rectanglelabels") or shape.get("polygonlabels")):
            raise InputError("its JSON holds no named rectangle or polygon; export it as COCO")
        across, down = shape["original_width"] / 100, shape["original_height"] / 100
        if "points" in shape:
            box = extent(complex(x * across, y * down) for x, y in shape["points"])
        else:
            x, y = shape["x"] * across, shape["y"] * down
            box = x, y, x + shape["width"] * across, y + shape["height"] * down
            box = rotated(box, shape.get("rotation", 0), complex(x, y))
        size = stated_size((shape["original_width"], shape["original_height"]))
        yield from (replace(photo, name=name, box=box, size=size) for name in names)
