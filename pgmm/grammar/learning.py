"""The learner. Its lower layer follows from what the extractor declares."""

import warnings
from typing import NamedTuple

from pgmm._runtime.errors import PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.choices import Choices
from pgmm.grammar.detector import Detector
from pgmm.grammar.fitting import fit_draft
from pgmm.grammar.layered_learning import draft_on_blobs
from pgmm.grammar.sparse_learning import draft_on_features
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.problem import Result, validation


class Learnt(NamedTuple):
    """What was learnt, its background's name, the structures on the way, and the last fit."""

    detector: Detector
    background: str
    history: list[Step]
    result: Result


def learn(photos: PhotoSet, choices: Choices, progress: Progress) -> Learnt:
    """Find the structure, fit it to all the photos by the user's method, and make a detector."""
    with validation(bool(choices.factors or choices.start)):
        draft = (draft_on_blobs if choices.layered else draft_on_features)(
            photos, choices, progress
        )
    grammar, result = fit_draft(draft, choices, progress)
    return Learnt(draft.finish(grammar, result.parameters), draft.background, draft.history, result)


def warn_unless_something_recurs(history: list[Step], choices: Choices) -> None:
    """Only steps on all the photos tell: a part of them may have been chosen for fitting well."""
    every = max((step.photos for step in history), default=0)
    least = 0 if choices.layered else choices.pursuit.min_gain  # kinds have paid for chance already
    if not any(step.score > least for step in history if step.photos == every):
        message = "nothing recurs in these photos more than by chance; give more of one object"
        warnings.warn(message, PgmmWarning, stacklevel=4)
