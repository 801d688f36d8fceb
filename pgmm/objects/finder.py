"""Both layers at work: the objects in some photos, each with its score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmm._runtime.work import map_tasks
from pgmm.features.attributed import Features
from pgmm.features.token_grid import TokenGrid
from pgmm.models.grammar.scenes import Scenes
from pgmm.objects.blobs import Blobs, Region
from pgmm.objects.instances import joined, parse_objects
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parse, Parser

STRANGERS = 20.0  # new photos hold things that stand out and were never learnt


class Found(NamedTuple):
    """A parse, with the log odds that it is an object of its category."""

    score: float
    parse: Parse


@dataclass(frozen=True, eq=False)
class Finder:
    """The ownership layer, and the grammar on its blobs."""

    ownership: Ownership
    parser: Parser

    def find(self, photos: Sequence[Features]) -> list[list[Found]]:
        """Each photo's objects, the best first."""
        return self._find([*map_tasks(self.ownership.grid, photos)])

    def _find(self, grids: Sequence[TokenGrid]) -> list[list[Found]]:
        regions = [region for own in self.ownership.regions(grids, STRANGERS) for region in own]
        found = {grid: list[Found]() for grid in grids}
        blobs = self.ownership.blobs(joined(self.ownership, regions))
        for parses in parse_objects(self.ownership, self.parser, blobs):
            first = max(parses, key=self._score)
            for parse in parses:
                score = self._score(parse, further=parse is not first)
                found[parse.blobs.region.grid].append(Found(score, parse))
        return [sorted(own, key=lambda each: -each.score) for own in found.values()]

    def _score(self, parse: Parse, further: bool = False) -> float:
        return self.ownership.log_odds(parse.blobs.region, parse.evidence, further)

    def scenes(self, photos: Sequence[Features]) -> tuple[list[Features], Scenes]:
        """The blobs of each photo's best object, as they lie in it and as the grammar sees them."""
        grids = [*map_tasks(self.ownership.grid, photos)]
        pairs = zip(grids, self._find(grids), strict=True)
        blobs = [own[0].parse.blobs if own else self.no_blobs(grid) for grid, own in pairs]
        return [each.features for each in blobs], self.parser.scenes(blobs)

    def no_blobs(self, grid: TokenGrid) -> Blobs:
        """What the grammar is given of a photo without an object."""
        parts = self.ownership.parts["part"].shape[1]
        none = np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros((0, parts))
        whole = Region(grid, 0, np.arange(len(grid)), grid.salience)
        return Blobs(whole, [], Features(*none, grid.frame, grid.size))
