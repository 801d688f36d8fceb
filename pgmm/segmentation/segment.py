"""From a picture to a class for each pixel."""

import os
import warnings
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning, whole_number
from pgmm._runtime.files import PathName
from pgmm._runtime.locks import exclusive
from pgmm._runtime.progress import Progress, silent
from pgmm.features.images.decoding import UnreadablePhotoError, as_rgb
from pgmm.features.images.files import read_photo
from pgmm.features.tables.textures import Textures
from pgmm.inference.dyadic.initialisers import OneSidedInitialiser
from pgmm.io.pictures import colour
from pgmm.models.dyadic.dyads import Dyads
from pgmm.segmentation.clean_up import SMOOTHING, clean_up, neighbours
from pgmm.segmentation.fringes import dissolve_fringes
from pgmm.segmentation.joining import join_regions

WINDOW, STRIDE = 5, 2  # in sites
WINDOW_WORTH = 5  # in independent pixels
FIRST_CLASSES, SPARE_CLASSES, MOST_CLASSES = 12, 4, 64


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A picture's classes, numbered from the largest.

    Attributes:
        labels: ``(height, width)`` of ``uint8``.
        curve: the cost of each number of classes, if the number was chosen.
        photo: the RGB pixels.
    """

    labels: Array
    curve: dict[int, float]
    photo: Array

    @property
    def shares(self) -> list[float]:
        """The share of the pixels in each class."""
        return (np.bincount(self.labels.ravel()) / self.labels.size).tolist()  # type: ignore[no-any-return]

    def draw(self) -> Array:
        """The photo, tinted by class, with the borders in white."""
        tints = np.array([colour(label, 0.9) for label in range(MOST_CLASSES)], np.uint8)
        picture = cv2.addWeighted(self.photo, 0.65, tints[self.labels], 0.35, 0)
        pen = np.ones((2 + max(self.labels.shape) // 600,) * 2, np.uint8)
        picture[cv2.morphologyEx(self.labels, cv2.MORPH_GRADIENT, pen) > 0] = 255
        return picture


@exclusive()
def segment(
    image: PathName | Array,
    n_components: int | Literal["auto"] = "auto",
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Segmentation:
    """Divide a photo, given as a path or as RGB or grey pixels, by texture and colour."""
    wanted = (
        0 if n_components == "auto" else whole_number("n_components", n_components, 1, MOST_CLASSES)
    )
    random = np.random.default_rng(whole_number("seed", seed, 0))
    photo = _pixels(image)
    progress("Segmenting", 0, 3)
    textures = Textures.of(photo)
    first = _cluster_windows(textures, max(FIRST_CLASSES, wanted + SPARE_CLASSES), random)
    progress("Segmenting", 1, 3)
    sites, links = Dyads.of(textures.table(), torch.float32), neighbours(textures.colours)
    cleaned = clean_up(sites, links, first).argmax(1).reshape(textures.counts.shape[:2])
    levels = join_regions(textures, dissolve_fringes(textures, cleaned, wanted))
    curve = {classes: cost for classes, (cost, _) in levels.items()}
    chosen = min(wanted, max(curve)) or min(curve, key=curve.__getitem__)
    progress("Segmenting", 2, 3)
    memberships = clean_up(sites, links, np.eye(chosen)[levels[chosen][1]])
    smooth = (memberships + links @ memberships).reshape(*textures.counts.shape[:2], -1)
    labels = _enlarge(smooth.astype(np.float32), photo.shape[:2])
    if (found := int(labels.max()) + 1) < wanted:
        message = f"only {found} of the {wanted} classes could be told apart in this picture"
        warnings.warn(message, PgmmWarning, stacklevel=3)
    return Segmentation(labels, {} if wanted else curve, photo)


def _pixels(image: PathName | Array) -> Array:
    if not isinstance(image, str | os.PathLike):
        return as_rgb(np.asarray(image))
    try:
        return read_photo(image)
    except UnreadablePhotoError as error:
        raise InputError(f"{os.fspath(image)}: {error}; give a photo") from error


def _cluster_windows(textures: Textures, classes: int, random: np.random.Generator) -> Array:
    """Annealed one-sided clustering of overlapping windows. Returns each site's memberships."""
    windows = Dyads.of(textures.table(WINDOW, STRIDE).counts * WINDOW_WORTH, torch.float32)
    sizes, settings = (min(classes, windows.shape[0]),), {"beta": 1.0, "smoothing": SMOOTHING}
    fit = OneSidedInitialiser().best_start(windows, sizes, settings, 1, random)
    row, column = np.indices(textures.counts.shape[:2]) // STRIDE
    return fit.memberships["cluster"].numpy()[(row * (column.max() + 1) + column).ravel()]  # type: ignore[no-any-return]


def _enlarge(memberships: Array, shape: tuple[int, ...]) -> Array:
    """Each pixel's likeliest class, between the sites, and numbered by area."""
    best, labels = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    for label in range(memberships.shape[-1]):
        own = cv2.resize(memberships[..., label], shape[::-1], interpolation=cv2.INTER_LINEAR)
        labels[own > best] = label
        np.maximum(best, own, out=best)
    by_area = np.argsort(-np.bincount(labels.ravel()), kind="stable")
    return by_area.argsort().astype(np.uint8)[labels]
