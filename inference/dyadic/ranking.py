"""Choosing the aspect model's settings by how it ranks the y that a row has not had."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.dyadic.em import DyadicFit, DyadicProblem
from pgmm.inference.dyadic.initialiser import ROUGH, Initialiser, Settings, Sizes
from pgmm.inference.dyadic.initialisers import AspectInitialiser
from pgmm.inference.dyadic.temperatures import row_betas
from pgmm.inference.dyadic.tuning import FEWEST_HELD, Trial, Tuner
from pgmm.models.dyadic.distributions import Mixture
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.families.priors import Priors

HELD = 0.15  # of the distinct pairs
MOST_ROWS = 2000  # that are ranked for
LAST_RANK = 50  # nobody reads further, so any later place counts as this one
CELLS = 2**22  # that are held at once


@dataclass(frozen=True, eq=False)
class RankingInitialiser(AspectInitialiser):
    """Also has ``row_beta``, by which long rows count for less in the aspects.

    A few long rows hold most pairs, but a list is made for each row alike. It is not searched:
    the few steps of a trial do not show its effect, and a search ranked worse.
    """

    measure = "rank"  # its geometric mean
    search_steps = MappingProxyType({"beta": -0.16, "smoothing": 0.6})

    def defaults(self, dyads: Dyads, sizes: Sizes) -> Settings:
        return super().defaults(dyads, sizes) | {"row_beta": 0.5, "prediction_beta": 0.7}

    def only_raised(self, dyads: Dyads) -> set[str]:
        return set()

    def advance(
        self, fit: DyadicFit, dyads: Dyads, settings: Settings, steps: int, tolerance: float = ROUGH
    ) -> DyadicFit:
        return super().advance(fit, _levelled(dyads, settings), settings, steps, tolerance)

    def problem(self, fit: DyadicFit, dyads: Dyads, settings: Settings) -> DyadicProblem:
        return super().problem(fit, _levelled(dyads, settings), settings)


def best_size(attempt: Callable[[Sizes], Trial], largest: int) -> tuple[Trial, list[Trial]]:
    """The number of aspects is doubled until that has failed twice. Nobody has to read them."""
    trials: list[Trial] = []
    for size in sorted({min(2**power, largest) for power in range(1, largest.bit_length() + 1)}):
        trials.append(attempt((size,)))
        best = max(trials, key=lambda trial: trial.score)
        if size >= 4 * best.sizes[0]:
            break
    return best, trials


def _levelled(dyads: Dyads, settings: Settings) -> Dyads:
    if settings["row_beta"] == 1:
        return dyads
    count = dyads.count * row_betas(settings["row_beta"], dyads, dyads)[dyads.x]
    return replace(dyads, count=count * (dyads.total / count.sum()))


@dataclass(frozen=True, eq=False)
class RankingTuner(Tuner):
    """A held-out pair scores minus the log of its rank, and each row weighs the same."""

    @classmethod
    def of(
        cls,
        initialiser: Initialiser,
        dyads: Dyads,
        given: Settings,
        priors: Priors,
        random: np.random.Generator,
    ) -> Self | None:
        """Whole pairs are held out, since a row is never recommended what it has had."""
        ranked = torch.from_numpy(random.permutation(dyads.shape[0]) < MOST_ROWS)
        held = torch.from_numpy(random.random(len(dyads.x)) < HELD) & ranked[dyads.x]
        if held.sum() < FEWEST_HELD:
            return None
        dyads = replace(dyads, count=dyads.count.double()) if priors else dyads
        kept, pairs = dyads.with_counts(dyads.count * ~held), dyads.with_counts(held.double())
        weights = 1 / pairs.row_totals[pairs.x]
        # In these units the usual standard error of a weighted mean is right.
        pairs = pairs.with_counts(weights * weights.sum() / weights.square().sum())
        return cls(initialiser, kept, pairs, given, priors, random)

    def pair_scores(self, mixtures: list[Mixture]) -> Tensor:
        weights = torch.hstack([each.weights for each in mixtures])
        items, held = torch.vstack([each.items for each in mixtures]), self.held
        seen, ranks = self.kept.table().counts, []
        for rows in held.x.unique().split(max(CELLS // held.shape[1], 1)):
            chances = weights[rows] @ items
            chances.numpy()[seen[rows.numpy()].nonzero()] = 0
            best = chances.topk(min(LAST_RANK - 1, held.shape[1])).values
            own = torch.isin(held.x, rows)
            places = torch.searchsorted(rows, held.x[own])
            ranks.append(1 + (best[places] > chances[places, held.y[own], None]).sum(1))
        return -torch.cat(ranks).double().log()
