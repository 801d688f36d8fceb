"""Labelled photos as the guide's examples, at a resolution that suits their boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Extractor
from pgmm.features.extraction import Source
from pgmm.features.extractors.dinov2 import Dinov2
from pgmm.features.images.decoding import as_rgb, decode
from pgmm.features.token_grid import TokenGrid, unit
from pgmm.inference.scene.guide import WINDOW, cell_centres
from pgmm.inference.scene.training import Example

ON_A_BOX = 0.75  # the share of windows that are placed on a box
RESCALING, STRETCHING = 0.3, 0.1  # the most, as logarithms
# The weight as background of what has no box: in a partly labelled photo, and beside own findings.
UNKNOWN, UNFOUND = 0.15, 0.3
TOKENS_IN_A_BOX, MOST_PATCHES = 12, 4096  # in the median box, and in a photo
FINER, FEWEST_SMALL, SMALL_SHARE = 2.25, 10, 0.15  # times the patches; boxes; their share
MOST_UNCUT = 400  # tokens of a photo that is an example as a whole
FITS = 0.7  # of a window's side: the longest box that it shows well


def pixels_of(source: Source, extractor: Extractor) -> Array | None:
    """A photo's pixels, if it has any and the extractor can take a part of them."""
    image = source.portable().image if isinstance(extractor, Dinov2) else None
    if isinstance(image, bytes):
        return decode(image)
    return as_rgb(image) if isinstance(image, np.ndarray) else None


class Window(NamedTuple):
    """A part of a photo that is to be an example, in its pixels, and whether it is mirrored."""

    area: Array
    flipped: bool


@dataclass(frozen=True, eq=False)
class LabelledPhoto:
    """A photo with its boxes, in pixels.

    Attributes:
        ignored, rejected: boxes that are difficult, and boxes that hold no object.
        complete: whether everything outside its boxes is background.
        given: how many of the boxes, the first ones, are labels. The others are own findings.
        owners: for those, a picture of the frame with the number of the box at each place, or -1.
        single: the numbers of those that are surely one object each, and so can be cut out.
    """

    source: Source
    grid: TokenGrid
    boxes: Array
    categories: Array
    ignored: Array
    rejected: Array
    complete: bool = False
    given: int = 0
    owners: Array | None = None
    single: tuple[int, ...] = ()

    @classmethod
    def unlabelled(cls, grid: TokenGrid, source: Source | None = None) -> "LabelledPhoto":
        """One without any box."""
        none = np.zeros((0, 4))
        return cls(source or Source("", np.zeros(0)), grid, none, np.zeros(0, int), none, none)

    @property
    def is_composed(self) -> bool:
        """Whether it is a scene that was put together, and so has no source."""
        return not self.source.name

    @property
    def unit(self) -> float:
        """The side of a square of its frame's area."""
        return math.sqrt(self.grid.cell.prod() * len(self.grid))

    def whole(self, unfound: float, random: np.random.Generator) -> Example:
        """Its own tokens as an example, or a window of them if they are many."""
        grid, area = self.grid, np.array(self.grid.frame)
        tokens = grid.directions.reshape(*grid.shape, -1)
        if len(grid) > MOST_UNCUT:
            tokens, area = self._cut(self.window([len(grid)], None, random).area)
        return self._example(tokens, Window(area, False), unfound)

    def window(self, counts: Sequence[int], box: int | None, random: np.random.Generator) -> Window:
        """At about one of these resolutions: around a box, or else anywhere."""
        frame = np.reshape(self.grid.frame, (2, 2))
        cells = self.unit / np.sqrt(counts)
        if box is not None:  # the finest at which the box fits well into a window
            longest = np.ptp(self.boxes[box].reshape(2, 2), axis=0).max()
            cells = np.append(cells[longest < FITS * WINDOW * cells], cells[-1])[:1]
        scale, stretch = random.uniform(-1, 1, 2) * (RESCALING, STRETCHING)
        sides = WINDOW * random.choice(cells) * np.exp(scale + np.array([stretch, -stretch]))
        middle = random.uniform(*frame)
        if box is not None:
            middle = self.boxes[box].reshape(2, 2).mean(0) + random.uniform(-0.35, 0.35, 2) * sides
        ends = np.sort([frame[0] + 0.45 * sides, frame[1] - 0.45 * sides], 0)
        middle = middle.clip(*ends)
        return Window(
            np.concatenate([middle - sides / 2, middle + sides / 2]), random.random() < 0.5
        )

    def example(
        self, pixels: Array | None, extractor: Extractor, origin: Array, window: Window
    ) -> Example:
        """The window goes through the extractor. Without pixels, it is cut from the tokens."""
        area, flipped = window
        if pixels is not None and isinstance(extractor, Dinov2):
            x0, y0, x1, y1 = area.tolist()
            x0, x1 = (pixels.shape[1] - x1, pixels.shape[1] - x0) if flipped else (x0, x1)
            seen = pixels[:, ::-1] if flipped else pixels
            tokens = unit(extractor.square(seen, (x0, y0, x1, y1), WINDOW)[1] - origin)
        else:
            tokens, area = self._cut(area)
            tokens = tokens[:, ::-1] if flipped else tokens
        return self._example(tokens, Window(area, flipped), UNKNOWN)

    def _example(self, tokens: Array, window: Window, unknown: float) -> Example:
        boxes, ignored, rejected = (
            _in_cells(each, window, tokens.shape)
            for each in (self.boxes, self.ignored, self.rejected)
        )
        refused, left_open = (_within(each, tokens.shape) for each in (rejected, ignored))
        background = torch.where(refused, 1, (1.0 if self.complete else unknown) * ~left_open)
        own = torch.from_numpy(np.ascontiguousarray(tokens, np.float16))
        owners = self._owners(window, tokens.shape)
        return Example.of(own, boxes, torch.from_numpy(self.categories), background, owners)

    def _owners(self, window: Window, shape: Sequence[int]) -> Tensor:
        """At four places in each of the window's cells."""
        rows, columns = shape[:2]
        owners = np.full((2 * rows, 2 * columns), -1, np.int16)
        if self.owners is not None:
            frame, bordered = np.reshape(self.grid.frame, (2, 2)), np.pad(self.owners + 1, 1) - 1
            ends = (window.area.reshape(2, 2) - frame[0]) / (frame[1] - frame[0])
            x, y = (
                (np.linspace(own[0], own[1], 2 * count + 1)[1::2] * side + 1)
                .clip(0, side + 1)
                .astype(int)
                for own, count, side in zip(
                    ends.T, owners.T.shape, self.owners.T.shape, strict=True
                )
            )
            owners[:] = bordered[y[:, None], x[::-1] if window.flipped else x]
        return torch.from_numpy(owners.reshape(rows, 2, columns, 2).swapaxes(1, 2).reshape(-1, 4))

    def _cut(self, area: Array) -> tuple[Array, Array]:
        """The cells around the area's middle, with zeros outside the photo, and their own area."""
        grid = self.grid
        middle = (area.reshape(2, 2).mean(0) - grid.frame[:2]) / grid.cell
        x, y = corner = np.rint(middle.clip(0, grid.shape[::-1])).astype(int) - WINDOW // 2
        padded = np.pad(grid.directions.reshape(*grid.shape, -1), [(WINDOW, WINDOW)] * 2 + [(0, 0)])
        ends = grid.frame[:2] + np.array([corner, corner + WINDOW]) * grid.cell
        return padded[y + WINDOW : y + 2 * WINDOW, x + WINDOW : x + 2 * WINDOW], ends.ravel()


