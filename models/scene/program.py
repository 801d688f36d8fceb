"""The scene program: each candidate box is an object of some category, or it is none.

The guide, the crop, the tokens and the chain all look at the same pixels, so they repeat each
other's evidence. The weight of each is therefore a site, fitted where the truth is known.
"""

from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

CANDIDATES = "candidates"  # the plate
PRESENCE = "guide", "crop", "tokens", "chain", "inside another", "around another"
NAMING = "guide", "crop", "tokens"
ENUMERATED: Any = {"enumerate": "parallel"}


class Candidates(NamedTuple):
    """What is known of some boxes. Evidence that cannot be had is zero.

    Attributes:
        presence: ``(candidates, PRESENCE)`` log odds that each is an object.
        naming: ``(candidates, categories, NAMING)`` log probabilities of its category.
        factors: the sum of the user's log potentials on each, if it is an object.
    """

    presence: Tensor
    naming: Tensor
    factors: Tensor


def score_candidates(candidates: Candidates, truth: Tensor | None = None) -> None:
    """A log-linear model of ``category``, whose last value is "none". ``truth`` observes it.

    Before any truth is seen, the guide's odds are taken as they are, and the crop's class counts
    half. The guide's class counts a quarter, since it is learnt from coarser tokens.
    """

    def weights(site: str, means: list[float], spreads: list[float]) -> Tensor:
        return pyro.sample(site, dist.Normal(*torch.tensor([means, spreads]).double()).to_event(1))

    [bias] = weights("presence_bias", [0.0], [3.0])
    of_presence = weights("presence_weight", [1.0, 0, 0, 0, 0, 0], [0.5] * 6)
    of_naming = weights("naming_weight", [0.25, 0.5, 0], [0.25, 0.4, 0.1])
    with pyro.plate(CANDIDATES, len(candidates.presence)):
        odds = bias + candidates.presence @ of_presence
        named = (candidates.naming @ of_naming).log_softmax(1)
        choice = dist.Categorical(logits=pad(named + odds[:, None], (0, 1)))
        category = pyro.sample("category", choice, obs=truth, infer=ENUMERATED)
        pyro.factor("own", torch.where(category < named.shape[1], candidates.factors, 0.0))
