"""Learning the ownership layer: kinds from salient regions, then words, and then parts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch.nn.functional import normalize

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm.features.token_grid import TokenGrid, unit
from pgmm.inference.ownership.kinds import Kinds, KindSearch
from pgmm.inference.ownership.words import first_words, fit_parts, fit_words
from pgmm.models.families.base import Parameters, is_within
from pgmm.models.ownership.programs import Anatomy, Tokens, Vocabulary
from pgmm.objects.blobs import WHOLE, Region
from pgmm.objects.examples import LabelledPhoto
from pgmm.objects.observed import BODY, CORE, Mark, Observed
from pgmm.objects.ownership import GROUPS, Ownership
from pgmm.objects.salience import salient_regions

LESSER = 2  # a lesser region counts by this power of its share of the main one's mass
BURST = 0.97  # the cosine between two photos' mean tokens, above which they count once
PLAIN = 0.3  # the most salience of a token that the background learns from
CATEGORY_WORDS, BACKGROUND_WORDS = 12, 160
CATEGORY_TOKENS, BACKGROUND_TOKENS = 4000, 30_000  # that EM is given
WORD_STEPS, PART_STEPS = 4, 10
ROUNDS = 3
MOST_GROUPED = 1000
BOXED = 2.0  # the observations that a labelled box counts for
BOXED_SHARE = 0.3  # the least share of a category's tokens that its boxes are repeated to
TOKENS_OF_A_PART = 2
FEWEST_WORDS = 12  # of the background, which one labelled photo must teach


@dataclass(frozen=True, eq=False)
class Learner:
    """Alternates between what the regions are, and which tokens are in them.

    Attributes:
        origin, salience: as in ``Ownership``.
        empty: photos that hold no object.
        observed: what labels, or a start, say of the grids.
    """

    grids: Sequence[TokenGrid]
    empty: Sequence[TokenGrid]
    origin: Array
    salience: Array
    seed: int
    observed: Observed = field(default_factory=Observed)
    rounds: int = ROUNDS

    def run(
        self, wanted: int | None, most: int | None
    ) -> tuple[Ownership, Kinds, list[list[Region]]]:
        """The layer without its parts, its kinds, and the regions that each has learnt from."""
        regions = [salient_regions(grid) for grid in self.grids]
        if not (any(regions) or self.observed.marks or self.observed.named):
            raise InputError("nothing stands out in these photos; give photos that show objects")
        generator = torch.Generator().manual_seed(self.seed)
        fewest = FEWEST_WORDS if self.observed.anchors else 0
        background = background_words(self.grids, self.empty, fewest, generator)
        for left in reversed(range(self.rounds)):
            kinds, objects = self._kinds(regions, wanted, most)
            words = _category_words(objects, kinds.looks, background, generator) | background
            ownership = Ownership(self.origin, self.salience, words, {}, kinds.looks, kinds.usual)
            if not left or not any(regions := ownership.regions(self.grids)):
                break
        return ownership, kinds, objects

    def _kinds(
        self, by_photo: Sequence[Sequence[Region]], wanted: int | None, most: int | None
    ) -> tuple[Kinds, list[list[Region]]]:
        by_photo = [*map(self.observed.among, count(), self.grids, by_photo)]
        regions = [region for own in by_photo for region in own]
        looks = np.stack([region.look for region in regions])
        weights = np.concatenate([*map(_weights, by_photo)]).astype(np.float32)
        photos = np.repeat(np.arange(len(by_photo)), [*map(len, by_photo)])
        search = KindSearch(looks, weights, photos, np.random.default_rng(self.seed))
        search.pins = self.observed.pins(by_photo) if self.observed.anchors else None
        kinds = search.run(wanted, most)
        members = (np.flatnonzero(kinds.labels == kind) for kind in range(len(kinds.looks)))
        return kinds, [[regions[n].as_category(k) for n in own] for k, own in enumerate(members)]


def ownership_of_boxes(
    photos: Sequence[LabelledPhoto],
    origin: Array,
    parts: int,
    seed: int,
) -> tuple[Ownership, list[list[Region]]]:
    """The layer where every object is boxed, with each category's regions. Nothing is searched."""
    objects: list[list[Region]] = [[] for _ in {c for photo in photos for c in photo.categories}]
    plain = []
    for photo in photos:
        grid = photo.grid
        salience = np.full(len(grid), 0.5 * (not photo.complete), np.float32)
        for box, category in zip(photo.boxes, photo.categories, strict=True):
            mark = Mark.of_box(category, grid, box)
            body, core = mark.within(BODY), mark.within(CORE)
            objects[category].append(Region(grid, int(category), body, grid.salience, core=core))
        for box in (*photo.boxes, *photo.ignored):
            salience[Mark.of_box(0, grid, box).tokens] = 1
        plain += [replace(grid, salience=salience)] * photo.complete
    generator, blank = torch.Generator().manual_seed(seed), np.zeros(len(origin) + 1)
    background = background_words(plain, [], FEWEST_WORDS, generator)
    looks = unit(np.stack([np.mean([region.look for region in own], 0) for own in objects]))
    usual = np.array(
        [np.mean([r.look @ m for r in own]) for own, m in zip(objects, looks, strict=True)]
    )
    words = _category_words(objects, looks, background, generator) | background
    tokens = np.median([len(region.tokens) for own in objects for region in own])
    own_parts = learn_parts(objects, int(min(max(tokens // TOKENS_OF_A_PART, 3), parts)), seed)
    return Ownership(origin, blank, words, own_parts, looks, usual, *learn_groups(objects)), objects


def background_words(
    grids: Sequence[TokenGrid], empty: Sequence[TokenGrid], fewest: int, generator: torch.Generator
) -> Parameters:
    """From plain tokens alone, so that it never learns what is only seen on an object."""
    plain = [(g, np.flatnonzero(g.salience <= max(PLAIN, g.salience.min()))) for g in grids]
    plain += [(grid, np.arange(len(grid))) for grid in empty]
    tokens = _sample(plain, BACKGROUND_TOKENS, generator)
    size = min(BACKGROUND_WORDS, max(len(plain), fewest))
    vocabulary = Vocabulary(1, CATEGORY_WORDS, size, tokens.looks.shape[1])
    start = {"background.word": first_words(tokens.looks, size, generator)}
    tokens = tokens._replace(possible=torch.tensor([False, True]).expand(len(tokens.looks), -1))
    words = fit_words(vocabulary, tokens, start, "background", 1).parameters
    return {site: value for site, value in words.items() if is_within(site, "background")}


def _weights(regions: Sequence[Region]) -> Array:
    """How much of an observation each of a photo's regions is. Its main one counts most."""
    mass = np.array([region.odds[region.tokens].sum() for region in regions])
    sizes = np.array([len(region.tokens) for region in regions])
    weights = (sizes / WHOLE).clip(max=1) * (mass / mass.max(initial=1e-9)) ** LESSER
    return np.where([region.core is not None for region in regions], BOXED, weights)


def without_near_duplicates(
    grids: Sequence[TokenGrid], labelled: Collection[int] = ()
) -> list[int]:
    """The numbers of the first of each run of near-copies, and of all that are labelled."""
    means = unit(np.stack([grid.looks().mean(0) for grid in grids]))
    alike, kept = means @ means.T > BURST, np.ones(len(grids), bool)
    for number in range(len(grids)):
        kept[number] = number in labelled or not (alike[number, :number] & kept[:number]).any()
    return np.flatnonzero(kept).tolist()


def _sample(
    chosen: Sequence[tuple[TokenGrid, Array]], most: int, generator: torch.Generator
) -> Tokens:
    share = most / sum(len(own) for _, own in chosen)
    kept = [torch.rand(len(own), generator=generator).numpy() < share for _, own in chosen]
    pairs = [(grid, own[some]) for (grid, own), some in zip(chosen, kept, strict=True)]
    columns = [grid.looks(own) for grid, own in pairs], [g.salience[own] for g, own in pairs]
    return Tokens(*(torch.from_numpy(np.concatenate(column)) for column in columns))


def _category_tokens(regions: Sequence[Region], generator: torch.Generator) -> Tokens:
    """The middle of a labelled box can have no other owner."""
    tokens = _sample([(r.grid, r.tokens) for r in regions], CATEGORY_TOKENS, generator)
    if not (boxed := [region for region in regions if region.core is not None]):
        return tokens
    looks = torch.from_numpy(np.concatenate([r.grid.looks(r.tokens) for r in boxed]))
    salience = torch.from_numpy(np.concatenate([r.grid.salience[r.tokens] for r in boxed]))
    sure = torch.from_numpy(np.concatenate([np.isin(r.tokens, np.asarray(r.core)) for r in boxed]))
    even = torch.from_numpy(
        np.concatenate([np.full(len(r.tokens), len(r.tokens) ** -0.5) for r in boxed])
    )
    more = torch.multinomial(
        even, 1 + int(BOXED_SHARE * len(tokens.looks)), True, generator=generator
    )
    free = torch.cat([torch.ones(len(tokens.looks), dtype=torch.bool), ~sure[more]])
    return Tokens(
        torch.cat([tokens.looks, looks[more]]),
        torch.cat([tokens.salience, salience[more]]),
        torch.stack([torch.ones_like(free), free], 1),
    )


def _category_words(
    objects: Sequence[Sequence[Region]],
    looks: Array,
    background: Parameters,
    generator: torch.Generator,
) -> Parameters:
    """EM shares each category's regions between it and the background.

    A word that is more like another category, as a rider's is, is left to that one.
    """
    vocabulary, fits = Vocabulary(1, CATEGORY_WORDS, *background["background.word"].shape), []
    for regions in objects:
        tokens = _category_tokens(regions, generator)
        start = {"category.word": first_words(tokens.looks, CATEGORY_WORDS, generator)[None]}
        fits.append(fit_words(vocabulary, tokens, background | start, "category", WORD_STEPS))
    names = "category.word", "category.word_probability"
    words, shares = (torch.cat([fit.parameters[site] for fit in fits]) for site in names)
    own = (words @ torch.from_numpy(looks).T).argmax(2) == torch.arange(len(words))[:, None]
    shares = normalize((shares * own).clamp(min=1e-9), p=1)
    return dict(zip(names, (words, shares), strict=True))


def learn_parts(objects: Sequence[Sequence[Region]], parts: int, seed: int) -> Parameters:
    """From each category's regions."""
    generator, fits = torch.Generator().manual_seed(seed), []
    for regions in objects:
        chosen = torch.randperm(len(regions), generator=generator)[:300].tolist()
        departures = torch.from_numpy(np.concatenate([regions[n].departures() for n in chosen]))
        start = first_words(departures, parts, generator)
        fits.append(fit_parts(Anatomy(*start.shape), departures, start, PART_STEPS).parameters)
    return {site: torch.stack([fit[site] for fit in fits]) for site in fits[0]}


def learn_groups(objects: Sequence[Sequence[Region]]) -> tuple[Array, Array]:
    """Each kind's objects in Ward's groups, so that a category can be split without its photos."""
    looks = np.zeros((len(objects), GROUPS, len(objects[0][0].look)), np.float32)
    shares = np.zeros(looks.shape[:2])
    for kind, regions in enumerate(objects):
        own = np.stack([region.look for region in regions[:MOST_GROUPED]])
        labels = fcluster(linkage(own, "ward"), GROUPS, "maxclust") - 1 if len(own) > 1 else [0]
        np.add.at(looks[kind], labels, own)
        shares[kind] = np.bincount(labels, minlength=GROUPS) * len(regions) / len(own)
    return unit(looks), shares
