"""From a fitted grammar to a detector: its categories, its outlines and its calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logsumexp

from pgmm._runtime.arrays import Array
from pgmm._runtime.progress import Progress
from pgmm.features.attributed import Features
from pgmm.features.extractors.views import OBJECT_SHARE, Dense, Zooming, for_learning, mirrored
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.categories import NONE, Responses
from pgmm.grammar.choices import Choices
from pgmm.grammar.detector import LOWEST_SCORE, Detector, aspect_scores
from pgmm.grammar.outlines import learn_outline
from pgmm.grammar.silhouettes import learn_silhouette
from pgmm.grammar.training_sample import TrainingSample
from pgmm.inference.grammar.em import GrammarProblem, fit_grammar, grammar_posterior
from pgmm.inference.grammar.pursuit.structure import StructureFit
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.inference.methods.m_step import MStep
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes

FOLDS = 5
VIEW_COST = 2.0  # times the median difference between a null photo's two views, or else two photos


def calibrate(
    grammar: Grammar,
    parameters: Parameters,
    sample: TrainingSample,
    choices: Choices,
    progress: Progress,
) -> Detector:
    """Score the training photos and the null photos as detection will, and calibrate on them."""
    scenes, photos, null = sample.scenes, sample.photos, sample.background.null
    dp, encode = choices.pursuit.dp, grammar.components.background.encode
    progress("Calibrating", 0, 3)
    fit = StructureFit(
        grammar, scenes, fit_grammar(grammar, parameters, scenes, dp=dp, max_steps=0)
    )
    wide = encode(for_learning(photos, choices.extractor, OBJECT_SHARE))  # begins as scenes does
    alignments = replace(fit, scenes=wide).alignments
    outlines = [
        learn_outline(*each, wide) for each in zip(grammar.templates, alignments, strict=True)
    ]

    def views(some: Sequence[Features]) -> list[Scenes]:
        flipped = [mirrored(photo, choices.extractor) for photo in some] if choices.mirror else []
        known = [photo for photo in flipped if photo is not None]
        return [encode(each) for each in (some, known) if each]

    progress("Calibrating", 1, 3)
    absent = _scores(grammar, parameters, empty := views(null), dp)
    silhouettes = None
    if isinstance(choices.extractor, Dense):
        whole = encode(for_learning(photos, choices.extractor, 1))
        pairs = zip(outlines, replace(fit, scenes=whole).alignments, strict=True)
        silhouettes = np.stack([learn_silhouette(*each, whole, empty[0]) for each in pairs])
    progress("Calibrating", 2, 3)
    present = _held_out_scores(fit, views(photos), dp)
    owner = fit.responsibility.argmax(1).numpy()
    responses = Responses(np.where(owner < len(outlines), owner, -1), present.max(0), absent.max(0))

    categories = responses.categories(grammar.chains.sizes, choices.categories, choices.grouping)
    real = categories != NONE
    offsets = responses.level - responses.level[real].min()
    present, absent = (logsumexp((s - offsets)[..., real], 2) for s in (present, absent))
    # A further view is a further chance for clutter, so it pays what luck usually gains there.
    cost = VIEW_COST * float(np.median(abs(absent[-1] - np.roll(absent[0], 2 - len(absent)))))
    costs = np.array([[0], [cost]])[: len(absent)]
    present, absent = (logsumexp(s - costs, 0).clip(LOWEST_SCORE) for s in (present, absent))
    shown = np.append(real, True)[owner]
    progress("Calibrating", 3, 3)
    return Detector(
        grammar,
        parameters,
        Calibration.fit(present[shown] if shown.any() else present, absent),
        dp,
        categories=tuple(categories.tolist()),
        offsets=torch.from_numpy(offsets),
        outlines=np.stack(outlines),
        silhouettes=silhouettes,
        mirror_cost=cost if len(costs) > 1 else None,
        zoom_cost=cost if choices.zoom and isinstance(choices.extractor, Zooming) else None,
    )


def _scores(grammar: Grammar, parameters: Parameters, views: list[Scenes], dp: ChainDP) -> Array:
    """``(views, photos, aspects)``."""
    posteriors = (grammar_posterior(grammar, parameters, scenes, dp) for scenes in views)
    return np.stack([aspect_scores(each, parameters) for each in posteriors]).clip(LOWEST_SCORE)


def _held_out_scores(fit: StructureFit, views: list[Scenes], dp: ChainDP) -> Array:
    """Score each fold of the training photos after an M-step without it."""
    grammar, scenes, parameters = fit.grammar, fit.scenes, fit.em.parameters
    candidates, folds = fit.em.statistics.expected.candidates, torch.arange(len(scenes)) % FOLDS
    scores = np.zeros((len(views), len(scenes), len(grammar.templates)))
    for fold in range(min(FOLDS, len(scenes))):
        own = folds == fold
        frozen = replace(dp, candidates=candidates[~own])
        others = GrammarProblem(grammar, scenes[~own], parameters, frozen)
        without = MStep(grammar.families)(parameters, others.expect(parameters)[1].statistics)
        scores[:, own.numpy()] = _scores(grammar, without, [view[own] for view in views], dp)
    return scores
