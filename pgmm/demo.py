"""Scenes composed from the photos that scikit-image ships, and a whole run on them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from skimage import data

from pgmm._runtime.arrays import Array
from pgmm._runtime.progress import Progress, silent
from pgmm.detection.drawing import Gallery
from pgmm.detection.evaluation import classification, placement
from pgmm.features.attributed import Box
from pgmm.features.images.decoding import as_rgb
from pgmm.grammar.estimator import GrammarModel
from pgmm.io.pictures import write_picture
from pgmm.io.storage import make_folder

WIDTH, HEIGHT = 320, 240
CLUTTER = ("brick", "camera", "chelsea", "coffee", "coins", "grass", "gravel", "rocket", "text")
PATCHES = 30
TRAINING, EMPTY_EVERY, TEST = 60, 4, 80


@dataclass(frozen=True, eq=False)
class Scene:
    """A picture, and the object's box if it is there."""

    pixels: Array
    box: Box | None


class Composer:
    """Pastes an astronaut's head at a random position, scale and rotation over random clutter."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.head = data.astronaut()[10:210, 125:325]
        self.sources = [as_rgb(getattr(data, name)()) for name in CLUTTER]

    def scene(self, with_object: bool) -> Scene:
        """One new scene."""
        rng, canvas = self.rng, np.full((HEIGHT, WIDTH, 3), 110, np.float32)
        for _ in range(PATCHES):
            source = self.sources[rng.integers(len(self.sources))]
            side = rng.integers(70, 170)
            top, left = (rng.integers(length - side) for length in source.shape[:2])
            patch = source[top : top + side, left : left + side]
            self._paste(canvas, patch, rng.uniform(0, (WIDTH, HEIGHT)), rng.uniform(30, 70))
        box = None
        if with_object:
            radius = rng.uniform(60, 90)
            x, y = centre = rng.uniform(radius, (WIDTH - radius, HEIGHT - radius))
            self._paste(canvas, self.head, centre, radius)
            box = x - radius, y - radius, x + radius, y + radius
        noisy = canvas + rng.normal(0, 3, (HEIGHT, WIDTH, 1))
        return Scene(noisy.clip(0, 255).astype(np.uint8), box)

    def _paste(self, canvas: Array, patch: Array, centre: Array, radius: float) -> None:
        """Blend in the patch's inscribed disc, at a random rotation and brightness."""
        half = len(patch) / 2
        move = cv2.getRotationMatrix2D((half, half), self.rng.uniform(0, 360), radius / half)
        low = np.maximum(centre - radius, 0).astype(int)
        window = canvas[low[1] : int(centre[1] + radius), low[0] : int(centre[0] + radius)]
        move[:, 2] = move[:, 2] + centre - half - low
        turned = cv2.warpAffine(patch, move, window.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        y, x = np.indices(window.shape[:2]) + (low - centre)[::-1, None, None]
        opacity = ((radius - np.hypot(x, y)) / 8).clip(0, 1)[..., None]
        window[:] = window + opacity * (turned * self.rng.uniform(0.75, 1.15) - window)


def run_demo(folder: Path, seed: int = 0, progress: Progress = silent) -> dict[str, float]:
    """Write scenes, a model learnt from them without labels, and drawn parses of new scenes."""
    composer = Composer(seed)

    def compose(name: str, count: int, empty_every: int) -> dict[str, Box | None]:
        make_folder(folder / name)
        boxes = {}
        for number in range(1, count + 1):
            scene, path = (
                composer.scene(number % empty_every > 0),
                folder / name / f"{number:03}.jpg",
            )
            write_picture(path, scene.pixels)
            boxes[str(path)] = scene.box
            progress(f"Composing {name} scenes", number, count)
        return boxes

    training, test = compose("train", TRAINING, EMPTY_EVERY), compose("test", TEST, 2)
    model = GrammarModel(pose="any", max_aspects=1, seed=seed).fit([*training], progress=progress)
    model.save(folder / "model.pgmm")

    records = model.detect([*test], min_probability=0, progress=progress)
    gallery = Gallery(folder / "parses", test)
    for record in records:
        gallery.add(record.above(0.5), parts=True)
    pairs = [(record, box) for record in records if (box := test[record.image])]
    empty = [record for record in records if test[record.image] is None]
    return classification([record for record, _ in pairs], empty) | placement(pairs)
