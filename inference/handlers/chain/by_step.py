"""Messages indexed by step: for any second-order chain program."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.handlers.chain.lattice import Graph, Lattice, no_form
from pgmm.inference.handlers.chain.posterior import ChainPosterior, Solver
from pgmm.inference.handlers.chain.recording import Recording
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError
from pgmm.models.protocol import IMPOSSIBLE

MOST_ENTRIES = 2**28  # of the triplet tables: 2 GB


@dataclass(frozen=True, eq=False)
class StepPosterior(ChainPosterior):
    """Its marginals are ``(images, support)`` probabilities for each site."""

    recording: Recording

    def _by_step(self, flows: Lattice) -> list[Tensor]:
        unary = flows.unary.unflatten(1, (self.recording.branches, -1))
        return [unary[:, :, step, : v.size] for step, v in enumerate(self.recording.chain)]

    def _marginals(self, flows: Lattice) -> dict[str, Tensor]:
        recording = self.recording
        masses = [(variable, flows.prior) for variable in recording.switches]
        masses += zip(recording.chain, self._by_step(flows), strict=True)
        return {variable.name: recording.marginal(variable, mass) for variable, mass in masses}

    def _values(self, flows: Lattice) -> dict[str, Tensor]:
        recording = self.recording
        values = recording.switch_values(flows.prior.argmax(1))
        for variable, mass in zip(recording.chain, self._by_step(flows), strict=True):
            options = recording.arrange(variable.value, [variable]).flatten(1)
            values[variable.name] = options.gather(1, mass.flatten(1).argmax(1)[:, None])[:, 0]
        return values


def by_step(recording: Recording, solver: Solver) -> StepPosterior:
    """Give each branch a node for each step, and add every term to the table where it ends."""
    chain, images, branches = recording.chain, recording.images, recording.branches
    sizes = [variable.size for variable in chain] + [1] * (2 - len(chain))
    steps, width = len(sizes), max(sizes)
    terms = [term for term in recording.terms if term.steps]
    spans = {term.steps[-1] - term.steps[0] + 1 for term in terms}
    entries = images * branches * steps * width ** max(spans, default=1)
    if entries > MOST_ENTRIES:
        raise UnsupportedProgramError(
            f"this chain needs tables of {entries:,} entries, and the limit is {MOST_ENTRIES:,}. "
            "Use fewer images or candidates; on a grammar, write your factors as NodeFactor, "
            "PairFactor or TripletFactor"
        )

    zero = torch.zeros((), dtype=torch.float64)
    sums = {span: [zero] * steps for span in (1, 2, 3)}
    for term in terms:
        window = chain[term.steps[0] : term.steps[-1] + 1]
        table = recording.table(term, window)
        padding = [side for variable in window[::-1] for side in (0, width - variable.size)]
        at = sums[len(window)]
        at[term.steps[-1]] = at[term.steps[-1]] + torch.nn.functional.pad(table, padding)

    def stacked(span: int) -> Tensor:
        shape = (images, branches, *[width] * span)
        tables = [table.expand(shape) for table in sums[span][span > 1 :]]
        return torch.stack(tables, 2).flatten(1, 2)

    unused = torch.arange(width) >= torch.tensor(sizes).repeat(branches)[:, None]
    unary = stacked(1).masked_fill(unused, IMPOSSIBLE)
    pairs, triplets = (stacked(span) if span in spans else None for span in (2, 3))

    def tables(some: slice, _: Tensor) -> tuple[Tensor | None, Tensor | None]:
        return None if pairs is None else pairs[some], None if triplets is None else triplets[some]

    last = np.arange(branches * steps).reshape(branches, steps)[:, 1:].ravel()
    cliques = np.stack([np.where(last % steps == 1, -1, last - 2), last - 1, last], 1)
    lattice = Lattice(
        graph=Graph.of(cliques, range(0, branches * steps + 1, steps)),
        prior=recording.prior,
        unary=unary,
        discs=zero.expand(images, branches * steps, 3, width),
        weight=zero.expand(len(last)),
        closing=torch.from_numpy(np.where(last % steps == steps - 1, 0.0, IMPOSSIBLE)),
        form=no_form(len(last)),
        tables=tables,
        stored=True,
    )
    return StepPosterior(lattice, solver, recording)
