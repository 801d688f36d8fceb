"""A table's lines as cells of text, whatever format held them."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.features.tables.table import label_text

LIST = "\0"  # stands before each element of a cell that holds a list

Record = tuple[int | str, list[str]]  # a line's number, and its cells


class BlankLine(list[str]):
    """The cells of a line of text without even a separator, which need not be a row."""


class Lines(NamedTuple):
    """The records, the table's name for messages, and for text its separator and its file."""

    records: Iterable[Record]
    source: str
    separator: str | None = None
    text: TextIO | None = None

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
