"""Contingency tables: a line for each x, and a column for each y."""

import re
from collections.abc import Iterator

import numpy as np

from pgmm._runtime.errors import InputError
from pgmm.features.tables.columns import NO_COUNT, Columns, role
from pgmm.features.tables.counts import Counts, is_number
from pgmm.features.tables.text import Record, check_line_count, warn

PIVOT_CORNER = "Row Labels"  # as Excel writes it
TOTAL = re.compile(r"(\w+ )?totals?( \w+)?|gesamt\w*|summe|somme|totaal|totale", re.IGNORECASE)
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
    numbered = all(map(is_number, names))
    if not corner:
        if narrow and all(map(POSITION.fullmatch, labels)):
            raise InputError(
                f"{source}: could be numbered pairs or a matrix; give --long or --wide, "
                "or in Python a DataFrame"
            )
        return True
    if len(names) >= WIDEST_LIST or corner == PIVOT_CORNER:
        return True
    if numbered and (not narrow or role(corner) == "x"):
        return True
    plain = not numbered and not any(map(NO_COUNT.search, names))
    if (not narrow or (plain and len(names) > 2)) and not all(map(POSITION.fullmatch, labels)):
        return True
    if len(labels) > 1:
        warn(f"{source}: was read as pairs, though no x recurs; if it is a matrix, give --wide")
    return False


def triples(
    rows: list[list[str]],
    records: Iterator[Record],
    source: str,
    header: bool,
    separator: str | None,
) -> Iterator[tuple[str, str, float]]:
    """x, y and the count of each cell above 0. What has no labels is numbered from 1."""
    body = rows[header:]
    names = _header(rows) if header else [*map(str, range(1, max(map(len, rows)) + 1))]
    labelled = _has_labels(names[0] if header else None, [row[0] for row in body], source)
    names = names[labelled:] if header else names[: len(names) - labelled]
    parse = Counts((cell for row in body for cell in row[labelled:]), source, separator)
    if "" in names:
        raise InputError(f"{source}: column {names.index('') + 1 + labelled} has no y; name it")
    if len({*names}) < len(names):
        warn(f"{source}: columns with one name add up; if a row above groups them, join the names")
    margin = (
        len(names) > 1
        and _is_margin(names[-1])
        and all(_adds_up(row[labelled:], len(names)) for row in body)
    )
    sums, filled, empty = np.zeros(len(names) - margin), 0, []
    for number, (line, cells) in enumerate(records, 1):
        x = cells[0] if labelled else str(number)
        if not x or len(cells) - labelled > len(names):
            fault = "has no x" if not x else "has more cells than the header"
            raise InputError(f"{source}, line {line}: {fault}; mend it, or drop the line")
        counts = [parse(cell, line) if cell else 0.0 for cell in cells[labelled:]][: len(sums)]
        counts += [0.0] * (len(sums) - len(counts))
        if _is_margin(x) and number > 2 and np.allclose(counts, sums, ROUNDING):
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
    if margin:
        warn(f"{source}: the column {names[-1]!r} holds totals, and is left out")
    for name in filter(TOTAL.fullmatch, [names[0]] if margin else {names[0], names[-1]}):
        warn(f"{source}: the column {name!r} is read as counts; remove it if it holds totals")
    for side, lost in ("x", empty), ("y", [names[n] for n in np.flatnonzero(sums == 0)]):
        if lost:
            warn(
                f"{source}: {len(lost)} {side} have only zeros, and are left out: {str(lost[:10])[1:-1]}"
            )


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


def _is_margin(label: str) -> bool:
    return bool(TOTAL.fullmatch(label)) or label.casefold() in ("sum", "all")


def _adds_up(cells: list[str], width: int) -> bool:
    values = [float(cell.replace(",", ".")) if is_number(cell) else 0.0 for cell in cells]
    return bool(np.isclose(sum(values[: width - 1]), sum(values[width - 1 :]), ROUNDING))
