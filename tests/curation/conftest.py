import shutil
from types import SimpleNamespace

import pytest
from painted import album, discover


@pytest.fixture(scope="session")
def discovered(tmp_path_factory):
    root = tmp_path_factory.mktemp("album")
    truth = album(root / "photos")
    return SimpleNamespace(
        photos=root / "photos", truth=truth, run=discover(root / "photos", root / "out")
    )


@pytest.fixture
def out(discovered, tmp_path):
    """A copy of the four files."""
    return shutil.copytree(discovered.run.folder, tmp_path / "out")
