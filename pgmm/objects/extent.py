"""How far an object reaches in its photo: its outline, and its box."""

from typing import Any

import cv2
import numpy as np
from scipy.special import expit

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Box
from pgmm.objects.blobs import Region

EDGE = 0.5  # of an object's higher log odds: a token beside it also sees it, but less
OUTSIDE = -8.0, -2.0  # the range to which the log odds of other tokens are held
FINER = 4  # steps along a cell's side, in which a box is placed
STRAY = 0.004  # the share of an object that may lie beyond each side of its box


def outline_logits(region: Region, edge: float = EDGE) -> Array:
    """``(rows, columns)`` odds, less their level at the object's edge.

    An ``edge`` of zero suits odds that are a posterior for this very object.
    """
    odds = region.odds.reshape(region.grid.shape).astype(np.float32)
    odds = np.where(region.grid.marked(region.tokens), odds, odds.clip(*OUTSIDE)) if edge else odds
    return np.asarray(odds - np.float32(edge * np.quantile(region.odds[region.tokens], 0.75)))


def covered_by(region: Region, size: tuple[int, int], edge: float = EDGE) -> Array:
    """The frame at some width and height, marked where the interpolated odds are high enough."""
    logits = cv2.resize(outline_logits(region, edge), size)
    return np.asarray(logits >= min(0, logits.max()))


def box_around(region: Region, edge: float = EDGE) -> Box:
    """In pixels."""
    grid, ends = region.grid, []
    covered = covered_by(region, (FINER * grid.shape[1], FINER * grid.shape[0]), edge)
    for axis in 0, 1:
        shares = np.append(0, covered.sum(axis).cumsum()) / covered.sum()
        edges = np.linspace(grid.frame[axis], grid.frame[axis + 2], len(shares))
        ends.append(np.interp([STRAY, 1 - STRAY], shares, edges).clip(0, grid.size[axis]))
    (x0, x1), (y0, y1) = np.array(ends).tolist()
    return x0, y0, x1, y1


def mask_of(region: Region, box: Box) -> dict[str, Any]:
    """The pixels in its box that it more likely owns than not, in COCO's run-length form."""
    from pycocotools.mask import encode

    grid = region.grid
    x0, y0, x1, y1 = np.rint(grid.frame).astype(int).clip(0, grid.size * 2).tolist()
    pixels = np.zeros(grid.size[::-1], np.uint8, order="F")
    if x1 > x0 and y1 > y0:
        chances = cv2.resize(expit(outline_logits(region, 0)), (x1 - x0, y1 - y0))
        pixels[y0:y1, x0:x1] = chances >= min(0.5, chances.max())
    x0, y0, x1, y1 = np.rint(box).astype(int).tolist()
    pixels[:y0] = pixels[y1:] = pixels[:, :x0] = pixels[:, x1:] = 0
    return {"size": [*pixels.shape], "counts": encode(pixels)["counts"].decode()}
