"""Labels from delimited text: ``image,label`` and, for a box, ``x0,y0,x1,y1``."""

import re
from collections.abc import Iterator
from typing import TextIO

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box
from pgmm.features.tables import titles
from pgmm.features.tables.counts import MAYBE_THOUSANDS, is_number
from pgmm.features.tables.delimited import delimited_lines, likeliest
from pgmm.features.tables.text import unguard
from pgmm.labels.label import Label

NAMES = {
    "image": "image file filename photo path imagepath imagename",
    "label": "label name class category classname",
    "category": "category",
    "x0": "x0 xmin left",
    "y0": "y0 ymin top",
    "x1": "x1 xmax right",
    "y1": "y1 ymax bottom",
    "rejected": "rejected",
    "difficult": "difficult",
}
SIDES = "x0", "y0", "x1", "y1"
TRUTH = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
EXPECTED = "give the columns image,label and, for boxes, x0,y0,x1,y1"
BOXES = "name the columns image, x0, y0, x1, y1"
OTHER_BOX = re.compile(r"[xy]|c[xy]|[xy].?cent(er|re)|b?box.*")


def table_labels(text: TextIO, source: str) -> list[Label]:
    """Without a header, the columns are in that order."""
    labels = []
    for where, cells, box in photo_rows(text, source, ("label",), ("image", "label", *SIDES)):
        try:
            flags = [_flag(name, cells.get(name, "")) for name in ("rejected", "difficult")]
            labels.append(Label(cells["image"], cells["label"] or None, box, *flags))
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    return labels


def photo_rows(
    text: TextIO, source: str, needed: tuple[str, ...], unnamed: tuple[str, ...] = ()
) -> Iterator[tuple[str, dict[str, str], Box | None]]:
    """Each line's place, cells and box. Without a header, the columns are the ``unnamed``."""
    lines = delimited_lines(text, source, lambda first: likeliest(first, ",;\t|"))
    records, expected = [each for each in lines.records if each[1]], EXPECTED if unnamed else BOXES
    top = titles.header_place(records, lambda cells: "image" in _places(cells))
    if top is None and not unnamed:
        raise InputError(f"{source}: no header found; {expected}")
    header = [*unnamed] if top is None else records[top][1]
    if top is not None:
        records = [*titles.below_header(titles.from_line(records, top, source), source)]
    places = _places(header)
    boxed = any(OTHER_BOX.fullmatch(name.casefold()) for name in header) or {*SIDES} & {*places}
    if lacking := [name for name in (*needed, *SIDES * bool(boxed)) if name not in places]:
        raise InputError(f"{source}: has no column {lacking[0]}; {expected}")
    records = [*lines._replace(records=records).padded(len(header), ("image", places["image"]))]
    commas = any("," in cells[n] for _, cells in records for k, n in places.items() if k in SIDES)
    for line, cells in records:
        where, row = f"{source}, line {line}", {k: unguard(cells[n]) for k, n in places.items()}
        yield where, row, _box([row.get(side, "") for side in SIDES], commas, where)


def _places(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]+", "", cell.casefold()) for cell in header]
    if {"x1", "y1", "x2", "y2"} <= {*plain}:
        plain = [{"x1": "x0", "y1": "y0", "x2": "x1", "y2": "y1"}.get(n, n) for n in plain]
    found = {k: [plain.index(n) for n in names.split() if n in plain] for k, names in NAMES.items()}
    return {kind: places[0] for kind, places in found.items() if places}


def _box(sides: list[str], commas: bool, where: str) -> Box | None:
    if not any(sides):
        return None
    for side, cell in zip(SIDES, sides, strict=True):
        if not is_number(cell):
            raise InputError(f"{where}: {side} is {cell!r}; give a box four numbers, such as 12.5")
        if commas and MAYBE_THOUSANDS.fullmatch(cell):
            raise InputError(f"{where}: {side} is {cell!r}, which may be thousands; mend it")
    x0, y0, x1, y1 = (float(cell.replace(",", ".")) for cell in sides)
    return x0, y0, x1, y1


def _flag(name: str, cell: str) -> bool:
    if cell.casefold() not in TRUTH:
        raise InputError(f"{name} is {cell!r}; give 1 or 0")
    return TRUTH[cell.casefold()]
