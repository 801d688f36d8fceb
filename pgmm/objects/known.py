"""Photos whose objects are known, as the observations that fit the scene program's weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Extractor
from pgmm.inference.scene.boxes import SAME, area, common_area, iou
from pgmm.inference.scene.posterior import SceneModel, matches
from pgmm.models.scene.program import OWNER, Candidates, Known
from pgmm.objects.candidates import Boxes, Seen
from pgmm.objects.evidence import Finder, Nearby, Proposed
from pgmm.objects.examples import LabelledPhoto

MOST_CANDIDATES, MOST_TOKENS = 2000, 2000  # that a model's file keeps
TOUCHING = 0.25  # the IoU with a label from which a candidate in a partly labelled photo is judged


def fitted_scene(
    finder: Finder,
    photos: Sequence[LabelledPhoto],
    members: Array,
    strangers: Array,
    extractor: Extractor,
    unchecked: float = 0.0,
) -> tuple[SceneModel, list[Proposed]]:
    """The weights' mode, and each photo's candidates. ``members`` and ``strangers`` are looks.

    The tokens' owners come first, since the other evidence depends on them.
    """
    seen = [Seen(photo.grid, None if photo.is_composed else photo.source) for photo in photos]
    odds, boxes, near = finder.proposed(seen, extractor)
    families, count = finder.scene.families, len(finder.ownership.looks)
    likeness = finder.ownership.likeness(np.concatenate([members, strangers])).max(1)
    none = torch.zeros(0, dtype=torch.float64)
    no_tokens = none.view(0, len(OWNER)), none.long()
    rows = [*zip(photos, map(_owners, photos, boxes, near), strict=True)]
    halves = ([own for p, own in rows if p.is_composed == made] for made in (False, True))
    tokens, owned = _joined(
        [_joined([no_tokens, *own], MOST_TOKENS // 2) for own in halves], MOST_TOKENS
    )
    looks, is_member = (
        _stored(torch.from_numpy(likeness)),
        torch.arange(len(likeness)) < len(members),
    )
    known = Known(
        Candidates.none(count),
        none.long(),
        looks,
        is_member.double(),
        tokens,
        owned,
        none,
        none,
        _stored(torch.tensor(unchecked)),
    )
    found = replace(finder, scene=SceneModel.fit(families, known)).weighed(seen, odds, boxes, near)
    judged = [_judged(photo, own, count) for photo, own in zip(photos, found, strict=True)]
    *evidence, categories = _joined([(*known.candidates, none.long()), *judged], MOST_CANDIDATES)
    pulls, errors = _joined([(none, none), *map(_sides, photos, found)], MOST_TOKENS)
    known = known._replace(
        candidates=Candidates(*evidence), categories=categories, pulls=pulls, errors=errors
    )
    return SceneModel.fit(families, known), found


def _truth(photo: LabelledPhoto) -> Tensor:
    """A photo's labels, or else what was found in it or pasted into it."""
    return torch.from_numpy(photo.boxes[: photo.given or None])


def _owners(photo: LabelledPhoto, found: Boxes, near: Nearby) -> tuple[Tensor, Tensor]:
    """Of the objects that have outlines. Pasted ones show neighbours, and found ones real edges."""
    if photo.owners is None:
        return near.signs[:0], torch.zeros(0).long()
    step = len(photo.owners) // photo.grid.shape[0]
    owners = photo.owners[step // 2 :: step, step // 2 :: step].ravel()
    true = matches(found.boxes, _truth(photo)).numpy()[near.candidate]
    kept = torch.from_numpy((true >= 0) & np.isin(true, owners))
    return near.signs[kept], torch.from_numpy(owners[near.token] == true)[kept].long()


def _judged(photo: LabelledPhoto, found: Proposed, none: int) -> tuple[Tensor, ...]:
    """The evidence and the true category of each candidate of which anything is known."""
    boxes, true = found.boxes[:, None], _truth(photo)
    match = matches(found.boxes, true)
    ignored, rejected = (torch.from_numpy(each) for each in (photo.ignored, photo.rejected))
    kept = ~(common_area(boxes, ignored) > SAME * area(boxes).maximum(area(ignored))).any(1)
    if photo.given and not photo.complete:
        kept &= (iou(boxes, true) > TOUCHING).any(1) | (iou(boxes, rejected) > SAME).any(1)
    categories = torch.from_numpy(np.append(photo.categories, none))[match]
    return (*(each[kept | (match >= 0)] for each in (*found.evidence, categories)),)


def _sides(photo: LabelledPhoto, found: Proposed) -> tuple[Tensor, Tensor]:
    """Only labels say where an object ends. The guide has learnt the other boxes' own habits."""
    match = matches(found.boxes, true := torch.from_numpy(photo.boxes[: photo.given]))
    boxes, outlined, true = (
        found.boxes[match >= 0],
        found.outlined[match >= 0],
        true[match[match >= 0]],
    )
    sizes = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    return ((outlined - boxes) / sizes).flatten(), ((true - boxes) / sizes).flatten()


def _joined(rows: Sequence[Sequence[Tensor]], most: int) -> list[Tensor]:
    """Each column's rows, evenly thinned."""
    columns = [torch.cat(column) for column in zip(*rows, strict=True)]
    return [_stored(column[:: len(column) // (most + 1) + 1]) for column in columns]


def _stored(values: Tensor) -> Tensor:
    """Rounded as a model's file keeps them."""
    return values.clamp(-1e4, 1e4).half().double() if values.is_floating_point() else values
