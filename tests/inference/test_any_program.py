"""``Problem(program, *arguments)`` on programs as people write them, and its answers."""

from collections import Counter

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, config_enumerate
from pyro.nn import PyroModule, PyroParam
from pyro.ops.indexing import Vindex
from random_graphs import random_graph
from torch.distributions import constraints, transform_to
from torch.testing import assert_close

import pgmm
from pgmm.inference import (
    EM,
    MAP,
    NUTS,
    ChainDP,
    DiscretePosterior,
    Gibbs,
    Problem,
    UnsupportedProgramError,
    Variational,
    all_steps,
)
from pgmm.inference.conjugacy.conditionals import conditional_of
from pgmm.inference.handlers.drawing import drawing
from pgmm.inference.problem import isolated
from pgmm.inference.sweep import DiscoveredSweep


def slopes(total_of, point, supports):
    maps = {site: transform_to(own) for site, own in supports.items()}
    free = {site: maps[site].inv(own).detach().requires_grad_() for site, own in point.items()}
    total = total_of({site: maps[site](own) for site, own in free.items()})
    return total.detach(), torch.autograd.grad(total, [*free.values()], materialize_grads=True)


def check_graph(graph, tally):
    problem, point = Problem(graph), graph.point()
    if not graph.is_tractable():
        try:
            problem.log_joint(point)
        except UnsupportedProgramError as error:
            assert "TwoSidedClustering" in str(error)
            return tally.update(["refused"])
        assert 1 in graph.sizes.values()  # a plate of one member crosses nothing

    def summed(at):
        _, logs, priors = graph.brute_force(at)
        return logs.logsumexp(0) + priors

    supports, (values, logs, _) = problem.supports(point), graph.brute_force(point)
    found, expected = (slopes(each, point, supports) for each in (problem.log_joint, summed))
    assert_close(found, expected, rtol=1e-6, atol=1e-7)
    tally.update(problem.summed().values())

    answers, chosen = DiscretePosterior(problem, point), torch.ones(len(logs), dtype=torch.bool)
    marginals, best = answers.marginals(), answers.best()
    for node, own in values.items():
        assert marginals[node.name].dims == (*node.plates[::-1], f"{node.name}_value")
        expected = torch.tensordot(logs.softmax(0), own.double(), 1).flatten()
        assert marginals[node.name].values[..., 1].ravel() == pytest.approx(expected.numpy())
        chosen &= (own.flatten(1) == torch.tensor(best[node.name].values).flatten()).all(1)
    assert logs[chosen].item() == pytest.approx(logs.max().item())

    def completed(at):
        _, own, priors = graph.brute_force(at)
        return logs.softmax(0) @ own + priors

    with isolated(0):
        sweep = DiscoveredSweep(problem)
        reading = sweep.e_step(point).statistics
    assert {*sweep.plan.rules} == {*point}, sweep.plan.reasons
    for update in sweep.updates:
        with isolated(0):
            at = point | update.mode(point, reading)
        slope = slopes(completed, at, supports)[1][[*point].index(update.site)]
        assert slope.nan_to_num().abs().max() < 1e-4 and completed(at) >= completed(point) - 1e-9


@pytest.mark.parametrize(
    "seeds",
    [range(40), pytest.param(range(40, 500), marks=pytest.mark.slow)],
    ids=["quick", "many"],
)
def test_every_number_equals_brute_force_and_only_crossed_plates_are_refused(seeds):
    tally = Counter()
    for seed in seeds:
        try:
            check_graph(random_graph(seed), tally)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0 < tally["refused"] < 0.2 * len(seeds) and tally["summed out by variable elimination"]