def mirrored_boxes(boxes: Array, width: float) -> Array:
    """Where they lie once a picture of this width is flipped left to right."""
    return np.asarray(boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0))


def suitable_count(areas: Sequence[float]) -> int:
    """The patches of a photo at which boxes of these shares of it can be told apart."""
    return round(np.clip(TOKENS_IN_A_BOX / np.median(areas), Dinov2.count, MOST_PATCHES))


def coarser_counts(photos: Sequence[LabelledPhoto], count: int) -> list[int]:
    """Quarters of so many patches, until a window shows nearly all the boxes well."""
    sides = [np.ptp(p.boxes.reshape(-1, 2, 2), axis=1).max(1) / p.unit for p in photos]
    longest, counts = np.quantile(np.concatenate(sides), 0.95), [count]
    while counts[-1] > 2 * Dinov2.count and longest * counts[-1] ** 0.5 > FITS * WINDOW:
        counts.append(max(counts[-1] // 4, Dinov2.count))
    return counts[1:]


def finer_counts(photos: Sequence[LabelledPhoto], count: int) -> list[int]:
    """One more number of patches, if many of the labelled boxes are small at this one."""
    sides = (np.ptp(p.boxes[: p.given].reshape(-1, 2, 2), axis=1) / p.unit for p in photos)
    areas = np.concatenate([*sides]).prod(1)
    small = (areas * count < TOKENS_IN_A_BOX).sum()
    if small < max(FEWEST_SMALL, SMALL_SHARE * len(areas)) or FINER * count > MOST_PATCHES:
        return []
    return [max(round(FINER * count), suitable_count(areas.tolist()))]


def balanced_boxes(
    photos: Sequence[LabelledPhoto], count: int, random: np.random.Generator
) -> list[tuple[int, int]]:
    """Photos with a labelled box of each. Rare categories and sparse photos come more often."""
    if not count:
        return []
    every = [(n, box) for n, photo in enumerate(photos) for box in range(photo.given)]
    categories = np.concatenate([photo.categories[: photo.given] for photo in photos])
    crowded = np.array([photos[n].given for n, _ in every])
    weights = (np.bincount(categories)[categories] * crowded) ** -0.5
    marks = (np.arange(count) + random.random()) / count  # systematic, so few boxes are left out
    return [every[n] for n in (weights.cumsum() / weights.sum()).searchsorted(marks)]


def drawn_windows(
    photos: Sequence[LabelledPhoto], counts: Sequence[int], total: int, random: np.random.Generator
) -> list[list[Window]]:
    """Each photo's part of so many windows."""
    windows: list[list[Window]] = [[] for _ in photos]
    placed = math.ceil(ON_A_BOX * total)
    for number, box in balanced_boxes(photos, placed, random):
        windows[number].append(photos[number].window(counts, box, random))
    for number in np.resize(random.permutation(len(photos)), total - placed).tolist():
        windows[number].append(photos[number].window(counts, None, random))
    return windows


def _in_cells(boxes: Array, window: Window, shape: Sequence[int]) -> Tensor:
    area = window.area
    corners = (boxes.reshape(-1, 2, 2) - area[:2]) / (area[2:] - area[:2]) * (shape[1], shape[0])
    if window.flipped:
        corners[..., 0] = shape[1] - corners[:, ::-1, 0]
    return torch.from_numpy(corners.reshape(-1, 4)).float()


def _within(boxes: Tensor, shape: Sequence[int]) -> Tensor:
    places = cell_centres(*shape[:2])[:, None]
    return ((places >= boxes[:, :2]) & (places <= boxes[:, 2:])).all(2).any(1)
