"""EM for a grammar of fixed structure: the E-step runs the program under the DP handler."""

from dataclasses import replace
from typing import NamedTuple

import torch
from pyro import poutine
from torch import Tensor

from pgmm.inference.dp.by_node import NodePosterior
from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.em import EMResult, run_em
from pgmm.models.conjugate import Parameters
from pgmm.models.grammar.grammar import Expectations, Grammar
from pgmm.models.grammar.programs import score_scenes
from pgmm.models.grammar.scenes import Scenes

EM_DP = ChainDP(tolerance=1e-6)
"""The handler for learning. What it drops changes the M-step by about a millionth."""


class EStep(NamedTuple):
    """The posterior under some parameters, with each photo's log ratio to the background."""

    posterior: NodePosterior
    log_ratio: Tensor
    expected: Expectations
    statistics: dict[str, Tensor]


def grammar_posterior(
    grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP
) -> NodePosterior:
    """The posterior over aspects and correspondences."""
    with torch.no_grad():
        posterior = dp.posterior(poutine.condition(score_scenes, parameters), grammar, scenes)
    assert isinstance(posterior, NodePosterior)
    return posterior


def fit_parameters(
    grammar: Grammar,
    parameters: Parameters,
    scenes: Scenes,
    *,
    dp: ChainDP = EM_DP,
    max_steps: int = 50,
    tolerance: float = 1e-3,
) -> EMResult[EStep]:
    """Maximise equation 18 from ``parameters``, until a step gains under ``tolerance`` a photo.

    The objective is the program's own log joint. The candidates are those that the first
    parameters choose, and stay frozen, so the objective cannot fall.
    """

    def expect(parameters: Parameters) -> tuple[float, EStep]:
        nonlocal dp
        with poutine.block(), poutine.trace() as visible:
            posterior = grammar_posterior(grammar, parameters, scenes, dp)
        dp = replace(dp, candidates=posterior.candidates)
        log_ratio, expected = posterior.expectations()
        objective = float(visible.trace.log_prob_sum() + log_ratio.sum())
        return objective, EStep(
            posterior, log_ratio, expected, grammar.statistics(scenes, expected)
        )

    return run_em(
        expect,
        lambda step: grammar.maximise(step.statistics),
        parameters,
        max_steps=max_steps,
        tolerance=tolerance * len(scenes),
    )