@pytest.mark.parametrize("seed", [3, 8, 12])
def test_joint_draws_and_those_of_gibbs_follow_the_posterior(seed):
    graph = next(g for g in map(random_graph, range(seed, 99)) if g.is_tractable())
    problem, point = Problem(graph), graph.point()
    (values, logs, _), drawn = (
        graph.brute_force(point),
        DiscretePosterior(problem, point).sample(300),
    )
    every = torch.cat([own.flatten(1) for own in values.values()], 1).double()
    found = np.hstack([drawn[node.name].values.reshape(300, -1) for node in values])
    expected = every.T @ (logs.softmax(0)[:, None] * every)  # each pair's chance of both being 1
    assert found.T @ found / 300 == pytest.approx(expected.numpy(), abs=0.1)

    def counts(site):
        return conditional_of(site, sweep.plan, point, sweep.e_step(point).statistics).counts

    with isolated(0):
        sweep, site = DiscoveredSweep(problem), f"{graph.latents[-1].name}.table"
        with drawing():
            each = torch.stack([counts(site) for _ in range(150)])
        assert_close(each, each.round())
        assert_close(each.mean(0), counts(site), atol=0.3, rtol=0)


def blobs(count=120, seed=0):
    random = torch.Generator().manual_seed(seed)
    return torch.randn(count, generator=random) / 2 + 4.0 * (torch.arange(count) % 3 == 0)


def by_likelihood(values):
    shares = pyro.param("shares", torch.ones(2) / 2, constraint=constraints.simplex)
    pyro.param("means", lambda: torch.tensor([1.0, 2.0]))
    means = pyro.param("means")
    scale = pyro.param("scale", torch.tensor(1.0), constraint=constraints.positive)
    with pyro.plate("rows", len(values)):
        z = pyro.sample("z", dist.Categorical(shares))
        pyro.sample("x", dist.Normal(means[z], scale), obs=values)


def test_params_take_exact_steps_to_the_maximum_of_the_likelihood():
    values = blobs()
    fit = EM().run(Problem(by_likelihood, values))
    assert fit.m_steps == dict.fromkeys(fit.parameters, "exact") | {"z": "summed out by Collapse"}
    high = values > 2
    means = torch.stack([values[~high].mean(), values[high].mean()])
    spread = (values - means[high.long()]).square().mean().sqrt()
    assert_close(fit.parameters["means"].sort().values, means, atol=1e-3, rtol=0)
    assert_close(fit.parameters["scale"], spread, atol=1e-3, rtol=0)
    assert not pyro.get_param_store().keys()


class Emitter(PyroModule):
    def __init__(self):
        super().__init__()
        self.layer = PyroModule[torch.nn.Linear](1, 2)
        self.scale = PyroParam(torch.tensor(1.0), constraint=constraints.positive)

    def forward(self, inputs, outputs):
        means = self.layer(inputs[:, None])
        lines(means, self.scale, outputs)


def lines(means, scale, outputs):
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
    with pyro.plate("rows", len(outputs)) as row:
        z = pyro.sample("z", dist.Categorical(shares))
        pyro.sample("y", dist.Normal(Vindex(means)[row, z], scale), obs=outputs)


@pytest.mark.parametrize("kind", ["pyro.module", "PyroModule"])
def test_a_modules_weights_are_fitted_and_the_module_is_left_as_it_was(kind):
    torch.manual_seed(0)
    inputs = torch.linspace(1, 2, 60)
    outputs = torch.where(torch.arange(60) % 2 == 0, 3 * inputs, -inputs) + torch.randn(60) / 10
    module = torch.nn.Linear(1, 2) if kind == "pyro.module" else Emitter()

    def plain(inputs, outputs):
        lines(pyro.module("layer", module)(inputs[:, None]), 0.1, outputs)

    before = {name: each.clone() for name, each in module.state_dict().items()}
    problem = Problem(plain if kind == "pyro.module" else module, inputs, outputs)
    fit = MAP(max_steps=400).run(problem)
    assert sorted(fit.parameters["layer.weight"].flatten()) == pytest.approx([-1, 3], abs=0.3)
    assert_close(module.state_dict(), before)
    draws = Gibbs(start=fit, draws=4, thinning=1, warmup=0, chains=1).run(problem).draws
    assert "shares" in draws and "layer.weight" not in draws


