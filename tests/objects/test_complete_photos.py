"""Complete photos teach a guide, and the scene program decides, on planted grids of tokens."""

import copy
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch
from pycocotools.mask import area
from skimage import data
from token_scenes import CELL, Grid, box, folder, learnt, scene

import pgmm
from pgmm import Label
from pgmm.grammar import teaching
from pgmm.inference import ChainDP, Pursuit
from pgmm.models import NodeFactor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:these features are unlike")]

NAMES = "cat", "dog"  # the third kind stands out as much, and is never boxed


def album(count, seed):
    """Photos of two objects that touch, one above the other, and of one of the third kind."""
    random, photos, labels = np.random.default_rng(seed), [], []
    for number in range(count):
        row, column, kinds = random.integers(4), random.integers(11), random.integers(2, size=2)
        objects = [(kind, row + 4 * n, column, False) for n, kind in enumerate(kinds)]
        photos.append(scene(random, *objects, (2, 12, random.integers(11), False)))
        labels += [Label(number, NAMES[kind], box(*place)) for kind, *place, _ in objects]
    return photos, labels


def teach(photos, labels, steps=80, **arguments):
    pursuit = Pursuit.for_tokens(max_nodes=6, aspect_photos=40, dp=ChainDP(candidates=3))
    model = pgmm.GrammarModel(features=Grid(), pursuit=pursuit, **arguments)
    with patch.object(teaching, "STEPS", (0, steps, steps)):
        return model.fit(photos, labels=labels, complete=True)


@cache
def taught():
    return teach(*album(16, 0))


PHOTOS, TRUTH = album(8, 1)


def test_objects_that_touch_are_found_and_named_and_what_is_unboxed_is_background():
    figures = pgmm.evaluate(taught(), PHOTOS, truth=TRUTH)
    assert figures["map50"] == 1 and figures["ap75"] > 0.9
    assert {(own["precision"], own["recall"]) for own in figures["classes"].values()} == {(1, 1)}
    for found in taught().detect(PHOTOS[0], masks=True)[0].objects:
        assert len(found.parts) >= 4 and area(found.mask) == pytest.approx(24 * CELL**2, rel=0.25)


def test_it_reports_its_figures_on_photos_that_it_held_out():
    held = taught().summary()["held_out"]
    assert held["photos"] == 4 and sum(own["objects"] for own in held["classes"].values()) == 8
    assert min(own["recall"] for own in held["classes"].values()) == 1


def test_it_says_when_it_is_failing_or_unchecked():
    photos, labels = album(12, 2)
    anyhow = [Label(each.image, f"class {n % 5}", each.box) for n, each in enumerate(labels)]
    with pytest.warns(pgmm.PgmmWarning, match="failing on 'class.*more photos"):
        teach(photos, anyhow, steps=20)
    with pytest.warns(pgmm.PgmmWarning, match="no photo could be held out"):
        assert teach(photos[:1], labels[:2], steps=5).summary()["held_out"] is None


def test_every_answer_is_of_one_posterior():
    photos = [*PHOTOS[:2], scene(np.random.default_rng(0))]
    chances, records = taught().predict_proba(photos), taught().detect(photos, min_probability=0)
    assert chances.sum(1) == pytest.approx(1) and chances[2, -1] > 0.9
    assert taught().predict(photos)[2] == -1
    for photo, own, record in zip(photos, chances, records, strict=True):
        aspects = taught().explain(photo).aspects
        assert (aspects["none"], aspects.sum()) == pytest.approx((own[-1], 1))
        assert record.probability == pytest.approx(1 - own[-1])


def test_a_users_factor_removes_an_object():
    top = NodeFactor(lambda part: torch.where(part.y < -0.02, -20.0, 0.0).double())
    photo = scene(np.random.default_rng(0), (0, 1, 3, False), (1, 10, 3, False))
    model = teach(*album(8, 0), factors={"top": top})
    assert len(taught().detect(photo)[0].objects) == 2
    assert [each.name for each in model.detect(photo)[0].objects] == ["dog"]


