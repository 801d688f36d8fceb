"""Spelling out a default changes no result, and the default fit is of the program that is saved."""

import inspect
from functools import cache

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from corpus import corpus
from learnt import fit, photos
from own_dyadic import quick_topics
from planted import KINDS, QUICK, plant
from problems import assert_same_mode
from skimage import data
from token_scenes import Grid, folder

import pgmm
from pgmm.features import KadirBradySift
from pgmm.grammar.configuration import Configuration
from pgmm.inference import EM, Pursuit
from pgmm.models import ConditionalGeometry, GaussianAppearance, score_scenes

pytestmark = pytest.mark.slow

GRAMMAR_EM = EM(max_steps=200, tolerance=1e-3, gradient_steps=20)
DYADIC_EM = EM(max_steps=1000, tolerance=1e-5, gradient_steps=20)
ONE = torch.ones((), dtype=torch.float64)


@cache
def usual_grammar():
    return fit()


@pytest.mark.parametrize(
    "spelt",
    [
        {"inference": EM(max_steps=200)},
        {
            "inference": GRAMMAR_EM,
            "pose": "upright",
            "mirror": True,
            "zoom": True,
            "geometry": ConditionalGeometry(),
            "appearance": GaussianAppearance(),
            "pursuit": Pursuit(),
            "factors": {},
            "program": score_scenes,
            "priors": {
                "aspect_probability": dist.Dirichlet(2 * ONE[None]),
                "observed_probability": dist.Beta(3 * ONE, 3),
            },
        },
    ],
    ids=["steps", "everything"],
)
def test_a_grammar_on_sparse_features(spelt):
    assert_same_mode(fit(**spelt).parameters_, usual_grammar().parameters_, 1e-9)


def test_the_default_extractor_and_background_are_the_named_ones():
    def chosen(**arguments):
        own = Configuration.of(pgmm.GrammarModel(**arguments).get_params(deep=False))
        return own.extractor, own.background

    assert chosen() == chosen(features=KadirBradySift(), background="generic")


@pytest.mark.filterwarnings("ignore:these features are unlike")
def test_a_grammar_on_tokens():
    spelt = {"inference": GRAMMAR_EM, "pursuit": Pursuit.for_tokens(), "pose": "upright"}
    first, second = (
        pgmm.GrammarModel(features=Grid(), **each).fit(folder([8])).parameters_
        for each in ({}, spelt)
    )
    assert_same_mode(first, second, 1e-9)


def test_the_saved_grammar_is_a_stationary_point_of_its_own_program(tmp_path):
    usual_grammar().save(tmp_path / "m")
    problem = (model := pgmm.load(tmp_path / "m")).problem(photos("upright", 60, 0.7, 2))
    further = EM().run(problem)
    assert len(further.objectives) == 2 and further.converged
    # At a mode, the shares are the posterior's counts with the prior's one each.
    counts = 1 + problem.e_step(problem.start).posterior.expected.branch.sum(0)
    assert model.parameters_["aspect_probability"].tolist() == pytest.approx(
        (counts / counts.sum()).tolist(), abs=2e-3
    )


def assert_same_fit(first, second, tolerance=1e-9):
    assert first.settings_ == second.settings_
    assert_same_mode(first.parameters_, second.parameters_, tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_a_dyadic_model_that_tunes_itself(kind):
    spelt = {"inference": DYADIC_EM, "priors": {}, "factors": {}, "random_state": 0}
    spelt |= {"weighting": "counts", "choose_by": "perplexity"}
    for name in inspect.signature(KINDS[kind]).parameters:
        spelt |= {name: "auto"} if name.endswith(("beta", "smoothing")) else {}
    spelt |= {"y_components": 2} if kind == "two-sided" else {}
    table = plant(kind, rows=20, columns=15).train
    assert_same_fit(*(KINDS[kind](2, **each).fit(table) for each in ({}, spelt)))


@pytest.mark.parametrize(
    ("kind", "site"),
    [
        ("aspect", "y_given_aspect"),
        ("one-sided", "y_given_cluster"),
        ("hierarchical", "y_given_node"),
    ],
)
def test_a_prior_that_is_the_smoothing(kind, site):
    spelt = {"priors": {site: dist.Dirichlet(ONE[None] + QUICK["smoothing"])}}
    table = plant(kind).train
    assert_same_fit(*(KINDS[kind](3, **QUICK, **each).fit(table) for each in ({}, spelt)))


def test_a_model_of_texts():
    words = pgmm.Text("body", min_df=2, max_df=0.5, ngrams=1)
    spelt = {"text": words, "weighting": "bursts", "choose_by": "coherence"}
    fits = (
        pgmm.AspectModel(4, max_steps=40, **each).fit(corpus())
        for each in ({"text": "body"}, spelt)
    )
    assert_same_fit(*fits)


def test_a_dyadic_program_of_ones_own():
    program, table = quick_topics, plant(rows=20, columns=15).train
    assert_same_fit(
        *(pgmm.DyadicModel(program, inference=each).fit(table) for each in ("em", DYADIC_EM))
    )


def test_a_segmentation():
    photo = data.astronaut()[:96, :96]
    np.testing.assert_array_equal(
        pgmm.segment(photo).labels, pgmm.segment(photo, "auto", seed=0).labels
    )
