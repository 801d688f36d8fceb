"""Delimited text as records of cells, a line at a time."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from pgmm.features.tables.columns import names_a_pair
from pgmm.features.tables.frame import SAMPLE, BlankLine, Frame, Record, trimmed
from pgmm.features.tables.text import LONGEST_LINE

SEPARATORS = "\t;,| "  # in order of preference
WRAPPING = re.compile(r'"?sep=([\t;,|: ])?|```\w*')  # Excel's first line, and Markdown's fence

Choice = Callable[[list[str]], str]  # says from the first lines what separates their cells


def delimited_frame(file: TextIO, source: str, choose: Choice | None = None) -> Frame:
    """Find the separator. With ``choose``, cells may be long and may span lines."""
    start = file.read(100 * SAMPLE).removeprefix("\ufeff")
    file.seek(0)
    wrapped, colons = WRAPPING.match(start), not choose and re.match(r"\d+::\d+", start)
    first = [line for line in start.splitlines() if not line.startswith("# ")]
    told = "\t" if colons else wrapped and wrapped[1]  # MovieLens has the colons
    separator = told or (choose or likeliest)(first)
    longest = LONGEST_LINE if choose else 2**17  # of a cell

    def lines() -> Iterator[str]:
        file.seek(0)
        plain = (line.removeprefix("\ufeff") for line in file)  # joined files have several marks
        return (line.replace("::", "\t") for line in plain) if colons else plain

    def records() -> Iterator[Record]:
        # Programs that write tabs or bars seldom quote, and a quote can then be a label.
        quoted = separator in ",;" or not _has_stray_quote(lines(), separator, bool(choose))
        form: Any = {"delimiter": separator, "quotechar": '"' if quoted else None, "strict": True}
        reader, line = csv.reader(lines(), skipinitialspace=True, **form), 1
        # The limit is the process's. To put it back would cut short a read in another thread.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        try:
            for row in reader:
                if row and max(map(len, row)) > longest:
                    raise csv.Error("past the limit")
                if not (wrapped and WRAPPING.fullmatch(separator.join(trimmed(row)))):
                    yield line, (trimmed(row) or BlankLine()) if len(row) < 2 else trimmed(row)
                line = reader.line_num + 1
        except csv.Error as error:
            long = f"a cell has over {longest:,} characters; shorten or close it"
            stray = f'a quote is out of place ({error}); quote the whole label, with "" for its own'
            raise table.fault(line, long if "limit" in str(error) else stray) from error

    return (table := Frame(records(), source, separator, file))


def _has_stray_quote(lines: Iterable[str], separator: str, spanning: bool) -> bool:
    """If cells may span lines, two stray quotes look like one cell that holds whole rows."""
    edge, lines = re.escape(separator) + r"\r\n", ["".join(lines)] if spanning else lines
    inside = '[^"]' if spanning else r'[^"\r\n]'
    whole_cell = re.compile(rf'(?<![^{edge}])"(?:{inside}|"")*+"(?![^{edge}])')

    def holds_rows(text: str) -> bool:
        counts = Counter(line.count(separator) for line in text[: 100 * SAMPLE].splitlines())
        usual = max(counts.keys() - {0} or [0], key=counts.__getitem__)
        for cell in whole_cell.findall(text):
            _, *later = re.split(r"[\r\n]+", cell)
            indented = any(line.startswith(separator) for line in later)
            if later and not indented and cell.count(separator) == usual * len(later):
                return True
        return False

    return any(
        '"' in text and ('"' in whole_cell.sub("", text) or (spanning and holds_rows(text)))
        for text in lines
    )


def likeliest(lines: list[str], among: str = SEPARATORS) -> str:
    """The separator that splits most of the lines. One that shows a header counts for more."""
    quoteless = re.sub(r'"([^"]*)"', lambda m: re.sub(r"\W", "_", m[1]), "\n".join(lines[:SAMPLE]))

    def regularity(separator: str) -> float:
        rows = [line.strip(" ").split(separator) for line in quoteless.splitlines()]
        split = [len(cells) > 1 for cells in rows if "".join(cells).strip(SEPARATORS)] or [False]
        score = sum(split) / len(split) + 0.03 * split[0] + 0.3 * any(map(names_a_pair, rows[:10]))
        return score * (0.5 if separator == " " else 1) - 0.02 * SEPARATORS.index(separator)

    return max(among, key=regularity)
