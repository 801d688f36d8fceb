"""From features to a calibrated detector."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from pgmm.features.attributed import Array, Features
from pgmm.features.runtime import Progress
from pgmm.grammar.backgrounds import ChosenBackground
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.detector import Detector, aspect_scores, photo_scores
from pgmm.grammar.recipe import Recipe
from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.grammar_em import fit_parameters, grammar_posterior
from pgmm.inference.pursuit.search import Search, Step
from pgmm.inference.pursuit.structure import Fit
from pgmm.inference.pursuit.words import Words
from pgmm.models.conjugate import Parameters
from pgmm.models.grammar.factors import Factor
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes

FOLDS = 5


def learn(
    photos: Sequence[Features],
    recipe: Recipe,
    background: ChosenBackground,
    factors: Mapping[str, Factor],
    max_aspects: int,
    seed: int,
    progress: Progress,
) -> tuple[Detector, list[Step]]:
    """Pursue a structure, and calibrate its scores."""
    progress("Growing the model", 0, None)
    generator, dp = torch.Generator().manual_seed(seed), recipe.pursuit.dp
    scenes = background.density.encode(photos)
    words = Words.learn(scenes, recipe.pursuit.words, recipe.appearance, generator)
    components = Components(
        background=background.density,
        part_covariance=words.pooled_covariance,
        feature_count=float(scenes.count.double().mean()),
        geometry=recipe.geometry,
        appearance=recipe.appearance,
        clutter=recipe.clutter,
        factors=factors,
    )
    search = Search(components, scenes, words, recipe.pursuit, generator, progress)
    fit = search.run(max_aspects)

    progress("Calibrating", 0, 2)
    null = _scores(fit.grammar, fit.em.parameters, background.density.encode(background.null), dp)
    progress("Calibrating", 1, 2)
    calibration = Calibration.fit(_held_out_scores(fit, dp), null)
    progress("Calibrating", 2, 2)
    return Detector(fit.grammar, fit.em.parameters, calibration, dp), search.history


def _scores(grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP) -> Array:
    posterior = grammar_posterior(grammar, parameters, scenes, dp)
    return photo_scores(aspect_scores(posterior, parameters))


def _held_out_scores(fit: Fit, dp: ChainDP) -> Array:
    """Score each fold of the training photos after an M-step without it."""
    scores, whole = [], fit.em.statistics.statistics
    for fold in range(min(FOLDS, len(fit.scenes))):
        scenes = fit.scenes[fold::FOLDS]
        own = fit_parameters(fit.grammar, fit.em.parameters, scenes, dp=dp, max_steps=0)
        others = {name: whole[name] - part for name, part in own.statistics.statistics.items()}
        scores.append(_scores(fit.grammar, fit.grammar.maximise(others), scenes, dp))
    return np.concatenate(scores)
