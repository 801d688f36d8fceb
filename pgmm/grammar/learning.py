"""From features to a calibrated detector."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from pgmm.features.attributed import Features
from pgmm.features.runtime import Progress
from pgmm.features.views import for_learning
from pgmm.grammar.backgrounds import ChosenBackground
from pgmm.grammar.detector import Detector
from pgmm.grammar.finishing import finish
from pgmm.grammar.recipe import Recipe
from pgmm.grammar.seeding import photo_clusters
from pgmm.inference.grammar_em import GrammarProblem, fit_parameters
from pgmm.inference.methods.point import EM
from pgmm.inference.problem import Result
from pgmm.inference.pursuit.search import Search, Step
from pgmm.inference.pursuit.structure import Fit
from pgmm.inference.pursuit.words import Words
from pgmm.models.grammar.grammar import Components
from pgmm.models.grammar.scenes import Scenes

SKETCH_ROUNDS, ROUND_STEPS = 4, 2  # a sketch's candidates are chosen again as its looks sharpen


class Outcome(NamedTuple):
    """The detector, the structures that were accepted, and the final run if there was one."""

    detector: Detector
    history: list[Step]
    result: Result | None


def learn(
    photos: Sequence[Features],
    recipe: Recipe,
    background: ChosenBackground,
    seed: int,
    progress: Progress,
) -> Outcome:
    """Settle the structure, fit it as the recipe asks, and calibrate its scores."""
    progress("Growing the model", 0, None)
    scenes, dp = (
        background.density.encode(for_learning(photos, recipe.extractor)),
        recipe.pursuit.dp,
    )
    fit, history = _structure(scenes, recipe, background, seed, progress)
    grammar = fit.grammar.with_components(appearance=recipe.appearance, priors=recipe.priors)
    parameters, result = fit.em.parameters, None
    conjugate = not recipe.priors and grammar.appearance.exact
    if not (recipe.grows and conjugate and recipe.method == EM()):  # growth ends in such a run
        problem = GrammarProblem(grammar, scenes, parameters, dp)
        result = recipe.method.run(problem, seed=seed, progress=progress)
        parameters = result.parameters

    detector = finish(grammar, parameters, scenes, photos, background.null, recipe, progress)
    return Outcome(detector, history, result)


def _structure(
    scenes: Scenes, recipe: Recipe, background: ChosenBackground, seed: int, progress: Progress
) -> tuple[Fit, list[Step]]:
    """Pursuit's score integrates the parameters out, so it uses the conjugate defaults."""
    generator, start, dp = torch.Generator().manual_seed(seed), recipe.start, recipe.pursuit.dp
    words = Words.learn(scenes, recipe.pursuit.words, recipe.appearance.gaussian(), generator)
    covariance = words.pooled_covariance
    if start and start.grammar.components.background is background.density:
        covariance = start.grammar.components.part_covariance
    components = Components(
        background=background.density,
        part_covariance=covariance,
        feature_count=float(scenes.count.double().mean()),
        geometry=recipe.geometry,
        appearance=recipe.appearance.gaussian(),
        clutter=recipe.clutter,
        factors=recipe.factors,
    )
    recipe.check_priors(components)
    search = Search(components, scenes, words, recipe.pursuit, generator, progress)
    if start is None:
        clusters = photo_clusters(words, recipe.pursuit, recipe.max_aspects or len(scenes), seed)
        return search.run(recipe.max_aspects, clusters=clusters), search.history

    grammar, parameters = start.under(components)
    for steps in [0] if start.extractor else [ROUND_STEPS] * SKETCH_ROUNDS:
        em = fit_parameters(grammar, parameters, scenes, dp=dp, max_steps=steps)
        parameters = em.parameters
    fit = search.accept("start", Fit(grammar, scenes, em))
    return search.run(recipe.max_aspects, fit) if recipe.grows else fit, search.history
