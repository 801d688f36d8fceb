"""Model files: safetensors with one JSON header. Loading never runs code."""

import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, replacing
from pgmm._runtime.limits import check_memory
from pgmm.io.migrations import Content, migrate

FORMATS = {"grammar": 5, "dyads": 4, "background": 2, "result": 1}
LONGEST_HEADER = 100_000_000  # that safetensors reads
DAMAGE = ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError
"""What making a model of a wrong header or wrong arrays may raise."""


@contextmanager
def writing(path: PathName) -> Iterator[None]:
    """Turn a failure to write into an error for the user."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{os.fspath(path)}: cannot be written ({error.strerror}); choose another path"
        ) from error


def check_writable(path: PathName) -> None:
    """Fail now, rather than after the work, if a file cannot be written at ``path``."""
    with writing(path):
        if Path(path).is_dir():
            raise InputError(f"{os.fspath(path)}: is a folder; give the name of a file")
        if Path(path).is_file() or not Path(path).exists():
            make_folder(
                Path(os.path.realpath(path)).parent
                if Path(path).is_symlink()
                else Path(path).parent
            )


def make_folder(path: PathName) -> None:
    """Create a folder if need be, and check that it takes files."""
    with writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)
        # Not tempfile, which on Windows answers a denied access by trying billions of names.
        (probe := Path(path, f".{uuid.uuid4().hex}.part")).touch(exist_ok=False)
        probe.unlink()


def write_file(
    path: PathName, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write atomically: whatever happens, ``path`` holds either the old file or the new."""
    text = json.dumps({"format": FORMATS[kind], "kind": kind, **header}, allow_nan=False)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content = save(arrays, {"pgmm": f'{text[:-1]}, "checksum": {_checksum(text, arrays)}}}'})
    check_writable(path)
    write_bytes(path, content)


def write_bytes(path: PathName, content: bytes) -> None:
    """Once this returns they are on the disk. Until then any old file is whole."""
    with writing(path), replacing(Path(path)) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: PathName, text: str) -> None:
    """Write text as UTF-8, atomically."""
    with writing(path), replacing(Path(path)) as temporary:
        temporary.write_text(text, "utf-8", newline="")


def _checksum(text: str, arrays: Mapping[str, Array]) -> int:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{name}: cannot be opened ({error.strerror}); check the path") from error
    except (SafetensorError, *DAMAGE) as error:
        raise InputError(
            f"{name}: damaged, or not a pgmm model; "
            "give a file that `pgmm learn` or `pgmm dyads fit` wrote"
        ) from error


def read_file(path: PathName, *kinds: str) -> Content:
    """The header and arrays of a file of one of these kinds, in the latest format's layout."""
    with _reading(name := os.fspath(path)), open(path, "rb") as file:
        start = file.read(8)
        if (length := int.from_bytes(start, "little")) > LONGEST_HEADER:
            raise ValueError(length)
        header = json.loads(json.loads(listing := file.read(length))["__metadata__"]["pgmm"])
        found, latest = header["kind"], FORMATS.get(header["kind"], max(FORMATS.values()))
        if header["format"] > latest:
            raise InputError(
                f"{name}: has format {header['format']}, and this pgmm reads up to {latest}; "
                "upgrade pgmm"
            )
        if found not in kinds:
            raise InputError(f"{name}: holds a {found} file; give a {' or '.join(kinds)} file")
        check_memory(3 * os.fstat(file.fileno()).st_size, f"{name}: it", "use a larger machine")
        arrays, checksum = load(start + listing + file.read()), header.pop("checksum", None)
        if checksum is None:
            header.pop("listing", None)  # nothing vouches that it is true of the model
        elif checksum != _checksum(json.dumps(header), arrays):
            raise InputError(f"{name}: damaged, as its checksum shows; use another copy of it")
        return migrate(header, arrays)
