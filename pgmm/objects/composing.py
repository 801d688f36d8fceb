"""Scenes composed of a folder's own objects, whose truth is therefore known.

Objects that are pasted side by side teach where one ends and the next begins, which no region of
the ownership layer shows. Mosaics teach small objects.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_runs, map_tasks
from pgmm.features.attributed import Extractor
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.token_grid import TokenGrid
from pgmm.inference.scene.guide import WINDOW
from pgmm.objects.crops import PATCH
from pgmm.objects.examples import LabelledPhoto, mirrored_boxes, pixels_of
from pgmm.objects.extent import FINER
from pgmm.objects.ownership import Ownership

MOSAICS, LAYOUTS = 2 / 7, ((1, 2), (2, 1), (2, 2), (2, 2), (2, 3), (3, 3))
SIZES = 0.13, 0.6  # of a pasted object's longer side, as a share of the scene's
STEPS = 0.6, 1.1  # from one object of a row to the next, in their widths
OCCLUDED, POST = 0.2, 0.15  # the share of pasted objects; that of their width which is hidden
VISIBLE = 0.6  # the share of an object that must show, or it is ignored
AT_ONCE = 8  # scenes, in a task of a cluster
MOST_PHOTOS, KEPT_SIDE = 600, 320  # whose pixels are held


class _Piece(NamedTuple):
    """A picture, with the number of the box that each of its pixels is on, or -1."""

    picture: Array
    owners: Array
    boxes: Array
    categories: Array


@dataclass(eq=False)
class _Canvas:
    """``layers`` has, for each pixel, how many boxes there were before it was last painted."""

    picture: Array
    owners: Array
    layers: Array
    boxes: list[Array] = field(default_factory=list)
    categories: list[int] = field(default_factory=list)
    areas: list[float] = field(default_factory=list)

    def paste(self, piece: _Piece, corner: Array, sides: Array, cut_out: bool) -> None:
        """What falls outside is lost."""
        size, side = np.rint(sides).astype(int).clip(1), len(self.picture)
        picture, owners = _resized(piece.picture, size), _resized(piece.owners, size)
        x, y = corner = np.rint(corner).astype(int)
        (x0, y0), (x1, y1) = np.clip([corner, corner + size], 0, side)
        part, place = np.s_[y0 - y : y1 - y, x0 - x : x1 - x], np.s_[y0:y1, x0:x1]
        if x1 <= x0 or y1 <= y0:
            return
        shown = (owners[part] >= 0) | (not cut_out)
        self.picture[place][shown] = picture[part][shown]
        self.layers[place][shown] = len(self.boxes)
        self.owners[place][shown] = np.where(owners >= 0, owners + len(self.boxes), -1)[part][shown]
        self.boxes += [*(piece.boxes * np.tile(size, 2) + np.tile(corner, 2)).clip(0, side)]
        self.categories += piece.categories.tolist()
        self.areas += np.bincount(owners.ravel() + 1, minlength=len(piece.boxes) + 1)[1:].tolist()


def composed(
    photos: Sequence[LabelledPhoto],
    count: int,
    ownership: Ownership,
    extractor: Extractor,
    mirrors: bool,
    random: np.random.Generator,
    salient: bool = False,
) -> Iterator[LabelledPhoto]:
    """So many scenes, of the photos that have own findings. Without pixels, tokens serve."""
    outlined = [photo for photo in photos if len(photo.boxes) > photo.given]
    outlined = [outlined[number] for number in random.permutation(len(outlined))[:MOST_PHOTOS]]
    if not (outlined and count):
        return
    pixels = isinstance(extractor, Dinov2) and all(p.source.has_pixels for p in outlined)
    wholes = [*map_tasks(partial(_whole, extractor if pixels else None), outlined)]
    by_category: dict[int, list[_Piece]] = {}
    for piece in chain.from_iterable(map(_cut_outs, wholes, outlined)):
        by_category.setdefault(int(piece.categories[0]), []).append(piece)
    grids = partial(_grid, ownership, extractor if pixels else None, salient)
    paint = partial(_painted, wholes, [*by_category.values()], mirrors)
    yield from map_runs(partial(_scenes, paint, grids), random.spawn(count), AT_ONCE)


def _scenes(
    paint: Callable[[np.random.Generator], _Canvas],
    grid: Callable[[Array], TokenGrid],
    randoms: Sequence[np.random.Generator],
) -> Iterator[LabelledPhoto]:
    return map_tasks(lambda own: _as_photo(canvas := paint(own), grid(canvas.picture)), randoms)


def _grid(
    ownership: Ownership, extractor: Extractor | None, salient: bool, picture: Array
) -> TokenGrid:
    """Without an extractor, the picture is of tokens and their salience already."""
    if isinstance(extractor, Dinov2):
        features = extractor.at(WINDOW**2)(picture)
        grid = ownership.grid(features) if salient else None
        return grid or TokenGrid.of(features, ownership.origin, False)
    tokens, size = picture.reshape(WINDOW**2, -1), (WINDOW, WINDOW)
    return TokenGrid(tokens[:, :-1], tokens[:, -1].astype(np.float32), size, (0, 0, *size), size)


def _painted(
    wholes: Sequence[_Piece],
    objects: Sequence[Sequence[_Piece]],
    mirrors: bool,
    random: np.random.Generator,
) -> _Canvas:
    """A mosaic, or a photo with one or two rows of objects, each row of one category."""

    def drawn(pieces: Sequence[_Piece]) -> _Piece:
        piece = pieces[int(random.integers(len(pieces)))]
        if not (mirrors and random.random() < 0.5):
            return piece
        boxes = mirrored_boxes(piece.boxes, 1)
        return _Piece(piece.picture[:, ::-1], piece.owners[:, ::-1], boxes, piece.categories)

    first = wholes[0].picture
    side = WINDOW * (PATCH if first.dtype == np.uint8 else 1)
    canvas = _Canvas(
        np.zeros((side, side, first.shape[2]), first.dtype), *np.full((2, side, side), -1)
    )
    is_mosaic = not objects or random.random() < MOSAICS
    layout = np.array(LAYOUTS[random.integers(len(LAYOUTS))] if is_mosaic else (1, 1))
    for place in np.ndindex(*layout):
        corner, end = np.rint(side * np.array([place, np.add(place, 1)]) / layout)
        canvas.paste(drawn(wholes), corner, end - corner, cut_out=False)
    shares = np.sqrt([*map(len, objects)])  # so that rare categories are taught too
    for _ in range(0 if is_mosaic else random.integers(1, 3)):
        own = objects[random.choice(len(objects), p=shares / shares.sum())]
        length, middle = (
            side * np.exp(random.uniform(*np.log(SIZES))),
            random.uniform(0.15, 0.85, 2),
        )
        middle, axis = side * middle, int(random.random() < 0.2)
        onwards = np.eye(2)[axis] * (1 if middle[axis] < side / 2 else -1)
        for _ in range(random.integers(1, 4)):
            piece = _behind_a_post(drawn(own), random)
            sides = np.array(piece.owners.shape[::-1]) / max(piece.owners.shape)
            sides *= length * np.exp(random.normal(0, 0.12))
            canvas.paste(piece, middle - sides / 2, sides, cut_out=True)
            middle = middle + sides * (onwards * random.uniform(*STEPS) + random.normal(0, 0.08, 2))
    return canvas


def _behind_a_post(piece: _Piece, random: np.random.Generator) -> _Piece:
    """Now and then a strip of it is left out, which teaches that its pieces are one object."""
    if random.random() >= OCCLUDED:
        return piece
    owners, width = piece.owners.copy(), piece.owners.shape[1]
    first = round(width * random.uniform(POST, 1 - 2 * POST))
    owners[:, first : first + round(width * POST)] = -1
    return piece._replace(owners=owners)


def _whole(extractor: Extractor | None, photo: LabelledPhoto) -> _Piece:
    """Its frame, with boxes as shares of that. Ignored boxes have the category -1."""
    grid, frame = photo.grid, np.reshape(photo.grid.frame, (2, 2))
    assert photo.owners is not None
    if extractor and (pixels := pixels_of(photo.source, extractor)) is not None:
        x0, y0, x1, y1 = np.rint(grid.frame).astype(int)
        sides = frame[1] - frame[0]
        picture = _resized(pixels[y0:y1, x0:x1], np.rint(KEPT_SIDE * sides / sides.max()).clip(1))
    else:
        tokens = np.column_stack([grid.directions, grid.salience.astype(np.float16)])
        picture = tokens.reshape(*grid.shape, -1)
    boxes = np.concatenate([photo.boxes, photo.ignored]).reshape(-1, 2, 2)
    boxes = ((boxes - frame[0]) / (frame[1] - frame[0])).reshape(-1, 4)
    categories = np.append(photo.categories, [-1] * len(photo.ignored)).astype(int)
    return _Piece(
        picture, _resized(photo.owners, np.array(picture.shape[1::-1])), boxes, categories
    )


def _cut_outs(whole: _Piece, photo: LabelledPhoto) -> list[_Piece]:
    """Its single objects. One that the frame cuts on three sides is no whole object."""
    pieces = []
    for number in np.intersect1d(whole.owners, photo.single).astype(int).tolist():
        rows, columns = (whole.owners == number).nonzero()
        if (abs(whole.boxes[number] - 0.5) > 0.48).sum() < 3:
            part = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
            owners = (whole.owners[part] == number).astype(np.int8) - 1
            box, category = np.array([[0.0, 0, 1, 1]]), whole.categories[[number]]
            pieces.append(_Piece(whole.picture[part], owners, box, category))
    return pieces


def _resized(picture: Array, size: Array) -> Array:
    """Pixels are averaged. Tokens and owners are those of the nearest cell."""
    width, height = map(int, size)
    if picture.dtype == np.uint8:
        return cv2.resize(
            np.ascontiguousarray(picture), (width, height), interpolation=cv2.INTER_AREA
        )
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip((height, width), picture.shape, strict=False)
    )
    return np.asarray(picture[rows[:, None], columns])


def _as_photo(canvas: _Canvas, grid: TokenGrid) -> LabelledPhoto:
    boxes, categories = np.reshape(canvas.boxes, (-1, 4)), np.array(canvas.categories, int)
    shown = np.bincount(canvas.owners.ravel() + 1, minlength=len(boxes) + 1)[1:]
    large = (boxes[:, 2:] - boxes[:, :2]).prod(1) >= grid.cell.prod()
    visible = shown >= VISIBLE * np.array(canvas.areas)
    for number in np.flatnonzero(large & np.equal(canvas.areas, 0)):  # it has no outline
        x0, y0, x1, y1 = np.rint(boxes[number]).astype(int)
        visible[number] = (canvas.layers[y0:y1, x0:x1] <= number).mean() >= VISIBLE
    kept = (categories >= 0) & large & visible
    numbers = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
    x0, y0, x1, y1 = np.rint(grid.frame).astype(int)
    owners = _resized(numbers[canvas.owners[y0:y1, x0:x1]], FINER * np.array(grid.shape[::-1]))
    photo = LabelledPhoto.unlabelled(grid)
    return replace(
        photo,
        boxes=boxes[kept],
        categories=categories[kept],
        ignored=boxes[~kept],
        owners=owners.astype(np.int16),
    )
