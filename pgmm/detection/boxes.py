"""True boxes, read from a CSV file."""

import csv
import io
import math
import os
import re
from pathlib import Path, PurePath
from unicodedata import normalize

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.features.attributed import Box
from pgmm.features.tables.text import read_text

COLUMNS = ("image", "x0", "y0", "x1", "y1")


class Boxes:
    """A table with the columns image, x0, y0, x1, y1, and perhaps category (the photo's folder)."""

    def __init__(self, path: PathName) -> None:
        self.path = os.fspath(path)
        self._boxes: dict[tuple[str, ...], Box] = {}
        self._by_name: dict[str, list[tuple[str, ...]]] = {}
        for line, row in self._rows():
            image = PurePath(row["image"].replace("\\", "/"))
            key = (image if image.parent.name else row.get("category", "") / image).parts
            box = self._box(line, row)
            if self._boxes.setdefault(key, box) != box:
                raise InputError(f"{self.path}, line {line}: a second box for {image}; keep one")
            self._by_name.setdefault(image.name, []).append(key)

    def find(self, image: str) -> Box | None:
        """The box whose path is the longest ending of the image's."""
        parts = Path(normalize("NFC", os.path.abspath(image))).parts
        forms = {parts, tuple(map(_as_windows_wrote, parts))}
        endings = [
            key
            for own in forms
            for key in self._by_name.get(own[-1], [])
            if own[-len(key) :] == key
        ]
        return self._boxes[max(endings, key=len)] if endings else None

    def _rows(self) -> list[tuple[int, dict[str, str]]]:
        # Bytes that are not UTF-8 stay as they are in the names of files.
        text = read_text(self.path, fallback="utf-8")
        for delimiter in ",;\t":
            reader = csv.reader(
                io.StringIO(normalize("NFC", text), newline=""), delimiter=delimiter
            )
            try:
                lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
            except csv.Error:
                continue
            for number, (_, cells) in enumerate(lines):
                header = [cell.lower() for cell in cells]
                if set(COLUMNS) <= set(header):
                    return [
                        (line, self._named(line, header, row))
                        for line, row in lines[number + 1 :]
                        if any(row)
                    ]
        raise InputError(f"{self.path}: no header found; name the columns {', '.join(COLUMNS)}")

    def _named(self, line: int, header: list[str], row: list[str]) -> dict[str, str]:
        if any(row[len(header) :]):
            raise InputError(
                f"{self.path}, line {line}: more cells than the header has; write decimals with a "
                "point, and quote names that hold the separator"
            )
        return dict(zip(header, row + [""] * len(header), strict=False))

    def _box(self, line: int, row: dict[str, str]) -> Box:
        cells = [row[name] for name in COLUMNS[1:]]
        try:
            x0, y0, x1, y1 = (float(re.sub(r",(?!\d{3}$)", ".", cell)) for cell in cells)
        except ValueError:
            x0 = y0 = x1 = y1 = math.nan
        if not (x0 <= x1 and y0 <= y1 and math.isfinite(x0 + y0 + x1 + y1)):
            raise InputError(
                f"{self.path}, line {line}: {cells} is not a box; give plain numbers such as 12.5, "
                "with x0 <= x1 and y0 <= y1"
            )
        return x0, y0, x1, y1


def _as_windows_wrote(name: str) -> str:
    """How the name reads in a Windows-1252 file."""
    try:
        return name.encode("cp1252").decode(errors="surrogateescape")
    except UnicodeEncodeError:
        return name
