"""A grammar's E-step as a map over shards of the photos, and a sum of their statistics."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Transform, transform_to

from pgmm._runtime.errors import InputError
from pgmm._runtime.work import Resident, portable
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.problem import EStep, Problem
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

SHARD = 128  # photos
KEPT = 5  # shards whose scenes stay in memory on one machine


@dataclass(eq=False)
class _SceneShard:
    """Its candidates follow from ``start``, so a worker that takes it over chooses the same."""

    grammar: Grammar
    read: Callable[[], Scenes]
    start: Parameters
    dp: ChainDP
    keeps: bool
    scenes: Scenes | None = None

    def portable(self) -> "_SceneShard":
        bare = replace(self.grammar)  # without its caches
        return replace(self, grammar=bare, read=portable(self.read), keeps=True)

    def e_step(self, parameters: Parameters | None) -> tuple[float, dict[str, Tensor]]:
        scenes = self.read() if self.scenes is None else self.scenes
        problem = GrammarProblem(self.grammar, scenes, self.start, self.dp)
        objective, statistics, _ = problem.e_step(parameters or self.start)
        self.dp, self.scenes = problem.dp, scenes if self.keeps else None
        return objective, statistics


class ShardedProblem(Problem):
    """Equation 18 for scenes that are read a shard at a time.

    It serves EM, and gives that momentum. Each reader makes a shard's scenes.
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
        self.families, self.units = grammar.families, photos
        nodes = self._priors(start).nodes
        free = {site: transform_to(nodes[site]["fn"].support) for site in start}
        self.extrapolate = partial(_extrapolated, free)
        self._shards = Resident(
            _SceneShard(grammar, read, start, dp, n < KEPT) for n, read in enumerate(readers)
        )

    def model(self) -> None:
        raise InputError("photos that are read in shards serve only EM; use model.problem(images)")

    def log_joint(self, parameters: Parameters) -> Tensor:
        return torch.tensor(self.e_step(parameters).objective)

    def e_step(self, parameters: Parameters) -> EStep[None]:
        at_start = all(value is self.start[site] for site, value in parameters.items())
        return self._first_step if at_start else self._step(parameters)

    @cached_property
    def _first_step(self) -> EStep[None]:
        """A run asks for it twice: to check its start, and to leave that."""
        return self._step(self.start)

    def _step(self, parameters: Parameters) -> EStep[None]:
        objective, total = 0.0, dict[str, Tensor]()
        sent = [None if parameters is self.start else parameters] * len(self._shards)
        for own, statistics in self._shards.map(_SceneShard.e_step, sent, pyro=True):
            objective += own
            for family in self.families:
                more = statistics[family.name]
                total[family.name] = (
                    family.combine(total[family.name], more) if family.name in total else more
                )
        if repeats := len(self._shards) - 1:  # every shard's program has declared the priors
            objective -= repeats * float(self._priors(parameters).log_prob_sum())
        return EStep(objective, total, None)

    def _priors(self, parameters: Parameters) -> Any:
        declared = poutine.condition(self.grammar.sample_parameters, parameters)
        with poutine.block():
            return poutine.trace(declared).get_trace()


def _extrapolated(
    free: Mapping[str, Transform], site: str, now: Tensor, before: Tensor, share: float
) -> Tensor:
    """Along a straight line in unconstrained coordinates."""
    transform = free[site]
    return transform(transform.inv(now).lerp(transform.inv(before), -share))  # type: ignore[no-any-return]
