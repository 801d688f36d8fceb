"""Structure induction (figure 9): extend by OR and by AND while the score rises."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm._runtime.progress import Progress, silent
from pgmm.inference.grammar.em import grammar_posterior
from pgmm.inference.grammar.pursuit.alignment import Alignment, separation
from pgmm.inference.grammar.pursuit.extensions import propose_nodes
from pgmm.inference.grammar.pursuit.journal import Journal
from pgmm.inference.grammar.pursuit.ordering import chain_order
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.structure import Nodes, StructureFit, assemble
from pgmm.inference.grammar.pursuit.triplets import propose_aspects
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.models.grammar.grammar import Components
from pgmm.models.grammar.scenes import Scenes

SCREENED, SURVIVORS = 48, 4  # triplets that get one pass, and that go on to EM
SCREENING_PHOTOS = 48
GROWTH_PHOTOS = 200  # a new aspect grows on at most this many
WORST_SHARE = 0.4  # of the photos, in which a further aspect is sought
FEWEST_PHOTOS, LEAST_SHARE = 5, 0.05  # that an aspect must explain
FURTHER_ASPECTS = 3  # after those of the clusters, where no limit is given
CLAIM = 0.25  # of an aspect's usual score: a photo that reaches it is explained
LEAST_OBSERVED = 0.15
LEAST_NODE_SHARE = (
    0.26  # of the most nodes: an aspect that grows no further has often found a texture
)
ATTEMPTS = 2  # at a new aspect, if the first stays under that share
ENOUGH_TO_TRIM = 10  # nodes; among fewer, a few wrong matches make a true part look unsteady
MERGED = 0.6  # of the spacing: nodes that EM draws closer than this are one node
TRIAL_STEPS = 2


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
    journal: Journal = field(default_factory=Journal)

    def run(
        self,
        max_aspects: int | None,
        start: StructureFit | None = None,
        clusters: Sequence[Tensor] = (),
    ) -> list[Nodes]:
        """Add aspects, each grown on the photos explained worst, until one does not pay.

        Without a start, the first ones are grown in ``clusters`` of photos.
        """
        every = [torch.arange(len(self.scenes))]
        if start:
            best = self._regrow(start)
        elif first := self._founders(clusters) or self._founders(every):
            best = self.accept("OR", self._settle(first))
        else:
            raise InputError("no three features recur in these photos; give more varied ones")
        further = FURTHER_ASPECTS if max_aspects is None else max_aspects - len(best.aspects)
        for _ in range(further):
            if max_aspects is None and not self._has_room(best):
                break
            aspect = self._new_aspect(self._worst_explained(best))
            if aspect is None:
                break
            trial = self._settle([*best.aspects, aspect])
            if not self._pays(trial, best, len(self.scenes)):
                break
            best = self.accept("OR", trial)
        if max(len(best.aspects), len(clusters)) > 1 or len(self.scenes) > GROWTH_PHOTOS:
            best = self._regrow(best)
        return [*map(self._steady, best.aspects)]

    def _steady(self, nodes: Nodes) -> Nodes:
        """Without the nodes that wander, which are mostly on what lies around the object."""
        if len(nodes) < ENOUGH_TO_TRIM:
            return nodes
        spread = nodes.template.position_spread
        kept = spread <= nodes.template.log_size.exp().maximum(
            self.settings.max_spread * spread.median()
        )
        return nodes[kept] if kept.sum() >= 3 else nodes

    def _founders(self, clusters: Sequence[Tensor]) -> list[Nodes]:
        """An aspect for each cluster, unless earlier ones explain most of its photos."""
        aspects, free = [], torch.ones(len(self.scenes), dtype=torch.bool)
        for number, cluster in enumerate(clusters, 1):
            if 2 * len(own := cluster[free[cluster]]) <= len(cluster):
                continue
            if (aspect := self._new_aspect(own)) is None:
                continue
            aspects.append(aspect)
            if number < len(clusters):
                scores = self._fit([aspect], 0).em.statistics.log_ratio
                free &= scores < CLAIM * scores[own].median()
        return aspects

    def _regrow(self, best: StructureFit) -> StructureFit:
        """Extend each aspect again, on the photos that it has come to explain."""
        aspects = [*best.aspects]
        for number, aligned in enumerate(best.alignments):
            if len(aspects[number]) < self.settings.max_nodes and len(aligned.images) > 1:
                part = self._on(aligned.images)
                aspects[number] = part._grow(aspects[number], seed=False).aspects[0]
        if tuple(map(len, aspects)) == best.grammar.chains.sizes:
            return best
        trial = self._prune(self._fit(aspects))
        return self.accept("AND", trial) if trial.score > best.score else best

    def _on(self, images: Tensor) -> "Search":
        """The same search, on a random sample of ``images``."""
        images = images[torch.randperm(len(images), generator=self.generator)[:GROWTH_PHOTOS]]
        scenes, words = self.scenes[images], self.words.of_images(images)
        return replace(self, scenes=scenes, words=words, journal=self.journal.about(images))

    def _new_aspect(self, images: Tensor) -> Nodes | None:
        """The OR extension: the best triplet of some photos, grown on those photos alone."""
        if len(images) < min(FEWEST_PHOTOS, len(self.scenes)):
            return None
        part, grown = self._on(images), []
        for seed in part._seeds():
            grown.append(part._grow(seed, seed=True))
            if len(grown[-1].aspects[0]) > LEAST_NODE_SHARE * self.settings.max_nodes:
                break
        return max(grown, key=lambda fit: fit.score).aspects[0] if grown else None

    def _seeds(self) -> list[Nodes]:
        """A few fitted triplets, the best first."""
        note = self.journal.about("seeds")
        if noted := note.read():
            joined = Nodes.from_tensors(noted[1])
            return [joined[first : first + 3] for first in range(0, len(joined), 3)]
        rotate = self.components.geometry.rotation_invariant
        proposals = propose_aspects(self.scenes, self.words, self.settings, rotate, SCREENED)
        if not proposals:
            return []
        grammar, parameters = assemble(self.components, proposals)
        sample = self.scenes[:SCREENING_PHOTOS]
        weights = grammar_posterior(grammar, parameters, sample, self.settings.dp)
        by_aspect = weights.branch_log_weights()
        gains = torch.logaddexp(by_aspect[:, :-1], by_aspect[:, -1:]).sum(0)
        survivors = gains.argsort(descending=True)[:SURVIVORS].tolist()
        fits = [self._fit([proposals[index]]) for index in survivors]
        seeds = [fit.aspects[0] for fit in sorted(fits, key=lambda fit: -fit.score)[:ATTEMPTS]]
        note.write(None, Nodes.join(seeds).tensors())
        return seeds

    def _grow(self, start: Nodes, *, seed: bool) -> StructureFit:
        """Extend a lone aspect while that pays, from where an interrupted run left it."""
        note, earlier = self.journal.about(*start.tensors().values()), len(self.history)
        if noted := note.read():
            (steps, done), tensors = noted
            best = StructureFit.from_tensors(
                self.components, tensors, self.scenes, self.settings.dp
            )
            self.history += [Step(move, tuple(nodes), *rest) for move, nodes, *rest in steps]
        else:
            best = self.accept("seed", self._fit([start])) if seed else self._fit([start], 1)
            done = False
        while not done:
            note.write([self.history[earlier:], False], best.tensors())
            trial = self._extend(best)
            best = self.accept("AND", trial) if trial else best
            done = trial is None or len(self.history) - earlier > self.settings.max_nodes
        note.write([self.history[earlier:], True], best.tensors())
        return best

    def _extend(self, best: StructureFit) -> StructureFit | None:
        """The AND extension: several nodes at once, or else the best one."""
        own, photos = best.aspects[0], len(best.alignments[0].images)
        room = min(self.settings.max_nodes - len(own), max(len(own) // 2, 2))
        if room <= 0 or photos < 2:
            return None
        proposals, gains = propose_nodes(best, self.words, self.settings.spacing)
        promising = gains > self.settings.min_gain * photos
        proposals = proposals[promising][:room] if promising.any() else proposals[:1]
        for size in sorted({len(proposals), min(len(proposals), 1)} - {0}, reverse=True):
            grown = Nodes.join([own, proposals[:size]])
            trial = self._prune(self._fit([grown[chain_order(grown.template)]]))
            if self._pays(trial, best, photos):
                return trial
        return None

    def _settle(self, aspects: Sequence[Nodes]) -> StructureFit:
        """Fit aspects together on all the photos, and drop the rare and the tiny."""
        fit = self._fit(aspects)
        support = fit.responsibility[:, :-1].sum(0)
        needed = min(max(FEWEST_PHOTOS, LEAST_SHARE * len(self.scenes)), float(support.max()))
        kept = [aspect for aspect, n in zip(fit.aspects, support, strict=True) if n >= needed]
        kept = [aspect for aspect in kept if len(aspect) > LEAST_NODE_SHARE * max(map(len, kept))]
        return self._prune(fit if len(kept) == len(aspects) else self._fit(kept))

    def _prune(self, fit: StructureFit) -> StructureFit:
        """Fit again if any node has become useless."""
        aspects = [*map(self._useful, fit.aspects, fit.alignments)]
        return fit if tuple(map(len, aspects)) == fit.grammar.chains.sizes else self._fit(aspects)

    def _useful(self, nodes: Nodes, aligned: Alignment) -> Nodes:
        """Without the nodes that are seldom seen, or have merged with one that is seen more."""
        close = separation(nodes.template, nodes.template) < MERGED * self.settings.spacing
        matched = aligned.matched[:, :, None]
        shared = ((matched == matched.mT) & (matched >= 0)).sum(0)
        close |= shared > max(self.settings.max_shared * len(matched), 1)
        weaker = nodes.observed[:, None] < nodes.observed
        kept = (nodes.observed >= LEAST_OBSERVED) & ~(close & weaker).any(1)
        return nodes[kept] if kept.sum() >= 3 else nodes

    def _has_room(self, fit: StructureFit) -> bool:
        """Whether another aspect would have photos enough. It would learn a few by heart."""
        needed, unexplained = self.settings.aspect_photos, fit.responsibility[:, -1].sum()
        return bool(2 * unexplained >= needed or len(self.scenes) // needed > len(fit.aspects))

    def _worst_explained(self, fit: StructureFit) -> Tensor:
        unexplained = int((fit.responsibility[:, -1] > 0.5).sum())
        count = max(unexplained, round(WORST_SHARE * len(self.scenes)))
        return fit.em.statistics.log_ratio.argsort()[:count]

    def _pays(self, trial: StructureFit, best: StructureFit, photos: int) -> bool:
        return trial.score - best.score > self.settings.min_gain * photos

    def _fit(self, aspects: Sequence[Nodes], steps: int = TRIAL_STEPS) -> StructureFit:
        return StructureFit.of(self.components, aspects, self.scenes, self.settings.dp, steps)

    def accept(self, move: str, fit: StructureFit) -> StructureFit:
        """Note a structure in the history."""
        photos = len(fit.scenes)
        self.history.append(Step(move, fit.grammar.chains.sizes, photos, fit.score / photos))
        self.progress("Growing the model", len(self.history), None)
        return fit
