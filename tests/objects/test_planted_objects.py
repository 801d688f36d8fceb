"""Both layers together, on grids of tokens in which kinds, parts and instances are planted."""

import json
from copy import copy
from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.mask import decode
from token_scenes import CELL, KINDS, LAYOUT, Grid, box, fit, folder, learnt, scene

import pgmm
from pgmm.detection.evaluation import intersection_over_union as overlap
from pgmm.features.token_grid import TokenGrid
from pgmm.inference import Variational
from pgmm.io.storage import read_file, write_file
from pgmm.models import ConditionalGeometry, NodeFactor, StudentTAppearance
from pgmm.objects.ownership import STRANGERS
from pgmm.objects.vocabulary import learn_parts


def photo(*objects, **hidden):
    return scene(np.random.default_rng(7), *objects, **hidden)


def around(row, column):
    """Outlines are drawn a little inside the cells, because real tokens see beyond their own."""
    return pytest.approx(box(row, column), abs=CELL / 3)


def boxes(record):
    return sorted(found.box for found in record.objects)


def test_kinds_are_counted_numbered_by_size_and_told_from_ground_and_strangers():
    model, tests = learnt(), [*folder([4, 4, 4, 4], seed=1), photo()]
    assert model.n_categories_ == 3
    assert model.predict(tests).tolist() == [0] * 4 + [1] * 4 + [2] * 4 + [-1] * 5
    shares = model.predict_proba(tests)
    assert shares.sum(1) == pytest.approx(1) and shares[12:, -1].min() > 0.99


@pytest.mark.parametrize("wanted", [1, 2, 4])
def test_the_number_of_categories_can_be_chosen(wanted):
    assert fit(folder([12, 8, 6]), categories=wanted).n_categories_ == wanted


@pytest.mark.parametrize(("rows", "columns", "nodes"), [([5], [0, 10], 4), ([12], [0, 10], 6)])
def test_parts_that_the_frame_cuts_get_no_nodes_unless_it_crops_the_object(rows, columns, nodes):
    random = np.random.default_rng(0)
    places = [(random.choice(rows), random.choice(columns)) for _ in range(16)]
    model = fit([scene(random, (0, row, column, column > 0)) for row, column in places])
    assert model.grammar_.chains.sizes == (nodes,)


@pytest.mark.parametrize("kind", [0, 1])
def test_a_part_keeps_its_number_in_the_mirror_image(kind):
    places, flags = [], []
    for mirrored in False, True:
        [[found]] = (r.objects for r in learnt().detect(photo((kind, 5, 3, mirrored))))
        layout = LAYOUT[:, ::-1] if mirrored else LAYOUT
        places.append(
            {p.part: layout[int(p.y / CELL) - 5, int(p.x / CELL) - 3] for p in found.parts}
        )
        flags.append(found.pose.mirrored)
        assert found.box == around(5, 3)
    assert places[0] == places[1] and len({*places[0].values()}) >= 5 and flags[0] != flags[1]


def turned(grid, quarters):
    middle = grid.centre @ (1, 1j)
    place = middle + (grid.position @ (1, 1j) - middle) * 1j**quarters
    return replace(grid, position=np.column_stack([place.real, place.imag]))


def test_under_any_pose_one_aspect_serves_every_turn_and_the_turn_is_reported():
    photos = [turned(each, number) for number, each in enumerate(folder([40]))]
    model = fit(photos, pose="any")
    turns = [turned(photo((0, 5, 3, False)), quarters) for quarters in range(4)]
    found = [record.objects[0] for record in model.detect(turns)]
    assert len(model.grammar_.templates) == 1 and min(len(each.parts) for each in found) >= 5
    ratios = model._fitted.detector.posterior(turns).log_likelihood().tolist()
    assert ratios == pytest.approx([ratios[0]] * 4, abs=0.5)
    steps = np.diff([each.pose.angle for each in found]) % 360
    assert steps == pytest.approx([90] * 3, abs=3)


@pytest.mark.parametrize("second", [(4, 8, False), (5, 8, False), (8, 2, False), (8, 4, True)])
def test_objects_that_touch_get_a_box_each_and_no_parse_spans_two(second):
    [record] = learnt().detect(photo((0, 4, 2, False), (0, *second)))
    truths = [box(4, 2), box(*second[:2])]
    assert len(record.objects) == 2
    for truth in truths:
        found = max(record.objects, key=lambda each: overlap(each.box, truth))
        assert overlap(found.box, truth) > 0.7
        assert all(truth[0] < p.x < truth[2] and truth[1] < p.y < truth[3] for p in found.parts)


