"""A run's folder while it is reviewed. Its files are the only state, so any process may edit."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgmm.curation.index import Index, stamp_of
from pgmm.curation.run_labels import FOUND, load_store
from pgmm.curation.store_file import LABELS, holding, keep_format_1, write_store
from pgmm.curation.view import View
from pgmm.review.edits import Editor


class OpenRun:
    """It reads a file again only if that has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._view: View | None = None
        self._stamps: list[list[int] | None] = [None, None]

    @contextmanager
    def view(self) -> Iterator[View]:
        """The present state, which nothing changes until the block ends."""
        with self._lock, holding(self.folder):
            stamps = [stamp_of(self.folder / name) for name in (FOUND, LABELS)]
            if self._view is None or stamps != self._stamps:
                same = self._view and stamps[0] == self._stamps[0]
                index = self._view.index if self._view and same else Index.of(self.folder)
                labelled = map(index.__getitem__, index.arrays["labelled"].tolist())
                store = load_store(self.folder, index, index.header["titles"], labelled)
                self._view, self._stamps = View(index, store), stamps
            yield self._view

    def versions(self) -> dict[str, str]:
        """Texts that change with the findings, and with anything that the page shows."""
        return {"round": str(self._stamps[0]), "version": str(self._stamps)}

    def edit(self, action: str, arguments: Mapping[str, Any]) -> str:
        """Make an edit and put it on the disk, or change nothing. Returns what it did."""
        with self.view() as view:
            said = Editor(view.index, store := view.store.copy()).edit(action, arguments)
            if (store.done, store.undone) != (view.store.done, view.store.undone):
                if not (view.store.done or view.store.undone):
                    keep_format_1(self.folder)
                write_store(self.folder / LABELS, store)
                self._view = View(view.index, store)
                self._stamps = [self._stamps[0], stamp_of(self.folder / LABELS)]
            return said
