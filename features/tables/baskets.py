"""A basket of items on each line."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, zip_longest
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.tables.columns import WRITTEN_LIST, Layout
from pgmm.features.tables.counts import is_number
from pgmm.features.tables.delimited import likeliest
from pgmm.features.tables.formats import whole_frame
from pgmm.features.tables.frame import MOST_TITLES, Frame, Record, elements, is_comment, warn
from pgmm.features.tables.table import Table, any_text, encode_labels, label_text
from pgmm.features.tables.texts import index_labels, rows_by_label

NUMBERED = re.compile(r"(item|product|column|col|v)[ _]?\d+", re.IGNORECASE)
TITLE = re.compile(r":( |$)|(^|\s)(19|20)\d\d\b|(\S+ ){3}")  # a colon, a year or four words
MARKS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
MOST_REPEATS = 1000  # of an item in a basket
MANY = 20  # baskets, whose first items would hardly all differ


@any_text()
def read_baskets(
    data: Any, layout: Layout, usual: str | None = None, known: pd.Index | None = None
) -> Table:
    """Read baskets from a path or from lists. ``usual`` and ``known`` are a model's."""
    labels, separator = index_labels(data), usual
    if isinstance(data, str | os.PathLike):
        names = set() if known is None else {*map(label_text, known)}
        baskets, labels, separator = _of_file(data, layout, usual, names)
    else:
        baskets = _of_lists(data)
    if not baskets or not (known is not None or any(baskets)):
        raise InputError("there is no item in any basket; give a basket on each line")
    x = np.repeat(np.arange(len(baskets)), [*map(len, baskets)])
    items = np.array([item for basket in baskets for item in basket], object)
    y, columns = encode_labels("y", items) if len(x) or known is None else (x, known)
    counts = sparse.csr_array((np.ones(len(x)), (x, y)), (len(baskets), len(columns)))
    table = rows_by_label(counts, labels, columns, "baskets are empty")
    table.columns = (1,) if labels is not None and isinstance(data, str | os.PathLike) else ()
    table.separator = separator
    return table


def _of_lists(data: Any) -> list[list[Any]]:
    """A DataFrame has items or lists of them in its cells, or a column for each item."""
    if isinstance(data, list | np.ndarray) and _is_one_hot(data):
        data = pd.DataFrame(data)
    if isinstance(data, pd.DataFrame):
        if (counts := _item_counts(data)) is not None:
            return [[*data.columns.repeat(row)] for row in counts]
        cells = data.map(lambda cell: [*cell] if pd.api.types.is_list_like(cell) else [cell])
        data = [chain(*row) for row in cells.itertuples(index=False)]
    given = [*data] if isinstance(data, Iterable) else [data]
    if any(isinstance(row, str) or not isinstance(row, Iterable) for row in given):
        raise InputError("expected a list of items for each basket, or a path")
    return [[item for item in row if not pd.isna(item) and item != ""] for row in given]


def _is_one_hot(rows: Any) -> bool:
    """Whether they are as long as each other, too long for baskets of two items, and 0 or 1."""
    sized = len(rows) and all(isinstance(row, list | tuple | np.ndarray) for row in rows)
    if not (sized and len({*map(len, rows)}) == 1 and len(rows[0]) > 2):
        return False
    return all(isinstance(cell, Real | np.bool_) and cell in (0, 1) for row in rows for cell in row)


def _item_counts(frame: pd.DataFrame) -> Array | None:
    """How often each row has each column's item, if that is what the cells say."""
    typed = frame.infer_objects()
    numbers = typed.loc[:, [*map(pd.api.types.is_numeric_dtype, typed.dtypes)]]
    values = numbers.to_numpy(np.float64, na_value=0)
    binary = np.isin(values, (0, 1)).all(0) & numbers.notna().any().to_numpy()
    listing = isinstance(frame.columns, pd.RangeIndex) or NUMBERED.fullmatch(str(frame.columns[-1]))
    whole = np.isin(values, range(MOST_REPEATS)).all()
    counted = whole and not listing and (numbers == 0).to_numpy(bool, na_value=False).any()
    if numbers.shape == frame.shape and (counted or np.isin(values, (0, 1)).all()):
        return values.astype(np.int64)
    if binary.sum() >= max(2, frame.shape[1] / 2):
        other = next(name for name in frame.columns if name not in numbers.columns[binary])
        raise InputError(
            f"the columns say which items a basket has, but for {other!r}; make that the index, "
            "or drop it"
        )
    return None


