"""The forms in which Python code gives co-occurrences."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.errors import InputError
from pgmm.features.tables.columns import Columns, Layout, hint_at_cells, names_a_pair, role
from pgmm.features.tables.covariates import DescribedPairs
from pgmm.features.tables.files import read_dyads
from pgmm.features.tables.pairs import ONE_LIST
from pgmm.features.tables.table import Pairs, Table, any_text, check_counts

BY_NAME = Layout()
FORMS = "a sparse matrix, an array, a DataFrame, a list of (x, y) or (x, y, count), or a path"


def as_table(data: Any, *, encoding: str | None = None) -> Table:
    """The counts and labels in any of the forms. ``encoding`` is that of a text file."""
    found = recognise(data, Layout(encoding=encoding))
    return found.table() if isinstance(found, Pairs) else found


@any_text()
def recognise(data: Any, layout: Layout = BY_NAME) -> Pairs | Table:
    """Tell a list of pairs from a table. An array of numbers is always a table."""
    if isinstance(data, Pairs | Table):
        return data
    if sparse.issparse(data):
        return Table(data)
    if isinstance(data, str | os.PathLike):
        return read_dyads(data, layout)
    if isinstance(data := _through_pandas(data), pd.Series) and data.index.nlevels == 2:
        x, y = (data.index.get_level_values(level).to_numpy() for level in range(2))
        return Pairs(x, y, check_counts(data))
    if isinstance(data, pd.DataFrame):
        return _of_frame(data, layout.columns)
    if hasattr(data, "__array__"):
        array = np.asarray(data)
        if array.dtype.kind not in "OUS" or (array.ndim == 2 and not _holds_text(array[:, :2])):
            return Table(array)
        data = array.tolist()
    try:
        rows = [*data]
        widths = {0 if isinstance(row, str) else len(row) for row in rows}
    except TypeError:
        raise InputError(f"expected {FORMS}, got {type(data).__name__}") from None
    if not rows:
        raise InputError("there are no pairs; give at least one")
    if not isinstance(rows[0], tuple) and 0 not in widths and not _holds_text(rows[0]):
        return Table(rows)
    if not widths <= {2, 3}:
        raise InputError(f"expected {FORMS}, got rows such as {rows[0]!r}")
    x, y = (pd.Series([row[side] for row in rows]).to_numpy() for side in range(2))
    return Pairs(x, y, check_counts([row[2] if len(row) == 3 else 1 for row in rows]))


def _through_pandas(data: Any) -> Any:
    """Records as a DataFrame, and counts that are keyed by pairs as a Series."""
    if isinstance(data, Mapping):
        if not all(isinstance(key, tuple) and len(key) == 2 for key in data):
            raise InputError("a dict must have (x, y) as its keys; make a DataFrame of any other")
        return pd.Series(data)
    if isinstance(data, pd.DataFrame):
        return data.iloc[:, 0] if data.index.nlevels == 2 and data.shape[1] == 1 else data
    has_fields = isinstance(data, np.ndarray) and data.dtype.names
    if has_fields or (isinstance(data, list) and data and isinstance(data[0], Mapping)):
        return pd.DataFrame(data)
    return data


def _holds_text(values: Any) -> bool:
    return any(isinstance(value, str | bytes) for value in np.ravel(np.array(values, object)))


def _of_frame(frame: pd.DataFrame, columns: Columns) -> Pairs | Table:
    names = [*map(str, frame.columns)]
    numeric = all(map(pd.api.types.is_numeric_dtype, frame.infer_objects().dtypes))
    named_rows = not pd.api.types.is_integer_dtype(frame.index) or frame.index.name is not None
    leading = names if len(names) <= 6 else names[:2]  # a vocabulary may hold "user" and "word"
    if not numeric or columns.covariates or names_a_pair(leading):
        hint_at_cells(names, frame.iloc[:100].itertuples(index=False), "the DataFrame")
        x, y, count, used = columns.resolve(names, "the DataFrame", partial(_has_numbers, frame))
        frame = _exploded(frame, [x, y] if count is None else [x, y, count])
        counts = np.ones(len(frame)) if count is None else check_counts(frame.iloc[:, count])
        pairs = Pairs(frame.iloc[:, x].to_numpy(), frame.iloc[:, y].to_numpy(), counts, used)
        further = columns.further(names, "the DataFrame")
        values = frame.iloc[:, [*further.values()]].set_axis([*further], axis=1)
        return DescribedPairs.of(pairs, values.set_axis(pairs.x))
    if not named_rows and len(frame) > 1 and _could_be_pairs(frame, names):
        remedy = "name them x, y and count for pairs, or give its .to_numpy() for a matrix"
        raise InputError(f"the DataFrame's columns {names} could be pairs or a matrix; {remedy}")
    all_sparse = names and all(getattr(kind, "fill_value", None) == 0 for kind in frame.dtypes)
    accessor: Any = frame.sparse if all_sparse else None
    counts = accessor.to_coo() if all_sparse else frame.to_numpy(np.float64, na_value=np.nan)
    bare = [axis.name is None and axis.equals(pd.RangeIndex(len(axis))) for axis in frame.axes]
    return Table(counts, None if bare[0] else frame.index, None if bare[1] else frame.columns)


def _has_numbers(frame: pd.DataFrame, place: int) -> bool:
    return bool(pd.to_numeric(frame.iloc[:, place].explode(), errors="coerce").count())


def _exploded(frame: pd.DataFrame, places: list[int]) -> pd.DataFrame:
    """A row for each element of the lists in these columns."""
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    lists = [n for n in places if any(isinstance(c, list | np.ndarray) for c in frame[n].iloc[:99])]
    sizes = [frame[n].map(np.size).tolist() for n in lists]
    if lists[:2] == places[:2] or any(own != sizes[0] for own in sizes):
        raise InputError(ONE_LIST)
    return frame[np.array(sizes[0]) > 0].explode(lists) if lists else frame


def _could_be_pairs(frame: pd.DataFrame, names: list[str]) -> bool:
    telling = any(role(name) or name.casefold().endswith("id") for name in names[:2])
    narrow = 2 <= len(names) <= (6 if telling else 3)
    return narrow and all(map(pd.api.types.is_integer_dtype, frame.dtypes.iloc[:2]))
