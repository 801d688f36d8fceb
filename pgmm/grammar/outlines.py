"""The extent of the whole object around an aspect's nodes, learnt without labels.

In the object's own frame, a place on the object looks alike from photo to photo, and a place
beside it does not. An outline is convex, and is kept as its reach in each of some directions.
"""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Features
from pgmm.inference.grammar.pursuit.alignment import Alignment
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.grammar.template import Template

FARTHEST = 1.5  # in reaches of the outline
NEIGHBOURS = 1.2  # in sides of a patch: not across a corner
MARGIN = 0.8  # the same: a patch that lies across the object's edge is seldom marked
DIRECTIONS = 16
CELLS, SPAN = 48, 5.0  # of the grid; the nodes' root-mean-square distance from its middle is 1
BLUR = 0.35  # in radii of a node
LEAST_AGREEMENT = 0.42  # as a share of that at the nodes
FEWEST_PHOTOS, MOST_PHOTOS = 4, 200

ANGLES = np.arange(DIRECTIONS) * (math.tau / DIRECTIONS)


def of_nodes(template: Template) -> Array:
    """The outline of the nodes' discs."""
    return _reach(template.position.numpy(), template.log_size.exp().numpy())


def learn_outline(template: Template, aligned: Alignment, scenes: Scenes) -> Array:
    """Around the nodes, and the places joined to them where the photos agree."""
    if len(aligned.images) < FEWEST_PHOTOS:
        return of_nodes(template)
    radius = float(template.log_size.exp().median())
    span = SPAN + 4 * radius
    cell = 2 * span / CELLS

    def cells(position: Tensor) -> Array:
        return np.asarray(np.floor((torch.view_as_real(position).numpy() + span) / cell), int)

    agreement = _agreement(
        cells(aligned.position[:MOST_PHOTOS]),
        scenes[aligned.images[:MOST_PHOTOS]],
        BLUR * radius / cell,
    )
    nodes = tuple(cells(template.position).clip(0, CELLS - 1).T)
    if (usual := np.median(agreement[nodes])) <= 0:
        return of_nodes(template)
    regions, _ = scipy.ndimage.label(agreement > LEAST_AGREEMENT * usual)
    x, y = (
        np.array(np.nonzero(np.isin(regions, regions[nodes]) & (regions > 0))) + 0.5
    ) * cell - span
    return np.asarray(np.maximum(_reach(x + 1j * y, np.full(len(x), cell / 2)), of_nodes(template)))


def _agreement(cells: Array, scenes: Scenes, blur: float) -> Array:
    """At each place, the mean product of two different photos' appearances there."""
    total = np.zeros((CELLS, CELLS, scenes.appearance.shape[-1]), np.float32)
    squares = np.zeros((CELLS, CELLS))
    inside = scenes.real.numpy() & ((cells >= 0) & (cells < CELLS)).all(-1)
    identity = np.eye(CELLS, dtype=np.float32)  # a product with a matrix is quicker than a filter
    weights = scipy.ndimage.gaussian_filter1d(identity, blur, mode="constant", truncate=2.5)

    def smoothed(photo: int) -> Array:
        place, looks, kept = cells[photo], scenes.appearance[photo].numpy(), inside[photo]
        sums = np.zeros((CELLS, CELLS, looks.shape[1] + 1), np.float32)
        np.add.at(sums, tuple(place[kept].T), np.column_stack([looks[kept], np.ones(kept.sum())]))
        sums = weights @ (weights @ sums.reshape(CELLS, -1)).reshape(sums.shape)
        count = sums[..., -1:]
        return np.asarray(sums[..., :-1] / (count + 0.2 * count.max() + 1e-9))

    for mean in map_tasks(smoothed, range(len(scenes))):
        total += mean
        squares += np.square(mean).sum(-1)
    return np.asarray(np.square(total).sum(-1) - squares)


def _reach(centres: Array, radii: Array) -> Array:
    along = (centres[:, None] * np.exp(-1j * ANGLES)).real
    return np.asarray((along + radii[:, None]).max(0))


def box_of(outline: Array, centre: complex, turn: complex) -> Array:
    """``(x0, y0, x1, y1)`` around an outline whose point p is seen at ``centre + turn * p``."""
    sides = np.array([2, 3, 0, 1]) * (math.pi / 2) - np.angle(turn)
    reach = abs(turn) * np.interp(sides, ANGLES, outline, period=math.tau)
    return np.asarray(np.tile([centre.real, centre.imag], 2) + reach * (-1, -1, 1, 1))


def corners(outline: Array) -> Array:
    """``(directions, 2)`` points, where each side meets the next."""
    sides = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    pairs = (np.stack([each, np.roll(each, -1, 0)], 1) for each in (sides, outline[:, None]))
    return np.asarray(np.linalg.solve(*pairs)[..., 0])


def relative_reach(outline: Array, position: Array) -> Array:
    """For points in the object's frame: by how much the outline must be scaled to hold each."""
    return np.asarray(((position[:, None] * np.exp(-1j * ANGLES)).real / outline).max(1))


def region_corners(
    silhouette: Array, photo: Features, looks: Array, reach: Array, parts: Array
) -> Array:
    """The rectangle with the mean and spread of the region that holds the parts.

    The ``silhouette``, from a DINOv2 file of format 3, is a linear classifier of tokens.
    """
    kept = (looks @ silhouette[:-1] + silhouette[-1] > 0) & (reach < FARTHEST)
    kept[parts] = True
    position, side = photo.position[kept], photo.radius[0]
    beside = scipy.spatial.distance.cdist(position, position) < NEIGHBOURS * side
    region = scipy.sparse.csgraph.connected_components(beside)[1]
    position = position[np.isin(region, region[kept.cumsum()[parts] - 1])]
    half = np.sqrt(3 * position.var(0) + side**2 / 4) + MARGIN * side
    return np.asarray(position.mean(0) + np.outer([-1, 1], half))
