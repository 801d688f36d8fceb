"""Structure induction (figure 9): extend by OR and by AND while the score rises."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pgmm.features.errors import InputError
from pgmm.features.runtime import Progress, silent
from pgmm.inference.grammar_em import grammar_posterior
from pgmm.inference.pursuit.alignment import Alignment, separation
from pgmm.inference.pursuit.extensions import propose_nodes
from pgmm.inference.pursuit.ordering import chain_order
from pgmm.inference.pursuit.settings import Pursuit
from pgmm.inference.pursuit.structure import Fit, Nodes, assemble
from pgmm.inference.pursuit.triplets import propose_aspects
from pgmm.inference.pursuit.words import Words
from pgmm.models.grammar.grammar import Components
from pgmm.models.grammar.scenes import Scenes

SCREENED, SURVIVORS = 48, 4  # triplets that get one pass, and that go on to EM
SCREENING_PHOTOS = 48
GROWTH_PHOTOS = 200  # a new aspect grows on at most this many
WORST_SHARE = 0.4  # of the photos, in which a further aspect is sought
FEWEST_PHOTOS, LEAST_SHARE = 5, 0.05  # that an aspect must explain
LEAST_OBSERVED = 0.15
MERGED = 0.6  # of the spacing: nodes that EM draws closer than this are one node
MOST_SHARED = 0.08  # of the photos, in which two nodes may take the same feature
TRIAL_STEPS, FINAL_STEPS = 2, 6


class Step(NamedTuple):
    """An accepted structure: what was done, its aspects' sizes, and its score per photo."""

    move: str
    nodes: tuple[int, ...]
    photos: int
    score: float


