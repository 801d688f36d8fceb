"""A trial grows one aspect and measures it. Trials are independent, so workers can share them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.progress import silent
from pgmm.inference.grammar.em import aspect_ratios
from pgmm.inference.grammar.pursuit.checkpoint import Checkpoint
from pgmm.inference.grammar.pursuit.growth import Growth, Step
from pgmm.inference.grammar.pursuit.ordering import chain_order
from pgmm.inference.grammar.pursuit.structure import Nodes, StructureFit
from pgmm.inference.problem import validation
from pgmm.models.grammar.scenes import Scenes

FIRST_PHOTOS, GROWTH_PHOTOS = 60, 150  # on which an aspect is found, and then completed
FEWEST_PHOTOS = 5  # in which an aspect is sought
WIDER = 1.25  # times the photos that it was found in: with so many, it is completed on them
CLAIM = 0.25  # of an aspect's usual score: a photo that reaches it is explained


class AspectTrial(NamedTuple):
    """Where to seek an aspect, and from what.

    Attributes:
        opening: one of ``Pursuit.openings``, or nodes to go on from.
        competing_scores: each photo's log ratio under the aspects that there are already.
    """

    images: Tensor
    opening: str | Nodes
    competing_scores: Array
    seed: int


class Candidate(NamedTuple):
    """An aspect with its log ratios: on each photo without its own part in the fit, and on nulls.

    Attributes:
        claims: the photos that it explains.
    """

    nodes: Nodes
    held: Array
    null: Array
    claims: Array
    history: list[Step]


@dataclass(frozen=True, eq=False)
class SearchContext:
    """All that trials share: the photos, and others without the object."""

    growth: Growth
    null: Scenes | None

    def portable(self) -> Self:
        """A copy for a worker, without the caller's progress bar and checkpoint."""
        return replace(self, growth=replace(self.growth, progress=silent, checkpoint=Checkpoint()))

    def run(self, trial: AspectTrial) -> Candidate | None:
        """Grow on a sample, and then on the photos that the aspect has come to explain."""
        growth = replace(self.growth, history=[*self.growth.history])
        given = trial.opening if isinstance(trial.opening, Nodes) else None
        if not given and len(trial.images) < min(FEWEST_PHOTOS, len(growth.scenes)):
            return None
        generator = torch.Generator().manual_seed(trial.seed)

        def sample(images: Tensor, most: int) -> Tensor:
            return images[torch.randperm(len(images), generator=generator)[:most]]

        with validation(growth.components.changes_story):
            own = sample(trial.images, GROWTH_PHOTOS if given else FIRST_PHOTOS)
            if (fit := (local := growth.on(own)).aspect(trial.opening)) is None:
                return None
            scores = self._scores(scored := fit, own, fit.parses.log_ratio.numpy())
            claims = scores >= CLAIM * np.median(scores[own.numpy()])
            won = torch.from_numpy(
                np.flatnonzero(claims & (scores > trial.competing_scores.clip(0)))
            )
            if not given and len(won) > WIDER * max(int(np.isin(won, own).sum()), FEWEST_PHOTOS):
                own, [nodes] = sample(won, GROWTH_PHOTOS), fit.aspects
                fit = (local := growth.on(own)).grow(nodes[chain_order(nodes.template)], seed=True)
            if (fit := local.steady(fit)) is not scored:
                scores = self._scores(fit, own, 0.0)
            for some, without in fit.folds(dp := growth.settings.dp):
                held = aspect_ratios(fit.grammar, without, fit.scenes[some], dp)
                scores[own[some].numpy()] = held[:, 0]
            null = self._ratios(fit, self.null) if self.null else scores[:0]
        history = growth.history[len(self.growth.history) :]
        return Candidate(fit.aspects[0], scores, null, claims, history)

    def _scores(self, fit: StructureFit, own: Tensor, known: Array | float) -> Array:
        """Every photo's log ratio, given those of the photos that were fitted."""
        scores = np.zeros(len(self.growth.scenes))
        scores[own.numpy()] = known
        if len(others := np.setdiff1d(np.arange(len(scores)), own)):
            scores[others] = self._ratios(fit, self.growth.scenes[torch.from_numpy(others)])
        return scores

    def _ratios(self, fit: StructureFit, scenes: Scenes) -> Array:
        return aspect_ratios(fit.grammar, fit.em.parameters, scenes, self.growth.settings.dp)[:, 0]
