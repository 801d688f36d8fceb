"""Learning the grammar on the blobs of an ownership layer, and then its detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pgmm._runtime.errors import InputError, warn
from pgmm._runtime.progress import Progress
from pgmm.detection.label_map import LabelMap
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.teaching import Lessons, Teacher
from pgmm.grammar.token_detector import TokenDetector
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.inference.scene.posterior import SceneModel
from pgmm.models.families.base import Parameters, prior_modes
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes, as_double
from pgmm.models.scene.program import scene_families
from pgmm.objects.aspects import Aspect, AspectSearch, join_aspects
from pgmm.objects.blobs import Blobs, Region
from pgmm.objects.candidates import Proposer
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parser
from pgmm.objects.strays import PART_VARIANCE, Strays, blob_background

LEAST_EXPLAINED = 0.25  # of an object's tokens, by its parse; real ones have about half
LOG_ODDS = Calibration(centre=0.0, spread=10.0, slope=10.0, threshold=0.0)  # the scores are that


class Lower(NamedTuple):
    """The ownership layer, with each kind's regions in the training photos.

    Attributes:
        kept: for the last kinds, those of the start that they are.
        lessons: for a guide and the weights, unless those are the start's.
    """

    ownership: Ownership
    regions: list[list[Region]]
    background: str
    history: list[Step]
    label_map: LabelMap | None
    kept: list[int]
    lessons: Callable[[Parser], Lessons] | None


@dataclass(frozen=True, eq=False)
class _Held:
    """A ``Reader`` of scenes that are in memory."""

    scenes: Scenes
    shard = 512  # scenes of blobs are small, and a run has a cost for each category

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, some: slice) -> "_Held":
        return _Held(self.scenes[torch.arange(len(self))[some]])  # a copy, which can be sent

    def __call__(self) -> Scenes:
        return self.scenes


def grammar_above(lower: Lower, config: Configuration, progress: Progress) -> InitialModel:
    """The aspects of each cluster's regions, with the strays that their parses leave."""
    ownership, dp, whole = lower.ownership, config.pursuit.dp, config
    config = replace(config, start=None) if config.complete else config
    start, blobs = config.start, [*map(ownership.blobs, lower.regions)]
    components = _components(blobs, config)
    families = scene_families(len(blobs), config.priors, config.complete)
    # Until there are parses, all but the largest blob of each part count as strays.
    strays = Strays.fit([b.without(b.largest()) for own in blobs for b in own], len(blobs))
    aspects = _aspects(blobs, lower.kept, components, strays, config, progress)

    progress("Fitting", 0, None)
    grammar, parameters = join_aspects(components, aspects, config.mirror)
    if start and not config.grows:
        parameters = start.under(components)[1]
    parser = Parser(grammar, parameters, strays, dp)
    parses = [*filter(None, parser.best([each for own in blobs for each in own]))]
    if not parses:
        raise InputError("no object in these photos shows two parts; give closer photos")
    if np.median([parse.explained for parse in parses]) < LEAST_EXPLAINED and not config.labels:
        warn(
            "what was found has no steady parts, so it may be a texture or a crowd of small "
            "things; check the boxes, and box a few objects for --labels"
        )
    strays = Strays.fit([parse.others() for parse in parses], len(blobs))
    if start and start.strays and config.grows and lower.kept:
        strays = strays.ending_with(start.strays, lower.kept)
    scenes = strays.scenes(components.background, [parse.blobs for parse in parses])
    untaught = partial(
        TokenDetector,
        calibration=LOG_ODDS,
        dp=dp,
        categories=grammar.categories,
        offsets=torch.zeros(len(grammar.categories), dtype=torch.float64),
        zoom_cost=None,
        ownership=ownership,
        strays=strays,
        edited=lower.label_map,
        parts=tuple((*aspect.parts,) for own in aspects for aspect in own),
        proposer=Proposer(None, (*range(len(blobs)),)),
        scene=SceneModel(families, prior_modes(families)),
    )

    def finish(grammar: Grammar, parameters: Parameters) -> TokenDetector:
        detector = untaught(grammar, parameters)
        if lower.lessons:
            random = np.random.default_rng(config.seed)
            return Teacher(
                detector, lower.lessons(detector.finder.parser), whole, random, progress
            ).taught()
        assert start and start.proposer and start.scene
        scene = SceneModel.fit(families, start.scene.known)
        return replace(detector, proposer=start.proposer, scene=scene)

    return InitialModel(grammar, parameters, _Held(scenes), lower.background, lower.history, finish)


def _components(blobs: Sequence[Sequence[Blobs]], config: Configuration) -> Components:
    every = [each for own in blobs for each in own]
    start = config.start and config.start.grammar.components
    density = start.background if start else blob_background(every, config.geometry.uses_sizes)
    feature_count = 1 + float(np.mean([len(each.parts) - len({*each.parts}) for each in every]))
    return config.components(density, PART_VARIANCE * as_double(density.basis.axes), feature_count)


def _aspects(
    blobs: Sequence[Sequence[Blobs]],
    kept: list[int],
    components: Components,
    strays: Strays,
    config: Configuration,
    progress: Progress,
) -> list[list[Aspect]]:
    """Each category's. The last are those of the start's ``kept`` kinds."""
    aspects: list[list[Aspect]] = [[] for _ in blobs]
    if start := config.start:
        own = zip(start.grammar.categories, start.aspects(components), start.parts, strict=True)
        for category, nodes, parts in own:
            if category in kept:
                aspects[kept.index(category) - len(kept)].append(Aspect(nodes, [*parts]))
    random = np.random.default_rng(config.seed)
    search = AspectSearch(components, strays, config.pursuit, config.mirror, random)
    for category, objects in enumerate(blobs if config.grows else ()):
        progress("Finding aspects", category, len(blobs))
        others = sum(max(len(own), 1) for n, own in enumerate(aspects) if n != category)
        most = len(objects) // config.pursuit.aspect_photos
        if objects:
            spare = config.max_aspects - others if config.max_aspects else most
            aspects[category] = search.run(objects, min(most, spare))
    return aspects
