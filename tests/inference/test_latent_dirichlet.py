"""The sampled aspect models, against stock distributions and against importance sampling."""

from collections import Counter
from itertools import islice

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import special, stats

from pgmm.inference import EM, Collapse, Gibbs
from pgmm.inference.dyadic import sampling
from pgmm.inference.dyadic.sampling import LatentDirichletProblem
from pgmm.inference.handlers.collapse.repeats import drawn_tables
from pgmm.inference.loops import gibbs
from pgmm.inference.problem import isolated
from pgmm.inference.sweep import sweep_of
from pgmm.inference.updates import Options
from pgmm.models import Dyads, LatentDirichlet, Topics
from pgmm.models.dyadic.bursts import BurstyMultinomial
from pgmm.models.dyadic.distributions import Mixture

COUNTS = np.array([[4, 0, 0], [3, 1, 0], [0, 1, 3], [0, 0, 2], [0, 0, 0]])
FEATURES = torch.tensor([[1, -1.0], [1, -0.5], [1, 0.5], [1, 1], [1, 0]], dtype=torch.float64)
PRIORS = {
    "x_concentration": dist.LogNormal(0.0, 0.6),
    "y_concentration": dist.LogNormal(0.0, 0.6),
    "urn_concentration": dist.LogNormal(1.5, 1.0),
    "effects": dist.Normal(torch.tensor([[0.0, 0.0], [0.7, -0.7]]), 1.0),
}


def problem_of(kind, counts=COUNTS):
    priors = {site: prior for site, prior in PRIORS.items() if site in kind.sites}
    program = kind(2, features=FEATURES, effects=torch.zeros(2, 2).double(), priors=priors)
    with isolated(0):
        start = {k: v.double() for k, v in program.sample_parameters(counts.shape).items()}
    return LatentDirichletProblem(program, Dyads.of(counts), start, Collapse())


@pytest.mark.parametrize("counts", [COUNTS, COUNTS.clip(0, 1), 300 * COUNTS])
def test_a_text_is_dirichlet_multinomial_with_and_without_the_handler(counts):
    problem = problem_of(Topics, counts)
    at = {site: value.clone().requires_grad_() for site, value in problem.start.items()}
    general, topical = at["background_probability"]
    chances = topical * at["aspect_given_x"] @ at["y_given_aspect"]
    chances = chances + general * at["y_given_background"]
    table = torch.tensor(counts).double()
    rows = dist.DirichletMultinomial(at["urn_concentration"] * chances, table.sum(1))
    orderings = (table.sum(1) + 1).lgamma().sum() - (table + 1).lgamma().sum()
    expected = rows.log_prob(table).sum() - orderings
    given = poutine.condition(problem.program, at)
    found = Collapse().posterior(given, problem.dyads).log_likelihood
    torch.testing.assert_close(found, expected)
    urn = at["urn_concentration"]
    torch.testing.assert_close(
        *(torch.autograd.grad(v, urn, retain_graph=True) for v in (found, expected))
    )
    repeats = poutine.trace(given).get_trace(problem.dyads).nodes["repeats"]
    plain = repeats["fn"].log_prob(repeats["value"]) + chances[table > 0].log().sum()
    torch.testing.assert_close(plain, expected)


