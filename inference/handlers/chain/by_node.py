"""Messages indexed by the last two observed nodes: for chains whose factors ignore the step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from pgmm.inference.handlers.chain.candidates import first_rows, shortlist
from pgmm.inference.handlers.chain.declaration import Declared
from pgmm.inference.handlers.chain.lattice import Fused, Graph, Lattice, Semiring, no_form
from pgmm.inference.handlers.chain.posterior import ChainPosterior, Solver, summing
from pgmm.inference.handlers.chain.recording import Recording
from pgmm.inference.handlers.chain.tables import FactorTables
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.models.protocol import (
    IMPOSSIBLE,
    START,
    STOP,
    Expectations,
    NodeChain,
    clique_moves,
    offers,
)


class MoveIndex(NamedTuple):
    """The moves that each clique and each edge of the graph scores.

    An opening scores two: the choice of the first node, and of the second.
    """

    clique: Tensor
    openings: Tensor
    first: Tensor
    closable: Tensor
    stop: Tensor

    @classmethod
    def of(cls, chain: NodeChain) -> tuple["MoveIndex", Graph]:
        """Look the moves up, and lay out the graph that they allow."""
        return cls._of(chain.moves.long().numpy().tobytes(), tuple(first_rows(chain).tolist()))

    @classmethod
    @lru_cache(maxsize=8)
    @torch.inference_mode(False)
    def _of(cls, packed: bytes, first_row: tuple[int, ...]) -> tuple["MoveIndex", Graph]:
        moves = torch.frombuffer(bytearray(packed), dtype=torch.long).view(-1, 3)
        cliques, nodes = moves[clique := clique_moves(moves)], first_row[-1]
        graph = Graph.of(cliques.numpy(), [*first_row, nodes])
        starts, stops = (
            (moves[:, 1] == START).nonzero()[:, 0],
            (moves[:, 2] == STOP).nonzero()[:, 0],
        )
        of_start, of_stop = torch.full((nodes + 2,), -1), torch.full((nodes + 2, nodes + 2), -1)
        of_start[moves[starts, 2]], of_stop[moves[stops, 0], moves[stops, 1]] = starts, stops
        openings = (cliques[:, 0] == START).nonzero()[:, 0]
        first, stop = of_start[cliques[openings, 1]], of_stop[*torch.from_numpy(graph.edges).T]
        if (first < 0).any() or (of_stop[START] >= 0).any() or not graph.is_connected():
            raise UnsupportedProgramError(
                "a NodeChain's moves must each follow on from another, in rising order of rows, "
                "and visit two nodes before they stop"
            )
        return cls(clique, openings, first, stop >= 0, stop), graph


@dataclass(frozen=True, eq=False)
class NodePosterior(ChainPosterior):
    """A chain's posterior by node. Its marginals are the switches', and ``"correspondence"``.

    That is ``(images, nodes, features)``: the probability that a node is matched to a feature,
    with the nodes of all branches numbered in turn. A later run given ``candidates`` keeps them.
    """

    recording: Recording
    chain: NodeChain
    moves: MoveIndex
    switch_branch: Tensor
    candidates: Tensor
    _rebuilt: Callable[[Tensor], "NodePosterior"]

    def among(self, allowed: Tensor) -> "NodePosterior":
        """The same run, if only these ``(images, features)`` may be matched.

        Candidates are chosen again, unless they were frozen. The program does not run again.
        """
        candidates, ranking = self.candidates, self.recording.ranking
        if ranking is not None:
            candidates = shortlist(self.chain, ranking, candidates.shape[-1], allowed)
        other = self._rebuilt(candidates)
        kept = allowed.gather(1, candidates.flatten(1)).view_as(candidates)
        unary = torch.where(kept, other.lattice.unary, IMPOSSIBLE)
        return replace(other, lattice=replace(other.lattice, unary=unary))

    def branch_log_weights(self) -> Tensor:
        """Each branch's term of the likelihood, ``(images, branches + 1)``."""
        with torch.no_grad():
            return self.solver.totals(self.lattice).by_branch

    def expectations(self) -> tuple[Tensor, Expectations]:
        """The log likelihoods and the E-step (equation 28), from one pass."""
        totals, flows = self.solver.flows(self.lattice, summing())
        index = self.moves
        counts = torch.zeros_like(self.chain.move_log_probs.detach(), dtype=torch.float64)
        counts.index_add_(0, index.clique, flows.weight)
        counts.index_add_(0, index.first, flows.weight[index.openings])
        counts.index_add_(0, index.stop[index.closable], flows.closing[index.closable])
        expected = Expectations(flows.prior, self.candidates, flows.unary, counts, flows.form)
        return totals.total, expected

    def parse(self, branch: Tensor) -> Tensor:
        """Each image's best parse as its given branch: ``(images, nodes)`` features, or -1."""
        prior = torch.full_like(self.lattice.prior, IMPOSSIBLE).scatter(1, branch[:, None], 0.0)
        return self._matched(self.solver.flows(replace(self.lattice, prior=prior), Semiring.MAX)[1])

    def _matched(self, flows: Lattice) -> Tensor:
        image, row, slot = (flows.unary > 0.5).nonzero(as_tuple=True)
        node_of = torch.cat([torch.arange(size) for size in self.chain.sizes])
        matched = torch.full((len(flows.unary), self.chain.steps), -1)
        matched[image, node_of[row]] = self.candidates[image, row, slot]
        return matched

    def _switch_mass(self, flows: Lattice) -> Tensor:
        """A branch's mass is that of the one possible value of the switches that leads to it."""
        possible = self.recording.prior > IMPOSSIBLE / 2
        return flows.prior.gather(1, self.switch_branch) * possible

    def _marginals(self, flows: Lattice) -> dict[str, Tensor]:
        recording, mass = self.recording, self._switch_mass(flows)
        marginals = {v.name: recording.marginal(v, mass) for v in recording.switches}
        zeros = flows.unary.new_zeros(*flows.unary.shape[:2], self.chain.width)
        by_row = zeros.scatter_add(2, self.candidates, flows.unary)
        return {**marginals, "correspondence": self.chain.pooled(by_row)}

    def _values(self, flows: Lattice) -> dict[str, Tensor]:
        matched, chain = self._matched(flows), self.chain
        states = torch.arange(chain.steps) * chain.width + matched
        states = torch.where(matched < 0, chain.stop, states).sort(1).values
        values = self.recording.switch_values(self._switch_mass(flows).argmax(1))
        return values | {v.name: states[:, step] for step, v in enumerate(self.recording.chain)}


