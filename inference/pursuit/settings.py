"""The settings of structure pursuit."""

from dataclasses import dataclass

from pgmm.features.errors import InputError
from pgmm.inference.dp.handler import ChainDP
from pgmm.inference.grammar_em import EM_DP


@dataclass(frozen=True, kw_only=True)
class Pursuit:
    """Structure pursuit with analytic EM (section VI-C).

    Attributes:
        max_nodes: the most nodes in an aspect.
        words: the size of the appearance vocabulary.
        triplets: the size of the triplet vocabulary.
        min_gain: the stopping rule: the score that an extension must gain, per photo.
        spacing: nodes are at least this many times the sum of their radii apart.
        dp: the handler's settings.
    """

    max_nodes: int = 20
    words: int = 150
    triplets: int = 1000
    min_gain: float = 0.3
    spacing: float = 0.7
    dp: ChainDP = EM_DP

    def __post_init__(self) -> None:
        if self.max_nodes < 3 or min(self.words, self.triplets) < 1:
            raise InputError(
                "max_nodes must be 3 or more, and words and triplets 1 or more, "
                f"not {self.max_nodes}, {self.words} and {self.triplets}"
            )
