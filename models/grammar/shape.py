"""A geometry laid over the chains of a grammar: its priors, potentials and statistics."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pgmm.models.families.base import Parameters
from pgmm.models.families.gaussians import Gaussians
from pgmm.models.families.quadratic import QuadraticFamily, moments, outer
from pgmm.models.families.von_mises import VonMises
from pgmm.models.grammar.chains import Chains
from pgmm.models.grammar.geometry import Geometry, Term, as_match
from pgmm.models.grammar.scenes import Parts, Scenes
from pgmm.models.grammar.template import Template
from pgmm.models.protocol import START, Measurement, QuadraticFactor, offers

SCALE_SPREAD = 0.5  # the prior's deviation of an object's log scale, where features have no size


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
        """The matrix Q of each clique's log potential yᵀ Q y."""
        form = self.fixed_form
        for term, family in zip(self.terms, self.families, strict=True):
            block = family.form(parameters)[term.rows]
            form = form.index_put(_block(term), block, accumulate=True)
        return form

    @cached_property
    def entries(self) -> Tensor:
        """Where Q can be other than zero, in an opening and in a triplet."""
        used, opens = self.fixed_form != 0, self.chains.cliques[:, 0] == START
        for term in self.terms:
            cliques, rows, columns = _block(term)
            used[cliques, rows, columns] |= (rows * columns == 0) | (not term.circular)
        return torch.stack([used[opens].any(0), used[~opens].any(0)])

    def statistics(self, clique_moments: Tensor) -> dict[str, Tensor]:
        """Each term's sufficient statistics, from the cliques' expected y yᵀ."""
        return {term.name: _pool(term, clique_moments) for term in self.terms}

    def rows_of(self, term: Term, cliques: Tensor) -> Tensor:
        """Each clique's row in a term's family, or -1 if the term does not cover it."""
        rows = torch.full((len(self.chains.cliques) + 1,), -1)  # the last is for no clique
        return rows.index_put_((term.cliques,), term.rows)[cliques]

    def families_of(self, cliques: Tensor) -> list[tuple[QuadraticFamily, Tensor]]:
        """The families that cover any of some cliques, each with the cliques' rows in it."""
        pairs = zip(self.families, (self.rows_of(t, cliques) for t in self.terms), strict=True)
        return [(family, rows) for family, rows in pairs if (rows >= 0).any()]


@dataclass(frozen=True, eq=False)
class ShapeRatio(QuadraticFactor):
    """The potentials ψ of equation 8: a clique's Gaussians and von Mises, over the background."""

    shape: Shape

    def clique(self, *parts: Parts) -> Tensor:
        nodes = [torch.tensor(START), *(part.node for part in parts)][-3:]
        return self.shape.chains.clique(parts[-1].aspect, *nodes)

    def measure(self, *parts: Parts) -> Tensor:
        if len(parts) == 2:
            return self.shape.geometry.measure_opening(*parts)
        (first, second, third), guide = parts, self.shape.guides[self.clique(*parts)]
        return self.shape.geometry.measure_triplet(first, second, third, guide)

    def measurement(self, parts: Parts) -> Measurement | None:
        shape, geometry = self.shape, self.shape.geometry
        kind: type = type(geometry)
        if not offers(kind, "formulas", *geometry._measuring) or not (
            formulas := geometry.formulas()
        ):
            return None
        guides = shape.guides.repeat(len(self.form) // len(shape.guides), 1)  # for each view
        return Measurement(formulas, as_match(parts), guides, shape.entries)


def _block(term: Term) -> tuple[Tensor, Tensor, Tensor]:
    columns = torch.tensor([0, *term.columns])
    return term.cliques[:, None, None], columns[:, None], columns


def _pool(term: Term, clique_moments: Tensor) -> Tensor:
    blocks, groups = clique_moments[_block(term)], term.rows
    return blocks.new_zeros(int(groups.max()) + 1, *blocks.shape[1:]).index_add(0, groups, blocks)
