"""A grammar of fixed structure as a problem. Its E-step runs the program under the DP handler."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from pyro import poutine
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.locks import exclusive_methods
from pgmm.inference.grammar.own_program import program_of, unchanged_families
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.inference.loops import EMResult, em
from pgmm.inference.problem import EStep, Problem, validation
from pgmm.inference.sweep import sweep_of
from pgmm.inference.updates import Options
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.programs import IMAGES, score_scenes
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.protocol import Expectations

EM_DP = ChainDP(tolerance=1e-6)
"""The handler for learning. What it drops changes the M-step by about a millionth."""

LOWEST_SCORE = -1000.0  # of a photo without any parse, whose ratio is zero
CHEAP = 5e6  # terms of the recursion: a problem this small keeps all its candidates
TRIMMING_LOSS = 0.02  # nats a photo
TRIAL_GRADIENT_STEPS = 8  # in an M-step of what a user's program adds or changes, during a search
NEGLIGIBLE = 1e-9  # the probability of a match


class Parses(NamedTuple):
    """The posterior over parses, each photo's log ratio to the background, and the marginals."""

    lattice: NodePosterior
    log_ratio: Tensor
    expected: Expectations


def grammar_posterior(
    grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP, priors: bool = False
) -> NodePosterior:
    """The posterior over aspects and correspondences.

    It does not depend on the ``priors``, so the usual program declares them only on request.
    """
    program: Callable[..., None] = partial(score_scenes, parameters=parameters)
    if priors or grammar.components.program:
        program = poutine.condition(program_of(grammar), parameters)
    with torch.no_grad(), _checks(grammar):
        posterior = dp.posterior(program, grammar, scenes)
    if not isinstance(posterior, NodePosterior):
        raise UnsupportedProgramError(
            "the program adds an enumerated site, or one on the sites 'match_t' that is no Factor, "
            "so its parses cannot be read by node; use Problem(ChainDP()(program), ...)"
        )
    return posterior


def aspect_ratios(grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP) -> Array:
    """``(images, aspects)``: the finite log ratio of each aspect to no object."""
    weights = grammar_posterior(grammar, parameters, scenes, dp).branch_log_weights()
    odds = torch.unflatten(weights[:, :-1], 1, (grammar.views, -1)).logsumexp(1) - weights[:, -1:]
    prior = parameters["aspect_probability"].log()
    return (odds - prior[:-1] + prior[-1]).clamp(min=LOWEST_SCORE).numpy()


def _checks(grammar: Grammar) -> AbstractContextManager[None]:
    """Pyro's checks take a fifth of a short run, and only a user's own parts need them."""
    own = grammar.components.factors or grammar.components.priors or grammar.components.program
    return nullcontext() if own else validation(False)


@exclusive_methods
class GrammarProblem(Problem):
    """Equation 18 for some scenes.

    The candidates are those that ``start`` chooses. They stay frozen, so that the objective is
    one function of the parameters. Without ``priors``, an E-step gives the log likelihood alone.
    """

    max_steps, tolerance, guide_steps, fitted = 200, 1e-3, 250, True

    def __init__(
        self, grammar: Grammar, scenes: Scenes, start: Parameters, dp: ChainDP, priors: bool = True
    ) -> None:
        self.grammar, self.scenes, self.start, self._unfrozen = grammar, scenes, start, dp
        self.families, self.units, self._priors = grammar.families, len(scenes), priors

    def checked(self) -> Self:
        """Under a user's program, with only the families whose steps it leaves as they are."""
        if self.grammar.components.program:
            self.families = unchanged_families(self, self.grammar.families)
        return self

    @cached_property
    def dp(self) -> ChainDP:
        """The handler, with the candidates frozen."""
        if isinstance(self._unfrozen.candidates, Tensor):
            return self._unfrozen
        with poutine.block():
            posterior = grammar_posterior(self.grammar, self.start, self.scenes, self._unfrozen)
        return replace(self._unfrozen, candidates=posterior.candidates)

    def model(self) -> None:
        self.dp(program_of(self.grammar))(self.grammar, self.scenes)

    def e_step(self, parameters: Parameters) -> EStep[Parses]:
        choosing = parameters is self.start and "dp" not in vars(self)  # this run can freeze them
        dp = self._unfrozen if choosing else self.dp
        with poutine.block(), poutine.trace() as visible:
            posterior = grammar_posterior(self.grammar, parameters, self.scenes, dp, self._priors)
        if choosing:
            self.dp = replace(dp, candidates=posterior.candidates)
        log_ratio, expected = posterior.expectations()
        statistics = self.grammar.statistics(self.scenes, expected)
        objective = float(visible.trace.log_prob_sum() + log_ratio.sum())
        return EStep(objective, statistics, Parses(posterior, log_ratio, expected))

    def batch_plate(self) -> tuple[str, int]:
        return IMAGES, len(self.scenes)

    def small_groups(self) -> list[str]:
        groups = "aspect_probability", "observed_probability", "clutter_rate", "opening.precision"
        return [name for name in groups if name in self.start] + self.own_sites()

    def for_posterior(self, parameters: Parameters) -> Self:
        """With the fewest candidates that hold nearly all the posterior under ``parameters``.

        Those with no posterior to speak of become padding, which the kernel skips.
        """
        trimmed, candidates = copy.copy(self), self.dp.candidates
        assert isinstance(candidates, Tensor)
        width = candidates.shape[-1]
        if len(self.scenes) * len(self.grammar.chains.cliques) * width**3 < CHEAP:
            return trimmed
        trimmed.dp = replace(self.dp, tolerance=min(self.dp.tolerance, NEGLIGIBLE))
        step = trimmed.e_step(parameters).posterior
        share, order = step.expected.correspondence.sort(dim=-1, descending=True, stable=True)
        ranked = candidates.gather(-1, order).masked_fill(share < NEGLIGIBLE, self.scenes.width)
        trimmed.scenes = self.scenes.widened()
        for kept in range(2, width + 1):
            trimmed.dp = replace(self.dp, candidates=ranked[..., :kept])
            if (
                step.log_ratio - trimmed.e_step(parameters).posterior.log_ratio
            ).mean() < TRIMMING_LOSS:
                return trimmed
        return copy.copy(self)


def fit_grammar(
    grammar: Grammar,
    parameters: Parameters,
    scenes: Scenes,
    *,
    dp: ChainDP = EM_DP,
    max_steps: int = 50,
    tolerance: float = 1e-3,
) -> EMResult[Parses]:
    """Run EM from ``parameters``, until a step gains under ``tolerance`` a photo."""
    problem = GrammarProblem(grammar, scenes, parameters, dp)
    if grammar.components.program and max_steps:
        sweep = sweep_of(problem.checked(), Options(steps=TRIAL_GRADIENT_STEPS))
    else:
        sweep = sweep_of(problem)
    return em(sweep, parameters, max_steps=max_steps, tolerance=tolerance * len(scenes))
