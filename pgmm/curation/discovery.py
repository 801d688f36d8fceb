"""One run from a folder to a model, its findings and their page."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError, each_warning_once
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm.curation.index import Index
from pgmm.curation.rounds import Round
from pgmm.curation.run_folder import FILES, MODEL, RunFolder
from pgmm.curation.store_file import LABELS, read_store
from pgmm.detection.records import Detection
from pgmm.features.extraction import list_images, list_sources
from pgmm.grammar.estimator import GrammarModel
from pgmm.labels.placing import place_labels
from pgmm.labels.reading import GivenLabels, label_files, read_labels

DOUBTFUL = 0.05  # the least probability of an object that is kept for the page's slider


@dataclass(frozen=True, eq=False)
class Discovery:
    """A model, and what it found in its own photos. ``folder`` holds their files."""

    model: GrammarModel
    records: list[Detection]
    folder: Path


@exclusive()
def discover(
    images: Any,
    folder: PathName,
    *,
    labels: GivenLabels | None = None,
    complete: bool | None = None,
    encoding: str | None = None,
    min_probability: float = 0.5,
    progress: Progress = silent,
    **arguments: Any,
) -> Discovery:
    """Learn, detect, and write model.pgmm, found.jsonl, coco.json and report.html.

    The names, edits and labels of an earlier run in that folder are kept, also those that were
    made in ``pgmm review``, and new labels go on from its model.

    Args:
        images: paths of photos and folders.
        labels, complete, encoding: as for ``GrammarModel.fit``. Boxes also correct the findings.
        arguments: those of ``GrammarModel``. Without a start, ``features`` is ``"dinov2"``.
    """
    listed, folder = list_images(images), Path(folder)
    if len(photos := [photo for photo in listed if isinstance(photo, str)]) < len(listed):
        raise InputError("discover takes files, which its page shows; GrammarModel takes arrays")
    if not 0 <= min_probability <= 1:
        raise InputError(f"min_probability must be from 0 to 1, not {min_probability}")
    if isinstance(labels, Iterable) and not isinstance(labels, str | Mapping):
        labels = [*labels]
    if labels is not None and not isinstance(labels, Mapping):
        labels = outside_labels(labels if isinstance(labels, list) else [labels], folder)
    usual = {"grow": True} if arguments.get("start") else {"features": "dinov2"}
    model = GrammarModel(**usual | arguments)
    with each_warning_once():
        given = [] if labels is None else read_labels(labels, encoding, complete=complete)
        placed = place_labels(given, list_sources(photos)) if given else {}
        with RunFolder.held(folder / MODEL) as run:
            run.check_unedited()
            old, stored = run.read()
            own = Round(model, photos, old, stored, placed, complete, labels is not None)
            records, change = own.learnt(run, min(DOUBTFUL, min_probability), progress)
            records = run.write(model, old, records, change, progress, min_probability)
        with suppress(InputError):  # it is only a cache, by which the page opens at once
            Index.of(folder)
    model._file = folder.absolute() / MODEL
    return Discovery(model, records, folder)


def outside_labels(labels: Sequence[Any], folder: Path) -> list[Any] | None:
    """Without the folder's own store. Files that a run into it would replace are refused."""
    outputs = {os.path.realpath(folder / name) for name in FILES}
    paths = [each for each in labels if isinstance(each, str | os.PathLike)]
    for path in paths:
        if own := [file for file in label_files(path) if os.path.realpath(file) in outputs]:
            raise InputError(
                f"{own[0]}: is among the labels, and would be replaced by the findings; move it "
                "elsewhere, or give only the files of labels"
            )
    store = [each for each in paths if os.path.realpath(each) == os.path.realpath(folder / LABELS)]
    if store and read_store(folder):
        return [each for each in labels if each not in store] or None
    return [*labels]
