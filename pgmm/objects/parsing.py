"""The grammar on regions' blobs: their best parses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from pgmm._runtime.threads import runs_of
from pgmm.inference.grammar.em import grammar_posterior
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.protocol import IMPOSSIBLE
from pgmm.objects.blobs import Blobs
from pgmm.objects.strays import Strays

AT_ONCE = 512  # regions


class Parse(NamedTuple):
    """One object among some blobs.

    Attributes:
        evidence: the log ratio of "some are an object" to "all are stray", over every parse.
        matched: the blob of each of the aspect's nodes, or -1.
    """

    blobs: Blobs
    evidence: float
    aspect: int
    mirrored: bool
    matched: Tensor

    @property
    def explained(self) -> float:
        """The share of the region's tokens that are in the blobs which it takes."""
        own = self.blobs.only(self.matched.numpy())
        return sum(map(len, own.members)) / len(own.region.tokens)

    def others(self) -> Blobs:
        """The blobs that it leaves."""
        return self.blobs.without(self.matched.numpy())


@dataclass(frozen=True, eq=False)
class Parser:
    """A grammar with its values."""

    grammar: Grammar
    parameters: Parameters
    strays: Strays
    dp: ChainDP

    def scenes(self, regions: Sequence[Blobs]) -> Scenes:
        """The second argument of ``score_scenes``."""
        return self.strays.scenes(self.grammar.components.background, regions)

    def best(self, regions: Sequence[Blobs]) -> list[Parse | None]:
        """Each region's likeliest parse, if it has any."""
        return [parse for some in runs_of(regions, AT_ONCE) for parse in self._best(some)]

    def _best(self, regions: list[Blobs]) -> list[Parse | None]:
        grammar = self.grammar
        posterior = grammar_posterior(grammar, self.parameters, self.scenes(regions), self.dp)
        weights = posterior.branch_log_weights()[:, :-1]
        shares, parses = (
            grammar.category_shares(self.parameters),
            posterior.parse(weights.argmax(1)),
        )
        found: list[Parse | None] = []
        for blobs, own, matched in zip(regions, weights, parses, strict=True):
            view, aspect = divmod(int(own.argmax()), len(grammar.templates))
            evidence = float(own.logsumexp(0) - shares[blobs.region.category].log())
            nodes = matched[: len(grammar.templates[aspect])]
            parse = Parse(blobs, evidence, aspect, bool(view), nodes)
            found.append(parse if evidence > IMPOSSIBLE / 2 else None)
        return found