def test_an_object_behind_a_post_is_one_but_two_beside_a_gap_are_two():
    behind, beside = learnt().detect(
        [photo((0, 4, 2, False), hidden_column=[3]), photo((0, 4, 1, False), (0, 4, 8, False))]
    )
    assert boxes(behind) == [around(4, 2)]
    assert boxes(beside) == [around(4, 1), around(4, 8)]


@pytest.mark.parametrize("seed", range(4))
def test_every_planted_part_is_recovered_from_any_start(seed):
    [record] = fit(folder([10]), seed=seed).detect(photo((0, 5, 3, False)))
    cells = [(int(p.y / CELL) - 5, int(p.x / CELL) - 3) for p in record.objects[0].parts]
    assert sorted(LAYOUT[cell] for cell in cells) == [*range(6)]


@pytest.mark.parametrize("place", [(4, 8), (8, 2), (0, 2)])
def test_an_unknown_thing_that_touches_an_object_is_no_part_of_it(place):
    both = photo((0, 4, 2, False), (0, *place, False))
    cells = np.arange(256).reshape(16, 16)[place[0] :, place[1] :][:4, :6].ravel()
    both.descriptor[cells] = KINDS[5] + 0.2 * both.descriptor[cells]  # faintly like it
    ownership = learnt()._fitted.detector.ownership
    grid = TokenGrid.of(both, ownership.origin)
    [[with_it]], [[alone]] = (ownership.regions([grid], odds) for odds in (0, STRANGERS))
    assert len(alone.tokens) == 24 and not {*alone.tokens} & {*cells} and len(with_it.tokens) > 36


def test_further_objects_have_a_threshold_and_a_limit_of_their_own():
    two = photo((0, 1, 1, False), (1, 9, 8, False))
    counts = [
        len(learnt().detect(two, **options)[0].objects)
        for options in ({}, {"min_further": 1}, {"max_objects": 1}, {"min_probability": 1})
    ]
    assert counts == [2, 1, 1, 0]
    with pytest.raises(pgmm.InputError, match="min_further must be from 0 to 1"):
        learnt().detect(two, min_further=2)


def test_masks_follow_the_tokens_and_reach_coco(tmp_path):
    """An outline leans towards a doubtful token, so the owners' log odds are made decisive."""
    model = copy(learnt())
    detector = model._fitted.detector
    weights = detector.scene.weights | {"scene.owner": 4 * detector.scene.weights["scene.owner"]}
    detector = replace(detector, scene=replace(detector.scene, weights=weights))
    model._learnt = replace(model._fitted, detector=detector)
    records = model.detect(photo((0, 4, 2, False), hidden_column=[3]), masks=True)
    truth = np.zeros((160, 160), bool)
    truth[40:80, 20:30] = truth[40:80, 40:80] = True
    mask = decode(json.loads(json.dumps(records[0].to_dict()))["objects"][0]["mask"]) > 0
    assert not mask[~truth].any() and (mask == truth)[5::CELL, 5::CELL].all()
    (tmp_path / "found.json").write_text(json.dumps(pgmm.to_coco(records)))
    coco = COCO(tmp_path / "found.json")
    [note] = coco.anns.values()
    assert (coco.annToMask(note) == mask).all() and note["area"] == mask.sum()
    assert "mask" not in learnt().detect(photo((0, 4, 2, False)))[0].to_dict()["objects"][0]


def test_a_file_gives_the_same_and_a_start_keeps_its_categories(tmp_path):
    model, tests = learnt(), folder([2, 2, 2], seed=1)
    model.save(tmp_path / "kinds.pgmm")
    loaded = pgmm.load(tmp_path / "kinds.pgmm", features=Grid())
    assert loaded.detect(tests, masks=True) == model.detect(tests, masks=True)
    assert loaded.score(tests) == model.score(tests) > 0
    for grow in False, True:
        again = fit(folder([0, 12], seed=2), start=loaded, grow=grow)
        assert again.predict(tests).tolist() == [0, 0, 1, 1, 2, 2]


def test_any_missing_or_cut_array_of_the_layer_is_called_damage(tmp_path):
    learnt().save(path := tmp_path / "kinds.pgmm")
    header, arrays = read_file(path, "grammar")
    names = [name for name in arrays if name.startswith(("ownership.", "strays.", "scene."))]
    assert len(names) == 21
    for name in names:
        rest = {key: value for key, value in arrays.items() if key != name}
        for damaged in rest, rest | {name: arrays[name][..., 1:].copy()}:
            write_file(path, "grammar", header, damaged)
            with pytest.raises(pgmm.InputError, match="damaged"):
                pgmm.load(path, features=Grid())


