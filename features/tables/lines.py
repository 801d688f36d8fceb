"""The lines of a table in any format, or of a folder of its parts, as records of cells."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm.features.tables import sheets
from pgmm.features.tables.cells import Lines, Record, warn
from pgmm.features.tables.columns import Layout, names_a_pair
from pgmm.features.tables.delimited import Choice, delimited_lines
from pgmm.features.tables.text import STANDARD_INPUT, as_text, opened, unguard

PART = re.compile(r"(\.(csv|tsv|parquet|pq|xlsx)|part-(\w-)?\d{5})(\.gz)?$", re.IGNORECASE)


def table_parts(folder: PathName) -> list[str]:
    """The tables in a folder, in the order of their numbers, if most of its files are tables."""
    paths = files_under(os.fspath(folder))
    own = [path for path in paths if not os.path.basename(path).startswith(("_", "README"))]
    parts = sorted(filter(PART.search, own), key=lambda path: (len(path), path))
    return parts if 2 * len(parts) > len(own) else []


@contextmanager
def open_table(path: PathName, layout: Layout, choose: Choice | None = None) -> Iterator[Lines]:
    """The content shows the format. ``choose`` finds the separator of texts and baskets."""
    source = "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)
    if os.path.isdir(path) and (parts := table_parts(path)):
        with open_table(parts[0], layout, choose) as first:
            yield Lines(_joined(source, parts, layout, choose), source, first.separator)
        return
    with opened(path) as file:
        start = file.peek(8)[:8]
        if start.startswith(sheets.WORKBOOKS):
            yield Lines(sheets.workbook_records(file, source, layout.sheet), source)
        elif layout.sheet is not None:
            raise InputError(f"{source}: is not a workbook; leave out --sheet")
        elif start.startswith(b"PAR1") and not start.decode("latin-1").isprintable():
            yield Lines(sheets.parquet_records(file, source, layout.wide), source)
        else:
            with as_text(file, source, layout.encoding) as text:
                yield delimited_lines(text, source, choose)


def whole_table(path: PathName, layout: Layout, choose: Choice) -> tuple[list[Record], Lines]:
    """All its records, unguarded, without the empty ones at the end of text."""
    with open_table(path, layout, choose) as lines:
        records = [
            (n, [*map(unguard, row)] if row and not layout.raw else row) for n, row in lines.records
        ]
    while lines.separator and records and not records[-1][1]:
        records.pop()
    return records, lines


def _joined(folder: str, parts: list[str], layout: Layout, how: Choice | None) -> Iterator[Record]:
    """A header is given once. Folders such as ``year=2024`` add a column, as in Hive."""
    others = {*files_under(folder)} - {*parts}
    if skipped := sorted(path for path in others if os.path.basename(path)[0] != "_"):
        warn(f"{folder}: was read as the parts of a table, without {', '.join(skipped[:5])}")
    top: list[str] = []
    for path in parts:
        name = os.path.relpath(path, folder)
        keys = dict(re.findall(r"([^/\\=]+)=([^/\\]*)[/\\]", name))
        with open_table(path, layout, how) as lines:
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
