"""Co-occurrences from a path: text, a workbook, Parquet, Matrix Market, or a folder."""

import os
import re
import tempfile
from typing import TextIO

import pandas as pd
from scipy.io import mmread

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.features.tables.columns import Layout
from pgmm.features.tables.counts import Counts
from pgmm.features.tables.formats import read_frame, table_parts
from pgmm.features.tables.frame import warn
from pgmm.features.tables.pairs import read_pairs
from pgmm.features.tables.table import Pairs, Table, check_label_text
from pgmm.features.tables.text import check_line_count
from pgmm.features.tables.texts import read_documents

BANNER = re.compile(r"\S+ matrix (coordinate|array) (?!complex)(\S+) (general|symmetric)")
SIZES = r"0*[1-9]\d{0,17} 0*[1-9]\d{0,17}( \d{1,18})?"


def read_dyads(path: PathName, layout: Layout) -> Pairs | Table:
    """Read the path, or for ``-`` standard input, in the format that its content shows."""
    if os.path.isdir(path) and not table_parts(path):
        _refuse_columns(os.fspath(path), layout)
        return read_documents(os.fspath(path), layout)
    with read_frame(path, layout) as lines:
        if lines.text and "%%matrixmarket" in (banner := lines.text.readline().lower())[:15]:
            _refuse_columns(lines.source, layout)
            return _read_matrix_market(" ".join(banner.split()), lines.text, lines.source)
        return read_pairs(lines, layout)


def _refuse_columns(source: str, layout: Layout) -> None:
    if layout.columns.chosen:
        raise InputError(f"{source}: has no columns; leave out --x, --y, --count and --covariates")


def _read_matrix_market(banner: str, text: TextIO, source: str) -> Table:
    """scipy gets a checked copy: it trusts the sizes, and reads only the first digits of 2x."""
    fault = f"{source}: is not a Matrix Market table of counts"
    lines = ((n, line) for n, line in enumerate(text, 2) if line.strip()[:1] not in "%")
    last, sizes = next(((n, " ".join(line.split())) for n, line in lines), (0, ""))
    if not (kinds := BANNER.fullmatch(banner)):
        raise InputError(f"{fault}, but {banner[:80]!r}; give a real, general or symmetric matrix")
    places, mirrored = 2 * (kinds[1] == "coordinate"), kinds[3] == "symmetric"
    if not (re.fullmatch(SIZES, sizes) and len(sizes.split()) == 2 + bool(places)):
        raise InputError(f"{fault}: its sizes are {sizes[:80]!r}; give whole numbers from 1 up")
    rows, columns, *stated = map(int, sizes.split())
    if mirrored and rows != columns:
        raise InputError(f"{fault}: it is symmetric, but not square")
    check_line_count(max(rows, columns, *stated or [rows * columns]), source)
    check_label_text(sum(n * len(f'"{n}", ') for n in (rows, columns)), f"{source}: its labels")
    expected = stated[0] if stated else rows * (rows + 1) // 2 if mirrored else rows * columns
    width, parse, found = places + (kinds[2] != "pattern"), Counts((), source, None), 0
    with tempfile.TemporaryFile() as copy:  # its empty lines keep the numbers in scipy's messages
        copy.write(f"%%MatrixMarket matrix {kinds[1]} real {kinds[3]}".encode())
        copy.write(("\n" * (last - 1) + sizes).encode())
        for number, line in lines:
            place = " ".join((cells := line.split())[:places])
            if len(cells) != width or place.strip("0123456789 "):
                raise InputError(f"{fault}: line {number} is {line.strip()[:40]!r}; mend it")
            count = parse(cells[-1], number) if width > places else 1
            copy.write(("\n" * (number - last) + f"{place} {count!r}").encode())
            found, last = found + 1, number
        if found != expected:
            raise InputError(f"{fault}: it states {expected:,} entries, and has {found:,}")
        if found and line[-1] not in "\r\n":
            warn(f"{source}: its last line has no end; check that the file was not cut short")
        copy.write(b"\n")
        copy.seek(0)
        try:
            table = Table(mmread(copy))
        except (ValueError, OverflowError) as error:
            raise InputError(f"{fault} ({error})") from error
    table.x_labels, table.y_labels = (pd.RangeIndex(1, size + 1) for size in table.shape)
    return table
