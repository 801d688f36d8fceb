"""Without labels too, a guide proposes and the scene program decides, on planted tokens."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from token_scenes import CELLS, KINDS, Grid, box, briefly, fit, folder, learnt, scene

import pgmm
from pgmm.detection.truth import intersection_over_union
from pgmm.features.extraction import Source
from pgmm.grammar.teaching import held_out
from pgmm.inference import EM, NUTS, Gibbs, Variational
from pgmm.models import NodeFactor
from pgmm.objects.composing import composed
from pgmm.objects.examples import LabelledPhoto, finer_counts
from pgmm.objects.extent import FINER
from pgmm.objects.first_objects import with_findings

pytestmark = pytest.mark.filterwarnings("ignore:these features are unlike")

PHOTOS = [*folder([1, 1, 1, 1], seed=1), scene(np.random.default_rng(0))]


def test_every_answer_is_of_one_posterior():
    model = learnt()
    chances, records = model.predict_proba(PHOTOS), model.detect(PHOTOS, min_probability=0)
    for photo, own, record in zip(PHOTOS, chances, records, strict=True):
        assert model.explain(photo).aspects["none"] == pytest.approx(own[-1], abs=1e-6)
        assert record.probability == pytest.approx(1 - own[-1])
        assert model.score(photo) == pytest.approx(-np.log(2 * own[-1]), abs=1e-4)


def test_a_prior_on_a_category_moves_its_probability_and_stays_in_the_file(tmp_path):
    rare = dist.Normal(torch.tensor([0.0, -8.0, 0.0]), 0.1)
    fit(folder([4, 4, 4]), start=learnt(), priors={"scene.category_odds": rare}).save(
        tmp_path / "m"
    )
    model = pgmm.load(tmp_path / "m", features=Grid())
    assert model.parameters_["scene.category_odds"].tolist() == pytest.approx([0, -8, 0], abs=0.05)
    assert model.predict(PHOTOS).tolist() == [0, -1, 2, -1, -1]
    assert learnt().predict(PHOTOS).tolist() == [0, 1, 2, -1, -1]
    with pytest.raises(pgmm.InputError, match=r"no parameter 'scene\.odds'"):
        fit(folder([6]), priors={"scene.odds": rare})
    with pytest.raises(pgmm.InputError, match="DINOv2's"):
        pgmm.GrammarModel(priors={"scene": rare}).fit(PHOTOS)


def test_a_users_factor_removes_an_object():
    top = NodeFactor(lambda part: torch.where(part.y < -0.02, -20.0, 0.0).double())
    photo = scene(np.random.default_rng(0), (0, 1, 3, False), (1, 10, 3, False))
    model = fit(folder([4, 4, 4]), start=learnt(), factors={"top": top})
    assert len(learnt().detect(photo)[0].objects) == 2
    assert [each.category for each in model.detect(photo)[0].objects] == [1]


@pytest.mark.slow
def test_methods_and_diagnosis_reach_the_weights():
    problem, fitted = learnt().problem(PHOTOS), learnt().parameters_
    assert {*problem.start} == {*fitted} > {"scene.presence", "scene.owner", "appearance.mean"}
    assert problem.e_step(fitted).objective == pytest.approx(float(problem.log_joint(fitted)))
    moved = {"scene.presence": fitted["scene.presence"] + 0.5}
    back = EM(start=moved, max_steps=12, tolerance=0).run(problem).parameters
    assert back["scene.presence"].tolist() == pytest.approx(
        fitted["scene.presence"].tolist(), abs=0.1
    )
    few = {"draws": 4, "warmup": 4, "chains": 1, "groups": ["scene.box"]}
    for method in NUTS(**few), Gibbs(**few):
        assert method.run(problem).draws["scene.box"].shape == (1, 4, 2)
    result = pgmm.diagnose(learnt(), PHOTOS, inference=Variational(steps=8, draws=8))
    assert result.posterior["scene.presence"].sel(presence_term="chain").std() > 0


def test_a_file_of_format_4_proposes_its_regions_and_gets_a_guide_as_a_start():
    old = pgmm.load(Path(__file__).parents[1] / "data" / "layers-format-4.pgmm")
    assert len(old.summary()["unguided"]) == len(old._fitted.detector.ownership.looks)
    with briefly():
        new = pgmm.GrammarModel(start=old, grow=True, pursuit=learnt().pursuit).fit(
            folder([12, 10])
        )
    assert new._fitted.detector.proposer.guide and new.category_names_ == old.category_names_
    assert new.predict(PHOTOS).tolist() == old.predict(PHOTOS).tolist() != [-1] * len(PHOTOS)


@pytest.mark.parametrize("site", ["scene.category_odds", "scene.presence", "scene.owner"])
def test_a_prior_reaches_a_start_whose_file_holds_no_evidence(site):
    old = pgmm.load(Path(__file__).parents[1] / "data" / "layers-format-4.pgmm")
    priors = {site: dist.Normal(-2.0, 0.1)}
    found = pgmm.GrammarModel(start=old, priors=priors).fit(folder([4, 4])).parameters_[site]
    assert found.tolist() == pytest.approx([-2] * len(found), abs=0.05)


def first_objects(photos, labelled=()):
    ownership = learnt()._fitted.detector.ownership
    grids = [*map(ownership.grid, photos)]
    given = [
        LabelledPhoto.unlabelled(g, Source("a", p)) for g, p in zip(grids, photos, strict=True)
    ]
    for number, own in enumerate(labelled):
        known = {"boxes": np.array(own, float), "categories": np.zeros(len(own), int)}
        given[number] = replace(given[number], given=len(own), **known)
    regions = ownership.regions(grids)
    return with_findings(given, regions, *[{region for own in regions for region in own}] * 2)[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_truth_of_a_composed_scene_is_what_it_shows(seed):
    photos, random = first_objects(folder([5, 5, 5])), np.random.default_rng(seed)
    scenes = [*composed(photos, 30, learnt()._fitted.detector.ownership, Grid(), True, random)]
    assert len(scenes) == 30 and np.mean([len(each.boxes) for each in scenes]) > 2
    for each in scenes:
        kinds = (each.grid.looks() @ KINDS[:3].T).reshape(CELLS, CELLS, 3)
        for number, (x0, y0, x1, y1) in enumerate(each.boxes):
            rows, columns = np.array((each.owners == number).nonzero()) // FINER
            assert kinds[rows, columns].mean(0).argmax() == each.categories[number]
            assert x0 - 1 < columns.min() <= columns.max() < x1 + 0.5
            assert y0 - 1 < rows.min() <= rows.max() < y1 + 0.5


def test_regions_that_miss_the_labelled_boxes_teach_nothing():
    photos = [scene(np.random.default_rng(n), (0, 2, 3, False)) for n in range(3)]
    agreeing = first_objects(photos, [[box(2, 3)]])
    assert [len(photo.boxes) for photo in agreeing] == [1, 1, 1]
    assert intersection_over_union(agreeing[1].boxes[0], box(2, 3)) > 0.75
    parts = [(x, y, x + 20, y + 20) for x in (30, 50, 70) for y in (20, 40)]
    assert [len(photo.boxes) for photo in first_objects(photos, [parts])] == [6, 0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_every_class_that_can_spare_a_photo_is_held_out_and_keeps_one(seed):
    classes = [[0]] * 14 + [[1], [1], [2], [2], [3], [0, 4]]
    blank = LabelledPhoto.unlabelled(None)
    photos = [replace(blank, categories=np.array(own), given=len(own)) for own in classes]
    held = held_out(photos, np.random.default_rng(seed))
    assert len(held) == 5 and {k for photo in held for k in photo.categories} == {0, 1, 2}
    assert {k for photo in photos if photo not in held for k in photo.categories} == {*range(5)}


@pytest.mark.parametrize(("side", "boxes", "more"), [(20, 12, 1), (20, 9, 0), (60, 12, 0)])
def test_many_small_boxes_bring_a_finer_resolution(side, boxes, more):
    own = np.tile([0.0, 0, side, side], (boxes, 1))
    [photo] = first_objects(PHOTOS[-1:], [own])
    counts = finer_counts([photo], CELLS**2)
    assert len(counts) == more and all(n * (side / 160) ** 2 >= 12 for n in counts)
