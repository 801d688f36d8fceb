"""A run's findings as flat arrays, kept beside them, so that a large run opens without reading."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.files import replacing
from pgmm.curation.corrections import findings_of, key_of, threshold_of
from pgmm.curation.run_labels import FOUND, with_digests
from pgmm.curation.store import DIGITS
from pgmm.detection.coco import category_names
from pgmm.detection.found import read_found
from pgmm.detection.records import Detection
from pgmm.io.escaping import visible

CACHE, LAYOUT = ".pgmm-index", 1


def stamp_of(path: Path) -> list[int] | None:
    """What changes whenever the file does."""
    with suppress(OSError):
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    return None


@dataclass(frozen=True, eq=False)
class Index(Sequence[Detection]):
    """The readable photos' records, each of which is read when it is asked for.

    Attributes:
        header: the photos' ``keys`` and ``names``, the categories' ``titles``, the probability
            from which objects are ``listed``, the ``unread`` photos, and the file's ``stamp``.
        arrays: each photo's ``size``, ``offset`` in the file and ``first`` finding, and each
            finding's ``box``, ``probability``, ``category`` and ``group``. ``labelled`` lists the
            photos that have labels.
    """

    source: Path | Sequence[Detection]
    header: dict[str, Any]
    arrays: dict[str, Array]

    @classmethod
    def of_records(cls, every: Sequence[Detection]) -> "Index":
        """One that is held in memory."""
        if not (records := [record for record in every if record.error is None]):
            raise InputError("there is no readable photo to show; give the records of some")
        found = [findings_of(record) for record in records]
        flat, counts = [each for own in found for each in own], [*map(len, found)]
        sizes = np.array([(record.width, record.height) for record in records])
        boxes = np.reshape([each.box for each in flat], (-1, 4)).round(DIGITS)
        header = {
            "keys": [*map(key_of, records)],
            "names": [record.image for record in records],
            "titles": category_names(records),
            "listed": threshold_of(records),
            "unread": [visible(f"{each.image}: {each.error}") for each in every if each.error],
        }
        arrays = {
            "size": sizes,
            "first": np.cumsum([0, *counts]),
            "box": boxes.clip(0, np.tile(sizes, 2).repeat(counts, 0)),
            "probability": np.array([each.probability for each in flat], float),
            "category": np.array([each.category for each in flat], int),
            "group": np.array([-1 if each.group is None else each.group for each in flat], int),
            "labelled": np.flatnonzero([bool(own.labels or own.complete) for own in records]),
        }
        return cls(records, header, arrays)

    @classmethod
    def of(cls, folder: Path) -> "Index":
        """That of a run, from its cache while the findings are the same."""
        if not (stamp := stamp_of(path := folder / FOUND)):
            raise InputError(
                f"{folder}: holds no {FOUND}; give the folder that pgmm discover wrote"
            )
        with suppress(OSError, SafetensorError), safe_open(folder / CACHE, "np") as cache:
            header = json.loads(cache.metadata()["pgmm"])
            if (header["layout"], header["stamp"]) == (LAYOUT, stamp):
                return cls(path, header, {name: cache.get_tensor(name) for name in cache.keys()})  # noqa: SIM118
        records, offsets, end = with_digests(read_found(path), folder), [], 0
        with path.open("rb") as file:
            for line in file:
                offsets += [end] * bool(line.strip())
                end += len(line)
        if len(offsets) != len(records):
            raise InputError(f"{path}: is not as pgmm discover wrote it; run that again")
        held = cls.of_records(records)
        header = held.header | {"layout": LAYOUT, "stamp": stamp}
        readable = [record.error is None for record in records]
        arrays = held.arrays | {"offset": np.array(offsets)[readable]}
        if header["keys"] == [record.digest for record in held]:  # a lost photo may come back
            with suppress(OSError), replacing(folder / CACHE) as temporary:
                temporary.touch(path.stat().st_mode & 0o777)  # as private as the findings
                temporary.write_bytes(save(arrays, {"pgmm": json.dumps(header)}))
        return cls(path, header, arrays)

    def __len__(self) -> int:
        return len(self.arrays["size"])

    @overload
    def __getitem__(self, number: int) -> Detection: ...
    @overload
    def __getitem__(self, number: slice) -> list[Detection]: ...
    def __getitem__(self, number: int | slice) -> Detection | list[Detection]:
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        if not isinstance(self.source, Path):
            return self.source[number]
        with self.source.open("rb") as file:
            file.seek(self.arrays["offset"][number])
            record = Detection.from_dict(json.loads(file.readline()))
        key = self.header["keys"][number]
        return record if key == key_of(record) else replace(record, digest=key)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """By each photo's key. Copies of one file are one photo, the first."""
        keys = self.header["keys"]
        return dict(zip(keys[::-1], range(len(keys) - 1, -1, -1), strict=True))

    @cached_property
    def photo_of(self) -> Array:
        """Each finding's photo."""
        return np.arange(len(self)).repeat(np.diff(self.arrays["first"]))

    def rows(self, number: int) -> slice:
        """Those of a photo's findings."""
        return slice(*self.arrays["first"][number : number + 2])
