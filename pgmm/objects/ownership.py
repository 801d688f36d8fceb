"""The learnt ownership layer at work: from a photo's tokens to regions, and to their blobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.features.attributed import Features
from pgmm.features.token_grid import TokenGrid
from pgmm.inference.ownership.kinds import CHANCE
from pgmm.inference.ownership.words import token_posterior
from pgmm.models.families.base import Parameters
from pgmm.models.ownership.programs import (
    CONCENTRATION,
    OWNERS,
    Anatomy,
    Tokens,
    Vocabulary,
    divide_objects,
    own_tokens,
)
from pgmm.objects.blobs import Blobs, Region
from pgmm.objects.salience import FEWEST_TOKENS, completed

FURTHER_CATEGORY = 20.0  # nats: the prior's charge for each category in a photo after the first
STRANGERS = 20.0  # new photos hold things that stand out and were never learnt
SURE = -0.5  # the log odds of a region that is learnt from
SURELY = 30.0  # nats
GROUPS = 4  # of a kind
AT_ONCE = 16  # photos


@dataclass(frozen=True, eq=False)
class Ownership:
    """The layer's parameters.

    Attributes:
        origin: the descriptor from which tokens' directions are taken.
        salience: what is usually salient; see ``learn_salience``.
        words: the values of the sites of ``own_tokens``.
        parts: those of ``divide_objects``, each with a first axis for the category.
        looks: each category's mean direction.
        usual: the mean cosine of its objects to that.
        group_looks, group_shares: the same for the groups that it can be split into, and how many
            of the objects each holds.
    """

    origin: Array
    salience: Array
    words: Parameters
    parts: Parameters
    looks: Array
    usual: Array
    group_looks: Array = field(default_factory=lambda: np.zeros(0))
    group_shares: Array = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The first argument of ``own_tokens``."""
        own, background = (self.words[f"{owner}.word"].shape for owner in OWNERS)
        return Vocabulary(own[0], own[1], background[0], len(self.origin))

    @property
    def uses_salience(self) -> bool:
        """It does not where boxes alone have said what an object is."""
        return bool(self.salience.any())

    def grid(self, photo: Features) -> TokenGrid:
        """A photo's features as this layer sees them."""
        grid = TokenGrid.of(photo, self.origin, self.uses_salience)
        return completed(grid, self.salience) if self.uses_salience else grid

    def regions(self, grids: Sequence[TokenGrid], strangers: float = 0.0) -> list[list[Region]]:
        """Each photo's. ``strangers`` is as in a ``Vocabulary``."""
        return [*map(regions_of, grids, self.token_odds(grids, strangers))]

    def token_odds(self, grids: Sequence[TokenGrid], strangers: float = 0.0) -> Iterator[Array]:
        """Each photo's ``(tokens, categories)`` log odds against the background."""
        vocabulary = replace(self.vocabulary, strangers=strangers)
        for first in range(0, len(grids), AT_ONCE):
            some = grids[first : first + AT_ONCE]
            columns = [grid.looks() for grid in some], [grid.salience for grid in some]
            tokens = Tokens(*(torch.from_numpy(np.concatenate(each)) for each in columns))
            [logits] = token_posterior(own_tokens, self.words, vocabulary, tokens).logits.values()
            by_owner = vocabulary.by_owner(logits)
            odds = (by_owner[:, :-1] - by_owner[:, -1:]).split([*map(len, some)])
            yield from (own.numpy() for own in odds)

    def likeness(self, looks: Array) -> Array:
        """``(looks, categories)`` log ratios of a member's cosine against a stranger's.

        Where complete photos have shown what is no object, strangers are background already.
        """
        ratios = CONCENTRATION * (looks @ self.looks.T - (CHANCE + self.usual) / 2)
        return np.asarray(ratios if self.uses_salience else 0 * ratios + SURELY)

    def is_sure(self, region: Region) -> bool:
        """Whether a region is plainly an object of its category, and so is one to learn from."""
        return region.log_odds > SURE and self.likeness(region.look)[region.category] > 0

    def groups(self, looks: Sequence[Array]) -> Array:
        """``(looks, kinds)``: each one's group if it is of that kind, among all the groups."""
        every = np.reshape(looks, (-1, len(self.origin)))
        likeness = np.where(self.group_shares > 0, np.inner(every, self.group_looks), -np.inf)
        return np.asarray(GROUPS * np.arange(len(self.looks)) + likeness.argmax(2))

    def part_logits(self, regions: Sequence[Region]) -> list[Array]:
        """Each region's ``(tokens, parts)`` log weights."""
        anatomy, found = Anatomy(*self.parts["part"].shape[1:]), dict[Region, Array]()
        for category in {region.category for region in regions}:
            own = [region for region in regions if region.category == category]
            departures = torch.from_numpy(np.concatenate([region.departures() for region in own]))
            parameters = {site: values[category] for site, values in self.parts.items()}
            posterior = token_posterior(divide_objects, parameters, anatomy, departures)
            logits = posterior.logits["part_of_token"].split([len(r.tokens) for r in own])
            found |= {region: each.numpy() for region, each in zip(own, logits, strict=True)}
        return [found[region] for region in regions]

    def blobs(self, regions: Sequence[Region]) -> list[Blobs]:
        """Each region's."""
        return [*map(Blobs.of, regions, self.part_logits(regions))]


def regions_of(grid: TokenGrid, odds: Array) -> list[Region]:
    """Categories enter a photo one by one, while its tokens gain more than that costs."""
    best, owner = np.zeros(len(grid), odds.dtype), np.full(len(grid), -1)
    for cost in 0, *[FURTHER_CATEGORY] * (odds.shape[1] - 1):
        gains = (odds - best[:, None]).clip(0).sum(0)
        if gains[category := gains.argmax()] <= cost:
            break
        owner[odds[:, category] > best] = category
        best = np.maximum(best, odds[:, category])
    return [
        Region(grid, category, tokens, odds[:, category].copy())
        for category in np.unique(owner[owner >= 0]).tolist()
        for tokens in grid.pieces(owner == category)
        if len(tokens) >= FEWEST_TOKENS
    ]
