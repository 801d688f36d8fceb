"""A grammar's E-step as a map over shards of the photos, and a sum of their statistics."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import torch
from pyro import poutine
from torch import Tensor

from pgmm.features.resources import current
from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.grammar_em import GrammarProblem
from pgmm.inference.problem import Problem
from pgmm.models.family import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

SHARD = 128  # photos
KEPT = 5  # shards whose scenes stay in memory on one machine


class Summed(NamedTuple):
    """The statistics of all the photos."""

    statistics: dict[str, Tensor]


@dataclass(eq=False)
class _Shard:
    """Its candidates follow from ``start``, so a worker that takes it over chooses the same."""

    grammar: Grammar
    read: Callable[[], Scenes]
    start: Parameters
    dp: ChainDP
    keeps: bool
    scenes: Scenes | None = None

    def expect(self, parameters: Parameters | None) -> tuple[float, dict[str, Tensor]]:
        scenes = self.read() if self.scenes is None else self.scenes
        problem = GrammarProblem(self.grammar, scenes, self.start, self.dp)
        objective, step = problem.expect(parameters or self.start)
        self.dp, self.scenes = problem.dp, scenes if self.keeps else None
        return objective, step.statistics


class ShardedProblem(Problem):
    """Equation 18 for scenes that are read a shard at a time, here or on a cluster's workers.

    It serves EM. Each reader makes a shard's scenes, and on a cluster must carry its photos.
    """

    max_steps, tolerance = GrammarProblem.max_steps, GrammarProblem.tolerance

    def __init__(
        self,
        grammar: Grammar,
        readers: Iterable[Callable[[], Scenes]],
        photos: int,
        start: Parameters,
        dp: ChainDP,
    ) -> None:
        self.grammar, self.start = grammar, start
        self.families, self.units, self._remote = grammar.families, photos, current().client
        bare = Grammar(grammar.components, grammar.templates)  # without what it has cached
        shards = (
            _Shard(
                bare if self._remote else grammar,
                read,
                start,
                dp,
                self._remote is not None or n < KEPT,
            )
            for n, read in enumerate(readers)
        )
        if self._remote:
            from pgmm.features.cluster import place

            self._shards = place(shards)
        else:
            self._shards = [*shards]

    def log_joint(self, parameters: Parameters) -> Tensor:
        return torch.tensor(self.expect(parameters)[0])

    def expect(self, parameters: Parameters) -> tuple[float, Summed]:
        objective, total = 0.0, dict[str, Tensor]()
        for own, statistics in self._map(None if parameters is self.start else parameters):
            objective += own
            for family in self.families:
                more = statistics[family.name]
                total[family.name] = (
                    family.combine(total[family.name], more) if family.name in total else more
                )
        with poutine.block():  # every shard's program has declared the priors
            priors = poutine.trace(poutine.condition(self.grammar.sample_parameters, parameters))
            repeats = len(self._shards) - 1
            objective -= repeats and repeats * float(priors.get_trace().log_prob_sum())
        return objective, Summed(total)

    def _map(self, parameters: Parameters | None) -> Iterator[tuple[float, dict[str, Tensor]]]:
        if not self._remote:
            return (shard.expect(parameters) for shard in self._shards)
        from pgmm.features.cluster import on_placed

        return on_placed(_Shard.expect, self._shards, repeat((parameters,), len(self._shards)))
