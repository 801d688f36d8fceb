"""The commands, on the demo's photos."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from commands import lines, run_command


def test_the_demo_finds_its_object_and_draws_the_parses(demo):
    printed = {line[:40].strip(): float(line[40:].strip(" %")) for line in demo.stdout.splitlines()}
    assert printed["Equal-error accuracy"] >= 95
    assert printed["Localisation (parts inside the box)"] >= 90
    assert printed["Objects found at probability 0.5"] >= 90
    assert printed["Backgrounds flagged at probability 0.5"] <= 10
    assert len([*demo.folder.glob("parses/*.jpg")]) == len([*demo.folder.glob("test/*.jpg")])


def test_detect_writes_a_record_for_each_input_in_order(demo, tmp_path):
    blank, broken, photo = (
        tmp_path / "blank.png",
        tmp_path / "broken.jpg",
        demo.folder / "test/001.jpg",
    )
    cv2.imwrite(str(blank), np.full((90, 120), 200, np.uint8))
    broken.write_bytes(photo.read_bytes()[:900])
    result = run_command("detect", demo.model, photo, broken, blank, "--min-probability", 0)
    found, error, nothing = lines(result.stdout)
    assert result.exit_code == 0 and "broken.jpg" in result.stderr
    assert set(error) == {"image", "error"} and error["image"] == str(broken)
    assert nothing["objects"] == [] and nothing["probability"] == 0 and nothing["width"] == 120
    assert [*found] == [
        "image",
        "width",
        "height",
        "score",
        "probability",
        "objects",
        "categories",
        "names",
        "digest",
        "model",
        "line",
    ]
    [head] = found["objects"]
    assert [*head] == [
        "category",
        "aspect",
        "score",
        "probability",
        "box",
        "pose",
        "parts",
        "name",
        "group",
    ]
    assert [*head["pose"]] == ["x", "y", "scale", "angle", "mirrored"]
    assert [*head["parts"][0]] == ["node", "x", "y", "radius"]


def test_results_are_in_the_original_photos_pixels(demo, tmp_path):
    photo = demo.folder / "test/003.jpg"
    large = cv2.resize(cv2.imread(str(photo)), None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)
    cv2.imwrite(str(tmp_path / "large.png"), np.pad(large, ((300, 0), (500, 70), (0, 0))))
    small, big = lines(run_command("detect", demo.model, photo, tmp_path / "large.png").stdout)
    before, after = small["objects"][0]["pose"], big["objects"][0]["pose"]
    assert (big["width"], big["height"]) == (2170, 1500)
    assert (after["x"], after["y"]) == pytest.approx(
        (5 * before["x"] + 500, 5 * before["y"] + 300), abs=20
    )
    assert after["scale"] == pytest.approx(5 * before["scale"], rel=0.08)


def test_drawn_files_overwrite_neither_inputs_nor_each_other(demo, tmp_path):
    (tmp_path / "sub").mkdir()
    source = demo.folder / "test/001.jpg"
    inputs = [shutil.copy(source, tmp_path / n) for n in ("a.jpg", "sub/a.jpg", "a.parse.jpg")]
    result = run_command(
        "detect", demo.model, tmp_path, "--draw", tmp_path, "-o", tmp_path / "out.jsonl"
    )
    assert result.stdout == "" and len(lines((tmp_path / "out.jsonl").read_text())) == 3
    assert all(path.read_bytes() == source.read_bytes() for path in inputs)
    assert len([*tmp_path.rglob("*.jpg")]) == 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"pose": "upright", "background": "generic", "dimensions": 40}),
        (["--background", "self", "--seed", 3], {"background": "self", "seed": 3}),
        pytest.param(["--background", "test"], {"background": "test"}, marks=pytest.mark.slow),
        (["--preset", "paper"], {"pose": "any", "background": "uniform", "dimensions": 15}),
    ],
)
def test_learn_skips_bad_photos_and_info_describes_the_model(
    demo, tmp_path, monkeypatch, options, expected
):
    monkeypatch.chdir(demo.folder)
    (tmp_path / "bad\x1b.jpg").write_text("not a photo")
    photos = [*sorted(demo.folder.glob("train/*"))[:6], tmp_path]
    result = run_command("learn", *photos, "-o", tmp_path / "m", "--max-aspects", 1, *options)
    assert result.exit_code == 0 and r"bad\x1b.jpg" in result.stderr
    assert run_command("info", tmp_path / "m").stdout == result.stdout
    summary = json.loads(run_command("info", tmp_path / "m", "--json").stdout)
    assert summary.items() >= {"photos": 6, **expected}.items()


def test_evaluate_takes_several_paths_and_boxes(demo, tmp_path):
    photos = sorted(demo.folder.glob("test/*"))[:6]
    (tmp_path / "boxes.csv").write_text("image,x0,y0,x1,y1\n001.jpg,0,0,320,240\n003.jpg,0,0,1,1\n")
    arguments = ["--positives", *photos[::2], "--negatives", *photos[1::2], "--json"]
    result = run_command("evaluate", demo.model, *arguments, "--boxes", tmp_path / "boxes.csv")
    expected = {"positives": 3, "negatives": 3, "equal_error_accuracy": 1, "localisation": 0.5}
    assert json.loads(result.stdout).items() >= expected.items()
    assert "1 positives have no box" in result.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("learn {tmp}/missing -o {tmp}/m", "missing: no such file or folder"),
        ("learn {tmp} -o {tmp}/m", "no photos in this folder"),
        ("learn {photo} -o {tmp}/m", "only 1 usable photos"),
        ("learn {photo} -o {tmp}", "is a folder"),
        ("learn {photo} -o {photo}", "is also an input"),
        ("learn {photo} -o {photo}/m", "cannot be written"),
        ("detect {tmp}/m {photo}", "m: cannot be opened"),
        ("detect {photo} {photo}", "not a pgmm model"),
        ("detect {model} {photo} -o {model}", "is also an input"),
        ("detect {model} {photo} --draw {photo}", "cannot be written"),
        ("evaluate {model} --positives {photo} --negatives {tmp}", "no photos in this folder"),
        (
            "evaluate {model} --positives {photo} --negatives {photo} --boxes {photo}",
            "not a text file",
        ),
        ("demo -o {photo}", "cannot be written"),
    ],
)
def test_a_mistake_exits_2_with_one_message(demo, tmp_path, command, cause):
    paths = {"tmp": tmp_path, "photo": demo.folder / "test/001.jpg", "model": demo.model}
    result = run_command(*(word.format(**paths) for word in command.split()))
    [message] = result.stderr.splitlines()
    assert result.exit_code == 2 and cause in message and result.stdout == ""
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("command", ["demo", "learn", "detect", "evaluate", "info", "report"])
def test_help_has_an_example(command):
    assert f"Example: pgmm {command}" in run_command(command, "--help").stdout


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "pgmm", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"torch", "numba", "cv2", "numpy"}
