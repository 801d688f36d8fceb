"""Model files: safetensors with one JSON header. Loading never runs code."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgmm.features.attributed import Array
from pgmm.features.errors import InputError
from pgmm.features.photos import PathName
from pgmm.features.runtime import replacing

FORMATS = {"grammar": 3, "dyads": 2, "background": 2}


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
    if Path(path).is_dir():
        raise InputError(f"{os.fspath(path)}: is a folder; give the name of a file")
    if Path(path).is_file() or not Path(path).exists():
        make_folder(Path(path).parent)


def make_folder(path: PathName) -> None:
    """Create a folder if need be, and check that it takes files."""
    with writing(path):
        Path(path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()


def write_file(
    path: PathName, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write atomically: whatever happens, ``path`` holds either the old file or the new."""
    metadata = {
        "pgmm": json.dumps({"format": FORMATS[kind], "kind": kind, **header}, allow_nan=False)
    }
    content = save({name: np.array(a, order="C") for name, a in arrays.items()}, metadata)
    check_writable(path)
    with writing(path), replacing(Path(path)) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def read_file(path: PathName, *kinds: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and arrays of a file of one of these kinds."""
    name = os.fspath(path)
    try:
        content = Path(path).read_bytes()
        arrays = load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["pgmm"])
        found = header["kind"]
        newer = header["format"] > (latest := FORMATS.get(found, max(FORMATS.values())))
    except OSError as error:
        raise InputError(f"{name}: cannot be opened ({error.strerror}); check the path") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name}: damaged, or not a pgmm model; "
            "give a file that `pgmm learn` or `pgmm dyads fit` wrote"
        ) from error
    if newer:
        raise InputError(
            f"{name}: has format {header['format']}, and this pgmm reads up to {latest}; "
            "upgrade pgmm"
        )
    if found not in kinds:
        raise InputError(f"{name}: holds a {found} file; give a {' or '.join(kinds)} file")
    return header, arrays
