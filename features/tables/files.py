"""Co-occurrences from a path: text, a workbook, Parquet, Matrix Market, or a folder."""

import math
import os
import tempfile
from dataclasses import replace
from typing import TextIO

import pandas as pd
from scipy.io import mmread

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.features.tables import sheets
from pgmm.features.tables.counts import Counts
from pgmm.features.tables.delimited import read_delimited
from pgmm.features.tables.documents import read_documents
from pgmm.features.tables.records import Layout, read_records
from pgmm.features.tables.table import Pairs, Table
from pgmm.features.tables.text import STANDARD_INPUT, as_text, check_line_count, first_bytes, opened


def read_dyads(path: PathName, layout: Layout) -> Pairs | Table:
    """Read the path, or for ``-`` standard input, in the format that its content shows."""
    source = "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)
    if os.path.isdir(path):
        _refuse_columns(source, layout)
        return read_documents(source, layout.kept_words)
    with opened(path) as file:
        start = first_bytes(file, 8)
        if start.startswith(sheets.WORKBOOKS):
            return read_records(sheets.workbook_records(file, source, layout.sheet), source, layout)
        if layout.sheet is not None:
            raise InputError(f"{source}: is not a workbook; leave out --sheet")
        if sheets.is_parquet(start):
            return read_records(
                sheets.parquet_records(file, source), source, replace(layout, header=True)
            )
        text = as_text(file, source)
        is_matrix = text.read(14).lower() == "%%matrixmarket"
        text.seek(0)
        if not is_matrix:
            return read_delimited(text, source, layout)
        _refuse_columns(source, layout)
        return _read_matrix_market(text, source)


def _refuse_columns(source: str, layout: Layout) -> None:
    if layout.columns.chosen:
        raise InputError(
            f"{source}: has no columns to choose; leave out --x, --y and --count"
            + ", and --covariates" * bool(layout.columns.covariates)
        )


def _read_matrix_market(text: TextIO, source: str) -> Table:
    """scipy names no line for a negative count, and reads only the first digits of 1.5 or 2x."""
    kinds, parse, sized = text.readline().lower().split()[1:], Counts((), source, None), False
    place = 2 if "coordinate" in kinds else 0
    with tempfile.TemporaryFile() as copy:
        copy.write(
            " ".join(["%%MatrixMarket", *kinds, "\n"])
            .replace("integer", "real")
            .encode(errors="replace")
        )
        for line, cells in enumerate(map(str.split, text), 2):
            if cells and cells[0][0] != "%":
                if not sized:
                    sizes, sized = [int(c) for c in cells if c.isdecimal() and len(c) < 99], True
                    check_line_count(max([0, *sizes]) if place else math.prod(sizes), source)
                elif "pattern" not in kinds:
                    cells[place : place + 1] = [
                        repr(parse("".join(cells[place : place + 1]), line))
                    ]
            copy.write(f"{' '.join(cells)}\n".encode(errors="replace"))
        copy.seek(0)
        try:
            table = Table(mmread(copy))
        except (ValueError, OverflowError, MemoryError) as error:
            raise InputError(
                f"{source}: is not a Matrix Market table of counts ({error})"
            ) from error
    table.x_labels, table.y_labels = (pd.RangeIndex(1, size + 1) for size in table.shape)
    return table
