"""Whatever a program could use in a release is still there, and means the same."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import surface

from pgmm._moved import MOVED

RELEASES = {
    path.stem.removeprefix("surface-"): json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("surface-*.json"))
}


# Defaults that changed on purpose. Each has its step in CHANGELOG.md.
CHANGED = {"dp=ChainDP(tolerance=1e-06)": "dp=ChainDP(tolerance=1e-06, beam=16.0)"}


@pytest.fixture(scope="module")
def today():
    return surface.python_names() | surface.commands() | surface.outputs()


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_name_argument_flag_and_field_is_kept(release, today):
    promises = {k: v for k, v in RELEASES[release].items() if not k.startswith("home ")}
    promises = {k: [CHANGED.get(each, each) for each in v] for k, v in promises.items()}
    broken = {
        promise: {"released": then, "now": today.get(promise)}
        for promise, then in promises.items()
        if promise not in today or not surface.keeps(promise, then, today[promise])
    }
    assert len(promises) > 400 and not broken, json.dumps(broken, indent=1)


@pytest.mark.parametrize("release", RELEASES)
def test_a_public_name_is_still_in_the_module_that_defined_it(release):
    homes = {k[5:]: v[0] for k, v in RELEASES[release].items() if k.startswith("home ")}
    assert len(homes) > 70
    for path, home in homes.items():
        package, _, name = path.rpartition(".")
        assert getattr(import_module(home), name) is getattr(import_module(package), name), path


@pytest.mark.parametrize(
    ("promise", "then", "now", "kept"),
    [
        ("call f", "a b=1", "a b=1 c=2", True),
        ("call f", "a * b=1", "a b=1", True),
        ("call f", "a * b=1", "a * c=2 b=1", True),
        ("call f", "a b=1", "a", False),
        ("call f", "a b=1", "a b=2", False),
        ("call f", "a b=1", "a c=1", False),
        ("call f", "a b=1", "a c=2 b=1", False),
        ("call f", "a b=1", "a * b=1", False),
        ("call f", "a b=1", "a / b=1", False),
        ("call f", "a * b=1", "a * b=1 c", False),
        ("call f", "a **more", "a", False),
        ("columns t", "x y", "x y z", True),
        ("columns t", "x y", "x z y", False),
        ("needs c", "-o", "", True),
        ("needs c", "-o", "-o -k", False),
        ("output o", ".a .b", ".a .b .c", True),
        ("output o", ".a .b", ".a", False),
    ],
)
def test_additions_keep_a_promise_and_other_changes_break_it(promise, then, now, kept):
    assert surface.keeps(promise, then.split(), now.split()) == kept


@pytest.mark.parametrize("old", MOVED)
def test_a_module_that_moved_keeps_its_path_and_gives_the_same_objects(old):
    module, *homes = (import_module(f"pgmm.{each}") for each in (old, *MOVED[old].split()))
    for home in homes:
        own = {k: v for k, v in vars(home).items() if getattr(v, "__module__", 0) == home.__name__}
        assert all(any(getattr(module, name) is vars(h).get(name) for h in homes) for name in own)
    assert not hasattr(module, "no_such_name")


def test_old_paths_work_in_every_form_in_a_new_process():
    code = """
import pgmm
assert pgmm.features.errors.InputError is pgmm.InputError
assert pgmm.inference.dp.handler.ChainDP is pgmm.inference.ChainDP
import pgmm.grammar.coco as coco
from pgmm import datasets, storage
from pgmm.features import table
from pgmm.models.conjugate import *
assert coco.to_coco is pgmm.to_coco and table.Table is pgmm.features.Table
print(Rate.__name__, Proportions.__name__, storage.FORMATS["grammar"] > 0)
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert done.stdout == "Rate Proportions True\n", done.stderr