def every_habit(lengths, notes):
    """A class outside every plate, a class above a chain, a masked state and a plate within it."""
    moves = pyro.sample("moves", dist.Dirichlet(2 * torch.ones(2, 2, 2)).to_event(2))
    plays = pyro.param("plays", torch.tensor([[0.3] * 3, [0.6] * 3]), constraints.unit_interval)
    lapse = pyro.sample("lapse", dist.Uniform(0.0, 1.0))
    mood = pyro.sample("mood", dist.Bernoulli(0.5)).long()
    channels = pyro.plate("channels", 3, dim=-1)
    with pyro.plate("songs", len(lengths), dim=-2):
        state = pyro.sample("style", dist.Categorical(moves[0, 0]))
        pyro.sample("lapsed", dist.Bernoulli(lapse * state), obs=(lengths[:, None] > 3).float())
        for t in pyro.markov(range(4)):
            with poutine.mask(mask=(t < lengths)[:, None]):
                state = pyro.sample(f"state_{t}", dist.Categorical(Vindex(moves)[mood, state]))
                with channels:
                    pyro.sample(f"note_{t}", dist.Bernoulli(plays[state.squeeze(-1)]), obs=notes[t])


def songs(count=12, missing=0.0):
    random = torch.Generator().manual_seed(count)
    lengths = torch.randint(2, 5, [count], generator=random)
    notes = torch.randint(2, [4, count, 3], generator=random).float()
    return lengths, notes.masked_fill(torch.arange(4)[:, None, None] >= lengths[:, None], missing)


def test_it_agrees_with_stock_pyro_whatever_the_mask_hides():
    point = dict(Problem(every_habit, *songs()).start)
    point["moves"] = dist.Dirichlet(torch.ones(2, 2, 2)).sample()
    with isolated(0):
        model = config_enumerate(poutine.condition(every_habit, point))
        stock = -TraceEnum_ELBO(max_plate_nesting=2).loss(model, lambda *_: None, *songs())
    for missing in 0.0, -1.0, torch.nan:
        problem = Problem(every_habit, *songs(missing=missing))
        assert problem.log_joint(point).item() == pytest.approx(stock)
    steps = EM(max_steps=2, restarts=1).run(problem).m_steps
    assert [steps[site] for site in point] == ["exact"] * 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_method_and_diagnose_take_every_habit():
    problem, few = Problem(every_habit, *songs()), {"draws": 6, "warmup": 4, "chains": 1}
    fit = EM(tolerance=1e-3).run(problem)
    assert MAP(start=fit, max_steps=20).run(problem).objectives[-1] < fit.objectives[-1] + 0.1
    for method in (
        Variational(start=fit, steps=8, draws=6),
        Gibbs(start=fit, thinning=1, **few),
        NUTS(start=fit, max_tree_depth=2, **few),
    ):
        found = pgmm.diagnose(problem, inference=method)
        assert all(found.posterior[site].std("draw").max() > 0 for site in fit.parameters)
        assert "note" in found.posterior_predictive and "plays" not in found.prior


def test_a_continuous_site_may_depend_on_a_class():
    values = torch.tensor([0.3, 3.6, 4.4])

    def program():
        with pyro.plate("rows", 3):
            z = pyro.sample("z", dist.Bernoulli(0.3))
            pyro.sample(
                "x", dist.Normal(pyro.sample("level", dist.Normal(4 * z, 1.0)), 1), obs=values
            )

    fit = EM(tolerance=1e-7).run(problem := Problem(program))
    level = fit.parameters["level"]
    prior = (
        0.7 * dist.Normal(0, 1).log_prob(level).exp()
        + 0.3 * dist.Normal(4, 1).log_prob(level).exp()
    )
    expected = prior.log().sum() + dist.Normal(level, 1).log_prob(values).sum()
    assert problem.log_joint(fit.parameters).item() == pytest.approx(expected.item())
    assert level.tolist() == pytest.approx([0.15, 3.8, 4.2], abs=0.01)


def chain(values, loop=pyro.markov):
    moves = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
    state = 0
    for t in loop(len(values)) if loop is all_steps else loop(range(len(values))):
        state = pyro.sample(f"state_{t}", dist.Categorical(moves[state]))
        pyro.sample(f"value_{t}", dist.Normal(4.0 * state, 1.0), obs=values[t])


