"""A grammar: the AND-OR structure with the components and priors that both programs share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models.families.base import Family, Parameters, is_within, prior_modes, sample_all
from pgmm.models.families.gaussians import Gaussians
from pgmm.models.families.priors import Priors, WithPriors, apply_priors, check_priors
from pgmm.models.families.proportions import Proportions
from pgmm.models.families.rate import Rate
from pgmm.models.grammar.appearance import Appearance, GaussianAppearance
from pgmm.models.grammar.background import Background
from pgmm.models.grammar.chains import Chains
from pgmm.models.grammar.clutter import Clutter, PoissonClutter
from pgmm.models.grammar.conditional import ConditionalGeometry
from pgmm.models.grammar.factors import Factor
from pgmm.models.grammar.geometry import Geometry
from pgmm.models.grammar.scenes import Scenes, as_double
from pgmm.models.grammar.shape import Shape
from pgmm.models.grammar.template import Template
from pgmm.models.protocol import Expectations
from pgmm.models.scene.program import GROUP

CHAIN_SITES = ("match", "looks", "claim", "opening", "shape")  # of score_scenes


@dataclass(frozen=True, eq=False, kw_only=True)
class Components:
    """Everything about a grammar that stays fixed while its structure grows.

    Attributes:
        background: the appearance space and the densities of clutter.
        part_covariance: the prior's idea of how one part's appearance varies.
        feature_count: the prior's idea of how many features a photo has.
        factors: the user's own factors, by the prefix of their sites' names.
        priors: the user's own priors, by site.
        program: the user's own function in the place of ``score_scenes``.
    """

    background: Background
    part_covariance: Tensor
    feature_count: float
    geometry: Geometry = field(default_factory=ConditionalGeometry)
    appearance: Appearance = field(default_factory=GaussianAppearance)
    clutter: Clutter = field(default_factory=PoissonClutter)
    factors: Mapping[str, Factor] = field(default_factory=dict)
    priors: Priors = field(default_factory=dict)
    program: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        checked_factors(self.factors)

    @property
    def changes_story(self) -> bool:
        """Whether the user's factors or program make scenes other than ``draw_scene``'s."""
        return bool(self.factors or self.program)


def checked_factors(factors: Mapping[str, Factor]) -> Mapping[str, Factor]:
    """The same, if they are factors whose names are free."""
    for name, factor in factors.items():
        if name in CHAIN_SITES:
            raise InputError(f"the name {name!r} is taken; give your factor another")
        if not isinstance(factor, Factor):
            raise InputError(f"wrap the factor {name!r} in NodeFactor, PairFactor or TripletFactor")
    return factors


class Earlier(NamedTuple):
    """What an earlier fit learnt, from photos that this one does not see.

    Attributes:
        values: of the sites whose priors it centres. The aspects' shares and λ are among them.
        photos: how many it is worth.
    """

    values: Parameters
    photos: float


@dataclass(frozen=True, eq=False)
class Grammar:
    """An OR over aspects, each an AND over the nodes of its template (section IV).

    It holds no parameter values: those are the programs' latent sites.

    Attributes:
        categories: each aspect's, if the programs choose a category before its aspect.
        mirrors: whether an object may also be the mirror image of its aspect.
        mirror_cost: the prior's log odds against that.
        null_offsets: the log ratio that each aspect reaches on mere clutter, to be taken off.
        earlier: a fit that takes the place of the default priors.
    """

    components: Components
    templates: tuple[Template, ...]
    categories: tuple[int, ...] = ()
    mirrors: bool = False
    mirror_cost: float = 0.0
    null_offsets: tuple[float, ...] = ()
    earlier: Earlier | None = None

    def with_components(self, **changes: Any) -> "Grammar":
        """This grammar's structure, with some components replaced."""
        return replace(self, components=replace(self.components, **changes))

    @cached_property
    def category_of(self) -> Tensor:
        """The category of each aspect, and then of "no object", which is the last category."""
        return torch.tensor([*self.categories, max(self.categories) + 1])

    def category_shares(self, parameters: Parameters) -> Tensor:
        """The probability of each category."""
        shares = parameters["aspect_probability"]
        return shares.new_zeros(max(self.categories) + 2).index_add(0, self.category_of, shares)

    @cached_property
    def chains(self) -> Chains:
        """The moves between observed nodes."""
        sizes = [len(template) for template in self.templates]
        return Chains(sizes, self.components.geometry.observability)

    @property
    def views(self) -> int:
        """The number of ways in which an aspect can face."""
        return 1 + self.mirrors

    @cached_property
    def branches(self) -> Chains:
        """The chains of the aspects, and then those of any mirror images."""
        rule = self.components.geometry.observability
        return Chains(self.chains.sizes * 2, rule) if self.mirrors else self.chains

    @cached_property
    def shape(self) -> Shape:
        """The geometry's parameters ω^g."""
        return Shape(self.components.geometry, self.chains, Template.join(self.templates))

    @cached_property
    def appearance(self) -> Gaussians:
        """The appearance parameters ω^A."""
        components = self.components
        return components.appearance.family(len(self.chains.node_of), components.part_covariance)

    @cached_property
    def families(self) -> list[Family]:
        """Every group of parameters, with its prior (section V-E)."""
        components, nodes = self.components, len(self.chains.node_of)
        one_photo = as_double([1.0, components.feature_count])
        defaults = [
            Proportions("aspect_probability", (len(self.templates) + 1,), 1.0),
            Proportions("observed_probability", (nodes, 2), 2.0),
            Rate("clutter_rate", components.clutter.statistics(*one_photo)),
            self.appearance,
            *self.shape.families,
        ]
        if self.earlier:
            defaults = self._after(self.earlier, defaults)
        if components.priors != {}:  # those of the scene program are checked there
            own = {k: prior for k, prior in components.priors.items() if not is_within(k, GROUP)}
            check_priors(own, prior_modes(defaults))
        return apply_priors(defaults, components.priors)

    def _after(self, earlier: Earlier, families: list[Family]) -> list[Family]:
        """Each row's prior is worth as many observations as the earlier fit expects of it."""
        (values, photos), chains = earlier, self.chains
        shares = chains.move_shares(values["aspect_probability"], values["observed_probability"])
        moves, seen = photos * shares, chains.moves[:, 2] >= 0
        cliques = moves[chains.clique_moves]
        counts = {
            "aspect_probability": as_double(photos),
            "observed_probability": chains.choice_counts(moves).sum(1),
            "appearance": chains.moves[seen, 2].bincount(moves[seen]),
            **{term.name: term.rows.bincount(cliques[term.cliques]) for term in self.shape.terms},
        }
        return [
            family.after(values, counts[family.name])
            if any(is_within(site, family.name) for site in values)
            else family
            for family in families
        ]

    def sample_parameters(self) -> Parameters:
        """Declare every parameter in the running program."""
        return sample_all(self.families)

    def supported(self, parameters: Parameters) -> Parameters:
        """The values, with any that the user's priors rule out moved inside their bounds."""
        for family in self.families:
            parameters = family.nearby(parameters) if isinstance(family, WithPriors) else parameters
        return parameters

    def maximise(self, statistics: Mapping[str, Tensor] | None = None) -> Parameters:
        """The M-step (equation 27). A group without statistics gets its prior's mode."""
        modes = [group.maximise((statistics or {}).get(group.name)) for group in self.families]
        return {site: value for mode in modes for site, value in mode.items()}

    def statistics(self, scenes: Scenes, expected: Expectations) -> dict[str, Tensor]:
        """Each group's expected sufficient statistics."""
        expected = _without_mirror(expected) if self.mirrors else expected
        weights = expected.correspondence.transpose(0, 1).flatten(1)
        images = torch.arange(len(scenes))[:, None]
        slots = images * scenes.width + expected.candidates.transpose(0, 1).contiguous()
        weights, used = weights.topk(int(weights.count_nonzero(1).max()))
        slots = slots.flatten(1).gather(1, used)
        looks = scenes.appearance.flatten(0, 1)[slots]
        if self.mirrors and scenes.mirrored_appearance is not None:
            width = expected.candidates.shape[2]
            flipped = used % width >= width // 2
            looks[flipped] = scenes.mirrored_appearance.flatten(0, 1)[slots[flipped]]
        # Nodes that share no triplet may take one feature, so the claims can outnumber them.
        unexplained = (scenes.count.sum() - weights.sum()).clamp(min=0)
        return {
            "aspect_probability": expected.branch.sum(0),
            "observed_probability": self.chains.choice_counts(expected.moves),
            "clutter_rate": self.components.clutter.statistics(as_double(len(scenes)), unexplained),
            "appearance": self.appearance.statistics(looks, weights),
            **self.shape.statistics(expected.cliques),
        }


def _without_mirror(expected: Expectations) -> Expectations:
    """An aspect and its mirror image share their parameters, and so pool what they expect."""
    aspects = expected.branch[:, :-1].unflatten(1, (2, -1)).sum(1)
    return Expectations(
        torch.hstack([aspects, expected.branch[:, -1:]]),
        *(torch.cat(own.chunk(2, 1), 2) for own in (expected.candidates, expected.correspondence)),
        *(own.unflatten(0, (2, -1)).sum(0) for own in (expected.moves, expected.cliques)),
    )
