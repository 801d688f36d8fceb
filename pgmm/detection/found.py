"""A file of findings, with a line of JSON for each photo, and the way back to those photos."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.detection.records import Detection
from pgmm.features.images.decoding import UnreadablePhotoError
from pgmm.features.images.files import digest_of, read_bytes
from pgmm.features.tables.text import as_text, opened

Findings = PathName | Iterable[Detection]

MOST_BYTES = 2**29  # over 100,000 photos with masks
MISFITS = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


def read_found(
    found: Findings, encoding: str | None = None, incomplete: bool = False
) -> list[Detection]:
    """The records that ``pgmm detect`` or ``pgmm discover`` wrote, or that are given.

    A file that ends before its run did is refused, unless it may be ``incomplete``.
    """
    if not isinstance(found, str | os.PathLike):
        return [*found]
    name, records, places, place, count = os.fspath(found), [], [], 0, 0
    with opened(found) as file, as_text(file, name, encoding, MOST_BYTES) as text:
        for number, line in enumerate(text, 1):
            if not (line := line.removeprefix("\ufeff").strip()):
                continue
            try:
                records.append(Detection.from_dict(plain := json.loads(line)))
                unread = (place + 1, count) if "error" in plain else (0, 0)
                place, count = map(int, plain.get("line", unread))
            except MISFITS as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
                raise InputError(
                    f"{name}, line {number}: is no record ({cause}); mend it, or give the .jsonl "
                    "file of `pgmm detect` or `pgmm discover`"
                ) from error
            places.append(place)
            last = number
    if not incomplete and place < count and places[-place:] == [*range(1, place + 1)]:
        raise InputError(
            f"{name}, line {last}: the file ends here, after {place} of {count} photos; find the "
            "objects again, or give --incomplete to export these"
        )
    return records


def found_line(record: Detection, number: int, count: int) -> str:
    """A photo's line of JSON. If it was read, the line says which it is of how many, from 1."""
    place = {"line": [number, count]} if record.error is None else {}
    return json.dumps(record.to_dict() | place, allow_nan=False) + "\n"


def found_lines(records: Sequence[Detection]) -> str:
    """The text of a file of findings."""
    return "".join(found_line(each, n, len(records)) for n, each in enumerate(records, 1))


def folder_of(found: Findings) -> Path | None:
    """Where the findings lie, if they are a file."""
    return Path(found).absolute().parent if isinstance(found, str | os.PathLike) else None


def photo_of(record: Detection, folder: Path | None) -> tuple[str, bytes]:
    """The path and the content of the very photo that a record describes.

    It is sought where it was, and around the findings' ``folder``, with which it may have moved.
    """
    changed = False
    for path in dict.fromkeys(_places(record, folder)):
        if os.path.isfile(path):
            content = read_bytes(path)
            if record.digest in (None, digest_of(content)):
                return path, content
            changed = True
    raise UnreadablePhotoError(
        "has changed since its objects were found; find them again"
        if changed
        else "cannot be found where it was, nor near the findings; put it back"
    )


def _places(record: Detection, folder: Path | None) -> Iterator[str]:
    """Without a digest to check, only the whole path is tried, and first near the findings."""
    around = [folder, *folder.parents] if folder else []
    if record.digest is None:
        yield from (os.path.join(each, record.image) for each in around)
    yield from filter(None, (record.image, record.path))
    steps = Path(record.path or record.image).parts if record.digest else ()
    yield from (os.path.join(e, *steps[n:]) for n in range(len(steps)) for e in around)
