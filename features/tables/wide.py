"""Contingency tables: a line for each x, and a column for each y."""

import io
import re
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from pgmm._runtime.errors import InputError
from pgmm.features.tables.columns import NO_COUNT, Columns, role
from pgmm.features.tables.counts import Counts, is_number
from pgmm.features.tables.frame import Frame, warn
from pgmm.features.tables.text import check_cell_count, check_line_count

PIVOT_CORNER = "Row Labels"  # as Excel writes it
TOTAL = re.compile(r"(\w+ )?totals?( \w+)?|gesamt\w*|summe|somme|totaal|totale", re.IGNORECASE)
MARGIN = re.compile(f"{TOTAL.pattern}|sum|all", re.IGNORECASE)  # these two only if they add up
POSITION = re.compile(r"0|[1-9]\d*")
ROUNDING = 0.005  # of a total
NARROW, WIDEST_LIST = 6, 16  # columns that a list of pairs seldom exceeds, and hardly ever


def looks_wide(rows: list[list[str]], source: str, columns: Columns) -> bool:
    """Whether distinct labels head the lines and the columns, and the rest is numbers."""
    (corner, *names), body = _header(rows), rows[1:]
    narrow, labels = len(names) < NARROW, [row[0] for row in body]
    cells = [cell for row in body for cell in row[1:] if cell]
    if (
        len(names) < 2
        or not cells
        or any(map(role, names if narrow else names[:1]))
        or columns.are_in([corner, *names])
        or len({*names} - {""}) < len(names)
        or len({*labels}) < len(labels)
        or sum(map(is_number, cells)) < 0.9 * len(cells)
        or is_number(corner)
    ):
        return False
    numbered, positions = all(map(is_number, names)), all(map(POSITION.fullmatch, labels))
    if not corner:
        if narrow and positions:
            raise InputError(f"{source}: could be numbered pairs, or wide; give --long or --wide")
        return True
    plain = len(names) > 2 and not numbered and not any(map(NO_COUNT.search, names))
    telling = (numbered and (not narrow or role(corner) == "x")) or corner == PIVOT_CORNER
    if telling or len(names) >= WIDEST_LIST or ((plain or not narrow) and not positions):
        return True
    if len(labels) > 1:
        warn(f"{source}: was read as pairs, though no x recurs; if it is a matrix, give --wide")
    return False


def triples(rows: list[list[str]], lines: Frame, header: bool) -> Iterator[tuple[str, str, float]]:
    """x, y and the count of each cell above 0. What has no labels is numbered from 1."""
    body, source = rows[header:], lines.source
    names = _header(rows) if header else [*map(str, range(1, max(map(len, rows)) + 1))]
    columns = [*zip_longest(*body, [""] * len(names), fillvalue="")][: len(names)]
    words = [n for n, own in enumerate(columns) if all(own[:-1]) and not any(map(is_number, own))]
    x_at = [n for n in words[:1] if role(names[n]) == "x" != role(names[0])]
    x_at = x_at or [0] * _has_labels(names[0] if header else None, [r[0] for r in body], source)
    if notes := [n for n in words if n not in x_at and header and len(body) > 1]:
        warn(f"{source}: columns without counts are left out: {[names[n] for n in notes[:10]]}")
    width, places = len(names), sorted({*range(len(names))} - {*x_at, *notes})
    if nameless := [n + 1 for n in places if not names[n]] if places else [width + 1]:
        raise InputError(f"{source}: column {nameless[0]} has no y; name it, and give it counts")
    names = [names[n] for n in places] if header else names[: len(places)]
    parse = Counts((cell for n in places for cell in columns[n]), source, lines.separator)
    if len({*names}) < len(names):
        warn(f"{source}: columns with one name add up; if a row above groups them, join the names")
    if isinstance(lines.text, io.TextIOWrapper):
        check_cell_count(lines.text.buffer, source)
    if names[1:] and MARGIN.fullmatch(names[-1]) and all(_adds_up(row, places) for row in body):
        warn(f"{source}: the column {names.pop()!r} holds totals, and is left out")
    sums, filled, empty = np.zeros(len(names)), 0, []
    for number, (line, cells) in enumerate(lines.padded(width, *(("x", n) for n in x_at)), 1):
        x = cells[x_at[0]] if x_at else str(number)
        counts = [parse(cells[n], line) if cells[n] else 0.0 for n in places[: len(names)]]
        if MARGIN.fullmatch(x) and number > 2 and np.allclose(counts, sums, ROUNDING):
            warn(f"{source}: the line {x!r} holds totals, and is left out")
            continue
        if TOTAL.fullmatch(x):
            warn(f"{source}: the line {x!r} is read as counts; remove it if it holds totals")
        own = [(x, name, count) for name, count in zip(names, counts, strict=False) if count]
        yield from own
        sums, filled = sums + counts, filled + len(own)
        empty += [x] * (not own)
        if not number % 1000:
            check_line_count(filled, source)
    for name in filter(TOTAL.fullmatch, {names[0], names[-1]}):
        warn(f"{source}: the column {name!r} is read as counts; remove it if it holds totals")
    for side, lost in ("x", empty), ("y", [names[n] for n in np.flatnonzero(sums == 0)]):
        if lost:
            warn(f"{source}: {len(lost)} {side} have only zeros, and are left out: {lost[:10]}")


def _header(rows: list[list[str]]) -> list[str]:
    """R writes no corner above the lines' labels."""
    short = len(rows) > 1 and all(len(row) == len(rows[0]) + 1 for row in rows[1:])
    return [""] * short + rows[0]


def _has_labels(corner: str | None, first_column: list[str], source: str) -> bool:
    if not all(is_number(cell or "0") for cell in first_column):
        return True
    if corner is None:
        return False
    named = not corner or corner == PIVOT_CORNER or role(corner) or NO_COUNT.search(corner)
    distinct = len({*first_column}) == len(first_column)
    if named or (distinct and len(first_column) > NARROW):
        return True
    if distinct:
        warn(f"{source}: the column {corner!r} was read as counts; if it holds x, name it x")
    return False


def _adds_up(row: list[str], places: list[int]) -> bool:
    cells = ("".join(row[n : n + 1]) for n in places)
    *parts, total = (float(cell.replace(",", ".")) if is_number(cell) else 0.0 for cell in cells)
    return bool(np.isclose(sum(parts), total, ROUNDING))
