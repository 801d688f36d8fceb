"""The learner. Its lower layer follows from what the extractor declares."""

import warnings
from typing import NamedTuple

from pgmm._runtime.errors import PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.detector import Detector
from pgmm.grammar.fitting import fit_parameters
from pgmm.grammar.keypoint_learning import initialise_on_keypoints
from pgmm.grammar.token_learning import initialise_on_tokens
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.problem import Result, validation


class Learnt(NamedTuple):
    """What was learnt, its background's name, the structures on the way, and the last fit."""

    detector: Detector
    background: str
    history: list[Step]
    result: Result


def learn(photos: PhotoSet, config: Configuration, progress: Progress) -> Learnt:
    """Find the structure, fit it to all the photos by the user's method, and make a detector."""
    with validation(bool(config.factors or config.start)):
        initial = (initialise_on_tokens if config.layered else initialise_on_keypoints)(
            photos, config, progress
        )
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