@pytest.mark.parametrize("loop", [pyro.markov, all_steps])
def test_a_chain_gets_the_chains_handler_and_its_steps_are_one_axis(loop):
    problem = Problem(chain, blobs(9), loop)
    fit = EM(max_steps=3).run(problem)
    assert fit.m_steps == {"moves": "exact", "state": "summed out by ChainDP"}
    answers = DiscretePosterior(problem, fit)
    assert answers.best()["state"].values.tolist() == [1, 0, 0] * 3
    assert answers.marginals()["state"].dims == ("step", "state_value")
    assert answers.given(blobs(5), loop).sample(3)["state"].shape == (3, 5)
    assert EM(max_steps=1).run(Problem(ChainDP()(chain), blobs(9))).m_steps == {"moves": "exact"}


def test_new_data_get_a_log_likelihood_each_averaged_over_any_draws():
    problem, new = Problem(by_likelihood, blobs()), blobs(7, seed=1)
    result = Gibbs(draws=5, thinning=1, warmup=2, chains=1).run(problem)
    shares, means, scale = (result.draws[site][0] for site in ("shares", "means", "scale"))
    joint = (
        shares[:, None]
        * dist.Normal(means[:, None], scale[:, None, None]).log_prob(new[:, None]).exp()
    )
    answers = DiscretePosterior(problem, result).given(new)
    assert answers.log_likelihood().dims == ("rows",)
    assert answers.log_likelihood().values == pytest.approx(joint.sum(2).mean(0).log(), rel=1e-4)
    expected = (joint / joint.sum(2, keepdim=True)).mean(0).numpy()
    assert answers.marginals()["z"].values == pytest.approx(expected, abs=1e-5)


def test_the_continuous_sites_of_new_members_are_fitted_anew_even_if_they_are_as_many():
    def program(words):
        with pyro.plate("texts", words.shape[1]):
            share = pyro.sample("share", dist.Beta(2.0, 2.0))
            with pyro.plate("places", len(words)):
                topic = pyro.sample("topic", dist.Bernoulli(share))
                pyro.sample("word", dist.Bernoulli(0.2 + 0.6 * topic), obs=words)

    words = (torch.arange(20)[:, None] < torch.tensor([2, 18])).float()
    old = DiscretePosterior(problem := Problem(program, words), EM().run(problem))
    found = old.given(words.flip(1)).marginals()["topic"].values
    assert found == pytest.approx(old.marginals()["topic"].values[:, ::-1], abs=0.01)
    with pytest.raises(pgmm.InputError, match=r"'share'.*given"):
        DiscretePosterior(Problem(program, words[:, :1]), old.fit)


def unplated():
    pyro.sample("z", dist.Bernoulli(torch.full([3], 0.5)))


def branching():
    pyro.sample("x", dist.Normal(1.0 if pyro.sample("z", dist.Bernoulli(0.5)) else 0, 1), obs=ONE)


def reducing():
    with pyro.plate("rows", 3):
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", dist.Normal(z.sum(), 1), obs=ONE)


def gathering():
    with pyro.plate("rows", 3):
        z = pyro.sample("z", dist.Bernoulli(0.5))
    with pyro.plate("entries", 3):
        pyro.sample("x", dist.Normal(z, 1), obs=ONE)


def looking_back():
    with pyro.plate("rows", 2), pyro.plate("columns", 2):
        states = [0.0, 0.0]
        for t in pyro.markov(range(4)):
            states.append(pyro.sample(f"z_{t}", dist.Bernoulli(0.2 + 0.5 * states[-2])))


def many(count):
    total = sum(pyro.sample(f"z_{n}", dist.Bernoulli(0.5)) for n in range(count))
    pyro.sample("x", dist.Normal(total, 1), obs=ONE)


ONE = torch.ones(())
REFUSED = [
    (unplated, 'with pyro.plate("rows", 3, dim=-1):'),
    (branching, "torch.where(z == 1, high, low)"),
    (reducing, "Vindex(table)[..., z, :]"),
    (gathering, "poutine.mask(mask=present)"),
    (looking_back, "history=2"),
    (lambda: pyro.sample("n", dist.Poisson(3.0)), "dist.Categorical(logits=prior.log_prob("),
    (lambda: pyro.sample("z", dist.Bernoulli(ONE.expand(3) / 2).to_event(1)), "for n in range"),
    (lambda: [pyro.sample(f"z{n}", dist.Bernoulli(0.5)) for n in range(70)], "pyro.markov("),
    (lambda: many(40), "numbers"),
]


