"""The first objects of a folder, from which its guide learns: labels, and the surest regions."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.detection.truth import intersection_over_union
from pgmm.features.attributed import Box
from pgmm.inference.scene.boxes import SAME, area, common_area
from pgmm.objects.blobs import Region
from pgmm.objects.evidence import NATS
from pgmm.objects.examples import LabelledPhoto
from pgmm.objects.extent import FINER, box_around, covered_by
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parser

BEST = 1 / 3  # the share of a category's regions that are cut out, however they parse
RELIABLE = 0.25  # the share of a category's labelled boxes that its regions must find
COVERED = 0.3  # the share of a region's box, in labelled boxes, from which those replace it


def well_parsed(regions: Sequence[Region], ownership: Ownership, parser: Parser) -> set[Region]:
    """Those that show their category's parts in place, as scenery and groups of objects do not."""
    ratios = [
        parse.evidence if parse else -np.inf for parse in parser.best(ownership.blobs(regions))
    ]
    odds = np.array([region.log_odds for region in regions]) + np.divide(ratios, NATS)
    categories, kept = np.array([region.category for region in regions]), odds > 0
    for category in np.unique(categories):
        own = np.flatnonzero(categories == category)
        kept[own[np.argsort(-odds[own])[: math.ceil(BEST * len(own))]]] = True
    return {*compress(regions, kept)}


def with_findings(
    photos: Sequence[LabelledPhoto],
    regions: Sequence[Sequence[Region]],
    sure: Container[Region],
    single: Container[Region] = (),
) -> tuple[list[LabelledPhoto], list[Region]]:
    """The photos with their ``sure`` regions as boxes, and those regions. Others are ignored.

    They get outlines too, by which the ``single`` ones are cut out for composed scenes.

    The labels check the regions. Those of a crowd, or of classes that divide one object between
    them, miss the labelled boxes, and then only the labels teach that category.
    """
    boxes, hits = [[*map(box_around, own)] for own in regions], defaultdict(list)
    for photo, outlines in zip(photos, boxes, strict=True):
        for box, category in zip(photo.boxes, photo.categories, strict=True):
            hits[category].append(any(intersection_over_union(box, b) >= SAME for b in outlines))
    # One hit is assumed, so that a single label that was missed silences no category.
    unreliable = {k for k, own in hits.items() if (sum(own) + 1) / (len(own) + 1) < RELIABLE}
    taught, found = [], list[Region]()
    for photo, own, outlines in zip(photos, regions, boxes, strict=True):
        labels = np.concatenate([photo.boxes, photo.rejected])
        plain, doubtful = (list[tuple[Region, Box]]() for _ in range(2))
        for region, box in zip(own, outlines, strict=True):
            if not (photo.complete or _covered(box, labels)):
                is_sure = region in sure and region.category not in unreliable
                (plain if is_sure else doubtful).append((region, box))
        rows, columns = (FINER * side for side in photo.grid.shape)
        owners = np.full((rows, columns), -1, np.int16)
        for number, (region, _) in enumerate(plain, photo.given):
            owners[covered_by(region, (columns, rows))] = number
        found += [region for region, _ in plain]
        photo = replace(
            photo,
            boxes=np.vstack([photo.boxes, *(box for _, box in plain)]),
            categories=np.append(photo.categories, [r.category for r, _ in plain]).astype(int),
            ignored=np.vstack([photo.ignored, *(box for _, box in doubtful)]),
            owners=owners,
            single=tuple(n for n, (r, _) in enumerate(plain, photo.given) if r in single),
        )
        taught.append(photo)
    return taught, found


def _covered(box: Box, labels: Array) -> bool:
    own = torch.tensor(box, dtype=torch.float64)
    return bool(common_area(own, torch.from_numpy(labels)).sum() > COVERED * area(own))
