"""Photo files in which objects are planted, and an extractor that reads tokens from the colours."""

import warnings
from dataclasses import dataclass

import numpy as np
from PIL import Image
from token_scenes import CELL, CELLS, LAYOUT, Grid, box, briefly, scene

import pgmm
from pgmm.inference import ChainDP, Pursuit

NAMES = "cat", "dog", "fox"
PURSUIT = Pursuit.for_tokens(max_nodes=6, aspect_photos=40, dp=ChainDP(candidates=3))


@dataclass(frozen=True)
class Painted(Grid):
    """Red gives an object's kind, and green is brightest on its first part."""

    def __call__(self, photo):
        cells, objects = photo[CELL // 2 :: CELL, CELL // 2 :: CELL].astype(int), []
        for row, column in np.argwhere(cells[..., 1] == 255):
            objects.append((cells[row, column, 0] // 40 - 1, row, column, False))
        return scene(np.random.default_rng(photo[..., 2].sum()), *objects)


def paint(path, random, *objects):
    cells = np.zeros((CELLS, CELLS, 3), np.uint8)
    cells[..., 2] = random.integers(256, size=(CELLS, CELLS))
    for kind, row, column in objects:
        own = cells[row : row + 4, column : column + 6]
        own[..., 0], own[..., 1] = 40 * (kind + 1), 30 * LAYOUT + 60
        own[0, 0, 1] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(cells.repeat(CELL, 0).repeat(CELL, 1)).save(path)


def album(folder, counts=(14, 10, 7), seed=0):
    """A label for each photo. The folders hold namesakes, and one photo shows nothing."""
    random, labels = np.random.default_rng(seed), []
    for kind, count in enumerate(counts):
        for number in range(count):
            place, path = (
                (random.integers(13), random.integers(11)),
                folder / f"{kind}/{number}.png",
            )
            paint(path, random, (kind, *place))
            labels.append(pgmm.Label(str(path), NAMES[kind % 3], box(*place)))
    paint(folder / "empty.png", random)
    return labels


def discover(photos, folder, **arguments):
    with warnings.catch_warnings(), briefly():
        warnings.filterwarnings("ignore", "these features are unlike")
        return pgmm.discover(photos, folder, features=Painted(), pursuit=PURSUIT, **arguments)
