"""The store of a run's labels under any edits, what is made of it, and the queue."""

import json
import shutil
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from commands import run_command
from painted import discover
from paths import DATA
from pycocotools.coco import COCO
from scipy.stats import bernoulli

import pgmm
from pgmm.curation.corrections import corrected
from pgmm.curation.queue import queue
from pgmm.curation.store_file import read_store
from pgmm.detection.found import photo_of, read_found
from pgmm.labels.reading import read_labels
from pgmm.review.run import OpenRun


def shown(opened):
    with opened.view() as view:
        return [view.photo(number) for number in range(len(view.index))], view.overview(0.5)


def items_in(photo):
    return [each | {"photo": photo["key"]} for each in photo["items"]]


def random_edit(opened, random):
    def pick(among):
        return among[random.integers(len(among))]

    photos, overview = shown(opened)
    photo, name = pick(photos[10:17]), pick(["cat", "dog", "owl"])
    category, other = (pick(overview["categories"])["id"] for _ in range(2))
    box = [*random.uniform(0, 70, 2), *random.uniform(80, 170, 2)]
    key, items = {"photo": photo["key"]}, items_in(photo)
    edits = {
        "draw": key | {"box": box, "name": name},
        "complete": key | {"items": [each for each in items if not each["verdict"]]},
        "empty": key,
        "reopen": key,
        "rename": {"category": category, "name": name},
        "merge": {"category": category, "into": other},
        "separate": {"category": category},
        "drop": {"category": category, "dropped": random.random() < 0.4},
    }
    if items:
        edits |= {name: {"items": items[:2]} for name in ("accept", "reject", "clear", "delete")}
        edits |= {
            "move": {"items": items[:1], "name": name},
            "resize": {"item": items[0], "box": box},
        }
    try:
        return opened.edit(action := pick([*edits]), edits[action]).startswith("Saved")
    except pgmm.InputError as error:
        assert "dropped" in str(error) or "already" in str(error)
        return False


def state(opened):
    photos, overview = shown(opened)
    own = [(sorted(map(json.dumps, each["items"])), each["complete"]) for each in photos]
    return own, overview


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_are_on_disk_agree_with_the_findings_and_are_undone_in_turn(seed, out):
    opened, random = OpenRun(out), np.random.default_rng(seed)
    states, first = [state(opened)], read_found(out / "found.jsonl")
    for _ in range(50):
        if not random_edit(opened, random):
            assert state(opened) == states[-1]
            continue
        states.append(state(OpenRun(out)))
        assert states[-1] == state(opened)
        store = read_store(out)
        photos, overview = shown(opened)
        kept = {
            e["id"]: store.titles()[e["root"]] for e in overview["categories"] if not e["dropped"]
        }
        for record, photo in zip(corrected(first, store), photos, strict=True):
            listed = [
                e for e in photo["items"] if e["category"] in kept and e["verdict"] != "rejected"
            ]
            own = record.objects + record.doubtful
            assert [(e.name, e.reviewed) for e in own] == [
                (kept[e["category"]], bool(e["verdict"])) for e in listed
            ]
            boxes = [e.box for e in own], [e["box"] for e in listed]
            assert np.array(boxes[0]) == pytest.approx(np.array(boxes[1]), abs=1e-3)
    assert len(states) > 20
    assert len(COCO(out / "labels.json").anns) == sum(
        not each.rejected for photo in store.photos.values() for each in photo.labels
    )
    for earlier in states[-2::-1]:
        assert OpenRun(out).edit("undo", {}).startswith("Undid")
        assert state(opened) == earlier
    for later in states[1:]:
        opened.edit("redo", {})
        assert state(opened) == later


def test_a_name_is_no_label_and_other_commands_read_the_file(out, discovered):
    opened = OpenRun(out)
    photos, _ = shown(opened)
    opened.edit("rename", {"category": 1, "name": "cat"})
    assert read_store(out).photos == {}
    assert pgmm.export(out / "found.jsonl", out / "cats")["objects"] == 14
    with pytest.raises(pgmm.InputError, match="no photo is marked complete"):
        pgmm.export(out / "found.jsonl", out / "none", reviewed=True)
    opened.edit("complete", {"photo": photos[0]["key"], "items": items_in(photos[0])[:1]})
    opened.edit("accept", {"items": items_in(photos[14])[:1]})  # of a category without a name
    opened.edit("empty", {"photo": photos[-1]["key"]})
    labels = read_labels(out / "labels.json")
    assert [(e.name, e.complete) for e in labels if e.name] == [
        ("cat", True),
        ("category 1", False),
    ]
    assert pgmm.export(out / "found.jsonl", out / "both")["objects"] == 24
    for format in "yolo", "coco", "voc", "crops", "folders":
        options = "--reviewed", "--val", 0, "--format", format
        said = run_command("export", out / "found.jsonl", "-o", out / format, *options)
        assert "Wrote 1 object of 1 category in 2 photos" in said.stdout
    moved = shutil.copytree(discovered.photos, out / "moved")
    (moved / "0/0.png").rename(moved / "renamed.png")
    assert "renamed.png,cat" in run_command("labels", out / "labels.json", moved).stdout


