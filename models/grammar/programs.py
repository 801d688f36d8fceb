"""The grammar as two Pyro programs: one scores given features, and one draws them."""

import math
from functools import partial
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgmm.models.families.base import Parameters
from pgmm.models.grammar.chains import START, STOP
from pgmm.models.grammar.geometry import Placement
from pgmm.models.grammar.grammar import Grammar
from pgmm.models.grammar.matches import Matches, NextMatch, Potential
from pgmm.models.grammar.scenes import Scenes, as_double

IMAGES = "images"  # the plate


def score_scenes(grammar: Grammar, scenes: Scenes) -> None:
    """Equation 15, divided by the density of the features' attributes as pure background.

    Step t matches the next observed node to a feature, or stops. The last aspect is "no object":
    it stops at once, and so has a ratio of one.
    """
    parameters = grammar.sample_parameters()  # P(ω) P(Ω)
    factors = grammar.factors(parameters)
    moves = grammar.chains.move_log_probs(parameters["observed_probability"])
    clutter = grammar.components.clutter

    with pyro.plate(IMAGES, len(scenes)) as batch:
        scenes = scenes if batch is None or len(batch) == len(scenes) else scenes[batch]
        matches = Matches(scenes, grammar.chains, moves, grammar.components.geometry.clearance)
        shortlist = partial(matches.shortlist, [*factors.values()])
        pyro.factor("clutter", clutter.log_prob(parameters["clutter_rate"], scenes.count))
        prior = dist.Categorical(logits=parameters["aspect_probability"].log())
        aspect = pyro.sample("aspect", prior, infer={"enumerate": "parallel"})  # P(y | Ω)
        states: list[Tensor] = []
        for step in pyro.markov(range(matches.steps), history=2):
            match = NextMatch(matches, aspect, states[-2:])  # P(V | y)
            infer: Any = {"enumerate": "parallel", "candidates": shortlist}
            states.append(pyro.sample(f"match_{step}", match, infer=infer))
            for name, factor in factors.items():  # P(A | y, V) P(z, θ | y, V)
                if factor.applies(step):
                    potential = Potential(factor, matches, aspect, states)
                    pyro.sample(f"{name}_{step}", potential, obs=torch.empty(0))


class DrawnScene(NamedTuple):
    """Features in a frame of unit area. The first ``len(nodes)`` belong to the object."""

    aspect: int
    nodes: list[int]
    position: Tensor
    log_size: Tensor
    angle: Tensor
    appearance: Tensor


def draw_scene(grammar: Grammar) -> DrawnScene:
    """Equation 2 as a story: an aspect, its observed nodes in turn, and then the clutter.

    The first node falls anywhere in the frame, so later ones may lie outside it. The user's own
    factors are not densities, and play no part here.
    """
    parameters = grammar.sample_parameters()
    chains, components = grammar.chains, grammar.components
    aspect = pyro.sample("aspect", dist.Categorical(parameters["aspect_probability"]))
    nodes = _draw_nodes(grammar, parameters, aspect) if aspect < len(chains.sizes) else []

    placed: list[Placement] = []
    looks = []
    for step, node in enumerate(nodes):
        if step == 0:
            placed.append(_scatter("pose", grammar, ()))
        else:
            clique = chains.clique(aspect, *torch.tensor([START, *nodes][step - 1 : step + 2]))
            values = {
                family.name: pyro.sample(
                    f"{family.name}_{step}", family.distribution(parameters, row)
                )
                for family, row in grammar.shape.families_of(int(clique))
            }
            placed.append(components.geometry.place(placed, values))
        own = grammar.appearance.distribution(parameters, int(chains.first_row[aspect]) + node)
        looks.append(pyro.sample(f"looks_{step}", own)[None])

    amount = components.clutter.distribution(parameters["clutter_rate"])
    count = int(pyro.sample("clutter", amount))
    placed.append(_scatter("clutter", grammar, (count,)))
    looks.append(
        _draw_many("clutter_looks", components.background.appearance.distribution(), count)
    )
    position, log_size, angle = (torch.hstack(column) for column in zip(*placed, strict=True))
    return DrawnScene(int(aspect), nodes, position, log_size, angle, torch.cat(looks))


def _draw_nodes(grammar: Grammar, parameters: Parameters, aspect: Tensor) -> list[int]:
    """The observed nodes, by P(u | y)."""
    chains = grammar.chains
    log_probs = chains.move_log_probs(parameters["observed_probability"])
    options = torch.tensor([*range(chains.sizes[aspect]), STOP])
    path = [START, START]
    while path[-1] != STOP:
        moves = chains.move(aspect, torch.tensor(path[-2]), torch.tensor(path[-1]), options)
        logits = torch.where(moves >= 0, log_probs[moves], -math.inf)
        choice = pyro.sample(f"node_{len(path) - 2}", dist.Categorical(logits=logits))
        path.append(int(options[choice]))
    return path[2:-1]


def _scatter(name: str, grammar: Grammar, shape: tuple[int, ...]) -> Placement:
    """Positions, sizes and orientations as the background has them."""
    unit = dist.Uniform(as_double(-0.5), as_double(0.5)).expand((3, *shape))
    x, y, turn = pyro.sample(f"{name}_place", unit.to_event())
    size = grammar.components.background.size.distribution()
    log_size = _draw_many(f"{name}_size", size, math.prod(shape)).reshape(shape)
    angle = turn * math.tau * grammar.components.geometry.oriented
    return Placement(torch.complex(x, y), log_size, angle)


def _draw_many(name: str, distribution: dist.TorchDistribution, count: int) -> Tensor:
    if count == 0:
        return torch.zeros(0, *distribution.event_shape, dtype=torch.float64)
    return pyro.sample(name, distribution.expand((count,)).to_event(1))
