"""The cache keeps to its limit, and its command shows and clears it."""

import json
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import pytest
from commands import run_command
from skimage import data, io

import pgmm
from pgmm._runtime.cache import Store, cache_folder
from pgmm._runtime.kernels import compiled
from pgmm.features import Features, cached, extraction
from pgmm.features.cached import CachedFeatures
from pgmm.inference.grammar.pursuit.checkpoint import Checkpoint, digest


@dataclass
class Blank:
    provenance: str = "here"
    oriented, settings = False, ()

    def __call__(self, photo):
        return Features(
            np.ones((9, 2)), np.ones(9), np.ones(9), np.ones((9, 99)), (0, 0, 2, 2), (2, 2)
        )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PGMM_CACHE", str(tmp_path))
    monkeypatch.setattr(cached, "cache_folder", cache_folder)
    return tmp_path


def places():
    return (CachedFeatures(b"%d" % number, Blank()) for number in count())


def shown(*words):
    return json.loads(run_command("cache", "--json", *words).stdout)


@pytest.mark.parametrize("gigabytes", [0, 0.003])
def test_features_keep_to_the_limit_and_use_much_of_it(folder, monkeypatch, gigabytes):
    monkeypatch.setenv("PGMM_CACHE_GB", str(gigabytes))
    for place in islice(places(), 600):
        assert len(place.write(Blank()(None))) == 9
    size = sum(path.stat().st_size for path in folder.rglob("*.val"))
    assert 0.5e9 * gigabytes <= size <= 1e9 * gigabytes
    assert (shown()["features"]["bytes"], shown()["limit"]) == (size, round(1e9 * gigabytes))


def test_what_was_used_longest_ago_goes_first(monkeypatch):
    monkeypatch.setenv("PGMM_CACHE_GB", "0.0005")  # about fifty
    used, idle, *later = islice(places(), 100)
    for place in used, idle, *later:
        place.write(Blank()(None))
        used.read()
    assert [place.read() is None for place in (used, idle, later[-1])] == [False, True, False]


@pytest.mark.parametrize("limit", ["-1", "nan", "5 GB"])
def test_a_limit_that_is_no_size_is_named(monkeypatch, limit):
    monkeypatch.setenv("PGMM_CACHE_GB", limit)
    result = run_command("cache")
    assert result.exit_code == 2 and "PGMM_CACHE_GB must be" in result.stderr


def halved(value):
    return value / 2


def test_clearing_takes_what_pgmm_can_make_again_and_nothing_else(folder):
    next(places()).write(Blank()(None))
    Checkpoint(Store(folder / "searches"), digest(["a"])).about("b").write(1, {})
    compiled(halved)(1)
    others = "features/ab/notes.txt", "features/cached.py", "kernels/a.nbi", "datasets/a.jpg"
    for name in others:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    parts = "features", "searches", "kernels"
    assert [shown()[part]["files"] for part in parts] == [1, 1, 2]
    assert run_command("cache").stdout.startswith(f"{folder}\nfeatures")
    assert [shown("--clear")[part]["files"] for part in parts] == [0, 0, 0]
    left = {path for path in folder.rglob("*") if path.is_file() and path.stat().st_size}
    indexes = {folder / part / "cache.db" for part in parts[:2]}
    assert left == {folder / name for name in others} | indexes


@pytest.mark.parametrize("workers", ["here", "elsewhere"])
def test_a_workers_features_are_kept_only_if_they_were_made_as_here(folder, monkeypatch, workers):
    io.imsave(photo := folder / "cat.png", data.chelsea()[:40, :40])
    sent, unpack = extraction._uncached(Blank(), extraction.list_sources(photo))
    with monkeypatch.context() as worker, pgmm.using(jobs=1):
        worker.setenv("PGMM_CACHE", str(folder / "worker"))
        attempts = [*extraction._attempts(Blank(workers), sent)]
    assert [len(attempt.result.features) for attempt in unpack(attempts)] == [9]
    assert shown()["features"]["files"] == (workers == "here")