@pytest.mark.parametrize("format", [1, 2])
def test_the_labels_of_each_format_open_in_their_run(format, tmp_path):
    folder = shutil.copytree(DATA / "run-format-1", tmp_path / "run") / "found"
    saved = DATA / ("run-format-1/labels.json", "labels-format-2.json")[format - 1]
    shutil.copy(saved, folder / "labels.json")
    photos, overview = shown(opened := OpenRun(folder))
    [cat] = (each for each in overview["categories"] if each["title"] == "cat")
    assert (cat["accepted"], cat["rejected"]) == (5, 1)
    assert sum(each["complete"] for each in photos) == format - 1
    undone = "There is nothing to undo.", "Undid merging owl into cat."
    assert opened.edit("undo", {}) == undone[format - 1]
    opened.edit("rename", {"category": cat["id"], "name": "kitten"})
    kept = [path.read_bytes() for path in folder.glob("labels-format-1-*.json")]
    assert kept == [saved.read_bytes()] * (format == 1)
    assert pgmm.export(folder / "found.jsonl", tmp_path / "set", val=0)["objects"] == 5


def test_labels_of_format_1_outlast_a_time_in_which_their_photos_were_lost(tmp_path):
    folder = shutil.copytree(DATA / "run-format-1", tmp_path / "run") / "found"
    (folder.parent / "photos").rename(tmp_path / "aside")
    OpenRun(folder).edit("rename", {"category": 1, "name": "kitten"})
    (tmp_path / "aside").rename(folder.parent / "photos")
    assert pgmm.export(folder / "found.jsonl", tmp_path / "set", val=0)["objects"] == 5
    with OpenRun(folder).view() as view:
        assert len(view.labelled) == 6 and photo_of(view.index[0], folder)


def test_another_file_of_that_name_is_never_replaced(out, discovered):
    shutil.copy(out / "coco.json", out / "labels.json")
    with pytest.raises(pgmm.InputError, match="move it elsewhere"):
        discover(discovered.photos, out, labels=out / "labels.json")
    assert (out / "labels.json").read_bytes() == (out / "coco.json").read_bytes()


@pytest.mark.slow
def test_complete_photos_wait_for_every_name_and_all_that_was_found_may_be_dropped(run, discovered):
    opened = OpenRun(run)
    photos, _ = shown(opened)
    for number, name in enumerate(["cat", "dog", "fox"], 1):
        opened.edit("rename", {"category": number, "name": name})
    for photo in photos[:4] + photos[14:18]:
        opened.edit("complete", {"photo": photo["key"], "items": items_in(photo)[:1]})
    with pytest.warns(pgmm.PgmmWarning, match="no box shows 'fox' yet"):
        again = discover(discovered.photos, run, labels=run / "labels.json")
    assert again.model.category_names_ == ["cat", "dog", "fox"]
    assert sum(record.complete for record in again.records) == 8

    for number in 1, 2, 3:
        opened.edit("drop", {"category": number, "dropped": True})
    for label in discovered.truth[24:28]:
        [key] = (e["key"] for e in photos if Path(label.image).match(e["name"]))
        opened.edit("draw", {"photo": key, "box": label.box, "name": "vixen"})
    with warnings.catch_warnings(action="ignore"):
        last = discover(discovered.photos, run)
    assert "vixen" in last.model.category_names_
    assert [[o.name for o in r.objects] for r in last.records[24:31]] == [["vixen"]] * 7
    assert {o.name for r in last.records for o in r.objects} == {"vixen"}


@pytest.mark.slow
def test_a_start_brings_what_was_said_in_its_page_and_a_models_own_edit_counts(run, discovered):
    OpenRun(run).edit("rename", {"category": 2, "name": "dog"})
    with warnings.catch_warnings(action="ignore"):
        start = pgmm.load(run / "model.pgmm")
        assert (
            discover(discovered.photos, run / "next", start=start).model.category_names_[1] == "dog"
        )
        assert start.category_names_[1] == "category 1"
        discover(discovered.photos, run).model.edit_categories(names={2: "fox"}).save(start._file)
        assert discover(discovered.photos, run).model.category_names_ == [
            "category 0",
            "dog",
            "fox",
        ]


