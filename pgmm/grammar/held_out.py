"""How a model does on the labelled photos that were held out of its guide's training."""

from collections.abc import Sequence
from typing import Any

from pgmm._runtime.errors import warn
from pgmm.detection.truth import best_overlap, class_figures
from pgmm.grammar.token_detector import TokenDetector
from pgmm.grammar.token_files import checked_figures
from pgmm.labels.label import Label
from pgmm.objects.evidence import Proposed
from pgmm.objects.examples import LabelledPhoto
from pgmm.objects.known import TOUCHING
from pgmm.objects.ownership import GROUPS

FAILING = 0.5  # a held-out precision or recall


def held_out_figures(
    detector: TokenDetector, photos: Sequence[LabelledPhoto], found: Sequence[Proposed]
) -> dict[str, Any] | None:
    """In a partly labelled photo, only the findings that touch a labelled box are judged."""
    label_map, objects, labels = detector.label_map, [], []
    names = label_map.titles
    for photo, record in zip(photos, detector.records([""] * len(photos), found), strict=True):
        categories = [label_map.of_group[GROUPS * k] for k in photo.categories[: photo.given]]
        pairs = zip(categories, photo.boxes, strict=False)
        true = [Label("", names[category], box) for category, box in pairs if category >= 0]
        own = [o for o in record.objects if photo.complete or best_overlap([o], true) > TOUCHING]
        objects.append(own)
        ignored = photo.ignored if photo.complete else ()
        labels.append(true + [Label("", n, box, difficult=True) for box in ignored for n in names])
    figures = {"photos": len(photos), "classes": class_figures(objects, labels, names)}
    return checked_figures(figures) if photos else None


def say_how_it_did(detector: TokenDetector) -> None:
    """Warn of the named classes that fail, and of those that nothing checks."""
    if detector.held_out is None:
        warn(
            "no photo could be held out, so the model is unchecked and its probabilities may be "
            "too high; box every object in more photos, with each class in at least two"
        )
        return
    classes, names = detector.held_out["classes"], filter(None, detector.label_map.names)
    if unchecked := [name for name in names if name not in classes]:
        warn(
            f"no held-out photo shows {', '.join(map(repr, unchecked))}, so the model is unchecked "
            "on these; box every object in more photos that show them"
        )
    if failing := [
        n for n, own in classes.items() if min(own["precision"], own["recall"]) < FAILING
    ]:
        warn(
            f"the model is failing on {', '.join(map(repr, failing))}: in the held-out photos it "
            "misses over half of them, or is wrong over half of the time; box every object in "
            "more photos that show these"
        )
