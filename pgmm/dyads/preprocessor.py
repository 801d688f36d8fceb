"""How a model takes its data: as pairs, texts or baskets, and under which weighting."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.tables.baskets import read_baskets
from pgmm.features.tables.columns import Layout
from pgmm.features.tables.inputs import recognise
from pgmm.features.tables.table import Pairs, Table
from pgmm.features.tables.texts import Text, read_texts

WEIGHTINGS = "bursts", "counts", "presence", "tfidf"


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """How data are read and weighted. The training data fix it, and it serves for all later data.

    Attributes:
        separator: that of the training baskets.
        numbered: whether the training rows had no labels, so that no later row is one of them.
        rarity: for tf-idf, each training y's weight.
        excerpts: the starts of typical texts by row, if a file held some. They are never saved.
    """

    text: Text | None = None
    baskets: bool = False
    weighting: str = "counts"
    separator: str | None = None
    numbered: bool = False
    rarity: Array | None = None
    excerpts: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Preprocessor":
        """The preprocessor that an estimator's arguments ask for."""
        text, weighting = arguments["text"], arguments["weighting"]
        if not isinstance(text, Text | str | int | None):
            raise InputError(f"text must be a column's name, True or a pgmm.Text, not {text!r}")
        if not isinstance(text, Text):
            text = Text(None if text is True else text) if text else None
        if text and arguments["baskets"]:
            raise InputError("a file holds texts or baskets; give only one of --text and --baskets")
        if weighting not in (None, *WEIGHTINGS):
            raise InputError(f"weighting must be one of {[*WEIGHTINGS]}, not {weighting!r}")
        return cls(
            text, bool(arguments["baskets"]), weighting or ("presence" if text else "counts")
        )

    def read(self, data: Any, layout: Layout, vocabulary: pd.Index | None = None) -> Pairs | Table:
        """A table that is already one passes as it is."""
        if isinstance(data, Pairs | Table) or sparse.issparse(data):
            return recognise(data)
        if self.text:
            table = self.text.counted(read_texts(data, self.text.column, layout), vocabulary)
        elif self.baskets:
            table = read_baskets(data, layout, self.separator, vocabulary)
        else:
            return recognise(data, layout)
        if self.numbered and not layout.columns.x:
            table.named, table.new = (False, table.named[1]), True
        return table

    def fitted_to(self, table: Table) -> "Preprocessor":
        """A copy with what the training table fixes: the separator, and tf-idf's weights."""
        rarity = None
        if self.weighting == "tfidf":
            present = np.bincount(table.counts.indices, minlength=table.shape[1])
            rarity = np.log((1 + table.shape[0]) / (1 + present)) + 1
            unscaled = replace(self, rarity=rarity).weighted(table, np.arange(table.shape[1]))
            rarity = rarity * table.counts.nnz / max(unscaled.counts.sum(), 1e-300)
        return replace(self, separator=table.separator, numbered=table.new, rarity=rarity)

    def weighted(self, table: Table, columns: Array) -> Table:
        """``columns`` gives each y's place in training, or -1."""
        if self.weighting in ("bursts", "counts") or table.weighted:
            return table
        table, counts = copy.copy(table), table.counts.copy()
        if self.rarity is None:
            counts.data[:] = 1
        else:
            often = np.where(counts.data > 1, 1 + np.log(counts.data), counts.data)
            counts.data = often * self._rarity_of(columns[counts.indices])
        table.counts, table.weighted = counts, True
        return table

    def unweighted(self, weights: sparse.csr_array) -> sparse.csr_array:
        """Counts that would get these weights, of a table whose columns begin with training's."""
        counts = weights.copy()
        if self.rarity is not None:
            often = counts.data / self._rarity_of(counts.indices)
            counts.data = np.where(often > 1, np.exp(often - 1), often)
        return counts

    def _rarity_of(self, columns: Array) -> Array:
        assert self.rarity is not None
        known = (columns >= 0) & (columns < len(self.rarity))
        return np.asarray(np.where(known, self.rarity[columns * known], self.rarity.max()))

    def described(self) -> dict[str, Any]:
        """The settings as JSON values, without tf-idf's weights and the excerpts."""
        text = self.text and asdict(self.text) | {
            "max_df": self.text.max_df and float(self.text.max_df)
        }
        return {
            "text": text,
            "baskets": self.baskets,
            "weighting": self.weighting,
            "separator": self.separator,
            "numbered": self.numbered,
        }

    @classmethod
    def restored(cls, header: Mapping[str, Any], rarity: Array | None) -> "Preprocessor":
        """The preprocessor that a file's header describes."""
        plain = header["intake"]
        if (plain["weighting"] == "tfidf") != (rarity is not None):
            raise ValueError("its weighting has no weights")
        excerpts = {int(row): str(text) for row, text in header["excerpts"].items()}
        text = Text(**plain["text"]) if plain["text"] else None
        return cls(**{**plain, "text": text}, rarity=rarity, excerpts=excerpts)
