"""Learning from features on a grid: the ownership layer, and the first objects that it finds."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError, warn
from pgmm._runtime.progress import Progress
from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Extractor, Features
from pgmm.features.photo_set import HELD, PhotoSet
from pgmm.features.token_grid import TokenGrid, unit
from pgmm.grammar.backgrounds import NAMED, background_photos
from pgmm.grammar.configuration import Configuration
from pgmm.grammar.fitting import InitialModel
from pgmm.grammar.generic import generic_for
from pgmm.grammar.starts import Start
from pgmm.grammar.supervision import (
    label_map_of,
    labelled_photo,
    not_continued,
    observed_in,
    with_kinds_of,
)
from pgmm.grammar.teaching import Lessons, held_out
from pgmm.grammar.token_grammar import Lower, grammar_above
from pgmm.inference.grammar.pursuit.growth import Step
from pgmm.labels.label import Label
from pgmm.objects.blobs import Region
from pgmm.objects.first_objects import well_parsed, with_findings
from pgmm.objects.observed import BODY, Anchor, Mark
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parser
from pgmm.objects.salience import completed, learn_salience, salient_regions
from pgmm.objects.vocabulary import (
    ROUNDS,
    Learner,
    learn_groups,
    learn_parts,
    without_near_duplicates,
)

MOST_PHOTOS = 3000  # that are learnt from; each takes 200 kB
AGAIN = 300  # the unlabelled ones, where labels correct a start that has a guide
MOST_PARTS = 12  # a chain that may skip any node has a clique for every three
BY_CHANCE = 1.5  # nats a photo: unrelated pictures gain nearly this from loose kinds


def initialise_on_tokens(
    photos: PhotoSet, config: Configuration, progress: Progress
) -> InitialModel:
    """Kinds, words and parts; then aspects; and at the finish the guide."""
    start, given = config.start, len(photos)
    photos = photos.sample(
        len(config.labels) + AGAIN if _goes_on(config) else MOST_PHOTOS, config.seed
    )
    lower = _learnt(photos, config, progress) if config.grows else _kept(photos, start)
    initial = grammar_above(lower, config, progress)
    if start and not config.grows:
        grammar, parameters = start.carried_into(initial.grammar, initial.parameters, given)
        return replace(initial, grammar=grammar, parameters=parameters)
    return initial


def _goes_on(config: Configuration) -> bool:
    """Whether labels correct a model that has a guide, so that most is known already."""
    return bool(config.labels and config.start and config.start.has_guide)


def _grids(
    photos: PhotoSet, lay_out: Callable[[Features], TokenGrid], labelled: Collection[str] = ()
) -> dict[int, TokenGrid]:
    """By the photo's number."""
    runs = (photos[first : first + HELD].read() for first in range(0, len(photos), HELD))
    grids = [grid for run in runs for grid in map_tasks(lay_out, run)]
    first = {number for number, source in enumerate(photos.sources) if source.name in labelled}
    return {number: grids[number] for number in without_near_duplicates(grids, first)}


def _objects(ownership: Ownership, grids: Sequence[TokenGrid]) -> list[list[Region]]:
    """Each category's sure regions."""
    found = [r for own in ownership.regions(grids) for r in own if ownership.is_sure(r)]
    return [[r for r in found if r.category == number] for number in range(len(ownership.looks))]


def _kept(photos: PhotoSet, start: Start | None) -> Lower:
    assert start and start.ownership and start.background
    regions = _objects(start.ownership, [*_grids(photos, start.ownership.grid).values()])
    if not any(regions):
        raise InputError("the start finds no object in these photos; learn without it")
    sizes = tuple(map(len, start.grammar.templates))
    gain = sum(region.log_odds for own in regions for region in own)
    step = Step("start", sizes, len(photos), gain / len(photos))
    return Lower(
        start.ownership,
        regions,
        start.background,
        [step],
        start.label_map,
        [*range(len(regions))],
        None,
    )


def origin_of(extractor: Extractor, dimensions: int) -> Array:
    """The mean token of generic photos, from which directions are taken."""
    if generic := generic_for(extractor, dimensions):
        return generic.density.basis.mean
    warn("these features are unlike DINOv2-small's, so kinds and probabilities are rough")
    return np.zeros(dimensions)


