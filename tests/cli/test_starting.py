"""The commands that only list or copy need no torch or pandas, and say what the model says."""

import json
import subprocess
import sys
import warnings

import pytest
from commands import run_command
from stored import DATA, FILES

import pgmm
from pgmm.io.storage import read_file, write_file

HEAVY = "torch", "pyro", "pandas", "numba", "sklearn", "sympy"


def imports_of(words):
    line = [sys.executable, "-X", "importtime", "-m", "pgmm", *map(str, words)]
    said = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {each.rpartition("|")[2].strip() for each in said.stderr.splitlines()}
    assert said.stdout and "typer" in imported
    return imported


def test_they_import_no_heavy_library(demo, tmp_path):
    pgmm.load(DATA / "hierarchical-format-2.pgmm").save(topics := tmp_path / "topics")
    found = tmp_path / "found.jsonl"
    run_command("detect", demo.model, *sorted(demo.folder.glob("test/*"))[:6], "-o", found)
    for words in (
        ("info", demo.model),
        ("info", topics),
        ("dyads", "top", topics),
        ("categories", demo.model),
        ("export", found, "-o", tmp_path / "set"),
    ):
        assert not imports_of(words) & {*HEAVY}, words


def test_detection_with_sift_imports_only_the_heavy_libraries_that_it_uses(demo):
    words = "detect", demo.model, demo.folder / "test" / "001.jpg"
    assert imports_of(words) & {*HEAVY} == {"torch", "pyro", "numba"}


@pytest.mark.parametrize("name", [name for name in FILES if not name.startswith("result")])
def test_a_files_listing_is_what_its_model_gives(name, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        pgmm.load(DATA / name).save(listed := tmp_path / "listed")
    header, arrays = read_file(listed, "grammar", "dyads")
    assert header.pop("listing")
    write_file(built := tmp_path / "built", header["kind"], header, arrays)
    first, second = (
        json.loads(run_command("info", each, "--json").stdout) for each in (listed, built)
    )
    assert first == second
    words = ["dyads", "top", "-n", 2] if header["kind"] == "dyads" else ["categories"]
    assert run_command(*words, listed).stdout == run_command(*words, built).stdout != ""