@pytest.mark.parametrize("seed", range(5))
def test_each_photo_of_the_queue_adds_most_to_those_before_it(seed):
    random = np.random.default_rng(seed)
    photos, groups, chances = (
        random.integers(12, size=40),
        random.integers(-1, 3, 40),
        random.random(40),
    )
    done = np.arange(12) < 2

    def worth(some):
        doubt = bernoulli.entropy(chances)
        most = [
            [doubt[(photos == photo) & (groups == group)].max(initial=0) for group in range(-1, 3)]
            for photo in (0, 1, *some)
        ]
        return np.sqrt(np.sum(most, 0)).sum()

    found = queue(photos, groups, chances, done, ~done, 20)
    assert sorted(found) == [*range(2, 12)]
    for first, later in combinations(range(10), 2):
        assert worth(found[: first + 1]) >= worth([*found[:first], found[later]]) - 1e-9


def test_a_run_in_which_nothing_was_found_has_a_queue():
    none, waiting = np.zeros(0, int), np.ones(3, bool)
    assert queue(none, none, none * 0.0, ~waiting, waiting, 2) == [0, 1]


def test_the_name_of_a_category_whose_last_box_is_gone_is_free_again(out):
    opened = OpenRun(out)
    key = shown(opened)[0][-1]["key"]
    opened.edit("draw", {"photo": key, "box": [1, 1, 9, 9], "name": "owl"})
    with pytest.raises(pgmm.InputError, match="already"):
        opened.edit("rename", {"category": 1, "name": "owl"})
    opened.edit("delete", {"items": items_in(shown(opened)[0][-1])[:1]})
    opened.edit("rename", {"category": 1, "name": "owl"})
    assert [e["title"] for e in shown(opened)[1]["categories"]] == [
        "owl",
        "category 1",
        "category 2",
    ]


def test_what_is_taken_back_leaves_no_false_statement(out):
    opened = OpenRun(out)
    first = shown(opened)[0][0]
    key, found = {"photo": first["key"]}, items_in(first)[:1]
    opened.edit("complete", key | {"items": found})
    assert "incomplete again" in opened.edit("clear", {"items": found})
    opened.edit("draw", key | {"box": np.add(found[0]["box"], -2).tolist(), "name": "owl"})
    opened.edit("delete", {"items": items_in(shown(opened)[0][0])[:1]})
    assert shown(opened)[0][0] == first and read_store(out).photos == {}
    opened.edit("rename", {"category": 1, "name": "cat"})
    opened.edit("merge", {"category": 1, "into": 2})
    opened.edit("separate", {"category": 1})
    titles = [each["title"] for each in shown(opened)[1]["categories"]]
    assert titles == ["cat", "category 1", "category 2"]


@pytest.mark.parametrize("verdict", ["reject", "accept"])
def test_completing_accepts_a_finding_beside_a_rejected_one_but_no_second_box(verdict, out):
    opened = OpenRun(out)
    first = shown(opened)[0][0]
    judged = items_in(first)[0]
    beside = judged | {"box": np.add(judged["box"], [2, 2, -2, -2]).tolist()}
    opened.edit(verdict, {"items": [judged]})
    opened.edit("complete", {"photo": first["key"], "items": [judged, beside]})
    objects = [e.box for e in read_store(out).photos[first["key"]].labels if not e.rejected]
    assert objects == [pytest.approx((beside if verdict == "reject" else judged)["box"], abs=0.1)]


def test_the_command_knows_the_categories_as_the_page_shows_them(run):
    def command(*options):
        said = run_command("categories", run / "model.pgmm", *options)
        return [line.split(None, 2)[::2] for line in said.stdout.splitlines()] or said.stderr

    OpenRun(run).edit("merge", {"category": 1, "into": 2})
    OpenRun(run).edit("rename", {"category": 2, "name": "pet"})
    assert command() == [["1", "pet"], ["2", "category 2"]]
    assert "there is no category 0" in command("--drop", 0)
    assert command("--name", "2=fox", "--drop", "pet") == [["0", "fox"]]
    assert pgmm.export(run / "found.jsonl", run / "set")["objects"] == 7


@pytest.mark.slow
def test_a_round_obeys_a_better_box_keeps_the_order_and_says_what_has_spread(run, discovered):
    opened = OpenRun(run)
    photos, _ = shown(opened)
    for photo in photos[:3]:
        opened.edit("reject", {"items": (found := items_in(photo)[:1])})
        box = np.add(found[0]["box"], [1, 1, -1, -1]).tolist()
        opened.edit("draw", {"photo": photo["key"], "box": box, "name": "category 0"})
    opened.edit("rename", {"category": 1, "name": "cat"})
    opened.edit("move", {"items": items_in(photos[14])[:1], "name": "cat"})
    with pytest.warns(pgmm.PgmmWarning, match="'cat' have spread to the earlier category 1"):
        again = discover(discovered.photos, run)
    assert again.model.predict([each.image for each in discovered.truth[:3]]).tolist() == [0] * 3
    opened.edit("separate", {"category": 2})
    counts = {each["id"]: each["found"] for each in shown(opened)[1]["categories"]}
    assert counts == {1: 11, 2: 9, 3: 7}
