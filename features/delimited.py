"""Pairs from delimited text, with or without a header and counts."""

import csv
import io
import math
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from pgmm.features.columns import Columns, has_role, role
from pgmm.features.errors import InputError, PgmmWarning
from pgmm.features.table import LARGEST_COUNT, Pairs
from pgmm.features.text import NUMBER, unguard

SEPARATORS = "\t;,| "  # in order of preference
SAMPLE = 2000  # lines from which the layout is judged
DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+")  # 1,234 could be either
GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")

Record = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Layout:
    """How to read a file, where it should not be worked out.

    Attributes:
        header: whether the first line names the columns.
        raw: keep the apostrophes that guard labels against spreadsheets.
        kept_words: stop words that documents keep, or ``None`` for all of them.
    """

    columns: Columns = field(default_factory=Columns)
    header: bool | None = None
    raw: bool = False
    kept_words: frozenset[str] | None = frozenset()


def read_delimited(text: str, source: str, layout: Layout) -> Pairs:
    """A pair for each line, in order."""
    if re.match(r"\d+::\d+", text):  # as MovieLens separates them
        text = text.replace("::", "\t")
    separator = max(SEPARATORS, key=lambda each: _regularity(text, each))
    sample = [*islice(_records(text, separator, source), SAMPLE)]
    if not sample:
        raise InputError(f"{source}: is empty; give a line for each pair")
    titles = _titles(sample, source)
    rows = [cells for _, cells in sample[titles:]]
    header = _has_header(rows, source, layout) if layout.header is None else layout.header
    width = len(rows[0]) if header else Counter(map(len, rows)).most_common(1)[0][0]
    at_x, at_y, at_count, used = layout.columns.resolve(
        rows[0] if header else width,
        source,
        lambda place: not header or _holds_numbers(rows[1:], place),
    )
    x, y, counts, broken = [], [], [], []
    thousands = at_count is not None and _may_group_by_points(rows, at_count, separator)
    for line, cells in islice(_records(text, separator, source), titles + header, None):
        if len(cells) > width:
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells where the table has {width}; "
                f"put quotes around a label that holds {separator!r}"
            )
        cells += [""] * (width - len(cells))
        if not (cells[at_x] and cells[at_y]):
            side = "y" if cells[at_x] else "x"
            raise InputError(f"{source}, line {line}: has no {side}; fill it in, or drop the line")
        if "\n" in cells[at_x] or "\n" in cells[at_y]:
            broken.append(line)
        x.append(sys.intern(cells[at_x] if layout.raw else unguard(cells[at_x])))
        y.append(sys.intern(cells[at_y] if layout.raw else unguard(cells[at_y])))
        if thousands and at_count is not None and GROUPED.fullmatch(cell := cells[at_count]):
            raise InputError(
                f"{source}, line {line}: the count {cell!r} could be thousands or a decimal; write "
                f"it as {cell.replace('.', '')} or as {cell.replace('.', ',')}0"
            )
        counts.append(1.0 if at_count is None else parse_count(cells[at_count], source, line))
    if not x:
        raise InputError(f"{source}: has a header and no pairs; give a line for each pair")
    if broken:
        message = f"{source}, line {broken[0]}: a quoted label runs over several lines"
        warnings.warn(
            f"{message} ({len(broken)} such); check its quotes", PgmmWarning, stacklevel=2
        )
    return Pairs(np.array(x, object), np.array(y, object), np.array(counts), used)


def parse_count(cell: str, source: str, line: int) -> float:
    """A count, or an error that names its line."""
    count = float(cell) if NUMBER.fullmatch(cell) else math.nan
    if math.isnan(count) and DECIMAL_COMMA.fullmatch(cell):
        count = float(cell.replace(",", "."))
    if 0 <= count <= LARGEST_COUNT:
        return count
    fault = "negative" if count < 0 else "too large" if count > 0 else "not a plain number"
    raise InputError(
        f"{source}, line {line}: the count {cell!r} is {fault}; give numbers from 0 up, such as "
        "1234.5, or choose another column with --count (--count none counts lines)"
    )


