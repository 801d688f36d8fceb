"""The scene program: which candidates are objects, of which category, and which tokens they own.

The guide, the crop, the tokens and the chain all look at the same pixels, so they repeat each
other's evidence. The weight of each is therefore a site, fitted where the truth is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from pgmm.models.families.base import Family, Parameters, is_within, sample_all
from pgmm.models.families.priors import Priors, apply_priors, check_priors

GROUP = "scene"  # of all its continuous sites
ENUMERATED: Any = {"enumerate": "parallel"}
Normals = dict[str, tuple[float, float]]

# Each source of evidence, with the mean and the spread of its weight's prior. Before any truth is
# seen, the proposal's odds and the look's likelihood are taken as they are.
PRESENCE: Normals = {
    "bias": (0, 3),
    "guide": (1, 0.5),
    "region": (1, 0.5),
    **dict.fromkeys(("crop", "tokens", "outline", "chain", "inside", "around"), (0, 0.5)),
}
NAMING: Normals = {"guide": (0.1, 0.15), "crop": (0.2, 0.3), "tokens": (0, 0.1), "look": (1, 0.5)}
# These are narrow, since the known strangers include no close relatives of the folder's objects.
MEMBERSHIP: Normals = {"bias": (0, 0.05), "likeness": (1, 0.05)}
OWNER: Normals = {"bias": (0, 1), "guide": (1, 0.25), "odds": (0, 1), "claimed": (-3, 1)}
BOX: Normals = {"outline": (0.5, 0.25), "log spread": (-2.5, 1)}
TABLES = {
    "presence": PRESENCE,
    "naming": NAMING,
    "membership": MEMBERSHIP,
    "owner": OWNER,
    "box": BOX,
}


@dataclass(frozen=True, eq=False)
class Weights(Family):
    """Numbers with independent Normal priors, each given by a mean and a spread."""

    priors: Sequence[tuple[float, float]]

    exact = False

    def sample(self) -> Parameters:
        normal = dist.Normal(*torch.tensor(self.priors, dtype=torch.float64).T)
        return {self.name: pyro.sample(self.name, normal.to_event(1))}

    def maximise(self, statistics: Tensor | None = None) -> Parameters:
        return {self.name: torch.tensor(self.priors, dtype=torch.float64)[:, 0].contiguous()}

    def log_likelihood(self, parameters: Parameters, statistics: Tensor) -> Tensor:
        raise TypeError("weights have no sufficient statistics")


def scene_families(categories: int, priors: Priors, from_boxes: bool = False) -> list[Family]:
    """The continuous sites, under those of the user's priors that name them.

    A guide that has learnt ``from_boxes`` alone is trusted more than the outline, which has not.
    """
    tables = TABLES | {"box": BOX | {"outline": (0, 0.1)}} if from_boxes else TABLES
    families = [Weights(f"{GROUP}.{name}", [*own.values()]) for name, own in tables.items()]
    families.append(Weights(f"{GROUP}.category_odds", [(0, 1)] * categories))
    own = {name: prior for name, prior in priors.items() if is_within(name, GROUP)}
    check_priors(own, (family.name for family in families))
    return apply_priors(families, own)


class Candidates(NamedTuple):
    """What is known of some boxes. Evidence that cannot be had is zero.

    Attributes:
        presence: ``(candidates, PRESENCE)`` signs that each is an object.
        naming: ``(candidates, categories, NAMING)`` log probabilities of its category.
        likeness: ``(candidates, categories)`` log ratios of its look: a member's to a stranger's.
        factors: the sum of the user's log potentials on each, if it is an object.
    """

    presence: Tensor
    naming: Tensor
    likeness: Tensor
    factors: Tensor

    @classmethod
    def none(cls, categories: int) -> "Candidates":
        """Those of a photo that has none."""
        shapes = (len(PRESENCE),), (categories, len(NAMING)), (categories,), ()
        return cls(*(torch.zeros(0, *shape, dtype=torch.float64) for shape in shapes))


class Known(NamedTuple):
    """Evidence whose truth is known, from held-out labels and from composed scenes.

    Attributes:
        categories: each candidate's.
        looks, members: the likeness of some objects, and 1 for each that is no stranger.
        tokens, owned: ``(tokens, OWNER)`` signs, and 1 for each token that is its candidate's.
        pulls, errors: how far the outline and the truth lie from a side of the guide's box, in
            that box's size.
        unchecked: the share of the classes that no held-out complete photo shows.
    """

    candidates: Candidates
    categories: Tensor
    looks: Tensor
    members: Tensor
    tokens: Tensor
    owned: Tensor
    pulls: Tensor
    errors: Tensor
    unchecked: Tensor


def score_candidates(
    families: Sequence[Family], candidates: Candidates, unchecked: float = 0
) -> None:
    """Each candidate is an object of some ``category``, whose last value is "none".

    An ``unchecked`` class is as likely to be confused with any other as to be told apart.
    """
    weights = sample_all(families)
    with pyro.plate("candidates", len(candidates.presence)):
        choice = _category(weights, candidates, weights[f"{GROUP}.category_odds"], unchecked / 2)
        category = pyro.sample("category", choice, infer=ENUMERATED)
        is_object = category < candidates.naming.shape[1]
        pyro.factor("own", torch.where(is_object, candidates.factors, 0.0))


def share_tokens(families: Sequence[Family], signs: Tensor) -> None:
    """A token near a candidate has that as its ``owner`` (1), or else something other (0)."""
    weights = sample_all(families)
    with pyro.plate("tokens", len(signs)):
        pyro.sample("owner", _owner(weights, signs), infer=ENUMERATED)


def observe_scenes(families: Sequence[Family], known: Known | None) -> None:
    """The same choices where they were observed, which is what fits the weights."""
    observe(sample_all(families), known)


def observe(weights: Parameters, known: Known | None) -> None:
    """These say nothing of ``category_odds``: how much likelier each category is in new photos."""
    if known is None:
        return
    pull, log_spread = weights[f"{GROUP}.box"]

    def seen(site: str, choice: dist.TorchDistribution, truth: Tensor) -> None:
        pyro.sample(site, choice.to_event(1), obs=truth)

    if len(known.categories):
        seen("true_category", _category(weights, known.candidates, 0.0, 0.0), known.categories)
    if len(known.members):
        seen("true_member", dist.Bernoulli(logits=_member(weights, known.looks)), known.members)
    if len(known.owned):
        seen("true_owner", _owner(weights, known.tokens), known.owned)
    if len(known.errors):
        seen("true_side", dist.StudentT(4.0, pull * known.pulls, log_spread.exp()), known.errors)


def _category(
    weights: Parameters, given: Candidates, prior: Tensor | float, confused: float
) -> dist.Categorical:
    """An object may also be a stranger that only resembles its category. That counts as none."""
    odds = given.presence @ weights[f"{GROUP}.presence"]
    named = (given.naming @ weights[f"{GROUP}.naming"]).log_softmax(1)
    if confused:
        named = ((1 - confused) * named.exp() + confused / named.shape[1]).log()
    named = odds[:, None] + named
    member = _member(weights, given.likeness)
    none = pad(named + logsigmoid(-member), (0, 1)).logsumexp(1, keepdim=True)
    return dist.Categorical(logits=torch.cat([named + logsigmoid(member) + prior, none], 1))


def _member(weights: Parameters, likeness: Tensor) -> Tensor:
    bias, slope = weights[f"{GROUP}.membership"]
    return torch.addcmul(bias, slope, likeness)


def _owner(weights: Parameters, signs: Tensor) -> dist.Categorical:
    return dist.Categorical(logits=pad((signs @ weights[f"{GROUP}.owner"])[:, None], (1, 0)))
