"""Which photo each label speaks of."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import cycle
from typing import NamedTuple
from unicodedata import normalize

from pgmm._runtime.errors import InputError
from pgmm.features.images.decoding import UnreadablePhotoError
from pgmm.features.images.duplicates import are_copies, thumbnail
from pgmm.features.images.files import PHOTO_SUFFIXES, digest_of, read_photo
from pgmm.features.tables.frame import warn
from pgmm.labels.label import Label, Origin

SHOWN = 5
ROBOFLOW = re.compile(r"(.+?)(_(?i:jpe?g|png|bmp|webp|tiff?))?\.rf\.\w{20,}")
LABEL_STUDIO = re.compile(r"[0-9a-f]{8}-(.+)")  # its prefix to an upload

PathParts = tuple[str, ...]
Reference = tuple[str, Origin]  # what a label calls its photo, and what else its file tells


class _Match(NamedTuple):
    """The photos that a reference may mean.

    Attributes:
        steps: the reference's path, without a suffix, after a mark of whether it is absolute.
        shared: how many of the last steps the photos' paths have too; all, if it is the very file.
        named: how many steps the label itself gives.
    """

    photos: Sequence[int]
    steps: PathParts
    shared: int
    named: int

    @property
    def prefix(self) -> PathParts:
        """The steps that the photos' paths lack, which a set that has moved has left behind."""
        return self.steps[: max(len(self.steps) - self.shared, 1)]

    def agrees_with(self, other: "_Match") -> bool:
        """Whether one path is the end of the other."""
        length = min(len(self.steps), len(other.steps)) - 1
        return self.steps[-length:] == other.steps[-length:]


def _steps(path: str) -> PathParts:
    steps = normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(step for step in steps if step not in ("", ".", ".."))


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in PHOTO_SUFFIXES else name


def _without_suffix(steps: PathParts) -> PathParts:
    return (*steps[:-1], *map(_stem, steps[-1:]))


class _Photos:
    """Finds photos by their files, their content, or the ends of their paths."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.by_file = names, defaultdict[str, list[int]](list)
        self.by_ending = defaultdict[PathParts, list[int]](list)
        self._listings: dict[str, dict[str, str]] = {}
        for real, number in {os.path.realpath(name): n for n, name in enumerate(names)}.items():
            steps = _steps(os.path.abspath(names[number]))
            for file in {real, _stem(real)}:
                self.by_file[file].append(number)
            for own in {steps, _without_suffix(steps)}:
                for first in range(len(own)):
                    self.by_ending[own[first:]].append(number)

    @cached_property
    def by_digest(self) -> dict[str | None, Iterator[int]]:
        """Copies of one file are given out in turn."""
        found = defaultdict(list)
        for number, name in enumerate(self.names):
            found[digest_of(name)].append(number)
        return {digest: cycle(numbers) for digest, numbers in found.items()}

    def find(self, key: str, origin: Origin, uploads: bool) -> _Match:
        """Find a label's photo. With ``uploads``, its name may have Label Studio's prefix."""
        own, absolute = _steps(key), re.match(r"[/\\]|[A-Za-z]:", key)
        path = own if absolute else (*origin.folders, *own)
        steps = ("/" if absolute else ".", *_without_suffix(path))
        if "\0" in key or not own:
            return _Match([], steps, 0, 0)
        if same := self._same_file(key, origin):
            return _Match(same, steps, len(steps), len(own))
        photos, shared = self._by_longest_ending(path)
        if not photos:
            names = (*_former_names(_stem(own[-1]), uploads), *_steps(origin.stated)[-1:])
            endings = (self._by_longest_ending((*path[:-1], name)) for name in names)
            photos, shared = next((each for each in endings if each[0]), ([], 0))
        places = (*origin.places, *[key] * (len(own) > 1))
        if len(photos) == 1 and (copy := next(filter(None, map(self._file_at, places)), None)):
            photos, shared = photos if _look_alike(copy, self.names[photos[0]]) else [], len(steps)
        return _Match(photos, steps, shared, len(own))

    def _same_file(self, key: str, origin: Origin) -> Sequence[int]:
        if key[0] == "#" and key[1:].isdecimal() and int(key[1:]) < len(self.names):
            return [int(key[1:])]
        for place in filter(None, (*origin.places, origin.original)):
            if numbers := self.by_file.get(os.path.realpath(place.replace("\0", ""))):
                return numbers
        if origin.original and (copies := self.by_digest.get(origin.original)):
            return [next(copies)]
        beside = any(map(self._file_at, origin.places))
        return [] if beside else self.by_file.get(os.path.realpath(key), [])

    def _by_longest_ending(self, path: PathParts) -> tuple[Sequence[int], int]:
        path = path if path[-1:] in self.by_ending else _without_suffix(path)
        endings = (path[first:] for first in range(len(path)))
        return next(((self.by_ending[e], len(e)) for e in endings if e in self.by_ending), ([], 0))

    def _file_at(self, place: str) -> str | None:
        """The photo there, whose suffix the place may lack."""
        folder, name = os.path.split(place)
        if folder not in self._listings:
            self._listings[folder] = {}
            with suppress(OSError, ValueError):
                photos = [each for each in os.listdir(folder or ".") if _stem(each) != each]
                self._listings[folder] = {k: own for own in photos for k in (own, _stem(own))}
        found = self._listings[folder].get(name)
        return found and os.path.join(folder, found)


def _former_names(stem: str, uploads: bool) -> Iterator[str]:
    if roboflow := ROBOFLOW.fullmatch(stem):
        yield (stem := roboflow[1])
    if uploads and (upload := LABEL_STUDIO.fullmatch(stem)):
        yield upload[1]


def _look_alike(copy: str, photo: str) -> bool:
    """A set's own picture may be a smaller copy of a namesake, or another picture altogether."""
    try:
        first, second = (thumbnail(read_photo(each)) for each in (copy, photo))
    except UnreadablePhotoError:
        return False
    return bool((first == second).all() or are_copies(first, second[None])[0])