def _learnt(photos: PhotoSet, config: Configuration, progress: Progress) -> Lower:
    progress("Finding kinds", 0, None)
    [first] = photos[:1].read()
    start = config.start.ownership if config.start else None
    origin = start.origin if start else origin_of(config.extractor, first.descriptor.shape[1])
    name, empty = config.background, list[TokenGrid]()
    if not (isinstance(name, str) and name in NAMED):
        name, plain = background_photos(name, config.extractor, config.seed, progress)
        empty = [TokenGrid.of(photo, origin) for photo in plain]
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
    rounds = 1 if _goes_on(config) else ROUNDS
    learner = Learner(grids, empty, origin, salience, config.seed, observed, rounds)
    ownership, kinds, salient = learner.run(config.categories, config.max_aspects)
    if len(kinds.looks) < (config.categories or 0):
        warn(f"found {len(kinds.looks)} categories, not {config.categories}; give more photos")

    progress("Learning parts", 0, None)
    parts = start.parts["part"].shape[1] if start else min(config.pursuit.max_nodes, MOST_PARTS)
    own_parts = learn_parts(salient, parts, config.seed)
    looks, shares = learn_groups(salient)
    ownership = replace(ownership, parts=own_parts, group_looks=looks, group_shares=shares)
    anchors = [
        observed.anchors[n] if n >= 0 else Anchor(-1 - k) for k, n in enumerate(kinds.anchors)
    ]
    boxed = [
        (anchors[k].key, r) for k, own in enumerate(salient) for r in own if r.core is not None
    ]
    given = [
        labelled_photo(
            config.sources[name], grid, labels.get(n, ()), partial(_kind_of, boxed, grid)
        )
        for n, (name, grid) in enumerate(zip(names, grids, strict=True))
    ]
    by_photo = ownership.regions(grids)
    sure = {region for own in by_photo for region in own if ownership.is_sure(region)}
    found = with_findings(given, by_photo, sure)[1]
    random = np.random.default_rng(config.seed)
    regions = [_examples([r for r in found if r.category == k], s) for k, s in enumerate(salient)]
    kept = not_continued(start, before, [*anchors, *observed.released]) if start and before else []
    ownership = with_kinds_of(ownership, start, kept) if start else ownership
    label_map = label_map_of(anchors, before, kept) if observed.anchors or before else None
    scores = [(count, score / len(grids) - BY_CHANCE) for count, score in kinds.scores]
    history = [Step("OR", (parts,) * count, len(photos), score) for count, score in scores]
    strangers = _strangers(config.extractor, origin, empty, random)
    members = random.permutation([region.look for own in salient for region in own])
    earlier = [(*anchor.kinds, -1)[0] for anchor in anchors] + kept if start else []
    members = np.resize(members, strangers.shape)  # so that the prior odds are even

    def lessons(parser: Parser) -> Lessons:
        taught, _ = with_findings(given, by_photo, sure, well_parsed(found, ownership, parser))
        return Lessons(taught, held_out(taught, random), members, strangers, earlier)

    regions += [[]] * len(kept)
    return Lower(ownership, regions, os.fspath(name), history, label_map, kept, lessons)


def _kind_of(boxed: Sequence[tuple[object, Region]], grid: TokenGrid, label: Label) -> int:
    """The kind to which the search has given a labelled box, from such regions with their names."""
    assert label.box
    tokens = Mark.of_box(0, grid, label.box).within(BODY)
    named = (region for name, region in boxed if name == label.name and region.grid is grid)
    return next(region.category for region in named if np.array_equal(region.tokens, tokens))


def _strangers(
    extractor: Extractor, origin: Array, empty: Sequence[TokenGrid], random: np.random.Generator
) -> Array:
    """The looks of what stands out in generic photos, or else random ones, and in the ``empty``."""
    looks = random.normal(size=(100, len(origin)))
    if generic := generic_for(extractor, len(origin)):
        looks = np.stack(
            [unit(p.descriptor[: len(p) // 5] - origin).mean(0) for p in generic.photos]
        )
    return unit(np.vstack([looks, *(r.look for grid in empty for r in salient_regions(grid))]))


def _examples(found: list[Region], salient: list[Region]) -> list[Region]:
    """Those that a kind's grammar learns from. A labelled box is one object, whatever was found."""
    return [region for region in salient if region.core is not None] + found or salient
