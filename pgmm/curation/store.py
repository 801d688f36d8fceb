"""All that people have said of a run: labels, complete photos, and edits of its categories.

A category has an id for good, so a label follows its name, and any edit can be taken back.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pgmm.detection.label_map import is_unnamed, unnamed
from pgmm.features.attributed import Box
from pgmm.labels.label import Label

MOST_STEPS = 1000  # that can be undone
DIGITS = 3  # of a box's sides


class Category(NamedTuple):
    """``into`` is the id of the category that it was merged into."""

    name: str | None = None
    into: int | None = None
    dropped: bool = False


class StoredLabel(NamedTuple):
    """A ``Label`` of a category's id. It ``replaces`` the finding from whose box it was moved."""

    category: int
    box: Box | None
    rejected: bool = False
    dropped: bool = False
    difficult: bool = False
    crowd: bool = False
    replaces: Box | None = None


class Photo(NamedTuple):
    """Its name and size, and what was said of it."""

    name: str
    size: tuple[int, int]
    labels: tuple[StoredLabel, ...] = ()
    complete: bool = False

    def blank(self) -> "Photo":
        """With nothing said."""
        return Photo(self.name, self.size)

    def without(self, other: "Photo") -> "Photo":
        """With only the labels that the other lacks."""
        return self._replace(labels=tuple(e for e in self.labels if e not in other.labels))


class Step(NamedTuple):
    """An edit, as what differs before and after it. So it is undone amid other changes too."""

    text: str
    categories: dict[int, tuple[Category, Category]]
    photos: dict[str, tuple[Photo, Photo]]


class Binding(NamedTuple):
    """How the categories of the folder's findings and model lead to ids.

    Attributes:
        model, titles: the findings' model and their categories' titles.
        ids: those categories'.
        groups, label_map: each group's id, and the model's label map as it was saved. They are
            empty until a command that reads the model has written the folder.
    """

    model: str | None = None
    titles: Sequence[str] = ()
    ids: Sequence[int] = ()
    groups: Sequence[int | None] = ()
    label_map: Sequence[Any] = ()


