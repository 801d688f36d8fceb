"""Keeping a store's categories and a model's in step, through edits of either and new rounds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pgmm._runtime.errors import warn
from pgmm.curation.corrections import findings_of, id_of, key_of, overlaps
from pgmm.curation.store import Category, Store
from pgmm.detection.label_map import DROPPED, Key, LabelMap, is_unnamed, unnamed
from pgmm.detection.records import Detection

OVERLAP = 0.3  # the IoU from which the findings of two models are of one object

Votes = defaultdict[int, Counter[int]]
"""For each group, how much of it had each id."""


def as_saved(label_map: LabelMap) -> list[list[object]]:
    """As a binding holds it."""
    return [[*label_map.of_group], [*label_map.names]]


def label_map_of(store: Store) -> LabelMap | None:
    """The model's, with all the store's edits, unless those leave it no category."""

    def key(own: int | None) -> Key:
        if own is None or store.is_dropped(own):
            return None
        return store.categories[store.root(own)].name or store.root(own)

    keys = [*map(key, store.binding.groups)]
    return LabelMap.of(keys, [*map(key, store.learnt())]) if any(keys) else None


def renumber(store: Store) -> None:
    """Close the gaps that merges and drops leave, for findings that are about to be written."""
    store.binding = store.binding._replace(ids=(ids := store.reported()))
    store.binding = store.binding._replace(titles=[*map(store.titles().get, ids)])  # type: ignore[list-item]


def is_bound(store: Store, label_map: LabelMap, records: Sequence[Detection]) -> bool:
    """Whether the model's categories are still those that the findings were written under."""
    if store.binding.label_map:
        return store.binding.label_map == as_saved(label_map)
    found = [each for record in records for each in findings_of(record)]
    known = all(each.group in range(len(label_map.of_group)) for each in found)
    same = [*store.binding.titles] == label_map.titles
    return known and same and found == label_map.shown(found)


def bind_groups(store: Store, label_map: LabelMap, records: Sequence[Detection]) -> None:
    """Give each group of the findings' own model its id. An edit of that file overrides."""
    if not is_bound(store, label_map, records):
        votes: Votes = defaultdict(Counter)
        for found in (each for record in records for each in findings_of(record)):
            if (own := id_of(store, found.category, found.group)) is not None:
                votes[found.group or 0][own] += 1
        _bind(store, store.copy(), label_map, votes)
    elif not store.binding.groups:
        ids = store.binding.ids
        groups = [None if own == DROPPED else ids[own] for own in label_map.of_group]
        store.binding = store.binding._replace(groups=groups)


def follow_edit(store: Store, before: LabelMap, after: LabelMap) -> None:
    """Make the edit that led from one label map of the bound model to another."""
    groups, heirs, names = [*store.binding.groups], dict[int, int](), dict[int, str]()
    halves: dict[int, int] = {}
    for number, name in enumerate(before.names):
        members = [group for group, own in enumerate(before.of_group) if own == number]
        heir, own = min(after.of_group[g] for g in members), groups[members[0]]
        assert own is not None
        if heir == DROPPED:
            store.change(store.root(own), dropped=True)
            continue
        store.merge(own, heirs.setdefault(heir, own))
        if (new := after.names[heir]) and new != name:
            names[own] = new
        for group in (g for g in members if after.of_group[g] != heir):
            half = after.of_group[group]
            groups[group] = halves[half] = halves.get(half) or store.add(after.names[half])
    for own, new in names.items():
        store.change(store.root(own), name=None if is_unnamed(new) else new)
    store.binding = store.binding._replace(groups=groups)
    store.merge_namesakes()


def bind_round(
    store: Store,
    taught: Store,
    label_map: LabelMap,
    old: Sequence[Detection],
    new: Sequence[Detection],
    grown: bool,
) -> None:
    """Bind a new model, by the names that it was ``taught`` and by where its findings lie.

    The store may have been edited meanwhile. Labels of a category that has no name follow the
    findings in their place. Where the model has ``grown`` from labels, the categories keep their
    order, and one that a name has spread over counts as merged, so that it can be separated.
    """
    earlier = {key_of(record): findings_of(record) for record in old}
    votes, followed = (defaultdict[int, Counter[int]](Counter) for _ in range(2))
    for record in new:
        photo, found = store.photos.get(key := key_of(record)), findings_of(record)
        labels = [e for e in photo.labels if e.box and not e.rejected] if photo else []
        known = [(each.box, each.category, 1.0) for each in labels] + [
            (each.box, own, each.probability)
            for each in earlier.get(key, ())
            if (own := id_of(store, each.category, each.group)) is not None
        ]
        same = overlaps([each.box for each in found], [each[0] for each in known]) >= OVERLAP
        for each, row in zip(found, same, strict=True):
            if row.any():
                _, own, weight = known[first := int(row.argmax())]
                votes[each.group or 0].update({own: weight * each.probability})
                followed[store.root(own)].update({each.group or 0: int(first < len(labels))})
    order = [*store.binding.ids]
    _bind(store, taught, label_map, votes)
    if grown:
        _keep_apart(store, votes, order)
    learnt, groups = store.learnt(), store.binding.groups
    for own, counts in followed.items():
        [(group, count)] = counts.most_common(1)
        free = own not in learnt and not (store.categories[own].name or store.is_dropped(own))
        if free and count and (into := groups[group]) is not None and not store.is_dropped(into):
            store.merge(own, into)


def _keep_apart(store: Store, votes: Mapping[int, Counter[int]], order: Sequence[int]) -> None:
    ids, groups, titles = store.binding.ids, [*store.binding.groups], store.titles()
    for group, now in enumerate(groups):
        for own, _ in votes[group].most_common(1) if now and store.categories[now].name else ():
            if own in order and own not in ids and store.categories[own] == Category():
                store.merge(own, now or own)
                warn(
                    f"the labels of {titles[now or own]!r} have spread to the earlier "
                    f"{unnamed(order.index(own))}; if those differ, separate and name them"
                )
            groups[group] = own if store.root(own) == now else now
    places = {own: number for number, own in enumerate(dict.fromkeys([*order, *ids]))}
    store.binding = store.binding._replace(ids=sorted(ids, key=places.__getitem__), groups=groups)


def _bind(
    store: Store, taught: Store, label_map: LabelMap, votes: Mapping[int, Counter[int]]
) -> None:
    """A group keeps the id that most of it had, where that is a part of its category."""

    def root(own: int) -> int:
        return (taught if own in taught.categories else store).root(own)

    def was(own: int) -> tuple[str | None, bool]:
        return (taught if own in taught.categories else store).categories[root(own)][::2]

    ids: list[int] = []
    for number, name in enumerate(label_map.names):
        members = (votes[g] for g, own in enumerate(label_map.of_group) if own == number)
        likely = [root(own) for own, _ in sum(members, Counter[int]()).most_common()]
        if name and not is_unnamed(name):
            own = taught.called(name) or store.called(name)
        else:
            own = next((n for n in likely if was(n) == (None, False) and n not in ids), None)
        ids.append(own or store.add(name))
    groups: list[int | None] = []
    for group, number in enumerate(label_map.of_group):
        likely = [own for own, _ in votes[group].most_common()]
        if number == DROPPED:
            groups.append(next((own for own in likely[:1] if was(own)[1]), None))
        else:
            groups.append(next((own for own in likely if root(own) == ids[number]), ids[number]))
    store.binding = store.binding._replace(ids=ids, groups=groups)
