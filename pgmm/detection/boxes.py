"""True boxes, read from a CSV file."""

import math
import os
from contextlib import suppress
from pathlib import Path, PurePath
from unicodedata import normalize

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.features.attributed import Box
from pgmm.features.tables.text import as_text, opened
from pgmm.labels.table import SIDES, photo_rows


class Boxes:
    """A table with the columns image, x0, y0, x1, y1, and perhaps category (the photo's folder)."""

    def __init__(self, path: PathName, encoding: str | None = None) -> None:
        self.path, self._boxes = os.fspath(path), dict[tuple[str, ...], Box]()
        with opened(path) as file, as_text(file, self.path, encoding) as text:
            rows, self._encoding = [*photo_rows(text, self.path, SIDES)], text.encoding
        for where, cells, box in rows:
            if not (box and box[0] <= box[2] and box[1] <= box[3] and math.isfinite(sum(box))):
                raise InputError(f"{where}: is not a box; give x0 <= x1 and y0 <= y1")
            image = PurePath(cells["image"].replace("\\", "/"))
            key = _steps(image if image.parent.name else cells.get("category", "") / image)
            if self._boxes.setdefault(key, box) != box:
                raise InputError(f"{where}: a second box for {image}; keep one")

    def find(self, image: str) -> Box | None:
        """The box whose path is the longest ending of the image's, as text or as its own bytes."""
        forms = [_steps(path := os.path.abspath(image))]
        with suppress(UnicodeError):
            forms.append(_steps(os.fsencode(path).decode(self._encoding, "surrogateescape")))
        endings = (own[start:] for start in range(len(forms[0])) for own in forms)
        return next((self._boxes[key] for key in endings if key in self._boxes), None)


def _steps(path: PathName) -> tuple[str, ...]:
    return Path(normalize("NFC", os.fspath(path))).parts
