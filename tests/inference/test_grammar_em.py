"""EM on a fixed structure, and Pyro's own fitters on the same program."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_value
from pyro.infer.inspect import get_model_relations
from synthetic import GEOMETRIES, planted, random_grammar, random_scenes, sampled_features
from torch.testing import assert_close

from pgmm.inference import ChainDP
from pgmm.inference.grammar.em import fit_grammar
from pgmm.models import TripletFactor, score_scenes
from pgmm.models.grammar.chains import Chains, Observability
from pgmm.models.grammar.clutter import ExponentialClutter, PoissonClutter
from pgmm.models.grammar.grammar import Grammar

VARIANTS = {
    **{name: {"geometry": geometry} for name, geometry in GEOMETRIES.items()},
    "factor, paper's clutter": {
        "geometry": GEOMETRIES["any"],
        "factors": {"own": TripletFactor(lambda a, b, c: a.x - c.y)},
        "clutter": ExponentialClutter(),
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("seed", range(2))
def test_the_objective_never_falls(variant, seed):
    grammar, start = random_grammar([5, 3], seed=seed, **VARIANTS[variant])
    scenes, dp = random_scenes(grammar, [12, 9, 2, 14] * 4, seed), ChainDP(candidates=5)
    objectives = fit_grammar(grammar, start, scenes, dp=dp, max_steps=12, tolerance=-1).objectives
    assert len(objectives) == 13 and objectives[-1] > objectives[0] + 1
    assert np.diff(objectives).min() > -1e-8


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_m_step_is_exact_for_the_programs_own_objective(variant):
    """With a posterior that is nearly certain, EM ends where autograd finds no slope."""
    truth, parameters = planted([4], GEOMETRIES["any"])
    scenes = truth.components.background.encode(sampled_features(truth, parameters, 12))
    grammar = Grammar(replace(truth.components, **VARIANTS[variant]), truth.templates)
    start = grammar.maximise() | {"appearance.mean": parameters["appearance.mean"]}
    fit = fit_grammar(
        grammar, start, scenes, dp=ChainDP(candidates=4), max_steps=200, tolerance=1e-12
    )
    dp = ChainDP(candidates=fit.last.posterior.lattice.candidates)

    values = {site: value.clone().requires_grad_() for site, value in fit.parameters.items()}
    trace = poutine.trace(poutine.condition(dp(score_scenes), values)).get_trace(grammar, scenes)
    assert trace.log_prob_sum().item() == pytest.approx(fit.objectives[-1])
    slopes = torch.autograd.grad(trace.log_prob_sum(), [*values.values()])
    for site, slope in zip(values, slopes, strict=True):
        if site.endswith("probability"):
            slope = slope - slope.mean(-1, keepdim=True)
        if site.endswith("precision"):
            slope = slope + slope.mT
        assert (slope * values[site]).abs().max() < 1e-3, site


@pytest.mark.parametrize("pose", ["upright", pytest.param("any", marks=pytest.mark.slow)])
def test_planted_parameters_are_recovered_from_sampled_scenes(pose):
    grammar, truth = planted([5, 4], replace(GEOMETRIES[pose], prior_strength=3.0))
    rng = torch.Generator().manual_seed(1)
    truth["triplet.mean"] = truth["triplet.mean"] + 0.15
    truth["triplet.precision"] = truth["triplet.precision"] * 0.5
    truth["bearing"] = truth["bearing"] @ torch.tensor([[0.96, 0.28], [-0.28, 0.96]]).double()
    scenes = grammar.components.background.encode(sampled_features(grammar, truth, 900))
    start = grammar.maximise()
    noise = torch.randn(truth["appearance.mean"].shape, generator=rng)
    start["appearance.mean"] = truth["appearance.mean"] + 0.3 * noise
    found = fit_grammar(grammar, start, scenes, max_steps=15).parameters

    near = partial(assert_close, rtol=0)
    near(found["aspect_probability"], truth["aspect_probability"], atol=0.05)
    near(found["observed_probability"], truth["observed_probability"], atol=0.1)
    near(found["appearance.mean"], truth["appearance.mean"], atol=0.1)
    near(found["clutter_rate"], truth["clutter_rate"], atol=0.5)
    cliques = grammar.chains.cliques
    triplets = cliques[cliques[:, 0] >= 0]
    common = triplets[:, 2] - triplets[:, 0] == 2
    near(found["triplet.mean"][common], truth["triplet.mean"][common], atol=0.07)
    volume = (found["triplet.precision"].logdet() - truth["triplet.precision"].logdet())[common]
    assert volume.abs().max() < 0.7  # the start is 2.1 away
    assert torch.cosine_similarity(found["bearing"][0], truth["bearing"][0], dim=0) > 0.995


@pytest.mark.parametrize("rule", [*map(Observability, range(4)), Observability(1, True)])
def test_the_moves_after_any_two_nodes_are_a_distribution(rule):
    chains = Chains([7], rule)
    observed = torch.rand(7, 2, dtype=torch.float64).softmax(1)
    _, state = chains.moves[:, :2].unique(dim=0, return_inverse=True)
    totals = torch.bincount(state, chains.move_log_probs(observed).exp())
    assert_close(totals, torch.ones_like(totals))


@pytest.fixture
def small():
    grammar, truth = planted([3], GEOMETRIES["any"])
    return (
        grammar,
        truth,
        grammar.components.background.encode(sampled_features(grammar, truth, 10)),
    )


def test_svi_moves_towards_the_optimum_of_em(small):
    grammar, truth, scenes = small
    start = truth | {"appearance.mean": truth["appearance.mean"] + 0.3}
    em = fit_grammar(grammar, start, scenes, tolerance=1e-6).objectives
    program = ChainDP()(score_scenes)
    guide = AutoDelta(program, init_loc_fn=init_to_value(values=start))
    svi = SVI(program, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
    objectives = [-svi.step(grammar, scenes) for _ in range(60)]
    assert objectives[0] == pytest.approx(em[0])
    assert (em[0] + em[-1]) / 2 < objectives[-1] < em[-1]


def test_nuts_runs_on_the_program_with_its_discrete_sites_summed_out(small):
    grammar, truth, scenes = small
    kernel = NUTS(
        ChainDP()(score_scenes),
        max_tree_depth=2,
        init_strategy=init_to_value(values=truth),
        step_size=0.01,
        adapt_step_size=False,
    )
    mcmc = MCMC(kernel, num_samples=5, warmup_steps=0, disable_progbar=True)
    mcmc.run(grammar, scenes)
    samples = mcmc.get_samples()
    assert set(samples) == set(truth)
    assert samples["appearance.mean"].std(0).min() > 0


def test_pyro_can_read_the_programs_graph(small):
    grammar, _, scenes = small
    parents = get_model_relations(score_scenes, (grammar, scenes))["sample_sample"]
    assert {"aspect", "match_0", "match_1", "observed_probability"} <= set(parents["match_2"])
    assert {"match_1", "appearance.mean"} <= set(parents["looks_1"])


@pytest.mark.parametrize("clutter", [PoissonClutter(), ExponentialClutter()])
def test_the_clutter_rate_stays_sound_where_nodes_outnumber_features(clutter):
    grammar, parameters = random_grammar([8], GEOMETRIES["upright"], clutter=clutter)
    parameters["aspect_probability"] = torch.tensor([1, 1e-200], dtype=torch.float64)
    parameters["observed_probability"][:] = torch.tensor([1, 1e-200], dtype=torch.float64)
    fit = fit_grammar(grammar, parameters, random_scenes(grammar, [5] * 6), max_steps=1)
    none_left = 5 / 7 if clutter == PoissonClutter() else 7 / 5  # the prior is a photo of five
    assert fit.parameters["clutter_rate"] == pytest.approx(none_left)