def test_merged_categories_add_their_probabilities_and_a_dropped_one_is_none():
    photo = scene(np.random.default_rng(0), (0, 5, 3, False))
    [(cat, dog, none)] = taught().predict_proba(photo)
    merged = copy.copy(taught()).edit_categories(merge=[["cat", "dog"]])
    assert merged.predict_proba(photo)[0] == pytest.approx([cat + dog, none])
    dropped = copy.copy(taught()).edit_categories(drop=["cat"])
    assert cat > 0.5 and not dropped.detect(photo)[0].objects


def test_a_seeded_run_repeats_and_its_file_gives_the_same_objects(tmp_path):
    first, second = (teach(*album(4, 0), steps=10) for _ in range(2))
    first.save(tmp_path / "model")
    loaded = pgmm.load(tmp_path / "model", features=Grid())
    records = [m.detect(PHOTOS, min_probability=0, min_further=0) for m in (first, second, loaded)]
    assert records[0] == records[1] == records[2] and records[0][0].objects
    assert loaded.summary() == first.summary()


def test_a_start_keeps_its_numbers_and_loses_no_category_silently():
    photos, labels = album(6, 3)
    more = [*labels, Label(0, "ant", box(12, 0))]
    with pytest.warns(pgmm.PgmmWarning, match="no held-out photo shows .*'ant'"):
        assert teach(photos, more, 5, start=taught()).category_names_ == ["cat", "dog", "ant"]
    with pytest.raises(pgmm.InputError, match=r"\['dog'\].*--partial"):
        teach(photos, [each for each in labels if each.name == "cat"], start=taught())
    with pytest.warns(pgmm.PgmmWarning, match="3 categories without a box are not kept"):
        teach(photos, labels, 5, start=learnt())
    with pytest.raises(pgmm.InputError, match="guide needs them again"):
        pgmm.GrammarModel(start=taught(), grow=True).fit(photos)


@pytest.mark.parametrize("passed_over", [False, True])
def test_a_few_boxes_of_what_stands_out_leave_the_unlabelled_photos_to_teach(passed_over):
    photos, random = folder([12]), np.random.default_rng(0)
    photos += [scene(random, (0, 3, 4, False)), scene(random, (2 * passed_over, 8, 1, False))]
    labels = [
        Label(12, "cat", box(3, 4)),
        Label(13, None) if passed_over else Label(13, "cat", box(8, 1)),
    ]
    summary = teach(photos, labels, 5).summary()
    assert (summary["photos"], summary["labelled_boxes"] > 0) == (
        (2, True) if passed_over else (14, False)
    )


@pytest.mark.parametrize("arguments", [{"categories": 5}, {"background": PHOTOS}, {"patches": 500}])
def test_an_option_that_could_not_be_honoured_is_refused(arguments):
    with pytest.raises(pgmm.InputError, match=f"--{next(iter(arguments))}"):
        teach(PHOTOS, TRUTH, **arguments)


def test_dinov2_follows_small_boxes_with_tiles_and_names_them_by_crops(dinov2_weights, tmp_path):
    random, photos, labels = np.random.default_rng(0), [], []
    for number in range(4):
        photos.append(photo := np.dstack([data.grass()[number * 40 :][:320, :400]] * 3))
        for place, cell in enumerate(random.permutation(20)[:6]):
            x, y = 80 * np.array(divmod(cell, 4)) + random.integers(5, 40, 2)
            picture = (data.astronaut()[40:200, 150:310], data.coffee()[:, 100:500])[place % 2]
            photo[y : y + 36, x : x + 36] = cv2.resize(
                picture, (36, 36), interpolation=cv2.INTER_AREA
            )
            labels.append(Label(number, ("face", "cup")[place % 2], (x, y, x + 36, y + 36)))
    few = {"STEPS": (0, 100, 100), "WINDOWS": (0, 30, 30), "CROPS": (0, 40, 40)}
    with patch.multiple(teaching, **few):
        model = pgmm.GrammarModel(features="dinov2").fit(
            photos[:3], labels=labels[:18], complete=True
        )
    model.save(tmp_path / "model")
    model = pgmm.load(tmp_path / "model")
    assert model.summary()["patches"] == round(12 * 320 * 400 / 36**2) and model.features.tiled
    truth = [replace(each, image=0) for each in labels[18:]]
    assert pgmm.evaluate(model, photos[3:], truth=truth)["map50"] > 0.9
