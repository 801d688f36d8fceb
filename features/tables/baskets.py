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
from pgmm.features.tables.table import Pairs, Table, any_text, label_text
from pgmm.features.tables.text import unguard
from pgmm.features.tables.texts import index_labels, rows_by_label, warn_of_empty_rows

NUMBERED = re.compile(r"(item|product|column|col|v)[ _]?\d+", re.IGNORECASE)


@any_text()
def read_baskets(
    data: Any, layout: Layout, usual: str | None = None, known: pd.Index | None = None
) -> Table:
    """From a path, or from lists of items. ``usual`` and ``known`` are those of a model."""
    labels, separator = index_labels(data), usual
    if isinstance(data, str | os.PathLike):
        names = set() if known is None else {*map(label_text, known)}
        baskets, labels, separator = _of_file(data, layout, usual, names)
    else:
        baskets = _of_lists(data)
    if not any(baskets):
        if known is None or not baskets:
            raise InputError("there is no item in any basket; give a basket on each line")
        table = rows_by_label(sparse.csr_array((len(baskets), len(known))), labels, known)
        warn_of_empty_rows(table, "baskets are empty")
        return table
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


def _of_lists(data: Any) -> list[list[Any]]:
    """A DataFrame has items or lists of them in its cells, or a column of booleans for each."""
    if isinstance(data, pd.DataFrame):
        if all(map(pd.api.types.is_bool_dtype, data.dtypes)):
            return [[*data.columns[row]] for row in data.fillna(False).to_numpy(bool)]
        data = [
            [item for cell in row for item in (cell if pd.api.types.is_list_like(cell) else [cell])]
            for row in data.itertuples(index=False)
        ]
    given = [*data] if isinstance(data, Iterable) else [data]
    if any(isinstance(row, str) or not isinstance(row, Iterable) for row in given):
        raise InputError("expected a list of items for each basket, or a path")
    return [[item for item in row if not pd.isna(item) and item != ""] for row in given]


def _of_file(
    path: Any, layout: Layout, usual: str | None, known: set[str]
) -> tuple[list[list[str]], list[str] | None, str | None]:
    def choose(lines: list[str]) -> str:
        """Spaces separate only where nothing else does, and the model's items have none."""
        counts = {each: sum(each in line for line in lines) for each in SEPARATORS}
        if usual and counts.get(usual):
            return usual
        best = max(SEPARATORS, key=counts.__getitem__)
        return best if counts[best] else usual or ("," if any(" " in n for n in known) else " ")

    records, source, separator = read_lines(path, layout.sheet, choose)
    first = records[0] if records else (1, [])
    numbered = len(first[1]) > 2 and all(map(NUMBERED.fullmatch, first[1][1:]))
    if layout.header or first[0] == 0 or (numbered and layout.header is None):
        records = records[1:]
        if numbered and layout.header is None:
            message = f"{source}: its first line was taken for a header; else give --no-header"
            warnings.warn(message, PgmmWarning, stacklevel=2)
    rows = [[cell if layout.raw else unguard(cell) for cell in cells] for _, cells in records]
    if separator is None and any(cell[:1] + cell[-1:] == "[]" for row in rows for cell in row):
        raise InputError(
            f"{source}: its cells hold lists; give an item in each cell, or the DataFrame in Python"
        )
    chosen = layout.columns.x or next(iter(layout.columns.usual), "none")
    if chosen == "none":
        return [[*filter(None, row)] for row in rows], None, separator
    if str(chosen) != "1":
        raise InputError(f"{source}: a basket's label can only be its first cell; give --x 1")
    if lacking := [line for line, cells in records if cells and not cells[0]]:
        raise InputError(f"{source}, line {lacking[0]}: has no x; fill it in")
    rows = [*filter(None, rows)]
    if not layout.columns.x and rows and all(row[0] in known for row in rows):
        message = f"{source}: first cells were taken for labels, as in training; else give --x none"
        warnings.warn(message, PgmmWarning, stacklevel=2)
    return [[*filter(None, row[1:])] for row in rows], [row[0] for row in rows], separator
