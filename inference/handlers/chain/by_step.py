"""Messages indexed by step: for any chain program of the first or second order."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pgmm.inference.handlers.chain.first_order import FirstOrder
from pgmm.inference.handlers.chain.lattice import Graph, Lattice, no_form
from pgmm.inference.handlers.chain.posterior import ChainPosterior, Solver
from pgmm.inference.handlers.chain.recording import Recording, Variable
from pgmm.inference.handlers.chain.step_tables import StepTables
from pgmm.inference.handlers.chain.stretch import LATER
from pgmm.models.protocol import IMPOSSIBLE


@dataclass(frozen=True, eq=False)
class StepPosterior(ChainPosterior):
    """A chain's posterior by step, whose marginals are ``(images, support)`` for each site."""

    recording: Recording

    def _by_step(self, flows: Lattice) -> list[tuple[str, Variable, Tensor]]:
        """Each step's name, site and mass."""
        recording = self.recording
        counts, steps = {each.step: each.count for each in recording.stretches}, []
        for step, site in enumerate(recording.chain):
            later = (site.name.replace(LATER, str(t)) for t in range(1, counts.get(step, 0) - 1))
            steps += [(name, site) for name in [*later] or [site.name]]
        masses = flows.unary.unflatten(1, (recording.branches, -1)).unbind(2)
        return [(n, v, mass[..., : v.size]) for (n, v), mass in zip(steps, masses, strict=False)]

    def _marginals(self, flows: Lattice) -> dict[str, Tensor]:
        recording = self.recording
        masses = [(v.name, v, flows.prior) for v in recording.switches] + self._by_step(flows)
        return {name: recording.marginal(variable, mass) for name, variable, mass in masses}

    def _values(self, flows: Lattice) -> dict[str, Tensor]:
        recording = self.recording
        values = recording.switch_values(flows.prior.argmax(1))
        for name, variable, mass in self._by_step(flows):
            options = recording.arrange(variable.value, [variable]).flatten(1)
            values[name] = options.gather(1, mass.flatten(1).argmax(1)[:, None])[:, 0]
        return values


def by_step(recording: Recording, solver: Solver, compiled: bool) -> StepPosterior:
    """Give each branch a node for each step, and add every term to the table where it ends."""
    images, branches, sums = recording.images, recording.branches, StepTables(recording)
    sums.check_size()
    steps, width = len(sums.site_of), int(sums.sizes.max())
    unused = torch.arange(width) >= sums.sizes[sums.site_of, None]
    unary = sums.summed(1)[0].masked_fill(unused, IMPOSSIBLE).expand(images, branches, -1, -1)
    pairs, slot = sums.summed(2, shared=sums.order < 2)
    if sums.order < 2:
        solver, triplets = replace(solver, backend=FirstOrder(slot, compiled)), None
    else:
        pairs, triplets = (
            each[:, :, 1:].expand(images, branches, *[-1] * (each.dim() - 2)).flatten(1, 2)
            for each in (pairs, sums.summed(3)[0])
        )

    zero = torch.zeros((), dtype=torch.float64)
    last = np.arange(branches * steps).reshape(branches, steps)[:, 1:].ravel()
    cliques = np.stack([np.where(last % steps == 1, -1, last - 2), last - 1, last], 1)
    lattice = Lattice(
        graph=Graph.of(cliques, range(0, branches * steps + 1, steps)),
        prior=recording.prior,
        unary=unary.flatten(1, 2),
        discs=zero.expand(images, branches * steps, 3, width),
        weight=zero.expand(len(last)),
        closing=torch.from_numpy(np.where(last % steps == steps - 1, 0.0, IMPOSSIBLE)),
        form=no_form(len(last)),
        tables=lambda *_: (pairs, triplets),
        stored=True,
        device=solver.device,
    )
    return StepPosterior(lattice, solver, recording)
