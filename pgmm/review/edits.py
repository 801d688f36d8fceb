"""The edits that the page asks for. Each says how things shall be, so a repeat changes nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pgmm._runtime.errors import InputError
from pgmm.curation.corrections import VERY, are_judged, overlaps
from pgmm.curation.index import Index
from pgmm.curation.store import Photo, Store, StoredLabel, rounded
from pgmm.detection.label_map import is_unnamed
from pgmm.features.attributed import Box
from pgmm.labels.label import plain_name

LONGEST_NAME = 200

Item = Mapping[str, Any]
"""A box as the page shows it: its ``photo``, ``box`` and ``category``."""


@dataclass(frozen=True)
class Editor:
    """Each method of ``ACTIONS`` changes the store, and returns what it did, to follow "Undid"."""

    index: Index
    store: Store

    def edit(self, action: str, arguments: Mapping[str, Any]) -> str:
        """Make one edit, and say what it did."""
        if action in ("undo", "redo"):
            text = self.store.undo(redo=action == "redo")
            return f"{action[:2].title()}did {text}." if text else f"There is nothing to {action}."
        before = self.store.copy()
        text = ACTIONS[action](self, **arguments)
        return f"Saved {text}." if self.store.record(text, before) else "It was so already."

    def accept(self, items: Sequence[Item]) -> str:
        self._judge(items, lambda label: label._replace(rejected=False, dropped=False))
        return f"accepting {self._called(items)}"

    def reject(self, items: Sequence[Item]) -> str:
        self._judge(items, lambda label: label._replace(rejected=True))
        return f"rejecting {self._called(items)}"

    def clear(self, items: Sequence[Item]) -> str:
        """A complete photo that loses an object is no longer complete."""
        before = {key: self._photo(key) for key in (item["photo"] for item in items)}
        self._judge(items, lambda label: None)
        lost = {k: own.without(self._photo(k)).labels for k, own in before.items() if own.complete}
        opened = [key for key, own in lost.items() if not all(each.rejected for each in own)]
        for key in opened:
            self.reopen(key)
        more = ", whose photo is incomplete again" * bool(opened)
        return f"taking back the verdict on {self._called(items)}{more}"

    def delete(self, items: Sequence[Item]) -> str:
        """A finding's own box would come back without a label, so it is rejected."""
        for item in items:
            found = self._findings(item["photo"])

            def deleted(label: StoredLabel, found: Any = found) -> StoredLabel | None:
                box = label.replaces or label.box
                hides = (overlaps(box, found) >= VERY).any()
                return StoredLabel(label.category, box, rejected=True) if hides else None

            self._judge([item], deleted)
        return f"deleting {self._called(items)}"

    def move(self, items: Sequence[Item], name: str) -> str:
        own = self._category(name)
        self._judge(
            items, lambda label: label._replace(category=own, rejected=False, dropped=False)
        )
        return f"moving {self._called(items)} to {self._title(own)}"

    def draw(self, photo: str, box: Box, name: str) -> str:
        item = {"photo": photo, "box": self._area(photo, box), "category": self._category(name)}
        self.move([item], name)
        return f"drawing {self._called([item])}"

    def resize(self, item: Item, box: Box) -> str:
        """A finding stays replaced, however far its box has gone."""
        box, found = self._area(item["photo"], box), self._findings(item["photo"])

        def resized(label: StoredLabel) -> StoredLabel:
            first = label.replaces or label.box
            replaces = first if (overlaps(first, found) >= VERY).any() else label.replaces
            return label._replace(box=box, rejected=False, dropped=False, replaces=replaces)

        self._judge([item], resized)
        return f"changing the box of {self._called([item])}"

    def complete(self, photo: str, items: Sequence[Item]) -> str:
        """The ``items`` are the findings that were shown. Other verdicts on them stand."""
        own = self._photo(photo)
        boxed = tuple(each for each in own.labels if each.box)
        judged = are_judged([each["box"] for each in items], boxed)
        self.store.put(photo, own._replace(labels=boxed, complete=True))
        self.accept([each for each, known in zip(items, judged, strict=True) if not known])
        return f"marking {self._name(photo)} complete"

    def empty(self, photo: str) -> str:
        own = self._photo(photo)
        kept = tuple(each for each in own.labels if each.rejected)
        self.store.put(photo, own._replace(labels=kept, complete=True))
        return f"marking {self._name(photo)} empty"

    def reopen(self, photo: str) -> str:
        self.store.put(photo, self._photo(photo)._replace(complete=False))
        return f"marking {self._name(photo)} incomplete"

    def rename(self, category: int, name: str) -> str:
        own, name = self.store.root(category), self._checked(name)
        if (other := self.store.called(name)) and other not in self.store.in_use():
            self.store.change(other, name=None)
        elif other not in (None, own):
            raise InputError(f"there is a category {name!r} already; give another name")
        old = self._title(own)
        self.store.change(own, name=name)
        return f"renaming {old} to {name}"

    def merge(self, category: int, into: int) -> str:
        if self.store.is_dropped(into):
            raise InputError(f"{self._title(into)!r} is dropped; keep it first")
        text = f"merging {self._title(category)} into {self._title(into)}"
        self.store.merge(category, into)
        return text

    def separate(self, category: int) -> str:
        """It takes back the name that it brought, and gives up one that a third has taken."""
        if (root := self.store.root(category)) != category:
            if self.store.categories[root].name == self.store.categories[category].name:
                self.store.change(root, name=None)
            taken = self.store.called(self.store.categories[category].name or "")
            self.store.change(category, into=None, **({"name": None} if taken else {}))
        return f"separating {self._title(category)} from {self._title(root)}"

    def drop(self, category: int, dropped: bool) -> str:
        self.store.change(self.store.root(category), dropped=bool(dropped))
        return f"{'dropping' if dropped else 'keeping'} {self._title(category)}"

    def _judge(
        self, items: Sequence[Item], change: Callable[[StoredLabel], StoredLabel | None]
    ) -> None:
        """Change the label with each item's box, which a finding gets now."""
        for item in items:
            photo, box = self._photo(item["photo"]), self._within(item["photo"], item["box"])
            self.store.root(category := item["category"])
            same = [each for each in photo.labels if each.box == box]
            old = [each for each in same if each.category == category] or same
            label = old[0] if old else StoredLabel(category, box)
            every = photo.labels if old else (*photo.labels, label)
            labels = (change(each) if each == label else each for each in every)
            self.store.put(item["photo"], photo._replace(labels=tuple(filter(None, labels))))

    def _photo(self, key: str) -> Photo:
        if key not in self.index.numbers:
            raise InputError("that photo is no longer in the run; load the page again")
        number = self.index.numbers[key]
        width, height = self.index.arrays["size"][number].tolist()
        return self.store.photos.get(key) or Photo(
            self.index.header["names"][number], (width, height)
        )

    def _findings(self, key: str) -> Any:
        self._photo(key)
        return self.index.arrays["box"][self.index.rows(self.index.numbers[key])]

    def _within(self, key: str, box: Box) -> Box:
        size = self._photo(key).size
        x0, y0, x1, y1 = rounded(min(max(side, 0), size[n % 2]) for n, side in enumerate(box))
        if not (math.isfinite(x0 + y0 + x1 + y1) and x0 <= x1 and y0 <= y1):
            raise InputError("a box is four numbers, x0, y0, x1, y1")
        return x0, y0, x1, y1

    def _area(self, key: str, box: Box) -> Box:
        x0, y0, x1, y1 = box = self._within(key, box)
        if min(x1 - x0, y1 - y0) < 1:
            raise InputError("that box holds less than a pixel of the photo; draw a larger one")
        return box

    def _checked(self, name: str) -> str:
        if len(name := plain_name(name)) > LONGEST_NAME:
            raise InputError(f"a name has at most {LONGEST_NAME} characters")
        if is_unnamed(name):
            raise InputError(f"{name!r} is what a category is called without a name; give another")
        return name

    def _category(self, name: str) -> int:
        """The one of that title, which may be new."""
        own = self.store.called(plain_name(name)) or self.store.add(self._checked(name))
        if self.store.is_dropped(own):
            raise InputError(f"{name!r} is dropped; keep it first, or give another name")
        return own

    def _title(self, category: int) -> str:
        return self.store.titles()[category]

    def _name(self, key: str) -> str:
        return self._photo(key).name.replace("\\", "/").rpartition("/")[2]

    def _called(self, items: Sequence[Item]) -> str:
        if len(items) != 1:
            return f"{len(items)} objects"
        category, photo = self.store.root(items[0]["category"]), items[0]["photo"]
        return f"{self._title(category)} in {self._name(photo)}"


NAMES = (
    "accept reject clear delete move draw resize complete empty reopen rename merge separate drop"
)
ACTIONS: dict[str, Callable[..., str]] = {name: getattr(Editor, name) for name in NAMES.split()}
