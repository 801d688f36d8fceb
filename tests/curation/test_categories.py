"""``discover``, and naming, merging, splitting and dropping what it found."""

import copy
import json

import numpy as np
import pytest
from commands import run_command
from hypothesis import given
from hypothesis import strategies as st
from painted import Painted, album, discover
from problems import ARROW, KITE

import pgmm
from pgmm._runtime.progress import silent
from pgmm.curation.run_folder import edit_in_place
from pgmm.detection.drawing import draw_objects
from pgmm.detection.found import read_found
from pgmm.detection.label_map import Groups, LabelMap


def test_it_writes_four_files_that_agree_and_extracts_each_photo_once(tmp_path, monkeypatch):
    truth = album(photos := tmp_path / "photos", seed=1)
    calls, extract = [], Painted.__call__
    monkeypatch.setattr(
        Painted, "__call__", lambda self, photo: calls.append(1) or extract(self, photo)
    )
    (broken := tmp_path / "broken.png").write_text("no photo")
    with pytest.warns(pgmm.PgmmWarning) as said:
        run = discover([photos, broken], tmp_path / "out")
    assert len(calls) == 32 and sum("broken.png" in str(each.message) for each in said) == 1
    assert sorted(path.name for path in run.folder.glob("[!.]*")) == [
        "coco.json",
        "found.jsonl",
        "model.pgmm",
        "report.html",
    ]
    assert read_found(run.folder / "found.jsonl")[:-1] == run.records[:-1]
    assert json.loads((run.folder / "coco.json").read_text()) == pgmm.to_coco(run.records)
    assert pgmm.evaluate(run.model, photos, truth=[*truth, ("empty", None)])["map50"] == 1


def test_edits_reach_every_output_and_a_split_undoes_a_merge(discovered, tmp_path):
    model, photos = copy.copy(discovered.run.model), [each.image for each in discovered.truth]
    model.edit_categories(names={2: "$föx$"}, merge=[(0, 1)]).save(tmp_path / "m")
    model = pgmm.load(tmp_path / "m", features=Painted())
    assert model.category_names_ == model.summary()["names"] == ["category 0", "$föx$"]
    assert model.predict(photos).tolist() == [0] * 24 + [1] * 7
    assert model.predict_proba(photos).argmax(1).tolist() == [0] * 24 + [1] * 7
    assert model.category_shares_ == pytest.approx([24 / 31, 7 / 31])
    assert pgmm.to_coco(model.detect(photos[:1]))["categories"][1]["name"] == "$föx$"
    assert (
        model.edit_categories(split=[0]).predict(photos).tolist() == [0] * 14 + [2] * 10 + [1] * 7
    )
    assert (
        model.edit_categories(drop=["$föx$"]).predict(photos).tolist()
        == [0] * 14 + [1] * 10 + [-1] * 7
    )
    assert model.predict_proba(photos[-1:])[0, -1] > 0.99


def test_a_kind_that_was_learnt_as_one_is_split_by_its_looks(discovered, tmp_path):
    photos = [each.image for each in discovered.truth[:24]]
    model = discover(photos, tmp_path, categories=1).model.edit_categories(split=[0])
    assert model.predict(photos).tolist() == [0] * 14 + [1] * 10


def test_the_command_edits_a_sparse_model_and_carries_the_edit_into_the_findings(tmp_path, demo):
    photos = sorted(demo.folder.glob("train/*"))[:8]
    said = run_command(
        "discover", *photos, "-o", tmp_path, "--start", demo.model, "--max-aspects", 1
    )
    assert "Found " in said.stdout and "pgmm export" in said.stdout, said.stderr
    said = run_command("categories", model := tmp_path / "model.pgmm", "--name", "0==A1 <b>")
    assert said.stdout.split() == ["0", "100.0%", "=A1", "<b>"] and "have followed" in said.stderr
    found = read_found(tmp_path / "found.jsonl")
    assert {each.name for record in found for each in record.objects} == {"=A1 <b>"}
    assert "<b>" not in (page := (tmp_path / "report.html").read_text()) and "=A1" in page
    assert "=A1 <b>" in run_command("info", model).stdout
    assert (
        run_command(
            "learn", *photos, "-o", tmp_path / "next", "--start", model, "--max-aspects", 1
        ).exit_code
        == 0
    )
    assert pgmm.load(tmp_path / "next").category_names_ == ["=A1 <b>"]
    before = model.read_bytes()
    for edit, cause in [
        (("--drop", 0), "no category would be left"),
        (("--name", "7=x"), "no category 7"),
        (("--name", "0"), "as 0=raccoon"),
        (("--name", "0= "), "is empty"),
        (("--merge", 0), "two categories"),
        (("--split", 0), "no halves"),
        (("--name", "0=x", "--drop", 0), "conflict"),
    ]:
        said = run_command("categories", model, *edit)
        assert said.exit_code == 2 and cause in said.stderr
    assert model.read_bytes() == before


