"""Co-occurrences from a path: delimited text, Matrix Market, or a folder of documents."""

import io
import os

import pandas as pd
from scipy.io import mmread

from pgmm.features.delimited import Layout, parse_count, read_delimited
from pgmm.features.documents import read_documents
from pgmm.features.errors import InputError
from pgmm.features.photos import PathName
from pgmm.features.table import Pairs, Table
from pgmm.features.text import decode_text, read_content


def read_dyads(path: PathName, layout: Layout) -> Pairs | Table:
    """Read the path in the format that its content shows."""
    source = os.fspath(path)
    if os.path.isdir(source):
        _refuse_columns(source, layout)
        return read_documents(source, layout.kept_words)
    text = decode_text(read_content(source))
    if "\0" in text:
        raise InputError(f"{source}: is not a text file; save the table as CSV")
    if text[:14].lower() == "%%matrixmarket":
        _refuse_columns(source, layout)
        return _read_matrix_market(text, source)
    return read_delimited(text, source, layout)


def _refuse_columns(source: str, layout: Layout) -> None:
    if layout.columns.x or layout.columns.y or layout.columns.count not in (None, "none"):
        raise InputError(f"{source}: has no columns to choose; leave out --x, --y and --count")


def _read_matrix_market(text: str, source: str) -> Table:
    lines = enumerate(map(str.split, text.splitlines()), 1)
    (_, banner), *rest = [
        (n, cells) for n, cells in lines if n == 1 or (cells and cells[0][0] != "%")
    ]
    kinds = [word.lower() for word in banner]
    # scipy names no line for a negative count, and reads only the first digits of "1.5" or "2x".
    for line, cells in [] if "pattern" in kinds else rest[1:]:
        parse_count("".join(cells[2:3] if "coordinate" in kinds else cells[:1]), source, line)
    first = " ".join(["%%MatrixMarket", *kinds[1:]]).replace("integer", "real")
    content = "\n".join([first, *text.splitlines()[1:], ""]).encode(errors="replace")
    try:
        table = Table(mmread(io.BytesIO(content)))
    except (ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{source}: is not a Matrix Market table of counts ({error})") from error
    table.x_labels, table.y_labels = (pd.RangeIndex(1, size + 1) for size in table.shape)
    return table
