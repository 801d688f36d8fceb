"""The step of learning that takes a sample of the photos, and encodes their features."""

from typing import NamedTuple

from pgmm._runtime.progress import Progress
from pgmm.features.attributed import Features
from pgmm.features.extractors.views import for_learning
from pgmm.features.photo_set import HELD, PhotoSet
from pgmm.grammar.backgrounds import ChosenBackground, choose_background
from pgmm.grammar.choices import Choices
from pgmm.models.grammar.scenes import Scenes


class TrainingSample(NamedTuple):
    """What structure and calibration are learnt from. Only the final fit reads more."""

    photos: list[Features]
    background: ChosenBackground
    scenes: Scenes


def encode_sample(photos: PhotoSet, choices: Choices, progress: Progress) -> TrainingSample:
    """Choose the background, and put the sample's features into its appearance space."""
    sample = photos.sample(HELD, choices.seed).read()
    background = choose_background(choices, sample, choices.seed, progress)
    progress("Growing the model", 0, None)
    scenes = background.density.encode(for_learning(sample, choices.extractor))
    return TrainingSample(sample, background, scenes)
