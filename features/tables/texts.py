"""Documents, from a column of a table or from a folder, as counts of their words."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.errors import InputError, whole_number
from pgmm.features.tables import titles
from pgmm.features.tables.columns import Layout, position_of, role
from pgmm.features.tables.covariates import by_label
from pgmm.features.tables.documents import folder_texts, hint_at_clauses, words
from pgmm.features.tables.lines import table_parts, whole_table
from pgmm.features.tables.sheets import as_records
from pgmm.features.tables.table import Table, any_text, cell_text
from pgmm.features.tables.text import LIST, Record, warn

USUAL_LEAST, USUAL_SHARE, FEW = 5, 0.5, 20  # documents of a word; under FEW, none is too common
MOST_NGRAMS = 5


@dataclass(frozen=True)
class Text:
    """How documents become words, by scikit-learn's ``CountVectorizer``.

    Attributes:
        column: its name, or its position from 1. ``None`` suits a folder or a list of texts.
        min_df: the fewest documents of a word that is kept: by default 5, or fewer among under 400.
        max_df: the largest share of them: by default a half.
        stop_words: ``"english"``, a list of words, or ``None``.
        ngrams: the most words in a row that also count as one.
    """

    column: str | int | None = None
    min_df: int | None = None
    max_df: float | None = None
    stop_words: str | Collection[str] | None = "english"
    ngrams: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "ngrams", whole_number("ngrams", self.ngrams, 1, MOST_NGRAMS))
        if self.min_df is not None:
            object.__setattr__(self, "min_df", whole_number("min_df", self.min_df, 1))
        share: Any = self.max_df
        if share is not None and not (isinstance(share, Real) and 0 < float(share) <= 1):
            raise InputError(f"max_df must be a share above 0 and at most 1, not {share!r}")
        if isinstance(self.stop_words, str) and self.stop_words != "english":
            raise InputError(
                f'stop_words must be "english", a list or None, not {self.stop_words!r}'
            )
        if not isinstance(self.stop_words, str | None):
            own = {word for each in self.stop_words for word in words(str(each))}
            object.__setattr__(self, "stop_words", tuple(sorted(own)))

    def counted(self, documents: "Documents", vocabulary: pd.Index | None = None) -> Table:
        """A row for each x, in order. Without a ``vocabulary``, the documents give one."""
        from sklearn.feature_extraction.text import CountVectorizer

        stop = [*self.stop_words] if isinstance(self.stop_words, tuple) else self.stop_words
        size, plain = len(documents.texts), {"lowercase": False, "token_pattern": None}
        options = {"tokenizer": words, "stop_words": stop, "ngram_range": (1, self.ngrams)}
        bags = [*map(CountVectorizer(**options, **plain).build_analyzer(), documents.texts)]
        hint_at_clauses(bags)
        least = self.min_df or min(1 + size // 100, USUAL_LEAST)
        most = float(self.max_df or (USUAL_SHARE if size >= FEW else 1))
        known = None if vocabulary is None else [*vocabulary]
        vectoriser = CountVectorizer(analyzer=list, min_df=least, max_df=most, vocabulary=known)
        try:
            counts = sparse.csr_array(vectoriser.fit_transform(bags))
        except ValueError as error:
            raise InputError(
                f"no word is in at least {least} of the {size} texts and at most {most:.0%} of "
                "them; check the column, or lower --min-df and raise --max-df"
            ) from error
        table = rows_by_label(counts, documents.labels, vectoriser.get_feature_names_out())
        table.covariates, table.unknown = documents.covariates, sum(map(len, bags)) - counts.sum()
        table.columns = documents.columns
        firsts = dict(zip([*(documents.labels or ())][::-1], documents.texts[::-1], strict=False))
        table.texts = documents.texts if table.new else [firsts[label] for label in table.x_labels]
        warn_of_empty_rows(table, "texts are empty or have no known word")
        return table


class Documents(NamedTuple):
    """Texts, with a label each or none, and any further columns by label."""

    texts: Sequence[str]
    labels: Sequence[Any] | None = None
    covariates: pd.DataFrame | None = None
    columns: tuple[str | int, ...] = ()  # that of the labels


@any_text()
def rows_by_label(counts: Any, labels: Sequence[Any] | None, columns: Any) -> Table:
    """Rows with one label add up. Without labels they are numbered from 1, and are always new."""
    if labels is None:
        table = Table(counts, None, columns)
        table.x_labels, table.new = pd.RangeIndex(1, counts.shape[0] + 1), True
        return table
    codes, distinct = pd.factorize(np.array(labels, object))
    joining = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return Table(joining @ counts, distinct, columns)


def warn_of_empty_rows(table: Table, what: str) -> None:
    """They stay in the table."""
    if len(empty := np.flatnonzero(np.diff(table.counts.indptr) == 0)):
        first = table.x_labels.tolist()[empty[0]]
        warn(f"{len(empty)} {what}, such as {first!r}; they get the prior's classes")


@any_text()
def read_texts(data: Any, column: str | int | None, layout: Layout) -> Documents:
    """From a path, a DataFrame, or any sequence of texts."""
    if isinstance(data, str | os.PathLike):
        if os.path.isdir(data) and not (column and table_parts(data)):
            texts = folder_texts(os.fspath(data), layout.encoding)
            return Documents([*texts.values()], [*texts])
        return _of_rows(*_file_rows(data, str(column or 1).casefold(), layout), column, layout)
    if isinstance(data, pd.DataFrame):
        names, rows = [*map(str, data.columns)], [*as_records(data.itertuples(index=False), True)]
        return _of_rows(names, rows, "the DataFrame", column, layout, index_labels(data))
    values = pd.Series([*data] if isinstance(data, Iterable) else [data], dtype=object)
    if wrong := [type(each).__name__ for each in values.dropna() if not isinstance(each, str)]:
        raise InputError(f"expected texts, a table of them or a path, not {wrong[0]}")
    return Documents([*map(cell_text, values)], index_labels(data))


def index_labels(data: Any) -> list[Any] | None:
    """A pandas index names the rows, unless it only counts them or repeats, as after ``concat``."""
    if not isinstance(data, pd.Series | pd.DataFrame) or isinstance(data.index, pd.RangeIndex):
        return None
    return [*data.index] if data.index.is_unique else None


def _file_rows(path: Any, column: str, layout: Layout) -> tuple[list[str], list[Record], str]:
    def is_header(cells: list[str]) -> bool:
        return column in (cell.strip(' "').casefold() for cell in cells) and not column.isdecimal()

    def separator(lines: list[str]) -> str:
        top = [line for line in lines[: titles.MOST_TITLES] if line.strip()] or [""]
        named = [(len(n.split(s)), s) for n in top for s in ",\t;|" if is_header(n.split(s))]
        return max(named, key=lambda own: own[0])[1] if named else max(",\t;|", key=top[0].count)

    records, source, between = whole_table(path, layout, separator)
    if not (filled := [n for n, (_, cells) in enumerate(records) if cells]):
        raise InputError(f"{source}: is empty; give a text in each row")
    if layout.header is False:
        names = [""] * max(len(cells) for _, cells in records)
    else:
        place = int(column) if column.isdecimal() else 1
        first = next((n for n in filled if len(records[n][1]) >= place), filled[0])
        top = titles.header_place(records, is_header) if records[0][0] else 0
        records = titles.from_line(records, first if top is None else top, source)
        names, records = records[0][1], [*titles.below_header(records, source)]
    if len(names) == 1:
        return names, [(line, [(between or " ").join(cells)]) for line, cells in records], source
    return names, [record for record in records if record[1] or between is None], source


def _of_rows(
    names: list[str],
    rows: Sequence[Record],
    source: str,
    column: str | int | None,
    layout: Layout,
    labels: Sequence[Any] | None = None,
) -> Documents:
    """x is the column that was chosen, or one that is plainly an id."""
    if column is None and len(names) > 1:
        raise InputError(f"{source}: has the columns {', '.join(names)}; give the text's (--text)")
    if not rows:
        raise InputError(f"{source}: has a header and no texts; give a text in each row")
    for line, cells in rows:
        if len(cells) > len(names):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells where the table has {len(names)}; "
                "put quotes around the text"
            )

    def cells_at(place: int) -> list[str]:
        return ["".join(cells[place : place + 1]).replace(LIST, " ") for _, cells in rows]

    at, chosen = position_of(str(column or 1), names, source), layout.columns.x
    usual = [n for n, name in enumerate(names) if (name or n + 1) in layout.columns.usual[:1]]
    ids = (n for n, own in enumerate(names) if own.casefold() == "id" or role(own) == "x")
    plain = [n for n in ids if n != at and len({*cells_at(n)} - {""}) == len(rows)]
    places = [position_of(str(chosen), names, source)] if chosen else usual or plain
    if places and "" in (labels := cells_at(places[0])):
        raise InputError(f"{source}, line {rows[labels.index('')][0]}: has no x; fill it in")
    further = {k: cells_at(n) for k, n in layout.columns.further(names, source).items()}
    index = range(1, len(rows) + 1) if labels is None else labels
    described = by_label(pd.DataFrame(further, [*index])) if further else None
    return Documents(cells_at(at), labels, described, tuple(names[n] or n + 1 for n in places[:1]))
