"""A fitted dyadic model: its probabilities, and inference for new rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.features.tables.table import Table, find_labels
from pgmm.inference.dyadic.covariate_initialiser import CovariateInitialiser
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.finishing import untempered
from pgmm.inference.dyadic.initialiser import Initialiser, Settings, for_prediction
from pgmm.inference.dyadic.predicting import ensemble_at
from pgmm.models.dyadic.distributions import Mixture
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.families.base import Parameters


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows under every member of an ensemble. Classes are those of the first."""

    fits: list[DyadicFit]

    @cached_property
    def mixtures(self) -> list[Mixture]:
        """The P(y|x) of each member of the ensemble."""
        mixtures = (fit.program.mixture(fit.parameters, fit.memberships) for fit in self.fits)
        return [Mixture(*map(normalised, mixture)) for mixture in mixtures]

    @cached_property
    def memberships(self) -> Tensor:
        """P(a|x) for aspects, and the posterior over clusters otherwise."""
        memberships = self.fits[0].memberships
        return normalised(memberships["cluster" if "cluster" in memberships else "aspect"])

    def at(self, x: Tensor, y: Tensor) -> Tensor:
        """P(y|x) for these pairs."""
        return ensemble_at(self.mixtures, x, y)

    def dense(self, x: Tensor) -> Tensor:
        """P(y|x) for these rows and every y."""
        total = sum(weights[x] @ items for weights, items in self.mixtures)
        return torch.as_tensor(total) / len(self.fits)


@dataclass(frozen=True, eq=False)
class FittedDyads:
    """The fits with their training pairs. ``record`` is JSON about how they were learnt."""

    initialiser: Initialiser
    training: Dyads
    settings: Settings
    rows: Rows
    record: dict[str, Any]
    draws: Parameters = field(default_factory=dict)
    preprocessor: Preprocessor = field(default_factory=Preprocessor)
    title: str = "the model"  # its estimator's, for messages

    def problem(
        self, dyads: Dyads | None, tempered: bool, open_settings: list[str]
    ) -> DyadicProblem:
        """The likeliest fit's program on a table. Other rows than training's are folded in."""
        fit, training = self.rows.fits[0], self.training
        if dyads is None or dyads.same_as(training):
            dyads = training
        elif dyads.total:
            fit = self.fold_in(dyads).fits[0]
        else:
            raise InputError("no observation has a y that the model knows; check the columns")
        settings = self.settings if tempered else untempered(self.settings, {})
        problem = self.initialiser.problem(fit, dyads, settings)
        problem.open_settings = () if tempered else open_settings
        return problem

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The columns that shape the rows' priors."""
        return (
            (*self.initialiser.covariates.columns,)
            if isinstance(self.initialiser, CovariateInitialiser)
            else ()
        )

    @cached_property
    def x_share(self) -> Tensor:
        """Each x's share of the training observations, P(x)."""
        return self.training.row_totals / self.training.total

    @cached_property
    def y_share(self) -> Tensor:
        """P(y) under the model."""
        shares = [self.x_share @ weights @ items for weights, items in self.rows.mixtures]
        return torch.stack(shares).mean(0)

    def fold_in(self, dyads: Dyads) -> Rows:
        """Infer rows from their own observations."""
        fits = []
        for fit in self.rows.fits:
            kind = next(iter(fit.memberships.values())).dtype
            rows = replace(dyads, count=dyads.count.to(kind))
            folded = self.initialiser.fold_in(fit, rows, self.settings, self.training)
            fits.append(for_prediction(folded, rows, self.settings, self.training))
        return Rows(fits)

    def conditional(self, x: Array, y: Array) -> Array:
        """P(y|x) by position. An unseen x, -1, gets P(y), and an unseen y gets 0."""
        rows, columns = (torch.from_numpy(np.maximum(each, 0)) for each in (x, y))
        known, marginal = self.rows.at(rows, columns), self.y_share[columns]
        return np.where(y < 0, 0, np.where(x < 0, marginal.numpy(), known.numpy()))

    def find_rows(self, table: Table) -> Array:
        """Each row's position in training, or -1.

        Rows without labels are the training rows if there are as many, and else all new.
        """
        size = table.shape[0]
        if table.named[0]:
            return find_labels(table.x_labels, self.training.x_labels)
        return (
            np.arange(size)
            if size == self.training.shape[0] and not table.new
            else np.full(size, -1)
        )

    def find_columns(self, table: Table) -> Array:
        """Each column's position in training, or -1."""
        size, expected = table.shape[1], self.training.shape[1]
        if table.named[1]:
            return find_labels(table.y_labels, self.training.y_labels)
        if size != expected:
            raise InputError(
                f"X has {size} features, but {self.title} is expecting {expected} features as "
                "input; give the training columns, or label them"
            )
        return np.arange(size)

    def unseen_total(self, table: Table) -> float:
        """How many observations have a y that training lacks."""
        return float(table.counts.sum(0)[self.find_columns(table) < 0].sum())

    def align(self, table: Table) -> Dyads:
        """The table under the training columns. Observations of an unseen y are dropped."""
        entries = table.counts.tocoo()
        columns = self.find_columns(table)[entries.col]
        kept, shape = columns >= 0, (table.shape[0], self.training.shape[1])
        counts = sparse.coo_array((entries.data[kept], (entries.row[kept], columns[kept])), shape)
        labels = table.x_labels
        if not table.named[0]:  # a factor on training rows must not reach new ones by position
            same = shape == self.training.shape and not table.new
            labels = self.training.x_labels if same else pd.RangeIndex(-shape[0], 0)
        known = self.training.y_labels
        described = table.covariates
        if table.new and described is not None:
            described = described.set_axis(labels.astype(str))
        return replace(Dyads.of(counts), x_labels=labels, y_labels=known, covariates=described)


def normalised(table: Tensor) -> Tensor:
    """In float64, with rows that sum to one at that precision."""
    table = table.double()
    return table / table.sum(-1, keepdim=True)
