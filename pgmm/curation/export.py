"""Findings as a data set that is safe to train on and to publish. The photos are only read."""

import filecmp
import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName, files_under
from pgmm._runtime.progress import Progress, silent
from pgmm._runtime.work import map_tasks
from pgmm.curation.corrections import corrected
from pgmm.curation.export_files import FileNames, exported_file
from pgmm.curation.export_formats import WRITERS, DataSet, ExportedPhoto, Written, describe
from pgmm.curation.run_labels import FOUND, load_store, with_digests
from pgmm.curation.split import held_out, small_grey
from pgmm.curation.store_file import LABELS, holding
from pgmm.detection.coco import category_names
from pgmm.detection.found import Findings, folder_of, photo_of, read_found
from pgmm.detection.label_map import is_unnamed
from pgmm.detection.records import Detection
from pgmm.features.images.decoding import UnreadablePhotoError, decode
from pgmm.features.images.files import digest_of
from pgmm.io.folders import locked, replacing_together, settle
from pgmm.io.storage import writing
from pgmm.labels.label import SOURCES


def export(
    found: Findings,
    folder: PathName,
    format: str = "coco",
    *,
    min_probability: float | None = None,
    val: float = 0.2,
    reviewed: bool = False,
    keep_metadata: bool = False,
    incomplete: bool = False,
    encoding: str | None = None,
    progress: Progress = silent,
) -> dict[str, int]:
    """Write a data set into a new or empty folder.

    Args:
        found: the records of ``detect``, or the file that it or ``discover`` wrote. A run's
            findings are corrected by its ``labels.json``.
        format: ``"coco"``, ``"yolo"``, ``"voc"``, ``"crops"`` or ``"folders"``.
        min_probability: by default the objects are those that the findings list.
        val: the share of the photos that is held out for validation.
        reviewed: whether to take only the photos that were marked complete.
        keep_metadata: whether the photos keep their EXIF, with any position or name in it.
        incomplete: whether the file may end before its run did.
        encoding: that of the file.

    Returns:
        The numbers of its ``photos``, ``objects``, ``categories`` and photos for ``validation``;
        and of what was left out: photos with ``nothing_found``, objects that are ``unnamed`` while
        others have names, and photos that were ``skipped`` as lost or changed.
    """
    if format not in WRITERS:
        raise InputError(f"format must be one of {[*WRITERS]}, not {format!r}")
    if not 0 <= (min_probability or 0) <= 1:
        raise InputError(f"min_probability must be from 0 to 1, not {min_probability}")
    if not 0 <= val < 1:
        raise InputError(f"val (--val) must be from 0 to under 1, not {val}")
    read = _read(found, encoding, incomplete)
    if reviewed and not (read := [record for record in read if record.complete]):
        raise InputError(
            "no photo is marked complete; mark some in pgmm review, or leave out --reviewed"
        )
    if min_probability is not None:
        read = [replace(r, objects=r.objects + r.doubtful).above(min_probability) for r in read]
    records, names = _named(read)
    if not any(record.objects for record in records):
        raise InputError(
            "the complete photos are all empty; complete some that hold an object"
            if reviewed
            else "no photo holds an object to export; lower --min-probability, or give names"
        )
    stems, kept, pictures, sources = FileNames(), list[Written](), list[Array](), dict[str, str]()
    tasks = [(record, stems(Path(record.image).stem)) for record in records]
    with _new_folder(Path(folder)) as path:
        out = DataSet(path, names, [*map(FileNames(), names)])
        results = map_tasks(partial(_write, format, out, folder_of(found), keep_metadata), tasks)
        for done, (record, result) in enumerate(zip(records, results, strict=True), 1):
            progress("Exporting", done, len(records))
            if isinstance(result, UnreadablePhotoError):
                warnings.warn(f"skipped {record.image}: {result}", PgmmWarning, stacklevel=2)
                continue
            kept.append(result[0])
            pictures.append(result[1])
            sources |= dict.fromkeys(result[0].files, result[0].record.digest or "")
        if not kept:
            raise InputError(f"none of the photos can be used; {records[-1].image} {result}")
        held = held_out(pictures, [{o.category for o in e.record.objects} for e in kept], val)
        train, validation = (
            [e for n, e in enumerate(kept) if (n in held) == side] for side in (0, 1)
        )
        describe(out, format, {"train": train, "val": validation})
        out.file(SOURCES).write_text(json.dumps(sources, indent=0))
    if val and not held:
        message = "too few of the photos differ to hold any out for validation; give more"
        warnings.warn(message, PgmmWarning, stacklevel=2)
    return {
        "photos": len(kept),
        "objects": sum(len(each.record.objects) for each in kept),
        "categories": len(names),
        "validation": len(held),
        "nothing_found": sum(not (record.objects or record.complete) for record in read),
        "unnamed": sum(len(r.objects) for r in read) - sum(len(r.objects) for r in records),
        "skipped": len(records) - len(kept),
    }


