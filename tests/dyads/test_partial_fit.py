"""Fitting a table that arrives in pieces."""

import numpy as np
import own_dyadic
import pytest
from planted import KINDS, QUICK, as_pairs, plant
from problems import every_kind
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import pgmm
from pgmm.inference import EM


@every_kind
@pytest.mark.parametrize("pieces", ["rows", "pairs"])
def test_it_ends_where_batch_em_does_and_keeps_its_classes(kind, pieces, tmp_path):
    truth, model = plant(kind, rows=90), KINDS[kind](3, **QUICK)
    pairs = np.array(as_pairs(truth.train), object)
    if pieces == "pairs":  # so that known rows grow, and new y turn up
        pairs = pairs[np.random.default_rng(0).permutation(len(pairs))]
        first, rest = pairs[pairs[:, 1] < "w30"], pairs[pairs[:, 1] >= "w30"]
        batches = [first[:500], first[500:], rest]
    else:
        batches = np.array_split(pairs, 4)
    before = model.partial_fit([*map(tuple, batches[0])]).components_
    for batch in batches[1:]:
        model.save(tmp_path / "m")
        model = pgmm.load(tmp_path / "m").partial_fit([*map(tuple, batch)])
    whole = KINDS[kind](3, **QUICK).fit(as_pairs(truth.train))
    test = [pair for pair in as_pairs(truth.test) if pair[1] in whole.y_labels_]
    assert model.dyads_.total == whole.dyads_.total
    assert model.perplexity(test) < 1.02 * whole.perplexity(test)
    after = model.components_[:3, : before.shape[1]]  # new y come last
    distances = cdist(before[:3], after, "cosine")
    assert linear_sum_assignment(distances)[1].tolist() == [0, 1, 2]


def test_its_steps_are_those_of_batch_em():
    train = plant("aspect").train
    model = pgmm.AspectModel(3, **QUICK | {"tolerance": 1e-3}).fit(as_pairs(train))
    twice = model.problem(tempered=True)
    twice = type(twice)(
        twice.program, twice.dyads.with_counts(2 * twice.dyads.count), twice.start, twice.handler
    )
    model.partial_fit(as_pairs(train))
    expected = EM(max_steps=model.n_iter_, tolerance=0).run(twice).objectives
    assert model.trace_ == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("program", [own_dyadic.quick_topics, own_dyadic.clusters])
def test_matrices_are_new_rows_also_for_a_users_program(program):
    truth = plant()
    model = pgmm.DyadicModel(program, tolerance=1e-4)
    for piece in np.split(truth.train, 2):
        model.partial_fit(piece)
    assert model.x_labels_.tolist() == [*range(60)]
    assert abs(model.conditional().to_numpy() - truth.chances).mean() < 0.005


def test_a_batch_that_is_refused_leaves_the_model_as_it_was():
    model = pgmm.AspectModel(3, **QUICK).fit(train := plant().train)
    before = model.conditional()
    for batch, message in (train[:, :5], "features"), (0 * train, "no count"), (-train, "Negative"):
        with pytest.raises(pgmm.InputError, match=message):
            model.partial_fit(batch)
    with pytest.raises(pgmm.InputError, match="steps of EM"):
        model.set_params(inference="map").partial_fit(train)
    assert model.conditional().equals(before)
