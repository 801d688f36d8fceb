"""Which photo each label speaks of, and its box in that photo's pixels."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from unicodedata import normalize

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.features.images.files import PHOTO_SUFFIXES
from pgmm.labels.label import Label

SLACK = 2.0  # pixels by which tools round a box beyond its photo
SHOWN = 5

PathSteps = tuple[str, ...]


def _steps(path: str) -> PathSteps:
    steps = normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(step for step in steps if step not in ("", ".", ".."))


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in PHOTO_SUFFIXES else name


class _Photos:
    def __init__(self, names: Sequence[str], keys: Iterable[str]) -> None:
        self.count = len(names)
        self.real = {os.path.realpath(name): number for number, name in enumerate(names)}
        self.steps = [_steps(os.path.abspath(name)) for name in names]
        self.by_stem: dict[str, list[int]] = defaultdict(list)
        for number in self.real.values():
            self.by_stem[_stem(self.steps[number][-1])].append(number)
        self.uses = Counter(_stem(steps[-1]) for key in {*keys} if (steps := _steps(key)))

    def find(self, key: str) -> list[int] | None:
        """The same file; or those whose paths end so; or, if the set has moved, its namesake.

        ``None`` is for a path without its suffix, as YOLO's, whose photo exists and is not here.
        """
        if "\0" in key or not (steps := _steps(key)):
            return []
        if key[0] == "#" and key[1:].isdecimal() and int(key[1:]) < self.count:
            return [int(key[1:])]
        if (real := os.path.realpath(key)) in self.real:
            return [self.real[real]]
        alike = self.by_stem.get(stem := _stem(steps[-1]), [])
        alike = [n for n in alike if self.steps[n][-1] == steps[-1]] or alike
        ending = [n for n in alike if self.steps[n][-len(steps) : -1] == steps[:-1]]
        if ending or not alike:
            return ending
        if len(steps) > 1 and any(os.path.isfile(key + suffix) for suffix in PHOTO_SUFFIXES):
            return None
        return [] if os.path.isfile(key) or self.uses[stem] > 1 else alike


def match_labels(labels: Sequence[Label], names: Sequence[str]) -> dict[int, list[Label]]:
    """Each photo's labels, by its number. Those that fit none, or several, are named."""
    photos, found = _Photos(names, (label.key for label in labels)), defaultdict(list)
    known: dict[tuple[str, ...], list[int]] = {}
    for label in labels:
        if (keys := (*label.aliases, label.key)) not in known:
            answers = (own or [] for own in map(photos.find, keys) if own != [])
            known[keys] = next(answers, [])
        if len(known[keys]) == 1:
            found[known[keys][0]].append(label)
    lost = [keys[-1] for keys, numbers in known.items() if not numbers]
    unsure = [keys[-1] for keys, numbers in known.items() if len(numbers) > 1]
    if not found:
        raise InputError(
            f"no label fits one photo, of those for {_some(lost + unsure)}; give each photo's "
            "path, or as much of its end as tells it from the others"
        )
    _warn(lost, "photos in the labels are not among the images")
    _warn(unsure, "names in the labels fit several photos, so give more of their paths")
    return dict(found)


def placed(by_photo: Iterable[tuple[Sequence[Label], tuple[int, int]]]) -> list[list[Label]]:
    """The labels of photos of these sizes, with their boxes in pixels and within the photo."""
    found, cut, lost = [], [], []
    for labels, (width, height) in by_photo:
        found.append(own := list[Label]())
        for label in labels:
            if label.box is None:
                own.append(label)
                continue
            sides = width, height, width, height
            box = [
                v * side if label.relative else v for v, side in zip(label.box, sides, strict=True)
            ]
            x0, y0, x1, y1 = inside = [
                min(max(v, 0.0), side) for v, side in zip(box, sides, strict=True)
            ]
            where = (
                f"{label.name} at {tuple(map(round, box))} in {label.key}, of {width} by {height}"
            )
            if x1 <= x0 or y1 <= y0:
                lost.append(where)
                continue
            if max(abs(a - b) for a, b in zip(box, inside, strict=True)) > SLACK:
                cut.append(where)
            own.append(replace(label, box=(x0, y0, x1, y1), relative=False))
    _warn(lost, "boxes are empty or outside their photos, and are left out")
    _warn(cut, "boxes reach outside their photos, and are cut to them")
    return found


def _some(items: Sequence[str]) -> str:
    return "; ".join(items[:SHOWN]) + f"; and {len(items) - SHOWN} more" * (len(items) > SHOWN)


def _warn(items: Sequence[str], what: str) -> None:
    if items:
        warnings.warn(f"{len(items)} {what}: {_some(items)}", PgmmWarning, stacklevel=4)