@dataclass
class Store:
    """The content of ``labels.json``.

    Attributes:
        photos: by their digests.
        rounds: the held-out figures of each run that had labels, by the categories' ids.
        pending: whether it was edited since the model was learnt.
    """

    categories: dict[int, Category] = field(default_factory=dict)
    photos: dict[str, Photo] = field(default_factory=dict)
    binding: Binding = field(default_factory=Binding)
    done: list[Step] = field(default_factory=list)
    undone: list[Step] = field(default_factory=list)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    pending: bool = False

    def copy(self) -> "Store":
        """One that can be changed alone."""
        lists = {"done": [*self.done], "undone": [*self.undone], "rounds": [*self.rounds]}
        return replace(self, categories={**self.categories}, photos={**self.photos}, **lists)  # type: ignore[arg-type]

    def root(self, category: int) -> int:
        """The category that it now belongs to."""
        while (into := self.categories[category].into) is not None:
            category = into
        return category

    def is_dropped(self, category: int) -> bool:
        """Whether the one that it belongs to is."""
        return self.categories[self.root(category)].dropped

    def titles(self) -> dict[int, str]:
        """What each category is called. One without a name has its number in the findings."""
        order = dict.fromkeys([*self.binding.ids, *self.categories])
        return {own: self.categories[own].name or unnamed(n) for n, own in enumerate(order)}

    def called(self, title: str) -> int | None:
        """The category that has this title, unless it was merged into another."""
        own = (n for n, each in self.titles().items() if each == title)
        return next((n for n in own if self.categories[n].into is None), None)

    def add(self, title: str | None) -> int:
        """A new category's id."""
        new = max(self.categories, default=0) + 1
        self.categories[new] = Category(None if is_unnamed(title) else title)
        return new

    def change(self, category: int, **fields: Any) -> None:
        """Give a category other fields."""
        self.categories[category] = self.categories[category]._replace(**fields)

    def merge(self, category: int, into: int) -> None:
        """The merged category has the name of ``into``, or else that of the other."""
        if (category := self.root(category)) != (into := self.root(into)):
            self.change(into, name=self.categories[into].name or self.categories[category].name)
            self.change(category, into=into)

    def merge_namesakes(self) -> None:
        """Categories with one name are one."""
        first: dict[str, int] = {}
        for own in dict.fromkeys([*self.binding.ids, *self.categories]):
            if (name := self.categories[own].name) and self.root(own) == own:
                self.merge(own, first.setdefault(name, own))

    def learnt(self) -> list[int]:
        """The categories that the model reports, in their order."""
        own = [n for n in self.binding.groups or self.binding.ids if n is not None]
        kept = {self.root(n) for n in own if not self.is_dropped(n)}
        return [n for n in dict.fromkeys(map(self.root, [*self.binding.ids, *own])) if n in kept]

    def reported(self) -> list[int]:
        """Those, and then the ones that only labels show."""
        shown = {e.category for p in self.photos.values() for e in p.labels if not e.rejected}
        labelled = sorted({self.root(own) for own in shown if not self.is_dropped(own)})
        return [*dict.fromkeys([*self.learnt(), *labelled])]

    def in_use(self) -> set[int]:
        """Those that the model or a label has, and the named ones that were merged or dropped."""
        used = {n for n in (*self.binding.ids, *self.binding.groups) if n is not None}
        used |= {each.category for photo in self.photos.values() for each in photo.labels}
        used |= {n for n, own in self.categories.items() if own.name and (own.into or own.dropped)}
        return used | {*map(self.root, used)}

    def labels_of(self, photo: Photo, number: int, titles: Mapping[int, str]) -> list[Label]:
        """As learning takes them. A dropped category's objects are not to be reported."""
        labels = [Label(number, None, complete=True)] * photo.complete
        for each in photo.labels:
            dropped = each.dropped or (self.is_dropped(each.category) and not each.rejected)
            if each.box or not dropped:
                own = titles[self.root(each.category)], each.box, each.rejected, each.difficult
                flags = {"dropped": dropped, "crowd": each.crowd, "complete": photo.complete}
                labels.append(Label(number, *own, **flags))  # type: ignore[arg-type]
        return labels

    def stored(self, labels: Mapping[str, Iterable[Label]]) -> dict[str, tuple[StoredLabel, ...]]:
        """The reverse, for each photo. An object of a dropped category brings that back."""
        named = [e for own in labels.values() for e in own if e.name]
        ids = {str(name): self.called(str(name)) for name in Counter(e.name for e in named)}
        known = {name: self.add(name) if own is None else own for name, own in ids.items()}
        for name in {str(each.name) for each in named if not each.rejected}:
            self.change(known[name], dropped=False)

        def one(e: Label) -> StoredLabel:
            flags = e.rejected, e.dropped, e.difficult, e.crowd
            return StoredLabel(known[str(e.name)], e.box and rounded(e.box), *flags)

        return {key: tuple(one(e) for e in own if e.name) for key, own in labels.items()}

    def put(self, key: str, photo: Photo) -> None:
        """A photo of which nothing is said is not kept."""
        if photo.labels or photo.complete:
            self.photos[key] = photo._replace(labels=tuple(dict.fromkeys(photo.labels)))
        else:
            self.photos.pop(key, None)

    def record(self, text: str, old: "Store") -> bool:
        """Make what has changed since a copy one step, to be undone. Returns whether any has."""
        categories = {
            n: (before, own)
            for n, own in self.categories.items()
            if (before := old.categories.get(n, Category())) != own
        }
        photos: dict[str, tuple[Photo, Photo]] = {}
        for key, photo in (old.photos | self.photos).items():
            if old.photos.get(key) != self.photos.get(key):
                first, second = (each.photos.get(key, photo.blank()) for each in (old, self))
                pair = first.without(second), second.without(first)
                photos |= {key: pair} if pair[0] != pair[1] else {}
        if categories or photos:
            self.done = [*self.done, Step(text, categories, photos)][-MOST_STEPS:]
            self.undone, self.pending = [], True
        return bool(categories or photos)

    def undo(self, redo: bool = False) -> str | None:
        """Take the last step back, or make it again. Returns its text, if there was one."""
        source, target = (self.undone, self.done) if redo else (self.done, self.undone)
        if not source:
            return None
        target.append(step := source.pop())
        for own, pair in step.categories.items():
            self.categories[own] = pair[redo]._replace(into=None)
        for own, pair in step.categories.items():
            if (into := pair[redo].into) is not None and self.root(into) != own:
                self.change(own, into=into)
        for key, photos in step.photos.items():
            old, new = photos[not redo], photos[redo]
            now = self.photos.get(key, new.blank()).without(old)
            complete = now.complete if old.complete == new.complete else new.complete
            self.put(key, now._replace(labels=now.labels + new.labels, complete=complete))
        self.merge_namesakes()
        self.pending = True
        return step.text


def rounded(box: Iterable[float]) -> Box:
    """As it is stored."""
    x0, y0, x1, y1 = (round(float(side), DIGITS) for side in box)
    return x0, y0, x1, y1