def _read(found: Findings, encoding: str | None, incomplete: bool) -> list[Detection]:
    home = folder_of(found)
    if not (home and Path(str(found)).name == FOUND and (home / LABELS).exists()):
        return [r for r in read_found(found, encoding, incomplete) if r.error is None]
    with holding(home):
        read = [r for r in read_found(found, encoding, incomplete) if r.error is None]
        read = with_digests(read, home)
        return corrected(read, load_store(home, read, category_names(read)))


def _named(records: Sequence[Detection]) -> tuple[list[Detection], list[str]]:
    """The records that have objects or are complete, and their categories.

    Once some have a name, the others are left out, unless a person has accepted an object of them.
    """
    if len({record.model for record in records} - {None}) > 1:
        raise InputError("the findings are of several models, whose categories differ; give one's")
    titles = dict(enumerate(category_names(records)))
    if not all(map(is_unnamed, titles.values())):
        seen = {each.category for record in records for each in record.objects if each.reviewed}
        titles = {n: title for n, title in titles.items() if n in seen or not is_unnamed(title)}
    numbers, kept = {old: new for new, old in enumerate(titles)}, []
    for record in records:
        objects = [
            replace(o, category=numbers[o.category])
            for o in record.objects
            if o.category in numbers
        ]
        kept += [replace(record, objects=objects, doubtful=[])] * bool(objects or record.complete)
    return kept, [*titles.values()]


def _write(
    format: str, out: DataSet, home: Path | None, keep_metadata: bool, task: tuple[Detection, str]
) -> tuple[Written, Array] | UnreadablePhotoError:
    record, stem = task
    try:
        pixels = decode(content := photo_of(record, home)[1])
        if pixels.shape[1::-1] != (record.width, record.height):
            raise UnreadablePhotoError("has another size than when its objects were found")
        suffix, file = exported_file(content, pixels, keep_metadata)
    except UnreadablePhotoError as error:
        return error
    files = WRITERS[format](out, ExportedPhoto(record, stem, suffix, file, pixels))
    record = replace(record, image=stem + suffix, digest=digest_of(content))
    return Written(record, files), small_grey(pixels)


@contextmanager
def _new_folder(given: Path) -> Iterator[Path]:
    """It is filled under a hidden name, so a run that fails or is killed leaves no half of it.

    A folder that holds the very same data set is left as it is, so a run can always be repeated.
    """
    folder = Path(os.path.realpath(given))
    in_place = folder.is_dir() and (  # it cannot be replaced as a whole
        folder == Path.cwd() or os.path.ismount(folder) or not os.access(folder.parent, os.W_OK)
    )
    home = folder if in_place else folder.parent
    hidden = home / f".pgmm-{hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:16]}"
    refusal = InputError(f"{given}: is not an empty folder; give a new one, or empty it")
    with locked(lock := hidden.with_suffix(".lock"), given), writing(given):
        settle(folder)
        shutil.rmtree(hidden, ignore_errors=True)
        filled = folder.exists() and (not folder.is_dir() or {*folder.iterdir()} - {lock})
        if filled and not (folder / SOURCES).is_file():
            raise refusal
        try:
            hidden.mkdir()
            yield hidden
            if filled:
                if not _same_files(hidden, folder):
                    raise refusal
            elif in_place:
                with replacing_together(folder) as new:
                    for entry in [*hidden.iterdir()]:
                        entry.rename(new / entry.name)
            else:
                with suppress(FileNotFoundError):
                    shutil.copymode(folder, hidden)
                    folder.rmdir()
                hidden.rename(folder)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)


def _same_files(first: Path, second: Path) -> bool:
    one, other = (
        {os.path.relpath(p, top) for p in files_under(str(top))} for top in (first, second)
    )
    return one == other and len(filecmp.cmpfiles(first, second, one, shallow=False)[0]) == len(one)
