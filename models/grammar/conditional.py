"""The default geometry: a normalised density for each feature, given the two before it."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pgmm.models.arithmetic import conjugate, length_and_direction, log, times
from pgmm.models.grammar.chains import Chains, Observability
from pgmm.models.grammar.geometry import (
    Geometry,
    Match,
    Placement,
    Term,
    as_match,
)
from pgmm.models.grammar.scenes import Parts
from pgmm.models.protocol import START, Formulas

# The entries of y after its leading 1. The last is the log Jacobian less the background's density.
GAUSSIAN, BEARING, ORIENTATION, OFFSET = (1, 2, 3), (4, 5), (6, 7), 8


@cache
def _formulas(turning: bool) -> Formulas:
    def edge(first: Match, second: Match) -> tuple[Any, ...]:
        length, (x, y) = length_and_direction(second.x - first.x, second.y - first.y)
        return x, y, 1 / length, log(length)

    def opening(edge: tuple[Any, ...], first: Match, second: Match) -> tuple[Any, ...]:
        bearing, log_length, back = (edge[0], edge[1]), edge[3], conjugate((first.cos, first.sin))
        if turning:
            bearing = times(bearing, back)
        gaussian = log_length - first.log_size, second.log_size - first.log_size, 0.0
        turn = times((second.cos, second.sin), back)
        return 1.0, *gaussian, *bearing, *turn, -2 * log_length - second.size_background

    def triplet(
        edge: tuple[Any, ...], first: Match, second: Match, third: Match, guide: Any
    ) -> tuple[Any, ...]:
        back, inverse_length, log_length = conjugate((edge[0], edge[1])), edge[2], edge[3]
        step, turn = (third.x - second.x, third.y - second.y), (third.cos, third.sin)
        if turning:
            step, turn = times(step, back), times(turn, back)
        gaussian = step[0] * inverse_length, step[1] * inverse_length, third.log_size - log_length
        return 1.0, *gaussian, 0.0, 0.0, *turn, -2 * log_length - third.size_background

    return Formulas(Match, edge, opening, triplet, name=f"conditional, turning: {turning}")


@dataclass(frozen=True, kw_only=True)
class ConditionalGeometry(Geometry):
    """Places a node in the frame of the previous two, in place of equations 6 to 12.

    The first observed node is distributed as the background: it carries the pose. The second has
    Gaussian log distance and log size, in units of the first's size, and a von Mises bearing.
    Each later one has Gaussian position and log size, in units of the previous edge.

    If ``rotation_invariant``, directions are relative to the first node's orientation or to the
    previous edge, and each orientation is von Mises. Otherwise directions are relative to the
    image's axes, and orientations are not used.

    Attributes:
        max_skip: the most nodes that can be missing in a row.
        sized: whether the features have sizes. If not, only positions are modelled, and the first
            edge's length has a broad prior.
        angled: whether the features have orientations. If not, and ``rotation_invariant``, the
            first edge's bearing is uniform, and so carries the object's turn.
    """

    max_skip: int = Observability.max_skip
    sized: bool = True
    angled: bool = True

    @property
    def oriented(self) -> bool:
        return self.rotation_invariant and self.angled

    @property
    def uses_sizes(self) -> bool:
        return self.sized

    @property
    def observability(self) -> Observability:
        return Observability(self.max_skip)

    def formulas(self) -> Formulas:
        return _formulas(bool(self.rotation_invariant))

    def measure_opening(self, first: Parts, second: Parts) -> Tensor:
        return self.formulas()(torch.empty(0), as_match(first), as_match(second))

    def measure_triplet(self, first: Parts, second: Parts, third: Parts, guide: Tensor) -> Tensor:
        return self.formulas()(guide, *map(as_match, (first, second, third)))

    def terms(self, chains: Chains) -> list[Term]:
        cliques = torch.arange(len(chains.cliques))
        opens = chains.cliques[:, 0] == START
        terms = [Term("opening", cliques[opens], GAUSSIAN[: 1 + self.sized])]
        if self.angled or not self.rotation_invariant:
            terms.append(Term("bearing", cliques[opens], BEARING, circular=True))
        terms.append(Term("triplet", cliques[~opens], GAUSSIAN[: 2 + self.sized]))
        if self.oriented:
            terms.append(Term("orientation", cliques, ORIENTATION, circular=True))
        return terms

    def fixed_form(self, chains: Chains) -> Tensor:
        form = torch.zeros(len(chains.cliques), OFFSET + 1, OFFSET + 1, dtype=torch.float64)
        form[:, 0, OFFSET] = form[:, OFFSET, 0] = 0.5
        if self.oriented:
            form[:, 0, 0] = math.log(math.tau)  # the background's orientations are uniform
        elif self.rotation_invariant:
            form[chains.cliques[:, 0] == START, 0, 0] = -math.log(math.tau)  # a uniform bearing
        return form

    def place(self, previous: list[Placement], values: dict[str, Tensor]) -> Placement:
        """The inverse of the measurements."""
        last = previous[-1]
        if len(previous) == 1:
            log_distance, *size = values["opening"] + last.log_size
            axis = last.angle * self.rotation_invariant
            step = torch.polar(log_distance.exp(), axis + values.get("bearing", 0.0))
        else:
            edge = last.position - previous[-2].position
            x, y, *size = values["triplet"]
            axis = edge.angle() * self.rotation_invariant
            step = torch.complex(x, y) * torch.polar(edge.abs(), axis)
            size = [value + edge.abs().log() for value in size]
        log_size = size[0] if self.sized else last.log_size
        return Placement(last.position + step, log_size, axis + values.get("orientation", 0.0))
