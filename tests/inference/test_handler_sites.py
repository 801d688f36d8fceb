"""The sites above the chain (category, aspect and mirror), against brute force and stock Pyro."""

import math
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import pytest
import torch
from brute_force import parses
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from synthetic import GEOMETRIES, random_grammar, random_scenes
from torch.testing import assert_close

from pgmm.inference.grammar.em import GrammarProblem, fit_grammar
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.grammar.programs import score_scenes

close = partial(assert_close, rtol=1e-7, atol=1e-8)
CATEGORIES, OWNERS, EXACT = (0, 1, 1, 2), [0, 1, 1], ChainDP(candidates=None)


def other_looks(descriptors):
    """A mirror that changes the background's density too."""
    return descriptors[..., ::-1] * (2, 0.5)


@cache
def case(geometry="upright", owned=True):
    """Three aspects in two categories, and each image's weights by (category, aspect, mirror).

    Features with owners look the same in a mirror, as blobs do. The others change, as SIFT's do.
    """
    grammar, parameters = random_grammar([3, 4, 3], GEOMETRIES[geometry])
    parameters["aspect_probability"] = torch.tensor([0.3, 0.2, 0.499, 0.001], dtype=torch.float64)
    background = replace(grammar.components.background, mirror=None if owned else other_looks)
    grammar, cost = grammar.with_components(background=background), 0.0 if owned else 1.5
    scenes, facing = random_scenes(grammar, [4, 3, 0]), torch.tensor([0, -cost]).double().softmax(0)
    flipped = replace(scenes, position=-scenes.position.conj(), angle=math.pi - scenes.angle)
    if not owned:
        flipped = replace(flipped, appearance=torch.tensor(other_looks(scenes.appearance.numpy())))
    weights = torch.zeros(3, 3, 4, 2, dtype=torch.float64)
    for image, owner in enumerate(OWNERS):
        for mirror, view in enumerate([scenes, flipped]):
            for (aspect, _), weight in parses(grammar, parameters, view, image).items():
                if aspect == 3:
                    weights[image, 2, 3, 0] = weight.exp()
                elif CATEGORIES[aspect] == owner or not owned:
                    weights[image, CATEGORIES[aspect], aspect, mirror] += (
                        weight.exp() * facing[mirror]
                    )
    if owned:
        scenes = replace(scenes, owner=torch.tensor(OWNERS))
    grammar = replace(grammar, categories=CATEGORIES[:3], mirrors=True, mirror_cost=cost)
    return grammar, parameters, scenes, weights


@pytest.mark.parametrize("backend", ["kernel", "torch"])
@pytest.mark.parametrize(("geometry", "owned"), [("upright", True), ("any", False)])
def test_likelihood_and_marginals_equal_brute_force(geometry, owned, backend):
    grammar, parameters, scenes, weights = case(geometry, owned)
    program = poutine.condition(score_scenes, parameters)
    posterior = replace(EXACT, backend=backend).posterior(program, grammar, scenes)
    totals, marginals = weights.sum((1, 2, 3)), posterior.marginals()
    close(posterior.log_likelihood(), totals.log())
    for site, others in {"category": (2, 3), "aspect": (1, 3), "mirror": (1, 2)}.items():
        close(marginals[site], weights.sum(others) / totals[:, None])
    assert marginals["correspondence"].shape == (3, 10, 4)


@pytest.mark.parametrize(("site", "axis"), [("category", 1), ("aspect", 2), ("mirror", 3)])
def test_condition_fixes_each_site(site, axis):
    grammar, parameters, scenes, weights = case(owned=False)
    scenes, weights = scenes[:2], weights[:2]
    program = poutine.condition(score_scenes, parameters | {site: torch.tensor([0, 1])})
    plain = poutine.condition(score_scenes, parameters)
    fixed, free = (
        poutine.trace(EXACT(each)).get_trace(grammar, scenes).log_prob_sum()
        for each in (program, plain)
    )
    kept = torch.stack([weights.select(axis, n)[n].sum() for n in (0, 1)])
    close(fixed - free, (kept / weights.sum((1, 2, 3))).log().sum())


@pytest.mark.parametrize("owned", [True, False])
def test_stock_pyro_gives_the_same_joint(owned):
    grammar, parameters, scenes, _ = case(owned=owned)
    program = partial(poutine.condition(score_scenes, parameters), grammar, scenes)
    loss = TraceEnum_ELBO(max_plate_nesting=1).loss(program, lambda: None)
    assert float(poutine.trace(EXACT(program)).get_trace().log_prob_sum()) == pytest.approx(-loss)


def test_ranking_only_the_owners_nodes_loses_nothing():
    grammar, parameters, scenes, _ = case()
    program, dp = poutine.condition(score_scenes, parameters), ChainDP(candidates=2)
    every = dp.posterior(program, grammar, replace(scenes, owner=None)).candidates
    frozen = ChainDP(candidates=every).posterior(program, grammar, scenes)
    close(dp.posterior(program, grammar, scenes).log_likelihood(), frozen.log_likelihood())


@pytest.mark.parametrize("owned", [True, False])
def test_em_pools_the_mirror_images_and_ends_where_the_gradient_vanishes(owned):
    grammar, parameters, scenes, _ = case(owned=owned)
    fit = fit_grammar(grammar, parameters, scenes, dp=EXACT, max_steps=150, tolerance=1e-12)
    assert all(b > a - 1e-8 for a, b in pairwise(fit.objectives))
    values = {site: value.clone().requires_grad_() for site, value in fit.parameters.items()}
    GrammarProblem(grammar, scenes, fit.parameters, EXACT).log_joint(values).backward()
    for site in "triplet.mean", "opening.mean", "appearance.mean", "bearing":
        assert values[site].grad.abs().max() < 1e-3, site
    for site in "aspect_probability", "observed_probability":  # level along the simplex
        assert values[site].grad.diff().abs().max() < 1e-3, site
