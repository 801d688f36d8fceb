"""Which aspects a grammar has, by one score: its likelihood of objects that it did not learn from.

The features say how an aspect is proposed. Whether it stays is decided here, for all of them.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.special import log_softmax, logsumexp

from pgmm._runtime.arrays import Array

NULL_LEVEL = 0.9  # the quantile of an aspect's scores without the object that counts as zero
SPREAD_NATS = 3.0  # the most that one spread of those scores counts for

Held = TypeVar("Held")


def null_level(null: Array) -> Array:
    """Each aspect's null-score offset: the 90th percentile of its log ratios without the object."""
    return np.quantile(null, NULL_LEVEL, axis=0) if len(null) else np.zeros(null.shape[1])


def null_spread(null: Array) -> Array:
    """The scale of the upper tail of each aspect's null scores, in nats, and at least one."""
    if not len(null):
        return np.ones(null.shape[1])
    return np.asarray(np.maximum(2 * (null - np.median(null, 0)).clip(0).mean(0), 1))


class AspectEvidence(NamedTuple):
    """``(scenes, aspects)`` log ratios, of held-out objects and of any photos without one.

    Attributes:
        penalty: taken off each aspect's mean score, if its nodes were chosen on those objects too.
    """

    held: Array
    null: Array
    penalty: Array | None = None

    def score(self, kept: list[int] | None = None) -> float:
        """The mean log ratio of some of the aspects to the background.

        Overlapping features repeat their evidence, so that even clutter gains from an aspect. What
        the photos without an object gain is therefore taken off, and the rest is counted in units
        of their spread, which is wide for an aspect that only learnt a texture.
        """
        kept = kept or [*range(self.held.shape[1])]
        level, spread = null_level(self.null), null_spread(self.null)
        held, null = (((own - level) / spread)[:, kept] for own in self[:2])
        shares = np.full(len(kept), -np.log(len(kept)))
        if len(null):  # on this scale, even shares would cost more than a rare kind gains
            claims = log_softmax(np.column_stack([held + shares, np.zeros(len(held))]), 1)
            shares = log_softmax(logsumexp(claims[:, :-1], 0))
        held, null = (np.logaddexp(logsumexp(own + shares, 1), 0) for own in (held, null))
        penalty = 0 if self.penalty is None else (self.penalty / spread)[kept].sum()
        gain = held.mean() - null.sum() / max(len(null), 1) - penalty
        return float(gain * min(spread.min(), SPREAD_NATS))


class Proposals(Protocol[Held]):
    """The moves from one structure to another."""

    def more(self, aspects: Held) -> Iterator[Held]:
        """Some with an aspect added or split, the most promising first."""

    def only(self, aspects: Held, kept: list[int]) -> Held:
        """The aspects that are ``kept``, into which the objects of the others merge."""

    def evidence(self, aspects: Held) -> AspectEvidence:
        """What each aspect scores on objects that its parameters were not fitted to."""


def select_aspects(
    proposals: Proposals[Held], first: Held, most: int, least_gain: float, given: int = 0
) -> Held:
    """Up to ``most``, each worth ``least_gain`` an object. The ``given`` first ones always stay."""

    def judged(aspects: Held) -> tuple[float, int, Held]:
        evidence = proposals.evidence(aspects)
        kept = every = [*range(evidence.held.shape[1])]
        while len(kept) > max(given, 1):
            fewer = max(
                ([n for n in kept if n != gone] for gone in kept[given:]), key=evidence.score
            )
            if len(kept) <= most and evidence.score(kept) - evidence.score(fewer) > least_gain:
                break
            kept = fewer
        left = aspects if kept == every else proposals.only(aspects, kept)
        return evidence.score(kept), len(kept), left

    score, count, best = judged(first)
    for _ in range(most - count):
        trials = map(judged, proposals.more(best))
        if not (better := next((t for t in trials if t[0] - score > least_gain), None)):
            break
        score, count, best = better
        if count >= most:
            break
    return best
