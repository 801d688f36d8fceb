"""From labels, and from a model that learning goes on from, to what the lower layer observes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.detection.label_map import LabelMap, is_unnamed
from pgmm.features.extraction import Source
from pgmm.features.token_grid import TokenGrid
from pgmm.labels.label import Label
from pgmm.objects.blobs import Region
from pgmm.objects.examples import LabelledPhoto
from pgmm.objects.observed import COVERED, Anchor, Mark, Observed
from pgmm.objects.ownership import GROUPS, STRANGERS, Ownership
from pgmm.objects.salience import completed
from pgmm.objects.vocabulary import BACKGROUND_WORDS

FEWEST_FINDINGS = 5  # from which a start's kind is learnt again


def observed_in(
    grids: Sequence[TokenGrid],
    labels: Mapping[int, Sequence[Label]],
    start: tuple[Ownership, LabelMap] | None,
) -> Observed:
    """What is rejected or dropped is a kind that is learnt, and not reported."""
    own = {
        photo: [label for label in each if not label.difficult] for photo, each in labels.items()
    }
    dropped = {label.name for each in own.values() for label in each if label.dropped}
    anchors: dict[tuple[object, ...], Anchor] = {}
    marks, named = defaultdict(list), defaultdict(list)

    def number(*identity: object, anchor: Anchor) -> int:
        anchors.setdefault(identity, anchor)
        return [*anchors].index(identity)

    for photo, label in ((k, label) for k, each in own.items() for label in each if label.name):
        said = Anchor(None if label.rejected else label.name, label.rejected and not label.dropped)
        anchor = number(label.name, "dropped" if label.dropped else label.rejected, anchor=said)
        if label.box:
            marks[photo].append(Mark.of_box(anchor, grids[photo], label.box))
        else:
            named[photo].append(anchor)
    released, found = [], list[tuple[int, Mark]]()
    for (kind, key), regions in (_findings(grids, *start) if start else {}).items():
        free = [
            (n, r) for n, r in regions if not _contested(r, key, own.get(n, ()), marks.get(n, ()))
        ]
        if key in dropped or (isinstance(key, int) and len(free) < len(regions)):
            released.append(Anchor(key, kinds=(kind,)))
        elif len(free) >= FEWEST_FINDINGS or (key, False) in anchors:
            identity = (key, False) if isinstance(key, str) else (key, "start")
            anchor = number(*identity, anchor=Anchor(key))
            anchors[identity] = anchors[identity]._replace(kinds=(*anchors[identity].kinds, kind))
            found += [(photo, Mark(anchor, region.tokens)) for photo, region in free]
    for photo, mark in found:
        marks[photo].append(mark)
    return Observed([*anchors.values()], dict(marks), dict(named), released)


def _contested(region: Region, key: object, labels: Sequence[Label], marks: Sequence[Mark]) -> bool:
    """Whether boxes cover it, or its photo is named, and otherwise."""
    names = {label.name for label in labels if label.name and not label.box}
    covered = sum(np.isin(region.tokens, mark.tokens).mean() for mark in marks)
    return covered >= COVERED or bool(names and key not in names)


def _findings(
    grids: Sequence[TokenGrid],
    ownership: Ownership,
    label_map: LabelMap,
) -> dict[tuple[int, str | int | None], list[tuple[int, Region]]]:
    """What the start is sure of, by its kind and its category's key."""
    seen = [completed(grid, ownership.salience) for grid in grids]
    numbers, found = {grid: number for number, grid in enumerate(seen)}, defaultdict(list)
    for region in (region for own in ownership.regions(seen, STRANGERS) for region in own):
        photo = numbers[region.grid]
        if ownership.is_sure(region):
            group = ownership.groups([region.look])[0, region.category]
            found[region.category, label_map.key(group)].append((photo, region))
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def not_continued(start: Ownership, label_map: LabelMap, anchors: Sequence[Anchor]) -> list[int]:
    """The start's kinds that hold a category of which these photos show too little."""
    continued = {(kind, anchor.key) for anchor in anchors for kind in anchor.kinds}
    used = np.flatnonzero(start.group_shares.ravel() > 0).tolist()
    return sorted({g // GROUPS for g in used if (g // GROUPS, label_map.key(g)) not in continued})


def label_map_of(anchors: Sequence[Anchor], start: LabelMap | None, kept: list[int]) -> LabelMap:
    """For new kinds, followed by the start's ``kept``. Its categories come first, then names."""
    own = [anchor.key for anchor in anchors]
    plain = [-len(own) - 1 - own.index(key) if is_unnamed(key) else key for key in own]
    keys, order = [key for key in plain for _ in range(GROUPS)], []
    if start:
        keys += [start.key(GROUPS * kind + group) for kind in kept for group in range(GROUPS)]
        order = [key for n, name in enumerate(start.names) if (key := name or n) in keys]
    order += sorted(key for key in keys if isinstance(key, str))
    return LabelMap.of(keys, first=order)


def with_kinds_of(new: Ownership, old: Ownership, kinds: list[int]) -> Ownership:
    """Followed by these kinds of the old layer, as they were, and with its background too."""
    words = {
        site: torch.cat(
            [value, old.words[site][kinds if site.startswith("category") else slice(None)]]
        )
        for site, value in new.words.items()
    }
    shares = words["background.word_probability"]
    shares, order = shares.topk(min(len(shares), 2 * BACKGROUND_WORDS))
    words["background.word_probability"] = shares / shares.sum()
    words["background.word"] = words["background.word"][order]
    names = "looks", "usual", "group_looks", "group_shares"
    return replace(
        new,
        words=words,
        parts={site: torch.cat([v, old.parts[site][kinds]]) for site, v in new.parts.items()},
        **{name: np.concatenate([getattr(new, name), getattr(old, name)[kinds]]) for name in names},
    )


def labelled_photo(
    source: Source, grid: TokenGrid, labels: Sequence[Label], category: Callable[[Label], int]
) -> LabelledPhoto:
    """With the labels that have a box."""

    def boxes(some: Sequence[Label]) -> Array:
        return np.array([each.box for each in some], float).reshape(-1, 4)

    boxed = [each for each in labels if each.box and each.name]
    rejected = [each for each in boxed if each.rejected]
    ignored = [each for each in boxed if each.difficult and not each.rejected]
    true = [each for each in boxed if not (each.rejected or each.difficult)]
    known = boxes(true), np.array([*map(category, true)], int), boxes(ignored), boxes(rejected)
    return LabelledPhoto(source, grid, *known, any(each.complete for each in labels), len(true))
