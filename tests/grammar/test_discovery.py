"""Kinds of object in a mixed folder: seeding, merging, and what a model then reports."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from synthetic import GEOMETRIES, planted, sampled_features

import pgmm
from pgmm.grammar.keypoint_learning import categories_of, photo_clusters
from pgmm.inference import ChainDP, Pursuit
from pgmm.inference.grammar.pursuit.words import Words

pytestmark = pytest.mark.slow


@cache
def kind(number, count, seed):
    """Photos of one of three planted objects, or with number 3 of none."""
    grammar, truth = planted([6, 6, 6], GEOMETRIES["upright"])
    truth["aspect_probability"] = torch.eye(4, dtype=torch.float64)[number]
    truth["observed_probability"] = torch.tensor([[0.95, 0.05]] * 18, dtype=torch.float64)
    return sampled_features(grammar, truth, count, seed + 10 * number)


def fit(**arguments):
    photos = [*kind(0, 45, 0), *kind(1, 35, 0), *kind(2, 28, 0), *kind(3, 20, 0)]
    pursuit = Pursuit(max_nodes=5, words=40, aspect_photos=25)
    return pgmm.GrammarModel(background=kind(3, 200, 1), pursuit=pursuit, **arguments).fit(photos)


def test_planted_kinds_are_counted_numbered_by_size_and_told_from_background(tmp_path):
    fit(categories=5, zoom=False).save(tmp_path / "mix.pgmm")
    model = pgmm.load(tmp_path / "mix.pgmm")
    tests = [photo for number in range(4) for photo in kind(number, 20, 2)]
    predicted, shares = model.predict(tests), model.predict_proba(tests)
    assert (model.categories, model.mirror, model.zoom) == (5, None, False)
    assert model.n_categories_ == model.summary()["categories"] == 3
    assert (predicted == np.repeat([0, 1, 2, -1], 20)).mean() > 0.92
    assert shares.shape == (80, 4) and shares.sum(1) == pytest.approx(1)
    assert (shares.argmax(1) == predicted % 4).mean() > 0.97


def test_dyadic_clusters_follow_the_words_that_photos_share():
    truth = torch.arange(90) % 3
    word = torch.where(torch.rand(90, 30) < 0.6, 4 * truth[:, None], 12) + torch.randint(
        4, (90, 30)
    )
    words = Words(torch.zeros(16, 2), None, None, word, torch.ones(90, 30))
    clusters, found = (
        photo_clusters(words, Pursuit(aspect_photos=30), 8, 0),
        torch.zeros(90, dtype=torch.long),
    )
    for number, members in enumerate(clusters):
        found[members] = number
    assert adjusted_rand_score(truth, found) == 1
    assert len(photo_clusters(words, Pursuit(), 2, 0)) == 2
    assert len(photo_clusters(words, Pursuit(clusters=1), 8, 0)) == 1


@pytest.mark.parametrize(
    ("most", "expected"), [(None, (1, 0, 0, 2)), (2, (1, 0, 0, 1)), (1, (0, 0, 0, 0))]
)
def test_aspects_that_answer_each_others_photos_are_one_category(most, expected):
    usual = np.array([[200, 0, 0, 5], [0, 100, 25, 0], [0, 50, 90, 0], [5, 0, 0, 60]])
    responses = np.random.default_rng(0).normal(np.repeat(usual, [45, 40, 35, 11], 0) - 15, 10)
    assert categories_of(np.vstack([responses, np.full((90, 4), -5)]), most) == expected


@pytest.mark.parametrize("answered", [0, 1, 30])
def test_an_aspect_that_answers_no_photo_still_has_a_category(answered):
    found = categories_of(np.repeat([[50, -1, -9], [-5, -5, -5]], [answered, 5], 0), None)
    assert len(found) == 3 and {*found} == {*range(max(found) + 1)} and found[0] == 0


def test_a_kind_in_one_photo_of_twenty_five_is_found():
    photos, pursuit = [*kind(0, 216, 0), *kind(1, 9, 0)], Pursuit(max_nodes=5, clusters=1)
    model = pgmm.GrammarModel(background=kind(3, 200, 1), max_aspects=2, pursuit=pursuit).fit(
        photos
    )
    predicted = model.predict([*kind(0, 20, 2), *kind(1, 20, 2)])
    assert model.n_categories_ == 2 and (predicted == np.repeat([0, 1], 20)).mean() > 0.9


def test_a_prior_changes_the_structure_that_is_grown():
    def nodes(**priors):
        model = pgmm.GrammarModel(background=kind(3, 200, 1), max_aspects=1, priors=priors)
        return model.fit(kind(0, 45, 0)).grammar_.chains.sizes

    assert nodes() == (6,) and nodes(observed_probability=dist.Beta(1.0, 1e9)) == (3,)


@dataclass(frozen=True)
class Reversing:
    """An extractor in name only, whose descriptors are reversed in a mirror."""

    settings: dict = field(default_factory=dict)
    oriented = False

    def __call__(self, photo):
        raise AssertionError("no pixels are given")

    def mirrored(self, descriptors):
        return descriptors[:, ::-1]


def test_sparse_features_have_the_category_and_mirror_sites_also_after_saving(tmp_path):
    def flipped(photo):
        position = (256, 0) + (-1, 1) * photo.position
        return replace(photo, position=position, descriptor=photo.descriptor[:, ::-1])

    photos, tests = kind(0, 45, 0), kind(0, 4, 2)
    model = pgmm.GrammarModel(features=Reversing(), background=kind(3, 200, 1), max_aspects=1)
    model.fit([*photos[:35], *map(flipped, photos[35:])]).save(tmp_path / "both.pgmm")
    assert model.summary()["no_object_share"] < 0.05  # the flipped photos were learnt from
    loaded, tests = (
        pgmm.load(tmp_path / "both.pgmm", features=Reversing()),
        [*tests, *map(flipped, tests)],
    )
    program = pyro.poutine.condition(pgmm.models.score_scenes, loaded.parameters_)
    marginals = ChainDP().posterior(program, loaded.grammar_, loaded.scenes(tests)).marginals()
    assert marginals["mirror"][:, 1].round().tolist() == [0] * 4 + [1] * 4
    assert marginals["category"][:, 0].min() > 0.99 and loaded.detect(tests) == model.detect(tests)
    eager = replace(model.grammar_, mirror_cost=-50.0)  # what it draws mirrored, it reads so
    drawn = model.detect(sampled_features(eager, model.parameters_, 9), min_probability=0)
    assert np.mean([record.objects[0].pose.mirrored for record in drawn]) > 0.7


@pytest.mark.parametrize("faint", [1, 3, 5])
def test_a_faint_answer_to_another_kind_does_not_join_them(faint):
    responses = np.repeat([[400, -30], [faint, 240]], [100, 200], 0)
    assert categories_of(responses, None) == (1, 0)
