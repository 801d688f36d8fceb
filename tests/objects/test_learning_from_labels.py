"""Labels as observed latents, and going on from a model, on planted grids of tokens."""

import copy
import warnings
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from token_scenes import (
    CELL,
    CELLS,
    GROUNDS,
    KINDS,
    LENGTH,
    PARTS,
    Grid,
    box,
    briefly,
    fit,
    folder,
    learnt,
    scene,
)

import pgmm
from pgmm import Label
from pgmm.detection.truth import average_precision
from pgmm.inference.ownership.kinds import KindSearch, Pins

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:these features are unlike")]


def taught(photos, labels, training=briefly, **arguments):
    model = pgmm.GrammarModel(features=Grid(), pursuit=learnt().pursuit, **arguments)
    with training():
        return model.fit(photos, labels=labels)


def names(model, counts=(2, 2, 2, 2)):
    records = model.detect(folder(counts, seed=5))
    return [" ".join(each.name for each in record.objects) for record in records][::2]


def test_one_named_photo_names_its_kind_and_the_rest_are_still_found():
    model = taught(folder([12, 10, 8]), {15: "dog", 25: "fox"})
    assert names(model) == ["category 2", "dog", "fox", ""]


def test_one_boxed_photo_alone_finds_more_of_its_kind():
    model = taught([scene(np.random.default_rng(0), (1, 3, 4, False))], [(0, "dog", box(3, 4))])
    assert names(model) == ["", "dog", "", ""]


def test_labels_join_kinds_that_differ_and_part_those_that_do_not():
    photos = folder([10, 10])
    assert names(taught(photos, dict.fromkeys([0, 1, 2, 10, 11, 12], "pet"))) == [
        "pet",
        "pet",
        "",
        "",
    ]
    assert taught(photos, {0: "a", 1: "b"}, categories=1).category_names_ == ["a", "b"]


def test_a_box_teaches_what_attention_passes_over_while_unboxed_ones_are_not_background():
    def with_a_dull_one(seed):
        photo = scene(np.random.default_rng(seed), (0, 0, seed % 9, False), (1, 9, seed % 7, False))
        return replace(photo, salience=photo.salience * (photo.position[:, 1] < 8 * CELL))

    photos = [*map(with_a_dull_one, range(20))]
    assert fit(photos).n_categories_ == 1
    model = taught(photos, [(n, "dull", box(9, n)) for n in range(2)])
    [record] = model.detect(with_a_dull_one(33))
    assert sorted(each.name for each in record.objects) == ["category 1", "dull"]


def crowd(seed):
    """Nine discs in a heap, whose middles and rims look different."""
    random, cells = np.random.default_rng(seed), np.argwhere(np.ones((CELLS, CELLS))) + 0.5
    centres = 3.5 + 4 * np.argwhere(np.ones((3, 3))) + random.integers(2, size=2)
    reach = np.linalg.norm(cells[:, None] - centres, axis=2).min(1)[:, None]
    looks = np.where(
        reach < 2.9,
        KINDS[0] + np.where(reach < 1.2, PARTS[0], PARTS[1]),
        GROUNDS[random.integers(30, size=len(cells))],
    )
    photo = replace(
        scene(random),
        descriptor=looks + 0.1 * random.normal(size=(len(cells), LENGTH)),
        salience=1.0 * (reach[:, 0] < 2.9),
    )
    return photo, [tuple(CELL * np.array([x - 2.2, y - 2.2, x + 2.2, y + 2.2])) for y, x in centres]


def test_boxes_teach_where_to_part_a_crowd_and_a_file_keeps_that(tmp_path):
    photos, boxes = zip(*map(crowd, range(8)), strict=True)
    taught(photos[:5], [(0, "cell", own) for own in boxes[0]], nullcontext).save(tmp_path / "m")
    records = pgmm.load(tmp_path / "m", features=Grid()).detect(photos[5:])
    truth = [[Label("", "cell", each) for each in own] for own in boxes[5:]]
    assert average_precision([record.objects for record in records], truth) == 1


