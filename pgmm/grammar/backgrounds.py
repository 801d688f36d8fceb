"""The choice of background: a density for clutter, and object-free photos for calibration."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm.features.attributed import Extractor, Features
from pgmm.features.extraction import Images, list_sources
from pgmm.features.extractors.views import opposite_of
from pgmm.features.photo_set import HELD, PhotoSet
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.generic import generic_for
from pgmm.models.grammar.background import Background

NAMED = "generic", "self", "uniform"
FEWEST_PHOTOS = 3
ENOUGH_TO_SPLIT = 60  # of the user's background photos: half for the density, half to calibrate
MOST_NULL_PHOTOS = 200


class ChosenBackground(NamedTuple):
    """The background's name for people, its density, and photos without the object."""

    name: str
    density: Background
    null: Sequence[Features]


def choose_background(
    config: Configuration, training: Sequence[Features], seed: int, progress: Progress
) -> ChosenBackground:
    """Carry out ``background=``: "generic", "self", "uniform", or the user's own photos."""
    choice, extractor, rng = config.background, config.extractor, np.random.default_rng(seed)
    name = choice if isinstance(choice, str) and choice in NAMED else None
    generic = generic_for(extractor, length := training[0].descriptor.shape[1])
    opposite = None if config.appearance.signed else opposite_of(extractor, length)

    if config.kept_background:
        name, density = config.kept_background
        if name == "sketch":
            _check_scale(training)
        return ChosenBackground(
            name, density, generic.photos if generic else _scrambled(training, rng)
        )

    def adapted(density: Background) -> Background:
        floor = config.appearance.variance_floor
        return density.blended(training, seed, floor).varying_like(training)

    def fit(photos: Sequence[Features]) -> Background:
        dimensions = config.appearance.dimensions
        density = Background.fit(
            photos,
            dimensions,
            uniform=name == "uniform",
            sized=config.geometry.uses_sizes,
            variance_floor=config.appearance.variance_floor,
            seed=seed,
            opposite=opposite,
        )
        return density.varying_like(training) if photos is training else adapted(density)

    photos = training
    unsuited = generic and opposite is None and len(generic.density.basis.opposite)
    if name is None or (name == "generic" and unsuited):
        built_in = name and generic and (name, [*generic.photos])
        name, photos = built_in or background_photos(choice, extractor, seed, progress)
        if len(photos) >= ENOUGH_TO_SPLIT:
            photos = [photos[index] for index in rng.permutation(len(photos))]
            held_out = min(len(photos) // 2, MOST_NULL_PHOTOS)
            return ChosenBackground(name, fit(photos[held_out:]), photos[:held_out])

    if generic is None:
        _warn("there is no built-in background for these features, so probabilities are rough")
        name = "self" if name == "generic" else name
        return ChosenBackground(name, fit(photos), _scrambled(photos, rng))
    if not generic.suits(extractor):
        _warn("the built-in background has other extractor settings, so probabilities are rough")
    density = adapted(generic.density) if name == "generic" else fit(photos)
    return ChosenBackground(name, density, generic.photos)


def background_photos(
    images: Images, extractor: Extractor, seed: int, progress: Progress
) -> tuple[str, list[Features]]:
    """The name and features of the user's photos without the object."""
    photos = PhotoSet.of(list_sources(images), extractor, progress).sample(HELD, seed).read()
    name = os.fsdecode(images) if isinstance(images, str | os.PathLike) else "given photos"
    if len(photos) < FEWEST_PHOTOS:
        raise InputError(
            f"{name}: {len(photos)} usable background photos; give {FEWEST_PHOTOS} or more"
        )
    return name, photos


def _check_scale(photos: Sequence[Features]) -> None:
    usual = np.median(np.abs(np.concatenate([photo.descriptor for photo in photos]))) / 0.674
    if not 1 / 3 < usual < 3:
        warnings.warn(
            f"a sketch takes clutter's descriptors to be standard normal, and these are about "
            f"{usual:.2g} times that size; rescale them, or give background='self'",
            PgmmWarning,
            stacklevel=4,
        )


def _scrambled(photos: Sequence[Features], rng: np.random.Generator) -> list[Features]:
    """Photos whose features have swapped places, which breaks up any object."""
    chosen = [photos[index] for index in rng.integers(len(photos), size=MOST_NULL_PHOTOS)]
    return [replace(photo, position=rng.permutation(photo.position)) for photo in chosen]


def _warn(problem: str) -> None:
    remedy = f"give {ENOUGH_TO_SPLIT} or more photos without the object as the background"
    warnings.warn(f"{problem}; {remedy}", PgmmWarning, stacklevel=5)
