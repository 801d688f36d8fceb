"""Documents, from a column of a table or from a folder, as counts of their words."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.errors import InputError, whole_number
from pgmm.features.tables.columns import LONG_TEXT, Layout, position_of, role
from pgmm.features.tables.counts import is_number
from pgmm.features.tables.covariates import by_label
from pgmm.features.tables.documents import english_stop_words, folder_texts, hint_at_clauses, words
from pgmm.features.tables.formats import table_parts, whole_frame
from pgmm.features.tables.frame import (
    LIST,
    MOST_TITLES,
    BlankLine,
    Frame,
    Record,
    as_records,
    cell_text,
    warn,
)
from pgmm.features.tables.table import Table, any_text, factorize

USUAL_LEAST, USUAL_SHARE, FEW = 5, 0.5, 20  # documents of a word; under FEW, none is too common
MOST_NGRAMS = 5
PROSE = 4  # words, from which a cell is no name of a column
OF_CELLS = re.compile(r'.*([\t|]|[,;]\S)|"([^"]|"")*+"[,;]\S')  # the first row has a separator
FAMILIAR = {"id", "text", "body", "content", "message", "comment", "review", "abstract", "title"}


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
            raise InputError(f'stop_words is {self.stop_words!r}; give "english", a list or None')
        if not isinstance(self.stop_words, str | None):
            own = {word for each in self.stop_words for word in words(str(each))}
            object.__setattr__(self, "stop_words", tuple(sorted(own)))

    def counted(self, documents: "Documents", vocabulary: pd.Index | None = None) -> Table:
        """A row for each x, in order. Without a ``vocabulary``, the documents give one."""
        texts, labels, covariates, columns = documents
        size = len(texts)
        least = self.min_df or min(1 + size // 100, USUAL_LEAST)
        most = float(self.max_df or (USUAL_SHARE if size >= FEW else 1))
        stop = english_stop_words() if self.stop_words == "english" else self.stop_words
        options = {"min_df": least, "max_df": most, "ngram_range": (1, self.ngrams)}
        try:
            counts, known, total = _bags(texts, stop, vocabulary=vocabulary, **options)
        except ValueError as error:
            fault = f"no word is in at least {least} of the {size} texts and at most {most:.0%}"
            raise InputError(f"{fault} of them; lower --min-df, or raise --max-df") from error
        table = rows_by_label(counts, labels, known, "texts are empty or have no known word")
        table.covariates, table.unknown, table.columns = covariates, total - counts.sum(), columns
        firsts = dict(zip([*(labels or ())][::-1], texts[::-1], strict=False))
        table.texts = texts if table.new else [firsts[label] for label in table.x_labels]
        return table


class RowNumbers(list[int]):
    """What is left of a count of rows, as after ``dropna``. Another table has the same numbers."""


class Documents(NamedTuple):
    """Texts, with a label each or none, and any further columns by label."""

    texts: Sequence[str]
    labels: Sequence[Any] | None = None
    covariates: pd.DataFrame | None = None
    columns: tuple[str | int, ...] = ()  # that of the labels


def _bags(texts: Iterable[str], stop: Any, **options: Any) -> tuple[Any, Any, int]:
    """The counts, their words, and how many words there were in all."""
    from sklearn.feature_extraction.text import CountVectorizer

    plain, seen = {"tokenizer": words, "lowercase": False, "token_pattern": None}, Counter[str]()
    terms = CountVectorizer(
        stop_words=[*stop] if stop else None, **plain, **options
    ).build_analyzer()
    vectoriser = CountVectorizer(analyzer=list, **options | {"ngram_range": (1, 1)})
    try:
        counts = vectoriser.fit_transform(seen.update(bag) or bag for bag in map(terms, texts))
    finally:
        hint_at_clauses(seen)
    return sparse.csr_array(counts), vectoriser.get_feature_names_out(), seen.total()


@any_text()
def read_documents(folder: str, layout: Layout) -> Table:
    """A row for each file, with all its words but English stop words that are not kept."""
    texts, kept = folder_texts(folder, layout.encoding), layout.kept_words
    try:
        counts, known, _ = _bags(
            texts.values(), None if kept is None else english_stop_words() - kept
        )
    except ValueError as error:
        raise InputError(f"{folder}: has no words; give a text file for each document") from error
    return Table(counts, [*texts], known)


@any_text()
def rows_by_label(counts: Any, labels: Sequence[Any] | None, columns: Any, empty: str) -> Table:
    """Rows with one label add up. Those with only a number, by default from 1, are always new."""
    if labels is None or isinstance(labels, RowNumbers):
        table = Table(counts, None, columns)
        table.x_labels = pd.Index(labels) if labels else pd.RangeIndex(1, counts.shape[0] + 1)
        table.new = True
    else:
        codes, distinct = factorize(np.array(labels, object))
        joining = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        table = Table(joining @ counts, distinct, columns)
    if lacking := table.x_labels[np.diff(table.counts.indptr) == 0].tolist():
        warn(f"{len(lacking)} {empty}, such as {lacking[0]!r}; they get the prior's classes")
    return table


@any_text()
def read_texts(data: Any, column: str | int | None, layout: Layout) -> Documents:
    """From a path, a DataFrame, or any sequence of texts."""
    if isinstance(data, str | os.PathLike):
        if os.path.isdir(data) and not (column and table_parts(data)):
            if column and layout.training:
                raise InputError(
                    f"{data}: is a folder of documents, which has no column {column!r}; leave out "
                    "--text, or in Python give text=True"
                )
            texts = folder_texts(os.fspath(data), layout.encoding)
            return Documents([*texts.values()], [*texts])
        names, lines = _file_rows(data, str(column or 1).casefold(), layout)
        filled = lines._replace(records=[each for each in lines.records if each[1]])
        if filled.records and (labelled := _of_rows(names, filled, column, layout)).labels:
            return labelled  # a row without even a label holds no place
        return _of_rows(names, lines, column, layout)
    if isinstance(data, pd.DataFrame):
        lines = Frame([*as_records(data.itertuples(index=False))], "the DataFrame")
        return _of_rows([*map(str, data.columns)], lines, column, layout, index_labels(data))
    values = pd.Series([*data] if isinstance(data, Iterable) else [data], dtype=object)
    if wrong := [type(each).__name__ for each in values.dropna() if not isinstance(each, str)]:
        raise InputError(f"expected texts, a table of them or a path, not {wrong[0]}")
    return Documents([*map(cell_text, values)], index_labels(data))


def index_labels(data: Any) -> list[Any] | None:
    """A pandas index names the rows, unless it only counts them or repeats, as after ``concat``."""
    if not isinstance(data, pd.Series | pd.DataFrame) or isinstance(data.index, pd.RangeIndex):
        return None
    numbers = pd.api.types.is_integer_dtype(data.index) and data.index.name is None
    return (RowNumbers if numbers else list)(data.index) if data.index.is_unique else None


def _file_rows(path: Any, column: str, layout: Layout) -> tuple[list[str], Frame]:
    def is_header(cells: list[str]) -> bool:
        return column in (cell.strip(' "').casefold() for cell in cells) and not column.isdecimal()

    def separator(lines: list[str]) -> str:
        top = [line for line in lines[:MOST_TITLES] if line.strip()] or [""]
        named = [(len(n.split(s)), s) for n in top for s in ",\t;|" if is_header(n.split(s))]
        if named:
            return max(named, key=lambda own: own[0])[1]
        prose = column == "1" and _is_prose(top[0]) and not OF_CELLS.match("\n".join(top))
        return "\t" if prose else max(",\t;|", key=top[0].count)  # a text on each line

    records, lines = whole_frame(path, layout, separator)
    source, stored = lines.source, bool(records) and not records[0][0]  # as Parquet's names are
    if not (filled := [n for n, (_, cells) in enumerate(records) if cells]):
        raise InputError(f"{source}: is empty; give a text in each row")
    place = int(column) if column.isdecimal() else 0
    first = next((n for n in filled if len(records[n][1]) >= place), filled[0])
    guessed = layout.header is None and place > 0 and not stored
    if layout.header is False or (guessed and not _has_header(records[first:], place, source)):
        names = [""] * max(len(cells) for _, cells in records)
        records = [*lines.without_titles(0 if layout.header is False else first).records]
    else:
        top = 0 if stored else lines.header_place(is_header)
        names, body = lines.under_header(first if top is None else top)
        records = [*body.records]
    if len(names) == 1:
        records = [(n, own and [(lines.separator or " ").join(own)]) for n, own in records]
    # In one column, a blank line is an empty text, unless the whole file is double-spaced.
    spaced = len(names) > 1 or not any(a[1] and b[1] for a, b in pairwise(records))
    kept = [each for each in records if not (spaced and isinstance(each[1], BlankLine))]
    return names, lines._replace(records=kept)


def _is_prose(text: str) -> bool:
    return len(text.split()) >= PROSE


def _has_header(records: Sequence[Record], place: int, source: str) -> bool:
    """Whether the first line names the columns, where the text's is given by its position."""
    (line, names), *rest = records[: MOST_TITLES * 5]
    first, *others = (
        cells[place - 1] if len(cells) >= place else "" for _, cells in [(line, names), *rest]
    )
    if any(name.casefold() in FAMILIAR or role(name) for name in names):
        return True
    shorter = len(first.split()) < np.median([len(text.split()) for text in others] or [0])
    if header := shorter and not _is_prose(first) and not any(map(is_number, names)):
        warn(f"{source}, line {line}: was taken for a header; if it is a text, give --no-header")
    elif not _is_prose(first) or first.endswith("?"):
        warn(f"{source}, line {line}: was taken for a text; if it is a header, give --header")
    return bool(header)


