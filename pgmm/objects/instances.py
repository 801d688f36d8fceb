"""From regions to objects: an object has each part at most once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from pgmm._runtime.arrays import Array
from pgmm.objects.blobs import Blobs, Region
from pgmm.objects.ownership import Ownership
from pgmm.objects.parsing import Parse, Parser

FURTHER_OBJECT = -3.0  # nats that it needs: below zero, as it shares some blobs with the first
GAP = 3.2  # cells: how much of an object something in front of it may hide
REPEATED = 0.4  # the most of a piece that may repeat the parts of an object that it belongs to


def joined(ownership: Ownership, regions: Sequence[Region]) -> list[Region]:
    """Join pieces that lie close and show different parts, as a bird and its tail. Part crowds."""
    groups = defaultdict(list)
    for region in sorted(regions, key=lambda each: -len(each.tokens)):
        groups[region.grid, region.category].append(region)
    several = [own for own in groups.values() if len(own) > 1]
    found, wholes = [own[0] for own in groups.values() if len(own) == 1], [*map(_union, several)]
    for pieces, whole, logits in zip(several, wholes, ownership.part_logits(wholes), strict=True):
        parts = np.zeros((len(whole.grid), logits.shape[1]))
        parts[whole.tokens, logits.argmax(1)] = 1
        objects: list[Region] = []
        for piece in pieces:
            own = parts[piece.tokens].sum(0)
            for number, other in enumerate(objects):
                repeated = np.minimum(own, parts[other.tokens].sum(0)).sum() / own.sum()
                if repeated <= REPEATED and _distances(piece, other).min() <= GAP:
                    objects[number] = _union([other, piece])
                    break
            else:
                objects.append(piece)
        found += objects
    crowds = ownership.crowds
    return [each for region in found for each in crowds.parted(region)] if crowds else found


def _union(pieces: Sequence[Region]) -> Region:
    return replace(pieces[0], tokens=np.sort(np.concatenate([each.tokens for each in pieces])))


def _distances(*pair: Region) -> Array:
    """Between the tokens of two regions, in cells."""
    return np.asarray(cdist(*(np.argwhere(each.grid.marked(each.tokens)) for each in pair)))


def parse_objects(
    ownership: Ownership, parser: Parser, regions: Sequence[Blobs]
) -> list[list[Parse]]:
    """Each parsed region's objects. One of several is shared out, and each share parsed alone."""
    parses = [[first] for first in parser.best(regions) if first]
    unfinished = [own for own in parses if own[0].blobs.region.core is None]
    while unfinished:
        further = parser.best([own[-1].others() for own in unfinished])
        pairs = zip(unfinished, further, strict=True)
        accepted = [(own, new) for own, new in pairs if new and new.evidence > FURTHER_OBJECT]
        for own, new in accepted:
            own.append(new)
        unfinished = [own for own, _ in accepted]
    shares = [_shared_out(own) for own in parses if len(own) > 1]
    again = iter(parser.best(ownership.blobs([share for own in shares for share in own])))
    parted = [[parse for parse in islice(again, len(own)) if parse] for own in shares]
    return [own for own in parses if len(own) == 1] + [own for own in parted if own]


def _shared_out(parses: Sequence[Parse]) -> list[Region]:
    """Each token goes to the parse that it reaches through the least change of look."""
    region = parses[0].blobs.region
    tokens, looks, steps = (
        region.tokens,
        region.grid.looks(region.tokens),
        _distances(region, region),
    )
    # A step to a neighbour costs its change of look, and a leap over a gap also costs its length.
    graph = csr_array(
        np.where(steps <= GAP, (1 - looks @ looks.T) ** 2 + 1e-6 + (steps > 1) * steps, 0)
    )
    distances = []
    for parse in parses:
        own = np.concatenate([parse.blobs.members[n] for n in parse.matched.tolist() if n >= 0])
        distances.append(dijkstra(graph, indices=tokens.searchsorted(own), min_only=True))
    nearest = np.argmin(distances, 0)
    return [replace(region, tokens=tokens[nearest == number]) for number in np.unique(nearest)]
