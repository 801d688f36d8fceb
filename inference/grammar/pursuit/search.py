"""Structure induction (figure 9): aspects are grown on sparse features, and then selected."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.work import Shared
from pgmm.inference.grammar.pursuit.growth import Growth, Step
from pgmm.inference.grammar.pursuit.structure import Nodes, StructureFit, node_penalty
from pgmm.inference.grammar.pursuit.trials import AspectTrial, Candidate, SearchContext
from pgmm.inference.grammar.selection import AspectEvidence, null_level, select_aspects
from pgmm.models.grammar.scenes import Scenes

WORST_SHARE = 0.4  # of the photos, in which a further aspect is sought
SHARING_ROUNDS = 2  # of fitting aspects together: one that grew alone may straddle two
FURTHER_ASPECTS = 3  # after those of the clusters, where no limit is given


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
        """The aspects that gain more on these photos than on ``null`` photos of clutter.

        Without a start, the first ones are grown in ``clusters`` of photos.
        """
        moves = _Moves(self, Shared(SearchContext(self, null)), limited=max_aspects is None)
        if start:
            first = moves.continued(start)
        elif not (first := moves.initial_components(clusters)):
            first = moves.initial_components([torch.arange(len(self.scenes))])
        if not first:
            raise InputError("no three features recur in these photos; give more varied ones")
        most, given = max_aspects or len(first) + FURTHER_ASPECTS, len(first) if start else 0
        best = select_aspects(moves, first, most, self.settings.min_gain, given)
        aspects, evidence = [candidate.nodes for candidate in best], moves.evidence(best)
        self.note([Step("OR", tuple(map(len, aspects)), len(self.scenes), evidence.score())])
        null_offsets = tuple(null_level(evidence.null).tolist())
        for _ in range(SHARING_ROUNDS * (len(aspects) > 1)):
            aspects = self._fit(aspects, null_offsets=null_offsets).aspects
        return aspects


@dataclass(frozen=True, eq=False)
class _Moves:
    """The ``Proposals`` of a search. If ``limited``, an aspect is sought only in enough photos."""

    search: Search
    context: Shared[SearchContext]
    limited: bool

    def initial_components(self, clusters: Sequence[Tensor]) -> list[Candidate]:
        """Aspects for each cluster, unless earlier ones explain most of its photos."""
        found, competing_scores = list[Candidate](), np.zeros(len(self.search.scenes))
        for cluster in clusters:
            claimed = np.any([candidate.claims[cluster.numpy()] for candidate in found], 0)
            if 2 * np.sum(claimed) < len(cluster):
                found += self._tried(self._openings(cluster, competing_scores))
                competing_scores = self._margins(found) if found else competing_scores
        return found

    def continued(self, start: StructureFit) -> list[Candidate]:
        """Its aspects, each extended on the photos that it explains."""
        every = torch.arange(len(self.search.scenes))
        return self._tried(
            AspectTrial(
                aligned.images if len(aligned.images) > 1 else every, nodes, 0 * every.numpy(), 0
            )
            for nodes, aligned in zip(start.aspects, start.alignments, strict=True)
        )

    def more(self, aspects: list[Candidate]) -> Iterator[list[Candidate]]:
        """Aspects for the photos that have none, and then for those that are explained worst."""
        margins, needed = self._margins(aspects), self.search.settings.aspect_photos * self.limited
        worst, unexplained = torch.from_numpy(margins.argsort()), int((margins < 0).sum())
        if 2 * unexplained < needed:
            return
        for some in sorted({unexplained, max(unexplained, round(WORST_SHARE * len(worst)))}):
            if further := self._tried(self._openings(worst[:some], margins)):
                yield aspects + further

    def only(self, aspects: list[Candidate], kept: list[int]) -> list[Candidate]:
        return [aspects[number] for number in kept]

    def evidence(self, aspects: list[Candidate]) -> AspectEvidence:
        held, null = np.stack([a.held for a in aspects], 1), np.stack([a.null for a in aspects], 1)
        sizes = np.array([len(aspect.nodes) for aspect in aspects])
        return AspectEvidence(held, null, sizes * node_penalty(len(held)) / len(held))

    def _margins(self, aspects: list[Candidate]) -> Array:
        """By how much each photo's best aspect is above its null-score offset."""
        held, null, _ = self.evidence(aspects)
        return np.asarray((held - null_level(null)).max(1))

    def _openings(self, images: Tensor, competing_scores: Array) -> list[AspectTrial]:
        seed = int(torch.randint(2**31, (), generator=self.search.generator))
        return [
            AspectTrial(images, opening, competing_scores, seed)
            for opening in self.search.settings.openings
        ]

    def _tried(self, trials: Iterable[AspectTrial]) -> list[Candidate]:
        found = []
        for candidate in filter(None, self.context.map(SearchContext.run, trials)):
            self.search.note(candidate.history)
            found.append(candidate)
        return found
