"""A user's program in the place of ``score_scenes``: its new sites, and which steps still hold."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine.util import site_is_subsample

from pgmm._runtime.errors import InputError
from pgmm.inference.gradients.coordinates import centred_coordinates
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.problem import Problem, default_dtype, isolated, median_or_refusal
from pgmm.models.families.base import Family, Parameters, is_within
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.programs import clutter_scenes, score_scenes
from pgmm.models.grammar.scenes import Scenes

NUDGE = 0.02  # so that no prior agrees with the usual one by chance


def program_of(grammar: Grammar) -> Callable[[Grammar, Scenes], None]:
    """``score_scenes``, or the user's own in double precision."""
    own = grammar.components.program
    return default_dtype(torch.float64)(own) if own else score_scenes


def with_own_sites(grammar: Grammar, parameters: Parameters) -> Parameters:
    """The grammar's parameters, and the prior's median for each site that its program adds."""
    if not grammar.components.program:
        return parameters
    with isolated(0), torch.no_grad(), default_dtype(torch.float64):
        model = partial(ChainDP()(program_of(grammar)), grammar, clutter_scenes(grammar, 1, 3))
        started = InitMessenger(median_or_refusal)(poutine.condition(model, parameters))
        trace: Any = poutine.trace(started).get_trace()
    if missing := [site for site in parameters if site not in trace]:
        raise InputError(
            f"the program does not declare {missing}; call score_scenes, or "
            "grammar.sample_parameters()"
        )
    own = (each for each in trace.iter_stochastic_nodes() if not site_is_subsample(each[1]))
    return parameters | {name: site["value"].detach().double() for name, site in own}


def own_values(grammar: Grammar, parameters: Parameters) -> Parameters:
    """Those of the sites that the grammar's program adds."""
    names = [family.name for family in grammar.families]
    return {k: v for k, v in parameters.items() if not any(is_within(k, name) for name in names)}


def unchanged_families(problem: Problem, families: list[Family]) -> list[Family]:
    """Those on whose sites the program's gradient is that of their own prior and statistics.

    The program has tied the others, or given them other priors, so their steps would be wrong.
    """
    with isolated(0), torch.enable_grad():
        maps = centred_coordinates(problem, problem.start, [*problem.start])
        free = {site: own.inv(problem.start[site]) for site, own in maps.items()}
        free = {k: (NUDGE * torch.randn_like(v)).requires_grad_() for k, v in free.items()}
        values = {site: maps[site](each) for site, each in free.items()}
        statistics = problem.e_step({k: v.detach() for k, v in values.items()}).statistics
        usual = Problem(partial(_expected, families, statistics)).log_joint(values)
        first, second = (_gradients(total, free) for total in (problem.log_joint(values), usual))
    changed = [
        site
        for site in free
        if (first[site] - second[site]).norm() > 1e-3 * second[site].norm() + 1e-4
    ]
    return [f for f in families if not any(is_within(site, f.name) for site in changed)]


def _expected(families: list[Family], statistics: Any) -> None:
    for family in families:
        own = family.log_likelihood(family.sample(), statistics[family.name])
        pyro.factor(f"{family.name} expected", own)


def _gradients(total: torch.Tensor, free: Parameters) -> Parameters:
    gradients = torch.autograd.grad(
        total, [*free.values()], retain_graph=True, materialize_grads=True
    )
    return dict(zip(free, gradients, strict=True))
