"""YOLO's labels: a text file for each photo, with a line for each object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from globox import BoundingBox

from pgmm._runtime.errors import InputError
from pgmm.features.attributed import Box
from pgmm.features.tables.counts import is_number
from pgmm.features.tables.text import opened
from pgmm.labels.files import LabelFile, naming
from pgmm.labels.label import Label
from pgmm.labels.yolo_names import ClassNames, names_for

LINE = "a class and x, y, width, height from 0 to 1"
BEYOND = 1.5  # no share of a side is above this, so such a number is a track or a visibility


def holds_yolo_lines(path: Path) -> bool | None:
    """Whether a line at its top is nearly all numbers. ``None`` is for an empty file."""
    with opened(path) as file:
        start = file.read(4096).translate(None, b"\0\xff\xfe").decode("utf-8-sig", "replace")
    rows = [line.split() for line in start.splitlines()]
    numbered = (sum(map(is_number, row)) >= len(row) - 1 >= 2 for row in rows)
    return any(numbered) if any(rows) else None


def yolo_labels(files: Sequence[LabelFile], names: ClassNames | None = None) -> list[Label]:
    """The labels in a YOLO set's files. Without ``names``, each folder's own are sought."""
    rows = {file: [*_rows(file)] for file in files}
    lines = [values for own in rows.values() for _, (_, *values) in own]
    box_of, labels = _LineReader(lines), []
    found = cache(partial(names_for, root=files[0].root, encoding=files[0].encoding))
    for file, own in rows.items():
        classes = names or found(file.path.parent)
        labels.append(photo := replace(file.photo("YOLO", file.path.stem), relative=True))
        for where, (number, *values) in own:
            with naming(where, LINE):
                box = box_of(values, bool(classes and classes.key_points))
                if max(box) > 2 or not number.is_integer():
                    raise ValueError("its numbers are too large, or its class is a fraction")
                name = classes.name(int(number)) if classes else f"{number:g}"
                labels.append(replace(photo, name=name, box=box))
    return labels


def _rows(file: LabelFile) -> Iterator[tuple[str, list[float]]]:
    for number, line in enumerate(file.text().splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            with naming(where := f"{file.path}, line {number}", LINE):
                if len(row := line.replace(",", ".").split()) < 5:
                    raise ValueError(f"it has {len(row)} numbers")
                values = [*map(float, row)]
            yield where, values


class _LineReader:
    """A box may be followed by a confidence, a track or key points, and so look like an outline.

    One line cannot tell these apart, but all the lines of a set usually can.
    """

    def __init__(self, lines: Sequence[Sequence[float]]) -> None:
        longer = [line for line in lines if len(line) > 5]
        lengths = {*map(len, longer)}
        numbered = lengths == {6} and all(any(v.is_integer() for v in own[4:]) for own in longer)
        in_threes = len(lengths) == 1 and (min(lengths) - 4) % 3 == 0
        visibilities = {value for line in longer for value in line[6::3]}
        posed = in_threes and visibilities <= {0, 1, 2}
        self.boxes = (numbered or posed) and max(max(line[4:]) for line in longer) > BEYOND
        self.ambiguous = numbered or (in_threes and (posed or min(lengths) % 2 == 1))

    def __call__(self, values: Sequence[float], key_points: bool) -> Box:
        if len(values) <= 5 or key_points or self.boxes:
            x, y, width, height = values[:4]
            return BoundingBox.xywh_to_ltrb((x, y, width, height))
        outline = values[: len(values) // 2 * 2]  # without a confidence
        if self.ambiguous or max(values) > BEYOND:
            raise InputError(
                "could be an outline, or a box with further numbers; save it without confidences "
                "and tracks, and if it holds key points, give kpt_shape in data.yaml"
            )
        return BoundingBox.from_yolo_seg(" ".join(map(str, [0, *outline])), image_size=(1, 1)).ltrb
