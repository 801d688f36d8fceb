"""A file of each format still opens, and gives what it gave."""

import json
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import stored
from safetensors import safe_open
from safetensors.numpy import load_file
from stored import DATA

import pgmm
from pgmm.detection.truth import intersection_over_union
from pgmm.features import Features
from pgmm.io.migrations import migrate
from pgmm.io.storage import FORMATS, read_file, write_file

RECORDS = [json.loads(path.read_text()) for path in Path(__file__).parent.glob("results-*.json")]
RESULTS = dict(sorted(pair for record in RECORDS for pair in record.items()))


def assert_holds(found, expected, tolerance, path=""):
    """Fields may be added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, tolerance, f"{path}[{number}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=1e-9), path
    else:
        assert found == expected, path


def assert_finds_the_same(found, expected, tolerance):
    """The scene program now judges its regions, so scores differ, and it takes no closer look."""
    assert_holds(found["summary"], expected["summary"] | {"zoom": False}, tolerance)
    for now, then in zip(found["detect"], expected["detect"], strict=True):
        assert (now["probability"] > 0.5) == (then["probability"] > 0.5)
        for new, old in zip(now["objects"][:1], then["objects"][:1], strict=True):
            same = [key for key in ("category", "name", "aspect") if key in old]
            assert [new[key] for key in same] == [old[key] for key in same]
        # Its regions are neither joined nor parted, so the objects together cover the same place.
        boxes = (np.array([each["box"] for each in own["objects"]]) for own in (now, then))
        hulls = [(*own[:, :2].min(0), *own[:, 2:].max(0)) for own in boxes]
        assert intersection_over_union(*hulls) > 0.9


def with_one_posterior(released):
    """``explain`` now divides the probability that ``predict_proba`` gave among the aspects."""
    if "aspects" not in released:
        return released
    shares, none = np.array(released["aspects"][:-1]).clip(1e-300), released["predict_proba"][0][-1]
    return released | {"aspects": [*((1 - none) * shares / shares.sum()).tolist(), none]}


def test_every_format_has_a_file_and_every_file_its_results():
    kinds = "grammar", "dyads", "result"
    headers = [read_file(DATA / name, *kinds)[0] for name in stored.FILES]
    every = {(kind, n + 1) for kind in kinds for n in range(FORMATS[kind])}
    assert {(header["kind"], header["format"]) for header in headers} == every
    assert [*RESULTS] == stored.FILES


@pytest.mark.parametrize("name", RESULTS)
def test_a_file_gives_the_released_results_also_once_it_is_saved_again(name, tmp_path):
    # OpenCV's SIFT rounds to 8 bits, and another processor may round a few numbers the other way.
    # Tokens are in single precision.
    tolerance = {"sift": 1e-2, "layers": 1e-3, "guide": 1e-3}.get(name.partition("-")[0], 1e-6)
    expected = with_one_posterior(RESULTS[name])
    holds = assert_finds_the_same if name == "layers-format-4.pgmm" else assert_holds
    holds(stored.results(model := pgmm.load(DATA / name)), expected, tolerance)
    (partial(pgmm.save, model) if name.startswith("result") else model.save)(tmp_path / name)
    holds(stored.results(pgmm.load(tmp_path / name)), expected, tolerance)


# These expect what the release that wrote each file gave.


def test_a_file_of_format_1_still_gives_its_results():
    expected = json.loads((DATA / "grammar-format-1.json").read_text())
    arrays = {k: np.array(v) for k, v in expected["features"].items()}
    photo = Features(**arrays, frame=(0, 0, 256, 256), size=(256, 256))
    [record] = pgmm.load(DATA / "grammar-format-1.pgmm").detect(photo)
    assert [record.score, record.probability] == pytest.approx(expected["result"])
    assert [*record.objects[0].box] == pytest.approx(expected["box"])
    twice = {name: np.concatenate([values, values]) for name, values in arrays.items()}
    twice["position"][len(photo) :, 0] += 256
    old, two = (
        pgmm.load(DATA / "grammar-format-1.pgmm"),
        Features(**twice, frame=(0, 0, 512, 256), size=(512, 256)),
    )
    assert [len(old.detect(two, max_objects=most)[0].objects) for most in (None, 5)] == [1, 2]


def test_a_file_of_format_3_still_gives_its_result():
    expected = json.loads((DATA / "format-3.json").read_text())
    photo = Features(*map(np.array, expected["photo"]), (0, 0, 256, 256), (256, 256))
    [record] = pgmm.load(DATA / "grammar-format-3.pgmm").detect(photo)
    assert record.categories == pytest.approx(expected["categories"])
    assert [found.category for found in record.objects] == expected["kinds"]
    assert np.array([found.box for found in record.objects]) == pytest.approx(
        np.array(expected["boxes"])
    )


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "two-sided", "hierarchical"])
def test_files_of_format_1_still_give_their_results(kind):
    expected = json.loads((DATA / "dyads-format-1.json").read_text())[kind]
    model = pgmm.load(DATA / f"{kind}-format-1.pgmm")
    np.testing.assert_allclose(model.conditional(), expected["conditional"])
    np.testing.assert_allclose(model.transform([("new", "w01", 4)]), expected["new"], atol=1e-6)


@pytest.mark.parametrize("kind", ["aspect", "grammar"])
def test_files_of_format_2_still_give_their_results(kind):
    expected = json.loads((DATA / "format-2.json").read_text())[kind]
    model = pgmm.load(DATA / f"{kind}-format-2.pgmm")
    data = expected["data"]
    if kind == "grammar":
        data = pgmm.features.Features(*map(np.array, data), (0, 0, 256, 256), (256, 256))
    problem = model.problem(data)
    assert problem.log_joint(problem.start).item() == pytest.approx(expected["log_joint"])
    assert {key: model.summary()[key] for key in expected["summary"]} == expected["summary"]


@pytest.mark.parametrize("name", RESULTS)
def test_migration_changes_nothing_that_it_is_given_and_may_be_repeated(name):
    with safe_open(DATA / name, "np") as file:
        header, arrays = json.loads(file.metadata()["pgmm"]), load_file(DATA / name)
    given, names = deepcopy(header), [*arrays]
    once = migrate(header, arrays)
    assert (header, [*arrays]) == (given, names)
    twice = migrate(once[0] | {"format": FORMATS[header["kind"]]}, once[1])
    assert twice[0] | {"format": header["format"]} == once[0] and [*twice[1]] == [*once[1]]


def test_a_layer_without_subclusters_has_one_for_each_cluster(tmp_path):
    header, arrays = read_file(DATA / "layers-format-4.pgmm", "grammar")
    plain = {name: each for name, each in arrays.items() if ".group_" not in name}
    write_file(tmp_path / "plain", "grammar", header | {"catalogue": None}, plain)
    write_file(tmp_path / "whole", "grammar", header | {"catalogue": None}, arrays)
    first, second = (pgmm.load(tmp_path / name) for name in ("plain", "whole"))
    photos = stored.photos_for(second)
    assert first.predict(photos).tolist() == second.predict(photos).tolist() != [-1] * len(photos)
    assert first.category_shares_.tolist() == [1 / first.n_categories_] * first.n_categories_
