"""The step of learning that settles the aspects and their nodes."""

from typing import NamedTuple

import torch

from pgmm._runtime.cache import cache_folder
from pgmm._runtime.progress import Progress
from pgmm._version import VERSION
from pgmm.grammar.choices import Choices
from pgmm.grammar.files import BUILT_IN
from pgmm.grammar.seeding import photo_clusters
from pgmm.grammar.training_sample import TrainingSample
from pgmm.inference.grammar.em import fit_grammar
from pgmm.inference.grammar.pursuit.journal import Journal, digest
from pgmm.inference.grammar.pursuit.search import Search, Step
from pgmm.inference.grammar.pursuit.structure import StructureFit, assemble
from pgmm.inference.grammar.pursuit.words import Words
from pgmm.inference.problem import validation
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes

SKETCH_ROUNDS, ROUND_STEPS = 4, 2  # a sketch's candidates are chosen again as its looks sharpen


class Structure(NamedTuple):
    """A grammar with rough parameters, the structures accepted on the way, and their journal."""

    grammar: Grammar
    parameters: Parameters
    history: list[Step]
    journal: Journal


def find_structure(sample: TrainingSample, choices: Choices, progress: Progress) -> Structure:
    """Grow it by structure pursuit, from nothing or from the start that was given."""
    search = _search(sample.scenes, choices, sample.background.density, choices.seed, progress)
    with validation(bool(choices.factors or choices.start)):
        return Structure(*_structure(search, choices, choices.seed), search.history, search.journal)


def _search(
    scenes: Scenes, choices: Choices, density: Background, seed: int, progress: Progress
) -> Search:
    """Pursuit's score integrates the parameters out, so it uses the conjugate defaults."""
    generator, start = torch.Generator().manual_seed(seed), choices.start
    words = Words.learn(scenes, choices.pursuit.words, choices.appearance.gaussian(), generator)
    covariance = words.pooled_covariance
    if start and start.grammar.components.background is density:
        covariance = start.grammar.components.part_covariance
    components = Components(
        background=density,
        part_covariance=covariance,
        feature_count=float(scenes.count.double().mean()),
        geometry=choices.geometry,
        appearance=choices.appearance.gaussian(),
        clutter=choices.clutter,
        factors=choices.factors,
    )
    choices.check_priors(components)
    journal = _journal(components, scenes, choices, seed)
    return Search(components, scenes, words, choices.pursuit, generator, progress, journal=journal)


def _journal(components: Components, scenes: Scenes, choices: Choices, seed: int) -> Journal:
    """None is kept beside the user's own code, which may have changed since."""
    parts = components.geometry, components.appearance, components.clutter
    if components.factors or not {*map(type, parts)} <= {*BUILT_IN.values()}:
        return Journal()
    settings = repr((VERSION, seed, choices.pursuit, *parts))
    looks = scenes.appearance_background, scenes.size_background, components.part_covariance
    name = digest([settings, scenes.position, scenes.log_size, scenes.angle, *looks])
    return Journal(cache_folder() / "searches" / name)


def _structure(search: Search, choices: Choices, seed: int) -> tuple[Grammar, Parameters]:
    components, scenes, start = search.components, search.scenes, choices.start
    if start is None:
        most = choices.max_aspects or len(scenes)
        clusters = photo_clusters(search.words, choices.pursuit, most, seed)
        return assemble(components, search.run(choices.max_aspects, clusters=clusters))
    grammar, parameters = start.under(components)
    for steps in [0] if start.extractor else [ROUND_STEPS] * SKETCH_ROUNDS:
        em = fit_grammar(grammar, parameters, scenes, dp=choices.pursuit.dp, max_steps=steps)
        parameters = em.parameters
    fit = search.accept("start", StructureFit(grammar, scenes, em))
    if choices.grows:
        return assemble(components, search.run(choices.max_aspects, fit))
    return grammar, parameters
