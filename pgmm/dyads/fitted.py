"""A fitted dyadic model: its probabilities, and inference for new rows."""

import re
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
from pgmm._runtime.threads import own_threads
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.features.tables.table import Table, find_labels
from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.finishing import untempered
from pgmm.inference.dyadic.initialiser import Initialiser, Settings, for_prediction
from pgmm.inference.dyadic.predicting import ensemble_at
from pgmm.inference.dyadic.sampling import SWEEPS, SampledInitialiser, posterior_mean
from pgmm.models.dyadic.distributions import Mixture
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.hierarchy import Hierarchy
from pgmm.models.families.base import Parameters

NAMING = 3  # items name a class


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
    given_names: dict[str, dict[int, str]] = field(default_factory=dict)  # by side and class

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
        return (*self.initialiser.covariates.columns,) if self.initialiser.covariates else ()

    @cached_property
    def effect_draws(self) -> Tensor:
        """A tempered fit has kept none, so a chain is run with its P(y|a) held."""
        fit, training = self.rows.fits[0], self.training
        if fit.draws:
            return fit.draws["effects"]
        if training.count.frac().any():
            raise InputError(
                "the effects' posterior needs whole counts, and this model's have fractions, as "
                "tf-idf weights do; fit it with the default weighting"
            )
        initialiser = self.initialiser
        sampler = SampledInitialiser(initialiser.factors, covariates=initialiser.covariates)
        problem = sampler.problem(sampler.after(fit, training, {}), training, {})
        with own_threads():
            draws = posterior_mean(
                problem, SWEEPS, 0, held=("y_given_aspect", "y_concentration")
            ).draws
        assert draws
        return draws["effects"]

    def names(self, side: str = "x") -> list[str]:
        """Of each class or node, or with ``"y"`` of the two-sided model's clusters of y."""
        side = side if "y_cluster" in self.rows.fits[0].memberships else "x"
        given, labels = self.given_names.get(side, {}), self.training.y_labels
        return [
            given.get(number) or ", ".join(map(str, labels[own]))
            for number, own in enumerate(self.telling_items(NAMING, side).numpy())
        ]

    def profiles(self, side: str = "x") -> tuple[Tensor, Tensor]:
        """Each class's share of the observations, and its P(y|class).

        For the side ``"y"`` they are of the two-sided model's clusters of y.
        """
        if side == "y":
            seen = self.training.transposed.row_totals / self.training.total
            joint = normalised(self.rows.fits[0].memberships["y_cluster"]).T * seen
            return joint.sum(1), normalised(joint + 1e-300)
        weights, items = self.rows.mixtures[0]
        return self.x_share @ weights, items

    def telling_items(self, count: int, side: str = "x") -> Tensor:
        """For each class, the positions of the y that add most to its divergence from P(y)."""
        (shares, items), program = self.profiles(side), self.rows.fits[0].program
        relevance = items * (items / (shares @ items)).log()
        if isinstance(program, Hierarchy) and len(items) > 1:
            # A root holds what all rows share, so it is shown by what is frequent in it.
            roots = [node for node, parent in enumerate(program.parents) if parent == -1]
            relevance[roots] = items[roots]
        used = (self.training.transposed.row_totals > 0).nonzero()[:, 0]
        return used[(relevance + 1e-9 * items)[:, used].topk(min(count, len(used))).indices]

    @cached_property
    def x_share(self) -> Tensor:
        """Each x's share of the training observations, P(x)."""
        return self.training.row_totals / self.training.total

    @cached_property
    def row_shares(self) -> Tensor:
        """Each class's share of the rows that are not empty. A node has those of its leaves."""
        shares = self.rows.memberships[self.training.row_totals > 0].mean(0)
        if not isinstance(program := self.rows.fits[0].program, Hierarchy):
            return shares
        below = shares.new_zeros(len(program.parents))
        for share, path in zip(shares, program.paths, strict=True):
            below[path] += share
        return below

    @property
    def nouns(self) -> tuple[str, str]:
        """What the x and the y are called, in the plural."""
        if self.preprocessor.text or self.preprocessor.baskets:
            return ("documents", "words") if self.preprocessor.text else ("baskets", "items")
        x, y = [*self.record["columns"], "", ""][:2]
        return _plural(x) or "rows", _plural(y) or "items"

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


def _plural(column: object) -> str | None:
    """Of a column's name that is one plain word, as ``user`` and ``movieId`` are."""
    if not (found := re.fullmatch(r"([A-Za-z][a-z]{2,15}?)(?:[_ ]id|[_ ]?I[Dd])?", str(column))):
        return None
    word = re.sub(r"(?<=[^aeiou])y$", "ie", found[1].lower())
    return None if word == "none" else word if word.endswith("s") else f"{word}s"


def normalised(table: Tensor) -> Tensor:
    """In float64, with rows that sum to one at that precision."""
    table = table.double()
    return table / table.sum(-1, keepdim=True)
