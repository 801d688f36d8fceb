"""Scenes drawn from a user's factors and program, by sequential Monte Carlo along the chain.

A scoring program is a ratio of densities, and cannot make features. So the usual story proposes
each next part, and the user's program over the usual one, on the same parse, is its weight.
"""

from dataclasses import replace

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError, warn
from pgmm.inference.grammar.parse_scores import BEFORE, Parsed, site_scores
from pgmm.models.families.base import Parameters
from pgmm.models.grammar.geometry import Placement
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.programs import (
    DrawnScene,
    clutter_scenes,
    draw_angles,
    draw_clique,
    draw_clutter,
    draw_node,
    draw_places,
    in_mirror,
)
from pgmm.models.grammar.scenes import Scenes
from pgmm.models.protocol import IMPOSSIBLE, START, STOP

PARTICLES = 256  # in a filter
AT_ONCE = 2**23  # the numbers that the particles' features hold
FILLERS = 16  # scenes of clutter, whose features stand in the places that no part has taken
PILOT = 64  # scenes of each aspect, on which the two programs are compared
FEWEST_EFFECTIVE = 4.0  # particles, in the median filter
ATTEMPTS = 8  # at a scene, if the program forbids all the objects that were proposed for it
NO_CLEARANCE = 1e-300


class OwnStory:
    """Draws from a grammar that has the user's factors or program.

    An aspect has the share that the sites before the chain give it. Within an aspect, an object's
    density is proportional to the program's. As in the usual story, its features may overlap.
    """

    @torch.no_grad()
    def __init__(self, grammar: Grammar, parameters: Parameters) -> None:
        geometry = replace(grammar.components.geometry, clearance=NO_CLEARANCE)
        self.own, self.parameters = grammar.with_components(geometry=geometry), {**parameters}
        self.usual = self.own.with_components(factors={}, program=None)
        self.steps = max(grammar.chains.sizes)
        self.clutter = clutter_scenes(grammar, FILLERS, self.steps)

        # Sites that the two programs share cancel, and they are most of the work.
        pilot = self._begun(parameters, torch.arange(len(grammar.templates) + 1).repeat(PILOT))
        for step in range(self.steps):
            self._extend(parameters, pilot, step)
        own, usual = (site_scores(g, self.parameters, pilot) for g in (self.own, self.usual))
        self.shared = {k for k in usual if k in own and torch.allclose(own[k], usual[k], 0, 1e-6)}
        self.only_adds = self.shared == usual.keys()

    def scenes(self, count: int) -> list[DrawnScene]:
        """Independent scenes, with their clutter."""
        if count < 1:
            return []
        drawn = self.objects(self.parameters, count, 1)
        return [self._scene(drawn, number) for number in range(count)]

    @torch.no_grad()
    def objects(self, parameters: Parameters, count: int, of_a_filter: int) -> Parsed:
        """The objects of some scenes. Up to ``of_a_filter`` come from one set of particles."""
        parameters, found = self.parameters | parameters, list[Parsed]()
        logits = self._branch_logits(parameters)
        at_once = max(AT_ONCE // (PARTICLES * self.clutter.appearance[0].numel()), 1)
        for _ in range(ATTEMPTS):
            left = count - sum(len(each.aspect) for each in found)
            aspects, wanted = (
                logits.logsumexp(1).softmax(0).multinomial(left, True).unique(return_counts=True)
            )
            filters = torch.tensor(
                [
                    (aspect, min(of_a_filter, number - first))
                    for aspect, number in zip(aspects.tolist(), wanted.tolist(), strict=True)
                    for first in range(0, number, of_a_filter)
                ]
            )
            found += [self._filter(parameters, *some.T) for some in filters.split(at_once)]
            if sum(len(each.aspect) for each in found) == count:
                drawn = _joined(found).at(torch.randperm(count))
                facing = logits[drawn.aspect].softmax(1).multinomial(1)[:, 0]
                return drawn._replace(mirror=facing)
        raise InputError(
            "your factors or program forbid nearly every object that the fitted parameters give, "
            "so no scenes can be drawn; return a finite penalty in place of -inf"
        )

    def _branch_logits(self, parameters: Parameters) -> Tensor:
        """``(aspects + 1, views)``, by the program's sites before the chain."""
        views = self.own.views
        branch = torch.arange((len(self.own.templates) + 1) * views)
        alike = self._begun(parameters, branch[:1]).at(0 * branch)
        each = alike._replace(aspect=branch // views, mirror=branch % views)
        scores = site_scores(self.own, parameters, each, BEFORE)
        return torch.stack([*scores.values()]).sum(0).view(-1, views)

    def _filter(self, parameters: Parameters, aspects: Tensor, wanted: Tensor) -> Parsed:
        """So many objects from a filter for each aspect, unless all its particles are forbidden."""
        particles = self._begun(parameters, aspects.repeat_interleave(PARTICLES))
        firsts = PARTICLES * torch.arange(len(aspects))[:, None]
        counted = torch.zeros(len(particles.aspect), dtype=torch.float64)  # by resampling
        earned, alive = counted.clone(), torch.ones(len(aspects), dtype=torch.bool)

        def shares(log_weights: Tensor) -> Tensor:
            by_filter = log_weights.clamp(min=IMPOSSIBLE).view(-1, PARTICLES)
            alive.logical_and_(by_filter.amax(1) > IMPOSSIBLE / 2)
            weights = by_filter.softmax(1)
            if 1 / weights[alive].square().sum(1).median() < FEWEST_EFFECTIVE:
                warn(
                    "your factors or program favour objects that the usual story seldom draws, "
                    "so the drawn scenes follow them only roughly"
                )
            return weights

        for step in range(self.steps):
            self._extend(parameters, particles, step)
            earned += self._log_weights(parameters, particles, step)
            weights = shares(earned - counted)
            if step + 1 < self.steps and (weights.square().sum(1) > 2 / PARTICLES).any():
                kept = (firsts + _systematic(weights)).flatten()
                particles, earned = particles.at(kept), earned[kept]
                counted = earned.clone()
        # Whole scenes are scored again, since a site may look at more than the parts before it.
        weights = shares(self._log_weights(parameters, particles, None) - counted)
        chosen = firsts + weights.multinomial(int(wanted.max()), True)
        return particles.at(chosen[torch.arange(chosen.shape[1]) < (wanted * alive)[:, None]])

    def _log_weights(self, parameters: Parameters, parsed: Parsed, step: int | None) -> Tensor:
        total = torch.zeros(len(parsed.aspect), dtype=torch.float64)
        for sign, grammar in [(1, self.own), (-1, self.usual)][: 2 - self.only_adds]:
            for score in site_scores(grammar, parameters, parsed, step, self.shared).values():
                total += sign * score.clamp(min=IMPOSSIBLE)
        return total

    def _begun(self, parameters: Parameters, aspect: Tensor) -> Parsed:
        """Scenes of these aspects that have only their clutter so far."""
        amount = self.own.components.clutter.distribution(parameters["clutter_rate"])
        scenes = self.clutter[torch.arange(len(aspect)) % FILLERS]
        scenes = replace(scenes, count=amount.sample(aspect.shape).long())
        return Parsed(scenes, aspect, 0 * aspect, torch.full((len(aspect), self.steps), STOP))

    def _extend(self, parameters: Parameters, parsed: Parsed, step: int) -> None:
        """Draw each scene's next part by the usual story, and put it in its place."""
        grammar, (scenes, aspect, _, nodes) = self.usual, parsed
        chains, components = grammar.chains, grammar.components
        first, second = [*[torch.full_like(aspect, START)] * 2, *nodes.T[:step]][-2:]
        nodes[:, step] = draw_node(grammar, parameters, step, aspect, first, second)
        if not len(going := (nodes[:, step] != STOP).nonzero()[:, 0]):
            return
        aspect, node = aspect[going], nodes[going, step]
        if step == 0:
            place = draw_places("pose", grammar, (len(going),))
        else:
            clique = chains.clique(aspect, first[going], second[going], node)
            values = draw_clique(grammar, parameters, step, clique)
            columns = scenes.position, scenes.log_size, scenes.angle
            earlier = range(max(step - 2, 0), step)
            before = [Placement(*(column[going, t] for column in columns)) for t in earlier]
            place = components.geometry.place(before, {k: v.t() for k, v in values.items()})
        rows, looks = chains.first_row[aspect] + node, scenes.appearance[going, step]
        for row, number in zip(*rows.unique(return_counts=True), strict=True):
            own = grammar.appearance.distribution(parameters, int(row))
            looks[rows == row] = own.sample(torch.Size([int(number)]))
        at, background = (going, step), components.background
        scenes.count[going] += 1
        scenes.position[at], scenes.log_size[at] = place.position, place.log_size
        scenes.angle[at] = place.angle if components.geometry.oriented else draw_angles(len(going))
        scenes.appearance[at] = looks
        scenes.appearance_background[at] = background.appearance.log_prob(looks)
        scenes.size_background[at] = background.size.log_prob(place.log_size[:, None])

    def _scene(self, drawn: Parsed, number: int) -> DrawnScene:
        scenes, nodes = drawn.scenes, [node for node in drawn.nodes[number].tolist() if node >= 0]
        places, looks = draw_clutter(self.usual, others := int(scenes.count[number]) - len(nodes))
        clutter = places.position, places.log_size, draw_angles(others), looks
        parts = scenes.position, scenes.log_size, scenes.angle, scenes.appearance
        columns = (
            torch.cat([own[number, : len(nodes)], rest])
            for own, rest in zip(parts, clutter, strict=True)
        )
        scene = DrawnScene(int(drawn.aspect[number]), nodes, *columns)
        return in_mirror(self.usual, scene) if drawn.mirror[number] else scene


def _systematic(weights: Tensor) -> Tensor:
    """For each row, as many indices as it has weights. Equal weights keep every index once."""
    marks = (torch.arange(PARTICLES) + torch.rand(len(weights), 1).to(weights)) / PARTICLES
    return torch.searchsorted(weights.cumsum(1), marks, right=True).clamp(max=PARTICLES - 1)


def _joined(batches: list[Parsed]) -> Parsed:
    scenes, *others = zip(*batches, strict=True)
    names = [name for name, column in vars(scenes[0]).items() if column is not None]
    columns = {name: torch.cat([getattr(each, name) for each in scenes]) for name in names}
    return Parsed(Scenes(**columns), *map(torch.cat, others))
