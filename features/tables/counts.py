"""Counts as people write them."""

import math
import re
from collections.abc import Iterable

from pgmm._runtime.errors import InputError
from pgmm.features.tables.text import NUMBER

LARGEST_COUNT = 1e15  # float64 holds whole numbers up to about nine times this
DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+")  # 1,234 could be either
GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # in a column that has commas


class Counts:
    """Reads one table's counts, in the style that a sample of them shows."""

    def __init__(self, sample: Iterable[str], source: str, separator: str | None) -> None:
        cells, self.source = [*sample], source
        has_point = any("." in c and is_number(c) and not GROUPED.fullmatch(c) for c in cells)
        has_comma = any(map(DECIMAL_COMMA.fullmatch, cells))
        self._may_group = (has_comma or separator == ";") and not has_point
        self._commas_are_decimal = has_comma and not has_point

    def __call__(self, cell: str, line: int | str) -> float:
        """A count, or an error that names its line."""
        if len(cell) < 16 and cell.isascii() and cell.isdecimal():
            return float(cell)
        it = f"{self.source}, line {line}: the count {cell[:40]!r}"
        if self._may_group and GROUPED.fullmatch(cell):
            both = f"{cell.replace('.', '')} or as {cell.replace('.', ',')}0"
            raise InputError(f"{it} could be thousands or a decimal; write it as {both}")
        count = float(cell) if NUMBER.fullmatch(cell) else math.nan
        settled = self._commas_are_decimal and is_number(cell)
        if math.isnan(count) and (settled or DECIMAL_COMMA.fullmatch(cell)):
            count = float(cell.replace(",", "."))
        if 0 <= count <= LARGEST_COUNT:
            return count
        fault = "negative" if count < 0 else "too large" if count > 0 else "not a plain number"
        remedy = "or choose another column with --count (--count none counts lines)"
        raise InputError(f"{it} is {fault}; give numbers from 0 up, such as 1234.5, {remedy}")


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with a decimal point or a decimal comma."""
    return bool(NUMBER.fullmatch(cell.replace(",", ".")))
