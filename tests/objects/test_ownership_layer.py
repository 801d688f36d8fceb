"""The lower layer's programs and its search for kinds, against SciPy, stock Pyro and the truth."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from scipy.special import logsumexp
from scipy.stats import beta, vonmises_fisher
from sklearn.metrics import adjusted_rand_score
from torch.nn.functional import normalize

from pgmm.features.token_grid import unit
from pgmm.inference.ownership.kinds import CHANCE, NO_KIND, KindSearch
from pgmm.inference.ownership.words import fit_parts, fit_words, token_posterior
from pgmm.models.families.base import sample_all
from pgmm.models.ownership import programs
from pgmm.models.ownership.programs import Anatomy, Tokens, Vocabulary, divide_objects, own_tokens

VOCABULARY = Vocabulary(categories=2, category_words=3, background_words=4, dimensions=5)


def log_ratio(direction, looks):
    """Of SciPy's density to the uniform one."""
    densities = (
        vonmises_fisher(unit(direction.numpy()), k) for k in (programs.CONCENTRATION, 1e-9)
    )
    return np.subtract(*(each.logpdf(unit(looks.numpy())) for each in densities))


def random_tokens(count):
    looks, salience = torch.randn(count, 5).double(), 0.1 + 0.8 * torch.rand(count).double()
    return Tokens(normalize(looks), salience)


def drawn(model):
    return {site: value.double() for site, value in sample_all(model.families).items()}


@pytest.mark.parametrize("strangers", [0, 30])
def test_owners_equal_a_sum_over_their_words(strangers):
    vocabulary = replace(VOCABULARY, strangers=strangers)
    values, tokens = drawn(VOCABULARY), random_tokens(6)
    words = [*values["category.word"], values["background.word"]]
    shares = [*values["category.word_probability"], values["background.word_probability"]]
    odds = np.array([1, 1, programs.BACKGROUND_ODDS])
    listed = [
        logsumexp(
            [log_ratio(w, tokens.looks) + float(p.log()) for w, p in zip(*own, strict=True)], 0
        )
        + beta(*salience).logpdf(tokens.salience)
        for *own, salience in zip(words, shares, [(2, 1), (2, 1), (1, 2)], strict=True)
    ]
    joint = np.exp(listed).T * odds
    joint[:, -1] += strangers * beta(2, 1).pdf(tokens.salience)  # uniform on the sphere
    joint = np.log(joint / (odds.sum() + strangers))
    posterior = token_posterior(own_tokens, values, vocabulary, tokens)
    assert float(posterior.log_likelihood) == pytest.approx(logsumexp(joint, 1).sum(), abs=1e-3)
    found = vocabulary.by_owner(posterior.logits["word_of_token"]).log_softmax(1)
    assert found.numpy() == pytest.approx(joint - logsumexp(joint, 1, keepdims=True), abs=1e-3)


@pytest.mark.parametrize("program", [own_tokens, divide_objects])
def test_stock_pyro_gives_the_same_likelihood(program):
    tokens = random_tokens(6)
    model, data = (VOCABULARY, tokens) if program is own_tokens else (Anatomy(3, 5), tokens.looks)
    values = drawn(model)
    priors = poutine.trace(poutine.condition(sample_all, values)).get_trace(model.families)
    conditioned = poutine.condition(program, values)
    loss = TraceEnum_ELBO(max_plate_nesting=1).loss(conditioned, lambda *_: None, model, data)
    ours = token_posterior(program, values, model, data).log_likelihood + priors.log_prob_sum()
    assert float(ours) == pytest.approx(-loss, abs=1e-4)


def test_em_climbs_and_recovers_planted_parts():
    truth, part = torch.eye(5)[:3], torch.multinomial(torch.tensor([0.5, 0.3, 0.2]), 900, True)
    noise = vonmises_fisher(np.eye(5)[0], programs.CONCENTRATION, seed=0).rvs(900)
    looks = torch.tensor(np.stack([*map(np.roll, noise, part.tolist())])).float()
    fit = fit_parts(Anatomy(3, 5), looks, normalize(truth + 0.4), 12)
    assert (fit.parameters["part"] * truth).sum(1).min() > 0.99
    assert fit.parameters["part_probability"].tolist() == pytest.approx([0.5, 0.3, 0.2], abs=0.05)
    start = {site: value.float() for site, value in drawn(VOCABULARY).items()}
    words = fit_words(VOCABULARY, Tokens(looks, torch.rand(900)), start, "category", 6)
    assert torch.equal(words.parameters["background.word"], start["background.word"])
    for each in fit, words:
        assert all(b > a - 0.02 for a, b in pairwise(each.objectives))
        assert each.objectives[-1] > each.objectives[0] + 10


def search(counts, strangers=0, each_photo=1):
    random = np.random.default_rng(0)
    truth = random.permutation(
        np.repeat(np.arange(len(counts) + strangers), counts + [1] * strangers)
    )
    centres = unit(random.normal(size=(truth.max() + 1, 128)))
    looks = unit(centres[truth] + 0.05 * random.normal(size=(len(truth), 128)))
    photos, weights = np.arange(len(truth)) // each_photo, random.uniform(0.8, 1, len(truth))
    return KindSearch(looks, weights, photos, random), np.where(truth < len(counts), truth, NO_KIND)


@pytest.mark.parametrize("counts", [[60], [200, 50, 6], [8] * 100], ids=["one", "rare", "hundred"])
def test_planted_kinds_are_found_and_strangers_left_out(counts):
    own, truth = search(counts, strangers=10)
    kinds = own.run()
    assert len(kinds.looks) == len(counts) and adjusted_rand_score(truth, kinds.labels) == 1
    assert (kinds.labels[truth == NO_KIND] == NO_KIND).all()


def test_the_score_leaves_each_photo_out():
    own, truth = search([9, 5], each_photo=2)
    expected = 0
    for region, (look, photo) in enumerate(zip(own.looks, own.photos, strict=True)):
        others = own.weights * (truth == truth[region]) * (own.photos != photo)
        ratio = programs.CONCENTRATION * (look @ unit(others @ own.looks) - CHANCE)
        expected += own.weights[region] * max(ratio + np.log(others.sum() / own.weights.sum()), 0)
    assert own.score([np.flatnonzero(truth == kind) for kind in (0, 1)]) == pytest.approx(expected)
