"""The folder of a run of ``discover``: files that change together, and only by pgmm's hand."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.progress import Progress
from pgmm.curation.binding import (
    as_saved,
    bind_groups,
    follow_edit,
    is_bound,
    label_map_of,
    renumber,
)
from pgmm.curation.corrections import corrected
from pgmm.curation.gallery import page_key, report_text, small_copies
from pgmm.curation.run_labels import FOUND, load_store, with_digests
from pgmm.curation.store import Store
from pgmm.curation.store_file import LABELS, holding, keep_format_1, write_store
from pgmm.detection.coco import category_names, to_coco
from pgmm.detection.found import found_lines, read_found
from pgmm.detection.records import Detection
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.images.files import digest_of
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import parameter_digest
from pgmm.grammar.estimator import GrammarModel, load_grammar
from pgmm.io.folders import locked, replacing_together
from pgmm.io.storage import read_file

MODEL, COCO, PAGE = "model.pgmm", "coco.json", "report.html"
FILES = MODEL, FOUND, COCO, PAGE
RECORD = ".pgmm-run.json"


@dataclass(frozen=True)
class RunFolder:
    """A hidden record in it has the digest of each of the four files that pgmm alone writes."""

    path: Path

    @classmethod
    @contextmanager
    def held(cls, model: Path) -> Iterator["RunFolder"]:
        """The folder of a model file, which no other pgmm may change meanwhile."""
        name = hashlib.sha256(model.name.encode(errors="replace")).hexdigest()[:16]
        with locked(model.with_name(f".pgmm-{name}.lock"), model):
            if model.name == MODEL:
                with holding(model.parent):
                    pass  # which finishes what a killed command left
            yield cls(model.parent)

    def holds_run_of(self, model: GrammarModel) -> bool:
        """Whether ``discover`` wrote findings here with this model."""
        if written := self._record():
            return (self.path / FOUND).is_file() and written[MODEL] == model._fitted.detector.digest
        return all((self.path / name).is_file() for name in FILES)

    def check_unedited(self) -> None:
        """Refuse to go on, if a file would be replaced that is not as pgmm left it."""
        written = self._record() or self._digests_by_agreement()
        for name in FILES:
            if (path := self.path / name).exists() and written.get(name) != _digest(path):
                raise InputError(
                    f"{path}: was edited, or is not from pgmm discover, and would be replaced; "
                    "move it elsewhere first, or use another folder"
                )

    def model(self, config: Configuration, edited: bool, unedited: bool) -> GrammarModel | None:
        """The last run's, if it or its store is ``edited``, or if an ``unedited`` one will do.

        The user's own code is that of ``config``.
        """
        if not (path := self.path / MODEL).exists():
            return None
        header, _ = content = read_file(path, "grammar")
        plain = not (header["factors"] or header["program"] or header["priors"])
        if not (header["catalogue"] or edited or (unedited and plain and header["parts"])):
            return None
        parts = {"features": config.extractor, "geometry": config.geometry}
        parts |= {"appearance": config.appearance}
        own: dict[str, Any] = {role: each for role, each in parts.items() if "own" in header[role]}
        own |= {role: getattr(config, role) for role in ("factors", "program") if header[role]}
        if any("own" in prior for prior in header["priors"].values()):
            own["priors"] = config.priors
        if header["features"].get("class") == "Dinov2" and isinstance(config.extractor, Dinov2):
            own["features"] = Dinov2(weights=config.extractor.weights)  # which may have moved
        return load_grammar(path, content, **own)

    def findings(self) -> list[Detection]:
        """The findings of the last run, if there was one."""
        return read_found(self.path / FOUND) if (self.path / FOUND).is_file() else []

    def read(self) -> tuple[list[Detection], Store]:
        """Those, with their photos' digests, and what people have said so far."""
        with holding(self.path):
            records = with_digests(self.findings(), self.path)
            return records, self._store(records)

    def _store(self, records: Sequence[Detection]) -> Store:
        readable = [record for record in records if record.error is None]
        return load_store(self.path, readable, category_names(readable[:1]))

    def write(
        self,
        model: GrammarModel,
        old: Sequence[Detection],
        records: Sequence[Detection],
        change: Callable[[Store], Sequence[int | None]],
        progress: Progress,
        least: float | None = None,
    ) -> list[Detection]:
        """Replace all the files, or none. The model and the records take the store's edits.

        The review page may have edited the store of the ``old`` findings until now. ``change``
        binds it to the model, and returns the ids of the records' categories.
        """
        copies = small_copies(records, self.path, self.path, progress)
        with holding(self.path):
            before = change(store := self._store(old))
            renumber(store)
            take_edits(model, store)
            digest = next(record.model for record in records if record.error is None)
            label_map = as_saved(model._fitted.detector.label_map)
            store.binding = store.binding._replace(model=digest, label_map=label_map)
            records = corrected(records, store, least, before)
            joined = any(each.into or each.dropped for each in store.categories.values())
            if not (kept := store.photos or joined or (self.path / LABELS).exists()):
                store = self._store(records)  # names alone are in the findings, and need no file
            texts = {
                FOUND: (lines := found_lines(records)),
                COCO: json.dumps(to_coco(records, store.binding.titles), allow_nan=False),
                PAGE: report_text(records, store, copies, page_key(lines.encode())),
            }
            self.check_unedited()
            with replacing_together(self.path) as new:
                model.save(new / MODEL)
                for name, text in texts.items():
                    (new / name).write_text(text, "utf-8", newline="")
                if kept:
                    keep_format_1(self.path)
                    write_store(new / LABELS, store)
                record = {"format": 1, "digests": {name: _digest(new / name) for name in FILES}}
                (new / RECORD).write_text(json.dumps(record))
        return records

    def _record(self) -> dict[str, Any]:
        if not (path := self.path / RECORD).is_file():
            return {}
        try:
            record = json.loads(path.read_bytes())
            return {name: record["digests"][name] for name in FILES}
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path}: is damaged; delete it") from error

    def _digests_by_agreement(self) -> dict[str, str | None]:
        """Digests where there is no record: the page names the findings, which give the COCO."""
        with suppress(OSError, ValueError):
            found = (self.path / FOUND).read_bytes()
            if page_key(found).encode() in (self.path / PAGE).read_bytes():
                digests = {name: _digest(self.path / name) for name in (MODEL, FOUND, PAGE)}
                coco = json.dumps(to_coco(self.findings()), allow_nan=False)
                return digests | {COCO: digest_of(coco.encode())}
        return {}


