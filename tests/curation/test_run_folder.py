"""A run's folder changes as a whole, keeps people's work, and serves from anywhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run_command
from interruptions import disk_full_from, killed_at_each_write, visible
from painted import Painted, album, discover
from paths import DATA
from PIL import Image

import pgmm
from pgmm.detection.found import read_found
from pgmm.grammar import files

pytestmark = pytest.mark.slow

FILES = {"model.pgmm", "found.jsonl", "coco.json", "report.html"}
HIDDEN = {".pgmm-run.json", ".pgmm-index", ".pgmm-labels.lock"}


@pytest.fixture(scope="module", autouse=True)
def commands_know_the_painted_extractor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(files.BUILT_IN, "Painted", Painted)
        yield


@pytest.fixture(scope="module")
def first(tmp_path_factory, commands_know_the_painted_extractor):
    """A run whose paths are relative, and its photos' labels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("first"))
        truth = album(Path("photos"), counts=(8, 6, 5))
        discover("photos", "found")
    return folder, truth


@pytest.fixture
def project(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first[0], tmp_path / "project"))
    return Path.cwd()


def edit(*options, model="found/model.pgmm"):
    said = run_command("categories", model, *options)
    assert said.exit_code == 0, said.stderr
    return said


def names_by_folder(found="found/found.jsonl"):
    names = {}
    for record in read_found(found):
        names.setdefault(Path(record.image).parent.name, set()).update(
            o.name for o in record.objects
        )
    return [names.get(kind) for kind in "012"]


