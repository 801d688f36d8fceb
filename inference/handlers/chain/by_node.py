"""Messages indexed by the last two observed nodes: for chains whose factors ignore the step."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from pyro.ops.provenance import detach_provenance
from torch import Tensor

from pgmm.inference.handlers.chain.kernel_backend import fuse
from pgmm.inference.handlers.chain.lattice import Graph, Lattice, Semiring, no_form
from pgmm.inference.handlers.chain.posterior import ChainPosterior, Solver
from pgmm.inference.handlers.chain.recording import Recording
from pgmm.inference.handlers.chain.tables import FactorTables
from pgmm.models.grammar.chains import START, STOP, Chains
from pgmm.models.grammar.factors import IMPOSSIBLE, Factor, OpeningFactor, TripletFactor
from pgmm.models.grammar.grammar import Expectations
from pgmm.models.grammar.matches import Matches, NextMatch, Potential
from pgmm.models.grammar.shape import ShapePotential


class Declared(NamedTuple):
    """A chain whose every step has the same matches, aspect and factors."""

    matches: Matches
    aspect: Tensor
    factors: list[Factor]


def declared(recording: Recording) -> Declared | None:
    """Recognise a chain of :class:`NextMatch` and :class:`Potential` sites, and nothing else."""
    chain = recording.chain
    terms = [term for term in recording.terms if term.steps]
    head = terms[0].lazy if terms else None
    if not isinstance(head, NextMatch) or len(chain) != head.matches.steps:
        return None
    paid: dict[Factor, list[int]] = {}
    for term in terms:
        lazy, step = term.lazy, term.steps[-1]
        if lazy is None or lazy.matches is not head.matches or lazy.aspect is not head.aspect:
            return None
        if type(lazy) is Potential:
            expected = chain[: step + 1][-lazy.factor.arity :]
            paid.setdefault(lazy.factor, []).append(step)
        elif type(lazy) is NextMatch and term.name == chain[step].name:
            expected = chain[:step][-2:]
        else:
            return None
        if [*map(id, lazy.states)] != [id(variable.given) for variable in expected]:
            return None
    for factor, steps in paid.items():
        usual = (
            range(1, 2) if type(factor) is OpeningFactor else range(factor.arity - 1, len(chain))
        )
        if steps != [*usual]:
            return None
    aspect = detach_provenance(head.aspect)
    if (recording.arrange(aspect, []).sort(1).values.diff(dim=1) == 0).any():
        return None  # several branches share an aspect
    return Declared(head.matches, aspect, [*paid])


class MoveIndex(NamedTuple):
    """The moves that each clique and each edge of the graph pays for.

    An opening pays for two: the choice of the first node, and of the second.
    """

    clique: Tensor
    openings: Tensor
    first: Tensor
    closable: Tensor
    stop: Tensor

    @classmethod
    def of(cls, chains: Chains, graph: Graph) -> "MoveIndex":
        """Look the moves up."""
        openings = (chains.cliques[:, 0] == START).nonzero()[:, 0]
        rows, start = chains.cliques[openings, 1], torch.tensor(START)
        first = chains.move(chains.aspect_of[rows], start, start, chains.node_of[rows])
        second, third = torch.from_numpy(graph.edges).T
        nodes = chains.node_of[second], chains.node_of[third], torch.tensor(STOP)
        stop = chains.move(chains.aspect_of[third], *nodes)
        return cls(chains.clique_moves, openings, first, stop >= 0, stop)


@dataclass(frozen=True, eq=False)
class NodePosterior(ChainPosterior):
    """Its marginals are those of the switches, and ``"correspondence"``.

    That is ``(images, nodes, features)``: the probability that a node is matched to a feature,
    with the nodes of all aspects numbered in turn. A later run given ``candidates`` keeps them.
    """

    recording: Recording
    matches: Matches
    moves: MoveIndex
    switch_aspect: Tensor
    candidates: Tensor

    def aspect_log_weights(self) -> Tensor:
        """Each aspect's term of the likelihood, ``(images, aspects + 1)``."""
        with torch.no_grad():
            return self.solver.totals(self.lattice).by_branch

    def expectations(self) -> tuple[Tensor, Expectations]:
        """The log likelihoods and the E-step (equation 28), from one pass."""
        totals, flows = self.solver.flows(self.lattice, Semiring.SUM)
        index = self.moves
        counts = torch.zeros_like(self.matches.move_log_probs.detach())
        counts.index_add_(0, index.clique, flows.weight)
        counts.index_add_(0, index.first, flows.weight[index.openings])
        counts.index_add_(0, index.stop[index.closable], flows.closing[index.closable])
        expected = Expectations(flows.prior, self.candidates, flows.unary, counts, flows.form)
        return totals.total, expected

    def parse(self, aspect: Tensor) -> Tensor:
        """Each image's best parse as its given aspect: ``(images, nodes)`` features, or -1."""
        prior = torch.full_like(self.lattice.prior, IMPOSSIBLE).scatter(1, aspect[:, None], 0.0)
        return self._matched(self.solver.flows(replace(self.lattice, prior=prior), Semiring.MAX)[1])

    def _matched(self, flows: Lattice) -> Tensor:
        image, row, slot = (flows.unary > 0.5).nonzero(as_tuple=True)
        matched = torch.full((len(flows.unary), self.matches.steps), -1)
        matched[image, self.matches.chains.node_of[row]] = self.candidates[image, row, slot]
        return matched

    def _marginals(self, flows: Lattice) -> dict[str, Tensor]:
        recording, mass = self.recording, flows.prior.gather(1, self.switch_aspect)
        marginals = {v.name: recording.marginal(v, mass) for v in recording.switches}
        zeros = flows.unary.new_zeros(*flows.unary.shape[:2], self.matches.scenes.width)
        return {**marginals, "correspondence": zeros.scatter_add(2, self.candidates, flows.unary)}

    def _values(self, flows: Lattice) -> dict[str, Tensor]:
        matched, matches = self._matched(flows), self.matches
        states = torch.arange(matches.steps) * matches.scenes.width + matched
        states = torch.where(matched < 0, matches.stop, states).sort(1).values
        values = self.recording.switch_values(flows.prior.gather(1, self.switch_aspect).argmax(1))
        return values | {v.name: states[:, step] for step, v in enumerate(self.recording.chain)}


