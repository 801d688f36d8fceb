"""The learner. Its lower layer follows from what the extractor declares."""

import warnings
from typing import NamedTuple

import numpy as np

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.box_learning import initialise_on_boxes
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import Detector
from pgmm.grammar.fitting import fit_parameters
from pgmm.grammar.keypoint_learning import initialise_on_keypoints
from pgmm.grammar.token_learning import initialise_on_tokens
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.problem import Result, validation

FEWEST_PHOTOS = 5
MOST_TOKENS = 800_000  # of labelled photos, at 1.5 kB of memory each


class Learnt(NamedTuple):
    """What was learnt, its background's name, the structures on the way, and the last fit."""

    detector: Detector
    background: str
    history: list[Step]
    result: Result


def training_photos(config: Configuration, progress: Progress) -> PhotoSet:
    """The usable ones. Where some are complete, only those that have labels teach."""
    if config.complete:
        given = [config.sources[name] for name in config.labels]
        count = getattr(config.extractor, "count", 1)
        chosen = np.random.default_rng(config.seed).permutation(len(given))[: MOST_TOKENS // count]
        if len(chosen) < len(given):
            message = f"only {len(chosen)} of the {len(given)} labelled photos are learnt from"
            warnings.warn(f"{message}; lower --patches for more", PgmmWarning, stacklevel=4)
        sources = [given[number] for number in sorted(chosen)]
    elif config.start and config.start.from_boxes:
        raise InputError(
            "the start was learnt from complete photos, and its guide needs them again; give "
            "them as --labels, with --complete if they are a CSV file"
        )
    else:
        sources = [*config.sources.values()]
    photos = PhotoSet.of(sources, config.extractor, progress, config.labels)
    if len(photos) < (fewest := 1 if config.labels else FEWEST_PHOTOS):
        raise InputError(
            f"only {len(photos)} usable photos; give at least {fewest} different ones "
            "that can be read and are not blank (20 or more learn better)"
        )
    return photos


def learn(photos: PhotoSet, config: Configuration, progress: Progress) -> Learnt:
    """Find the structure, fit it to all the photos by the user's method, and make a detector."""
    initialise = initialise_on_tokens if config.layered else initialise_on_keypoints
    with validation(bool(config.factors or config.program or config.start)):
        initial = (initialise_on_boxes if config.complete else initialise)(photos, config, progress)
    grammar, result = fit_parameters(initial, config, progress)
    return Learnt(
        initial.finish(grammar, result.parameters), initial.background, initial.history, result
    )


def warn_unless_something_recurs(history: list[Step], config: Configuration) -> None:
    """Only steps on all the photos tell: a part of them may have been chosen for fitting well."""
    every = max((step.photos for step in history), default=0)
    least = 0 if config.layered else config.pursuit.min_gain  # clusters' scores allow for chance
    if not any(step.score > least for step in history if step.photos == every):
        message = "nothing recurs in these photos more than by chance; give more of one object"
        warnings.warn(message, PgmmWarning, stacklevel=4)
