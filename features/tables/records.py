"""Pairs from the records of any kind of table, with or without titles, a header and counts."""

import re
import sys
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import pandas as pd

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.features.tables import wide
from pgmm.features.tables.columns import Columns, has_role, hint_at_texts, role
from pgmm.features.tables.counts import Counts, is_number
from pgmm.features.tables.covariates import described
from pgmm.features.tables.table import Pairs, any_text
from pgmm.features.tables.text import unguard

SAMPLE, SAMPLED_CELLS = 2000, 200_000  # the lines and cells from which the layout is judged
TIME = re.compile(r"[12]\d{9}(\d{3})?|(19|20)\d\d[01]\d[0-3]\d")  # from 1970, or as 20240131

Record = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Layout:
    """How to read a file, where it should not be worked out.

    Attributes:
        header: whether the first line names the columns.
        raw: keep the apostrophes that guard labels against spreadsheets.
        kept_words: stop words that documents keep, or ``None`` for all of them.
        wide: whether there is a column for each y, rather than a line for each pair.
        sheet: a workbook's.
    """

    columns: Columns = field(default_factory=Columns)
    header: bool | None = None
    raw: bool = False
    kept_words: frozenset[str] | None = frozenset()
    wide: bool | None = None
    sheet: str | None = None


@dataclass
class _Further:
    """The covariates' positions, and each distinct x with their cells."""

    places: dict[str, int] = field(default_factory=dict)
    lines: dict[tuple[str, ...], None] = field(default_factory=dict)

    @any_text()
    def frame(self, guarded: bool) -> pd.DataFrame:
        lines = [[unguard(cell) if guarded else cell for cell in line] for line in self.lines]
        values, labels = [line[1:] for line in lines], [line[0] for line in lines]
        return pd.DataFrame(values, labels, [*self.places], object)


