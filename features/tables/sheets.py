"""Workbooks and Parquet files as records of cells. Both need the extra ``formats``."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.limits import check_memory
from pgmm.features.tables.records import Record, trimmed
from pgmm.features.tables.table import label_text
from pgmm.features.tables.text import check_line_count

WORKBOOKS, PARQUET = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1"
BATCH = 2**18  # cells
MOST_UNPACKED, BYTES_FOR_A_CELL = 2**31, 32
EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def workbook_records(
    file: IO[bytes], source: str, wanted: str | None, empty: bool = False
) -> Iterator[Record]:
    """The rows of the named sheet, or of the only one that holds anything."""
    with _reading("python_calamine", "workbook", source) as calamine:
        if zipfile.is_zipfile(file):
            _check_size(zipfile.ZipFile(file), source)
        file.seek(0)
        book = calamine.load_workbook(file)
        names = [name for name in book.sheet_names if wanted in (None, name)]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        if len(sheets) > 1 or not names:
            fault = "has several sheets" if names else f"has no sheet {wanted!r}"
            raise InputError(f"{source}: {fault}; give --sheet, with one of {book.sheet_names}")
        for sheet in sheets:
            yield from _as_text(sheet.iter_rows(), empty)


def is_parquet(start: bytes) -> bool:
    """From a file's first eight bytes."""
    return start.startswith(PARQUET) and not start.decode("latin-1").isprintable()


def parquet_records(file: IO[bytes], source: str, empty: bool = False) -> Iterator[Record]:
    """The columns' names as line 0, and the rows. A pandas index comes first, as in its CSV."""
    with _reading("pyarrow.parquet", "Parquet file", source) as parquet:
        table = parquet.ParquetFile(file)
        check_line_count(table.metadata.num_rows, source)
        schema = table.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        order = sorted(range(len(schema)), key=lambda place: schema.names[place] not in index)
        names = [re.sub(r"^__index_level_\d+__$", "", schema.names[place]) for place in order]
        yield 0, [name.strip() for name in names]
        batches = table.iter_batches(max(BATCH // len(names), 1))
        columns = ([batch.column(place).to_pylist() for place in order] for batch in batches)
        yield from _as_text((row for each in columns for row in zip(*each, strict=True)), empty)


def _as_text(rows: Iterable[Iterable[Any]], empty: bool) -> Iterator[Record]:
    for line, row in enumerate(rows, 1):
        if (cells := trimmed(map(_text, row))) or empty:
            yield line, cells


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, str):
        return value
    return "" if value is None or value != value else label_text(value)


def _check_size(archive: zipfile.ZipFile, source: str) -> None:
    """The reader holds a sheet as one rectangle, however few of its cells are filled."""
    if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED:
        raise InputError(f"{source}: unpacks to over {MOST_UNPACKED >> 30} GB; save it as CSV")
    for name in archive.namelist():
        with archive.open(name) as member:
            extent = EXTENT.search(member.read(4096))
        if extent:
            width = sum(26**n * (letter - ord("@")) for n, letter in enumerate(extent[1][::-1]))
            what = f"{source}: a sheet that reaches {(extent[1] + extent[2]).decode()}"
            remedy = "clear its stray cells, or save it as CSV"
            check_memory(BYTES_FOR_A_CELL * width * int(extent[2]), what, remedy)


@contextmanager
def _reading(library: str, kind: str, source: str) -> Iterator[Any]:
    try:
        module = import_module(library)
    except ImportError as error:
        raise InputError(
            f"{source}: a {kind} needs the extra `formats`; "
            "in pgmm's folder, pip install '.[formats]', or save the table as CSV"
        ) from error
    try:
        yield module
    except (InputError, MemoryError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # each reader has errors of its own, and Rust's are no Exception
        raise InputError(
            f"{source}: damaged, locked, or not a {kind} ({str(error)[:100]}); save it as CSV"
        ) from error
