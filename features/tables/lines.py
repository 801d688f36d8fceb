"""Every line of a table of any format, empty ones too: for texts and baskets, which keep places."""

import csv
import io
import os
from collections.abc import Callable
from typing import NamedTuple

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.features.tables import sheets
from pgmm.features.tables.delimited import split_lines
from pgmm.features.tables.records import Record
from pgmm.features.tables.text import LONGEST_LINE, STANDARD_INPUT, as_text, first_bytes, opened

SEPARATORS = "\t;,|"


class Lines(NamedTuple):
    """The records, the file's name for messages, and its separator if it is text."""

    records: list[Record]
    source: str
    separator: str | None


def read_lines(path: PathName, sheet: str | None, choose: Callable[[list[str]], str]) -> Lines:
    """``choose`` is given the first lines of a text file, and says what separates their cells."""
    source = "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)
    with opened(path) as file:
        start = first_bytes(file, 8)
        if start.startswith(sheets.WORKBOOKS):
            return Lines([*sheets.workbook_records(file, source, sheet, True)], source, None)
        if sheet is not None:
            raise InputError(f"{source}: is not a workbook; leave out --sheet")
        if sheets.is_parquet(start):
            return Lines([*sheets.parquet_records(file, source, True)], source, None)
        text = as_text(file, source).read().rstrip("\r\n")
    separator, usual = choose(text[:200_000].splitlines()), csv.field_size_limit(LONGEST_LINE)
    try:
        records = split_lines(lambda: io.StringIO(text, newline=""), separator, source, True)
        return Lines([*records], source, separator)
    finally:
        csv.field_size_limit(usual)