def _of_file(
    path: Any, layout: Layout, usual: str | None, known: set[str]
) -> tuple[list[list[str]], list[str] | None, str | None]:
    def choose(lines: list[str]) -> str:
        """Spaces separate only where nothing else does, and the model's items have none."""
        body = lines[MOST_TITLES:] if len(lines) > 5 * MOST_TITLES else lines
        present = "".join(each for each in "\t;,|" if any(each in line for line in body))
        if present and not (usual and usual in present):
            return likeliest(body, present)
        return usual or ("," if any(" " in name for name in known) else " ")

    records, frame = whole_frame(path, layout, choose)
    source, separator = frame.source, frame.separator
    if layout.header is not False and (marked := _of_marks(frame)):
        return *marked, separator
    if spanning := [line for line, cells in records if separator and "\n" in "".join(cells)]:
        raise InputError(f"{source}, line {spanning[0]}: a quote spans lines; remove or close it")
    if records and not records[0][0]:
        records = records[1:]  # Parquet's names
    elif records and layout.header is not False:
        records = _without_heading(frame, layout.header, known)
    rows = [[item for cell in cells for item in elements(cell)] for _, cells in records]
    if any(WRITTEN_LIST.fullmatch(",".join(row)) for row in rows[:100]):
        raise InputError(f"{source}: its cells hold lists as text; give an item in each cell")
    chosen = layout.columns.x or next(iter(layout.columns.usual), "none")
    if not (layout.columns.x or known) and _begin_with_ids([*filter(None, rows)]):
        raise InputError(
            f"{source}: its first cells look like the baskets' labels; give --x 1 if they are, and "
            "else --x none. In Python, give a DataFrame whose index they are, or lists of items"
        )
    if chosen == "none":
        return [[*filter(None, row)] for row in rows], None, separator
    if str(chosen) != "1":
        raise InputError(f"{source}: a basket's label can only be its first cell; give --x 1")
    if lacking := [line for line, cells in records if cells and not cells[0]]:
        raise InputError(f"{source}, line {lacking[0]}: has no x; fill it in")
    rows = [*filter(None, rows)]
    if rows and not layout.columns.x and all(row[0] in known for row in rows):
        warn(f"{source}: first cells were taken for labels, as in training; else give --x none")
    return [[*filter(None, row[1:])] for row in rows], [row[0] for row in rows], separator


def _of_marks(frame: Frame) -> tuple[list[list[str]], list[str] | None] | None:
    """The baskets and any labels, of a table that has a column for each item."""
    records, source = [*frame.records], frame.source
    top = frame.header_place(lambda own: not any(map(_is_mark, own[1:])))
    if top is None or len(names := records[top][1]) < 2:
        return None
    if any(row and all(map(is_number, row)) for _, row in records[:top]):  # baskets, not titles
        return None
    rows = [row for _, row in records[top + 1 :] if row and row != names]
    cells = [cell for row in rows for cell in row[1:] if cell]
    clean = cells and all(map(_is_mark, cells)) and all(len(row) <= len(names) for row in rows)
    if not (clean or (_are_mostly_marks(cells) and any(map(_are_mostly_marks, rows)))):
        return None
    firsts = [row[0] for row in rows if row[0]]
    first = int(not (all(map(_is_mark, firsts)) or _are_mostly_marks(firsts)))
    baskets = []
    for line, row in frame.under_header(top)[1].records:
        pairs = [*zip_longest(names[first:], row[first:], fillvalue="")]
        for name, cell in pairs:
            if cell and not (name and _is_mark(cell)):
                raise InputError(
                    f"{source}, line {line}: has {cell[:40]!r} under {name[:40]!r}, and there is a "
                    "column for each item; give 1 or 0, or read counts by --wide without --baskets"
                )
        baskets += [[name for name, cell in pairs if MARKS.get(cell.casefold())]] if row else []
    return baskets, [row[0] for row in rows] if first else None


def _is_mark(cell: str) -> bool:
    return cell.casefold() in MARKS


def _are_mostly_marks(cells: list[str]) -> bool:
    """With a repeat among them, which neither labels nor items that are numbered from 0 have."""
    marks = [*filter(_is_mark, cells)]
    return 2 * len(marks) > sum(map(bool, cells)) and len({*marks}) < len(marks)


def _begin_with_ids(rows: list[list[str]]) -> bool:
    """Whether the first cells never come later, and are all different or alone in having digits."""
    firsts, later = [row[0] for row in rows], [item for row in rows for item in row[1:] if item]
    if len(rows) < 3 or len({*later}) == len(later) or not {*firsts}.isdisjoint(later):
        return False
    numbered = all(any(map(str.isdecimal, first)) for first in firsts)
    if len({*firsts}) == len(firsts):
        return numbered or len(rows) >= MANY
    return all(map(str.isdecimal, firsts)) and not any(map(str.isdecimal, later))


def _without_heading(frame: Frame, header: bool | None, known: set[str]) -> list[Record]:
    """A title is told from a basket by its form, and by having no item of any other basket."""
    records, source, separator = [*frame.records], frame.source, frame.separator
    if comments := [line for line, cells in records if is_comment(cells)]:
        warn(f"{source}, line {comments[0]}: comments are skipped; else give --no-header")
        records = [record for record in records if not is_comment(record[1])]
    seen, top = Counter(item for _, cells in records for item in {*cells}), 0
    common = {item for item in seen if item and (seen[item] > 1 or item in known)}
    sharing = [n for n, (_, cells) in enumerate(records) if not common.isdisjoint(cells)]
    start = sharing[0] if sharing and 2 * len(sharing) > len(records) - sharing[0] else 0
    for place, (_, cells) in enumerate(records[: min(start, MOST_TITLES)], 1):
        texts = [" ".join(cells)] if separator == " " else cells
        titled = len(texts) < 3 and any(TITLE.search(text[:200]) for text in texts)
        top = place if (titled and not cells[0].isdecimal()) or (place > 1 and not cells) else top
    if top:
        warn(f"{source}: what is above line {records[top][0]} is a title; else give --no-header")
    first = (records := records[top:])[0][1] if records else []
    if header or (len(first) > 2 and all(map(NUMBERED.fullmatch, first[1:]))):
        if not header:
            warn(f"{source}: its first line was taken for a header; else give --no-header")
        return [*frame._replace(records=records).under_header()[1].records] if records else []
    if first and start > top:
        warn(f"{source}, line {records[0][0]}: shares no item; if it is a header, give --header")
    return records
