"""What a grammar sees in real photos: its parts, its parses and its scores."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, whole_number
from pgmm._runtime.locks import exclusive
from pgmm.detection.drawing import draw_objects
from pgmm.detection.records import DetectedObject, Detection, Part
from pgmm.features.attributed import Features
from pgmm.features.extraction import Image, Images, list_images
from pgmm.features.images.decoding import as_rgb
from pgmm.features.images.files import read_photo
from pgmm.grammar.estimator import GrammarModel
from pgmm.plots.structure import aspect_title
from pgmm.plots.style import BLUE, GREY, RED, canvas, lettering, node_colour, require, short

Records = Sequence[Detection] | None

PATCH, CONTEXT = 56, 1.6  # pixels of a side, and radii from the middle to it
NODES_IN_A_ROW = 7
REPORTED = 0.5  # the probability from which `detect` lists an object


class _Seen(NamedTuple):
    image: Image
    record: Detection

    def pixels(self) -> Array:
        if isinstance(self.image, Features):
            raise InputError("features have no pixels to draw; give the photos themselves")
        return as_rgb(self.image) if isinstance(self.image, np.ndarray) else read_photo(self.image)


class Parse(NamedTuple):
    """An object, with its photo."""

    seen: _Seen
    found: DetectedObject


def reported_parses(model: GrammarModel, images: Images, records: Records) -> list[Parse]:
    """The objects that are reported in these photos, the likeliest first."""
    every = (Parse(e, own) for e in _ranked(model, images, records) for own in e.record.objects)
    reported = (each for each in every if each.found.probability >= REPORTED)
    return sorted(reported, key=lambda each: (-each.found.probability, -each.found.score))


def _ranked(model: GrammarModel, images: Images, records: Records) -> list[_Seen]:
    """The readable photos, the best first."""
    listed = list_images(images)
    if records is None:
        records = require(model, GrammarModel).detect(listed, min_probability=0)
    if len(records) != len(listed):
        raise InputError(f"expected a record for each of {len(listed)} images, got {len(records)}")
    seen = [each for each in map(_Seen, listed, records) if each.record.error is None]
    if not seen:
        raise InputError("none of the photos can be read; give at least one")
    return sorted(seen, key=lambda each: -each.record.score)


@exclusive()
def patches(
    model: GrammarModel, images: Images, aspect: int = 0, *, count: int = 4, records: Records = None
) -> Figure:
    """For each node of an aspect, a column of its matches in ``count`` photos, turned upright.

    The photos are spread over all in which the aspect is found, from the best to the worst.
    ``records``, from ``model.detect(images, min_probability=0)``, saves detecting again.
    """
    sizes, count = (
        require(model, GrammarModel).grammar_.chains.sizes,
        whole_number("count", count, 1, 100),
    )
    nodes = sizes[aspect := whole_number("aspect", aspect, 0, len(sizes) - 1)]
    found = [
        (each, own)
        for each in _ranked(model, images, records)
        for own in each.record.objects
        if own.aspect == aspect
    ]
    found = [pair for pair in found if pair[1].probability >= REPORTED] or found
    wanted: dict[int, list[tuple[int, int]]] = {}
    for node in range(nodes):
        has = [
            n for n, (_, own) in enumerate(found) if any(part.node == node for part in own.parts)
        ]
        for place in range(min(count, len(has))):
            wanted.setdefault(has[place * len(has) // min(count, len(has))], []).append(
                (node, place)
            )
    columns = np.full((nodes, count, PATCH, PATCH, 3), 235, np.uint8)
    for number, places in wanted.items():
        pixels, own = found[number][0].pixels(), found[number][1]
        for node, place in places:
            columns[node, place] = _patch(pixels, own, next(p for p in own.parts if p.node == node))

    rows = math.ceil(nodes / NODES_IN_A_ROW)
    across = math.ceil(nodes / rows)
    figure = Figure(
        (max(0.66 * across, 3), 0.3 + rows * (0.25 + 0.6 * count)), layout="constrained"
    )
    title = aspect_title(model, aspect)
    figure.suptitle(title, fontsize=10, **lettering(title))
    for node, column in enumerate(columns):
        axes = figure.add_subplot(rows, across, node + 1, xticks=[], yticks=[])
        axes.imshow(np.vstack(column))
        axes.set_title(str(node), fontsize=8, pad=3)
        axes.spines[:].set(color=node_colour(node), linewidth=2)
    return figure


def _patch(pixels: Array, found: DetectedObject, part: Part) -> Array:
    scale = PATCH / (2 * CONTEXT * part.radius)
    if scale < 0.5:  # a warp alone would alias
        shrink = max(2 * scale, 1 / min(pixels.shape[:2]))
        pixels = cv2.resize(pixels, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        part, scale = replace(part, x=part.x * shrink, y=part.y * shrink), scale / shrink
    move = cv2.getRotationMatrix2D((part.x, part.y), found.pose.angle, scale)
    move[:, 2] += PATCH / 2 - np.array([part.x, part.y])
    patch = cv2.warpAffine(pixels, move, (PATCH, PATCH), borderMode=cv2.BORDER_REPLICATE)
    return patch[:, ::-1] if found.pose.mirrored else patch


@exclusive()
def parses(
    model: GrammarModel,
    images: Images,
    which: Literal["best", "worst"] = "best",
    *,
    count: int = 6,
    category: int | None = None,
    records: Records = None,
) -> Figure:
    """The likeliest or the weakest of the objects that are reported. See ``patches``."""
    if which not in ("best", "worst"):
        raise InputError(f'which must be "best" or "worst", not {which!r}')
    ranked = reported_parses(model, images, records)[:: 1 if which == "best" else -1]
    chosen = [each for each in ranked if category in (None, each.found.category)]
    if not (chosen := chosen[: whole_number("count", count, 1, 100)]):
        figure, axes = canvas(3, 0.5, bare=True)
        axes.text(0, 0.5, "No such object is reported in these photos.", fontsize=9)
        return figure
    rows = math.ceil(len(chosen) / 2)
    pictures = [
        draw_objects(seen.pixels(), replace(seen.record, objects=[found]), parts=True)
        for seen, found in chosen
    ]
    tallness = np.clip(np.median([p.shape[0] / p.shape[1] for p in pictures]), 0.3, 1.5)
    figure = Figure((5.4, rows * (0.4 + 2.6 * tallness)), layout="constrained")
    for number, ((seen, found), picture) in enumerate(zip(chosen, pictures, strict=True), 1):
        axes = figure.add_subplot(rows, 2, number)
        axes.imshow(picture)
        axes.set_axis_off()
        name = short(os.path.basename(seen.record.image), 32)
        text = f"{name}\nscore {found.score:.0f}, probability {found.probability:.2f}"
        axes.set_title(text, fontsize=8, pad=3, **lettering(text))
    return figure


@exclusive()
def scores(model: GrammarModel, images: Images | None = None, *, records: Records = None) -> Figure:
    """The probability that each score gives, over a histogram of these photos'. See ``patches``."""
    calibration = require(model, GrammarModel)._fitted.detector.calibration
    figure, axes = canvas()
    ends = [calibration.threshold + side * 3 * calibration.spread for side in (-1, 1)]
    if images is not None:
        values = [each.record.score for each in _ranked(model, images, records)]
        values = np.maximum(values, calibration.threshold - 10 * calibration.spread).tolist()
        ends = [min(ends[0], *values), max(ends[1], *values)]
        axes.hist(values, 40, range=(ends[0], ends[1]), color=BLUE)
        axes.set(xlabel="Score", ylabel="Photos")
        axes = axes.twinx()
        axes.spines["top"].set_visible(False)
    grid = np.linspace(ends[0], ends[1], 400)
    axes.plot(grid, calibration(grid), color=RED)
    axes.axvline(calibration.threshold, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="Score", ylim=(0, 1.02))
    axes.set_ylabel("Probability of an object", color=RED)
    return figure