COMMANDS = {
    "discover": lambda run: discover("photos", run, seed=1, categories=2),
    "categories": lambda run: edit("--name", "1=dog", model=run / "model.pgmm"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_at_any_write_leaves_the_old_files_or_the_new(name, project):
    old = visible(project / "found")
    left = killed_at_each_write(project / "found", COMMANDS[name])
    new, states = visible(project / "found"), [visible(each) for each in left]
    assert old.keys() == new.keys() == FILES and all(old[own] != new[own] for own in FILES)
    changed = states.index(new)
    assert changed > 10 and states == [old] * changed + [new] * (len(left) - changed)
    for folder in left if name == "categories" else left[changed - 1 : changed + 1]:
        COMMANDS[name](folder)
        assert visible(folder) == new and {*os.listdir(folder)} - HIDDEN == FILES
        assert not any(each.is_symlink() for each in folder.iterdir())


def test_a_kill_in_the_first_run_leaves_no_file_or_all(project):
    (folder := project / "new").mkdir()
    left = killed_at_each_write(folder, lambda run: discover("photos/0", run))
    assert {frozenset(visible(each)) for each in left} == {frozenset(), frozenset(FILES)}
    discover("photos/0", last := [each for each in left if not visible(each)][-1])
    assert visible(last) == visible(folder)


def test_without_links_the_next_command_finishes_the_change(project, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", unsupported)
    for folder in killed_at_each_write(project / "found", COMMANDS["categories"])[::3]:
        COMMANDS["categories"](folder)
        assert visible(folder) == visible(project / "found")


def test_an_edit_that_fails_on_a_full_disk_changes_nothing(project):
    old, number = visible(folder := project / "found"), 0
    while True:
        with disk_full_from(folder, number := number + 1):
            said = run_command("categories", folder / "model.pgmm", "--drop", 0)
        if said.exit_code == 0:
            break
        assert said.exit_code == 2 and "No space left" in said.stderr
        assert visible(folder) == old
    assert number > 10 and names_by_folder() == [set(), {"category 0"}, {"category 1"}]


HOLD = """
import pathlib, sys
from pgmm.io.folders import locked
with locked(pathlib.Path(sys.argv[1]), "it"):
    print(flush=True)
    input()
"""


def test_a_second_command_is_refused_while_one_runs_and_not_once_that_is_killed(project):
    refusals, locks = [], []

    def meanwhile(stage, *_):
        if not refusals:
            locks.extend(Path("found").glob(".*.lock"))
            refusals.append(run_command("categories", "found/model.pgmm", "--name", "0=a"))

    discover("photos", "found", progress=meanwhile)
    assert refusals[0].exit_code == 2 and "another pgmm is changing it" in refusals[0].stderr
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, *locks], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(pgmm.InputError, match="another pgmm"):
            discover("photos", "found")
        other.kill()
    assert "have followed" in edit("--name", "0=a").stderr


@pytest.mark.parametrize("seed", [0, 1], ids=["the same model", "another"])
def test_discovering_again_keeps_names_merges_and_drops(seed, project):
    edit("--name", "2=fox", "--drop", 0)
    discover("photos" if not seed else ["photos/2", "photos/1", "photos/0"], "found", seed=seed)
    cats, [dog], foxes = names_by_folder()
    assert (cats, dog[:-1], foxes) == (set(), "category ", {"fox"})
    edit("--merge", f"{dog},fox")
    assert discover("photos", "found", seed=2 * seed).model.category_names_ == ["fox"]
    assert names_by_folder() == [set(), {"fox"}, {"fox"}]


def test_a_name_that_the_new_photos_lack_is_not_thrown_away(project):
    edit("--name", "2=fox")
    old = visible(project / "found")
    with pytest.raises(pgmm.InputError, match=r"earlier run's 'fox'.*--start"):
        discover("photos/0", "found")
    assert visible(project / "found") == old


def test_labels_are_kept_by_their_photo_s_content_until_new_ones_replace_them(first, project):
    cat, other, fox = first[1][0], first[1][1], first[1][-1]
    refused = pgmm.Label(other.image, "cat", other.box, rejected=True)
    Path("a.csv").write_text(f"{cat.image},cat,{','.join(map(str, cat.box))}")
    discover("photos", "found", labels=["a.csv", refused, fox])
    edit("--name", "fox=vixen")
    discover("photos/0", "found")
    os.rename("photos", "moved")
    said = run_command("discover", "moved", "-o", "next", "--start", "found/model.pgmm")
    assert said.exit_code == 0, said.stderr
    again = discover("moved", "found", labels=[("moved/0/0.png", "kitten", cat.box)]).records
    for records, name in (read_found("next/found.jsonl"), "cat"), (again, "kitten"):
        labelled = {r.image: r for r in records if r.labels}
        assert [[each["name"] for each in r.labels] for r in labelled.values()] == [
            [name],
            ["cat"],
            ["vixen"],
        ]
        assert not labelled["moved/0/1.png"].objects


def test_labels_may_be_given_several_times(first, project):
    for label in first[1][0], first[1][-1]:
        Path(f"{label.name}.csv").write_text(f"{label.image},{label.name}")
    options = "--start", "found/model.pgmm", "--labels", "cat.csv", "--labels", "fox.csv"
    assert run_command("learn", "photos", "-o", "m", *options).exit_code == 0
    assert {"cat", "fox"} <= {*pgmm.load("m").category_names_}


@pytest.mark.parametrize("record", [True, False], ids=["with its record", "without"])
@pytest.mark.parametrize("name", ["coco.json", "found.jsonl"])
def test_a_file_that_was_edited_by_hand_is_never_replaced(name, record, project):
    if not record:
        Path("found/.pgmm-run.json").unlink()
    path = Path("found", name)
    path.write_text((whole := path.read_text()).replace("category 2", "fox"))
    old, said = visible(project), run_command("categories", "found/model.pgmm", "--drop", 0)
    assert said.exit_code == 2 and "was edited" in said.stderr
    with pytest.raises(pgmm.InputError, match="was edited"):
        discover("photos", "found")
    assert visible(project) == old
    path.write_text(whole)
    assert "have followed" in edit("--drop", 0).stderr


def test_no_input_is_replaced(project):
    os.mkdir("own"), shutil.copy("found/model.pgmm", "own")
    old = visible(project)
    for command, cause in [
        ("discover photos -o found --labels found", "is among the labels"),
        ("discover photos -o found --labels found/coco.json", "is among the labels"),
        ("discover photos -o own --start own/model.pgmm", "not from pgmm discover"),
        ("learn photos -o own/model.pgmm --start own/model.pgmm", "is also an input"),
        ("learn photos -o found/coco.json --labels found", "is also an input"),
        ("labels found/coco.json photos -o found/coco.json", "is also an input"),
    ]:
        said = run_command(*command.split())
        assert said.exit_code == 2 and cause in said.stderr, command
    assert visible(project) == old


def test_fewer_categories_or_aspects_than_a_start_keeps_are_refused(project):
    said = run_command(
        "learn", "photos", "-o", "m", "--start", "found/model.pgmm", "--categories", 1
    )
    assert said.exit_code == 2 and "the start has 3 categories" in said.stderr
    with pytest.raises(pgmm.InputError, match="aspects, and keeps them"):
        discover("photos", "new", start=pgmm.load("found/model.pgmm"), max_aspects=2)


def pictures_in(page):
    return Path(page).read_text().count('"copy": "')


def test_findings_find_their_photos_from_any_folder_and_after_a_move(first, project, monkeypatch):
    # The copy's own photos go, so those are found that the run was given.
    os.rename("photos", "../aside"), monkeypatch.chdir("found")
    edit("--name", "0=cat", model="model.pgmm")
    assert pictures_in("report.html") == 20
    records = Path("found.jsonl").read_text().replace(str(first[0]), "/gone")
    Path("moved.jsonl").write_text(records), os.rename("../../aside", "../photos")
    monkeypatch.chdir(project.parent)
    assert pgmm.export("project/found/moved.jsonl", "set")["photos"] == 8


def test_a_photo_that_changed_is_noticed_by_its_content(project):
    records = discover("photos", "found").records
    shutil.copy("photos/1/0.png", "photos/0/0.png")
    Image.open("photos/0/1.png").rotate(180).save("photos/0/1.png")
    said = run_command("export", "found/found.jsonl", "-o", "set")
    assert said.stderr.count("has changed since") == 2 and "Left out 2 photos" in said.stdout
    assert "2 photos are lost or have changed" in edit("--name", "0=cat").stderr
    assert pictures_in("found/report.html") == len(records) - 2


def test_a_model_that_replaced_the_run_s_does_not_rename_its_findings(project):
    discover("photos", "other", seed=1).model.save("found/model.pgmm")
    before = Path("found/found.jsonl").read_text()
    assert "Saved" in edit("--name", "0=cat").stderr
    assert Path("found/found.jsonl").read_text() == before
    with pytest.raises(pgmm.InputError, match="several models"):
        pgmm.export([*read_found("found/found.jsonl"), *read_found("other/found.jsonl")], "set")


def test_a_folder_of_the_first_format_still_opens_and_follows_an_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "run-format-1", tmp_path / "run") / "found")
    stored = [json.loads(line) for line in Path("found.jsonl").read_text().splitlines()]
    assert json.loads(json.dumps([each.to_dict() for each in read_found("found.jsonl")])) == stored
    assert "have followed" in edit("--name", "cat=kitten", model="model.pgmm").stderr
    assert pictures_in("report.html") == len(stored)
    assert pgmm.export("found.jsonl", "../set")["objects"] == 5
    said = run_command("labels", "../labels.json", "../photos").stdout.splitlines()
    assert [line.split(",")[1::5] for line in said[1:]] == [["cat", "0"]] * 5 + [["cat", "1"]]
    monkeypatch.chdir("..")
    run = discover("photos", "found")
    assert run.model.category_names_ == ["kitten"] and sum(bool(r.labels) for r in run.records) == 6