def _digest(path: Path) -> str | None:
    """A model is the same for as long as only its categories are edited."""
    with suppress(InputError):
        if path.name == MODEL:
            arrays = read_file(path, "grammar")[1]
            return parameter_digest(
                {k: v for k, v in arrays.items() if k.startswith("parameters.")}
            )
    return digest_of(path) or "no file"


def reviewed_model(model: GrammarModel) -> list[int]:
    """Give a run's model the edits of the review page. Returns its categories' numbers there."""
    run, own = RunFolder((model._file or Path()).parent), model._fitted.detector.label_map
    mine = model._file and model._file.name == MODEL and (run.path / LABELS).exists()
    if mine and run.holds_run_of(model):
        records, store = run.read()
        if is_bound(store, own, records):
            bind_groups(store, own, records)
            if take_edits(model, store):
                return [[*store.titles()].index(each) for each in store.learnt()]
    return [*range(len(own.names))]


def edit_in_place(
    path: Path, edit: Callable[[GrammarModel, list[int]], object], progress: Progress
) -> tuple[GrammarModel, bool]:
    """The edited model, and whether the files that ``discover`` wrote beside it followed.

    ``edit`` is given the model and the numbers of ``reviewed_model``.
    """
    if not os.path.lexists(path):
        raise InputError(f"{path}: no such file; check the path")
    linked = path.is_symlink() and not (path.parent / RECORD).exists()
    with RunFolder.held(path := path.resolve() if linked else path) as run:
        saved = (model := load_grammar(path))._fitted.detector.label_map
        numbers = reviewed_model(model)
        before = model._fitted.detector.label_map
        edit(model, numbers)
        after = model._fitted.detector.label_map
        if path.name == MODEL and run.holds_run_of(model):
            run.check_unedited()
            records, store = run.read()

            def follow(store: Store) -> Sequence[int]:
                bind_groups(store, saved, records)
                old = store.copy()
                follow_edit(store, before, after)
                store.record("the edit by pgmm categories", old)
                return store.binding.ids

            if is_bound(store, saved, records):
                run.write(model, records, records, follow, progress)
                return model, True
        model.save(path)
    return model, False


def take_edits(model: GrammarModel, store: Store) -> bool:
    """Give a bound model the store's categories. Returns whether that keeps any of the model's."""
    if (edited := label_map_of(store)) and edited != model._fitted.detector.label_map:
        model._set_label_map(edited)
    return edited is not None
