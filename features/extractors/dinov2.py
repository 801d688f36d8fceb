"""Patch tokens of DINOv2 (Oquab and others, 2023) as features."""

import math
import os
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from itertools import product
from typing import Any, ClassVar

import cv2
import numpy as np
import scipy

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import whole_number
from pgmm.features.attributed import Box, Features
from pgmm.features.extractors.dinov2_weights import checkpoint
from pgmm.features.extractors.views import selected
from pgmm.features.images.frames import is_blank, unpadded

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of the network's inputs
INPUTS = ((np.arange(256)[:, None, None] / 255 - MEAN) / DEVIATION).astype(np.float32)  # by level
GREY = 116
MOST_PATCHES = 20_000
NOTES = 0.97  # above this quantile a head attends to patches that keep notes on the whole photo
SALIENT_SHARE, FEWEST_SALIENT = 0.14, 12
TILE, STRIDE = 16, 13  # patches
SHARPNESS = 8  # of the weights on like tokens, by their cosine


@dataclass(frozen=True, kw_only=True)
class Dinov2:
    """A grid of patch tokens, those that the class token attends to most coming first.

    Tokens have neither orientation nor size: each radius is the side of a patch.

    Attributes:
        weights: a model's name on the Hugging Face hub, or a folder that holds one.
        count: about how many patches a photo is resized to.
        tiled: whether the network sees them in tiles of 16 × 16, at a cost linear in their number.
    """

    weights: str = "facebook/dinov2-small"
    count: int = 256
    tiled: bool = False

    oriented: ClassVar[bool] = False
    sized: ClassVar[bool] = False
    gridded: ClassVar[bool] = True
    zoom: ClassVar[int] = 3

    def __post_init__(self) -> None:
        weights = os.fspath(self.weights)  # a saved model must find a folder from anywhere
        object.__setattr__(
            self, "weights", os.path.abspath(weights) if os.path.isdir(weights) else weights
        )
        whole_number("count", self.count, 9, MOST_PATCHES)
        import_module("torch")  # now, so that its threads are limited from the first photo on

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, with ``tiled`` only if it is set."""
        return {name: value for name, value in asdict(self).items() if value is not False}

    @property
    def provenance(self) -> dict[str, str]:
        """What else the features depend on, here and now: the weights, and the arithmetic."""
        from pgmm.features.extractors.dinov2_network import arithmetic

        return {"weights": checkpoint(self.weights).digest, "arithmetic": arithmetic()}

    @property
    def pixels(self) -> int:
        """The area of the working image, for the usual patch of 14 pixels."""
        return 14**2 * self.count

    def zoomed(self) -> "Dinov2":
        """This extractor for a working image of ``zoom`` times the area."""
        return replace(self, count=min(self.zoom * self.count, MOST_PATCHES))

    def at(self, count: int) -> "Dinov2":
        """This extractor for so many patches, in tiles where those save time."""
        return replace(self, count=count, tiled=count > 3 * TILE**2)

    def mirrored(self, descriptors: Array) -> Array:
        """A token says what is there, which a mirror hardly changes."""
        return descriptors

    def most_salient(self, photo: Features) -> Features:
        """The tokens that get most attention, on which a model of format 3 was fitted.

        Raw attention also picks lone patches of sky or wall, in which the network keeps notes on
        the whole photo. So it is smoothed over neighbours, and then over like tokens.
        """
        if len(photo) < 9:
            return photo
        distances = scipy.spatial.distance.cdist(photo.position, photo.position)
        beside = distances < 1.6 * photo.radius[0]
        rank = np.nanmedian(np.where(beside, np.arange(len(photo)), np.nan), axis=1)
        tokens = photo.descriptor.astype(np.float32)
        tokens /= np.linalg.norm(tokens, axis=1, keepdims=True).clip(1e-9)
        alike = np.exp(SHARPNESS * tokens @ tokens.T) * (1 - np.eye(len(photo)))
        for weights in beside, alike, alike:
            rank = weights @ rank / weights.sum(1)
        count = max(round(SALIENT_SHARE * len(photo)), FEWEST_SALIENT)
        return selected(photo, rank.argsort(kind="stable")[:count])

    def __call__(self, photo: Array) -> Features:
        """Extract from 8-bit RGB pixels."""
        return self.with_class_token(photo)[0]

    def square(self, photo: Array, area: Box, side: int) -> tuple[Array, Array]:
        """The class token and ``(side, side, dimensions)`` tokens of a part of a photo.

        The area is stretched to a square, and what lies outside the photo is grey.
        """
        from pgmm.features.extractors.dinov2_network import network

        forward, (x0, y0, x1, y1) = network(self.weights), area
        size = side * forward.patch
        left, top, right, bottom = np.rint(area).astype(int).clip(0, photo.shape[1::-1] * 2)
        places = (
            (np.array([left, right]) - x0) / (x1 - x0),
            (np.array([top, bottom]) - y0) / (y1 - y0),
        )
        (u0, u1), (v0, v1) = np.rint(size * np.array(places)).astype(int).clip(0, size)
        pixels = np.full((size, size, 3), GREY, np.uint8)
        if u1 > u0 and v1 > v0:
            method = cv2.INTER_AREA if x1 - x0 > size else cv2.INTER_CUBIC
            seen = np.ascontiguousarray(photo[top:bottom, left:right])
            pixels[v0:v1, u0:u1] = cv2.resize(seen, (u1 - u0, v1 - v0), interpolation=method)
        tokens, _ = forward(cv2.LUT(pixels, INPUTS))
        return tokens[0], tokens[-side * side :].reshape(side, side, -1)

    def with_class_token(self, photo: Array) -> tuple[Features, Array]:
        """The features, and the token that describes the whole photo."""
        from pgmm.features.extractors.dinov2_network import network

        grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
        frame = x0, y0, x1, y1 = unpadded(grey)
        side = math.sqrt((x1 - x0) * (y1 - y0) / self.count)
        grid = np.rint([(x1 - x0) / side, (y1 - y0) / side]).clip(1, self.count).astype(int)
        forward, patches = network(self.weights), grid.prod()
        method = cv2.INTER_AREA if side > forward.patch else cv2.INTER_CUBIC
        size = (forward.patch * grid).tolist()
        pixels = cv2.resize(photo[y0:y1, x0:x1], size, interpolation=method)
        inputs = cv2.LUT(pixels, INPUTS)
        tokens, attention = _by_tiles(forward, inputs) if self.tiled else forward(inputs)
        attention = attention[-patches:]
        order = np.argsort(-attention.mean(1), kind="stable")[: 0 if is_blank(grey) else None]
        salience = np.sqrt(np.minimum(attention, np.quantile(attention, NOTES, axis=0)).mean(1))
        cell = np.array([x1 - x0, y1 - y0]) / grid
        features = Features(
            position=(np.column_stack([order % grid[0], order // grid[0]]) + 0.5) * cell + (x0, y0),
            radius=np.full(len(order), side),
            angle=np.zeros(len(order)),
            descriptor=tokens[-patches:][order].astype(np.float16),
            frame=frame,
            size=(photo.shape[1], photo.shape[0]),
            salience=salience[order],
        )
        return features, tokens[0]


def _by_tiles(forward: Any, inputs: Array) -> tuple[Array, Array]:
    """As the network's own result. Tiles overlap, and a patch is taken from the nearest."""
    patch = forward.patch
    shape = rows, columns = inputs.shape[0] // patch, inputs.shape[1] // patch
    axes = []
    for side in shape:
        last = max(side - TILE, 0)
        starts = np.rint(np.linspace(0, last, 1 + math.ceil(last / STRIDE))).astype(int)
        nearest = abs(np.arange(side)[:, None] + 0.5 - starts - TILE / 2).argmin(1)
        axes.append([(start, np.flatnonzero(nearest == n)) for n, start in enumerate(starts)])
    places, parts, wholes = [], [], []
    for (top, down), (left, across) in product(*axes):
        tile = inputs[patch * top : patch * (top + TILE), patch * left : patch * (left + TILE)]
        tokens, attention = forward(np.ascontiguousarray(tile))
        height, width = min(rows, TILE), min(columns, TILE)
        own = ((down[:, None] - top - height) * width + across - left).ravel()  # from the end
        places.append((down[:, None] * columns + across).ravel())
        parts.append((tokens[own], attention[own]))
        wholes.append(tokens[0])
    order = np.concatenate(places).argsort()
    tokens, attention = (np.concatenate(each)[order] for each in zip(*parts, strict=True))
    return np.vstack([np.mean(wholes, 0), tokens]), attention
