"""Recommendations, and settings that are chosen for them."""

import numpy as np
from scipy import sparse

import pgmm
from pgmm.inference.dyadic.ranking import LAST_RANK, RankingInitialiser, RankingTuner
from pgmm.models import Dyads, LatentDirichlet
from pgmm.models.dyadic.distributions import Mixture


def tastes(seed=0):
    """Each user takes a fifth of the items of one of four genres, and few others."""
    own = np.kron(np.eye(4)[np.arange(120) % 4], np.ones(25))
    return (np.random.default_rng(seed).random(own.shape) < 0.01 + 0.2 * own) * 1.0, own


def test_a_held_out_pair_is_scored_by_its_place_among_the_unseen():
    random = np.random.default_rng(0)
    tuner = RankingTuner.of(RankingInitialiser(), Dyads.of(tastes()[0]), {}, {}, random)
    blend, items = random.dirichlet([1] * 3, 120), random.dirichlet([1] * 100, 3)
    found = tuner.pair_scores([Mixture(*(Dyads.of(each).dense() for each in (blend, items)))])
    chances, kept = blend @ items, tuner.kept.dense().numpy()
    ranks = [
        1 + sum(chances[x, other] > chances[x, y] for other in range(100) if not kept[x, other])
        for x, y in zip(tuner.held.x.tolist(), tuner.held.y.tolist(), strict=True)
    ]
    np.testing.assert_allclose(found, -np.log(np.minimum(ranks, LAST_RANK)))
    assert not kept[tuner.held.x, tuner.held.y].any()


def test_an_ensemble_for_ranking_lists_its_probabilities_also_from_a_file(tmp_path):
    table, own = tastes()
    model = pgmm.AspectModel(choose_by="ranking", ensemble=2, max_components=8)
    model.fit(sparse.csr_array(table)).save(tmp_path / "m")
    assert isinstance(model._fitted.rows.fits[1].program, LatentDirichlet)
    assert [*model.curve_] == ["classes", "rank"] and model.n_components_ >= 4
    for each in model, (loaded := pgmm.load(tmp_path / "m")):
        listed = each.recommend(5)
        assert own[listed["x"], listed["y"]].mean() > 0.9
        assert not table[listed["x"], listed["y"]].any()
        np.testing.assert_allclose(
            listed["probability"], model.conditional(listed["x"], listed["y"])
        )
    np.testing.assert_allclose(loaded.conditional(table[:3]), model.conditional(table[:3]))
    listed = loaded.partial_fit(tastes(1)[0][:20]).recommend(5)
    assert own[listed["x"] % 120, listed["y"]].mean() > 0.9
