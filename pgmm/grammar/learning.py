"""From features to a calibrated detector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pgmm.features.attributed import Array, Features
from pgmm.features.runtime import Progress
from pgmm.grammar.backgrounds import ChosenBackground
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.detector import Detector, aspect_scores, photo_scores
from pgmm.grammar.recipe import Recipe
from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.grammar_em import GrammarProblem, fit_parameters, grammar_posterior
from pgmm.inference.m_step import MStep
from pgmm.inference.methods.point import EM
from pgmm.inference.problem import Result
from pgmm.inference.pursuit.search import Search, Step
from pgmm.inference.pursuit.structure import Fit
from pgmm.inference.pursuit.words import Words
from pgmm.models.family import Parameters
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes

FOLDS = 5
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
    scenes, dp = background.density.encode(photos), recipe.pursuit.dp
    fit, history = _structure(scenes, recipe, background, seed, progress)
    grammar = fit.grammar.with_components(appearance=recipe.appearance, priors=recipe.priors)
    parameters, result = fit.em.parameters, None
    conjugate = not recipe.priors and grammar.appearance.exact
    if not (recipe.grows and conjugate and recipe.method == EM()):  # growth ends in such a run
        problem = GrammarProblem(grammar, scenes, parameters, dp)
        result = recipe.method.run(problem, seed=seed, progress=progress)
        parameters = result.parameters

    progress("Calibrating", 0, 2)
    null = _scores(grammar, parameters, background.density.encode(background.null), dp)
    progress("Calibrating", 1, 2)
    calibration = Calibration.fit(_held_out_scores(grammar, parameters, scenes, dp), null)
    progress("Calibrating", 2, 2)
    return Outcome(Detector(grammar, parameters, calibration, dp), history, result)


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
        return search.run(recipe.max_aspects), search.history

    grammar, parameters = start.under(components)
    for steps in [0] if start.extractor else [ROUND_STEPS] * SKETCH_ROUNDS:
        em = fit_parameters(grammar, parameters, scenes, dp=dp, max_steps=steps)
        parameters = em.parameters
    fit = search.accept("start", Fit(grammar, scenes, em))
    return search.run(recipe.max_aspects, fit) if recipe.grows else fit, search.history


def _scores(grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP) -> Array:
    posterior = grammar_posterior(grammar, parameters, scenes, dp)
    return photo_scores(aspect_scores(posterior, parameters))


def _held_out_scores(
    grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP
) -> Array:
    """Score each fold of the training photos after an M-step without it."""
    candidates = grammar_posterior(grammar, parameters, scenes, dp).candidates
    scores, folds = [], torch.arange(len(scenes)) % FOLDS
    for fold in range(min(FOLDS, len(scenes))):
        frozen = replace(dp, candidates=candidates[folds != fold])
        others = GrammarProblem(grammar, scenes[folds != fold], parameters, frozen)
        without = MStep(grammar.families)(parameters, others.expect(parameters)[1].statistics)
        scores.append(_scores(grammar, without, scenes[folds == fold], dp))
    return np.concatenate(scores)
