"""Co-occurrences with their labels: as a list of pairs, and as a sparse table."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.locks import exclusive
from pgmm.features.tables.counts import LARGEST_COUNT

MOST_LABEL_TEXT = 90_000_000


@contextmanager
def any_text() -> Iterator[None]:
    """Keep pandas from storing text with Arrow, which refuses bytes that are not UTF-8."""
    with exclusive(), pd.option_context("mode.string_storage", "python"):
        yield


def label_text(label: Hashable) -> str:
    """What labels are matched by, so that 7, 7.0 and "7" are one label, and "007" another."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return normalize("NFC", str(label))


def factorize(labels: Array, *, keep_missing: bool = False) -> tuple[Array, Array]:
    """That of pandas, which before 3.1 takes all texts that are not UTF-8 for the same.

    It does so only where there is nothing but text, so a ``None`` is put beside them.
    """
    padded = np.concatenate([labels, np.array([None])]) if labels.dtype.kind in "OU" else labels
    codes, distinct = pd.factorize(padded, use_na_sentinel=not keep_missing)
    return codes[: len(labels)], distinct


def find_labels(labels: Iterable[Hashable], among: pd.Index) -> Array:
    """The position of each label, or -1 where it is not there."""
    codes, distinct = factorize(pd.Series(labels, dtype=object).to_numpy(), keep_missing=True)
    positions = {label_text(label): position for position, label in enumerate(among)}
    found = [positions.get(label_text(label), -1) for label in distinct]
    return np.array(found, dtype=np.int64)[codes]


def check_label_text(size: int, what: str = "the labels") -> None:
    """Refuse so many bytes of labels, if a model file's header of 100 MB cannot hold them."""
    if size > MOST_LABEL_TEXT:
        raise InputError(f"{what} hold over {MOST_LABEL_TEXT // 10**6} MB of text; give fewer")


def check_counts(values: Any) -> Array:
    """The values as floats, if they can be counts."""
    if np.iscomplexobj(values):
        raise InputError("Complex data not supported; give counts")
    try:
        counts = np.asarray(values, dtype=np.float64)
    except ValueError as error:
        raise InputError(f"counts must be numbers ({error})") from error
    if not np.isfinite(counts).all():
        raise InputError("counts must be finite, but there is a NaN or inf; fill in or drop it")
    if (counts < 0).any():
        raise InputError(f"Negative values in data, such as {counts.min():g}; give counts")
    if (counts > LARGEST_COUNT).any():
        raise InputError(f"a count of {counts.max():g} is above {LARGEST_COUNT:g}; scale them down")
    return counts


class Table:
    """How often each x occurred with each y. Rows and columns may be empty.

    Args:
        counts: a sparse matrix or an array, x by y. It is copied.
        x_labels, y_labels: distinct labels; by default the positions 0, 1, 2 and so on.

    Attributes:
        named: for x and for y, whether labels were given. Others are matched by position.
        covariates: further columns that were read with the pairs, with x as their index.
        new: whether its rows, though numbered, are none of a model's training rows.
        texts, unknown: of documents, each row's, and how many of their words were left out.
    """

    new = weighted = False
    texts: Sequence[str] = ()
    covariates: pd.DataFrame | None = None
    unknown = 0.0
    columns: tuple[str | int, ...] = ()  # that of x, in a file of texts or baskets
    separator: str | None = None  # of a file of baskets

    def __init__(self, counts: Any, x_labels: Any = None, y_labels: Any = None) -> None:
        if not sparse.issparse(counts):
            counts = check_counts(counts)
        if counts.ndim != 2:
            raise InputError(f"Expected a 2D table, got shape {counts.shape}. Reshape your data")
        entries = sparse.coo_array(counts)
        self.counts = sparse.csr_array((check_counts(entries.data), entries.coords), entries.shape)
        self.counts.eliminate_zeros()
        self.x_labels = _checked_labels("x", x_labels, self.shape[0])
        self.y_labels = _checked_labels("y", y_labels, self.shape[1])
        self.named = x_labels is not None, y_labels is not None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of x and of y."""
        return int(self.counts.shape[0]), int(self.counts.shape[1])

    def pairs(self) -> "Pairs":
        """The non-zeros, row by row."""
        entries = self.counts.tocoo()
        x, y = self.x_labels.to_numpy(), self.y_labels.to_numpy()
        return Pairs(x[entries.row], y[entries.col], entries.data)

    def __repr__(self) -> str:
        return "Table({} x, {} y, {:g} observations)".format(*self.shape, self.counts.sum())


class Pairs(NamedTuple):
    """Labelled pairs in the order given. A pair may be repeated.

    Attributes:
        columns: the names or positions of the columns that x, y and the count came from.
    """

    x: Array
    y: Array
    counts: Array
    columns: tuple[str | int, ...] = ()

    def table(self) -> Table:
        """Add up repeated pairs. Labels are sorted, so the pairs' order does not matter."""
        rows, x_labels = encode_labels("x", self.x)
        columns, y_labels = encode_labels("y", self.y)
        values = check_counts(self.counts), (rows, columns)
        return Table(sparse.coo_array(values, (len(x_labels), len(y_labels))), x_labels, y_labels)


@any_text()
def encode_labels(side: str, labels: Array) -> tuple[Array, pd.Index]:
    """Each label's place among the distinct ones, and those in order."""
    codes, distinct = factorize(labels)
    if (codes < 0).any():
        remedy = "drop it, or for a word such as NA, read the file with keep_default_na=False"
        raise InputError(f"pair {np.argmin(codes)} (from 0) has no {side}; {remedy}")
    by_text = {label_text(label): label for label in distinct[::-1]}
    ordered = pd.Index([by_text[text] for text in sorted(by_text, key=_order)], tupleize_cols=False)
    return find_labels(distinct, ordered)[codes], ordered


def _order(text: str) -> tuple[bool, int, str]:
    """Whole numbers by value, and then other text."""
    number = text.isascii() and text.isdecimal()
    return not number, len(text) if number else 0, text


@any_text()
def _checked_labels(side: str, labels: Any, size: int) -> pd.Index:
    if labels is None:
        return pd.RangeIndex(size)
    index: pd.Index = pd.Index([*labels], tupleize_cols=False)
    if len(index) != size:
        raise InputError(f"expected {size} {side} labels, got {len(index)}")
    if (repeated := pd.Index([*map(label_text, index)]).duplicated()).any():
        raise InputError(f"the {side} label {index[repeated][0]!r} is used twice; rename one")
    return index
