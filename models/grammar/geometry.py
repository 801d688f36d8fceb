"""What a geometry P(z, θ | y, ω^g) of section V-C provides, and how it is laid over the chains.

A geometry measures a vector y = (1, ...) on each clique. Its log ratio to the background is a
quadratic form yᵀ Q y, so the expected y yᵀ is all that the M-step needs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pgmm.features.errors import InputError
from pgmm.models.family import Parameters
from pgmm.models.grammar.chains import START, Chains, Observability
from pgmm.models.grammar.scenes import Parts, Scenes
from pgmm.models.grammar.template import Template
from pgmm.models.quadratic import Gaussians, QuadraticFamily, VonMises, moments, outer

SHORTEST = 1e-6  # lengths are floored here, so that features at one place stay finite
SCALE_SPREAD = 0.5  # the prior's deviation of an object's log scale, where features have no size


class Term(NamedTuple):
    """A density on some entries of y, in some cliques.

    Attributes:
        name: the name of its parameter sites.
        cliques: the cliques that have it.
        columns: the entries of y that it covers.
        circular: von Mises on a (cos, sin) pair, rather than Gaussian.
        groups: the row of parameters for each of those cliques; by default each has its own.
    """

    name: str
    cliques: Tensor
    columns: tuple[int, ...]
    circular: bool = False
    groups: Tensor | None = None

    @property
    def rows(self) -> Tensor:
        """The row of parameters for each clique."""
        return torch.arange(len(self.cliques)) if self.groups is None else self.groups


class Placement(NamedTuple):
    """The geometry of one drawn feature."""

    position: Tensor
    log_size: Tensor
    angle: Tensor


@dataclass(frozen=True, kw_only=True)
class Geometry(ABC):
    """A family of shapes.

    Attributes:
        rotation_invariant: whether the object may be turned by any angle.
        clearance: the features of a triplet are at least this many times the sum of their radii
            apart. Overlapping features look alike, and would count the same evidence twice.
        prior_strength: how many observations the template is worth to each clique.
        variance_floor: added to the variances that the template implies.
    """

    rotation_invariant: bool = False
    clearance: float = 0.6
    prior_strength: float = 20.0
    variance_floor: float = 1e-4

    def __post_init__(self) -> None:
        if min(self.clearance, self.prior_strength, self.variance_floor) <= 0:
            raise InputError(f"clearance, prior_strength and variance_floor must be > 0 in {self}")

    @property
    def oriented(self) -> bool:
        """Whether the features' orientations are used."""
        return self.rotation_invariant

    @property
    def uses_sizes(self) -> bool:
        """Whether the features' sizes have a density."""
        return True

    @property
    def observability(self) -> Observability:
        """The rule for missing nodes."""
        return Observability()

    @abstractmethod
    def measure_opening(self, first: Parts, second: Parts) -> Tensor:
        """y for the first two observed nodes, along a new last axis."""

    @abstractmethod
    def measure_triplet(self, first: Parts, second: Parts, third: Parts, guide: Tensor) -> Tensor:
        """y for three observed nodes in a row, given their clique's row of :meth:`guides`."""

    @abstractmethod
    def terms(self, chains: Chains) -> list[Term]:
        """The densities whose parameters are learnt."""

    @abstractmethod
    def fixed_form(self, chains: Chains) -> Tensor:
        """The part of each clique's Q that is not learnt: the background and any Jacobian."""

    def guides(self, chains: Chains, template: Template) -> Tensor:
        """Constants that a clique's measurement takes from the template."""
        return torch.zeros(len(chains.cliques), 0, dtype=torch.float64)

    def place(self, previous: list[Placement], values: dict[str, Tensor]) -> Placement:
        """The feature that follows ``previous`` and has the given values of its clique's terms."""
        raise InputError(
            f"{type(self).__name__} is not a density over features, so scenes cannot be drawn "
            "from it; use ConditionalGeometry"
        )


