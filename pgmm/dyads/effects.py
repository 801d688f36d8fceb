"""What covariates do to the classes' expected shares, under the posterior of the effects."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.dyads.fitted import FittedDyads
from pgmm.dyads.listings import interval_of
from pgmm.features.tables.covariates import Covariates
from pgmm.features.tables.dates import as_dates
from pgmm.features.tables.table import any_text

MOST_ROWS = 2000  # that stand for the others in an average
POINTS = 25  # of a trend


class _ExpectedShares:
    """The mean of softmax(features @ effects) over rows like the training rows, for each draw.

    Those rows are a sample, so each draw weighs them as in ``drawn_share``.
    """

    def __init__(self, fitted: FittedDyads) -> None:
        self.covariates, self.draws = covariates_of(fitted), fitted.effect_draws
        features = fitted.rows.fits[0].program.features.numpy()  # type: ignore[attr-defined]
        order = np.lexsort(features.T[::-1])  # so that each level keeps its share of the rows
        each = len(order) / (count := min(len(order), MOST_ROWS))
        self.rows = features[order[((np.arange(count) + 0.5) * each).astype(int)]]
        weights = np.random.default_rng(0).dirichlet(np.full(count, each), len(self.draws))
        self.weights = torch.from_numpy(weights)

    def __call__(self, features: Array) -> Tensor:
        distinct, places = map(torch.from_numpy, np.unique(features, axis=0, return_inverse=True))
        weights = self.weights.new_zeros(len(self.draws), len(distinct))
        weights.index_add_(1, places.flatten(), self.weights)
        draws = zip(weights, self.draws, strict=True)
        return torch.stack([own @ (distinct @ effects).softmax(1) for own, effects in draws])

    def given(self, column: str, value: str | Array) -> Tensor:
        """If the rows had this level or these numbers, and kept their other covariates."""
        return self(self.covariates.changed(self.rows, column, value))


def covariates_of(fitted: FittedDyads) -> Covariates:
    """Those of a model that must have some."""
    if fitted.initialiser.covariates is None:
        raise InputError("this model has no covariates; fit it with some (--covariates)")
    return fitted.initialiser.covariates


@any_text()
def effects_table(fitted: FittedDyads) -> pd.DataFrame:
    """For each class and term, the change in its expected share."""
    shares, changes = _ExpectedShares(fitted), {}
    covariates, usual = shares.covariates, shares(shares.rows)
    for name, column in covariates.columns.items():
        for level in column["levels"] or ():
            changes[f"{name}={level}"] = shares.given(name, level) - usual
        if not column["levels"]:
            own, half = covariates.numbers(shares.rows, name), column["scale"][0] / 2
            changes[name] = shares.given(name, own + half) - shares.given(name, own - half)
    return _summary(fitted, "term", pd.Index([*changes]), torch.stack([*changes.values()], 2))


def trend_table(fitted: FittedDyads, name: str) -> pd.DataFrame:
    """For each class, its expected share at even steps over the range of a number or date."""
    columns = covariates_of(fitted).columns
    if name not in (ordered := [each for each, own in columns.items() if not own["levels"]]):
        raise InputError(f"a trend is over a number or a date, not {name!r}; choose from {ordered}")
    shares = _ExpectedShares(fitted)
    seen = shares.covariates.numbers(shares.rows, name)
    points = np.linspace(seen.min(), seen.max(), POINTS)
    draws = torch.stack([shares.given(name, np.array([point])) for point in points], 2)
    values = as_dates(points) if "day_first" in columns[name] else pd.Index(points)
    return _summary(fitted, "value", values, draws)


def _summary(fitted: FittedDyads, heading: str, entries: pd.Index, draws: Tensor) -> pd.DataFrame:
    """Of ``(draws, classes, entries)``."""
    flat = draws.flatten(1).numpy()
    classes, places = np.divmod(np.arange(flat.shape[1]), len(entries))
    low, high = interval_of(flat)
    listed = {"cluster": classes, heading: entries[places], "estimate": flat.mean(0)}
    names = np.array(fitted.names(), object)[classes]
    return pd.DataFrame(listed | {"low": low, "high": high, "name": names})
