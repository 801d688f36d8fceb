"""Learning again and exporting, each in a process of its own, so that review goes on."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError, PgmmWarning, warn
from pgmm._runtime.progress import Progress
from pgmm.io.escaping import visible

EVERY = 0.2  # seconds between two reports of progress
NICER = 5  # so that the page gets the processor first


class Job:
    """``state`` has its ``stage``, ``done`` and ``total``, then its ``result`` or its ``error``."""

    def __init__(self, work: Callable[..., str], *arguments: Any) -> None:
        self.state: dict[str, Any] = {"running": True, "stage": "Starting", "warnings": []}
        context = multiprocessing.get_context("spawn")
        reading, writing = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(writing, work, arguments), daemon=True)
        self._process.start()
        writing.close()
        threading.Thread(target=self._listen, args=[reading], daemon=True).start()

    def stop(self) -> None:
        """A run's files change together or not at all, so this loses nothing."""
        if self.state["running"]:
            self.state |= {"error": "it was stopped"}
            self._process.kill()

    def _listen(self, reading: Connection) -> None:
        with reading, suppress(EOFError, OSError):
            while True:
                self.state = self.state | reading.recv()
        self._process.join()
        lost = {"error": "its process ended early, as when memory runs out"}
        self.state = ({} if "result" in self.state else lost) | self.state | {"running": False}


def _run(pipe: Connection, work: Callable[..., str], arguments: tuple[Any, ...]) -> None:
    """If the server has gone, the next report fails and ends the work."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(NICER)
    said, last, lock = list[str](), 0.0, threading.Lock()

    def send(**news: Any) -> None:
        with lock:
            try:
                pipe.send(news)
            except OSError:
                os._exit(1)

    def progress(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        if not done or time.monotonic() > last + EVERY:
            last = time.monotonic()
            send(stage=stage, done=done, total=total)

    def show(message: Any, kind: type, *_: Any, **__: Any) -> None:
        if issubclass(kind, PgmmWarning):
            said.append(visible(message))
            send(warnings=said)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        send(result=visible(work(*arguments, progress)))
    except (InputError, OSError) as error:
        send(error=visible(error))
    except Exception as error:
        send(error=visible(f"{error!r}; the terminal has the details"))
        raise


def learn_again(folder: Path, progress: Progress) -> str:
    """Run ``discover`` on the same photos, under the names that they had."""
    from pgmm.curation.corrections import threshold_of
    from pgmm.curation.discovery import discover
    from pgmm.curation.rounds import settings_of
    from pgmm.curation.run_folder import MODEL, RunFolder
    from pgmm.features.extractors.dinov2 import Dinov2
    from pgmm.grammar.estimator import load_grammar

    model, (records, _) = load_grammar(folder / MODEL), RunFolder(folder).read()
    if not model.summary()["ownership"]:
        raise InputError(
            "only DINOv2 learns from labels; run pgmm discover on this folder with "
            "--features dinov2, which keeps your work"
        )
    if isinstance(features := model._fitted.extractor, Dinov2):
        features = Dinov2(weights=features.weights)
    own: dict[str, Any] = {"features": features, "seed": model.seed} | settings_of(model)
    least = threshold_of(records)
    done = discover(
        _paths(records, folder), folder, min_probability=least, progress=progress, **own
    )
    found = sum(not each.reviewed for record in done.records for each in record.objects)
    return f"Learnt again, and found {found} objects besides yours."


def _paths(records: Any, folder: Path) -> list[str]:
    """The process moves to the folder from which the run named its photos, if that is known."""
    from pgmm.detection.found import photo_of
    from pgmm.features.images.decoding import UnreadablePhotoError

    places = {}
    for record in (each for each in records if each.error is None):
        try:
            places[record.image] = os.path.abspath(photo_of(record, folder)[0])
        except UnreadablePhotoError as error:
            raise InputError(
                f"{record.image}: {error}. To learn without it, run pgmm discover"
            ) from error
    name, path = next(iter(places.items()))
    if not os.path.isabs(name) and path.endswith(os.sep + os.path.normpath(name)):
        os.chdir(path.removesuffix(os.path.normpath(name)))
    return [name if os.path.abspath(name) == path else path for name, path in places.items()]


def export_set(folder: Path, format: str, least: float, reviewed: bool, progress: Progress) -> str:
    """Into a new folder within the run's."""
    from pgmm.curation.export import export
    from pgmm.curation.run_labels import FOUND

    places = (folder / "exports" / f"{format}-{number}" for number in count(1))
    place = next(each for each in places if not os.path.lexists(each))
    own = export(
        folder / FOUND, place, format, min_probability=least, reviewed=reviewed, progress=progress
    )
    if own["unnamed"]:
        warn(f"{own['unnamed']} objects of categories without a name are left out; name them")
    return f"Wrote {own['objects']} objects in {own['photos']} photos to {place}"
