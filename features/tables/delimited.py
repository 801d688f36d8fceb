"""Delimited text as records of cells, a line at a time."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from pgmm._runtime.errors import InputError
from pgmm.features.tables.columns import Layout, names_a_pair
from pgmm.features.tables.records import SAMPLE, read_records
from pgmm.features.tables.table import Pairs
from pgmm.features.tables.text import LONGEST_LINE, Record, trimmed

SEPARATORS = "\t;,| "  # in order of preference
WRAPPING = re.compile(r'"?sep=([\t;,|: ])?|```\w*')  # Excel's first line, and Markdown's fence

Choice = Callable[[list[str]], str]
"""Says from the first lines what separates their cells."""


def read_delimited(file: TextIO, source: str, layout: Layout) -> Pairs:
    """The pairs in a stream of text."""
    records, separator = delimited_records(file, source)
    return read_records(records, source, layout, separator)


def delimited_records(
    file: TextIO, source: str, choose: Choice | None = None
) -> tuple[Iterator[Record], str]:
    """The lines' cells and their separator. With ``choose``, empty lines stay and cells are long."""
    start = file.read(100 * SAMPLE).removeprefix("\ufeff")
    file.seek(0)
    wrapped, colons = WRAPPING.match(start), not choose and re.match(r"\d+::\d+", start)
    first = [line for line in start.splitlines() if not line.startswith("# ")]
    told = "\t" if colons else wrapped and wrapped[1]  # MovieLens has the colons
    separator = told or (choose or likeliest)(first)

    def lines() -> Iterator[str]:
        file.seek(0)
        plain = (line.removeprefix("\ufeff") for line in file)  # joined files have several marks
        return (line.replace("::", "\t") for line in plain) if colons else plain

    records = _records(lines, separator, source, bool(choose))
    if wrapped:
        records = (each for each in records if not WRAPPING.fullmatch(separator.join(each[1])))
    return records, separator


def _records(
    lines: Callable[[], Iterable[str]], separator: str, source: str, whole: bool
) -> Iterator[Record]:
    # Programs that write tabs or bars seldom quote, and a quote can then be a label.
    quoted = separator in ",;" or not _has_stray_quote(lines(), separator, whole)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines(), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    line, usual = 1, whole and csv.field_size_limit(LONGEST_LINE)
    try:
        for row in reader:
            if (cells := trimmed(row)) or whole:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        long = (
            f"a cell has over {csv.field_size_limit():,} characters; shorten it, or close its quote"
        )
        stray = f'a quote is out of place ({error}); quote the whole label, with "" for its own'
        raise InputError(
            f"{source}, line {line}: {long if 'limit' in str(error) else stray}"
        ) from error
    finally:
        if usual:
            csv.field_size_limit(usual)


def _has_stray_quote(lines: Iterable[str], separator: str, spanning: bool) -> bool:
    edge, lines = re.escape(separator) + r"\r\n", ["".join(lines)] if spanning else lines
    inside = '[^"]' if spanning else r'[^"\r\n]'
    whole_cell = re.compile(rf'(?<![^{edge}])"(?:{inside}|"")*+"(?![^{edge}])')
    return any('"' in line and '"' in whole_cell.sub("", line) for line in lines)


def likeliest(lines: list[str], among: str = SEPARATORS) -> str:
    """The separator that splits most of the lines. One that shows a header counts for more."""
    quoteless = re.sub(r'"([^"]*)"', lambda m: re.sub(r"\W", "_", m[1]), "\n".join(lines[:SAMPLE]))

    def regularity(separator: str) -> float:
        rows = [line.strip(" ").split(separator) for line in quoteless.splitlines()]
        split = [len(cells) > 1 for cells in rows if "".join(cells).strip(SEPARATORS)] or [False]
        score = sum(split) / len(split) + 0.03 * split[0] + 0.3 * any(map(names_a_pair, rows[:10]))
        return score * (0.5 if separator == " " else 1) - 0.02 * SEPARATORS.index(separator)

    return max(among, key=regularity)
