"""How the names of a start without an ownership layer reach the new model."""

from collections import Counter, defaultdict
from dataclasses import replace

from pgmm.detection.label_map import DROPPED, LabelMap
from pgmm.features.attributed import Extractor
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.detector import Detector

VOTERS = 200  # photos


def named_like(start: Detector, new: Detector, extractor: Extractor, photos: PhotoSet) -> Detector:
    """Each aspect gets the category that the start gives to most of its photos."""
    if start.edited is None:
        return new
    some = photos.sample(VOTERS, 0).read()
    votes: dict[int, Counter[str | int | None]] = defaultdict(Counter)
    plain = (replace(each, edited=None) for each in (start, new))
    records = (
        each.scan(some, extractor, min_probability=0, max_objects=1, min_further=1)
        for each in plain
    )
    for before, after in zip(*records, strict=True):
        if after.probability >= 0.5 and after.objects:
            known = before.probability >= 0.5 and before.objects
            own = DROPPED - after.objects[0].category
            votes[after.objects[0].aspect][start.edited.key(known[0].aspect) if known else own] += 1
    own_keys = (DROPPED - category for category in new.categories)
    keys = [votes[n].most_common(1)[0][0] if votes[n] else own for n, own in enumerate(own_keys)]
    return replace(new, edited=LabelMap.of(keys))
