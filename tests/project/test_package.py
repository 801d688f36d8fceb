"""What is shipped: the wheel, the public names, and the built-in background."""

import ast
import inspect
import shutil
import subprocess
import sys
import zipfile

import pytest
from paths import ROOT

import pgmm
from pgmm.features import Dinov2, KadirBradySift
from pgmm.grammar.generic import generic_path
from pgmm.io.storage import read_file

LAYERS = ("features", "models", "inference")


def test_a_clone_without_links_builds_a_wheel_with_every_file(tmp_path):
    for name in ("pgmm", *LAYERS):
        skipped = shutil.ignore_patterns("__pycache__", *LAYERS)
        shutil.copytree(ROOT / name, tmp_path / name, ignore=skipped)
    expected = {
        "pgmm/" + path.relative_to(tmp_path).as_posix().removeprefix("pgmm/")
        for path in tmp_path.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, tmp_path)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


@pytest.mark.parametrize(
    "package", [pgmm, pgmm.features, pgmm.models, pgmm.inference, pgmm.diagnostics, pgmm.plots]
)
def test_every_public_name_exists_and_is_documented(package):
    for name in package.__all__:
        # In the source, since a dataclass or a named tuple makes up a __doc__ if it has none.
        value = getattr(package, name)
        tree = ast.parse(inspect.getsource(value))
        [definition] = [tree] if inspect.ismodule(value) else tree.body
        assert ast.get_docstring(definition), name


@pytest.mark.parametrize("extractor", [KadirBradySift(), KadirBradySift(oriented=True), Dinov2()])
def test_the_built_in_background_was_made_with_the_default_extractor(extractor):
    header, _ = read_file(generic_path(extractor), "background")
    assert header["extractor"] == extractor.settings
