"""The step of learning that fits a settled structure to all the photos."""

from dataclasses import dataclass

import torch

from pgmm._runtime.progress import Progress
from pgmm.features.extractors.views import for_learning
from pgmm.features.photo_set import PhotoSet
from pgmm.grammar.choices import Choices
from pgmm.grammar.structure import Structure
from pgmm.grammar.training_sample import TrainingSample
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.inference.grammar.pursuit.structure import EM_TOLERANCE
from pgmm.inference.grammar.shards import SHARD, ShardedProblem
from pgmm.inference.methods.em import run_em
from pgmm.inference.methods.m_step import MStep
from pgmm.inference.methods.point import EM
from pgmm.inference.problem import Problem, Result
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

HELD_SHARD = 512  # scenes of blobs are small, and a run has a cost for each category
FINAL_STEPS = 6


def fit_structure(
    structure: Structure,
    photos: PhotoSet,
    sample: TrainingSample,
    choices: Choices,
    progress: Progress,
) -> tuple[Grammar, Parameters, Result | None]:
    """:func:`fit_scenes` on photos, which are read a shard at a time unless the sample has all."""
    encoded = sample.scenes if len(sample.scenes) == len(photos) else None
    every = _Reader(photos, sample.background.density, encoded)
    return fit_scenes(structure.grammar, structure.parameters, every, choices, progress)


def fit_scenes(
    grammar: Grammar,
    parameters: Parameters,
    every: "_Reader | HeldScenes",
    choices: Choices,
    progress: Progress,
) -> tuple[Grammar, Parameters, Result | None]:
    """The grammar under the user's priors, its parameters, and the run of the user's method.

    A structure that has grown gets a few steps of EM first. Under the defaults that is all.
    """
    dp = choices.pursuit.dp

    def sharded(grammar: Grammar) -> Problem:
        size = HELD_SHARD if isinstance(every, HeldScenes) else SHARD
        readers = (every[first : first + size] for first in range(0, len(every), size))
        return ShardedProblem(grammar, readers, len(every), parameters, dp)

    if choices.grows:
        progress("Fitting", 0, None)
        steps = sharded(grammar).expect, MStep(grammar.families)
        least = EM_TOLERANCE * len(every)
        parameters = run_em(*steps, parameters, max_steps=FINAL_STEPS, tolerance=least).parameters
    grammar = grammar.with_components(appearance=choices.appearance, priors=choices.priors)
    method = choices.method
    if choices.grows and not choices.priors and grammar.appearance.exact and method == EM():
        return grammar, parameters, None
    in_shards = isinstance(method, EM) and method.start is None
    problem = sharded(grammar) if in_shards else GrammarProblem(grammar, every(), parameters, dp)
    result = method.run(problem, seed=choices.seed, progress=progress)
    return grammar, result.parameters, result


@dataclass(frozen=True, eq=False)
class HeldScenes:
    """Scenes that are in memory."""

    scenes: Scenes

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, some: slice) -> "HeldScenes":
        return HeldScenes(self.scenes[torch.arange(len(self))[some]])  # a copy, which can be sent

    def __call__(self) -> Scenes:
        return self.scenes


@dataclass(frozen=True, eq=False)
class _Reader:
    """Makes some photos' scenes, unless they are ``encoded`` already."""

    photos: PhotoSet
    density: Background
    encoded: Scenes | None

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, some: slice) -> "_Reader":
        return _Reader(self.photos[some], self.density, self.encoded and self.encoded[some])

    def __call__(self) -> Scenes:
        return self.encoded or self.density.encode(
            for_learning(self.photos.read(), self.photos.extractor)
        )

    def portable(self) -> "_Reader":
        return _Reader(self.photos.in_memory(), self.density, None)