class Shape:
    """A geometry laid over the chains of a grammar, with priors centred on its templates."""

    def __init__(self, geometry: Geometry, chains: Chains, template: Template) -> None:
        self.geometry, self.chains = geometry, chains
        self.guides = geometry.guides(chains, template)
        self.fixed_form = geometry.fixed_form(chains)
        self.terms = geometry.terms(chains)
        if not geometry.uses_sizes:
            template = replace(template, size_spread=template.size_spread.clamp(min=SCALE_SPREAD))
        measured = self._measure(template.layouts())
        expected = moments(measured[..., 1:], torch.ones_like(measured[..., 0]))
        self.families = [self._family(term, _pool(term, expected)) for term in self.terms]

    def _measure(self, layouts: Scenes) -> Tensor:
        """y on every clique of every layout, ``(cliques, layouts, entries)``."""
        images, cliques = torch.arange(len(layouts)), self.chains.cliques
        first, second, third = (Parts.of_features(layouts, images, n[:, None]) for n in cliques.T)
        return torch.where(
            cliques[:, :1, None] == START,
            self.geometry.measure_opening(second, third),
            self.geometry.measure_triplet(first, second, third, self.guides[:, None]),
        )

    def _family(self, term: Term, expected: Tensor) -> QuadraticFamily:
        expected = expected / expected[:, :1, :1]
        mean, strength = expected[:, 0, 1:], self.geometry.prior_strength
        if term.circular:
            return VonMises(term.name, mean, strength)
        floor = self.geometry.variance_floor * torch.eye(mean.shape[1], dtype=mean.dtype)
        covariance = expected[:, 1:, 1:] - outer(mean) + floor
        return Gaussians(term.name, mean, covariance, strength, strength)

    def form(self, parameters: Parameters) -> Tensor:
        """Each clique's Q."""
        form = self.fixed_form
        for term, family in zip(self.terms, self.families, strict=True):
            block = family.form(parameters)[term.rows]
            form = form.index_put(_block(term), block, accumulate=True)
        return form

    def statistics(self, clique_moments: Tensor) -> dict[str, Tensor]:
        """Each term's sufficient statistics, from the cliques' expected y yᵀ."""
        return {term.name: _pool(term, clique_moments) for term in self.terms}

    def families_of(self, clique: int) -> list[tuple[QuadraticFamily, int]]:
        """The families that cover a clique, each with the clique's row in it."""
        return [
            (family, int(row))
            for term, family in zip(self.terms, self.families, strict=True)
            for row in term.rows[term.cliques == clique]
        ]


@dataclass(frozen=True, eq=False)
class ShapePotential:
    """The clique potentials ψ of equation 8, as a function of two or three parts."""

    shape: Shape
    form: Tensor

    def __call__(self, *parts: Parts) -> Tensor:
        shape, nodes = self.shape, [torch.tensor(START), *(part.node for part in parts)][-3:]
        clique = shape.chains.clique(parts[-1].aspect, *nodes)
        if len(parts) == 2:
            measured = shape.geometry.measure_opening(*parts)
        else:
            first, second, third = parts
            guide = shape.guides[clique].to(self.form.device)
            measured = shape.geometry.measure_triplet(first, second, third, guide)
        return (torch.einsum("...p,...pq->...q", measured, self.form[clique]) * measured).sum(-1)


def stack_entries(*entries: Tensor | float) -> Tensor:
    """y = (1, *entries), broadcast and stacked along a new last axis."""
    device = next((entry.device for entry in entries if isinstance(entry, Tensor)), None)
    tensors = [
        torch.as_tensor(entry, dtype=torch.float64, device=device) for entry in (1.0, *entries)
    ]
    return torch.stack(torch.broadcast_tensors(*tensors), -1)


def length_and_direction(edge: Tensor) -> tuple[Tensor, Tensor]:
    """A complex edge's floored length, and the edge divided by it."""
    length = edge.abs().clamp(min=SHORTEST)
    return length, edge / length


def _block(term: Term) -> tuple[Tensor, Tensor, Tensor]:
    columns = torch.tensor([0, *term.columns])
    return term.cliques[:, None, None], columns[:, None], columns


def _pool(term: Term, clique_moments: Tensor) -> Tensor:
    blocks, groups = clique_moments[_block(term)], term.rows
    return blocks.new_zeros(int(groups.max()) + 1, *blocks.shape[1:]).index_add(0, groups, blocks)
