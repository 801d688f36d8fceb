"""What is known of each x besides its pairs, as numbers for a regression."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.tables.counts import MAYBE_THOUSANDS
from pgmm.features.tables.dates import days_of, is_day_first
from pgmm.features.tables.frame import cell_text, warn
from pgmm.features.tables.table import Pairs, Table, any_text, find_labels, label_text

MOST_LEVELS = 200
KNOTS = 5  # of the natural spline that a date gets, at its quantiles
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
    """Numbers and dates are standardised, and any other value gets a column.

    A blank is the average.

    Attributes:
        columns: by name, the ``levels`` or ``None``, and each feature's ``mean`` and ``scale``.
            A date also has ``day_first``, and ``knots`` whose inner ones each add a feature.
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
            raw = _raw(str(name), cells, kind := _kind(str(name), cells.dropna()))
            scale = np.ones(raw.shape[1]) if kind["levels"] else np.nanstd(raw, 0)
            columns[str(name)] = kind | {
                "mean": np.nanmean(raw, 0).tolist(),
                "scale": scale.tolist(),
            }
        return cls(columns, values.index, _encoded(columns, values))

    @property
    def names(self) -> list[str]:
        """The name of each column of the design matrix."""
        names = []
        for name, column in self.columns.items():
            splines = (f"{name} (spline {n})" for n in range(1, len(column["mean"])))
            names += [f"{name}={level}" for level in column["levels"] or ()] or [name, *splines]
        return names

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

    def numbers(self, features: Array, name: str) -> Array:
        """What a number or date was, in lines that ``at`` gave."""
        column = self.columns[name]
        return np.asarray(features[:, self._first(name)] * column["scale"][0] + column["mean"][0])

    def changed(self, features: Array, name: str, value: str | Array) -> Array:
        """Lines that ``at`` gave, with this level or these numbers in one covariate."""
        column, first, features = self.columns[name], self._first(name), features.copy()
        if isinstance(value, str):
            raw = _raw(name, pd.Series([label_text(value)], dtype=object), column)
        else:
            raw = _with_splines(value, column)
        features[:, first : first + raw.shape[1]] = (raw - column["mean"]) / column["scale"]
        return features

    def _first(self, name: str) -> int:
        before = [*self.columns.values()][: [*self.columns].index(name)]
        return 1 + sum(len(column["mean"]) for column in before)


def _encoded(columns: dict[str, dict[str, Any]], values: pd.DataFrame) -> Array:
    parts = [(_raw(k, values[k], c) - c["mean"]) / c["scale"] for k, c in columns.items()]
    return np.asarray(np.nan_to_num(np.hstack(parts)))


def _numbers(cells: pd.Series) -> tuple[Array, Array]:
    """The cells as numbers, and which are filled with something else."""
    texts = cells.fillna("").tolist()
    if any("," in text for text in texts):
        texts = ["" if MAYBE_THOUSANDS.fullmatch(t) else t.replace(",", ".") for t in texts]
    numbers = np.asarray(pd.to_numeric(np.array(texts, object), errors="coerce"), float)
    return numbers, _are_others(cells, numbers)


def _are_others(cells: pd.Series, numbers: Array) -> Array:
    blank = [pd.isna(cell) or cell.casefold() in NO_NUMBER for cell in cells]
    return np.asarray(~np.isfinite(numbers) & ~np.array(blank, bool))


def _kind(name: str, cells: pd.Series) -> dict[str, Any]:
    """A column is of numbers or of dates if most of its cells are."""
    (numbers, others), kind = _numbers(cells), dict[str, Any](levels=None)
    if np.isfinite(numbers).sum() > others.sum():
        distinct = np.unique(numbers[np.isfinite(numbers)])
    elif np.isfinite(days := days_of(cells, False)).sum() > _are_others(cells, days).sum():
        kind["day_first"] = is_day_first(name, cells)
        days = days_of(cells, kind["day_first"])
        distinct = np.unique(days := days[np.isfinite(days)])
        knots = np.unique(np.quantile(days, np.linspace(0, 1, KNOTS), method="nearest"))
        kind["knots"] = knots.tolist()
    elif len(distinct := cells.unique()) > MOST_LEVELS:
        fault = (
            f"has {len(distinct)} values that are not numbers, such as {cells[others].iloc[0]!r}"
        )
        raise InputError(f"the covariate {name!r} {fault}; group them into at most {MOST_LEVELS}")
    else:
        kind["levels"] = sorted(distinct)
    if len(distinct) < 2:
        raise InputError(f"the covariate {name!r} does not vary; leave it out")
    return kind


def _raw(name: str, cells: pd.Series, column: dict[str, Any]) -> Array:
    if column["levels"]:
        known = np.array([*map(label_text, column["levels"])], object)
        ones = cells.fillna("").to_numpy(object)[:, None] == known
        return np.where(ones.any(1, keepdims=True), ones, np.nan)
    dated = "day_first" in column
    numbers = days_of(cells, column["day_first"]) if dated else _numbers(cells)[0]
    if (others := _are_others(cells, numbers)).any():
        kind, form = (
            ("dates", "a date such as 2020-12-31") if dated else ("numbers", "a plain number")
        )
        fault = f"holds {kind}, but {cells[others].iloc[0]!r} for the x {cells.index[others][0]!r}"
        raise InputError(f"the covariate {name!r} {fault}; give {form}, or a blank")
    return _with_splines(numbers, column)


def _with_splines(numbers: Array, column: dict[str, Any]) -> Array:
    """The numbers, and for each inner knot the natural spline that is 1 at that knot alone."""
    if len(knots := column.get("knots", ())) < 3:
        return numbers[:, None]
    from scipy.interpolate import CubicSpline  # which is slow to import

    splines = CubicSpline(knots, np.eye(len(knots))[:, 1:-1], bc_type="natural")
    return np.column_stack([numbers, splines(numbers.clip(knots[0], knots[-1]))])