def _of_rows(
    names: list[str], lines: Frame, column: str | int | None, layout: Layout, labels: Any = None
) -> Documents:
    """x is the column that was chosen, or one that is plainly an id."""
    source, chosen = lines.source, layout.columns.x
    if column is None and len(names) > 1:
        raise InputError(f"{source}: has the columns {', '.join(names)}; give the text's (--text)")
    if not (cells := [*zip(*(row for _, row in lines.padded(len(names))), strict=True)]):
        raise InputError(f"{source}: has a header and no texts; give a text in each row")
    at, size = position_of(str(column or 1), names, source), len(cells[0])
    usual = [n for n, name in enumerate(names) if (name or n + 1) in layout.columns.usual[:1]]
    ids = (n for n, own in enumerate(names) if own.casefold() == "id" or role(own) == "x")
    plain = [n for n in ids if n != at and len({*cells[n]} - {""}) == size]
    plain = [n for n in plain if all(len(cell.split()) < LONG_TEXT for cell in cells[n])]
    if places := [position_of(str(chosen), names, source)] if chosen else (usual or plain)[:1]:
        labels = [row[places[0]] for _, row in lines.padded(len(names), ("x", places[0]))]
    further = {name: cells[n] for name, n in layout.columns.further(names, source).items()}
    values = by_label(pd.DataFrame(further, labels or range(1, size + 1))) if further else None
    texts = [text.replace(LIST, " ") for text in cells[at]]
    return Documents(texts, labels, values, tuple(names[n] or n + 1 for n in places))
