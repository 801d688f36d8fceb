"""A file of findings: a line of JSON for each photo."""

import json
import os
from collections.abc import Iterable

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm.detection.records import Detection
from pgmm.features.tables.text import as_text, opened

Findings = PathName | Iterable[Detection]


def read_found(found: Findings, encoding: str | None = None) -> list[Detection]:
    """The records that ``pgmm detect`` or ``pgmm discover`` wrote, or that are given."""
    if not isinstance(found, str | os.PathLike):
        return [*found]
    records = []
    with opened(found) as file, as_text(file, os.fspath(found), encoding) as text:
        for number, line in enumerate(text, 1):
            line = line.removeprefix("\ufeff")
            try:
                records += [Detection.from_dict(json.loads(line))] if line.strip() else []
            except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
                raise InputError(
                    f"{os.fspath(found)}, line {number}: is no record ({error!r}); give the "
                    ".jsonl file of `pgmm detect` or `pgmm discover`"
                ) from error
    return records


def found_lines(records: Iterable[Detection]) -> str:
    """The file's text."""
    return "".join(json.dumps(record.to_dict(), allow_nan=False) + "\n" for record in records)
