"""Reading a frame from text, a workbook, Parquet, or a folder of parts.

Pairs, texts, baskets and labels all come through ``read_frame``.
"""

import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from typing import IO, Any
from urllib.parse import unquote

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm._runtime.limits import check_memory
from pgmm.features.tables.columns import Layout, names_a_pair, role
from pgmm.features.tables.delimited import Choice, delimited_frame
from pgmm.features.tables.frame import Frame, Record, as_records, warn
from pgmm.features.tables.text import (
    BLOCK,
    STANDARD_INPUT,
    as_text,
    check_line_count,
    opened,
    unguard,
)

PART = re.compile(r"(\.(csv|tsv|parquet|pq|xlsx)|part-(\w-)?\d{5})(\.gz)?$", re.IGNORECASE)
WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
BATCH = 2**18  # cells
MOST_UNPACKED, BYTES_FOR_A_CELL = 2**31, 32
FILLED = re.compile(rb"[<:]c [^<>]{0,99}?\br=.([A-Za-z]+)(\d{1,18})[^<>]{0,99}(?<!/)>\s*<[^/]")


def table_parts(folder: PathName) -> list[str]:
    """The tables in a folder, in the order of their numbers, if most of its files are tables."""
    paths = files_under(os.fspath(folder))
    own = [path for path in paths if not os.path.basename(path).startswith(("_", "README"))]
    parts = sorted(filter(PART.search, own), key=lambda path: (len(path), path))
    return parts if 2 * len(parts) > len(own) else []


@contextmanager
def read_frame(
    path: PathName, layout: Layout, choose: Choice | None = None, content: str | None = None
) -> Iterator[Frame]:
    """A table's records, in the format that its content shows.

    Args:
        choose: finds the separator, where the cells may be long texts.
        content: the file's text, if it has been read already.
    """
    source = "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)
    if content is not None:
        yield delimited_frame(io.StringIO(content, ""), source, choose)
        return
    if os.path.isdir(path) and (parts := table_parts(path)):
        with read_frame(parts[0], layout, choose) as first:
            yield Frame(_joined(source, parts, layout, choose), source, first.separator)
        return
    with opened(path) as file:
        start = file.peek(8)[:8]
        if start.startswith(WORKBOOKS):
            yield Frame(_workbook_records(file, source, layout.sheet), source)
        elif layout.sheet is not None:
            raise InputError(f"{source}: is not a workbook; leave out --sheet")
        elif start.startswith(b"PAR1") and not start.decode("latin-1").isprintable():
            yield Frame(_parquet_records(file, source, layout.wide), source)
        else:
            with as_text(file, source, layout.encoding) as text:
                yield delimited_frame(text, source, choose)


def whole_frame(
    path: PathName, layout: Layout, choose: Choice, content: str | None = None
) -> tuple[list[Record], Frame]:
    """All its records, unguarded, without the empty ones at the end of text."""
    with read_frame(path, layout, choose, content) as frame:
        records = [
            (n, [*map(unguard, row)] if row and not layout.raw else row) for n, row in frame.records
        ]
    while frame.separator and records and not records[-1][1]:
        records.pop()
    return records, frame._replace(records=records)


def _joined(folder: str, parts: list[str], layout: Layout, how: Choice | None) -> Iterator[Record]:
    """A header is given once. Folders such as ``year=2024`` add a column, as in Hive."""
    others = {*files_under(folder)} - {*parts}
    if skipped := sorted(path for path in others if os.path.basename(path)[0] != "_"):
        warn(f"{folder}: was read as the parts of a table, without {', '.join(skipped[:5])}")
    top: list[str] = []
    for path in parts:
        name = os.path.relpath(path, folder)
        keys = dict(re.findall(r"([^/\\=]+)=([^/\\]*)[/\\]", name))
        with read_frame(path, layout, how) as lines:
            for number, (line, cells) in enumerate(lines.records):
                if not number:
                    named = not line or names_a_pair(cells) or bool(keys)
                    keys, width = {k: v for k, v in keys.items() if k not in cells}, len(cells)
                    if top and top != cells and (named or sorted(top) == sorted(cells)):
                        raise InputError(f"{path}: has other columns than {parts[0]}; mend it")
                    if top and named:
                        continue
                    top = top or cells
                if keys:
                    added = map(unquote, keys.values() if number else keys)
                    cells = [*cells, *[""] * (width - len(cells)), *added]
                yield line and f"{line} of {name}", cells


def _workbook_records(file: IO[bytes], source: str, wanted: str | None) -> Iterator[Record]:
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


def _parquet_records(file: IO[bytes], source: str, wide: bool | None) -> Iterator[Record]:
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