def test_a_start_keeps_its_names_merges_and_drops_and_what_the_new_photos_lack(tmp_path):
    start = copy.copy(learnt()).edit_categories(names={0: "cat", 2: "fox"}, drop=[1])
    model = taught(folder([8, 8, 0, 8], seed=2), None, start=start, grow=True)
    model.save(tmp_path / "m")
    model = pgmm.load(tmp_path / "m", features=Grid())
    assert names(model) == ["cat", "", "fox", "category 2"]
    again = taught(folder([0, 0, 0, 6, 6], seed=3), {0: "owl"}, start=model)
    assert again.category_names_[:3] == ["cat", "fox", "owl"]
    assert names(again) == ["cat", "", "fox", "owl"]
    merged = copy.copy(learnt()).edit_categories(names={1: "pet"}, merge=[(0, 1)])
    assert names(taught(folder([6, 6], seed=2), None, start=merged, grow=True))[:3] == [
        "pet",
        "pet",
        "category 1",
    ]


@pytest.mark.parametrize("seed", range(6))
def test_no_move_of_the_search_undoes_a_label(seed):
    random = np.random.default_rng(seed)
    looks = KINDS[random.integers(4, size=60)] + 0.1 * random.normal(size=(60, LENGTH))
    anchor = np.where(random.random(60) < 0.2, random.integers(3, size=60), -1)
    pins = Pins(anchor, random.random((60, 3)) < 0.2, np.array([False, False, True]))
    looks /= np.linalg.norm(looks, axis=1, keepdims=True)
    kinds = KindSearch(looks, np.ones(60), np.arange(60), random, pins=pins).run(
        [None, 1, 9][seed % 3]
    )
    assert (kinds.labels[anchor >= 0] >= 0).all()
    assert (kinds.anchors[kinds.labels] == anchor)[anchor >= 0].all()
    assert {*kinds.anchors} - {-1} == {*anchor} - {-1}
    assert not ((kinds.anchors[kinds.labels] == 2) & (kinds.labels >= 0) & (anchor != 2)).any()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({99: "a"}, "no label fits"),
        ([(0, None)], "name nothing"),
        ([(0, "a", (500, 0, 600, 9))], "no label is left"),
        ([3], "list of pgmm.Label"),
    ],
)
def test_labels_that_teach_nothing_are_refused(labels, message):
    with pytest.raises(pgmm.InputError, match=message), warnings.catch_warnings(action="ignore"):
        taught(folder([6]), labels)
    with pytest.raises(pgmm.InputError, match="--features dinov2"):
        pgmm.GrammarModel().fit(folder([6]), labels=labels)


@pytest.mark.parametrize("started", [False, True])
def test_a_rejection_removes_its_object_and_a_drop_its_like(started):
    photos, start = folder([14, 8]), copy.copy(learnt()).edit_categories(names={0: "cat", 1: "dog"})
    boxes = [record.objects[0].box for record in start.detect(photos[:6])]
    options = {"start": start} if started else {}
    for labels, left in (
        ([Label(np.int64(0), "cat", boxes[0], rejected=True)], True),
        ([Label(n, "cat", own, dropped=True) for n, own in enumerate(boxes)], False),
    ):
        assert [*map(bool, names(taught(photos, labels, **options))[:2])] == [left, True]


def test_two_names_on_one_box_each_teach_their_own_category():
    labels = [(0, "cat", box(3, 4)), (0, "pet", box(3, 4)), (1, "cat", box(8, 2))]
    places = (3, 4), (8, 2), (5, 5)
    photos = [scene(np.random.default_rng(n), (0, *at, False)) for n, at in enumerate(places)]
    summary = taught(photos, labels).summary()
    assert (summary["names"], summary["unguided"]) == (["cat", "pet"], [])
