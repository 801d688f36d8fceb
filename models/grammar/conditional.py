"""The default geometry: a normalised density for each feature, given the two before it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pgmm.models.grammar.chains import START, Chains, Observability
from pgmm.models.grammar.geometry import (
    Geometry,
    Placement,
    Term,
    length_and_direction,
    stack_entries,
)
from pgmm.models.grammar.scenes import Parts

# The entries of y after its leading 1. The last is the log Jacobian less the background's density.
GAUSSIAN, BEARING, ORIENTATION, OFFSET = (1, 2, 3), (4, 5), (6, 7), 8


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
    """

    max_skip: int = Observability.max_skip
    sized: bool = True

    @property
    def uses_sizes(self) -> bool:
        return self.sized

    @property
    def observability(self) -> Observability:
        return Observability(self.max_skip)

    def measure_opening(self, first: Parts, second: Parts) -> Tensor:
        length, bearing = length_and_direction(second.position - first.position)
        if self.rotation_invariant:
            bearing = bearing * torch.exp(-1j * first.angle)
        turn = second.angle - first.angle
        return stack_entries(
            length.log() - first.log_size,
            second.log_size - first.log_size,
            0.0,
            bearing.real,
            bearing.imag,
            turn.cos(),
            turn.sin(),
            -2 * length.log() - second.gather(second.scenes.size_background),
        )

    def measure_triplet(self, first: Parts, second: Parts, third: Parts, guide: Tensor) -> Tensor:
        length, direction = length_and_direction(second.position - first.position)
        axis = direction.conj() if self.rotation_invariant else 1.0
        place = (third.position - second.position) * (axis / length)
        turn = torch.exp(1j * third.angle) * axis
        return stack_entries(
            place.real,
            place.imag,
            third.log_size - length.log(),
            0.0,
            0.0,
            turn.real,
            turn.imag,
            -2 * length.log() - third.gather(third.scenes.size_background),
        )

    def terms(self, chains: Chains) -> list[Term]:
        cliques = torch.arange(len(chains.cliques))
        opens = chains.cliques[:, 0] == START
        terms = [
            Term("opening", cliques[opens], GAUSSIAN[: 1 + self.sized]),
            Term("bearing", cliques[opens], BEARING, circular=True),
            Term("triplet", cliques[~opens], GAUSSIAN[: 2 + self.sized]),
        ]
        if self.rotation_invariant:
            terms.append(Term("orientation", cliques, ORIENTATION, circular=True))
        return terms

    def fixed_form(self, chains: Chains) -> Tensor:
        form = torch.zeros(len(chains.cliques), OFFSET + 1, OFFSET + 1, dtype=torch.float64)
        form[:, 0, OFFSET] = form[:, OFFSET, 0] = 0.5
        if self.rotation_invariant:
            form[:, 0, 0] = math.log(math.tau)  # the background's orientations are uniform
        return form

    def place(self, previous: list[Placement], values: dict[str, Tensor]) -> Placement:
        last = previous[-1]
        if len(previous) == 1:
            log_distance, *size = values["opening"] + last.log_size
            axis = last.angle * self.rotation_invariant
            step = torch.polar(log_distance.exp(), axis + values["bearing"])
        else:
            edge = last.position - previous[-2].position
            x, y, *size = values["triplet"]
            axis = edge.angle() * self.rotation_invariant
            step = torch.complex(x, y) * torch.polar(edge.abs(), axis)
            size = [value + edge.abs().log() for value in size]
        log_size = size[0] if self.sized else last.log_size
        return Placement(last.position + step, log_size, axis + values.get("orientation", 0.0))