def trimmed(row: Iterable[str]) -> list[str]:
    """Without outer spaces, and without the empty cells at the end."""
    cells = [*map(str.strip, row)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_records(
    records: Iterator[Record], source: str, layout: Layout, separator: str | None = None
) -> Pairs:
    """A pair for each line, or for each filled cell of a wide table, in order."""
    sample, cells = [], 0
    for record in islice(records, SAMPLE):
        sample.append(record)
        if (cells := cells + len(record[1])) > SAMPLED_CELLS and len(sample) > 10:
            break
    if not sample:
        raise InputError(f"{source}: is empty; give a line for each pair")
    sample = sample[_titles(sample, source) :]
    margin = 0 if layout.columns.chosen else min(_indent(cells) for _, cells in sample)
    rows, records = [cells[margin:] for _, cells in sample], chain(sample, records)
    if margin:
        records = ((line, cells[min(margin, _indent(cells)) :]) for line, cells in records)
    if layout.wide and layout.columns.chosen:
        raise InputError(f"{source}: --wide takes every column; leave out --x, --y and --count")
    open_question = layout.wide is None and layout.header is not False and not layout.columns.chosen
    used: tuple[str | int, ...] = ()
    further = _Further()
    if layout.wide or (open_question and wide.looks_wide(rows, source, layout.columns.usual)):
        triples = wide.triples(rows, records, source, layout.header is not False, separator)
    else:
        triples, used = _long(rows, records, source, layout, separator, further)

    x, y, counts, guarded = [], [], array("d"), not layout.raw
    for first, second, count in triples:
        x.append(sys.intern(unguard(first) if guarded else first))
        y.append(sys.intern(unguard(second) if guarded else second))
        counts.append(count)
    if not x:
        raise InputError(f"{source}: has a header and no pairs; give a line for each pair")
    pairs = Pairs(np.array(x, object), np.array(y, object), np.frombuffer(counts), used)
    return described(pairs, further.frame(guarded))


def _indent(cells: list[str]) -> int:
    return next((place for place, cell in enumerate(cells) if cell), 0)


def _long(
    rows: list[list[str]],
    records: Iterator[Record],
    source: str,
    layout: Layout,
    separator: str | None,
    further: _Further,
) -> tuple[Iterator[tuple[str, str, float]], tuple[str | int, ...]]:
    header = _has_header(rows, source, layout) if layout.header is None else layout.header
    width = len(rows[0]) if header else Counter(map(len, rows)).most_common(1)[0][0]
    titles = rows[0] if header else map(str, range(1, width + 1))
    hint_at_texts(
        {
            name: ["".join(row[n : n + 1]) for row in rows[header:100]]
            for n, name in enumerate(titles)
        },
        source,
    )
    at_x, at_y, at_count, used = layout.columns.resolve(
        rows[0] if header else width,
        source,
        lambda place: not header or _holds_numbers(rows[1:], place),
        long=layout.wide is False,
    )
    names = rows[0] if header else [*map(str, range(1, width + 1))]
    further.places = layout.columns.further(names, source)
    sample = [] if at_count is None else [row[at_count] for row in rows if at_count < len(row)]
    named = header and at_count is not None and role(rows[0][at_count]) == "count"
    asked = named or layout.columns.count is not None or layout.columns.usual
    if not asked and sample[header:] and all(map(TIME.fullmatch, sample[header:])):
        raise InputError(
            f"{source}: column {used[2]!r} looks like times or dates; "
            f"give --count none, or --count {used[2]} if they are counts"
        )
    parse, broken = Counts(sample, source, separator), []
    remedy = f"put quotes around a label that holds {separator!r}" if separator else "name them all"

    def triples() -> Iterator[tuple[str, str, float]]:
        for line, cells in islice(records, header, None):
            if len(cells) > width:
                raise InputError(
                    f"{source}, line {line}: {len(cells)} cells where the table has {width}; "
                    + remedy
                )
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            x, y = cells[at_x], cells[at_y]
            if not (x and y):
                side = "y" if x else "x"
                raise InputError(
                    f"{source}, line {line}: has no {side}; fill it in, or drop the line"
                )
            if separator and ("\n" in x or "\n" in y):
                broken.append(line)
            if further.places:
                further.lines[x, *(cells[place] for place in further.places.values())] = None
            yield x, y, 1.0 if at_count is None else parse(cells[at_count], line)
        if broken:
            message = f"{source}, line {broken[0]}: a quoted label runs over several lines"
            warnings.warn(
                f"{message} ({len(broken)} such); check its quotes", PgmmWarning, stacklevel=2
            )

    return triples(), used


def _titles(sample: list[Record], source: str) -> int:
    """How many lines stand above the table: those with one cell, or all above a known header."""
    for count, (_, cells) in enumerate(sample[:10]):
        known = (has_role(cells, "x") and has_role(cells, "y")) or cells[0] == wide.PIVOT_CORNER
        if (known or _heads_numbers(sample[count : count + 2])) and _above_any_data(
            sample[:count], cells
        ):
            break
    else:
        filled = (n for n, (_, cells) in enumerate(sample) if sum(map(bool, cells)) > 1)
        count = next(filled, 0)
    if count:
        message = f"{source}: the table starts at line {sample[count][0]}; what is above is skipped"
        warnings.warn(message, PgmmWarning, stacklevel=2)
    return count


def _heads_numbers(records: list[Record]) -> bool:
    """Whether the first is a line of words, above one as wide that ends in a number."""
    names, below = records[0][1], records[-1][1]
    words = len(names) > 2 and all(names[1:]) and not any(map(is_number, names))
    return words and len(below) == len(names) and is_number(below[-1])


def _above_any_data(above: list[Record], header: list[str]) -> bool:
    return all(len(cells) < len(header) for _, cells in above)


def _has_header(rows: list[list[str]], source: str, layout: Layout) -> bool:
    first, body = rows[0], rows[1:]
    choices = layout.columns.x, layout.columns.y, layout.columns.count, *layout.columns.covariates
    named = [c for c in choices if isinstance(c, str) and not c.isdecimal() and c != "none"]
    usual = layout.columns.usual[:2]
    if named or not first[0]:
        return True
    if first == [*map(str, range(len(first)))]:  # as pandas names columns, unless they are ids
        return len(first) > 1 and bool(body) and not all(_holds_numbers(body, n) for n in range(2))
    if any(map(is_number, first)):
        return False
    if sum(role(cell) is not None for cell in first) > 1 or (usual and set(usual) <= set(first)):
        return True
    below = [[row[place] for row in body if place < len(row)] for place in range(len(first))]
    if any(cell in column for cell, column in zip(first, below, strict=True)):
        return any(role(cell) == "count" for cell in first[2:])
    if any(column and 2 * sum(map(is_number, column)) > len(column) for column in below):
        return not any(2 * sum(map(str.isdigit, cell)) > len(cell) > 7 for cell in first)  # an ISBN
    # Only words: the first line stands out if those below it repeat, and its own do not.
    header = any(len(column) > 3 * len(set(column)) for column in below)
    taken, other = ("the header", "--no-header") if header else ("a pair", "--header")
    message = (
        f"{source}: its first line, {', '.join(first)}, was taken for {taken}; else give {other}"
    )
    warnings.warn(message, PgmmWarning, stacklevel=2)
    return header


def _holds_numbers(rows: list[list[str]], place: int) -> bool:
    return any(is_number(row[place]) for row in rows if place < len(row))