def by_importance(bursts, size=400_000):
    """Draws from the prior, written out in numpy, with their weights."""
    random = np.random.default_rng(0)
    alpha, eta, urn = np.exp(random.normal([0, 0, 1.5], [0.6, 0.6, 1], (size, 3)).T)
    effects = random.normal([[0, 0], [0.7, -0.7]], 1, (size, 2, 2))
    base = 2 * alpha[:, None, None] * special.softmax(FEATURES.numpy() @ effects, 2)
    blend, items = (
        (gammas := random.gamma(own) + 1e-300) / gammas.sum(2, keepdims=True)
        for own in (base, np.broadcast_to(eta[:, None, None], (size, 2, 3)))
    )
    general, chances = random.random(size), blend @ items
    logs = special.xlogy(COUNTS, chances).sum((1, 2))
    if bursts:
        share = general[:, None, None]
        own = (1 - share) * chances + share * random.dirichlet([1, 1, 1], size)[:, None]
        own, whole = urn[:, None, None] * own, urn[:, None]
        logs = (special.gammaln(own + COUNTS) - special.gammaln(own)).sum((1, 2))
        logs += (special.gammaln(whole) - special.gammaln(whole + COUNTS.sum(1))).sum(1)
    draws = {"x_concentration": alpha, "y_concentration": eta, "urn_concentration": urn}
    draws |= {"effects": effects, "aspect_given_x": blend, "y_given_aspect": items}
    return draws | {"background_probability": general[:, None]}, special.softmax(logs)


def quantities(draws, bursts):
    slopes = draws["effects"][:, 1]
    own = [slopes[:, 0] - slopes[:, 1], slopes.sum(1), draws["aspect_given_x"][:, 0, 0]]
    own += [draws["y_given_aspect"][:, 0, 2]]
    own += [np.log(draws[f"{side}_concentration"]) for side in "xy"]
    if bursts:
        own += [np.log(draws["urn_concentration"]), draws["background_probability"][:, 0]]
    return np.array(own)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "scanned"), [(Topics, 20), (Topics, 0), (LatentDirichlet, 20)])
def test_gibbs_has_the_posterior_that_importance_sampling_has(kind, scanned, monkeypatch):
    monkeypatch.setattr(sampling, "SCANNED", scanned)
    draws, weights = by_importance(bursts := kind is Topics)
    exact = quantities(draws, bursts)
    mean = exact @ weights
    spread = np.sqrt((exact - mean[:, None]) ** 2 @ weights)
    result = Gibbs(draws=3000, thinning=1, warmup=50, chains=1).run(problem_of(kind))
    found = quantities({site: values[0].numpy() for site, values in result.draws.items()}, bursts)
    assert (abs(found.mean(1) - mean) < 0.25 * spread).all()
    np.testing.assert_allclose(found.std(1), spread, rtol=0.2)


@pytest.mark.parametrize(("customers", "concentration"), [(1, 0.1), (7, 0.5), (50_000, 30.0)])
def test_the_tables_of_a_restaurant_have_their_mean(customers, concentration):
    with isolated(0):
        tables = drawn_tables(torch.full((4000,), customers), torch.full((4000,), concentration))
    expected = (concentration / (concentration + np.arange(customers))).sum()
    assert tables.double().mean().item() == pytest.approx(expected, rel=0.02)


def test_the_urn_draws_dirichlet_multinomial_rows():
    items, rows = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]).double(), 6000
    mixture = Mixture(torch.tensor([0.5, 0.5]).double().expand(rows, 2), items)
    with isolated(0):
        x, y, count = BurstyMultinomial(mixture, torch.full((rows,), 4), torch.tensor(2.0)).sample()
    table = torch.zeros(rows, 3, dtype=torch.long).index_put((x, y), count)
    seen = Counter(map(tuple, table.tolist()))
    expected = stats.dirichlet_multinomial(2 * items.mean(0).numpy(), 4).pmf([*seen]) * rows
    assert len(seen) == 15 and stats.chisquare([*seen.values()], expected).pvalue > 0.001


def test_held_sites_stay_and_what_cannot_be_drawn_is_refused():
    problem = problem_of(Topics)
    held = ["y_given_aspect", "y_concentration", "effects"]
    with isolated(0):
        chain = gibbs(sweep_of(problem, Options(warmup=0, held=held)), problem.start)
        [(_, values)] = islice(chain, 5, 6)
    assert {site for site in values if torch.equal(values[site], problem.start[site])} == {*held}
    for method, cause in (Gibbs(groups=["effects"]), "name both groups"), (EM(), "no mode"):
        with pytest.raises(ValueError, match=cause):
            method.run(problem)