def by_node(
    recording: Recording,
    found: Declared,
    solver: Solver,
    fused: bool,
    beam: float | None,
    candidates: Tensor | None = None,
) -> NodePosterior:
    """Evaluate the factors on each node's candidates. If ``fused``, formulas go to the kernel."""
    chain, quadratic, device = found.chain, found.quadratic, solver.device
    candidates = recording.candidates if candidates is None else candidates
    assert candidates is not None
    (moves, graph), count = MoveIndex.of(chain), chain.count[:, None, None]
    images, rows = torch.arange(len(candidates)), torch.arange(sum(chain.sizes))
    parts = chain.parts(images[:, None, None], rows[:, None], candidates)
    unary = torch.where(candidates < count, -count.clamp(min=1).double().log(), IMPOSSIBLE)
    unary = sum((factor(parts) for factor in found.everywhere[1]), unary)
    discs = chain.discs(parts) or (torch.zeros_like(unary),) * 3

    kind: type = type(quadratic)
    offered = quadratic and offers(kind, "measurement", "measure") and quadratic.measurement(parts)
    measured = Fused.of(offered, candidates.shape) if offered else None
    in_kernel = measured if fused and measured and not measured.needs_gradients() else None
    tabled = found._replace(quadratic=None) if in_kernel else found
    has_tables = tabled.quadratic or tabled.opening or tabled.everywhere[2] or tabled.everywhere[3]

    log_probs, switch_branch = chain.move_log_probs.double(), recording.arrange(found.branch, [])
    prior = torch.full((len(images), len(chain.sizes) + 1), IMPOSSIBLE, dtype=torch.float64)
    lattice = Lattice(
        graph=graph,
        prior=prior.scatter_reduce(1, switch_branch, recording.prior, "amax"),
        unary=unary,
        discs=torch.stack([each.expand(candidates.shape) for each in discs], 2),
        weight=log_probs[moves.clique].index_add(0, moves.openings, log_probs[moves.first]),
        closing=torch.where(moves.closable, log_probs[moves.stop], IMPOSSIBLE),
        form=quadratic.form if quadratic else no_form(len(moves.clique)),
        fused=in_kernel,
        tables=FactorTables(tabled, graph, candidates, measured, device) if has_tables else None,
        beam=torch.inf if beam is None or has_tables else beam,
        device=device,
    )
    again = partial(by_node, recording, found, solver, fused, beam)
    return NodePosterior(lattice, solver, recording, chain, moves, switch_branch, candidates, again)