def test_aspects_of_sparse_features_are_split_and_dropped():
    photos = (sketch := pgmm.Sketch([KITE, ARROW], shares=[0.6, 0.39, 0.01], clutter=2)).sample(60)
    model = pgmm.GrammarModel(start=sketch, categories=1).fit(photos)
    aspects = [[each.aspect for each in record.objects[:1]] for record in model.detect(photos)]
    assert model.edit_categories(split=[0]).predict(photos).tolist() == [
        (own or [-1])[0] for own in aspects
    ]
    after = model.edit_categories(drop=[0]).detect(photos, min_probability=0)
    assert {(each.category, each.aspect) for record in after for each in record.objects} == {(0, 1)}


def test_findings_follow_an_edit_as_a_new_detection_would(discovered, run):
    def edit(model, _):
        model.edit_categories(names={0: "a"}, drop=[1], split=[2])

    model, _ = edit_in_place(run / "model.pgmm", edit, silent)
    again = model.detect(discovered.photos, masks=True)
    for followed, new in zip(read_found(run / "found.jsonl"), again, strict=True):
        assert (followed.objects, followed.names) == (new.objects, new.names)
        assert followed.categories == pytest.approx(new.categories, abs=0.02)


@given(st.lists(st.lists(st.integers(0, 5), min_size=2, max_size=3, unique=True), max_size=3))
def test_merges_give_the_connected_groups_whatever_their_order(merges):
    label_map = LabelMap(tuple(range(6)), (None, "b", None, "d", None, None))
    edited = label_map.edited(Groups(np.arange(6), np.eye(6), np.ones(6)), {}, merges, (), ())
    joined = np.eye(6)
    for own in merges:
        joined[np.ix_(own, own)] = 1
    same = np.equal.outer(edited.of_group, edited.of_group)
    assert (same == (np.linalg.matrix_power(joined, 6) > 0)).all()
    assert edited.names[edited.of_group[1]] in ("b", "d")


@pytest.mark.parametrize("side", [16, 160, 4000])
def test_a_drawing_has_a_box_and_a_legible_name_at_any_size_and_parts_on_request(side, discovered):
    record, photo = discovered.run.records[0], np.zeros((side, side, 3), np.uint8)
    [found] = record.objects

    def drawn(name, parts=False):
        own = pgmm.DetectedObject(
            0,
            0,
            0,
            0.9,
            (side / 4, side / 4, side / 2, side / 2),
            found.pose,
            [pgmm.Part(0, 0.8 * side, 0.8 * side, side / 20)],
            name=name,
        )
        return draw_objects(photo, pgmm.Detection("", objects=[own]), parts)

    rows = (drawn("Ж") != drawn("Щ")).any((1, 2))
    assert 9 <= rows.sum() <= 20 and drawn("a").shape == (640, 640, 3)
    assert not drawn("a")[400:, 400:].any() and drawn("a", True)[400:, 400:].any()


def test_a_title_is_no_name_and_a_difficult_box_no_object(discovered, tmp_path):
    fox, cat = discovered.truth[-1], discovered.truth[0]
    labels = [
        pgmm.Label(fox.image, "category 7", fox.box),
        pgmm.Label(cat.image, "cat", (0, 0, 160, 160), difficult=True),
    ]
    run = discover(discovered.photos, tmp_path, labels=labels)
    assert run.model.category_names_ == ["category 0", "category 1", "category 2"]
    assert [[o.probability == 1 for o in run.records[n].objects] for n in (0, 30)] == [
        [False],
        [True],
    ]
    assert run.records[30].labels[0]["name"] == run.records[29].objects[0].name
