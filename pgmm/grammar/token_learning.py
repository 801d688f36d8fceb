"""Learning from features on a grid: the ownership layer, and then a grammar on its blobs."""

import os
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.progress import Progress
from pgmm._runtime.work import map_tasks
from pgmm.detection.label_map import LabelMap
from pgmm.features.attributed import Extractor, Features
from pgmm.features.photo_set import HELD, PhotoSet
from pgmm.features.token_grid import TokenGrid
from pgmm.grammar.backgrounds import NAMED, background_photos
from pgmm.grammar.calibration import Calibration
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.generic import generic_for
from pgmm.grammar.starts import Start
from pgmm.grammar.supervision import (
    crowds_of,
    label_map_of,
    not_continued,
    observed_in,
    with_kinds_of,
)
from pgmm.grammar.token_detector import TokenDetector
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.models.grammar.grammar import Components
from pgmm.models.grammar.scenes import Scenes, as_double
from pgmm.objects.aspects import Aspect, AspectSearch, join_aspects
from pgmm.objects.blobs import Blobs, Region
from pgmm.objects.instances import joined, parse_objects
from pgmm.objects.observed import BODY, Anchor
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parser
from pgmm.objects.salience import completed, learn_salience
from pgmm.objects.strays import PART_VARIANCE, Strays, blob_background
from pgmm.objects.vocabulary import Learner, learn_groups, learn_parts, without_near_duplicates

MOST_PHOTOS = 3000  # that are learnt from; each takes 200 kB
MOST_PARTS = 12  # a chain that may skip any node has a clique for every three
BY_CHANCE = 1.5  # nats a photo: unrelated pictures gain nearly this from loose kinds
LEAST_EXPLAINED = 0.25  # of an object's tokens, by its parse; real ones have about half
LOG_ODDS = Calibration(centre=0.0, spread=10.0, slope=10.0, threshold=0.0)  # the scores are that


class Lower(NamedTuple):
    """The ownership layer, with each kind's regions in the training photos.

    Attributes:
        kept: for the last kinds, those of the start that they are.
    """

    ownership: Ownership
    regions: list[list[Region]]
    background: str
    history: list[Step]
    label_map: LabelMap | None
    kept: list[int]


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


def initialise_on_tokens(
    photos: PhotoSet, config: Configuration, progress: Progress
) -> InitialModel:
    """Kinds, words and parts; then aspects; then the objects that those tell apart."""
    photos, start = photos.sample(MOST_PHOTOS, config.seed), config.start
    lower = _learnt(photos, config, progress) if config.grows else _kept(photos, start)
    return grammar_above(lower, config, progress)


def grammar_above(lower: Lower, config: Configuration, progress: Progress) -> InitialModel:
    """The aspects of each cluster's regions, and the objects that those tell apart."""
    ownership, dp, start = lower.ownership, config.pursuit.dp, config.start
    blobs = [*map(ownership.blobs, lower.regions)]
    components = _components(blobs, config)
    # Until objects are told apart, all but the largest blob of each part count as strays.
    strays = Strays.fit([b.without(b.largest()) for own in blobs for b in own], len(blobs))
    aspects = _aspects(blobs, lower.kept, components, strays, config, progress)

    progress("Fitting", 0, None)
    grammar, parameters = join_aspects(components, aspects, config.mirror)
    if start and not config.grows:
        parameters = start.under(components)[1]
    parser = Parser(grammar, parameters, strays, dp)
    by_region = parse_objects(ownership, parser, [each for own in blobs for each in own])
    parses = [parse for own in by_region for parse in own]
    if not parses:
        raise InputError("no object in these photos shows two parts; give closer photos")
    if np.median([parse.explained for parse in parses]) < LEAST_EXPLAINED and not config.labels:
        _warn(
            "what was found has no steady parts, so it may be a texture or a crowd of small "
            "things; check the boxes, and box a few objects for --labels"
        )
    strays = Strays.fit([parse.others() for parse in parses], len(blobs))
    if start and start.strays and config.grows and lower.kept:
        strays = strays.ending_with(start.strays, lower.kept)
    scenes = strays.scenes(components.background, [parse.blobs for parse in parses])
    finish = partial(
        TokenDetector,
        calibration=LOG_ODDS,
        dp=dp,
        categories=grammar.categories,
        offsets=torch.zeros(len(grammar.categories), dtype=torch.float64),
        zoom_cost=0.0 if config.zoom else None,
        ownership=ownership,
        strays=strays,
        edited=lower.label_map,
        parts=tuple((*aspect.parts,) for own in aspects for aspect in own),
    )
    return InitialModel(grammar, parameters, _Held(scenes), lower.background, lower.history, finish)


