"""Kinds of object in a mixed folder: seeding, grouping, and what a model then reports."""

from functools import cache

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from synthetic import GEOMETRIES, planted, sampled_features

import pgmm
from pgmm.grammar.categories import Grouping, Responses
from pgmm.grammar.seeding import photo_clusters
from pgmm.inference import Pursuit
from pgmm.inference.grammar.pursuit.words import Words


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
    ("most", "limits", "expected"),
    [
        (None, Grouping(), [1, 0, 0, 2, -1]),
        (None, Grouping(affinity=0.6), [0, 1, 2, 3, -1]),
        (None, Grouping(node_gain=1), [0, -1, -1, -1, -1]),
        (None, Grouping(node_gain=500), [0, -1, -1, -1, -1]),
        (None, Grouping(photos=46), [0, 0, 0, 0, -1]),
        (2, Grouping(), [0, 0, 0, 1, -1]),
        (1, Grouping(), [0, 0, 0, 0, -1]),
    ],
)
def test_aspects_that_answer_each_others_photos_are_one_category(most, limits, expected):
    usual = np.array(
        [
            [200, 4, 0, 0, 0],
            [0, 100, 5, 0, 0],
            [0, 50, 90, 0, 0],
            [0, 0, 0, 20, 0],
            [0, 0, 0, 0, -3],
        ]
    )
    owner = np.repeat(np.arange(5), [45, 40, 35, 30, 90])
    responses = Responses(owner, usual[owner] - 7.0, np.full((10, 5), -7.0))
    assert responses.categories([5] * 5, most, limits).tolist() == expected


@pytest.mark.parametrize("unit", [0.1, 1, 30])
@pytest.mark.parametrize(
    ("contrasts", "expected"),
    [([9, 1.2, 0.8], [0, 1, -1]), ([0.8, 0.5, 0.3], [0, 1, -1]), ([3, 0.9, 0.1], [0, -1, -1])],
)
def test_an_aspect_that_barely_tells_its_photos_from_background_is_no_category(
    contrasts, expected, unit
):
    spreads, owner = unit * np.array([4, 2, 1]), np.repeat(np.arange(3), [50, 40, 30])
    null = np.linspace(-1.25, 1.25, 101)[:, None] * spreads  # its 90th percentile is one spread
    usual = np.diag(spreads * (1 + np.array(contrasts)))
    found = Responses(owner, usual[owner], null).categories([5] * 3, None, Grouping())
    assert found.tolist() == expected
