"""What is known of each x besides its pairs, as numbers for a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.tables.counts import MAYBE_THOUSANDS
from pgmm.features.tables.frame import cell_text, warn
from pgmm.features.tables.table import Pairs, Table, any_text, find_labels, label_text

MOST_LEVELS = 200
NO_NUMBER = {"na", "n/a", "nan", "null"}


@any_text()
def by_label(values: pd.DataFrame) -> pd.DataFrame:
    """One line for each label of the index, as text. A blank gives way to a value."""
    cells = values.astype(object).map(lambda value: label_text(cell_text(value)).strip() or None)
    cells.index = pd.Index([*map(label_text, values.index)])
    groups = cells.set_axis([*map(str, values.columns)], axis=1).groupby(level=0, sort=False)
    if len(several := np.argwhere(groups.nunique().to_numpy() > 1)):
        x, name = groups.first().index[several[0, 0]], str(values.columns[several[0, 1]])
        raise InputError(f"the x {x!r} has several values of {name!r}; give each x one")
    return groups.first()


class DescribedPairs(Pairs):
    """Pairs with the further values that stood on their lines, whose index is x."""

    covariates: pd.DataFrame

    @classmethod
    def of(cls, pairs: Pairs, values: pd.DataFrame) -> Pairs:
        """The plain pairs, if there are no further columns."""
        if not len(values.columns):
            return pairs
        (both := cls(*pairs)).covariates = by_label(values)
        return both

    def table(self) -> Table:
        (table := super().table()).covariates = self.covariates
        return table


@dataclass(frozen=True, eq=False)
class Covariates:
    """Numbers are standardised, and any other value gets a column. A blank is the average.

    Attributes:
        columns: by name, the ``levels`` or ``None``, and each feature's ``mean`` and ``scale``.
        labels, features: the x that are known, and a line of features for each.
    """

    columns: dict[str, dict[str, Any]]
    labels: pd.Index
    features: Array

    @classmethod
    def of(cls, values: pd.DataFrame, training: pd.Index) -> Self:
        """Encode what ``by_label`` gives, with the scales of the training rows."""
        places = find_labels(training, values.index)
        if (places < 0).all():
            raise InputError(f"the covariates lack every x, as {training[0]!r}; make x their index")
        columns = {}
        for name, cells in values.iloc[places[places >= 0]].items():
            levels = _levels(str(name), cells.dropna())
            raw = _raw(str(name), cells, levels)
            scale = np.ones(raw.shape[1]) if levels else np.nanstd(raw, 0)
            own = {"mean": np.nanmean(raw, 0).tolist(), "scale": scale.tolist()}
            columns[str(name)] = {"levels": levels, **own}
        return cls(columns, values.index, _encoded(columns, values))

    @property
    def names(self) -> list[str]:
        """The name of each column of the design matrix."""
        levels = ((name, each) for name, c in self.columns.items() for each in c["levels"] or [""])
        return [f"{name}={level}" if level else name for name, level in levels]

    def extended(self, values: pd.DataFrame | None) -> "Covariates":
        """A copy that knows these x too. Their values replace any that were known."""
        if values is None or not {*self.columns} <= {*values.columns}:
            return self
        kept = find_labels(self.labels, values.index) < 0
        features = np.vstack([self.features[kept], _encoded(self.columns, values)])
        return Covariates(self.columns, self.labels[kept].append(values.index), features)

    def at(self, labels: pd.Index) -> Array:
        """The features of these x, after a column of ones."""
        places = find_labels(labels, self.labels)
        if unknown := int((places < 0).sum()):
            warn(f"{unknown} x have no {', '.join(self.columns)}, and count as average")
        features = np.where(places[:, None] < 0, 0, self.features[places])
        return np.hstack([np.ones((len(labels), 1)), features])


def _encoded(columns: dict[str, dict[str, Any]], values: pd.DataFrame) -> Array:
    parts = [(_raw(k, values[k], c["levels"]) - c["mean"]) / c["scale"] for k, c in columns.items()]
    return np.asarray(np.nan_to_num(np.hstack(parts)))


def _numbers(cells: pd.Series) -> tuple[Array, Array]:
    """The cells as numbers, and which are filled with something else."""
    texts = cells.fillna("").tolist()
    if any("," in text for text in texts):
        texts = ["" if MAYBE_THOUSANDS.fullmatch(t) else t.replace(",", ".") for t in texts]
    numbers = np.asarray(pd.to_numeric(np.array(texts, object), errors="coerce"), float)
    blank = [pd.isna(cell) or cell.casefold() in NO_NUMBER for cell in cells]
    return numbers, ~np.isfinite(numbers) & ~np.array(blank, bool)


def _levels(name: str, cells: pd.Series) -> list[str] | None:
    numbers, others = _numbers(cells)
    numeric = np.isfinite(numbers).sum() > others.sum()
    distinct = len(np.unique(numbers[np.isfinite(numbers)])) if numeric else cells.nunique()
    if distinct < 2:
        raise InputError(f"the covariate {name!r} does not vary; leave it out")
    if not numeric and distinct > MOST_LEVELS:
        fault = f"has {distinct} values that are not numbers, such as {cells[others].iloc[0]!r}"
        raise InputError(f"the covariate {name!r} {fault}; group them into at most {MOST_LEVELS}")
    return None if numeric else sorted(cells.unique())


def _raw(name: str, cells: pd.Series, levels: Sequence[str] | None) -> Array:
    if levels:
        known = np.array([*map(label_text, levels)], object)
        ones = cells.fillna("").to_numpy(object)[:, None] == known
        return np.where(ones.any(1, keepdims=True), ones, np.nan)
    numbers, others = _numbers(cells)
    if others.any():
        fault = f"holds numbers, but {cells[others].iloc[0]!r} for the x {cells.index[others][0]!r}"
        raise InputError(f"the covariate {name!r} {fault}; give a plain number, or a blank")
    return numbers[:, None]