def test_what_it_draws_it_finds_and_explains():
    model = learnt()
    drawn = model.sample(12)
    shown = np.array([each.salience.sum() >= 12 for each in drawn])
    assert shown.sum() >= 6 and (model.predict(drawn)[shown] >= 0).mean() > 0.8
    explained = model.explain(photo((1, 5, 3, True)))
    assert explained.aspects[1] > 0.99 * (present := 1 - explained.aspects["none"]) > 0.9
    assert explained.matches.probability.sum() > 4.9 * present
    assert model.explain(photo()).aspects["none"] > 0.999


def test_the_posterior_is_checked_and_reported(tmp_path):
    photos = [*folder([6, 4, 2], seed=1), photo()]
    result = pgmm.diagnostics.diagnose(learnt(), photos, inference=Variational(steps=8, draws=8))
    assert result.observed_data["parts_observed"].values[[0, -1]].tolist() == [6, 0]
    assert np.nanmax(result.observed_data["triplet_misfit"]) < 4  # mirrored objects too
    pgmm.report(learnt(), path=tmp_path / "kinds.html")
    assert (tmp_path / "kinds.html").read_text().count(
        "<figure"
    ) >= 3 + 2  # shapes, tree and growth


def test_factors_and_priors_change_what_is_learnt():
    shy = NodeFactor(lambda part: torch.where(part.node == 0, -torch.inf, 0.0))
    rate = dist.Gamma(torch.tensor(7e4).double(), torch.tensor(1e4).double())
    model = fit(folder([15]), factors={"shy": shy}, mirror=True)
    assert model.parameters_["observed_probability"][0, 0] < 0.3
    model = fit(folder([15]), priors={"clutter_rate": rate})
    assert float(model.parameters_["clutter_rate"]) == pytest.approx(7, abs=0.1)


def test_a_prior_acts_before_the_last_fit():
    """Strays are what the parses leave, and are learnt before it."""
    rare = {"observed_probability": dist.Beta(1.0, 1e9)}
    plain, changed = (fit(folder([15]), priors=p)._fitted.detector.strays for p in ({}, rare))
    assert plain.share.std() < 0.03 < changed.share.std()


def test_a_part_that_is_never_seen_is_no_node(tmp_path, monkeypatch):
    def with_a_dead_part(*arguments):
        parts = learn_parts(*arguments)
        parts["part_probability"][0, 2] = 1e-30
        return parts

    monkeypatch.setattr("pgmm.grammar.token_learning.learn_parts", with_a_dead_part)
    fit(folder([10])).save(tmp_path / "five.pgmm")
    model = pgmm.load(tmp_path / "five.pgmm", features=Grid())
    [[found]] = (record.objects for record in model.detect(photo((0, 5, 3, False))))
    assert model.grammar_.chains.sizes == (5,) and {p.part for p in found.parts} == {0, 1, 3, 4, 5}


@pytest.mark.parametrize(
    "arguments",
    [
        {"geometry": ConditionalGeometry(sized=False, clearance=0.4)},
        {"appearance": StudentTAppearance()},
        {"background": folder([0, 0, 0, 5])},
        {"background": "self", "mirror": False, "max_aspects": 2},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_released_arguments_still_give_a_model_that_finds_its_objects(arguments):
    assert fit(folder([12, 8]), **arguments).predict(folder([2, 2], 1)).tolist() == [0, 0, 1, 1]


def test_a_burst_of_near_copies_is_no_kind():
    random = np.random.default_rng(0)
    room = scene(random, (4, 3, 3, False))
    noises = 0.01 * random.normal(size=(12, *room.descriptor.shape))
    burst = [replace(room, descriptor=room.descriptor + noise) for noise in noises]
    assert fit([*folder([12]), *burst]).n_categories_ == 1
    with pytest.raises(pgmm.InputError, match="near-copies"):
        fit(burst)


def test_folders_without_objects_get_a_message():
    random = np.random.default_rng(0)
    with pytest.raises(pgmm.InputError, match="only 1 usable"):
        fit(folder([1]))
    with pytest.raises(pgmm.InputError, match="nothing stands out"):
        fit([scene(random) for _ in range(8)])
    unlike = folder([12])
    for each in unlike:  # every photo has an object of its own
        turn = np.linalg.qr(random.normal(size=(each.descriptor.shape[1],) * 2))[0]
        each.descriptor[each.salience > 0] @= turn
    with pytest.warns(pgmm.PgmmWarning) as said:
        fit(unlike)
    assert any("nothing recurs" in str(each.message) for each in said)


def test_a_texture_gets_a_warning():
    random, photos = np.random.default_rng(0), []
    for _ in range(15):
        each = scene(random, *[(0, row, column, False) for row in (2, 6) for column in (1, 7)])
        each.descriptor[each.salience > 0] = random.permutation(each.descriptor[each.salience > 0])
        photos.append(each)
    with pytest.warns(pgmm.PgmmWarning, match="may be a texture"):
        fit(photos)
