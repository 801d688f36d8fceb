"""What the page shows of a run, as JSON values: findings that nobody has judged, and labels."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.curation.corrections import SAME, findings_of, overlaps, overruled
from pgmm.curation.index import Index
from pgmm.curation.queue import queue
from pgmm.curation.store import Photo, Store, StoredLabel
from pgmm.detection.drawing import outlines_of
from pgmm.detection.records import DetectedObject
from pgmm.io.escaping import visible

NONE = 0  # in place of an id
Plain = dict[str, Any]


@dataclass(frozen=True, eq=False)
class View:
    """Of one state of the store. An *item* is a box: a finding, or a label with its ``verdict``."""

    index: Index
    store: Store

    @cached_property
    def labelled(self) -> dict[int, Photo]:
        """By their numbers."""
        numbers = self.index.numbers
        return {numbers[key]: own for key, own in self.store.photos.items() if key in numbers}

    @cached_property
    def ids(self) -> Array:
        """Each finding's category, as ``id_of`` gives it."""
        binding, arrays = self.store.binding, self.index.arrays
        ids, groups = (
            np.array([n or NONE for n in (*own, None)]) for own in (binding.ids, binding.groups)
        )
        known = (arrays["group"] >= 0) & (arrays["group"] < len(binding.groups))
        by_category = ids[arrays["category"].clip(max=len(binding.ids))]
        return np.asarray(np.where(known, groups[arrays["group"] * known], by_category))

    @cached_property
    def roots(self) -> Array:
        """The category that each finding belongs to, or ``NONE`` once a label has judged it."""
        table = np.zeros(max(self.store.categories, default=0) + 1, int)
        table[[*self.store.categories]] = [*map(self.store.root, self.store.categories)]
        roots = table[self.ids] * self._distinct[self.index.photo_of]
        for number, photo in self.labelled.items():
            rows = self.index.rows(number)
            roots[rows] *= ~overruled(self.index.arrays["box"][rows], photo)
        return np.asarray(roots)

    @cached_property
    def _distinct(self) -> Array:
        return np.bincount([*self.index.numbers.values()], minlength=len(self.index)) > 0

    @cached_property
    def _labels(self) -> list[tuple[int, StoredLabel]]:
        return [(n, e) for n, own in self.labelled.items() for e in own.labels if e.box]

    @cached_property
    def _complete(self) -> Array:
        done = [number for number, photo in self.labelled.items() if photo.complete]
        return np.isin(np.arange(len(self.index)), done)

    @cached_property
    def _kept(self) -> Array:
        dropped = [n for n in self.store.categories if self.store.is_dropped(n)]
        return ~np.isin(self.roots, [NONE, *dropped])

    def overview(self, least: float) -> Plain:
        """The categories, with the objects that reach a probability, and the lists of photos."""
        store, chance = self.store, self.index.arrays["probability"]
        found = np.bincount(self.roots[chance >= least], minlength=max(store.categories) + 1)
        verdicts = Counter((store.root(e.category), e.rejected) for _, e in self._labels)
        used = store.in_use()
        categories = [
            {"id": n, "title": title, "named": bool(store.categories[n].name)}
            | {"root": store.root(n), "dropped": store.is_dropped(n), "found": int(found[n])}
            | {"accepted": verdicts[n, False], "rejected": verdicts[n, True]}
            for n, title in store.titles().items()
            if n in used
        ]
        return {
            "categories": categories,
            "lists": {name: int(own.sum()) for name, own in self._lists(least).items()},
            "listed": self.index.header["listed"],
            "unread": self.index.header["unread"],
            "rounds": store.rounds,
        }

    def _lists(self, least: float) -> dict[str, Array]:
        shown = self.index.photo_of[self._kept & (self.index.arrays["probability"] >= least)]
        filled = np.bincount(shown, minlength=len(self.index)) > 0
        for number, label in self._labels:
            filled[number] |= not (label.rejected or self.store.is_dropped(label.category))
        waiting = self._distinct & ~self._complete
        lists = waiting, self._complete, waiting & ~filled, self._distinct
        return dict(zip(("queue", "complete", "nothing", "all"), lists, strict=True))

    def photos(self, name: str, least: float, count: int) -> Plain:
        """The first of a list, and how many it has."""
        members = self._lists(least)[name]
        numbers = np.flatnonzero(members)[:count].tolist()
        if name == "queue":
            rows = self._kept | self._complete[self.index.photo_of]
            arrays = (
                self.index.photo_of,
                *map(self.index.arrays.__getitem__, ("group", "probability")),
            )
            photos, groups, chances = (each[rows] for each in arrays)
            numbers = queue(photos, groups, chances, self._complete, members, count)
        return {"total": int(members.sum()), "tiles": [{"photo": self.photo(n)} for n in numbers]}

    def objects(self, category: int, section: str, least: float, count: int) -> Plain:
        """The first items in a section of a category, each with its photo."""
        if section in ("accepted", "rejected"):
            own = [
                (number, label)
                for number, label in reversed(self._labels)
                if label.rejected == (section == "rejected")
                and self.store.root(label.category) == category
            ]
            tiles = [(n, self._label(label)) for n, label in own[:count]]
            total = len(own)
        else:
            chance, typical = self.index.arrays["probability"], section == "typical"
            rows = np.flatnonzero((self.roots == category) & (chance >= least * typical))
            order = np.argsort(
                -chance[rows] if typical else abs(chance[rows] - least), kind="stable"
            )
            tiles = [(self.index.photo_of[row], self._finding(row)) for row in rows[order[:count]]]
            total = len(rows)
        return {"total": total, "tiles": [{"photo": self.photo(n), "item": e} for n, e in tiles]}

    def photo(self, number: int, details: bool = False) -> Plain:
        """With its items, which ``details`` gives the parts and outlines of their findings."""
        own, rows = self.labelled.get(number), self.index.rows(number)
        labels = [each for each in own.labels if each.box] if own else []
        open_rows = (rows.start + np.flatnonzero(self.roots[rows])).tolist()
        items = [*map(self._label, labels), *map(self._finding, open_rows)]
        if details and items and (found := findings_of(self.index[number])):
            boxes = [each["box"] for each in items], [each.box for each in found]
            for item, same in zip(items, overlaps(*boxes), strict=True):
                item |= _details(found[same.argmax()]) if same.max() >= SAME else {}
        return {
            "key": self.index.header["keys"][number],
            "name": visible(self.index.header["names"][number][self._prefix :]),
            "size": self.index.arrays["size"][number].tolist(),
            "complete": bool(own and own.complete),
            "items": items,
        }

    @cached_property
    def _prefix(self) -> int:
        """The length of the folders that all the photos share, which are nobody else's business."""
        common = str(os.path.commonprefix(self.index.header["names"]))  # noqa: RUF071
        return max(common.rfind("/"), common.rfind(os.sep)) + 1

    def _finding(self, row: int) -> Plain:
        box, chance = (self.index.arrays[name][row].tolist() for name in ("box", "probability"))
        return {"box": box, "category": int(self.ids[row]), "chance": chance, "verdict": None}

    def _label(self, label: StoredLabel) -> Plain:
        verdict = "rejected" if label.rejected else "accepted"
        return {"box": label.box, "category": label.category, "chance": None, "verdict": verdict}


def _details(found: DetectedObject) -> Plain:
    parts = [
        [each.node if each.part is None else each.part, *map(round, (each.x, each.y, each.radius))]
        for each in found.parts
    ]
    return {"parts": parts, "outline": [each.ravel().tolist() for each in outlines_of(found)]}
