"""The handler on the grammar's program, against brute force and stock Pyro."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import pyro
import pytest
import torch
from brute_force import parses
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, infer_discrete
from synthetic import GEOMETRIES, random_grammar, random_scenes
from torch.testing import assert_close

from pgmm._runtime.errors import InputError
from pgmm.inference.handlers.chain import lattice
from pgmm.inference.handlers.chain.by_node import NodePosterior
from pgmm.inference.handlers.chain.by_step import StepPosterior
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.factors import NodeFactor, PairFactor, TripletFactor
from pgmm.models.grammar.programs import score_scenes

close = partial(assert_close, rtol=1e-7, atol=1e-8)
backends = pytest.mark.parametrize("backend", ["kernel", "torch"])
cases = pytest.mark.parametrize("name", [*GEOMETRIES, "upright with factors", "any with factors"])


@cache
def case(name):
    """Two aspects, and images with 5, 4, 1 and no features."""
    strength = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    factors = {
        "left": NodeFactor(lambda p: 2 - strength * p.x * (p.node + 1)),
        "level": PairFactor(lambda p, q: strength * (p.y - 2 * q.y)),
        "turn": TripletFactor(lambda p, q, r: strength * (p.x - r.y) * q.node),
    }

    def extra(nodes, features):
        z = [feature[0] for feature in features]
        total = sum(-p.real * (node + 1) for p, node in zip(z, nodes, strict=True))
        total += sum(z[t].imag - 2 * z[t + 1].imag for t in range(len(z) - 1))
        total += sum((z[t].real - z[t + 2].imag) * nodes[t + 1] for t in range(len(z) - 2))
        return 2 * len(z) + strength * total

    own = name.endswith("with factors")
    geometry = GEOMETRIES[name.removesuffix(" with factors")]
    grammar, parameters = random_grammar([5, 3], geometry, factors=factors if own else {})
    parameters["aspect_probability"] = torch.tensor([0.6, 0.399, 0.001], dtype=torch.float64)
    leaves = [value.requires_grad_() for value in parameters.values()] + [strength] * own
    scenes = random_scenes(grammar, [5, 4, 1, 0])
    listed = [parses(grammar, parameters, scenes, i, extra if own else None) for i in range(4)]
    totals = torch.stack([torch.stack([*found.values()]).logsumexp(0) for found in listed])
    program = partial(poutine.condition(score_scenes, parameters), grammar, scenes)
    return SimpleNamespace(**locals())


def gradient(value, leaves):
    parts = torch.autograd.grad(value, leaves, retain_graph=True)
    return [part + part.mT if part.dim() == 3 else part for part in parts]


@cache
def true_gradient(name, weights):
    c = case(name)
    return gradient((c.totals * torch.tensor(weights)).sum(), c.leaves)


def as_parse(values, image, sizes, width):
    aspect = int(values["aspect"][image])
    states = [int(values[f"match_{step}"][image]) for step in range(max(sizes))]
    matched = dict(divmod(state, width) for state in states)
    return aspect, tuple(matched.get(node, -1) for node in range([*sizes, 0][aspect]))


def no_guide():
    pass


@cases
@backends
@pytest.mark.parametrize("weights", [(1.0, 1, 1, 1), (0.5, -2, 1, 3)])
def test_likelihood_and_gradient_equal_brute_force(name, backend, weights):
    c = case(name)
    posterior = ChainDP(candidates=None, backend=backend).posterior(c.program)
    assert isinstance(posterior, NodePosterior)
    assert (posterior.lattice.fused is not None) == (backend == "kernel")
    value = posterior.log_likelihood()
    close(value, c.totals)
    close(gradient((value * torch.tensor(weights)).sum(), c.leaves), true_gradient(name, weights))


@cases
@backends
def test_marginals_and_best_parse_equal_brute_force(name, backend):
    c = case(name)
    aspect = torch.zeros(4, 3, dtype=torch.float64)
    correspondence = torch.zeros(4, 8, 5, dtype=torch.float64)
    for image, found in enumerate(c.listed):
        for (which, matched), weight in found.items():
            mass = math.exp((weight - c.totals[image]).item())
            aspect[image, which] += mass
            for node, feature in enumerate(matched):
                correspondence[image, 5 * which + node, feature] += mass * (feature >= 0)
    posterior = ChainDP(candidates=None, backend=backend).posterior(c.program)
    close(posterior.marginals(), {"aspect": aspect, "correspondence": correspondence})

    best, first_aspect = posterior.best(), posterior.parse(torch.zeros(4, dtype=torch.long))
    for image, found in enumerate(c.listed):
        assert as_parse(best, image, [5, 3], 5) == max(found, key=found.get)
        own = max((key for key in found if key[0] == 0), key=found.get, default=(0, (-1,) * 5))
        assert tuple(first_aspect[image].tolist()) == own[1]


@cases
@backends
def test_equals_stock_enumeration(name, backend):
    c, dp = case(name), ChainDP(candidates=None, backend=backend)
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    stock = -elbo.differentiable_loss(c.program, no_guide)
    ours = poutine.trace(dp(c.program)).get_trace().log_prob_sum()
    close(ours, stock)
    close(gradient(ours, c.leaves), gradient(stock, c.leaves))


@pytest.mark.parametrize("name", ["upright", "any with factors"])
def test_marginals_and_best_parse_equal_stock_pyro(name):
    c = case(name)
    stock = TraceEnum_ELBO(max_plate_nesting=1).compute_marginals(c.program, no_guide)
    visits = sum(stock[f"match_{step}"].probs for step in range(5))[:, :-1].view(4, 5, 5)
    trace = poutine.trace(infer_discrete(c.program, -2, temperature=0)).get_trace()
    for backend in ("kernel", "torch"):
        posterior = ChainDP(candidates=None, backend=backend).posterior(c.program)
        marginals = posterior.marginals()
        close(marginals["aspect"], stock["aspect"].probs)
        by_node = marginals["correspondence"][:, :5].clone()
        by_node[:, :3] += marginals["correspondence"][:, 5:]
        close(by_node, visits)
        for site, value in posterior.best().items():
            assert torch.equal(value, trace.nodes[site]["value"])


@backends
def test_samples_follow_the_posterior(backend):
    c, draws = case("upright with factors"), 3000
    program = poutine.condition(score_scenes, c.parameters)
    scenes = c.scenes[torch.ones(draws, dtype=torch.long)]
    values = (
        ChainDP(candidates=None, backend=backend).posterior(program, c.grammar, scenes).sample()
    )
    seen = Counter(as_parse(values, image, [5, 3], 5) for image in range(draws))
    assert set(seen) <= set(c.listed[1]) and len(seen) > 20
    for parse, weight in c.listed[1].items():
        expected = draws * math.exp((weight - c.totals[1]).item())
        assert abs(seen[parse] - expected) < 4.5 * math.sqrt(expected) + 3


@backends
def test_pruned_likelihood_sums_the_parses_that_keep_to_the_candidates(backend):
    c = case("upright with factors")
    posterior = ChainDP(candidates=3, backend=backend).posterior(c.program)
    allowed = posterior.candidates[0].tolist()
    kept = [
        weight
        for (aspect, matched), weight in c.listed[0].items()
        if all(f < 0 or f in allowed[5 * aspect + node] for node, f in enumerate(matched))
    ]
    assert len(kept) < len(c.listed[0])
    close(posterior.log_likelihood()[0], torch.stack(kept).logsumexp(0))


@backends
def test_tables_in_batches_give_the_same_answer(backend, monkeypatch):
    monkeypatch.setattr(lattice, "TABLE_BUDGET", 1)
    c = case("any with factors")
    posterior = ChainDP(candidates=None, backend=backend).posterior(c.program)
    assert len([*posterior.lattice.batches()]) > 1
    total = posterior.log_likelihood().sum()
    close(gradient(total, c.leaves), gradient(c.totals.sum(), c.leaves))
    close(posterior.expectations()[0], c.totals)


@backends
@pytest.mark.parametrize("candidates", [None, 3])
def test_indexing_by_step_equals_indexing_by_node(backend, candidates):
    c, dp = case("any with factors"), ChainDP(candidates=candidates, backend=backend)

    class Masked(poutine.messenger.Messenger):
        def _pyro_sample(self, msg):
            if msg["name"] == "looks_1":
                msg["mask"] = torch.ones(4, dtype=torch.bool)

    by_step, by_node = dp.posterior(Masked()(c.program)), dp.posterior(c.program)
    assert isinstance(by_step, StepPosterior)
    close(by_step.log_likelihood(), by_node.log_likelihood())
    close(by_step.best(), by_node.best())


def test_a_raw_factor_at_one_step_is_honoured():
    c = case("upright")

    class Added(poutine.messenger.Messenger):
        def _pyro_post_sample(self, msg):
            if msg["name"] == "match_1":
                pyro.factor("odd", 1.5 * (msg["value"] % 2).double())

    def program():
        with Added():
            c.program()

    stock = -TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(program, no_guide)
    close(poutine.trace(ChainDP(candidates=None)(program)).get_trace().log_prob_sum(), stock)
    assert not torch.isclose(ChainDP().posterior(program).log_likelihood()[0], c.totals[0])


@pytest.mark.parametrize("site", ["aspect", "match_1"])
def test_an_outer_condition_is_honoured(site):
    c, dp = case("upright"), ChainDP(candidates=None)
    data = {site: torch.tensor([1, 0, 2, 2] if site == "aspect" else [7, 11, 25, 25])}
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    stock = -elbo.differentiable_loss(poutine.condition(c.program, data), no_guide)
    close(poutine.trace(poutine.condition(dp(c.program), data)).get_trace().log_prob_sum(), stock)


@given(
    sizes=st.lists(st.integers(3, 5), min_size=1, max_size=2),
    max_skip=st.integers(0, 3),
    turning=st.booleans(),
    count=st.integers(2, 4),
    spread=st.sampled_from([0.02, 0.5]),
    seed=st.integers(0, 1000),
)
def test_any_small_grammar_equals_brute_force(sizes, max_skip, turning, count, spread, seed):
    geometry = ConditionalGeometry(rotation_invariant=turning, max_skip=max_skip)
    grammar, parameters = random_grammar(sizes, geometry, seed=seed, spread=spread)
    scenes = random_scenes(grammar, [count], seed)
    found = parses(grammar, parameters, scenes, 0)
    posterior = ChainDP().posterior(poutine.condition(score_scenes, parameters), grammar, scenes)
    for aspect, value in enumerate(posterior.branch_log_weights()[0]):
        weights = [weight for (which, _), weight in found.items() if which == aspect]
        if weights:
            close(value, torch.stack(weights).logsumexp(0))
        else:
            assert value < -1e20


def test_memory_does_not_grow_with_the_cube_of_the_features():
    grammar, parameters = random_grammar([6], GEOMETRIES["upright"])
    scenes = random_scenes(grammar, [20_000])  # one triplet table would take 64 TB
    posterior = ChainDP().posterior(poutine.condition(score_scenes, parameters), grammar, scenes)
    assert posterior.log_likelihood().isfinite().all()


def test_a_factor_may_forbid_but_not_return_nan():
    def run(value):
        factor = NodeFactor(lambda part: torch.where(part.x > 0, value, 0.0))
        grammar, parameters = random_grammar([4], GEOMETRIES["upright"], factors={"own": factor})
        scenes = random_scenes(grammar, [30])
        program = poutine.condition(score_scenes, parameters)
        return ChainDP().posterior(program, grammar, scenes).marginals(), scenes.position.real[0]

    marginals, x = run(-math.inf)
    mass = marginals["correspondence"][0].sum(0)
    assert mass[x > 0].sum() == 0 < mass[x <= 0].sum()
    with pytest.raises(InputError, match="NaN"):
        run(math.nan)


@cases
@backends
@pytest.mark.parametrize("candidates", [None, 4])
def test_a_run_among_some_features_equals_brute_force_without_the_others(name, backend, candidates):
    c, allowed = case(name), torch.ones(4, 5, dtype=torch.bool)
    allowed[0, 1] = allowed[1, 3] = allowed[2] = False
    kept = [
        [weight for (_, parse), weight in found.items() if all(f < 0 or own[f] for f in parse)]
        for found, own in zip(c.listed, allowed, strict=True)
    ]
    posterior = ChainDP(candidates=candidates, backend=backend).posterior(c.program).among(allowed)
    close(posterior.log_likelihood(), torch.stack([torch.stack(w).logsumexp(0) for w in kept]))


@pytest.mark.parametrize("name", GEOMETRIES)
def test_a_beam_gives_a_lower_bound_that_reaches_the_sum_with_consistent_marginals(name):
    grammar, parameters = random_grammar([7, 5], GEOMETRIES[name], spread=0.15)
    mean = parameters["appearance.mean"].requires_grad_()
    scenes, step = random_scenes(grammar, [30] * 6), torch.full_like(mean, 1e-6)

    def total(beam, shift=0):
        program = poutine.condition(score_scenes, parameters | {"appearance.mean": mean + shift})
        return ChainDP(beam=beam).posterior(program, grammar, scenes).log_likelihood()

    narrow, exact = total(0.5), total(None)
    assert (narrow <= exact + 1e-9).all() and (exact - narrow).max() > 0.01
    close(total(200), exact)
    [slope] = torch.autograd.grad(narrow.sum(), mean)
    change = (total(0.5, step) - total(0.5, -step)).sum() / 2
    assert change.item() == pytest.approx((slope * step).sum().item(), rel=1e-3)


def test_a_beam_is_not_used_beside_factors_that_could_make_up_for_a_lag():
    c = case("upright with factors")
    close(ChainDP(candidates=None, beam=0.01).posterior(c.program).log_likelihood(), c.totals)
    with pytest.raises(InputError, match="beam must be above 0"):
        ChainDP(beam=0)


@backends
def test_each_aspect_loses_its_null_score_offset(backend):
    c = case("upright")
    weights = (
        ChainDP(backend=backend)
        .posterior(c.program.func, replace(c.grammar, null_offsets=null_offsets), c.scenes)
        .branch_log_weights()[:2]
        for null_offsets in ((), (3.0, 7.0))
    )
    close(torch.sub(*weights), torch.tensor([[3.0, 7, 0]] * 2).double())
