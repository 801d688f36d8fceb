"""A category's aspects: the few ways in which its parts are usually laid out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.inference.grammar.pursuit.ordering import chain_order
from pgmm.inference.grammar.pursuit.structure import Nodes, assemble
from pgmm.inference.handlers.chain.handler import ChainDP
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.background import MixtureOfGaussians
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import as_double
from pgmm.models.grammar.template import Template
from pgmm.objects.blobs import Blobs
from pgmm.objects.parsing import Parser
from pgmm.objects.strays import Strays

SPREAD, SIZE_SPREAD, PRIOR_OBJECTS = 0.25, 0.4, 2.0  # of a part's place, in sides of its object
MOST_ASPECTS, MOST_OBJECTS, FOLDS = 3, 150, 3
ALIGNMENTS = 10


class Aspect(NamedTuple):
    """Nodes in chain order, and the part that each stands for."""

    nodes: Nodes
    parts: list[int]


def join_aspects(
    components: Components, by_category: Sequence[Sequence[Aspect]], mirrors: bool
) -> tuple[Grammar, Parameters]:
    """One grammar of all the categories."""
    grammar, parameters = assemble(components, [a.nodes for own in by_category for a in own])
    categories = tuple(number for number, own in enumerate(by_category) for _ in own)
    return Grammar(components, grammar.templates, categories, mirrors), parameters


@dataclass(frozen=True, eq=False)
class AspectSearch:
    """Aspects are added for as long as the grammar's likelihood of held-out objects rises."""

    components: Components
    strays: Strays
    dp: ChainDP
    mirrors: bool
    random: np.random.Generator

    def run(self, objects: Sequence[Blobs], most: int) -> list[Aspect]:
        """Those of one category."""
        objects = [objects[n] for n in self.random.permutation(len(objects))[:MOST_OBJECTS]]
        known = [each for number, each in enumerate(objects) if number % FOLDS]
        count, best = 1, -np.inf
        for trial in range(1, min(most, MOST_ASPECTS) + 1) if most > 1 and known else ():
            score = self._score(self._aspects(known, trial), objects[::FOLDS])
            if score <= best:
                break
            count, best = trial, score
        return self._aspects(objects, count)

    def _score(self, aspects: list[Aspect], objects: Sequence[Blobs]) -> float:
        strays = self.strays[objects[0].region.category]
        parser = Parser(*join_aspects(self.components, [aspects], self.mirrors), strays, self.dp)
        alone = [each._replace(region=each.region.as_category(0)) for each in objects]
        return float(sum(np.logaddexp(each.evidence, 0) for each in parser.best(alone) if each))

    def _aspects(self, objects: Sequence[Blobs], count: int) -> list[Aspect]:
        """k-means on the objects' layouts, each of which may be mirrored."""
        position, log_size, seen = map(np.stack, zip(*map(_layout, objects), strict=True))
        views = np.stack([position, -position.conj()][: 1 + self.mirrors], 1)
        fullest = np.argsort(-seen.sum(1), kind="stable")[: max(len(objects) // 2, count)]
        starts, trials = min(count, len(objects)), []
        for _ in range(ALIGNMENTS):
            means = position[self.random.choice(fullest, starts, replace=False)]
            for _ in range(ALIGNMENTS):
                errors = (seen[:, None, None] * abs(views[:, :, None] - means) ** 2).sum(3)
                view, aspect = np.divmod(errors.reshape(len(seen), -1).argmin(1), starts)
                faced = views[np.arange(len(seen)), view]
                weights = seen * (aspect == np.arange(starts)[:, None])[..., None]
                means = (weights * faced).sum(1) / weights.sum(1).clip(1)
            trials.append((errors.min((1, 2)).sum(), faced, aspect))
        _, faced, aspect = min(trials, key=lambda trial: trial[0])
        members = [aspect == number for number in np.unique(aspect)]
        members.sort(key=lambda own: -own.sum())
        return [self._aspect(faced[own], log_size[own], seen[own]) for own in members]

    def _aspect(self, position: Array, log_size: Array, seen: Array) -> Aspect:
        def summary(values: Array, usual: Array, spread: float) -> tuple[Array, Array]:
            mean = np.where(counts > 0, (seen * values).sum(0) / counts.clip(1), usual)
            scatter = (seen * abs(values - mean) ** 2).sum(0) / (1 + np.iscomplexobj(values))
            return mean, np.sqrt((scatter + PRIOR_OBJECTS * spread**2) / (counts + PRIOR_OBJECTS))

        counts, ring = seen.sum(0), SPREAD * Template.ring(seen.shape[1]).position.numpy()
        place, spread = summary(position, ring, SPREAD)
        size, size_spread = summary(log_size, np.log(abs(ring)), SIZE_SPREAD)
        template = Template(
            torch.from_numpy(place + 1e-3 * ring),  # so that no two nodes coincide
            *map(as_double, (size, 0 * size, spread, size_spread, 1 + 0 * size)),
        )
        strays = self.components.background.appearance
        assert isinstance(strays, MixtureOfGaussians)
        observed = as_double((counts + 1) / (len(seen) + 2))
        nodes = Nodes(template, strays.mean, strays.root @ strays.root.mT, observed)
        order = chain_order(template)
        return Aspect(nodes[order], order.tolist())


def _layout(blobs: Blobs) -> tuple[Array, Array, Array]:
    """The place and log size of each part's largest blob, in the object's own units."""
    features, largest = blobs.features, blobs.largest()
    area, place = np.pi * features.radius**2, features.position @ (1, 1j)
    side, seen = area.sum() ** 0.5, largest >= 0
    position = (place[largest] - np.average(place, weights=area)) / side
    return position * seen, np.log(features.radius[largest] / side), seen
