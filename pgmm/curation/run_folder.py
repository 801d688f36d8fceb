"""The folder of a run of ``discover``: four files that change together, and only by pgmm's hand."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm._runtime.progress import Progress
from pgmm.curation.gallery import page_key, page_text
from pgmm.detection.coco import to_coco
from pgmm.detection.found import found_lines, photo_of, read_found
from pgmm.detection.label_map import LabelMap
from pgmm.detection.records import Detection
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.images.decoding import UnreadablePhotoError
from pgmm.features.images.files import digest_of
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import parameter_digest
from pgmm.grammar.estimator import GrammarModel, load_grammar
from pgmm.io.folders import locked, replacing_together, settle
from pgmm.io.storage import read_file, writing

FILES = MODEL, FOUND, COCO, PAGE = "model.pgmm", "found.jsonl", "coco.json", "report.html"
RECORD = ".pgmm-run.json"

# Among a photo's kept labels, this says that they are complete.
COMPLETE: dict[str, Any] = {"name": None, "box": [], "rejected": False, "dropped": False}

KeptLabels = Mapping[str, Sequence[dict[str, Any]]]
"""Labels as a ``Detection`` lists them, by the digest of their photo."""


@dataclass(frozen=True)
class RunFolder:
    """A hidden record in it has each file's digest, and the labels of photos that it now lacks."""

    path: Path

    @classmethod
    @contextmanager
    def held(cls, model: Path) -> Iterator["RunFolder"]:
        """The folder of a model file, which no other pgmm may change meanwhile."""
        name = hashlib.sha256(model.name.encode(errors="replace")).hexdigest()[:16]
        with locked(model.with_name(f".pgmm-{name}.lock"), model):
            if model.name == MODEL:
                with writing(model.parent):
                    settle(model.parent)
            yield cls(model.parent)

    def holds_run_of(self, model: GrammarModel) -> bool:
        """Whether ``discover`` wrote findings here with this model."""
        if written := self._record().get("digests"):
            return (self.path / FOUND).is_file() and written[MODEL] == model._fitted.detector.digest
        return all((self.path / name).is_file() for name in FILES)

    def check_unedited(self) -> None:
        """Refuse to go on, if a file would be replaced that is not as pgmm left it."""
        written = self._record().get("digests") or self._digests_by_agreement()
        for name in FILES:
            if (path := self.path / name).exists() and written.get(name) != _digest(path):
                raise InputError(
                    f"{path}: was edited, or is not from pgmm discover, and would be replaced; "
                    "move it elsewhere first, or use another folder"
                )

    def model(self, config: Configuration, unedited: bool) -> GrammarModel | None:
        """The last run's, if it has names or edits, or if an ``unedited`` one of tokens will do.

        The user's own code is that of ``config``.
        """
        if not (path := self.path / MODEL).exists():
            return None
        header, _ = content = read_file(path, "grammar")
        plain = not (header["factors"] or header["program"] or header["priors"])
        if not (header["catalogue"] or (unedited and plain and header["parts"])):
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

    def labels(self) -> KeptLabels:
        """All that the runs so far were given."""
        found = dict(self._record().get("labels", {}))
        for record in self.findings():
            with suppress(UnreadablePhotoError):
                if record.labels or record.complete:
                    digest = record.digest or digest_of(photo_of(record, self.path)[1])
                    found[digest] = record.labels + [COMPLETE] * record.complete
        return found

    def write(
        self,
        model: GrammarModel,
        records: Sequence[Detection],
        labels: KeptLabels,
        progress: Progress,
    ) -> None:
        """Replace all the files, or none. The ``labels`` of other photos than these are kept."""
        present = {record.digest for record in records}
        texts = {
            FOUND: found_lines(records),
            COCO: json.dumps(to_coco(records, model.category_names_), allow_nan=False),
            PAGE: page_text(records, self.path, self.path, progress),
        }
        self.check_unedited()
        with replacing_together(self.path) as new:
            model.save(new / MODEL)
            for name, text in texts.items():
                (new / name).write_text(text, "utf-8", newline="")
            record = {
                "format": 1,
                "digests": {name: _digest(new / name) for name in FILES},
                "labels": {photo: own for photo, own in labels.items() if photo not in present},
            }
            (new / RECORD).write_text(json.dumps(record))

    def _record(self) -> dict[str, Any]:
        if not (path := self.path / RECORD).is_file():
            return {}
        try:
            record = json.loads(path.read_bytes())
            return {"digests": {k: record["digests"][k] for k in FILES}, "labels": record["labels"]}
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


def edit_in_place(
    path: Path, edit: Callable[[GrammarModel], object], progress: Progress
) -> tuple[GrammarModel, bool]:
    """The edited model, and whether the files that ``discover`` wrote beside it followed."""
    if not os.path.lexists(path):
        raise InputError(f"{path}: no such file; check the path")
    linked = path.is_symlink() and not (path.parent / RECORD).exists()
    with RunFolder.held(path := path.resolve() if linked else path) as run:
        before = (model := load_grammar(path))._fitted.detector.label_map
        edit(model)
        after = model._fitted.detector.label_map
        if path.name == MODEL and run.holds_run_of(model):
            run.check_unedited()
            records = run.findings()
            if all(_was_made_under(record, before) for record in records):
                labels = {k: after.followed(own, before) for k, own in run.labels().items()}
                run.write(
                    model, [after.applied(each, before) for each in records], labels, progress
                )
                return model, True
        model.save(path)
    return model, False


def _was_made_under(record: Detection, label_map: LabelMap) -> bool:
    own = record.objects + record.doubtful
    known = all(each.group in range(len(label_map.of_group)) for each in own)
    return record.error is not None or (
        known and record.names == label_map.titles and own == label_map.shown(own)
    )
