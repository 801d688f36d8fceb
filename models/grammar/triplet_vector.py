"""The paper's geometry: a Gaussian on the invariant triplet vector (equations 1, 7 and 8)."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pgmm.models import arithmetic
from pgmm.models.arithmetic import Point, absolute, atan2, conjugate, formula, if_below, times
from pgmm.models.families.gaussians import gaussian_form, symmetric_inverse
from pgmm.models.grammar.chains import Chains, Observability
from pgmm.models.grammar.geometry import (
    Geometry,
    Match,
    Term,
    as_match,
    length_and_direction,
    stack_entries,
)
from pgmm.models.grammar.scenes import Parts
from pgmm.models.grammar.template import Template
from pgmm.models.protocol import START, Formulas

NONE_MISSING, FIRST_MISSING, MIDDLE_MISSING = 0, 1, 2
Vertex = tuple[Any, Any, Any, Any]
"""x, y, and the cosine and sine of θ."""


@formula
def _edge(first: Match, second: Match) -> Point:
    x, y = arithmetic.length_and_direction(second.x - first.x, second.y - first.y)[1]
    return x, y


@formula
def _clique(edge: Point, a: Match, b: Match, c: Match, guide: Any) -> tuple[Vertex, ...]:
    """The vertices of the clique that ends at c. Its guide places the one that is missing."""
    missing, along, across, turn = guide
    x, y = times((b.x - a.x, b.y - a.y), (along, across))
    imputed = a.x + x, a.y + y, *times(edge, (arithmetic.cos(turn), arithmetic.sin(turn)))
    first, second = (a.x, a.y, a.cos, a.sin), (b.x, b.y, b.cos, b.sin)
    start = _where(missing, FIRST_MISSING, first, _where(missing, MIDDLE_MISSING, imputed, second))
    return start, _where(missing, MIDDLE_MISSING, second, imputed), (c.x, c.y, c.cos, c.sin)


@formula
def _where(value: Any, limit: int, below: Vertex, otherwise: Vertex) -> Vertex:
    return (
        if_below(value, limit, below[0], otherwise[0]),
        if_below(value, limit, below[1], otherwise[1]),
        if_below(value, limit, below[2], otherwise[2]),
        if_below(value, limit, below[3], otherwise[3]),
    )


@formula
def _corner(before: Vertex, at: Vertex, after: Vertex) -> tuple[Any, Point, Point]:
    """The length of a vertex's edge to the next, its orientation α to that, and its angle β."""
    length, direction = arithmetic.length_and_direction(after[0] - at[0], after[1] - at[1])
    back = arithmetic.length_and_direction(before[0] - at[0], before[1] - at[1])[1]
    cos, sin = times(direction, conjugate(back))
    return length, times((at[2], at[3]), conjugate(direction)), (cos, absolute(sin))


@formula
def _invariant_vector(a: Vertex, b: Vertex, c: Vertex) -> tuple[Any, ...]:
    """The invariant triplet vector of the paper's equation 1."""
    p, q, r = _corner(c, a, b), _corner(a, b, c), _corner(b, c, a)
    total = p[0] + q[0] + r[0]
    return p[0] / total, q[0] / total, r[0] / total, *p[1], *q[1], *r[1], *p[2], *q[2], *r[2]


@formula
def _upright_vector(a: Vertex, b: Vertex, c: Vertex) -> tuple[Any, ...]:
    p, q, r = _corner(c, a, b), _corner(a, b, c), _corner(b, c, a)
    thetas = atan2(a[3], a[2]), atan2(b[3], b[2]), atan2(c[3], c[2])
    betas = atan2(p[2][1], p[2][0]), atan2(q[2][1], q[2][0]), atan2(r[2][1], r[2][0])
    return p[0], q[0], r[0], *thetas, *betas


@cache
def _formulas(turning: bool) -> Formulas:
    vector, nothing = (_invariant_vector, (0.0,) * 15) if turning else (_upright_vector, (0.0,) * 9)

    def opening(edge: Point, first: Match, second: Match) -> tuple[Any, ...]:
        return 1.0, *nothing

    def triplet(edge: Point, a: Match, b: Match, c: Match, guide: Any) -> tuple[Any, ...]:
        return 1.0, *vector(*_clique(edge, a, b, c, guide))

    return Formulas(Match, _edge, opening, triplet, name=f"triplet vector, turning: {turning}")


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
    _measuring = *Geometry._measuring, "vector"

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

    def formulas(self) -> Formulas:
        return _formulas(bool(self.rotation_invariant))

    def measure_opening(self, first: Parts, second: Parts) -> Tensor:
        return stack_entries(*[0 * (first.angle + second.angle)] * self.dimensions)

    def measure_triplet(self, first: Parts, second: Parts, third: Parts, guide: Tensor) -> Tensor:
        a, b, c = map(as_match, (first, second, third))
        vertices = _clique(_edge(a, b), a, b, c, guide.unbind(-1))
        position = [torch.complex(x, y) for x, y, _, _ in vertices]
        return self.vector(position, [torch.atan2(sin, cos) for _, _, cos, sin in vertices])

    def vector(self, position: list[Tensor], angle: list[Tensor]) -> Tensor:
        """(1, l) for three vertices."""
        vertices = (
            (z.real, z.imag, a.cos(), a.sin()) for z, a in zip(position, angle, strict=True)
        )
        measure = _invariant_vector if self.rotation_invariant else _upright_vector
        return stack_entries(*measure(*vertices))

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
