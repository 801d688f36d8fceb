"""Labels from delimited text: ``image,label`` and, for a box, ``x0,y0,x1,y1``."""

import io
import re

from pgmm._runtime.errors import InputError
from pgmm.features.tables.counts import MAYBE_THOUSANDS, is_number
from pgmm.features.tables.delimited import delimited_records
from pgmm.features.tables.text import unguard
from pgmm.labels.label import Label

NAMES = {
    "image": "image file filename photo path imagepath imagename",
    "label": "label name class category classname",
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
MOST_TITLES = 10
OTHER_BOX = re.compile(r"[xy]|c[xy]|[xy].?cent(er|re)|b?box.*")


def table_labels(text: str, source: str) -> list[Label]:
    """Without a header, the columns are in that order. Lines above a header are titles."""
    records = [*delimited_records(io.StringIO(text, newline=""), source, ",;\t|")[0]]
    headers = (n for n, (_, cells) in enumerate(records[:MOST_TITLES]) if "image" in _places(cells))
    if (top := next(headers, None)) is None:
        places, width = dict(zip(["image", "label", *SIDES], range(6), strict=True)), 6
    else:
        boxlike = any(OTHER_BOX.fullmatch(cell.casefold()) for cell in records[top][1])
        places, width, records = _places(records[top][1]), len(records[top][1]), records[top + 1 :]
        lacking = [side for side in SIDES if side not in places]
        if "label" not in places or len(lacking) not in (0, 0 if boxlike else 4):
            missing = "label" if "label" not in places else lacking[0]
            raise InputError(f"{source}: has no column {missing}; {EXPECTED}")
    numbers = (
        "".join(row[n : n + 1]) for _, row in records for k, n in places.items() if k in SIDES
    )
    labels, commas = [], any("," in cell for cell in numbers)
    for line, cells in records:
        try:
            if len(cells) > width:
                raise InputError(f"{len(cells)} cells where the table has {width}; {EXPECTED}")
            labels.append(_label({k: "".join(cells[n : n + 1]) for k, n in places.items()}, commas))
        except InputError as error:
            raise InputError(f"{source}, line {line}: {error}") from error
    return labels


def _places(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]+", "", cell.casefold()) for cell in header]
    if {"x1", "y1", "x2", "y2"} <= {*plain}:
        plain = [{"x1": "x0", "y1": "y0", "x2": "x1", "y2": "y1"}.get(n, n) for n in plain]
    found = {k: [plain.index(n) for n in names.split() if n in plain] for k, names in NAMES.items()}
    return {kind: places[0] for kind, places in found.items() if places}


def _label(cells: dict[str, str], commas: bool) -> Label:
    if not cells["image"]:
        raise InputError("has no image; fill it in, or drop the line")
    sides, flags = [cells.get(side, "") for side in SIDES], []
    for side, cell in zip(SIDES, sides, strict=True):
        if any(sides) and not is_number(cell):
            raise InputError(f"{side} is {cell!r}; give a box four numbers, or none")
        if commas and MAYBE_THOUSANDS.fullmatch(cell):
            raise InputError(f"{side} is {cell!r}, which may be thousands; leave their mark out")
    for name in "rejected", "difficult":
        if (cell := cells.get(name, "").casefold()) not in TRUTH:
            raise InputError(f"{name} is {cell!r}; give 1 or 0")
        flags.append(TRUTH[cell])
    box: tuple = tuple(cell.replace(",", ".") for cell in sides)  # type: ignore[type-arg]
    return Label(
        unguard(cells["image"]), unguard(cells["label"]) or None, box if any(box) else None, *flags
    )