@pytest.mark.parametrize(("program", "rewrite"), REFUSED, ids=[each for _, each in REFUSED])
def test_a_refusal_shows_the_rewrite(program, rewrite, monkeypatch):
    monkeypatch.setattr("pgmm.inference.handlers.elimination.ring.MOST_ENTRIES", 2**16)
    with pytest.raises(UnsupportedProgramError) as refusal:
        Problem(program).log_joint({})
    assert rewrite in str(refusal.value)


def test_a_degenerate_fit_stops_and_names_its_site():
    with pytest.raises(pgmm.InputError, match="'scale' collapsed"):
        EM().run(Problem(by_likelihood, torch.tensor([1.0, 1, 1, 2, 2])))
    with pytest.raises(pgmm.InputError, match="'x'"):
        EM().run(Problem(by_likelihood, torch.tensor([1.0, torch.nan, 2])))


SEEN = torch.tensor([[0.2, 2.9, 3.1], [2.7, -0.3, 0.1]])


def means():
    return pyro.sample("means", dist.Normal(torch.tensor([0.0, 3.0]), 1).to_event(1))


def sequence_by_sequence():
    centres, moves = means(), torch.tensor([[0.8, 0.2], [0.3, 0.7]])
    for row in pyro.plate("rows", 2):
        z = 0
        for t in pyro.markov(range(3 - row)):
            z = pyro.sample(f"z_{row}_{t}", dist.Categorical(moves[z]))
            pyro.sample(f"x_{row}_{t}", dist.Normal(centres[z], 1), obs=SEEN[row, t])


def one_hot():
    centres = means()
    with pyro.plate("rows", 3):
        z = pyro.sample("z", dist.OneHotCategorical(torch.tensor([0.4, 0.6])))
        pyro.sample("x", dist.Normal(pyro.deterministic("mean", z @ centres), 1), obs=SEEN[0])


def counts_above_classes():
    centres = means()
    with pyro.plate("groups", 3):
        count = pyro.sample("count", dist.Binomial(4, 0.4))
        with pyro.plate("members", 2):
            z = pyro.sample("z", dist.Bernoulli(0.1 + count / 5)).long()
            pyro.sample("x", dist.Normal(centres[z], 1), obs=SEEN)


def partly_observed():
    centres = means()
    with pyro.plate("rows", 3):
        z = pyro.sample("z", dist.Bernoulli(0.3), obs=torch.ones(3), obs_mask=SEEN[0] > 3)
        pyro.sample("x", dist.Normal(centres[z.long()], 1), obs=SEEN[0])


def in_a_minibatch():
    centres = means()
    with pyro.plate("rows", 3, subsample=torch.tensor([0, 2])) as batch:
        z = pyro.sample("z", dist.Bernoulli(0.3)).long()
        with pyro.plate("repeats", 2):
            pyro.sample("x", dist.Normal(centres[z], 1), obs=SEEN[:, batch])


def of_the_third_order():
    centres, states = means(), [0.0] * 3
    for t in pyro.markov(range(6), history=3):
        states.append(pyro.sample(f"z_{t}", dist.Bernoulli(0.2 + 0.3 * (states[-3] + states[-1]))))
        pyro.sample(f"x_{t}", dist.Normal(centres[states[-1].long()], 1), obs=SEEN.flatten()[t])


@pytest.mark.parametrize(
    "program",
    [
        sequence_by_sequence,
        one_hot,
        counts_above_classes,
        partly_observed,
        in_a_minibatch,
        of_the_third_order,
    ],
)
def test_other_habits_have_stock_pyros_log_joint_and_are_fitted(program):
    fit = EM(max_steps=3, restarts=1).run(problem := Problem(program))
    with isolated(0):
        model = config_enumerate(poutine.condition(program, fit.parameters))
        stock = -TraceEnum_ELBO(max_plate_nesting=2).loss(model, lambda: None)
    assert fit.objectives[-1] == pytest.approx(stock, rel=1e-5) and fit.m_steps["means"] == "exact"
    for own in DiscretePosterior(problem, fit).marginals().values():
        sums = own.sum(own.dims[-1], min_count=1).values
        assert sums[~np.isnan(sums)] == pytest.approx(1)
