"""What labels settle before learning: which photos teach, and at which resolution."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm.detection.truth import intersection_over_union
from pgmm.features.attributed import Extractor
from pgmm.features.extraction import Images, Source, extract_sources, list_sources
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.token_grid import TokenGrid
from pgmm.grammar.backgrounds import NAMED
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.token_learning import origin_of
from pgmm.labels.label import Label
from pgmm.labels.placing import place_labels, shape_of
from pgmm.labels.reading import GivenLabels, read_labels
from pgmm.objects.examples import suitable_count
from pgmm.objects.extent import box_around
from pgmm.objects.salience import completed, learn_salience, salient_regions

MEASURED = 100  # photos
FEW_BOXES, STANDING_OUT = 40, 0.6  # the second is a share of them
SMALL = 16  # patches in a box


def with_labels(
    config: Configuration,
    given: GivenLabels,
    images: Images,
    encoding: str | None = None,
    complete: bool | None = None,
) -> Configuration:
    """Read and match them before the work. A start then grows, and small boxes get a finer grid."""
    if not config.layered:
        raise InputError("labels need an ownership layer; use --features dinov2, or such a start")
    sources = list_sources(images)
    by_photo = place_labels(read_labels(given, encoding, complete=complete), sources)
    named = [each for own in by_photo.values() for each in own if each.name]
    if not named:
        raise InputError("no label is left, and the others name nothing; give a name or a box")
    if all(each.difficult for each in named):
        raise InputError(
            "every label is marked iscrowd or difficult, and such boxes are not learnt from; "
            "set that to 0 for single objects"
        )
    names = {each.name for each in named if not (each.rejected or each.difficult)}
    if len(names) > (config.categories or len(names)):
        message = f"names are never joined, so there are {len(names)} categories or more"
        warnings.warn(message, PgmmWarning, stacklevel=4)
    whole = {n for n, own in by_photo.items() if any(each.complete for each in own)}
    if not any(e.box and not (e.rejected or e.difficult) for n in whole for e in by_photo[n]):
        whole = set()  # photos that only list nothing teach no object
    elif _stand_out({n: by_photo[n] for n in whole}, names, sources, config):
        whole = set()
    by_photo = {n: own for n, own in by_photo.items() if n in whole or any(e.name for e in own)}
    config = replace(
        config, labels={sources[n].name: own for n, own in by_photo.items()}, grows=True
    )
    if whole:
        usual = isinstance(config.background, str) and config.background in NAMED
        if not usual or (config.categories or 0) > len(names):
            raise InputError(
                "in complete photos the names are the categories, and the rest is background; "
                "leave out --categories and --background, or give --partial (complete=False)"
            )
        config = replace(config, complete=True)
    return replace(config, extractor=_at_suitable_resolution(config, by_photo, sources))


def _stand_out(
    by_photo: Mapping[int, Sequence[Label]],
    names: Collection[str | None],
    sources: Sequence[Source],
    config: Configuration,
) -> bool:
    """Whether these are a few boxes of one class, which are just what is salient in their photos.

    The ownership layer then finds more than a guide would, since every photo teaches it.
    """
    boxes = {n: [e.box for e in own if e.box and not e.rejected] for n, own in by_photo.items()}
    few = max(len(boxes), sum(map(len, boxes.values()))) < FEW_BOXES
    if len(names) > 1 or not few or config.patches or (config.start and config.start.from_boxes):
        return False
    read = zip(boxes, extract_sources([sources[n] for n in boxes], config.extractor), strict=True)
    if not (photos := {n: item.features for n, item in read if item.features}):
        return False
    origin = origin_of(config.extractor, next(iter(photos.values())).descriptor.shape[1])
    grids = {n: TokenGrid.of(photo, origin) for n, photo in photos.items()}
    usual, found, boxed = learn_salience([*grids.values()], []), list[bool](), list[bool]()
    for number, grid in grids.items():
        regions = sorted(salient_regions(completed(grid, usual)), key=lambda r: -len(r.tokens))
        same = [
            [intersection_over_union(box_around(r), b) >= 0.5 for b in boxes[number]]
            for r in regions
        ]
        found += [any(own[n] for own in same) for n in range(len(boxes[number]))]
        boxed += [any(own) for own in same[:1]]
    return bool(found and boxed and min(np.mean(found), np.mean(boxed)) >= STANDING_OUT)


def _at_suitable_resolution(
    config: Configuration, by_photo: Mapping[int, Sequence[Label]], sources: Sequence[Source]
) -> Extractor:
    if not isinstance(extractor := config.extractor, Dinov2):
        return extractor
    if config.patches or extractor.count != Dinov2.count or (config.start and not config.complete):
        return extractor.at(extractor.count) if config.complete else extractor
    areas = [
        (box[2] - box[0]) * (box[3] - box[1]) / math.prod(shape[:2])
        for n in [n for n, own in by_photo.items() if any(each.box for each in own)][:MEASURED]
        if (shape := shape_of(sources[n].image))
        for each in by_photo[n]
        if (box := each.box)
    ]
    if config.complete and all(sources[n].has_pixels for n in by_photo):
        return extractor.at(suitable_count(areas))
    small = areas and np.quantile(areas, 0.75) * extractor.count < SMALL
    return extractor.zoomed() if small else extractor
