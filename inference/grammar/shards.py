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
from pgmm.inference.problem import EStep, Problem, validation
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

SHARD = 128  # photos
KEPT, KEPT_SPARSE = 5, 40  # shards whose scenes stay in memory on one machine


@dataclass(eq=False)
class _SceneShard:
    """Its candidates follow from ``start``, so a worker that takes it over chooses the same.

    If ``sparse``, later steps leave out those that have no posterior at the start.
    """

    grammar: Grammar
    read: Callable[[], Scenes]
    start: Parameters
    dp: ChainDP
    sparse: bool
    keeps: bool
    chosen: tuple[Tensor, Tensor] | None = None
    frozen: GrammarProblem | None = None

    def portable(self) -> "_SceneShard":
        bare = replace(self.grammar)  # without its caches
        return replace(self, grammar=bare, read=portable(self.read), keeps=True)

    def e_step(self, parameters: Parameters | None) -> tuple[float, dict[str, Tensor]]:
        """The log likelihood and the statistics, at the start unless other values are given."""
        if self.chosen is None:
            step = self._problem(scenes := self.read(), self.dp).e_step(self.start)
            expected = step.posterior.expected
            self.chosen = expected.candidates, expected.correspondence > 0
            self.frozen = self._frozen(scenes) if self.keeps else None
            if parameters is None:
                return step.objective, step.statistics
        step = (self.frozen or self._frozen(self.read())).e_step(parameters or self.start)
        return step.objective, step.statistics

    def _frozen(self, scenes: Scenes) -> GrammarProblem:
        assert self.chosen
        scenes, candidates = (
            scenes.listing(*self.chosen) if self.sparse else (scenes, self.chosen[0])
        )
        return self._problem(scenes, replace(self.dp, candidates=candidates))

    def _problem(self, scenes: Scenes, dp: ChainDP) -> GrammarProblem:
        return GrammarProblem(self.grammar, scenes, self.start, dp, priors=False)


class ShardedProblem(Problem):
    """Equation 18 for scenes that are read a shard at a time.

    It serves EM, and gives that momentum. Each reader makes a shard's scenes. A handler that
    has a beam makes it Neal and Hinton's sparse EM, unless factors might read the other features.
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
        nodes = self._prior_trace(start).nodes
        free = {site: transform_to(nodes[site]["fn"].support) for site in start}
        self.extrapolate = partial(_extrapolated, free)
        sparse = dp.beam is not None and not grammar.components.factors
        kept = KEPT_SPARSE if sparse else KEPT
        self._shards = Resident(
            _SceneShard(grammar, read, start, dp, sparse, n < kept)
            for n, read in enumerate(readers)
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
        objective, total = float(self._prior_trace(parameters).log_prob_sum()), dict[str, Tensor]()
        sent = [None if parameters is self.start else parameters] * len(self._shards)
        for own, statistics in self._shards.map(_SceneShard.e_step, sent, pyro=True):
            objective += own
            for family in self.families:
                more = statistics[family.name]
                total[family.name] = (
                    family.combine(total[family.name], more) if family.name in total else more
                )
        return EStep(objective, total, None)

    def _prior_trace(self, parameters: Parameters) -> Any:
        declared = poutine.condition(self.grammar.sample_parameters, parameters)
        with poutine.block(), validation(bool(self.grammar.components.priors)):
            return poutine.trace(declared).get_trace()


def _extrapolated(
    free: Mapping[str, Transform], site: str, now: Tensor, before: Tensor, share: float
) -> Tensor:
    """Along a straight line in unconstrained coordinates."""
    transform = free[site]
    return transform(transform.inv(now).lerp(transform.inv(before), -share))  # type: ignore[no-any-return]