def _may_group_by_points(rows: list[list[str]], place: int, separator: str) -> bool:
    """Whether the file is in the style that has decimal commas, and shows no decimal point."""
    cells = [row[place] for row in rows if place < len(row)]
    if any("." in cell and _is_number(cell) and not GROUPED.fullmatch(cell) for cell in cells):
        return False
    return separator == ";" or any(map(DECIMAL_COMMA.fullmatch, cells))


def _records(text: str, separator: str, source: str) -> Iterator[Record]:
    """The lines that hold anything, without their trailing empty cells."""
    # Programs that write tabs or bars seldom quote, and a quote can then be a label.
    quoted = separator in ",;" or not _has_stray_quote(text, separator)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {line}: a quote is out of place ({error}); "
            'put quotes around the whole label, with "" for its own'
        ) from error


def _has_stray_quote(text: str, separator: str) -> bool:
    edge = re.escape(separator) + r"\r\n"
    whole_cell = rf'(?<![^{edge}])"(?:[^"\r\n]|"")*"(?![^{edge}])'
    return '"' in text and '"' in re.sub(whole_cell, "", text)


def _regularity(text: str, separator: str) -> float:
    """About the share of the first lines that this splits, and more if it shows a header."""
    quoteless = re.sub(r'"([^"]*)"', lambda m: re.sub(r"\W", "_", m[1]), text[: 100 * SAMPLE])
    lines = [line.strip(" ").split(separator) for line in quoteless.splitlines()[:SAMPLE]]
    split = [len(cells) > 1 for cells in lines if "".join(cells).strip(SEPARATORS)] or [False]
    known = any(has_role(cells, "x") and has_role(cells, "y") for cells in lines[:10])
    score = sum(split) / len(split) + 0.03 * split[0] + 0.3 * known
    return score * (0.5 if separator == " " else 1) - 0.02 * SEPARATORS.index(separator)


def _titles(sample: list[Record], source: str) -> int:
    """How many lines stand above the table: those with one cell, or all above a known header."""
    for count, (_, cells) in enumerate(sample[:10]):
        if has_role(cells, "x") and has_role(cells, "y") and _above_any_data(sample[:count], cells):
            break
    else:
        filled = (n for n, (_, cells) in enumerate(sample) if sum(map(bool, cells)) > 1)
        count = next(filled, 0)
    if count:
        message = f"{source}: the table starts at line {sample[count][0]}; what is above is skipped"
        warnings.warn(message, PgmmWarning, stacklevel=2)
    return count


def _above_any_data(above: list[Record], header: list[str]) -> bool:
    return all(len(cells) < len(header) for _, cells in above)


def _has_header(rows: list[list[str]], source: str, layout: Layout) -> bool:
    first, body = rows[0], rows[1:]
    choices = layout.columns.x, layout.columns.y, layout.columns.count
    named = [c for c in choices if isinstance(c, str) and not c.isdecimal() and c != "none"]
    usual = layout.columns.usual[:2]
    if named or not first[0]:
        return True
    if first == [*map(str, range(len(first)))]:  # as pandas names columns, unless they are ids
        return len(first) > 1 and bool(body) and not all(_holds_numbers(body, n) for n in range(2))
    if any(NUMBER.fullmatch(cell) for cell in first):
        return False
    if sum(role(cell) is not None for cell in first) > 1 or (usual and set(usual) <= set(first)):
        return True
    below = [[row[place] for row in body if place < len(row)] for place in range(len(first))]
    if any(cell in column for cell, column in zip(first, below, strict=True)):
        return any(role(cell) == "count" for cell in first[2:])
    if any(column and 2 * sum(map(_is_number, column)) > len(column) for column in below):
        return True
    # Only words: the first line stands out if those below it repeat, and its own do not.
    header = any(len(column) > 3 * len(set(column)) for column in below)
    taken, other = ("the header", "--no-header") if header else ("a pair", "--header")
    message = (
        f"{source}: its first line, {', '.join(first)}, was taken for {taken}; else give {other}"
    )
    warnings.warn(message, PgmmWarning, stacklevel=2)
    return header


def _holds_numbers(rows: list[list[str]], place: int) -> bool:
    return any(_is_number(row[place]) for row in rows if place < len(row))


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", ".")))
