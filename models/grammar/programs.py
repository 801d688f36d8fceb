"""The grammar as two Pyro programs: one scores given features, and one draws them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgmm.models.families.base import Parameters
from pgmm.models.grammar.appearance import AppearanceRatio
from pgmm.models.grammar.factors import Factor, NodeFactor
from pgmm.models.grammar.geometry import Placement
from pgmm.models.grammar.grammar import Grammar, checked_factors
from pgmm.models.grammar.matches import Matches, MatchFactor, NextMatch
from pgmm.models.grammar.scenes import Parts, Scenes, as_double
from pgmm.models.grammar.shape import ShapeRatio
from pgmm.models.protocol import IMPOSSIBLE, START, STOP

IMAGES = "images"  # the plate


def score_scenes(
    grammar: Grammar,
    scenes: Scenes,
    *,
    factors: Mapping[str, Factor] | None = None,
    move_weights: Tensor | None = None,
    parameters: Parameters | None = None,
) -> None:
    """Equation 15, divided by the density of the features' attributes as pure background.

    Step t matches the next observed node to a feature, or stops. The last aspect is "no object":
    it stops at once, and so has a ratio of one. The distributions named below are the defaults.
    ``factors`` join the grammar's own, and may depend on sites that the caller has declared.
    So may ``move_weights``, which are added to the log odds of ``grammar.chains.moves``.
    ``parameters`` are known values, which take the place of the grammar's own sites.
    """
    factors = {**grammar.components.factors, **checked_factors(factors or {})}
    components, chains, views = grammar.components, grammar.chains, grammar.views
    parameters = parameters or grammar.sample_parameters()  # P(ω) P(Ω), section V-E

    # Beside the object there are m ~ Poisson(Ω^B) background features: equation 4.
    clutter, rate = components.clutter, parameters["clutter_rate"]
    # A node is observed if u_a ~ Bernoulli(λ_a) is 1: equation 5.
    moves = chains.move_log_probs(parameters["observed_probability"])
    moves = moves if move_weights is None else chains.reweighted(moves, move_weights)
    # Its appearance is A_a ~ Normal(μ^A_a, Σ^A_a): equation 13.
    mean, precision = parameters["appearance.mean"], parameters["appearance.precision"]
    appearance = AppearanceRatio(components.appearance, mean, precision)
    # Its shape with the two before it is l_a ~ Normal(μ^z_a, Σ^z_a): equations 7 and 8.
    shape = ShapeRatio(grammar.shape.form(parameters).repeat(views, 1, 1), grammar.shape)

    def one_fewer(part: Parts) -> Tensor:
        """A feature that a node claims is one fewer for the background."""
        return clutter.log_gain(rate, part.scenes.count[part.image])

    looks, claim = NodeFactor(appearance, appearance.estimate), NodeFactor(one_fewer, one_fewer)
    ranking = [looks, claim, *(own for own in factors.values() if own.arity == 1)]

    with pyro.plate(IMAGES, len(scenes)) as batch:
        scenes = scenes if batch is None or len(batch) == len(scenes) else scenes[batch]
        matches = Matches.of(scenes, grammar, moves)
        pyro.factor("clutter", clutter.log_prob(rate, scenes.count))
        branch = _choose_object(grammar, parameters, scenes.owner)  # P(y | Ω)

        def add_factor(site: str, factor: Callable[..., Tensor], latest: list[Tensor]) -> None:
            pyro.sample(site, MatchFactor(factor, matches, branch, latest), obs=torch.empty(0))

        states: list[Tensor] = []
        for t in pyro.markov(range(matches.steps), history=2):
            match = NextMatch(matches, branch, states[-2:])  # P(V | y), equation 14
            infer: Any = {"enumerate": "parallel", "rank_by": ranking}
            states.append(pyro.sample(f"match_{t}", match, infer=infer))
            add_factor(f"looks_{t}", looks, states[-1:])  # P(A | y, V)
            add_factor(f"claim_{t}", claim, states[-1:])
            if t >= 1:
                site = "opening_1" if t == 1 else f"shape_{t}"
                add_factor(site, shape, states[-3:])  # P(z, θ | y, V)
            for name, own in factors.items():
                if own.applies(t):
                    add_factor(f"{name}_{t}", own, states[-own.arity :])


def _choose_object(grammar: Grammar, parameters: Parameters, owner: Tensor | None) -> Tensor:
    """Its category, its aspect y ~ Categorical(Ω^O), and which way it faces: its chain's branch."""

    def choose(site: str, logits: Tensor) -> Tensor:
        return pyro.sample(site, dist.Categorical(logits=logits), infer={"enumerate": "parallel"})

    logits, nothing = parameters["aspect_probability"].log(), len(grammar.templates)
    if grammar.categories:
        category = choose("category", grammar.category_shares(parameters).log())
        if owner is not None:  # an object is made of features that its category owns
            fits = (category == owner) | (category == grammar.category_of[nothing])
            pyro.factor("owned", torch.where(fits, 0.0, IMPOSSIBLE).double())
        logits = torch.where(grammar.category_of == category[..., None], logits, IMPOSSIBLE)
    aspect = choose("aspect", logits)
    if grammar.null_offsets:  # overlapping features repeat their evidence, so clutter gains too
        pyro.factor("null_offset", -as_double([*grammar.null_offsets, 0.0])[aspect])
    if not grammar.mirrors:
        return aspect
    never, usual = as_double([0.0, IMPOSSIBLE]), as_double([0.0, -grammar.mirror_cost])
    mirror = choose("mirror", torch.where(aspect[..., None] == nothing, never, usual))
    return torch.where(aspect == nothing, 2 * nothing, aspect + nothing * mirror)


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

    The first node falls anywhere in the frame, so later ones may lie outside it. This is the usual
    story, whose draws ``sample`` weighs by the user's own factors and program.
    """
    parameters = grammar.sample_parameters()
    chains, components = grammar.chains, grammar.components
    aspect, path = draw_parse(grammar, parameters)
    nodes = path[path != STOP].tolist()

    placed: list[Placement] = []
    looks = []
    for step, node in enumerate(nodes):
        if step == 0:
            placed.append(draw_places("pose", grammar, ()))
        else:
            clique = chains.clique(aspect, *torch.tensor([START, *nodes][step - 1 : step + 2]))
            values = draw_clique(grammar, parameters, step, clique)
            placed.append(components.geometry.place(placed, values))
        own = grammar.appearance.distribution(parameters, int(chains.first_row[aspect]) + node)
        looks.append(pyro.sample(f"looks_{step}", own)[None])

    clutter, clutter_looks = draw_clutter(grammar, int(draw_clutter_count(grammar, parameters)))
    position, log_size, angle = map(torch.hstack, zip(*placed, clutter, strict=True))
    angle = angle * components.geometry.oriented  # else the first only said how the object turns
    appearance = torch.cat([*looks, clutter_looks])
    scene = DrawnScene(int(aspect), nodes, position, log_size, angle, appearance)
    facing = dist.Bernoulli(logits=as_double(-grammar.mirror_cost))
    if nodes and grammar.mirrors and pyro.sample("mirror", facing):
        scene = in_mirror(grammar, scene)
        return scene._replace(angle=scene.angle * components.geometry.oriented)
    return scene


def in_mirror(grammar: Grammar, scene: DrawnScene) -> DrawnScene:
    """The scene with left and right swapped."""
    appearance = scene.appearance
    if (space := grammar.components.background).mirror:
        descriptors = space.mirror(space.basis.restore(appearance.detach().numpy()))
        appearance = as_double(space.basis.project(descriptors))
    position, angle = -scene.position.conj(), math.pi - scene.angle
    return scene._replace(position=position, angle=angle, appearance=appearance)


def draw_parse(grammar: Grammar, parameters: Parameters) -> tuple[Tensor, Tensor]:
    """An aspect y, and by P(u | y) its observed nodes in turn, padded with ``STOP``.

    Like the next steps of the story, it can run in a plate of photos.
    """
    chains = grammar.chains
    aspect = pyro.sample("aspect", dist.Categorical(parameters["aspect_probability"]))
    path = [torch.full_like(aspect, START)] * 2
    while _goes_on(grammar, aspect, path[-1]).any():
        path.append(draw_node(grammar, parameters, len(path) - 2, aspect, path[-2], path[-1]))
    padded = path + [torch.full_like(aspect, STOP)] * max(chains.sizes)
    return aspect, torch.stack(padded[2 : 2 + max(chains.sizes)], -1)


def draw_node(
    grammar: Grammar,
    parameters: Parameters,
    step: int,
    aspect: Tensor,
    first: Tensor,
    second: Tensor,
) -> Tensor:
    """The observed node that follows these two, or ``STOP``."""
    chains, going = grammar.chains, _goes_on(grammar, aspect, second)
    log_probs = chains.move_log_probs(parameters["observed_probability"])
    options = torch.tensor([*range(int(torch.tensor([*chains.sizes, 0])[aspect].max())), STOP])
    moves = chains.move(aspect[..., None], first[..., None], second[..., None], options)
    logits = torch.where(moves >= 0, log_probs[moves], -math.inf)
    logits = torch.where(going[..., None], logits, (options == STOP).double().log())
    return options[pyro.sample(f"node_{step}", dist.Categorical(logits=logits))]


def _goes_on(grammar: Grammar, aspect: Tensor, last: Tensor) -> Tensor:
    return (aspect < len(grammar.templates)) & (last != STOP)


def draw_clique(grammar: Grammar, parameters: Parameters, step: int, clique: Tensor) -> Parameters:
    """The shape of a node with those before it, by the name of each term of the geometry."""
    return {
        family.name: pyro.sample(f"{family.name}_{step}", family.distribution(parameters, row))
        for family, row in grammar.shape.families_of(clique)
    }


def draw_clutter_count(grammar: Grammar, parameters: Parameters) -> Tensor:
    """The number of background features."""
    amount = grammar.components.clutter.distribution(parameters["clutter_rate"])
    return pyro.sample("clutter", amount)


def draw_clutter(grammar: Grammar, count: int) -> tuple[Placement, Tensor]:
    """So many background features of one photo, with their looks."""
    places = draw_places("clutter", grammar, (count,))
    looks = grammar.components.background.appearance
    return places, _draw_many("clutter_looks", looks.of_one_photo().distribution(), count)


def clutter_scenes(grammar: Grammar, photos: int, features: int) -> Scenes:
    """Photos that each have so many background features, which point any way."""
    (position, log_size, _), looks = draw_clutter(grammar, photos * features)
    background, angle = grammar.components.background, draw_angles(photos * features)
    densities = background.appearance.log_prob(looks), background.size.log_prob(log_size[:, None])
    columns = position, log_size, angle, looks, *densities
    rows = (torch.unflatten(column, 0, (photos, features)) for column in columns)
    return Scenes(torch.full((photos,), features), *rows)


def draw_angles(count: int) -> Tensor:
    """Uniform orientations."""
    return (torch.rand(count, dtype=torch.float64) - 0.5) * math.tau


def draw_places(name: str, grammar: Grammar, shape: tuple[int, ...]) -> Placement:
    """Positions, sizes and orientations as the background has them."""
    unit = dist.Uniform(as_double(-0.5), as_double(0.5)).expand((3, *shape))
    x, y, turn = pyro.sample(f"{name}_place", unit.to_event())
    size = grammar.components.background.size.distribution()
    log_size = _draw_many(f"{name}_size", size, math.prod(shape)).reshape(shape)
    geometry = grammar.components.geometry
    angle = turn * math.tau * (geometry.oriented or geometry.rotation_invariant)
    return Placement(torch.complex(x, y), log_size, angle)


def _draw_many(name: str, distribution: dist.TorchDistribution, count: int) -> Tensor:
    if count == 0:
        return torch.zeros(0, *distribution.event_shape, dtype=torch.float64)
    return pyro.sample(name, distribution.expand((count,)).to_event(1))
