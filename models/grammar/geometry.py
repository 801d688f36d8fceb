"""What a geometry P(z, θ | y, ω^g) of section V-C provides, and how it is laid over the chains.

A geometry measures a vector y = (1, ...) on each clique. Its log ratio to the background is a
quadratic form yᵀ Q y, so the expected y yᵀ is all that the M-step needs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models import arithmetic
from pgmm.models.grammar.chains import Chains, Observability
from pgmm.models.grammar.scenes import Parts
from pgmm.models.grammar.template import Template
from pgmm.models.protocol import Formulas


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


class Match(NamedTuple):
    """What a formula is given of a matched feature. ``cos`` and ``sin`` are of its orientation."""

    x: Any
    y: Any
    log_size: Any
    cos: Any
    sin: Any
    size_background: Any


def as_match(part: Parts) -> Match:
    """The attributes of some parts, as a geometry takes them."""
    background = part.gather(part.scenes.size_background)
    return Match(part.x, part.y, part.log_size, part.angle.cos(), part.angle.sin(), background)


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
    _measuring: ClassVar[tuple[str, ...]] = "measure_opening", "measure_triplet"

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

    def formulas(self) -> Formulas | None:
        """The two measurements as formulas of a :class:`Match`, which the kernel can compile.

        A subclass that changes a measurement loses its parent's, and is evaluated in torch.
        """
        return None

    def guides(self, chains: Chains, template: Template) -> Tensor:
        """Constants that a clique's measurement takes from the template."""
        return torch.zeros(len(chains.cliques), 0, dtype=torch.float64)

    def place(self, previous: list[Placement], values: dict[str, Tensor]) -> Placement:
        """The feature that follows ``previous`` and has the given values of its clique's terms."""
        raise InputError(
            f"{type(self).__name__} is not a density over features, so scenes cannot be drawn "
            "from it; use ConditionalGeometry"
        )


def stack_entries(*entries: Tensor | float) -> Tensor:
    """y = (1, *entries), broadcast and stacked along a new last axis."""
    device = next((entry.device for entry in entries if isinstance(entry, Tensor)), None)
    tensors = [
        torch.as_tensor(entry, dtype=torch.float64, device=device) for entry in (1.0, *entries)
    ]
    return torch.stack(torch.broadcast_tensors(*tensors), -1)


def length_and_direction(edge: Tensor) -> tuple[Tensor, Tensor]:
    """A complex edge's floored length, and the edge divided by it."""
    length, direction = arithmetic.length_and_direction(edge.real, edge.imag)
    return length, torch.complex(*direction)
