"""The settings of structure pursuit."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from pgmm._runtime.errors import InputError, whole_number
from pgmm.inference.grammar.em import EM_DP
from pgmm.inference.handlers.chain.handler import ChainDP

OPENINGS = "frame", "triplet"
BEAM_DP, BLOB_DP = replace(EM_DP, beam=16.0), replace(EM_DP, candidates=3)


@dataclass(frozen=True, kw_only=True)
class Pursuit:
    """Structure pursuit with analytic EM (section VI-C).

    Attributes:
        max_nodes: the most nodes in an aspect.
        words: the size of the appearance vocabulary.
        triplets: the size of the triplet vocabulary.
        min_gain: the stopping rule: the score that an extension must gain, per photo.
        spacing: nodes are at least this many times the sum of their radii apart.
        max_shared: a node goes if it takes another's feature in a larger share of the photos.
        max_spread: in the end a node goes if, against the frame, the pose narrows its place this
            many times less than is usual in its aspect.
        clusters: the most clusters of photos in which aspects are first sought; 1 is none.
        aspect_photos: the photos that each such cluster needs on average. A further aspect is
            sought once half as many have no object.
        dp: the handler's settings.
        openings: how a new aspect begins. Each is tried: ``"triplet"`` takes three features that
            recur anywhere, and ``"frame"`` those that recur at the same places in their photos.
    """

    max_nodes: int = 20
    words: int = 150
    triplets: int = 1000
    min_gain: float = 0.3
    spacing: float = 0.7
    max_shared: float = 0.08
    max_spread: float = 1.8
    clusters: int = 8
    aspect_photos: int = 40
    dp: ChainDP = BEAM_DP
    openings: tuple[str, ...] = OPENINGS

    @classmethod
    def for_tokens(cls, **changes: Any) -> Self:
        """The defaults for DINOv2's features, with some changed."""
        pruning = cls(spacing=0.6, max_shared=0.4, max_spread=math.inf)
        return replace(replace(pruning, max_nodes=12, aspect_photos=10, dp=BLOB_DP), **changes)

    def __post_init__(self) -> None:
        if self.max_nodes < 3 or min(self.words, self.triplets) < 1:
            raise InputError(
                "max_nodes must be 3 or more, and words and triplets 1 or more, "
                f"not {self.max_nodes}, {self.words} and {self.triplets}"
            )
        if not self.max_spread > 0:
            raise InputError(f"max_spread must be above 0, not {self.max_spread}")
        if not self.openings or not {*self.openings} <= {*OPENINGS}:
            raise InputError(f"openings must be some of {OPENINGS}, not {self.openings!r}")
        for name in "clusters", "aspect_photos":
            whole_number(name, getattr(self, name), 1)