def match_labels(
    labels: Sequence[Label], names: Sequence[str], all_wanted: bool = True
) -> dict[int, list[Label]]:
    """Each photo's labels, by its number. Those that fit several photos are named.

    So are those that fit none, if they are ``all_wanted``.
    """
    groups, photos = defaultdict[str, dict[Reference, None]](dict), _Photos(names)
    for label in labels:
        groups[label.origin.group][label.key, label.origin] = None
    known = {k: v for own in groups.values() for k, v in _matched(photos, own).items()}
    found = defaultdict(list)
    for label in labels:
        if len(numbers := known[label.key, label.origin]) == 1:
            found[numbers[0]].append(label)
    lost = [*dict.fromkeys(_called(*own) for own, numbers in known.items() if not numbers)]
    unsure = [*dict.fromkeys(_called(*own) for own, numbers in known.items() if len(numbers) > 1)]
    if not found:
        raise InputError(
            f"no label fits one photo, of those for {some(lost + unsure)}; give each photo's "
            "path, or as much of its end as tells it from the others"
        )
    warn_of(lost * all_wanted, "photos in the labels are not among the images")
    warn_of(unsure, "names in the labels fit several photos, so give more of their paths")
    return dict(found)


def _matched(photos: _Photos, references: Iterable[Reference]) -> dict[Reference, Sequence[int]]:
    """A set moves as a whole, so a path that must lose more of its start than others is absent.

    Of two paths that lead to one photo, only the one that shares more of it can be right.
    """
    stems = (_steps(key)[-1:] for key, _ in references)
    uploads = any(LABEL_STUDIO.match(own[0]) and not own[0][:8].isdigit() for own in stems if own)
    matches = {each: photos.find(*each, uploads) for each in references}
    single = {each: match for each, match in matches.items() if len(match.photos) == 1}
    prefixes = {match.prefix for match in single.values()}
    with_folders = {match.prefix for match in single.values() if match.shared > 1}
    claims = defaultdict(list)
    for match in single.values():
        claims[match.photos[0]].append(match)
    winners = {photo: _winner(own) for photo, own in claims.items()}

    def holds(match: _Match) -> bool:
        others = with_folders if match.shared >= match.named else prefixes
        if any(match.prefix[:length] in others for length in range(1, len(match.prefix))):
            return False
        winner = winners[match.photos[0]]
        return match.shared == len(match.steps) or bool(winner and winner.agrees_with(match))

    return {k: m.photos if k not in single or holds(m) else [] for k, m in matches.items()}


def _winner(claims: Sequence[_Match]) -> _Match | None:
    best = max(claims, key=lambda match: (match.shared, len(match.steps)))
    tied = (match for match in claims if match.shared == best.shared < len(match.steps))
    return best if all(map(best.agrees_with, tied)) else None


def _called(key: str, origin: Origin) -> str:
    return "/".join([*origin.folders, key])


def some(items: Sequence[str]) -> str:
    """The first few, for a message."""
    return "; ".join(items[:SHOWN]) + f"; and {len(items) - SHOWN} more" * (len(items) > SHOWN)


def warn_of(items: Sequence[str], what: str) -> None:
    """Count them and name a few, if there are any."""
    if items:
        warn(f"{len(items)} {what}: {some(items)}")
