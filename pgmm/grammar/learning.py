"""From photos to a calibrated detector. Only the final fit reads more than a sample of them."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch

from pgmm._version import VERSION
from pgmm.features.album import HELD, Album
from pgmm.features.resources import current
from pgmm.features.runtime import Progress, cache_folder
from pgmm.features.views import for_learning
from pgmm.grammar.backgrounds import choose_background
from pgmm.grammar.detector import Detector
from pgmm.grammar.files import BUILT_IN
from pgmm.grammar.finishing import finish
from pgmm.grammar.recipe import Recipe
from pgmm.grammar.seeding import photo_clusters
from pgmm.inference.em import run_em
from pgmm.inference.grammar_em import GrammarProblem, fit_parameters
from pgmm.inference.grammar_shards import SHARD, ShardedProblem
from pgmm.inference.m_step import MStep
from pgmm.inference.methods.point import EM
from pgmm.inference.problem import Problem, Result, validation
from pgmm.inference.pursuit.journal import Journal, digest
from pgmm.inference.pursuit.search import Search, Step
from pgmm.inference.pursuit.structure import EM_TOLERANCE, Fit, assemble
from pgmm.inference.pursuit.words import Words
from pgmm.models.family import Parameters
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes

SKETCH_ROUNDS, ROUND_STEPS = 4, 2  # a sketch's candidates are chosen again as its looks sharpen
FINAL_STEPS = 6


class Outcome(NamedTuple):
    """The detector, the accepted structures, the final run if any, and the background's name."""

    detector: Detector
    history: list[Step]
    result: Result | None
    background: str


def learn(album: Album, recipe: Recipe, seed: int, progress: Progress) -> Outcome:
    """Settle the structure, fit it as the recipe asks, and calibrate its scores."""
    photos = album.sample(HELD, seed).read()
    background = choose_background(recipe, photos, seed, progress)
    progress("Growing the model", 0, None)
    scenes, dp = (
        background.density.encode(for_learning(photos, recipe.extractor)),
        recipe.pursuit.dp,
    )
    search = _search(scenes, recipe, background.density, seed, progress)
    with validation(bool(recipe.factors or recipe.start)):
        grammar, parameters = _structure(search, recipe, seed)

    def sharded(grammar: Grammar) -> Problem:
        readers = _readers(album, scenes, background.density)
        return ShardedProblem(grammar, readers, len(album), parameters, dp)

    if recipe.grows:
        progress("Fitting", 0, None)
        steps = sharded(grammar).expect, MStep(grammar.families)
        least = EM_TOLERANCE * len(album)
        parameters = run_em(*steps, parameters, max_steps=FINAL_STEPS, tolerance=least).parameters
    grammar = grammar.with_components(appearance=recipe.appearance, priors=recipe.priors)
    result, method = None, recipe.method
    if not (recipe.grows and not recipe.priors and grammar.appearance.exact and method == EM()):
        if isinstance(method, EM) and method.start is None:
            problem = sharded(grammar)
        else:
            whole = scenes if len(album) == len(scenes) else _encode(album, background.density)
            problem = GrammarProblem(grammar, whole, parameters, dp)
        result = method.run(problem, seed=seed, progress=progress)
        parameters = result.parameters

    detector = finish(grammar, parameters, scenes, photos, background.null, recipe, progress)
    search.journal.discard()
    return Outcome(detector, search.history, result, background.name)


def _encode(album: Album, density: Background) -> Scenes:
    return density.encode(for_learning(album.read(), album.extractor))


def _readers(album: Album, sample: Scenes, density: Background) -> Iterator[partial[Scenes]]:
    for first in range(0, len(album), SHARD):
        shard = slice(first, first + SHARD)
        if current().client:
            yield partial(_encode, album[shard].in_memory(), density)
        elif len(sample) == len(album):
            yield partial(sample.__getitem__, shard)
        else:
            yield partial(_encode, album[shard], density)


def _search(
    scenes: Scenes, recipe: Recipe, density: Background, seed: int, progress: Progress
) -> Search:
    """Pursuit's score integrates the parameters out, so it uses the conjugate defaults."""
    generator, start = torch.Generator().manual_seed(seed), recipe.start
    words = Words.learn(scenes, recipe.pursuit.words, recipe.appearance.gaussian(), generator)
    covariance = words.pooled_covariance
    if start and start.grammar.components.background is density:
        covariance = start.grammar.components.part_covariance
    components = Components(
        background=density,
        part_covariance=covariance,
        feature_count=float(scenes.count.double().mean()),
        geometry=recipe.geometry,
        appearance=recipe.appearance.gaussian(),
        clutter=recipe.clutter,
        factors=recipe.factors,
    )
    recipe.check_priors(components)
    journal = _journal(components, scenes, recipe, seed)
    return Search(components, scenes, words, recipe.pursuit, generator, progress, journal=journal)


def _journal(components: Components, scenes: Scenes, recipe: Recipe, seed: int) -> Journal:
    """None is kept beside the user's own code, which may have changed since."""
    parts = components.geometry, components.appearance, components.clutter
    if components.factors or not {*map(type, parts)} <= {*BUILT_IN.values()}:
        return Journal()
    settings = repr((VERSION, seed, recipe.pursuit, *parts))
    looks = scenes.appearance_background, scenes.size_background, components.part_covariance
    name = digest([settings, scenes.position, scenes.log_size, scenes.angle, *looks])
    return Journal(cache_folder() / "searches" / name)


def _structure(search: Search, recipe: Recipe, seed: int) -> tuple[Grammar, Parameters]:
    components, scenes, start = search.components, search.scenes, recipe.start
    if start is None:
        most = recipe.max_aspects or len(scenes)
        clusters = photo_clusters(search.words, recipe.pursuit, most, seed)
        return assemble(components, search.run(recipe.max_aspects, clusters=clusters))
    grammar, parameters = start.under(components)
    for steps in [0] if start.extractor else [ROUND_STEPS] * SKETCH_ROUNDS:
        em = fit_parameters(grammar, parameters, scenes, dp=recipe.pursuit.dp, max_steps=steps)
        parameters = em.parameters
    fit = search.accept("start", Fit(grammar, scenes, em))
    if recipe.grows:
        return assemble(components, search.run(recipe.max_aspects, fit))
    return grammar, parameters