def _grids(
    photos: PhotoSet, lay_out: Callable[[Features], TokenGrid], labelled: Collection[str] = ()
) -> dict[int, TokenGrid]:
    """By the photo's number."""
    runs = (photos[first : first + HELD].read() for first in range(0, len(photos), HELD))
    grids = [grid for run in runs for grid in map_tasks(lay_out, run)]
    first = {number for number, source in enumerate(photos.sources) if source.name in labelled}
    return {number: grids[number] for number in without_near_duplicates(grids, first)}


def _objects(ownership: Ownership, grids: Sequence[TokenGrid]) -> list[list[Region]]:
    """Each category's regions that are likelier to be its objects than not."""
    regions = joined(ownership, [region for own in ownership.regions(grids) for region in own])
    found = [region for region in regions if ownership.log_odds(region) > 0]
    return [[r for r in found if r.category == number] for number in range(len(ownership.looks))]


def _kept(photos: PhotoSet, start: Start | None) -> Lower:
    assert start and start.ownership and start.background
    regions = _objects(start.ownership, [*_grids(photos, start.ownership.grid).values()])
    if not any(regions):
        raise InputError("the start finds no object in these photos; learn without it")
    sizes = tuple(map(len, start.grammar.templates))
    gain = sum(start.ownership.log_odds(region) for own in regions for region in own)
    step = Step("start", sizes, len(photos), gain / len(photos))
    return Lower(
        start.ownership, regions, start.background, [step], start.label_map, [*range(len(regions))]
    )


def origin_of(extractor: Extractor, dimensions: int) -> Array:
    """The mean token of generic photos, from which directions are taken."""
    if generic := generic_for(extractor, dimensions):
        return generic.density.basis.mean
    _warn("these features are unlike DINOv2-small's, so kinds and probabilities are rough")
    return np.zeros(dimensions)


def _learnt(photos: PhotoSet, config: Configuration, progress: Progress) -> Lower:
    progress("Finding kinds", 0, None)
    [first] = photos[:1].read()
    start = config.start.ownership if config.start else None
    origin = start.origin if start else origin_of(config.extractor, first.descriptor.shape[1])
    name, empty = config.background, list[TokenGrid]()
    if not (isinstance(name, str) and name in NAMED):
        name, given = background_photos(name, config.extractor, config.seed, progress)
        empty = [TokenGrid.of(photo, origin) for photo in given]
    by_number = _grids(photos, partial(TokenGrid.of, origin=origin), config.labels)
    grids, names = [*by_number.values()], [photos.sources[number].name for number in by_number]
    if len(grids) < 2 and not config.labels:
        raise InputError("these photos are all near-copies of one; give photos of several scenes")
    labels = {n: config.labels[own] for n, own in enumerate(names) if own in config.labels}
    before = config.start.label_map if config.start else None
    observed = observed_in(grids, labels, (start, before) if start and before else None)
    if config.labels and not observed.anchors:
        raise InputError("no label is left that names something in a usable photo; check them")
    salience = learn_salience(grids, [grids[n].looks(m.within(BODY)) for n, m in observed.boxed()])
    salience = (salience + start.salience) / 2 if start else salience
    grids = observed.standing_out([*map_tasks(partial(completed, usual=salience), grids)])
    learner = Learner(grids, empty, origin, salience, config.seed, observed)
    ownership, kinds, salient = learner.run(config.categories, config.max_aspects)
    if len(kinds.looks) < (config.categories or 0):
        _warn(f"found {len(kinds.looks)} categories, not {config.categories}; give more photos")

    progress("Learning parts", 0, None)
    parts = start.parts["part"].shape[1] if start else min(config.pursuit.max_nodes, MOST_PARTS)
    own_parts = learn_parts(salient, parts, config.seed)
    looks, shares = learn_groups(salient)
    crowds = crowds_of(grids, observed, kinds.anchors, start)
    ownership = replace(
        ownership, parts=own_parts, crowds=crowds, group_looks=looks, group_shares=shares
    )
    regions = [*map(_examples, _objects(ownership, grids), salient)]
    anchors = [
        observed.anchors[n] if n >= 0 else Anchor(-1 - k) for k, n in enumerate(kinds.anchors)
    ]
    kept = not_continued(start, before, [*anchors, *observed.released]) if start and before else []
    ownership = with_kinds_of(ownership, start, kept) if start else ownership
    label_map = label_map_of(anchors, before, kept) if observed.anchors or before else None
    scores = [(count, score / len(grids) - BY_CHANCE) for count, score in kinds.scores]
    history = [Step("OR", (parts,) * count, len(photos), score) for count, score in scores]
    return Lower(ownership, regions + [[]] * len(kept), os.fspath(name), history, label_map, kept)


def _examples(found: list[Region], salient: list[Region]) -> list[Region]:
    """Those that a kind's grammar learns from. A labelled box is one object, whatever was found."""
    boxed = [region for region in salient if region.core is not None]
    labelled = {region.grid for region in boxed}
    return boxed + [region for region in found if region.grid not in labelled] or salient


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


def _warn(message: str) -> None:
    warnings.warn(message, PgmmWarning, stacklevel=5)
