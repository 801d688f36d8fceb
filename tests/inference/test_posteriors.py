"""NUTS and the guides against exact posteriors, and the coordinates that they work in."""

from functools import partial

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from brute_force import parses
from problems import data_for, estimator, every_model, fitted, optimum, problem_of
from pyro import poutine
from pyro.infer import autoguide
from scipy import stats
from synthetic import GEOMETRIES, random_grammar, random_scenes

from pgmm import PgmmWarning
from pgmm.inference import NUTS, ChainDP, Collapse, Variational
from pgmm.inference.dyadic.em import DyadicProblem
from pgmm.inference.gradients.bijections import BetaOdds
from pgmm.inference.gradients.coordinates import posterior_coordinates
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.models import Aspects, Dyads, OneSided

pytestmark = pytest.mark.slow

GRID = np.linspace(0, 1, 4001)[1:-1]
ITEMS = np.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])


def one_sided():
    counts = np.random.default_rng(0).multinomial(3, ITEMS[0], 12)
    start = {
        "cluster_probability": torch.ones(2).double() / 2,
        "y_given_cluster": torch.tensor(ITEMS),
    }
    problem = DyadicProblem(OneSided(2), Dyads.of(counts), start, Collapse())
    rows = np.exp(counts @ np.log(ITEMS.T))
    density = (np.c_[GRID, 1 - GRID] @ rows.T).prod(1) * stats.beta(2, 2).pdf(GRID)
    return problem, "cluster_probability", density


def aspect():
    counts = np.array([[9, 4, 5]])
    start = {"aspect_given_x": torch.ones(1, 2).double() / 2, "y_given_aspect": torch.tensor(ITEMS)}
    prior = {"aspect_given_x": dist.LogisticNormal(torch.zeros(1), 1.0)}  # it is not conjugate
    problem = DyadicProblem(Aspects(2, priors=prior), Dyads.of(counts), start, Collapse())
    density = stats.norm.pdf(np.log(GRID / (1 - GRID))) / (GRID * (1 - GRID))
    return problem, "aspect_given_x", density * ((np.c_[GRID, 1 - GRID] @ ITEMS) ** counts).prod(1)


def grammar():
    structure, start = random_grammar([3], GEOMETRIES["upright"])
    scenes = random_scenes(structure, [4] * 6)

    def likelihoods(share):
        values = start | {"aspect_probability": torch.tensor([share, 1 - share]).double()}
        every = (parses(structure, values, scenes, image).values() for image in range(6))
        return np.array([sum(weight.exp().item() for weight in own) for own in every])

    low, high = likelihoods(0.25), likelihoods(0.75)  # each is linear in the share
    density = (low + 2 * (GRID[:, None] - 0.25) * (high - low)).prod(1) * stats.beta(2, 2).pdf(GRID)
    return GrammarProblem(structure, scenes, start, ChainDP()), "aspect_probability", density


@pytest.mark.parametrize("case", [one_sided, aspect, grammar])
def test_nuts_matches_the_exact_posterior(case):
    problem, site, density = case()
    draws = 100 if case is grammar else 300
    result = NUTS(groups=[site], draws=draws, warmup=40).run(problem)
    found = result.draws[site][..., 0].ravel().numpy()
    ranks = np.interp(found, GRID, density.cumsum() / density.sum())
    # With an effective third of the draws, chance exceeds this bound once in a thousand runs.
    assert stats.kstest(ranks, "uniform").statistic < 1.95 / (len(found) / 3) ** 0.5
    assert result.converged and {*result.draws} == {site}
    assert result.sample_stats["n_steps"].min() >= 1
    held = {name: value for name, value in problem.start.items() if name != site}
    torch.testing.assert_close({name: result.parameters[name] for name in held}, held)


