"""``pgmm datasets fetch``, against a small archive of the official layout on a loopback server."""

import hashlib
import io
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from readers import boxes_of
from scipy.io import savemat
from typer.testing import CliRunner

from pgmm.cli.main import app
from pgmm.io import datasets


def tar(files, mode):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def annotation(top, bottom, left, right):
    stream = io.BytesIO()
    savemat(stream, {"box_coord": [[top, bottom, left, right]]})
    return stream.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    photos = {
        "101_ObjectCategories/Faces/image_0001.jpg": b"face",
        "101_ObjectCategories/ant/image_0002.jpg": b"ant",
        "101_ObjectCategories/../image_0003.jpg": b"astray",
        "101_ObjectCategories/BACKGROUND_Google/tmp": b"no photo",
    }
    boxes = {
        "Annotations/Faces_2/annotation_0001.mat": annotation(15, 300, 251, 444),
        "Annotations/ant/annotation_0002.mat": annotation(1, 2, 3, 4),
    }
    with zipfile.ZipFile(path := tmp_path / "copy.zip", "w") as outer:
        outer.writestr("__MACOSX/caltech-101/._Annotations.tar", b"")
        outer.writestr("caltech-101/101_ObjectCategories.tar.gz", tar(photos, "w:gz"))
        outer.writestr("caltech-101/Annotations.tar", tar(boxes, "w"))
    (tmp_path / "short.zip").write_bytes(path.read_bytes()[:-9])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
        monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{own.server_port}/copy.zip")
        yield datasets.URL.removesuffix("copy.zip")
        own.shutdown()


def fetch(folder, *options):
    return CliRunner().invoke(app, ["datasets", "fetch", "caltech101", "-o", str(folder), *options])


@pytest.mark.parametrize("local", [False, True])
def test_photos_and_boxes_are_laid_out_as_the_benchmarks_read_them(server, tmp_path, local):
    folder = tmp_path / "data"
    result = fetch(folder, *["--source", str(tmp_path / "copy.zip")] * local)
    assert result.exit_code == 0 and result.stdout.strip() == str(folder)
    found = {p.relative_to(folder).parts[1:]: p.read_bytes() for p in tmp_path.rglob("*.jpg")}
    assert found == {("Faces", "image_0001.jpg"): b"face", ("ant", "image_0002.jpg"): b"ant"}
    assert boxes_of(folder / "boxes.csv", ["Faces/image_0001.jpg"]) == [(251, 15, 444, 300)]
    assert fetch(folder, "--source", server + "gone.zip").exit_code == 0  # it is whole already


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(("name", "cause"), [("short.zip", "SHA-256"), ("gone.zip", "gone.zip")])
def test_a_bad_archive_is_refused_and_leaves_nothing(server, tmp_path, name, cause, remote):
    result = fetch(tmp_path / "data", "--source", server + name if remote else str(tmp_path / name))
    assert result.exit_code == 2 and cause in result.stderr
    assert not [*(tmp_path / "data").iterdir()]


def test_a_users_own_boxes_are_not_overwritten(server, tmp_path):
    (tmp_path / "boxes.csv").write_text("mine")
    assert fetch(tmp_path).exit_code == 2 and (tmp_path / "boxes.csv").read_text() == "mine"
