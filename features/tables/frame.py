"""A table's lines as cells of text, whatever format held them, with its titles and its header."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.features.tables.table import label_text

LIST = "\0"  # stands before each element of a cell that holds a list
SAMPLE = 2000  # the lines from which a table's layout is judged
MOST_TITLES = 10  # lines above a header

Record = tuple[int | str, list[str]]  # a line's number, and its cells


class BlankLine(list[str]):
    """The cells of a line of text without even a separator, which need not be a row."""


class Frame(NamedTuple):
    """The records, the table's name for messages, and for text its separator and its file."""

    records: Iterable[Record]
    source: str
    separator: str | None = None
    text: TextIO | None = None

    def header_place(self, fits: Callable[[list[str]], bool]) -> int | None:
        """The first of the fullest top lines that fit, as a title may hold a column's name too."""
        top = [cells for _, cells in islice(self.records, MOST_TITLES)]
        fitting = (n for n, cells in enumerate(top) if cells and fits(cells))
        return max(fitting, key=lambda n: len({*top[n][1:]} - {""}), default=None)

    def without_titles(self, top: int) -> "Frame":
        """From record ``top`` on. A warning tells of any that are filled above it."""
        above, rest = [*islice(records := iter(self.records), top)], [*records]
        if any(cells for _, cells in above):
            warn(f"{self.source}: the table starts at line {rest[0][0]}; what is above is skipped")
        return self._replace(records=rest)

    def under_header(self, top: int = 0) -> tuple[list[str], "Frame"]:
        """The names in record ``top``, and what is below it but for its repeats in joined files."""
        records = iter((self.without_titles(top) if top else self).records)
        _, names = next(records)

        def body() -> Iterator[Record]:
            repeats = []
            for record in records:
                if record[1] == names:
                    repeats.append(record[0])
                else:
                    yield record
            if repeats:
                skipped = f"repeats the header; {len(repeats)} such are skipped"
                warn(f"{self.source}, line {repeats[0]}: {skipped}")

        return names, self._replace(records=body())

    def padded(self, width: int, *needed: tuple[str, int]) -> Iterator[Record]:
        """Each with so many cells, of which those that are ``needed`` are filled."""
        for line, cells in self.records:
            if len(cells) > width:
                remedy = f"quote a cell that holds {self.separator!r}" if self.text else "mend it"
                raise self.fault(line, f"{len(cells)} cells where the table has {width}; {remedy}")
            cells = cells + [""] * (width - len(cells))
            for name, place in needed:
                if not cells[place]:
                    raise self.fault(line, f"has no {name}; fill it in, or drop the line")
            yield line, cells

    def fault(self, line: int | str, cause: str) -> InputError:
        """An error that names its line."""
        return InputError(f"{self.source}, line {line}: {cause}")


def warn(message: str) -> None:
    """Warn of something in the user's data."""
    warnings.warn(message, PgmmWarning, stacklevel=3)


def as_records(rows: Iterable[Iterable[Any]]) -> Iterator[Record]:
    """Rows of any values, numbered from 1."""
    return enumerate((trimmed(map(cell_text, row)) for row in rows), 1)


def cell_text(value: Any) -> str:
    """What is missing is empty."""
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode(errors="surrogateescape")
    if isinstance(value, list | np.ndarray):
        return LIST + LIST.join(map(cell_text, value))
    return "" if pd.isna(value) else label_text(value)


def trimmed(row: Iterable[str]) -> list[str]:
    """Without outer spaces, and without the empty cells at the end."""
    cells = [*map(str.strip, row)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def elements(cell: str) -> list[str]:
    """Those of a cell that holds a list, or else the cell."""
    return [*filter(None, cell.split(LIST))] if cell.startswith(LIST) else [cell]


def is_comment(cells: list[str]) -> bool:
    """A hashtag is none."""
    return bool(cells) and cells[0].partition(" ")[0] in ("#", "##")
