"""Carrying the names and edits of categories to a model that was learnt afresh."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pgmm._runtime.errors import InputError
from pgmm.curation.binding import OVERLAP
from pgmm.detection.label_map import Key, LabelMap
from pgmm.detection.records import Detection
from pgmm.detection.truth import intersection_over_union
from pgmm.grammar.detector import Detector

UNTOUCHED = -1  # the vote for a category that nobody edited


def edited_keys(detector: Detector) -> dict[int, Key]:
    """The key of each group whose category was named, merged, split or dropped."""
    label_map, kinds = detector.label_map, detector.groups.kinds.tolist()
    pairs = {*zip(kinds, label_map.of_group, strict=True)}
    halves, members = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    return {
        group: label_map.key(group)
        for group, (kind, category) in enumerate(zip(kinds, label_map.of_group, strict=True))
        if not isinstance(label_map.key(group), int) or halves[kind] > 1 or members[category] > 1
        if kind >= 0
    }


def inherited_label_map(
    old: Detector,
    before: Sequence[Detection],
    new: Detector,
    after: Sequence[Detection],
    labelled: Collection[str | None],
) -> LabelMap:
    """Each new group without a name takes the edit that most of its objects had.

    Args:
        before, after: the findings in the same photos, of the old model without its edits, and of
            the new model.
        labelled: the names that labels hold, and so are not lost if no category has them.
    """
    edits, label_map = edited_keys(old), new.label_map
    votes, by_category = (defaultdict[int, Counter[Key]](Counter) for _ in range(2))
    for earlier, record in zip(before, after, strict=True):
        for found in label_map.shown(record.objects):
            overlaps = [intersection_over_union(o.box, found.box) for o in earlier.objects]
            if max(overlaps, default=0) >= OVERLAP:
                other = earlier.objects[overlaps.index(max(overlaps))]
                vote = {
                    edits.get(other.group or 0, UNTOUCHED): found.probability * other.probability
                }
                votes[found.group or 0].update(vote)
                by_category[found.category].update(vote)

    def key_of(group: int) -> Key:
        category, key = label_map.of_group[group], label_map.key(group)
        if not isinstance(key, int):
            return key
        usual = [winner for winner, _ in by_category[category].most_common(1)] or [UNTOUCHED]
        [(winner, _)] = (Counter({usual[0]: 0.5}) + votes[group]).most_common(1)
        return UNTOUCHED - 1 - category if winner == UNTOUCHED else winner

    keys = [*map(key_of, range(len(label_map.of_group)))]
    renamed = {key for n, own in by_category.items() if label_map.names[n] for key in own}
    names = {key for key in edits.values() if isinstance(key, str)}
    if lost := sorted(names - {*keys, *renamed, *labelled}):
        raise InputError(
            f"no category that was now found is the earlier run's {', '.join(map(repr, lost))}, so "
            "that run is left as it was; give it as --start, or give another folder"
        )
    order = [key for n, name in enumerate(old.label_map.names) if (key := name or n) in keys]
    return LabelMap.of(keys, first=order)
