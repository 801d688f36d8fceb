"""One aspect, from a few nodes: it is extended by AND for as long as the score rises."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pgmm._runtime.progress import Progress, silent
from pgmm.inference.grammar.em import grammar_posterior
from pgmm.inference.grammar.pursuit.alignment import Alignment, pose_gains, separation
from pgmm.inference.grammar.pursuit.checkpoint import Checkpoint
from pgmm.inference.grammar.pursuit.extensions import framed_nodes, propose_nodes
from pgmm.inference.grammar.pursuit.ordering import chain_order
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.structure import Nodes, StructureFit, assemble
from pgmm.inference.grammar.pursuit.triplets import propose_aspects
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.models.grammar.grammar import Components
from pgmm.models.grammar.scenes import Scenes

SCREENED, SURVIVORS = 48, 4  # triplets that get one pass, and that go on to EM
SCREENING_PHOTOS = 48
FRAMED_SHARE = 0.7  # of the most nodes, with which an aspect begins from the photos' frames
LEAST_OBSERVED = 0.15
LEAST_NODE_SHARE = 0.26  # of the most nodes: a seed that stops there has often found a texture
ATTEMPTS = 2  # at a new aspect, if the first stays under that share
ENOUGH_TO_TRIM = 10  # nodes; among fewer, a few wrong matches make a true part look unsteady
WANDERING = 8.0  # times the usual spread: such a node has no place of its own
MERGED = 0.6  # of the spacing: nodes that EM draws closer than this are one node
TRIAL_STEPS = 2


class Step(NamedTuple):
    """An accepted structure: what was done, its aspects' sizes, and its score per photo."""

    move: str
    nodes: tuple[int, ...]
    photos: int
    score: float


@dataclass(eq=False)
class Growth:
    """The AND extensions on some ``scenes``."""

    components: Components
    scenes: Scenes
    words: Words
    settings: Pursuit
    generator: torch.Generator
    progress: Progress = silent
    history: list[Step] = field(default_factory=list)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    @property
    def _rotates(self) -> bool:
        return self.components.geometry.rotation_invariant

    def on(self, images: Tensor) -> Self:
        """This search, restricted to some of the photos."""
        scenes, words = self.scenes[images], self.words.of_images(images)
        return replace(self, scenes=scenes, words=words, checkpoint=self.checkpoint.about(images))

    def aspect(self, opening: str | Nodes) -> StructureFit | None:
        """The OR extension: a new aspect, grown on these photos alone."""
        if isinstance(opening, Nodes):
            return self.grow(opening, seed=False)
        grown = []
        for seed in self._seeds() if opening == "triplet" else self._framed():
            grown.append(self.grow(seed, seed=True))
            if len(grown[-1].aspects[0]) > LEAST_NODE_SHARE * self.settings.max_nodes:
                break
        return max(grown, key=lambda fit: fit.score, default=None)

    def steady(self, fit: StructureFit) -> StructureFit:
        """Without the nodes that hardly move with the pose, and so lie on what is around it."""
        [nodes], [aligned] = fit.aspects, fit.alignments
        gain, error = pose_gains(fit.grammar.templates[0], aligned, fit.faced, self._rotates)
        kept = gain + error >= gain.median() - math.log(self.settings.max_spread)
        spread, radius = nodes.template.position_spread, nodes.template.log_size.exp()
        kept &= spread <= radius.maximum(WANDERING * spread.median())  # the frame may be the pose
        if len(nodes) < ENOUGH_TO_TRIM or kept.all() or kept.sum() < 3:
            return fit
        return self._fit([nodes[kept]], 0)

    def _framed(self) -> list[Nodes]:
        """People frame what they photograph, so parts often recur at about the same places."""
        nodes = framed_nodes(self.components, self.scenes, self.words, self.settings.spacing)
        nodes = nodes[: max(round(FRAMED_SHARE * self.settings.max_nodes), 3)]
        return [nodes[chain_order(nodes.template)]] if len(nodes) >= 3 else []

    def _seeds(self) -> list[Nodes]:
        """A few fitted triplets, the best first."""
        note = self.checkpoint.about("seeds")
        if noted := note.read():
            joined = Nodes.from_tensors(noted[1])
            return [joined[first : first + 3] for first in range(0, len(joined), 3)]
        proposals = propose_aspects(self.scenes, self.words, self.settings, self._rotates, SCREENED)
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

    def grow(self, start: Nodes, *, seed: bool) -> StructureFit:
        """Extend a lone aspect while its score rises, from where an interrupted run left it."""
        note, earlier = self.checkpoint.about(*start.tensors().values()), len(self.history)
        if noted := note.read():
            (steps, done), tensors = noted
            best = StructureFit.from_tensors(
                self.components, tensors, self.scenes, self.settings.dp
            )
            self.history += [Step(move, tuple(nodes), *rest) for move, nodes, *rest in steps]
        else:
            best = self.accept("seed", self.settled([start])) if seed else self._fit([start], 1)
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
            trial = self.settled([grown[chain_order(grown.template)]])
            if trial.score - best.score > self.settings.min_gain * photos:
                return trial
        return None

    def settled(self, aspects: Sequence[Nodes]) -> StructureFit:
        """Fit aspects together, and again for as long as any node becomes useless."""
        fit = self._fit(aspects)
        aspects = [*map(self._useful, fit.aspects, fit.alignments)]
        return (
            fit if tuple(map(len, aspects)) == fit.grammar.chains.sizes else self.settled(aspects)
        )

    def _useful(self, nodes: Nodes, aligned: Alignment) -> Nodes:
        """Without the nodes that are seldom seen, or have merged with one that is seen more."""
        close = separation(nodes.template, nodes.template) < MERGED * self.settings.spacing
        matched = aligned.matched[:, :, None]
        shared = ((matched == matched.mT) & (matched >= 0)).sum(0)
        close |= shared > max(self.settings.max_shared * len(matched), 1)
        rank = nodes.observed.argsort(stable=True).argsort()  # merged nodes can tie exactly
        weaker = rank[:, None] < rank
        kept = (nodes.observed >= LEAST_OBSERVED) & ~(close & weaker).any(1)
        kept[(nodes.observed + kept).topk(3).indices] = True
        return nodes[kept]

    def _fit(
        self,
        aspects: Sequence[Nodes],
        steps: int = TRIAL_STEPS,
        null_offsets: tuple[float, ...] = (),
    ) -> StructureFit:
        return StructureFit.of(
            self.components, aspects, self.scenes, self.settings.dp, steps, null_offsets
        )

    def accept(self, move: str, fit: StructureFit) -> StructureFit:
        """Note a structure in the history."""
        photos = len(fit.scenes)
        self.note([Step(move, fit.grammar.chains.sizes, photos, fit.score / photos)])
        return fit

    def note(self, steps: Sequence[Step]) -> None:
        """Add to the history."""
        self.history += steps
        self.progress("Growing the model", len(self.history), None)