@dataclass(eq=False)
class Search:
    """One run of structure pursuit over ``scenes``."""

    components: Components
    scenes: Scenes
    words: Words
    settings: Pursuit
    generator: torch.Generator
    progress: Progress = silent
    history: list[Step] = field(default_factory=list)

    def run(self, max_aspects: int, start: Fit | None = None) -> Fit:
        """Add aspects, each grown on the photos explained worst, until one does not pay."""
        if start:
            best = self._regrow(start)
        elif (first := self._new_aspect(torch.arange(len(self.scenes)))) is None:
            raise InputError("no three features recur in these photos; give more varied ones")
        else:
            best = self.accept("OR", self._settle([first]))
        for _ in range(max_aspects - len(best.aspects)):
            aspect = self._new_aspect(self._worst_explained(best))
            if aspect is None:
                break
            trial = self._settle([*best.aspects, aspect])
            if not self._pays(trial, best, len(self.scenes)):
                break
            best = self.accept("OR", trial)
        if len(best.aspects) > 1 or len(self.scenes) > GROWTH_PHOTOS:
            best = self._regrow(best)
        return self._fit(best.aspects, FINAL_STEPS)

    def _regrow(self, best: Fit) -> Fit:
        """Extend each aspect again, on the photos that it has come to explain."""
        aspects = [*best.aspects]
        for number, aligned in enumerate(best.alignments):
            if len(aspects[number]) < self.settings.max_nodes and len(aligned.images) > 1:
                part = self._on(aligned.images)
                aspects[number] = part._grow(part._fit([aspects[number]], 1)).aspects[0]
        if tuple(map(len, aspects)) == best.grammar.chains.sizes:
            return best
        trial = self._prune(self._fit(aspects))
        return self.accept("AND", trial) if trial.score > best.score else best

    def _on(self, images: Tensor) -> "Search":
        """The same search, on a random sample of ``images``."""
        images = images[torch.randperm(len(images), generator=self.generator)[:GROWTH_PHOTOS]]
        return replace(self, scenes=self.scenes[images], words=self.words.of_images(images))

    def _new_aspect(self, images: Tensor) -> Nodes | None:
        """The OR extension: the best triplet of some photos, grown on those photos alone."""
        if len(images) < min(FEWEST_PHOTOS, len(self.scenes)):
            return None
        part = self._on(images)
        seed = part._seed()
        return None if seed is None else part._grow(part.accept("seed", seed)).aspects[0]

    def _seed(self) -> Fit | None:
        rotate = self.components.geometry.rotation_invariant
        proposals = propose_aspects(self.scenes, self.words, self.settings, rotate, SCREENED)
        if not proposals:
            return None
        grammar, parameters = assemble(self.components, proposals)
        sample = self.scenes[:SCREENING_PHOTOS]
        weights = grammar_posterior(grammar, parameters, sample, self.settings.dp)
        by_aspect = weights.aspect_log_weights()
        gains = torch.logaddexp(by_aspect[:, :-1], by_aspect[:, -1:]).sum(0)
        survivors = gains.argsort(descending=True)[:SURVIVORS].tolist()
        fits = [self._fit([proposals[index]]) for index in survivors]
        return self._fit(max(fits, key=lambda fit: fit.score).aspects)

    def _grow(self, best: Fit) -> Fit:
        """The AND extension of a lone aspect: several nodes at once, or else the best one."""
        for _ in range(self.settings.max_nodes):
            own, photos = best.aspects[0], len(best.alignments[0].images)
            room = min(self.settings.max_nodes - len(own), max(len(own) // 2, 2))
            if room <= 0 or photos < 2:
                break
            proposals, gains = propose_nodes(best, self.words, self.settings.spacing)
            promising = gains > self.settings.min_gain * photos
            proposals = proposals[promising][:room] if promising.any() else proposals[:1]
            for size in sorted({len(proposals), min(len(proposals), 1)} - {0}, reverse=True):
                grown = Nodes.join([own, proposals[:size]])
                trial = self._prune(self._fit([grown[chain_order(grown.template)]]))
                if self._pays(trial, best, photos):
                    best = self.accept("AND", trial)
                    break
            else:
                break
        return best

    def _settle(self, aspects: Sequence[Nodes]) -> Fit:
        """Fit aspects together on all the photos, and drop those that explain too few."""
        fit = self._fit(aspects)
        support = fit.responsibility[:, :-1].sum(0)
        needed = min(max(FEWEST_PHOTOS, LEAST_SHARE * len(self.scenes)), float(support.max()))
        kept = [aspect for aspect, n in zip(fit.aspects, support, strict=True) if n >= needed]
        return self._prune(fit if len(kept) == len(aspects) else self._fit(kept))

    def _prune(self, fit: Fit) -> Fit:
        """Fit again if any node has become useless."""
        aspects = [*map(self._useful, fit.aspects, fit.alignments)]
        return fit if tuple(map(len, aspects)) == fit.grammar.chains.sizes else self._fit(aspects)

    def _useful(self, nodes: Nodes, aligned: Alignment) -> Nodes:
        """Without the nodes that are seldom seen, or have merged with one that is seen more."""
        close = separation(nodes.template, nodes.template) < MERGED * self.settings.spacing
        matched = aligned.matched[:, :, None]
        shared = ((matched == matched.mT) & (matched >= 0)).sum(0)
        close |= shared > max(MOST_SHARED * len(matched), 1)
        weaker = nodes.observed[:, None] < nodes.observed
        kept = (nodes.observed >= LEAST_OBSERVED) & ~(close & weaker).any(1)
        return nodes[kept] if kept.sum() >= 3 else nodes

    def _worst_explained(self, fit: Fit) -> Tensor:
        unexplained = int((fit.responsibility[:, -1] > 0.5).sum())
        count = max(unexplained, round(WORST_SHARE * len(self.scenes)))
        return fit.em.statistics.log_ratio.argsort()[:count]

    def _pays(self, trial: Fit, best: Fit, photos: int) -> bool:
        return trial.score - best.score > self.settings.min_gain * photos

    def _fit(self, aspects: Sequence[Nodes], steps: int = TRIAL_STEPS) -> Fit:
        return Fit.of(self.components, aspects, self.scenes, self.settings.dp, steps)

    def accept(self, move: str, fit: Fit) -> Fit:
        """Note a structure in the history."""
        photos = len(fit.scenes)
        self.history.append(Step(move, fit.grammar.chains.sizes, photos, fit.score / photos))
        self.progress("Growing the model", len(self.history), None)
        return fit
