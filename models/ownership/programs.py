"""The ownership layer as two Pyro programs: whose a token is, and which of its parts it is on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pgmm.models.families.base import Family, Parameters, sample_all
from pgmm.models.families.directions import Directions, VonMisesFisher
from pgmm.models.families.proportions import Proportions
from pgmm.models.protocol import IMPOSSIBLE

TOKENS = "tokens"  # the plate
OWNERS = "category", "background"
CONCENTRATION = 15.0  # far below what tokens show, because neighbours repeat each other's evidence
DOUBT = 0.05  # salience is taken to be at least this far from 0 and from 1
BACKGROUND_ODDS = 4.5  # against any one category, before a token is seen
ENUMERATED: Any = {"enumerate": "parallel"}


class Tokens(NamedTuple):
    """Unit vectors, with their salience.

    Attributes:
        possible: ``(tokens, categories + 1)``: which owners each can have. The background is last.
    """

    looks: Tensor
    salience: Tensor
    possible: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """How many visual words there are. Those of the categories are numbered first.

    Attributes:
        strangers: the odds, against any one category, of an object of no known kind. If there are
            any, they have the last word, which points nowhere, and they count as background.
    """

    categories: int
    category_words: int
    background_words: int
    dimensions: int
    strangers: float = 0.0

    @cached_property
    def families(self) -> list[Family]:
        """Each owner's words, and how often it uses each."""
        sizes = (self.categories, self.category_words), (self.background_words,)
        return [
            family
            for owner, size in zip(OWNERS, sizes, strict=True)
            for family in (
                Directions(f"{owner}.word", (*size, self.dimensions), CONCENTRATION),
                Proportions(f"{owner}.word_probability", size, 1.0),
            )
        ]

    @cached_property
    def owner_of(self) -> Tensor:
        """Each word's owner."""
        others = self.background_words + bool(self.strangers)
        sizes = [self.category_words] * self.categories + [others]
        return torch.repeat_interleave(torch.tensor(sizes))

    def statistics(self, tokens: Tokens, words: Tensor) -> dict[str, Tensor]:
        """From the ``(tokens, words)`` posterior, without strangers."""
        statistics = {}
        for name, sums in ("word", words.T @ tokens.looks), ("word_probability", words.sum(0)):
            own, statistics[f"background.{name}"] = sums.tensor_split([-self.background_words])
            statistics[f"category.{name}"] = own.unflatten(0, (self.categories, -1))
        return statistics

    def by_owner(self, logits: Tensor) -> Tensor:
        """Add up ``(tokens, words)`` log weights into ``(tokens, categories + 1)``."""
        own, background = logits.tensor_split([self.categories * self.category_words], 1)
        own = own.reshape(len(logits), self.categories, self.category_words)
        return torch.cat([own.logsumexp(2), background.logsumexp(1, keepdim=True)], 1)


def own_tokens(vocabulary: Vocabulary, tokens: Tokens) -> None:
    """A token has an owner, takes one of its words, and looks like that word.

    A word has one owner, so one site stands for both choices.
    """
    parameters = sample_all(vocabulary.families)
    background = BACKGROUND_ODDS * parameters["background.word_probability"]
    shares = torch.cat([parameters["category.word_probability"].flatten(), background])
    words = torch.cat([parameters[f"{owner}.word"].flatten(0, -2) for owner in OWNERS])
    stands_out = vocabulary.owner_of < vocabulary.categories
    if vocabulary.strangers:
        shares = pad(shares, (0, 1), value=vocabulary.strangers)
        words, stands_out[-1] = pad(words, (0, 0, 0, 1)), True
    with pyro.plate(TOKENS, len(tokens.looks)) as token:
        word = pyro.sample("word_of_token", dist.Categorical(logits=shares.log()), infer=ENUMERATED)
        owner = vocabulary.owner_of[word]
        looks = VonMisesFisher(words[word], CONCENTRATION)
        pyro.sample("looks", looks, obs=tokens.looks)
        # Salience is Beta(2, 1) on an object, and Beta(1, 2) on the background.
        salience = tokens.salience.clamp(DOUBT, 1 - DOUBT)
        densities = (2 * salience).log(), (2 - 2 * salience).log()
        pyro.factor("salience", torch.where(stands_out[word], *densities))
        if tokens.possible is not None:
            pyro.factor("possible", torch.where(tokens.possible[token, owner], 0.0, IMPOSSIBLE))


@dataclass(frozen=True, eq=False)
class Anatomy:
    """How many parts a category has."""

    parts: int
    dimensions: int

    @cached_property
    def families(self) -> list[Family]:
        """How each part departs from its object's mean look, and its share of the tokens."""
        return [
            Directions("part", (self.parts, self.dimensions), CONCENTRATION),
            Proportions("part_probability", (self.parts,), 1.0),
        ]

    def statistics(self, departures: Tensor, parts: Tensor) -> Parameters:
        """From the ``(tokens, parts)`` posterior."""
        return {"part": parts.T @ departures, "part_probability": parts.sum(0)}


def divide_objects(anatomy: Anatomy, departures: Tensor) -> None:
    """A token of an object is on one part, and departs from the object's mean look as that does.

    Most of what differs between individuals is in their means, so parts are alike across them.
    """
    parameters = sample_all(anatomy.families)
    parts = dist.Categorical(logits=parameters["part_probability"].log())
    with pyro.plate(TOKENS, len(departures)):
        part = pyro.sample("part_of_token", parts, infer=ENUMERATED)
        looks = VonMisesFisher(parameters["part"][part], CONCENTRATION)
        pyro.sample("departure", looks, obs=departures)
