import shutil
from types import SimpleNamespace

import pytest
from painted import Painted, album, discover

from pgmm.grammar import files


@pytest.fixture(scope="session")
def discovered(tmp_path_factory):
    root = tmp_path_factory.mktemp("album")
    truth = album(root / "photos")
    return SimpleNamespace(
        photos=root / "photos", truth=truth, run=discover(root / "photos", root / "out")
    )


@pytest.fixture
def run(discovered, tmp_path, monkeypatch):
    """A copy of the run, whose model the commands can read."""
    monkeypatch.setitem(files.BUILT_IN, "Painted", Painted)
    folder = shutil.copytree(discovered.run.folder, tmp_path / "run")
    discovered.run.model.save(folder / "model.pgmm")
    return folder


@pytest.fixture
def out(discovered, tmp_path):
    """A copy of the four files."""
    return shutil.copytree(discovered.run.folder, tmp_path / "out")
