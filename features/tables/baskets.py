"""A basket of items on each line."""

import os
import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.features.tables.lines import SEPARATORS, read_lines
from pgmm.features.tables.records import Layout
from pgmm.features.tables.table import Pairs, Table, any_text
from pgmm.features.tables.text import unguard
from pgmm.features.tables.texts import rows_by_label, warn_of_empty_rows

NUMBERED = re.compile(r"(item|product|column|col|v)[ _]?\d+", re.IGNORECASE)


@any_text()
def read_baskets(data: Any, layout: Layout, usual: str | None = None) -> Table:
    """From a path, or from lists of items. ``usual`` is the separator of a model's own file."""
    labels, separator = None, usual
    if isinstance(data, str | os.PathLike):
        baskets, labels, separator = _of_file(data, layout, usual)
    else:
        rows = data.itertuples(index=False) if isinstance(data, pd.DataFrame) else data
        given = [*rows] if isinstance(rows, Iterable) else [rows]
        if any(isinstance(row, str) or not isinstance(row, Iterable) for row in given):
            raise InputError("expected a list of items for each basket, or a path")
        baskets = [[item for item in row if not pd.isna(item) and item != ""] for row in given]
        if isinstance(data, pd.Series | pd.DataFrame) and not isinstance(data.index, pd.RangeIndex):
            labels = [*data.index]
    if not any(baskets):
        raise InputError("there is no item in any basket; give a basket on each line")
    x = np.repeat(np.arange(len(baskets)), [*map(len, baskets)])
    items = np.array([item for basket in baskets for item in basket], object)
    filled = Pairs(x, items, np.ones(len(x))).table()
    entries, shape = filled.counts.tocoo(), (len(baskets), filled.shape[1])
    rows = filled.x_labels.to_numpy()[entries.row]
    counts = sparse.csr_array((entries.data, (rows, entries.col)), shape)
    table = rows_by_label(counts, labels, filled.y_labels)
    table.columns = (1,) if labels is not None and isinstance(data, str | os.PathLike) else ()
    warn_of_empty_rows(table, "baskets are empty")
    table.separator = separator
    return table


def _of_file(
    path: Any, layout: Layout, usual: str | None
) -> tuple[list[list[str]], list[str] | None, str | None]:
    def choose(lines: list[str]) -> str:
        """Spaces separate only where nothing else does, and the model's items have none."""
        counts = {each: sum(each in line for line in lines) for each in SEPARATORS}
        if usual and counts.get(usual):
            return usual
        best = max(SEPARATORS, key=counts.__getitem__)
        return best if counts[best] else usual or " "

    records, source, separator = read_lines(path, layout.sheet, choose)
    first = records[0] if records else (1, [])
    numbered = len(first[1]) > 2 and all(map(NUMBERED.fullmatch, first[1][1:]))
    if layout.header or first[0] == 0 or (numbered and layout.header is None):
        records = records[1:]
        if numbered and layout.header is None:
            message = f"{source}: its first line was taken for a header; else give --no-header"
            warnings.warn(message, PgmmWarning, stacklevel=2)
    rows = [[cell if layout.raw else unguard(cell) for cell in cells] for _, cells in records]
    if (chosen := layout.columns.x or next(iter(layout.columns.usual), None)) is None:
        return [[*filter(None, row)] for row in rows], None, separator
    if str(chosen) != "1":
        raise InputError(f"{source}: a basket's label can only be its first cell; give --x 1")
    if lacking := [line for line, cells in records if cells and not cells[0]]:
        raise InputError(f"{source}, line {lacking[0]}: has no x; fill it in")
    rows = [*filter(None, rows)]
    return [[*filter(None, row[1:])] for row in rows], [row[0] for row in rows], separator
