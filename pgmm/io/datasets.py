"""Downloading the data that the benchmarks use."""

import csv
import io
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pgmm._runtime.cache import cache_folder
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, replacing
from pgmm._runtime.progress import Progress, silent
from pgmm.io.storage import make_folder, writing

URL = "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip?download=1"
SHA256 = "331234750fc7f77520e50d9565e8b6907b03565e30320da1401130db08c61f91"
CREDIT = "Caltech-101: Fei-Fei, Andreetto, Ranzato and Perona; doi:10.22002/D1.20086; CC BY 4.0"
PHOTOS = "101_ObjectCategories"
RENAMED = {
    "Faces_2": "Faces",
    "Faces_3": "Faces_easy",
    "Motorbikes_16": "Motorbikes",
    "Airplanes_Side_2": "airplanes",
}


def fetch_caltech101(
    folder: PathName | None = None, *, source: PathName | None = None, progress: Progress = silent
) -> Path:
    """Put Caltech-101's photos, and its authors' boxes as ``boxes.csv``, into a folder.

    Args:
        folder: by default one in pgmm's cache. If it is whole already, nothing is downloaded.
        source: the address of a copy of the official archive, or the file itself.
    """
    folder = cache_folder() / "datasets" / "caltech101" if folder is None else Path(folder)
    if (folder / "boxes.csv").is_file() and (folder / PHOTOS).is_dir():
        return folder
    if (folder / "boxes.csv").exists():
        raise InputError(f"{folder}: holds another boxes.csv; choose an empty folder")
    make_folder(folder)
    progress("Downloading", 0, None)
    archive = _checked_archive(os.fspath(source or URL), folder)
    with writing(folder), zipfile.ZipFile(archive) as outer:
        photos = _members(outer, f"{PHOTOS}.tar.gz", r"image_(\d+)\.jpg")
        for done, (category, number, file) in enumerate(photos):
            progress("Unpacking", done, None)
            path = folder / PHOTOS / category / f"image_{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        rows = sorted(_boxes(outer))
        # Written last, so that it marks a whole folder.
        with replacing(folder / "boxes.csv") as temporary, temporary.open("w", newline="") as table:
            csv.writer(table).writerows([("category", "image", "x0", "y0", "x1", "y1"), *rows])
    return folder


def _checked_archive(source: str, folder: Path) -> Path:
    import pooch

    wrong = InputError(
        f"{source}: its SHA-256 is not that of the official caltech-101.zip; "
        f"download it again from {URL}"
    )
    if not source.startswith(("http://", "https://")):
        if not os.path.isfile(source):
            raise InputError(f"{source}: no such file; give caltech-101.zip, or its address")
        if pooch.file_hash(source) != SHA256:
            raise wrong
        return Path(source)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(source, f"sha256:{SHA256}", "caltech-101.zip", folder))
    except OSError as error:
        raise InputError(
            f"{source}: cannot be downloaded ({error}); try again, or fetch caltech-101.zip in "
            "another way and give it as --source"
        ) from error
    except ValueError as error:
        raise wrong from error


def _members(
    outer: zipfile.ZipFile, name: str, pattern: str
) -> Iterator[tuple[str, str, IO[bytes]]]:
    """The category, number and content of an inner archive's files. No path of its own is used."""
    inner = next(each for each in outer.namelist() if each.rpartition("/")[2] == name)
    with outer.open(inner) as stream, tarfile.open(fileobj=stream, mode="r|*") as files:
        for member in files:
            match = re.fullmatch(rf"(?:\./)?\w+/(\w+)/{pattern}", member.name)
            if match and member.isfile() and (file := files.extractfile(member)):
                yield match[1], match[2], file


def _boxes(outer: zipfile.ZipFile) -> Iterator[tuple[str | int, ...]]:
    from scipy.io import loadmat

    for name, number, file in _members(outer, "Annotations.tar", r"annotation_(\d+)\.mat"):
        top, bottom, left, right = map(int, loadmat(io.BytesIO(file.read()))["box_coord"].ravel())
        yield RENAMED.get(name, name), f"image_{number}.jpg", left, top, right, bottom