@pytest.mark.parametrize(
    ("guide", "batch_size"),
    [
        (autoguide.AutoNormal, None),
        (autoguide.AutoNormal, 8),
        (autoguide.AutoMultivariateNormal, None),
        (partial(autoguide.AutoLowRankMultivariateNormal, rank=2, init_scale=0.5), None),
        (autoguide.AutoNormalMessenger, 8),
    ],
)
def test_a_guide_matches_the_dirichlet_posterior_of_one_cluster(guide, batch_size):
    counts = np.random.default_rng(0).multinomial(20, [0.6, 0.3, 0.1], 24)
    program = OneSided(1, smoothing=1.0)
    problem = DyadicProblem(
        program, Dyads.of(counts), program.sample_parameters((24, 3)), Collapse()
    )
    method = Variational(guide=guide, batch_size=batch_size, steps=200, draws=400)
    draws, exact = method.run(problem).draws["y_given_cluster"][0, :, 0], counts.sum(0) + 2
    exact = stats.dirichlet(exact)
    assert (abs(draws.mean(0).numpy() - exact.mean()) < 0.5 * exact.var() ** 0.5).all()
    np.testing.assert_allclose(draws.std(0), exact.var() ** 0.5, rtol=0.25)


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "hierarchical", "grammar"])
def test_minibatches_that_cover_the_data_average_to_the_whole_objective(kind):
    problem = problem_of(fitted(kind), kind)
    plate, size = problem.batch_plate()
    total = 0
    for batch in torch.randperm(size).chunk(3):
        given = problem.start | {plate: batch.sort().values}
        trace = poutine.trace(poutine.condition(problem.model, given)).get_trace()
        assert len(trace.nodes[plate]["value"]) < size
        total += trace.log_prob_sum().item() * len(batch) / size
    assert total == pytest.approx(problem.log_joint(problem.start).item(), rel=1e-6)


def test_the_two_sided_posterior_says_that_it_is_approximate():
    with pytest.warns(PgmmWarning, match="mean-field"):
        Variational(steps=8, draws=2).run(optimum("two-sided")[0])


@every_model
def test_in_its_coordinates_a_posterior_is_about_standard_normal(kind):
    problem = problem_of(fitted(kind), kind)
    coordinates, centre = posterior_coordinates(problem, problem.start, [*problem.start])
    assert {*coordinates} == {*problem.start}
    for site, transform in coordinates.items():
        free = torch.randn_like(transform.inv(centre[site]))

        def log_density(point, site=site, transform=transform):
            value = transform(point)
            jacobian = transform.log_abs_det_jacobian(point, value).sum()
            return (problem.log_joint(centre | {site: value}) + jacobian).item()

        fall = log_density(0 * free) - (log_density(free) + log_density(-free)) / 2
        assert 0.25 < fall / (free.square().sum() / 2) < 1.5, site


@pytest.mark.parametrize("prior", [{}, {"observed_probability": dist.Uniform(0.5, 0.95)}])
def test_every_map_inverts_and_has_the_jacobian_of_autograd(prior):
    model = estimator("grammar", priors=prior, pose="any").fit(data_for("grammar"))
    problem = problem_of(model, "grammar")
    coordinates, centre = posterior_coordinates(problem, problem.start, [*problem.start])
    for site, transform in coordinates.items():

        def independent_entries(point, site=site, transform=transform):
            value = transform(point)
            if site.endswith("precision"):
                return value[..., *torch.tril_indices(*value.shape[-2:])].ravel()
            return (value[..., :-1] if site.endswith("probability") else value).ravel()

        free = torch.randn_like(transform.inv(centre[site]))
        jacobian = torch.autograd.functional.jacobian(independent_entries, free)
        expected = jacobian.reshape(free.numel(), -1).slogdet().logabsdet
        torch.testing.assert_close(
            transform.log_abs_det_jacobian(free, transform(free)).sum(), expected
        )
        torch.testing.assert_close(transform.inv(transform(free).clone()), free)


def test_trimmed_candidates_keep_the_likelihood_of_a_large_problem(monkeypatch):
    monkeypatch.setattr("pgmm.inference.grammar.em.CHEAP", 0)
    problem = problem_of(fitted("grammar"), "grammar")
    trimmed = problem.for_posterior(problem.start)
    assert trimmed.dp.candidates.shape[-1] < problem.dp.candidates.shape[-1]
    loss = problem.log_joint(problem.start) - trimmed.log_joint(problem.start)
    assert -1e-6 < loss < 0.02 * 30


@pytest.mark.parametrize(
    ("a", "b"), [(0.03, 40.0), (0.3, 0.3), (1.0, 5.0), (30.0, 0.1), (90.0, 200.0)]
)
def test_sparse_coordinates_follow_a_betas_quantiles_and_invert(a, b):
    transform = BetaOdds(*torch.tensor([[a], [b]]).double())
    z = torch.linspace(-2, 2, 9).double()[:, None].requires_grad_()
    odds = transform(z)
    lower = stats.beta.cdf(odds.detach().sigmoid(), a, b)
    upper = stats.beta.sf((-odds.detach()).sigmoid(), b, a)
    assert abs((lower if a < b else upper) - stats.norm.cdf(z.detach())).max() < 0.13
    torch.testing.assert_close(transform.inv(odds.detach()), z.detach())
    slope = torch.autograd.grad(odds.sum(), z)[0][:, 0]
    torch.testing.assert_close(transform.log_abs_det_jacobian(z, odds), slope.log())
