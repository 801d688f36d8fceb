"""Delimited text as records of cells, a line at a time."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from pgmm._runtime.errors import InputError
from pgmm.features.tables.columns import has_role
from pgmm.features.tables.records import SAMPLE, Layout, Record, read_records, trimmed
from pgmm.features.tables.table import Pairs

SEPARATORS = "\t;,| "  # in order of preference


def read_delimited(file: TextIO, source: str, layout: Layout) -> Pairs:
    """Work out the separator, and read the table."""
    records, separator = delimited_records(file, source)
    return read_records(records, source, layout, separator)


def delimited_records(
    file: TextIO, source: str, separators: str = SEPARATORS
) -> tuple[Iterator[Record], str]:
    """The lines' cells, and the separator that was found."""
    start = file.read(100 * SAMPLE)
    colons = re.match(r"\d+::\d+", start)  # as MovieLens separates them
    separator = "\t" if colons else max(separators, key=lambda each: _regularity(start, each))

    def lines() -> Iterable[str]:
        file.seek(0)
        return (line.replace("::", "\t") for line in file) if colons else file

    return split_lines(lines, separator, source), separator


def split_lines(
    lines: Callable[[], Iterable[str]], separator: str, source: str, empty: bool = False
) -> Iterator[Record]:
    """Their cells. Lines without any are left out, unless ``empty``."""
    # Programs that write tabs or bars seldom quote, and a quote can then be a label.
    quoted = separator in ",;" or not _has_stray_quote(lines(), separator, empty)
    return (each for each in _records(lines(), separator, quoted, source) if empty or each[1])


def _records(lines: Iterable[str], separator: str, quoted: bool, source: str) -> Iterator[Record]:
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            yield line, trimmed(row)
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{source}, line {line}: a cell has over {csv.field_size_limit():,} characters; "
                "shorten it, or close its quote"
            ) from error
        raise InputError(
            f"{source}, line {line}: a quote is out of place ({error}); "
            'put quotes around the whole label, with "" for its own'
        ) from error


def _has_stray_quote(lines: Iterable[str], separator: str, spanning: bool) -> bool:
    edge, lines = re.escape(separator) + r"\r\n", ["".join(lines)] if spanning else lines
    inside = '[^"]' if spanning else r'[^"\r\n]'
    whole_cell = re.compile(rf'(?<![^{edge}])"(?:{inside}|"")*+"(?![^{edge}])')
    return any('"' in line and '"' in whole_cell.sub("", line) for line in lines)


def _regularity(text: str, separator: str) -> float:
    """About the share of the first lines that this splits, and more if it shows a header."""
    quoteless = re.sub(r'"([^"]*)"', lambda m: re.sub(r"\W", "_", m[1]), text)
    lines = [line.strip(" ").split(separator) for line in quoteless.splitlines()[:SAMPLE]]
    split = [len(cells) > 1 for cells in lines if "".join(cells).strip(SEPARATORS)] or [False]
    known = any(has_role(cells, "x") and has_role(cells, "y") for cells in lines[:10])
    score = sum(split) / len(split) + 0.03 * split[0] + 0.3 * known
    return score * (0.5 if separator == " " else 1) - 0.02 * SEPARATORS.index(separator)
