"""A category's aspects: the few ways in which its parts are usually laid out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from pgmm._runtime.arrays import Array
from pgmm.inference.grammar.em import aspect_ratios, fit_grammar
from pgmm.inference.grammar.pursuit.ordering import chain_order
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.pursuit.structure import Nodes, assemble
from pgmm.inference.grammar.selection import AspectEvidence, select_aspects
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.background import MixtureOfGaussians
from pgmm.models.grammar.grammar import Components, Grammar
from pgmm.models.grammar.scenes import Scenes, as_double
from pgmm.models.grammar.template import Template
from pgmm.objects.blobs import Blobs
from pgmm.objects.strays import Strays

SPREAD, SIZE_SPREAD, PRIOR_OBJECTS = 0.25, 0.4, 2.0  # of a part's place, in sides of its object
MOST_ASPECTS, MOST_OBJECTS = 3, 150
HELD_OUT = 3  # one object in so many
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
    """Proposes aspects by clustering the objects' layouts."""

    components: Components
    strays: Strays
    settings: Pursuit
    mirrors: bool
    random: np.random.Generator

    def run(self, objects: Sequence[Blobs], most: int) -> list[Aspect]:
        """Those of one category."""
        objects = [objects[n] for n in self.random.permutation(len(objects))[:MOST_OBJECTS]]
        known, count = [each for number, each in enumerate(objects) if number % HELD_OUT], 1
        if most > 1 and known:
            trials = _Regrouping(self, known, self.scenes(objects[::HELD_OUT]))
            first, least = self.aspects(known, 1), self.settings.min_gain
            count = len(select_aspects(trials, first, min(most, MOST_ASPECTS), least))
        return self.aspects(objects, count)

    def scenes(self, objects: Sequence[Blobs]) -> Scenes:
        """For a grammar of their category alone."""
        return replace(self.strays.scenes(self.components.background, objects), owner=None)

    def aspects(self, objects: Sequence[Blobs], count: int) -> list[Aspect]:
        """k-means on the objects' layouts, each of which may be mirrored, and perhaps turned."""
        position, log_size, seen = map(np.stack, zip(*map(_layout, objects), strict=True))
        seen &= _moving_with_object(objects, seen)
        views = np.stack([position, -position.conj()][: 1 + self.mirrors], 1)
        fullest = np.argsort(-seen.sum(1), kind="stable")[: max(len(objects) // 2, count)]
        starts, trials = min(count, len(objects)), []
        for _ in range(ALIGNMENTS):
            means = position[self.random.choice(fullest, starts, replace=False)]
            for _ in range(ALIGNMENTS):
                posed = self._posed(views[:, :, None], means)
                errors = (seen[:, None, None] * abs(posed - means) ** 2).sum(3)
                view, aspect = np.divmod(errors.reshape(len(seen), -1).argmin(1), starts)
                faced = posed[np.arange(len(seen)), view, aspect]
                weights = seen * (aspect == np.arange(starts)[:, None])[..., None]
                means = (weights * faced).sum(1) / weights.sum(1).clip(1)
            trials.append((errors.min((1, 2)).sum(), faced, aspect))
        _, faced, aspect = min(trials, key=lambda trial: trial[0])
        members = [aspect == number for number in np.unique(aspect)]
        members.sort(key=lambda own: -own.sum())
        aspects = [self._aspect(faced[own], log_size[own], seen[own]) for own in members]
        if not self.components.priors:  # the counts and means above are the default priors' M-step
            return aspects
        grammar, start = join_aspects(self.components, [aspects], self.mirrors)
        fit = fit_grammar(grammar, start, self.scenes(objects), dp=self.settings.dp, max_steps=1)
        nodes = Nodes.of(grammar, fit.parameters, grammar.templates)
        return [*map(Aspect, nodes, (aspect.parts for aspect in aspects))]

    def _posed(self, layouts: Array, means: Array) -> Array:
        """The layouts once for each mean: turned to fit it best, if the geometry allows."""
        fit = (layouts.conj() * means).sum(-1, keepdims=True)
        turns = np.angle(fit) * self.components.geometry.rotation_invariant
        return np.asarray(layouts * np.exp(1j * turns))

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
        if (counts > 0).sum() >= 3:  # a part that is never seen adds nothing to the score
            kept = torch.from_numpy(counts.nonzero()[0])
            order = kept[chain_order(template[kept])]
        return Aspect(nodes[order], order.tolist())


@dataclass(frozen=True, eq=False)
class _Regrouping:
    """The ``Proposals`` from some objects, and the scenes of others."""

    search: AspectSearch
    known: Sequence[Blobs]
    held: Scenes

    def more(self, aspects: list[Aspect]) -> Iterator[list[Aspect]]:
        yield self.search.aspects(self.known, len(aspects) + 1)

    def only(self, aspects: list[Aspect], kept: list[int]) -> list[Aspect]:
        return [aspects[number] for number in kept]

    def evidence(self, aspects: list[Aspect]) -> AspectEvidence:
        model = join_aspects(self.search.components, [aspects], self.search.mirrors)
        held = aspect_ratios(*model, self.held, self.search.settings.dp)
        return AspectEvidence(held, held[:0])


def _moving_with_object(objects: Sequence[Blobs], seen: Array) -> Array:
    """Which parts can be nodes.

    The frame sets the place and size of one that it usually cuts, such as a portrait's shoulder.
    But if it cuts half of them, the photos are cropped to the object, and it moves with that.
    """
    cut = seen & np.stack([each.cut()[each.largest()] for each in objects])
    whole, shown = 2 * cut.sum(0) < seen.sum(0), seen.any(0)
    return np.asarray(whole if 2 * whole.sum() > max(shown.sum(), 4) else shown)


def _layout(blobs: Blobs) -> tuple[Array, Array, Array]:
    """The place and log size of each part's largest blob, in the object's own units."""
    features, largest = blobs.features, blobs.largest()
    area, place = np.pi * features.radius**2, features.position @ (1, 1j)
    side, seen = area.sum() ** 0.5, largest >= 0
    position = (place[largest] - np.average(place, weights=area)) / side
    return position * seen, np.log(features.radius[largest] / side), seen
