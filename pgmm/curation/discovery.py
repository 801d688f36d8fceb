"""One run from a folder to a model, its findings and their page."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError, each_warning_once
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm.curation.corrections import corrected
from pgmm.curation.earlier_work import inherited_label_map, with_kept_labels
from pgmm.curation.run_folder import FILES, MODEL, KeptLabels, RunFolder
from pgmm.detection.label_map import LabelMap
from pgmm.detection.records import Detection
from pgmm.features.extraction import list_images, list_sources
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.estimator import GrammarModel
from pgmm.grammar.label_settings import with_labels
from pgmm.labels.label import Label, marked
from pgmm.labels.placing import place_labels
from pgmm.labels.reading import GivenLabels, label_files, read_labels

SAME_RESOLUTION = 0.3  # the log ratio of two numbers of patches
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

    The names, edits and labels of an earlier run in that folder are kept, and new labels go on
    from its model.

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
    refuse_outputs(labels if isinstance(labels, list) else [labels], folder)
    usual = {"grow": True} if arguments.get("start") else {"features": "dinov2"}
    model = GrammarModel(**usual | arguments)
    with each_warning_once():
        given = [] if labels is None else read_labels(labels, encoding, complete=complete)
        placed = place_labels(given, list_sources(photos)) if given else {}
        config = Configuration.of(model.get_params(deep=False))
        with RunFolder.held(folder / MODEL) as run:
            run.check_unedited()
            earlier = run.model(config, unedited=bool(given and config.layered))
            kept = {**_labels_of_start(model.start), **run.labels()}
            by_photo = with_kept_labels(placed, kept, photos)
            if complete is False or (complete and labels is None):  # for the earlier runs' labels
                by_photo = {n: marked(own, complete) for n, own in by_photo.items()}
            every = [label for own in by_photo.values() for label in own]
            teach = labels is not None or (config.layered and every)
            if given and earlier and _goes_on_from(earlier, model, config, every, photos):
                model, earlier = model.set_params(start=earlier, grow=True), None
            model.fit(
                photos,
                labels=every if teach else None,
                complete=None if teach else complete,
                progress=progress,
            )
            records = _findings(model, photos, min_probability, progress)
            if earlier and earlier._fitted.detector.edited:
                labelled = {e.name for e in every} | {
                    e["name"] for own in kept.values() for e in own
                }
                before = model._fitted.detector.label_map
                after = _inherited(earlier, model, photos, records, labelled, progress)
                model._set_label_map(after)
                records = [after.applied(record, before) for record in records]
            readable = {n: own for n, own in by_photo.items() if records[n].error is None}
            records = corrected(records, readable, model._fitted.detector.label_map)
            records = [_divided(record, min_probability) for record in records]
            run.write(model, records, kept, progress)
    model._file = folder.absolute() / MODEL
    return Discovery(model, records, folder)


def refuse_outputs(labels: Iterable[object], folder: Path) -> None:
    """Refuse label files that a run into this folder would replace."""
    outputs = {os.path.realpath(folder / name) for name in FILES}
    for path in (each for each in labels if isinstance(each, str | os.PathLike)):
        if own := [file for file in label_files(path) if os.path.realpath(file) in outputs]:
            raise InputError(
                f"{own[0]}: is among the labels, and would be replaced by the findings; move it "
                "elsewhere, or give only the files of labels"
            )


def _goes_on_from(
    earlier: GrammarModel,
    model: GrammarModel,
    config: Configuration,
    labels: list[Label],
    photos: list[str],
) -> bool:
    """Whether new labels only correct the folder's last model, which is then the start."""
    start, asked = earlier._as_start(), model.get_params(deep=False)
    usual = GrammarModel(**{name: asked[name] for name in ("features", "pursuit", "seed")})
    if not (config.layered and start.ownership) or asked != usual.get_params(deep=False):
        return False
    fresh, boxed = with_labels(config, labels, photos), {e.name for e in labels if e.box}
    extractor, before = fresh.extractor, start.extractor
    if isinstance(extractor, Dinov2) and isinstance(before, Dinov2):
        near = abs(math.log(extractor.count / before.count)) < SAME_RESOLUTION
        extractor = replace(before, weights=extractor.weights) if near else extractor
    kept = not fresh.complete or {*earlier.category_names_} <= boxed
    return extractor == before and fresh.complete == start.from_boxes and kept


def _labels_of_start(start: object) -> KeptLabels:
    """Those of the run that it came from, if any."""
    if not (isinstance(start, GrammarModel) and start._file and start._file.name == MODEL):
        return {}
    run = RunFolder(start._file.parent)
    return run.labels() if run.holds_run_of(start) else {}


def _findings(
    model: GrammarModel, photos: list[str], least: float, progress: Progress
) -> list[Detection]:
    least, masks = min(DOUBTFUL, least), model._fitted.detector.gives_masks
    return model.detect(
        photos,
        min_probability=least,
        min_further=least if masks else 0.5,  # SIFT searches again for each that reaches it
        masks=masks,
        progress=lambda _, done, total: progress("Finding objects", done, total),
    )


def _inherited(
    earlier: GrammarModel,
    model: GrammarModel,
    photos: list[str],
    records: list[Detection],
    labelled: set[str | None],
    progress: Progress,
) -> LabelMap:
    old, new = earlier._fitted.detector, model._fitted.detector
    if old.digest == new.digest and not any(new.label_map.names):
        return old.label_map
    (unedited := copy.copy(earlier))._set_label_map(None)
    before = unedited.detect(
        photos,
        min_probability=DOUBTFUL,
        progress=lambda _, done, total: progress("Keeping the names", done, total),
    )
    return inherited_label_map(old, before, new, records, labelled)


def _divided(record: Detection, least: float) -> Detection:
    doubtful = [each for each in record.objects if each.probability < least]
    return replace(record.above(least), doubtful=doubtful)
