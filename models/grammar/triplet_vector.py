"""The paper's geometry: a Gaussian on the invariant triplet vector (equations 1, 7 and 8)."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from pgmm.models.families.gaussians import gaussian_form, symmetric_inverse
from pgmm.models.grammar.chains import START, Chains, Observability
from pgmm.models.grammar.geometry import Geometry, Term, length_and_direction, stack_entries
from pgmm.models.grammar.scenes import Parts
from pgmm.models.grammar.template import Template

NONE_MISSING, FIRST_MISSING, MIDDLE_MISSING = 0, 1, 2


@dataclass(frozen=True, kw_only=True)
class TripletVectorGeometry(Geometry):
    """Scores each observed node by the triplet vector of the clique C_a that ends at it.

    At most one node of a triplet is missing. It is imputed where the template puts it, given the
    last two observed nodes. The vector has 15 numbers, or 9 if not ``rotation_invariant``. It is
    over-complete, so its Gaussian is no density over features. To make a ratio, it is divided by
    the Gaussian fitted to the vectors of uniformly scattered features.
    """

    rotation_invariant: bool = True
    variance_floor: float = 1e-2

    @property
    def oriented(self) -> bool:
        return True

    @property
    def observability(self) -> Observability:
        return Observability(max_skip=1, two_per_triplet=True)

    @property
    def dimensions(self) -> int:
        """The length of the triplet vector."""
        return 15 if self.rotation_invariant else 9

    def measure_opening(self, first: Parts, second: Parts) -> Tensor:
        return stack_entries(*[0 * (first.angle + second.angle)] * self.dimensions)

    def measure_triplet(self, first: Parts, second: Parts, third: Parts, guide: Tensor) -> Tensor:
        missing, along, across, turn = guide.unbind(-1)
        edge = second.position - first.position

        def clique(a: Tensor, b: Tensor, c: Tensor, imputed: Tensor) -> list[Tensor]:
            start = torch.where(missing == FIRST_MISSING, imputed, a)
            start = torch.where(missing == MIDDLE_MISSING, b, start)
            return [start, torch.where(missing == MIDDLE_MISSING, imputed, b), c]

        position = first.position + edge * torch.complex(along, across)
        angle = edge.angle() + turn
        return self.vector(
            clique(first.position, second.position, third.position, position),
            clique(first.angle, second.angle, third.angle, angle),
        )

    def vector(self, position: list[Tensor], angle: list[Tensor]) -> Tensor:
        """(1, l) for three vertices. Edge number v runs from vertex v to the next."""
        edges = [length_and_direction(position[(v + 1) % 3] - position[v]) for v in range(3)]
        lengths, directions = zip(*edges, strict=True)
        corners = [-directions[v] * directions[v - 1].conj() for v in range(3)]
        if not self.rotation_invariant:
            return stack_entries(
                *lengths,
                *(torch.atan2(theta.sin(), theta.cos()) for theta in angle),
                *(torch.atan2(corner.imag.abs(), corner.real + 0.0) for corner in corners),
            )
        relative = [torch.exp(1j * angle[v]) * directions[v].conj() for v in range(3)]
        return stack_entries(
            *(length / sum(lengths) for length in lengths),
            *(value for alpha in relative for value in (alpha.real, alpha.imag)),
            *(value for beta in corners for value in (beta.real, beta.imag.abs())),
        )

    def guides(self, chains: Chains, template: Template) -> Tensor:
        """Which node is missing, and its place and orientation relative to the last edge."""
        first, second, third = chains.cliques.T
        missing = torch.where(second - first > 1, FIRST_MISSING, NONE_MISSING)
        missing = torch.where(third - second > 1, MIDDLE_MISSING, missing)
        node = torch.where(missing == MIDDLE_MISSING, second + 1, second - 1)
        length, direction = length_and_direction(
            template.position[second] - template.position[first]
        )
        place = (template.position[node] - template.position[first]) * direction.conj() / length
        turn = template.angle[node] - direction.angle()
        return torch.stack([missing.double(), place.real, place.imag, turn], -1)

    def terms(self, chains: Chains) -> list[Term]:
        triplets = (chains.cliques[:, 0] != START).nonzero()[:, 0]
        _, groups = chains.cliques[triplets, 2].unique(return_inverse=True)
        return [Term("triplet", triplets, tuple(range(1, self.dimensions + 1)), groups=groups)]

    def fixed_form(self, chains: Chains) -> Tensor:
        return -_background_form(self) * (chains.cliques[:, :1, None] != START)


@cache
def _background_form(geometry: TripletVectorGeometry) -> Tensor:
    """The Gaussian of the vectors of an even spread of triplets in the unit square."""
    points = torch.quasirandom.SobolEngine(9).draw(2**14, dtype=torch.float64)
    x, y, angle = points.T.reshape(3, 3, -1)
    vectors = geometry.vector([*torch.complex(x, y)], [*(angle * math.tau)])[:, 1:]
    floor = geometry.variance_floor * torch.eye(geometry.dimensions, dtype=torch.float64)
    return gaussian_form(vectors.mean(0), symmetric_inverse(vectors.T.cov() + floor))
