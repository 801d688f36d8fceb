"""From a grammar on sparse features to a detector: categories, outlines and calibration."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import logsumexp

from pgmm._runtime.progress import Progress
from pgmm.features.extractors.views import Zooming
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.categories import categories_of
from pgmm.grammar.configuration import VIEW_COST, Configuration
from pgmm.grammar.keypoint_detector import KeypointDetector, view_scores
from pgmm.grammar.outlines import learn_outline
from pgmm.grammar.training_sample import TrainingSample
from pgmm.inference.grammar.em import LOWEST_SCORE, fit_grammar, grammar_posterior
from pgmm.inference.grammar.pursuit.structure import StructureFit
from pgmm.inference.grammar.selection import null_level
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes


def calibrate(
    grammar: Grammar,
    parameters: Parameters,
    sample: TrainingSample,
    config: Configuration,
    progress: Progress,
) -> KeypointDetector:
    """Score the training photos and the null photos as detection will, and calibrate on them."""
    dp, extractor, plain = config.pursuit.dp, config.extractor, replace(grammar, mirrors=False)
    progress("Calibrating", 0, 3)
    mirrored = torch.zeros(len(sample.scenes), dtype=torch.bool)
    if grammar.mirrors:
        mirrored = _scores(grammar, parameters, sample.scenes, dp).amax(2).argmax(1) == 1
    faced = sample.scenes.faced(mirrored)
    fit = StructureFit(plain, faced, fit_grammar(plain, parameters, faced, dp=dp, max_steps=0))
    aligned = zip(grammar.templates, fit.alignments, strict=True)
    outlines = np.stack([learn_outline(*each, faced) for each in aligned])

    progress("Calibrating", 1, 3)
    absent = _scores(grammar, parameters, sample.null, dp).logsumexp(1).numpy()
    progress("Calibrating", 2, 3)
    present, level = np.zeros((len(faced), len(outlines))), null_level(absent)
    for own, without in fit.folds(dp):
        present[own.numpy()] = _scores(grammar, without, sample.scenes[own], dp).logsumexp(1)
    categories, offsets = categories_of(present - level, config.categories), level - level.min()
    scores = (logsumexp(own - offsets, 1).clip(LOWEST_SCORE) for own in (present, absent))
    progress("Calibrating", 3, 3)
    return KeypointDetector(
        replace(grammar, categories=categories),
        parameters,
        Calibration.fit(*scores),
        dp,
        categories=categories,
        offsets=torch.from_numpy(offsets),
        outlines=outlines,
        edited=None,
        zoom_cost=VIEW_COST if config.zoom and isinstance(extractor, Zooming) else None,
    )


def _scores(grammar: Grammar, parameters: Parameters, scenes: Scenes, dp: ChainDP) -> torch.Tensor:
    """The ``(photos, views, aspects)`` log ratios to the background."""
    posterior = grammar_posterior(grammar, parameters, scenes, dp)
    return view_scores(grammar, parameters, posterior).clamp(min=LOWEST_SCORE)
