"""Structure induction (figure 9): aspects are grown on sparse features, and then selected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.inference.grammar.em import aspect_ratios
from pgmm.inference.grammar.pursuit.growth import GROWTH_PHOTOS, Growth
from pgmm.inference.grammar.pursuit.structure import Nodes, StructureFit
from pgmm.inference.grammar.selection import AspectEvidence, select_aspects
from pgmm.models.grammar.scenes import Scenes

WORST_SHARE = 0.4  # of the photos, in which a further aspect is sought
FURTHER_ASPECTS = 3  # after those of the clusters, where no limit is given
CLAIM = 0.25  # of an aspect's usual score: a photo that reaches it is explained


@dataclass(eq=False)
class Search(Growth):
    """One run of structure pursuit over ``scenes``."""

    def run(
        self,
        max_aspects: int | None,
        start: StructureFit | None = None,
        clusters: Sequence[Tensor] = (),
        null: Scenes | None = None,
    ) -> list[Nodes]:
        """The aspects that pay, against what they gain on the ``null`` photos without an object.

        Without a start, the first ones are grown in ``clusters`` of photos.
        """
        if start:
            best = self._regrow(start)
        elif first := self._founders(clusters) or self._founders([torch.arange(len(self.scenes))]):
            best = self.accept("OR", self.settled(first))
        else:
            raise InputError("no three features recur in these photos; give more varied ones")
        count, trials = len(best.aspects), _Trials(self, null, limited=max_aspects is None)
        most, given = max_aspects or count + FURTHER_ASPECTS, count if start else 0
        if count > 1 or (most > 1 and trials.has_room(best)):
            chosen = select_aspects(trials, best, most, self.settings.min_gain, given)
            best = best if chosen is best else self.accept("OR", chosen)
        if max(len(best.aspects), len(clusters)) > 1 or len(self.scenes) > GROWTH_PHOTOS:
            best = self._regrow(best)
        return [*map(self._steady, best.aspects)]

    def _founders(self, clusters: Sequence[Tensor]) -> list[Nodes]:
        """An aspect for each cluster, unless earlier ones explain most of its photos."""
        aspects, free = [], torch.ones(len(self.scenes), dtype=torch.bool)
        for number, cluster in enumerate(clusters, 1):
            if 2 * len(own := cluster[free[cluster]]) <= len(cluster):
                continue
            if (aspect := self.new_aspect(own)) is None:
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
        trial = self.settled(aspects)
        return self.accept("AND", trial) if trial.score > best.score else best


@dataclass(frozen=True, eq=False)
class _Trials:
    """The ``Proposals`` of a search. If ``limited``, an aspect is sought only in enough photos."""

    search: Search
    null: Scenes | None
    limited: bool

    def has_room(self, fit: StructureFit) -> bool:
        needed = self.search.settings.aspect_photos * self.limited
        return 2 * _unexplained(fit) >= needed or len(fit.scenes) // needed > len(fit.aspects)

    def more(self, fit: StructureFit) -> Iterator[StructureFit]:
        """An aspect for the photos that have none, or one for those that are explained worst."""
        worst, unexplained = fit.em.statistics.log_ratio.argsort(), _unexplained(fit)
        counts = {unexplained, max(unexplained, round(WORST_SHARE * len(worst)))}
        for count in sorted(counts) if self.has_room(fit) else ():
            if (aspect := self.search.new_aspect(worst[:count])) is not None:
                yield self.search.settled([*fit.aspects, aspect])

    def only(self, fit: StructureFit, kept: list[int]) -> StructureFit:
        return self.search.settled([fit.aspects[number] for number in kept])

    def evidence(self, fit: StructureFit) -> AspectEvidence:
        dp, held = self.search.settings.dp, np.zeros((len(fit.scenes), len(fit.aspects)))
        for own, without in fit.folds(dp):
            held[own.numpy()] = aspect_ratios(fit.grammar, without, fit.scenes[own], dp)
        null = (
            aspect_ratios(fit.grammar, fit.em.parameters, self.null, dp) if self.null else held[:0]
        )
        return AspectEvidence(
            held, null, np.array(fit.grammar.chains.sizes) * fit.node_charge / len(held)
        )


def _unexplained(fit: StructureFit) -> int:
    return int((fit.responsibility[:, -1] > 0.5).sum())
