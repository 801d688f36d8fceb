"""A fitted model that is fitted again, to fewer photos, keeps what it knew."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from problems import ARROW, KITE, SKETCH, assert_same_mode
from token_scenes import fit, folder

import pgmm
from pgmm.inference import EM
from pgmm.inference.problem import isolated
from pgmm.models.grammar.programs import draw_parse

BOTH = pgmm.Sketch([[replace(n, observed=0.95) for n in KITE], ARROW], shares=[3, 6, 1], clutter=4)


@cache
def photos():
    return BOTH.sample(200)


@cache
def whole():
    return pgmm.GrammarModel(start=BOTH).fit(photos())


@cache
def refitted():
    """On 30 photos that show none of the first aspect."""
    arrows = replace(BOTH, shares=[1e-9, 9, 1]).sample(30)
    return pgmm.GrammarModel(start=whole()).fit(arrows), arrows


def test_the_shares_of_moves_are_those_of_drawn_paths():
    grammar, values = BOTH.grammar, BOTH.parameters
    with isolated(0), pyro.plate("photos", 100_000):
        aspect, path = draw_parse(grammar, values)
    padded = torch.nn.functional.pad(
        torch.nn.functional.pad(path, (0, 1), value=-2), (2, 0), value=-1
    )
    moves = grammar.chains.move(aspect[:, None], *padded.unfold(1, 3, 1).unbind(2))
    shares = grammar.chains.move_shares(
        values["aspect_probability"], values["observed_probability"]
    )
    np.testing.assert_allclose(moves[moves >= 0].bincount() / 100_000, shares, atol=0.01)


def test_an_aspect_that_the_few_photos_lack_stays_as_it_was():
    (model, _), before = refitted(), whole().parameters_
    for site in "observed_probability", "appearance.mean", "appearance.precision":
        torch.testing.assert_close(model.parameters_[site][:4], before[site][:4], atol=0.02, rtol=0)
    share = model.parameters_["aspect_probability"][0] / before["aspect_probability"][0]
    assert share == pytest.approx(173 / 203, abs=0.01)  # the default prior is worth three photos
    assert model.score(photos()) > whole().score(photos()) - 0.1
    assert (model.predict(photos()) == whole().predict(photos())).mean() > 0.98
    assert model.summary()["threshold"] == whole().summary()["threshold"]


def test_the_few_photos_count_for_their_share():
    def shifted(photo):
        return replace(photo, descriptor=photo.descriptor + np.array([0.3, 0, 0, 0]))

    model = pgmm.GrammarModel(start=whole()).fit([*map(shifted, photos()[:50])])
    moved = model.parameters_["appearance.mean"] - whole().parameters_["appearance.mean"]
    assert moved[:, 0].mean() == pytest.approx(0.3 * 50 / 200, abs=0.025)


def test_its_file_keeps_the_priors_and_a_further_refit_all_the_photos(tmp_path):
    model, arrows = refitted()
    model.save(tmp_path / "m")
    problem = (loaded := pgmm.load(tmp_path / "m")).problem(arrows)
    assert_same_mode(EM().run(problem).parameters, model.parameters_, 0.01)
    again = pgmm.GrammarModel(start=loaded).fit(arrows[:20])
    assert again.grammar_.earlier.photos + again.summary()["photos"] == whole().summary()["photos"]
    assert pgmm.GrammarModel(start=loaded).fit(photos()).grammar_.earlier is None


def test_a_given_prior_takes_the_place_of_the_start():
    priors = {"observed_probability": dist.Beta(7.0, 3.0)}
    model = pgmm.GrammarModel(start=whole(), priors=priors).fit(refitted()[1])
    assert model.parameters_["observed_probability"][0, 0] == pytest.approx(0.75, abs=0.01)


def test_growing_on_a_few_photos_adds_an_aspect_and_keeps_the_old():
    start = pgmm.GrammarModel(start=SKETCH).fit(SKETCH.sample(100))
    grown = pgmm.GrammarModel(start=start, grow=True, max_aspects=2).fit(refitted()[1])
    assert grown.grammar_.chains.sizes == (4, 3)
    for site in "observed_probability", "appearance.mean":
        torch.testing.assert_close(
            grown.parameters_[site][:4], start.parameters_[site], atol=0.03, rtol=0
        )
    assert grown.parameters_["observed_probability"][4:, 0].min() > 0.6


@pytest.mark.slow
def test_it_also_holds_above_the_ownership_layer():
    start = fit(folder([8, 8, 0, 0]))
    model = pgmm.GrammarModel(start=start).fit(folder([5, 0, 0, 0], seed=1))
    seen = (each.parameters_["observed_probability"][:, 0] for each in (model, start))
    torch.testing.assert_close(*seen, atol=0.12, rtol=0)
