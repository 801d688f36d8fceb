"""What stands above a table: titles, comments and the upper rows of a header."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from pgmm.features.tables.cells import Record, warn
from pgmm.features.tables.columns import Layout, names_a_pair
from pgmm.features.tables.counts import is_number
from pgmm.features.tables.wide import PIVOT_CORNER

MOST_TITLES = 10


def is_comment(cells: list[str]) -> bool:
    """A hashtag is none."""
    return bool(cells) and cells[0].partition(" ")[0] in ("#", "##")


def from_line(records: list[Record], top: int, source: str) -> list[Record]:
    """The records from ``top`` on. A warning tells of any that are filled above it."""
    if any(cells for _, cells in records[:top]):
        warn(f"{source}: the table starts at line {records[top][0]}; what is above is skipped")
    return records[top:]


def header_place(records: Sequence[Record], fits: Callable[[list[str]], bool]) -> int | None:
    """The first of the fullest top lines that fit, as a title may hold a column's name too."""
    fitting = (n for n, (_, cells) in enumerate(records[:MOST_TITLES]) if cells and fits(cells))
    return max(fitting, key=lambda n: len({*records[n][1][1:]} - {""}), default=None)


def below_header(records: Iterable[Record], source: str) -> Iterator[Record]:
    """All but the first, and but its repeats, which joined files have."""
    (_, header), repeats = next(records := iter(records)), []
    for record in records:
        if record[1] == header:
            repeats.append(record[0])
        else:
            yield record
    if repeats:
        warn(f"{source}, line {repeats[0]}: repeats the header; {len(repeats)} such are skipped")


def titles_of_pairs(rows: list[list[str]], layout: Layout) -> int:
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
        known = names_a_pair(row) or row[0] == PIVOT_CORNER or layout.columns.are_in(row)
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
