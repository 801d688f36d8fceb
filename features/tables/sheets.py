"""Workbooks and Parquet files as records of cells. Both need the extra ``formats``."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from typing import IO, Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.limits import check_memory
from pgmm.features.tables.cells import Record, as_records
from pgmm.features.tables.columns import role
from pgmm.features.tables.text import BLOCK, check_line_count

WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
BATCH = 2**18  # cells
MOST_UNPACKED, BYTES_FOR_A_CELL = 2**31, 32
FILLED = re.compile(rb"[<:]c [^<>]{0,99}?\br=.([A-Za-z]+)(\d{1,18})[^<>]{0,99}(?<!/)>\s*<[^/]")


def workbook_records(file: IO[bytes], source: str, wanted: str | None) -> Iterator[Record]:
    """The rows of the named sheet, or of the only one that shows anything."""
    with _reading("python_calamine", "workbook", source) as calamine:
        if zipfile.is_zipfile(file):
            _check_size(zipfile.ZipFile(file), source)
        file.seek(0)
        book = calamine.load_workbook(file)
        shown = [s.name for s in book.sheets_metadata if s.visible == type(s.visible).Visible]
        names = [name for name in book.sheet_names if wanted in (None, name)]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        sheets = [sheet for sheet in sheets if sheet.name in shown] or sheets
        if len(sheets) > 1 or not names:
            fault = "has several sheets" if names else f"has no sheet {wanted!r}"
            raise InputError(f"{source}: {fault}; give --sheet, with one of {book.sheet_names}")
        for sheet in sheets:
            yield from as_records(sheet.iter_rows())


def parquet_records(file: IO[bytes], source: str, wide: bool | None) -> Iterator[Record]:
    """The columns' names as line 0, and the rows. A pandas index comes first, as in its CSV."""
    with _reading("pyarrow.parquet", "Parquet file", source) as parquet:
        schema, about = (table := parquet.ParquetFile(file)).schema_arrow, table.metadata
        groups = [*map(about.row_group, range(about.num_row_groups))]
        sizes = (sum(g.column(n).num_values for g in groups) for n in range(about.num_columns))
        check_line_count(max(about.num_rows, *sizes), source)  # a list's elements count too
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        order = sorted(range(len(schema)), key=lambda place: schema.names[place] not in index)
        names = [re.sub(r"^__index_level_\d+__$", "", schema.names[n]).strip() for n in order]
        batches = table.iter_batches(max(BATCH // len(names), 1))
        columns = ([batch.column(place).to_pylist() for place in order] for batch in batches)
        rows: Iterable[Any] = (row for each in columns for row in zip(*each, strict=True))
        bare = wide and not role(names[0]) and schema.types[0] == schema.types[-1]
        own = next((each for each in index if isinstance(each, dict)), None)  # a range is unstored
        if own and (own["name"] or (bare and (own["start"], own["step"]) != (0, 1))):
            names, labels = [own["name"] or "", *names], count(own["start"], own["step"])
            rows = ((next(labels), *row) for row in rows)
        yield 0, names
        yield from as_records(rows)


def _check_size(archive: zipfile.ZipFile, source: str) -> None:
    """The reader holds one rectangle around the filled cells, whatever size a sheet states."""
    if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED:
        raise InputError(f"{source}: unpacks to over {MOST_UNPACKED >> 30} GB; save it as CSV")
    for member in map(archive.open, archive.infolist()):
        column, row, block = b"A", 1, b""
        while more := member.read(BLOCK):
            block = block[-512:] + more
            letters, numbers = zip((column, row), *FILLED.findall(block), strict=True)
            column, row = max({*letters}, key=lambda c: (len(c), c)), max(map(int, numbers))
            width = sum(26**n * (letter % 32) for n, letter in enumerate(column[::-1][:9]))
            what = f"{source}: a sheet that reaches {column[:9].decode()}{row}"
            check_memory(BYTES_FOR_A_CELL * width * row, what, "clear its stray cells")


@contextmanager
def _reading(library: str, kind: str, source: str) -> Iterator[Any]:
    try:
        yield import_module(library)
    except ImportError as error:
        remedy = "in pgmm's folder, pip install '.[formats]', or save the table as CSV"
        raise InputError(f"{source}: a {kind} needs the extra `formats`; {remedy}") from error
    except (InputError, MemoryError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # each reader has errors of its own, and Rust's are no Exception
        fault = f"damaged, locked, or not a {kind} ({str(error)[:100]})"
        raise InputError(f"{source}: {fault}; save it as CSV") from error
