"""Learning from complete photos: each name is a category, and the rest is background."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, warn
from pgmm._runtime.progress import Progress
from pgmm.detection.label_map import LabelMap, is_unnamed
from pgmm.features.photo_set import PhotoSet
from pgmm.features.token_grid import TokenGrid
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.supervision import labelled_photo
from pgmm.grammar.teaching import Lessons, held_out
from pgmm.grammar.token_grammar import Lower, grammar_above
from pgmm.grammar.token_learning import MOST_PARTS, origin_of
from pgmm.objects.examples import LabelledPhoto
from pgmm.objects.ownership import GROUPS
from pgmm.objects.vocabulary import ownership_of_boxes


def initialise_on_boxes(
    photos: PhotoSet, config: Configuration, progress: Progress
) -> InitialModel:
    """Each name is a category. Some photos are held out until the weights are fitted on them."""
    origin = origin_of(config.extractor, photos[:1].read()[0].descriptor.shape[1])
    names, labelled = _labelled(photos, config, origin)
    held = held_out(labelled, np.random.default_rng(config.seed))

    progress("Learning parts", 0, None)
    kept = [photo for photo in labelled if photo not in held]
    parts = min(config.pursuit.max_nodes, MOST_PARTS)
    ownership, regions = ownership_of_boxes(kept, origin, parts, config.seed)
    keys = [number if is_unnamed(name) else name for number, name in enumerate(names)]
    label_map = LabelMap.of([key for key in keys for _ in range(GROUPS)])
    none, start = np.zeros((0, len(origin))), config.start
    old = start.label_map if start and start.from_boxes else None
    earlier = [[*old.titles, None][category] for category in old.of_group[::GROUPS]] if old else []
    before = [earlier.index(name) if name in earlier else -1 for name in names]
    same = bool(earlier) and start is not None and start.extractor == config.extractor
    lessons = Lessons(labelled, held, none, none, before if same else ())
    lower = Lower(ownership, regions, "self", [], label_map, [], lambda _: lessons)
    return grammar_above(lower, config, progress)


def _labelled(
    photos: PhotoSet, config: Configuration, origin: Array
) -> tuple[list[str], list[LabelledPhoto]]:
    """The names that have boxes, those of a start first, and the photos that say anything."""
    own = [config.labels[source.name] for source in photos.sources]
    boxed = {
        e.name for each in own for e in each if e.name and e.box and not (e.rejected or e.difficult)
    }
    if not (boxed and any(e.complete for each in own for e in each)):
        raise InputError("no complete photo with a box is usable; check them with pgmm labels")
    before = config.start.label_map.titles if config.start and config.start.label_map else ()
    if lost := [name for name in before if not (name in boxed or is_unnamed(name))]:
        raise InputError(
            f"the start has the categories {lost}, which the labels do not box, and complete "
            "photos teach only what is boxed; box some, or give --partial (complete=False)"
        )
    if unnamed := sum(name not in boxed for name in before):
        warn(f"the start's {unnamed} categories without a box are not kept; --partial keeps them")
    if unboxed := sorted({e.name for each in own for e in each if e.name and not e.box} - boxed):
        warn(f"{unboxed} have no box, and are not learnt; box some, or give --partial")
    names, found = (
        [*dict.fromkeys([*(name for name in before if name in boxed), *sorted(boxed)])],
        [],
    )

    for source, features, labels in zip(photos.sources, photos.read(), own, strict=True):
        grid = TokenGrid.of(features, origin, salient=False)
        photo = labelled_photo(
            config.sources[source.name], grid, labels, lambda e: names.index(str(e.name))
        )
        found += [photo] * bool(photo.complete or photo.given or len(photo.rejected))
    return names, found
