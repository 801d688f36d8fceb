"""Blocked Gibbs sampling, against sums over a grid, the E-step, and the joint distribution."""

from dataclasses import replace

import pyro
import pyro.distributions as dist
import pytest
import torch
from problems import every_kind, every_model, fitted, problem_of
from programs import CONJUGATE, ENUMERATE, ONE, chain_problem, mixture_problem, ones
from scipy import sparse, stats

import pgmm
from pgmm.inference import EM, NUTS, ChainDP, Collapse, Gibbs, Problem, all_steps
from pgmm.inference.dyadic.concentrations import likeliest_concentration
from pgmm.inference.handlers.collapse.draws import drawn_pairs
from pgmm.inference.handlers.drawing import drawing
from pgmm.inference.problem import isolated
from pgmm.inference.sweep import DiscoveredSweep
from pgmm.models.families.gaussians import Gaussians

pytestmark = pytest.mark.slow


def assert_mean(draws, expected, deviations=4.5):
    unseen = (draws == 0).all(0) * (expected.abs() * draws.max()).sqrt()  # bounds a rare lump's sd
    error = (draws.std(0) + unseen) / len(draws) ** 0.5
    assert (
        (draws.mean(0) - expected).abs() <= deviations * error + 0.02 * expected.abs() + 0.02
    ).all()


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "hierarchical", "grammar"])
def test_drawn_statistics_average_to_the_e_step(kind):
    problem = problem_of(fitted(kind), kind)
    vague = {
        site: (value**0.1 / (value**0.1).sum(-1, keepdim=True)) if "given" in site else value
        for site, value in problem.start.items()
    }
    objective, statistics, _ = problem.e_step(vague)
    with isolated(0), drawing():
        runs = [problem.e_step(vague) for _ in range(150)]
    assert [each.objective for each in runs] == pytest.approx([objective] * 150, rel=1e-6)
    for name, expected in statistics.items():
        draws = torch.stack([each.statistics[name] for each in runs])
        assert_mean(draws, expected)
        if "probability" in name or "given" in name:
            torch.testing.assert_close(draws, draws.round(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("count", [3, 500])
def test_the_repeats_of_a_pair_are_split_as_a_multinomial(count):
    left, right = torch.tensor([[0.5, 0.0, 0.2, 0.3]]).double().requires_grad_(), ones(1, 4)
    index, draws = torch.zeros(1, dtype=torch.long), []
    with isolated(0):
        for _ in range(1500):
            total = drawn_pairs(left, right, index, index, index + count)
            draws.append(torch.autograd.grad(total, left)[0][0] * left[0].detach())
    expected, draws = dist.Multinomial(count, left[0].detach()), torch.stack(draws)
    assert_mean(draws, expected.mean)
    torch.testing.assert_close(draws.var(0), expected.variance, rtol=0.15, atol=0)


@pytest.mark.parametrize("name", CONJUGATE)
def test_each_rule_draws_what_importance_sampling_finds(name):
    prior, likelihood, truth = CONJUGATE[name]
    with isolated(0):
        values = likelihood(torch.as_tensor(truth).double()[1]).sample([2])

        def program():
            own = pyro.sample("own", prior)
            with pyro.plate("rows", 2):
                pyro.sample("value", likelihood(own), obs=values)

        proposals = prior.sample([60_000])
        weights = likelihood(proposals[:, None]).log_prob(values).sum(1).softmax(0)
        sweep = DiscoveredSweep(problem := Problem(program))
        reading, state, draws = sweep.e_step(problem.start).statistics, problem.start, []
        [update] = sweep.updates
        for _ in range(1200):
            draws.append((state := update.draw(state, reading))["own"])
    assert update.kind == "exact"
    for summary in (lambda v: v.tanh()), (lambda v: (v.abs() + 1e-3).log().square()):
        assert_mean(summary(torch.stack(draws)), torch.tensordot(weights, summary(proposals), 1))


def test_gaussians_draw_from_their_normal_wishart_posterior():
    family = Gaussians("g", ones(1, 2), torch.eye(2).double()[None], 2.0, 3.0)
    statistics = family.statistics(torch.tensor([[[0.0, 1.5], [2.0, 2.0]]]).double(), ones(1, 2))
    many = replace(family, mean=ones(40_000, 2), covariance=family.covariance.expand(40_000, 2, 2))
    with isolated(0):
        proposals, draws = many.sample(), many.draw(statistics.expand(40_000, 3, 3))
    weights = (many.form(proposals) * statistics).sum((1, 2)).softmax(0)
    for site, values in draws.items():
        for power in 1, 2:
            expected = torch.tensordot(weights, proposals[site] ** power, 1)
            torch.testing.assert_close((values**power).mean(0), expected, rtol=0.04, atol=0.02)


@pytest.mark.parametrize("heavy", [False, True], ids=["conjugate", "by NUTS"])
def test_a_mixture_s_posterior_is_the_sum_over_a_grid(heavy):
    values = torch.tensor([-0.5, 0.3, 1.0, 2.2, 2.6]).double()

    def density(centre):
        return dist.StudentT(3.0, centre, 1.0) if heavy else dist.Normal(centre, 1.0)

    def program():
        share = pyro.sample("share", dist.Beta(2 * ONE, 2))
        centre = pyro.sample("centre", dist.Normal(ONE, 1.5))
        with pyro.plate("rows", 5):
            moved = pyro.sample("moved", dist.Bernoulli(share), infer=ENUMERATE)
            with pyro.poutine.mask(mask=moved == 1):
                pyro.sample("value", density(centre), obs=values)
            pyro.factor("still", (1 - moved) * dist.Normal(0.0, 1.0).log_prob(values))

    result = Gibbs(draws=700, thinning=1, warmup=60, chains=1).run(Problem(Collapse()(program)))
    assert result.m_steps == {"share": "exact", "centre": "gradient" if heavy else "exact"}
    grid = torch.cartesian_prod(
        torch.linspace(0.005, 0.995, 100), torch.linspace(-6, 8, 200)
    ).double()
    share, centre = grid.T[..., None]
    mixed = share * density(centre).log_prob(values).exp()
    mixed = mixed + (1 - share) * dist.Normal(0.0, 1.0).log_prob(values).exp()
    prior = dist.Beta(2.0, 2.0).log_prob(share) + dist.Normal(1.0, 1.5).log_prob(centre)
    weights = (mixed.log().sum(1) + prior[:, 0]).softmax(0)
    draws = torch.stack([result.draws[site][0] for site in ("share", "centre")], 1)
    spread = (weights @ grid.square() - (weights @ grid).square()).sqrt()
    assert ((draws.mean(0) - weights @ grid).abs() < 0.25 * spread).all()
    torch.testing.assert_close(draws.std(0), spread, rtol=0.2, atol=0)


def test_a_chain_s_draws_surround_its_mode():
    mode = EM().run(problem := chain_problem())
    result = Gibbs(start=mode, draws=60, thinning=1, warmup=5).run(problem)
    for site in "means", "noise", "moves":
        draws = result.draws[site].flatten(0, 1)
        assert ((draws.mean(0) - mode.parameters[site]).abs() < draws.std(0)).all()
    assert result.draws["means"].std(1).flatten().tolist() == pytest.approx([0.08] * 4, abs=0.035)


@every_model
def test_it_agrees_with_nuts_on_the_built_in_models(kind):
    problem = problem_of(fitted(kind), kind)
    groups = problem.small_groups()[:1]
    ours = Gibbs(groups=groups, draws=200, thinning=1, warmup=10, chains=1).run(problem)
    with pytest.warns(pgmm.PgmmWarning) if problem.caveat else isolated(0):
        theirs = NUTS(groups=groups, draws=150, warmup=30, chains=1).run(problem)
    [(first, second)] = zip(ours.draws.values(), theirs.draws.values(), strict=True)
    assert ((first.mean(1) - second.mean(1)) / second.std(1)).square().mean() < 0.1
    assert float((first.std(1) / second.std(1)).mean()) == pytest.approx(1, abs=0.2)


@every_model
def test_it_samples_every_parameter_and_repeats_with_the_seed(kind):
    problem, method = problem_of(fitted(kind), kind), Gibbs(draws=4, thinning=1, warmup=2)
    first, second = method.run(problem), method.run(problem)
    assert first.draws.keys() == problem.start.keys()
    torch.testing.assert_close(first.draws, second.draws)
    assert not problem.outside_support({site: v[1, -1] for site, v in first.draws.items()})


@every_kind
def test_a_tempered_model_is_refused_by_its_site(kind):
    problem = problem_of(fitted(kind), kind)
    problem.handler = replace(problem.handler, beta=0.8)
    with pytest.raises(pgmm.InputError, match=r"(aspect|cluster)'\] are tempered"):
        Gibbs().run(problem)


def test_fractions_of_observations_are_refused():
    model = pgmm.AspectModel(2, beta=1, smoothing=1).fit(sparse.csr_array([[2.5, 1], [1, 3]]))
    with pytest.raises(pgmm.InputError, match="'aspect' stands for a fraction"):
        Gibbs().run(model.problem())


def test_a_scaled_chain_is_refused():
    inner = mixture_problem(*CONJUGATE["mean"]).args

    def program():
        means = pyro.sample("means", inner[0].expand([2]).to_event(1))
        with pyro.plate("rows", len(inner[2])), pyro.poutine.scale(scale=2.0):
            kind = pyro.sample("kind", dist.Categorical(ones(2)), infer=ENUMERATE)
            pyro.sample("value", inner[1](means[kind]), obs=inner[2])

    with pytest.raises(pgmm.InputError, match="'kind' is scaled"):
        Gibbs().run(Problem(ChainDP()(program)))


@pytest.mark.parametrize("truth", [0.05, 0.5, 4.0])
def test_a_concentration_is_recovered_from_counts(truth):
    with isolated(0):
        counts = dist.DirichletMultinomial(truth * ones(30), 80).sample([400])
    assert likeliest_concentration(counts, 1.0, 400) == pytest.approx(truth, rel=0.1)


def test_a_fit_by_gibbs_estimates_the_concentrations_that_were_left_open():
    with isolated(0):
        rows, items = dist.Dirichlet(0.3 * ones(150, 4)), dist.Dirichlet(0.15 * ones(4, 80))
        table = dist.Multinomial(60, rows.sample() @ items.sample()).sample().numpy()
    method = Gibbs(draws=30, thinning=1, warmup=20, chains=1)
    model = pgmm.AspectModel(4, inference=method).fit(table)
    assert model.settings_["x_smoothing"] == pytest.approx(0.3, rel=0.3)
    assert model.settings_["smoothing"] == pytest.approx(0.15, rel=0.3)
    assert not pgmm.AspectModel(4, smoothing=0.5).fit(table).problem().concentrations


def test_it_passes_simulation_based_calibration():
    """Priors that name the classes, so that every parameter's own rank must be even."""

    def program(readings=None):
        moves = pyro.sample("moves", dist.Dirichlet(2 * ones(2, 2)).to_event(1))
        means = pyro.sample(
            "means", dist.Normal(torch.tensor([-1.0, 1.0]).double(), 0.5).to_event(1)
        )
        noise = pyro.sample("noise", dist.LogNormal(-0.3 * ONE, 0.3))
        with pyro.plate("series", 2):
            state = None
            for t in all_steps(8):
                odds = dist.Categorical(ones(2) if state is None else moves[state])
                state = pyro.sample(f"x_{t}", odds, infer=ENUMERATE)
                seen = None if readings is None else readings[t]
                pyro.sample(f"y_{t}", dist.Normal(means[state], noise), obs=seen)

    ranks = []
    for seed in range(80):
        with isolated(seed):
            truth = {
                k: v.get("value") for k, v in pyro.poutine.trace(program).get_trace().nodes.items()
            }
        problem = Problem(ChainDP()(program), torch.stack([truth[f"y_{t}"] for t in range(8)]))
        method = Gibbs(start={"means": [-1.0, 1.0]}, draws=19, thinning=2, warmup=8, chains=1)
        draws = method.run(problem, seed=seed).draws
        ranks.append(torch.cat([(v[0] < truth[k]).sum(0).flatten() for k, v in draws.items()]))
    for own in torch.stack(ranks).T:
        assert stats.chisquare((own // 4).bincount(minlength=5)).pvalue > 0.002