def by_node(recording: Recording, chain: Declared, solver: Solver, fused: bool) -> NodePosterior:
    """Evaluate the factors on each node's candidates, leaving a known geometry to the kernel."""
    matches, candidates = chain.matches, recording.candidates
    assert candidates is not None
    chains, count = matches.chains, matches.scenes.count[:, None, None]
    graph = Graph.of(chains.cliques.numpy(), [*chains.first_row.tolist(), len(chains.node_of)])
    images, rows = torch.arange(len(candidates)), torch.arange(len(chains.node_of))
    parts = matches.parts(images[:, None, None], rows[:, None], candidates)

    unary = torch.where(candidates < count, -count.clamp(min=1).double().log(), IMPOSSIBLE)
    unary = sum((factor(parts) for factor in chain.factors if factor.arity == 1), unary)

    tabled = [factor for factor in chain.factors if factor.arity > 1]
    potential = _geometry_of(tabled)
    kernel_geometry = fuse(potential.shape, parts) if potential and fused else None
    if kernel_geometry:
        tabled = [factor for factor in tabled if factor.function is not potential]

    moves, log_probs = MoveIndex.of(chains, graph), matches.move_log_probs
    switch_aspect = recording.arrange(chain.aspect, [])
    prior = torch.full((len(images), len(chains.sizes) + 1), IMPOSSIBLE, dtype=torch.float64)
    lattice = Lattice(
        graph=graph,
        prior=prior.scatter(1, switch_aspect, recording.prior()),
        unary=unary,
        discs=torch.stack([parts.x, parts.y, matches.clearance * parts.log_size.exp()], 2),
        weight=log_probs[moves.clique].index_add(0, moves.openings, log_probs[moves.first]),
        closing=torch.where(moves.closable, log_probs[moves.stop], IMPOSSIBLE),
        form=potential.form if potential else no_form(len(moves.clique)),
        fused=kernel_geometry,
        tables=FactorTables(matches, graph, candidates, tabled, potential) if tabled else None,
    )
    return NodePosterior(lattice, solver, recording, matches, moves, switch_aspect, candidates)


def _geometry_of(factors: list[Factor]) -> ShapePotential | None:
    """The shape potential that is paid just once on every opening and every triplet, if any."""
    for factor in factors:
        uses = [type(other) for other in factors if other.function is factor.function]
        if type(factor.function) is ShapePotential and uses == [OpeningFactor, TripletFactor]:
            return factor.function
    return None
