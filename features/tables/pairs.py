"""Pairs from the records of any kind of table, with or without titles, a header and counts."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice, product

import numpy as np
import pandas as pd

from pgmm._runtime.errors import InputError
from pgmm.features.tables import wide
from pgmm.features.tables.columns import Layout, hint_at_cells, names_a_pair, role
from pgmm.features.tables.counts import Counts, is_number
from pgmm.features.tables.covariates import DescribedPairs
from pgmm.features.tables.frame import (
    LIST,
    MOST_TITLES,
    SAMPLE,
    Frame,
    Record,
    elements,
    is_comment,
    warn,
)
from pgmm.features.tables.table import Pairs, any_text, check_label_text
from pgmm.features.tables.text import unguard

SAMPLED_CELLS = 200_000  # at most, in those lines
TIME = re.compile(r"[12]\d{9}(\d{3})?|(19|20)\d\d[01]\d[0-3]\d")  # from 1970, or as 20240131
ONE_LIST = "give a list for only one of x and y, and as many counts or one"


def read_pairs(lines: Frame, layout: Layout) -> Pairs:
    """A pair for each line, or for each filled cell of a wide table, in order."""
    records, source, sample, cells = (r for r in lines.records if r[1]), lines.source, [], 0
    for record in islice(records, SAMPLE):
        sample.append(record)
        if (cells := cells + len(record[1])) > SAMPLED_CELLS and len(sample) > 10:
            break
    if not sample:
        raise InputError(f"{source}: is empty; give a line for each pair")
    header = layout.header if sample[0][0] else True  # Parquet's names are line 0
    if sample[0][0]:
        top = _titles([cells for _, cells in sample], layout)
        sample = [*lines._replace(records=sample).without_titles(top).records]
    margin = 0 if layout.columns.chosen else min(_indent(cells) for _, cells in sample)
    rows, rest = [cells[margin:] for _, cells in sample], iter(chain(sample, records))
    body: Iterator[Record] = (
        ((n, r[min(margin, _indent(r)) :]) for n, r in rest) if margin else rest
    )
    if layout.wide and layout.columns.chosen:
        raise InputError(f"{source}: --wide takes every column; leave out --x, --y and --count")
    once = [rows[0], *(row for row in rows if row != rows[0])]
    open_question = layout.wide is None and header is not False and not layout.columns.chosen
    if is_wide := layout.wide or (open_question and wide.looks_wide(once, source, layout.columns)):
        header = header is not False
    elif header is None:
        header = _has_header(once, source, layout, len(once) < len(rows))
    lines = lines._replace(records=body)
    lines = lines.under_header()[1] if header else lines
    if is_wide:
        return _collected(wide.triples(once if header else rows, lines, header), source, layout)
    return _long(once if header else rows, lines, layout, header)


def _indent(cells: list[str]) -> int:
    return next((place for place, cell in enumerate(cells) if cell), 0)


def _collected(triples: Iterable[tuple[str, str, float]], source: str, layout: Layout) -> Pairs:
    x, y, counts, size = [], [], array("d"), 0

    @cache
    def label(cell: str) -> str:
        nonlocal size
        if layout.training:
            check_label_text(size := size + len(cell) + len('"", '), f"{source}: its labels")
        return cell if layout.raw else unguard(cell)

    for first, second, count in triples:
        x.append(label(first))
        y.append(label(second))
        counts.append(count)
    if not x:
        raise InputError(f"{source}: has a header and no pairs; give a line for each pair")
    return Pairs(np.array(x, object), np.array(y, object), np.frombuffer(counts))


@any_text()
def _long(rows: list[list[str]], lines: Frame, layout: Layout, header: bool) -> Pairs:
    source, separator = lines.source, lines.separator
    width = len(rows[0]) if header else Counter(map(len, rows)).most_common(1)[0][0]
    names = rows[0] if header else [*map(str, range(1, width + 1))]
    hint_at_cells(names, (row + [""] * (width - len(row)) for row in rows[header:100]), source)
    at_x, at_y, at_count, used = layout.columns.resolve(
        names if header else width,
        source,
        lambda place: not header or _holds_numbers(rows[1:], place),
        long=layout.wide is False,
    )
    further, values = layout.columns.further(names, source), dict[tuple[str, ...], None]()
    sample = [] if at_count is None else [row[at_count] for row in rows if at_count < len(row)]
    named = at_count is not None and role(names[at_count]) == "count"
    asked = named or layout.columns.count is not None or layout.columns.usual
    if not asked and sample[header:] and all(map(TIME.fullmatch, sample[header:])):
        remedy = f"give --count none, or --count {used[2]} if they are counts"
        raise InputError(f"{source}: column {used[2]!r} looks like times or dates; {remedy}")
    parse, broken = Counts(sample, source, separator), []

    def triples() -> Iterator[tuple[str, str, float]]:
        for line, cells in lines.padded(width, ("x", at_x), ("y", at_y)):
            x, y, count = cells[at_x], cells[at_y], "1" if at_count is None else cells[at_count]
            if separator and ("\n" in x or "\n" in y):
                broken.append(line)
            if further:
                values[x, *(cells[place] for place in further.values())] = None
            if LIST not in (x[0], y[0]):
                yield x, y, parse(count, line)
                continue
            pairs, counts = [*product(elements(x), elements(y))], elements(count)
            if x[0] == y[0] or len(counts) not in (1, len(pairs)):
                raise lines.fault(line, ONE_LIST)
            yield from ((*own, parse(counts[n % len(counts)], line)) for n, own in enumerate(pairs))

    pairs = _collected(triples(), source, layout)._replace(columns=used)
    if broken:
        warn(f"{source}, line {broken[0]}: a quoted label runs over several lines; check it")
    frame = pd.DataFrame([*values], columns=[0, *further], dtype=object)
    return DescribedPairs.of(pairs, frame.map(str if layout.raw else unguard).set_index(0))


def _has_header(rows: list[list[str]], source: str, layout: Layout, repeated: bool) -> bool:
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
    header = not repeated and any(len(column) > 3 * len(set(column)) for column in below)
    taken, other = ("the header", "--no-header") if header else ("a pair", "--header")
    warn(f"{source}: its first line, {', '.join(first)}, was taken for {taken}; else give {other}")
    return header


def _holds_numbers(rows: list[list[str]], place: int) -> bool:
    return any(is_number(own) for row in rows if place < len(row) for own in elements(row[place]))


def _titles(rows: list[list[str]], layout: Layout) -> int:
    """How many lines stand above a table of pairs, or a wide one."""
    start = next((n for n, row in enumerate(rows) if not is_comment(row)), 0)
    start -= start and len(rows[start - 1]) == len(rows[start])  # numpy's header is a comment

    def is_alone(n: int) -> bool:
        below = (zip(rows[n], row, strict=False) for row in rows[n + 1 :] if row != rows[n])
        return layout.header is not False and not any(a == b for own in below for a, b in own)

    def is_title(n: int, header: list[str], known: bool) -> bool:
        grouping = len({*rows[n]} - {""}) < len({*header} - {""}) and not is_number(rows[n][-1])
        short = len(rows[n]) < len(header) or is_comment(rows[n])
        return short or ((known or grouping) and is_alone(n))

    for top, row in enumerate(rows[start : start + MOST_TITLES], start):
        known = names_a_pair(row) or row[0] == wide.PIVOT_CORNER or layout.columns.are_in(row)
        fits = known or _heads_numbers(row, rows[min(top + 1, len(rows) - 1)])
        if fits and all(is_title(n, row, known and is_alone(top)) for n in range(start, top)):
            return top
    top = next((n for n in range(start, len(rows)) if sum(map(bool, rows[n])) > 1), 0)
    numbered = [n for n, row in enumerate(rows[top:]) if any(map(is_number, row))]
    dated = numbered == [0] and len(rows) > top + 3 and len(rows[top]) == 2 and is_alone(top)
    return top + dated  # as "Report,2024" above words


def _heads_numbers(names: list[str], below: list[str]) -> bool:
    """Whether it is a line of words, above one as wide that ends in a number."""
    words = len(names) > 2 and all(names[1:]) and not any(map(is_number, names))
    return words and len(below) == len(names) and is_number(below[-1])
