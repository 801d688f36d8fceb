"""Recognising a recorded run as a ``NodeChain`` whose factors ignore the step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyro.ops.provenance import detach_provenance, get_provenance
from torch import Tensor

from pgmm.inference.handlers.chain.recording import Recording, Variable
from pgmm.inference.handlers.outer_stack import same_values
from pgmm.models.protocol import IMPOSSIBLE, NodeChain, QuadraticFactor

Potentials = Callable[..., Tensor]


class Declared(NamedTuple):
    """A chain with its branch, and its factors by where they are added.

    Attributes:
        everywhere: those on every one, two and three matches in a row.
        opening: those on the first two alone.
    """

    chain: NodeChain
    branch: Tensor
    everywhere: dict[int, list[Potentials]]
    opening: list[Potentials]
    quadratic: QuadraticFactor | None


def declared(recording: Recording) -> Declared | None:
    """What the chain's sites offer, if all do, and as parts of one such chain."""
    sites, terms = recording.chain, [term for term in recording.terms if term.steps]
    head = terms[0].offer if terms else None
    if head is None or len(sites) != head.chain.steps:
        return None
    added: dict[Potentials, list[tuple[int, int]]] = {}
    drawn = []
    for term in terms:
        offer, step = term.offer, term.steps[-1]
        if offer is None or offer.chain != head.chain or not same_values(offer.branch, head.branch):
            return None
        if offer.factor is not None:
            expected = sites[: step + 1][-len(offer.states) :]
            added.setdefault(offer.factor, []).append((step, len(offer.states)))
        else:
            expected = sites[:step][-2:]
            drawn.append(term.name)
        if not _are_values_of(offer.states, expected):
            return None
    branch = detach_provenance(head.branch)
    if _has_two_ways(recording, branch) or drawn != [site.name for site in sites]:
        return None
    return _sorted(Declared(head.chain, branch, {1: [], 2: [], 3: []}, [], None), added)


def _has_two_ways(recording: Recording, branch: Tensor) -> bool:
    """Whether two possible values of the switches lead to one branch."""
    branches, possible = recording.arrange(branch, []), recording.prior > IMPOSSIBLE / 2
    ways = branches.new_zeros(len(branches), int(branches.max()) + 1)
    return bool(ways.scatter_add(1, branches, possible.long()).max() > 1)


def _are_values_of(states: Sequence[Tensor], sites: Sequence[Variable]) -> bool:
    return len(states) == len(sites) and all(
        state is site.given
        or (get_provenance(state) == {site.name} and same_values(state, site.given))
        for state, site in zip(states, sites, strict=True)
    )


def _sorted(found: Declared, added: dict[Potentials, list[tuple[int, int]]]) -> Declared | None:
    """Place each factor by the steps that add it, and the number of states that it then joins."""
    steps = found.chain.steps
    for factor, uses in added.items():
        arity = uses[0][1]
        if uses == [(step, arity) for step in range(arity - 1, steps)]:
            found.everywhere[arity].append(factor)
        elif uses == [(1, 2)]:
            found.opening.append(factor)
        elif uses != [(step, min(step + 1, 3)) for step in range(1, steps)]:
            return None
        elif isinstance(factor, QuadraticFactor) and found.quadratic is None:
            found = found._replace(quadratic=factor)
        else:
            found.opening.append(factor)
            found.everywhere[3].append(factor)
    return found
